//! Child processes and directories that cannot outlive the test process.

use std::ffi::OsStr;
use std::os::unix::process::CommandExt;
use std::process::{Child, Command, Stdio};

use rustix::process::{Pid, Signal, kill_process};

/// Runs a shell command if this process ends without dropping the value: it was killed, or the
/// value was in a static.
pub(crate) struct CleanupProcess(Child);

impl CleanupProcess {
    pub fn new(command: &str, argument: impl AsRef<OsStr>) -> Self {
        let shell = Command::new("sh")
            .args(["-c", &format!("read -r _; {command} \"$0\"")])
            .arg(argument)
            .stdin(Stdio::piped())
            .stdout(Stdio::null())
            .stderr(Stdio::null())
            // A separate process group does not receive the SIGINT that ends the tests.
            .process_group(0)
            .spawn();
        Self(shell.expect("cannot run sh"))
    }
}

impl Drop for CleanupProcess {
    fn drop(&mut self) {
        kill_and_reap(&mut self.0);
    }
}

/// A child that is killed on drop.
pub(crate) struct Process {
    pub child: Child,
    cleanup: Option<CleanupProcess>,
}

impl Process {
    pub fn spawn(command: &mut Command) -> Self {
        let child = command.spawn().unwrap_or_else(|error| {
            panic!(
                "cannot run {:?}: {error}; scripts/test installs what the tests need",
                command.get_program()
            )
        });
        let cleanup = Some(CleanupProcess::new("kill -9", child.id().to_string()));
        Self { child, cleanup }
    }

    /// Does nothing after the child has exited, since its PID may have been reused.
    pub fn send_signal(&mut self, signal: Signal) {
        if !self.has_exited() {
            kill_process(Pid::from_child(&self.child), signal).expect("cannot signal the child");
        }
    }

    pub fn has_exited(&mut self) -> bool {
        if !matches!(self.child.try_wait(), Ok(None)) {
            self.cleanup = None;
        }
        self.cleanup.is_none()
    }

    pub fn kill(&mut self) {
        self.cleanup = None;
        kill_and_reap(&mut self.child);
    }
}

impl Drop for Process {
    fn drop(&mut self) {
        self.kill();
    }
}

fn kill_and_reap(child: &mut Child) {
    // Both calls fail only if the child has already exited.
    let _ = child.kill();
    let _ = child.wait();
}
