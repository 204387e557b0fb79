//! Signalling and waiting for all processes of the command.

use std::collections::BTreeSet;
use std::time::{Duration, Instant};

use nix::errno::Errno;
use nix::sys::signal::{Signal, killpg};
use nix::unistd::Pid;
use rustix::process::{WaitId, WaitIdOptions, WaitOptions, wait, waitid};

const MIN_POLL_INTERVAL: Duration = Duration::from_millis(1);
pub const MAX_POLL_INTERVAL: Duration = Duration::from_millis(250);

pub enum ChildEvent {
    Exited(u8),
    /// With the signal's number, since `Signal` has no real-time signals.
    Killed(i32),
    Stopped(i32),
}

/// Reaps every child that has exited, and returns the last state change of `watched_child`.
pub fn reap_children(watched_child: Pid) -> Option<ChildEvent> {
    let mut event = None;
    while let Ok(Some((pid, status))) = wait(WaitOptions::NOHANG | WaitOptions::UNTRACED) {
        if pid.as_raw_pid() == watched_child.as_raw() {
            event = (status.exit_status().map(|code| ChildEvent::Exited(code as u8)))
                .or(status.terminating_signal().map(ChildEvent::Killed))
                .or(status.stopping_signal().map(ChildEvent::Stopped));
        }
    }
    event
}

/// On Linux, makes this process the parent of its orphaned descendants, so that it can find and reap them.
pub fn adopt_orphans() {
    #[cfg(target_os = "linux")]
    let _ = nix::sys::prctl::set_child_subreaper(true);
}

/// The command's process group and, on Linux, the groups that its descendants create in the same session,
/// as `timeout` does. A daemon, which starts a new session, is not included.
pub struct ProcessTree {
    /// `None` once the group is empty, since its id can then be reused.
    main_group: Option<Pid>,
}

impl ProcessTree {
    pub fn new(main_group: Option<Pid>) -> Self {
        Self { main_group }
    }

    /// A process that has exited counts until it is reaped.
    pub fn is_empty(&mut self) -> bool {
        !self.has_main_group() && list_descendant_groups().is_empty()
    }

    pub fn send_signal(&mut self, signal: Signal) {
        // A failure means that the group has just ended, or belongs to another user and can only be awaited.
        let send_to_group = |group| _ = killpg(group, signal);
        let main_group = self.main_group;
        if self.has_main_group() {
            main_group.map(send_to_group);
        }
        list_descendant_groups()
            .into_iter()
            .filter(|group| Some(*group) != main_group)
            .for_each(send_to_group);
    }

    /// Sends SIGKILL, and blocks until every process has exited.
    pub fn kill_processes(&mut self) {
        self.wait_until_empty(Duration::MAX, |tree| tree.send_signal(Signal::SIGKILL));
    }

    /// Blocks until every process has exited or `timeout` has elapsed. Calls `before_sleep` at each poll.
    pub fn wait_until_empty(&mut self, timeout: Duration, before_sleep: impl Fn(&mut Self)) {
        let start = Instant::now();
        loop {
            while let Ok(Some(_)) = wait(WaitOptions::NOHANG) {}
            if self.is_empty() || start.elapsed() >= timeout {
                return;
            }
            before_sleep(self);
            std::thread::sleep((start.elapsed() / 10).clamp(MIN_POLL_INTERVAL, MAX_POLL_INTERVAL));
        }
    }

    fn has_main_group(&mut self) -> bool {
        self.main_group.take_if(|group| killpg(*group, None) == Err(Errno::ESRCH));
        self.main_group.is_some()
    }
}

/// Returns the process groups of this process's descendants in its session, except its own.
fn list_descendant_groups() -> BTreeSet<Pid> {
    let options = WaitIdOptions::EXITED | WaitIdOptions::NOHANG | WaitIdOptions::NOWAIT;
    let has_children = waitid(WaitId::All, options).is_ok();
    if has_children { scan_process_table().unwrap_or_default() } else { BTreeSet::new() }
}

#[cfg(target_os = "linux")]
fn scan_process_table() -> Option<BTreeSet<Pid>> {
    use procfs::process::{Process, all_processes};

    let own = Process::myself().ok()?.stat().ok()?;
    // A /proc that was mounted for another PID namespace has other ids.
    if own.pid != Pid::this().as_raw() {
        return None;
    }
    let mut candidates: Vec<_> =
        all_processes().ok()?.filter_map(|process| process.ok()?.stat().ok()).collect();
    let mut groups = BTreeSet::new();
    let mut parents = vec![own.pid];
    while let Some(parent) = parents.pop() {
        for child in
            candidates.extract_if(.., |process| process.ppid == parent && process.session == own.session)
        {
            parents.push(child.pid);
            if child.pgrp != own.pgrp && child.pgrp > 1 {
                groups.insert(Pid::from_raw(child.pgrp));
            }
        }
    }
    Some(groups)
}

#[cfg(not(target_os = "linux"))]
fn scan_process_table() -> Option<BTreeSet<Pid>> {
    None
}
