//! Starts the command. `std::process::Command` would pass on this process's blocked signals.

use std::ffi::{CString, OsStr, OsString};
use std::io;
use std::os::unix::ffi::OsStrExt;

use nix::errno::Errno;
use nix::spawn::{PosixSpawnAttr, PosixSpawnFileActions, PosixSpawnFlags, posix_spawnp};
use nix::sys::signal::{SigSet, Signal};
use nix::unistd::Pid;

use crate::failure::Failure;

const NAME_VARIABLE: &str = "REDISSION_LOCK_NAME";
const TOKEN_VARIABLE: &str = "REDISSION_LOCK_TOKEN";
/// Runs a script that has no `#!` line, as `execvp` does.
const SHELL_PREFIX: [&str; 4] = ["/bin/sh", "-c", "exec \"$@\"", "sh"];

/// Starts `command`, which is not empty, as the leader of a new process group.
pub fn spawn_command(command: &[OsString], name: &str, token: Option<u64>) -> Result<Pid, Failure> {
    let environment = build_environment(name, token);
    let spawned = match spawn_group_leader(command, &environment) {
        Err(Errno::ENOEXEC) => {
            spawn_group_leader(&[&SHELL_PREFIX.map(OsString::from), command].concat(), &environment)
        }
        spawned => spawned,
    };
    spawned.map_err(|errno| {
        let status = if errno == Errno::ENOENT { Failure::NOT_FOUND } else { Failure::NOT_EXECUTABLE };
        Failure::new(status, format!("cannot run {:?}: {}", command[0], io::Error::from(errno)))
    })
}

/// The token of an enclosing `run` is removed, since it belongs to another lock.
fn build_environment(name: &str, token: Option<u64>) -> Vec<OsString> {
    std::env::vars_os()
        .filter(|(key, _)| key != NAME_VARIABLE && key != TOKEN_VARIABLE)
        .chain([(NAME_VARIABLE.into(), name.into())])
        .chain(token.map(|token| (TOKEN_VARIABLE.into(), token.to_string().into())))
        .map(|(key, value)| [key, value].join(OsStr::new("=")))
        .collect()
}

fn spawn_group_leader(command: &[OsString], environment: &[OsString]) -> nix::Result<Pid> {
    let mut attributes = PosixSpawnAttr::init()?;
    attributes.set_flags(
        PosixSpawnFlags::POSIX_SPAWN_SETPGROUP
            | PosixSpawnFlags::POSIX_SPAWN_SETSIGMASK
            | PosixSpawnFlags::POSIX_SPAWN_SETSIGDEF,
    )?;
    attributes.set_pgroup(Pid::from_raw(0))?;
    attributes.set_sigmask(&SigSet::empty())?;
    // Rust's runtime ignores SIGPIPE.
    attributes.set_sigdefault(&Signal::SIGPIPE.into())?;
    let (arguments, environment) = (to_c_strings(command)?, to_c_strings(environment)?);
    posix_spawnp(&arguments[0], &PosixSpawnFileActions::init()?, &attributes, &arguments, &environment)
}

fn to_c_strings(strings: &[OsString]) -> nix::Result<Vec<CString>> {
    strings.iter().map(|string| CString::new(string.as_bytes()).map_err(|_| Errno::EINVAL)).collect()
}
