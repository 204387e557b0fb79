//! `run`: a command under a lock.
//!
//! There are three processes, each in a process group of its own:
//!
//! | Process | Job |
//! |---|---|
//! | launcher | The one that the caller started. It forwards signals, and exits with the supervisor's status. |
//! | supervisor | Its child. It holds the lock, starts the command and waits for all of its processes. |
//! | command | The supervisor's child. |
//!
//! If either of the first two gets SIGKILL, the other kills the command. While the launcher is stopped by
//! Ctrl-Z, the supervisor still renews the lease.

mod job;
mod launcher;
mod options;
mod process_tree;
mod signals;
mod spawn;
mod supervisor;
mod terminal;

use std::os::unix::net::UnixStream;

use fork::Fork;
use nix::unistd::{Pid, getpgrp};

pub use options::RunOptions;

use crate::connection::ConnectionOptions;
use crate::failure::Failure;

/// The process must have no other thread yet, because this forks.
pub fn run_command(connection: &ConnectionOptions, options: &RunOptions) -> Result<(), Failure> {
    let make_failure = |error| Failure::from_os_error("start the supervisor process", error);
    signals::block_signals().map_err(make_failure)?;
    // Carries the command's process id to the launcher, and shows the launcher's exit to the supervisor.
    let (launcher_socket, supervisor_socket) = UnixStream::pair().map_err(make_failure)?;
    let launcher_group = getpgrp();
    match fork::fork().map_err(make_failure)? {
        Fork::Parent(supervisor) => {
            drop(supervisor_socket);
            launcher::wait_for_supervisor(Pid::from_raw(supervisor), launcher_socket)
        }
        Fork::Child => {
            drop(launcher_socket);
            supervisor::run_supervisor(connection, options, launcher_group, &supervisor_socket)
        }
    }
}
