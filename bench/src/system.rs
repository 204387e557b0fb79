//! Access to the repository and to external commands.

use std::process::Command;

use anyhow::{Context, Result, ensure};

pub const REPOSITORY_ROOT: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/..");

/// Runs `command` and returns its stdout. If it fails, the error contains its stdout and stderr.
pub fn capture_stdout(command: &mut Command) -> Result<String> {
    let output = command.output().with_context(|| format!("cannot run {command:?}"))?;
    let stdout = String::from_utf8_lossy(&output.stdout);
    let stderr = String::from_utf8_lossy(&output.stderr);
    ensure!(output.status.success(), "{command:?} failed:\n{stdout}{stderr}");
    Ok(stdout.into_owned())
}
