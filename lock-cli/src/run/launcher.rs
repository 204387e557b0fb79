//! The process that the caller started.

use std::io::Read;
use std::os::unix::net::UnixStream;
use std::time::Duration;

use nix::sys::signal::{Signal, kill};
use nix::unistd::{Pid, getpgrp};

use super::process_tree::{ChildEvent, ProcessTree, adopt_orphans, reap_children};
use super::signals::{suspend_process, wait_for_signal};
use super::terminal::Terminal;
use crate::failure::Failure;

/// Bounds the rate of stop and continue cycles when no shell can suspend this process.
const RESUME_DELAY: Duration = Duration::from_millis(20);

/// Forwards signals to `supervisor` until it exits.
pub fn wait_for_supervisor(supervisor: Pid, socket: UnixStream) -> Result<(), Failure> {
    adopt_orphans();
    // The supervisor has not been reaped, so its id is still its own.
    let forward_signal = |signal: Signal| _ = kill(supervisor, signal);
    loop {
        match wait_for_signal() {
            Signal::SIGCHLD => match reap_children(supervisor) {
                Some(ChildEvent::Exited(0)) => return Ok(()),
                Some(ChildEvent::Exited(status)) => return Err(Failure::from_status(status)),
                Some(ChildEvent::Killed(signal_number)) => return Err(kill_command(socket, signal_number)),
                // A stopped supervisor would let the lease expire under a running command.
                Some(ChildEvent::Stopped(_)) => forward_signal(Signal::SIGCONT),
                None => {}
            },
            Signal::SIGTSTP => {
                forward_signal(Signal::SIGTSTP);
                suspend_process();
                std::thread::sleep(RESUME_DELAY);
                forward_signal(Signal::SIGCONT);
            }
            signal => forward_signal(signal),
        }
    }
}

/// Kills the command of a supervisor that was killed. Its lock is left to expire.
fn kill_command(mut socket: UnixStream, signal_number: i32) -> Failure {
    let mut pid_bytes = [0; _];
    let leader =
        socket.read_exact(&mut pid_bytes).ok().map(|()| Pid::from_raw(i32::from_ne_bytes(pid_bytes)));
    ProcessTree::new(leader).kill_processes();
    if let Some(leader) = leader
        && let Some(terminal) = Terminal::open_controlling(getpgrp(), leader)
    {
        terminal.focus_launcher();
    }
    let message = format!(
        "the process that held the lock was killed by signal {signal_number}, so the command was killed; \
         check its effects before running it again"
    );
    Failure::new(Failure::LOST, message)
}
