//! The running command: its signals, job control, and termination before the lock ends.

use std::io::{self, IsTerminal};
use std::pin::pin;
use std::time::Duration;

use lock_core::{Hold, LossReason};
use nix::sys::signal::Signal::{self, *};
use nix::sys::signal::killpg;
use nix::unistd::Pid;
use tokio::sync::mpsc::UnboundedReceiver;
use tokio::time::sleep;

use super::options::{LossAction, RunOptions};
use super::process_tree::{ChildEvent, MAX_POLL_INTERVAL, ProcessTree, reap_children};
use super::signals::{TERMINATION_SIGNALS, is_fatal, to_exit_status};
use super::terminal::Terminal;

/// The time from SIGTERM to SIGKILL if the lock was deleted, so that another holder can start at once.
const LOSS_KILL_DELAY: Duration = Duration::from_millis(50);
/// If renewals fail, SIGTERM is sent when this fraction of the lease remains, as a divisor.
const EXPIRY_MARGIN_DIVISOR: u32 = 10;

pub enum Outcome {
    Exited(u8),
    /// The supervisor terminated the command, because its hold was about to end.
    Terminated(LossReason),
}

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Termination {
    NotRequested,
    /// The command got a termination signal from elsewhere. Processes that outlive it are terminated.
    Requested,
    SentSigterm,
    SentSigkill,
}

/// Dropping it kills the command and waits. The library drops it on a loss, before releasing the lock.
pub struct Job<'a> {
    options: &'a RunOptions,
    hold: Hold,
    leader: Pid,
    launcher_group: Pid,
    tree: ProcessTree,
    terminal: Option<Terminal>,
    /// The leader's exit status, once it has exited.
    exit_status: Option<u8>,
    termination: Termination,
    is_suspended: bool,
}

impl<'a> Job<'a> {
    pub fn new(leader: Pid, launcher_group: Pid, hold: Hold, options: &'a RunOptions) -> Self {
        Self {
            options,
            hold,
            leader,
            launcher_group,
            tree: ProcessTree::new(Some(leader)),
            terminal: Terminal::open_controlling(launcher_group, leader),
            exit_status: None,
            termination: Termination::NotRequested,
            is_suspended: false,
        }
    }

    /// Waits until every process of the command has exited.
    pub async fn wait_for_exit(mut self, mut signals: UnboundedReceiver<Signal>) -> Outcome {
        self.focus_if_interactive();
        let mut hold_end = pin!(wait_for_hold_end(self.hold.clone(), self.options));
        // The `async` block starts the timer at its first poll, which follows SIGTERM.
        let kill_after = self.options.kill_after;
        let mut kill_timer = pin!(async { sleep(kill_after).await });
        let mut loss_reason = None;
        loop {
            let has_sent_sigterm = self.termination == Termination::SentSigterm;
            // Not every remaining process is a child, whose exit would raise SIGCHLD.
            let needs_polling = self.exit_status.is_some();
            tokio::select! {
                Some(signal) = signals.recv() => {
                    self.record_interruption(signal);
                    self.handle_signal(signal);
                }
                reason = &mut hold_end, if loss_reason.is_none() => {
                    loss_reason = Some(reason);
                    self.send_sigterm();
                }
                () = &mut kill_timer, if has_sent_sigterm => self.handle_signal(SIGKILL),
                () = sleep(MAX_POLL_INTERVAL), if needs_polling => {}
            }
            if let Some(status) = self.exit_status {
                if self.tree.is_empty() {
                    return loss_reason.map_or(Outcome::Exited(status), Outcome::Terminated);
                }
                match self.termination {
                    Termination::Requested => self.send_sigterm(),
                    // A process can start a new group between the scan and the signal.
                    Termination::SentSigkill => self.tree.send_signal(SIGKILL),
                    Termination::NotRequested | Termination::SentSigterm => {}
                }
            }
        }
    }

    /// If `signal` ends processes that have outlived the leader, the leader's success is not the command's.
    fn record_interruption(&mut self, signal: Signal) {
        let is_interrupted = signal == SIGKILL || is_termination_request(signal);
        if is_interrupted && self.exit_status == Some(0) && !self.tree.is_empty() {
            self.exit_status = Some(to_exit_status(signal as i32));
        }
    }

