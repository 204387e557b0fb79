//! The process that holds the lock.

use std::cell::Cell;
use std::io::Write;
use std::os::unix::net::UnixStream;
use std::pin::pin;

use lock_core::{LockError, LossReason};
use nix::sys::signal::Signal;
use nix::unistd::{Pid, setpgid};
use tokio::sync::mpsc::{UnboundedReceiver, unbounded_channel};

use super::RunOptions;
use super::job::{Job, Outcome};
use super::process_tree::adopt_orphans;
use super::signals::{is_fatal, receive_signals, to_exit_status};
use super::spawn::spawn_command;
use crate::connection::ConnectionOptions;
use crate::failure::Failure;
use crate::output::print_diagnostic;

/// Why the command did not succeed under the lock.
enum RunError {
    Lock(LockError),
    Command(Failure),
}

impl From<LockError> for RunError {
    fn from(error: LockError) -> Self {
        Self::Lock(error)
    }
}

pub fn run_supervisor(
    connection: &ConnectionOptions,
    options: &RunOptions,
    launcher_group: Pid,
    mut socket: &UnixStream,
) -> Result<(), Failure> {
    detach_from_launcher()?;
    let signals = receive_signals(socket).map_err(|error| Failure::from_os_error("start a thread", error))?;
    let (client, runtime) = connection.create_client()?;
    if connection.is_in_memory() {
        print_diagnostic("warning: a memory:// lock excludes no other process");
    }

    let has_started = Cell::new(false);
    let (job_sender, job_signals) = unbounded_channel();
    let call = options.build_request(&client).try_run(async {
        has_started.set(true);
        let hold = lock_core::current().expect("a locked body has a hold");
        let leader =
            spawn_command(&options.command, &options.name, hold.token()).map_err(RunError::Command)?;
        // If this fails, the launcher has exited, which arrives as SIGKILL.
        let _ = socket.write_all(&leader.as_raw().to_ne_bytes());
        match Job::new(leader, launcher_group, hold, options).wait_for_exit(job_signals).await {
            Outcome::Exited(0) => Ok(()),
            Outcome::Exited(status) => Err(RunError::Command(Failure::from_status(status))),
            Outcome::Terminated(reason) => {
                Err(RunError::Command(make_loss_failure(&options.name, reason, false)))
            }
        }
    });
    let forward_to_job = |signal| has_started.get().then(|| job_sender.send(signal)).is_some();
    runtime.block_on(poll_call(call, signals, forward_to_job)).map_err(|error| to_failure(error, options))
}

/// Keeps this process alive when the launcher is killed by process group or by name.
fn detach_from_launcher() -> Result<(), Failure> {
    #[cfg(target_os = "linux")]
    let _ = nix::sys::prctl::set_name(c"lock-supervisor");
    adopt_orphans();
    setpgid(Pid::this(), Pid::this()).map_err(|error| Failure::from_os_error("create a process group", error))
}

/// Polls `call`. A signal that `forward_to_job` does not accept applies to the wait for the lock.
async fn poll_call(
    call: impl Future<Output = Result<(), RunError>>,
    mut signals: UnboundedReceiver<Signal>,
    forward_to_job: impl Fn(Signal) -> bool,
) -> Result<(), RunError> {
    let mut call = pin!(call);
    let mut is_suspended = false;
    loop {
        tokio::select! {
            biased;
            Some(signal) = signals.recv() => match signal {
                _ if forward_to_job(signal) => {}
                Signal::SIGTSTP => is_suspended = true,
                Signal::SIGCONT => is_suspended = false,
                _ if is_fatal(signal) => {
                    return Err(RunError::Command(Failure::from_status(to_exit_status(signal as i32))));
                }
                _ => {}
            },
            result = &mut call, if !is_suspended => return result,
        }
    }
}

fn to_failure(error: RunError, options: &RunOptions) -> Failure {
    let make_skip_failure = |status, message: String| {
        if options.quiet { Failure::from_status(status) } else { Failure::new(status, message) }
    };
    match error {
        RunError::Command(failure) => failure,
        RunError::Lock(error @ LockError::Busy { .. }) => {
            make_skip_failure(options.conflict_exit_code, error.to_string())
        }
        RunError::Lock(LockError::AlreadyDone { name, .. }) => make_skip_failure(
            0,
            format!("the command under lock {name:?} has already succeeded; --once skipped it"),
        ),
        RunError::Lock(LockError::Lost { name, reason, finished, .. }) => {
            make_loss_failure(&name, reason, finished)
        }
        RunError::Lock(error) => error.into(),
    }
}

fn make_loss_failure(name: &str, reason: LossReason, has_finished: bool) -> Failure {
    let effect =
        if has_finished { "completed, but mutual exclusion was not guaranteed" } else { "was terminated" };
    let message = format!(
        "lock {name:?} was lost: {reason}; the command {effect}, so check its effects before running it again"
    );
    Failure::new(Failure::LOST, message)
}
