//! Renders results as Markdown and SVG, and writes them into the docs.

pub mod chart;
pub mod docs;
pub mod tables;

use anyhow::{Context, Result};
use sysinfo::{CpuRefreshKind, MemoryRefreshKind, RefreshKind, System};

use crate::system::capture_stdout;

const BYTES_PER_GIB: f64 = (1 << 30) as f64;

/// Describes the hardware and the tool versions.
pub fn describe_environment(is_java_required: bool) -> Result<String> {
    let system = System::new_with_specifics(
        RefreshKind::nothing()
            .with_cpu(CpuRefreshKind::nothing())
            .with_memory(MemoryRefreshKind::nothing().with_ram()),
    )?;
    let cpu = system.cpus().first().context("no CPU found")?.brand().trim();
    let read_version = |program: &str, word_index| -> Result<String> {
        let version = capture_stdout(std::process::Command::new(program).arg("--version"))?;
        let word = version
            .split_whitespace()
            .nth(word_index)
            .with_context(|| format!("unexpected output of `{program} --version`: {version}"))?;
        Ok(word.trim_start_matches("v=").to_owned())
    };
    let server = std::env::var("LOCK_TEST_SERVER").unwrap_or("redis-server".into());
    let java = if is_java_required { format!(", Java {}", read_version("java", 1)?) } else { String::new() };
    Ok(format!(
        "{cpu}, {} cores shared by the clients and the servers, {:.0} GiB, {}; Redis {} on loopback, Rust {}{java}.\n",
        system.cpus().len(),
        system.total_memory() as f64 / BYTES_PER_GIB,
        System::long_os_version().unwrap_or_default(),
        read_version(&server, 2)?,
        read_version("rustc", 1)?,
    ))
}