    fn handle_signal(&mut self, signal: Signal) {
        match signal {
            SIGCHLD => return self.handle_child_event(),
            SIGKILL => self.termination = Termination::SentSigkill,
            SIGTSTP => self.is_suspended = true,
            SIGCONT => {
                self.is_suspended = false;
                self.focus_if_interactive();
            }
            _ if is_termination_request(signal) => self.request_termination(),
            _ => {}
        }
        self.tree.send_signal(signal);
    }

    fn handle_child_event(&mut self) {
        let event = reap_children(self.leader).filter(|_| self.exit_status.is_none());
        match event {
            None => return,
            Some(ChildEvent::Stopped(signal_number)) => return self.handle_stop(signal_number),
            Some(ChildEvent::Exited(status)) => self.exit_status = Some(status),
            Some(ChildEvent::Killed(signal_number)) => {
                self.exit_status = Some(to_exit_status(signal_number));
                self.request_termination();
                self.terminal.as_ref().map(Terminal::restore_settings);
            }
        }
        // Ctrl-C now reaches the launcher, and so terminates any remaining process.
        self.terminal.as_ref().map(Terminal::focus_launcher);
    }

    /// Gives the terminal to a command that stopped to get it. Otherwise suspends the launcher too, so that
    /// the shell sees a stopped job.
    fn handle_stop(&mut self, signal_number: i32) {
        let Some(terminal) = self.terminal.as_mut().filter(|_| !self.is_suspended) else { return };
        let needs_terminal = matches!(Signal::try_from(signal_number), Ok(SIGTTIN | SIGTTOU));
        if needs_terminal && terminal.focus_command() {
            self.tree.send_signal(SIGCONT);
        } else if needs_terminal || terminal.focus_launcher() {
            // In a container, group 1 has no shell above it, and `killpg(1)` would signal every process.
            match self.launcher_group.as_raw() {
                ..=1 => self.handle_signal(SIGCONT),
                _ => _ = killpg(self.launcher_group, SIGTSTP),
            }
        }
    }

    /// In a pipeline the foreground stays with the launcher's group, which may include a pager, until the
    /// command needs it.
    fn focus_if_interactive(&mut self) {
        if self.exit_status.is_none() && io::stdin().is_terminal() && io::stdout().is_terminal() {
            self.terminal.as_mut().map(Terminal::focus_command);
        }
    }

    fn request_termination(&mut self) {
        self.termination = self.termination.max(Termination::Requested);
    }

    fn send_sigterm(&mut self) {
        if self.termination < Termination::SentSigterm {
            self.termination = Termination::SentSigterm;
            self.tree.send_signal(SIGTERM);
            // A stopped process handles no signal.
            self.tree.send_signal(SIGCONT);
        }
    }
}

impl Drop for Job<'_> {
    fn drop(&mut self) {
        if self.tree.is_empty() {
            return;
        }
        // After an expiry there is no time left, and a suspended command must not resume without the lock.
        if self.hold.loss() == Some(LossReason::Gone) && !self.is_suspended {
            self.send_sigterm();
            self.tree.wait_until_empty(LOSS_KILL_DELAY.min(self.options.kill_after), |_| {});
        }
        self.tree.kill_processes();
        if let Some(terminal) = &self.terminal {
            terminal.restore_settings();
            terminal.focus_launcher();
        }
    }
}

fn is_termination_request(signal: Signal) -> bool {
    TERMINATION_SIGNALS.contains(&signal) && is_fatal(signal)
}

/// Waits until `--max-hold` is reached, or the lease is about to expire.
async fn wait_for_hold_end(hold: Hold, options: &RunOptions) -> LossReason {
    let margin = (hold.time_left() / EXPIRY_MARGIN_DIVISOR).min(options.kill_after);
    let expiry = async {
        while hold.time_left() > margin {
            sleep(hold.time_left().saturating_sub(margin)).await;
        }
    };
    tokio::select! {
        () = sleep(options.max_hold.unwrap_or(Duration::MAX)) => LossReason::MaxHold,
        () = expiry, if options.on_lost == LossAction::Cancel => LossReason::Expired,
    }
}
