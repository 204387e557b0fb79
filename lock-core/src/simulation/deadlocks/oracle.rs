//! Knows what every task holds and waits for, and so which waits are really deadlocked.

use std::time::Duration;

use crate::protocol::{LONG_CALL_THRESHOLD, LockKind};
use crate::time::Timestamp;

const MAX_DETECTION_TIME: Duration = Duration::from_secs(3);

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) struct Claim {
    pub(super) lock_index: usize,
    pub(super) kind: LockKind,
}

#[derive(Clone, Copy, Debug, Default)]
pub(super) struct Statistics {
    pub(super) reports: u64,
    pub(super) long_waits_without_deadlock: u64,
    /// In runs with no fault and no finite `wait`.
    max_detection_time: Duration,
}

impl Statistics {
    pub(super) fn add(&mut self, other: Self) {
        self.reports += other.reports;
        self.long_waits_without_deadlock += other.long_waits_without_deadlock;
        self.max_detection_time = self.max_detection_time.max(other.max_detection_time);
    }
}

#[derive(Debug)]
pub(super) struct Oracle {
    pub(super) statistics: Statistics,
    /// Whether nothing but detection can resolve a deadlock, and nothing delays it.
    is_undisturbed: bool,
    tasks: Vec<Task>,
}

#[derive(Debug, Default)]
struct Task {
    holds: Vec<Claim>,
    wait: Option<Wait>,
}

#[derive(Debug)]
struct Wait {
    claim: Claim,
    started_at: Timestamp,
    deadlocked_since: Option<Timestamp>,
    was_deadlocked: bool,
}

impl Oracle {
    pub(super) fn new(is_undisturbed: bool) -> Self {
        Self { statistics: Statistics::default(), is_undisturbed, tasks: Vec::new() }
    }

    /// Returns the task's index.
    pub(super) fn add_task(&mut self) -> usize {
        self.tasks.push(Task::default());
        self.tasks.len() - 1
    }

    pub(super) fn start_wait(&mut self, index: usize, claim: Claim) {
        let started_at = Timestamp::tokio_now();
        self.tasks[index].wait =
            Some(Wait { claim, started_at, deadlocked_since: None, was_deadlocked: false });
        self.update_deadlocks();
    }

    pub(super) fn start_hold(&mut self, index: usize, claim: Claim) {
        self.tasks[index].holds.push(claim);
        self.end_wait(index);
    }

    pub(super) fn end_call(&mut self, index: usize, claim: Claim) {
        self.tasks[index].holds.retain(|hold| *hold != claim);
        self.end_wait(index);
    }

    /// Returns the violation, if aborting the wait of task `index` is one.
    pub(super) fn check_report(&mut self, index: usize) -> Result<(), String> {
        self.statistics.reports += 1;
        let wait = self.tasks[index].wait.as_ref().filter(|wait| wait.was_deadlocked);
        let wait = wait.ok_or("false report: the wait was never deadlocked")?;
        if self.is_undisturbed {
            let since = wait.deadlocked_since.ok_or("second victim: the deadlock was already resolved")?;
            let detection_time = Timestamp::tokio_now() - since;
            self.statistics.max_detection_time = self.statistics.max_detection_time.max(detection_time);
            if detection_time > MAX_DETECTION_TIME {
                return Err(format!("late report: the wait was deadlocked for {detection_time:?}"));
            }
        }
        Ok(())
    }

    fn end_wait(&mut self, index: usize) {
        if let Some(wait) = self.tasks[index].wait.take() {
            let is_long = Timestamp::tokio_now() - wait.started_at > LONG_CALL_THRESHOLD;
            self.statistics.long_waits_without_deadlock += u64::from(is_long && !wait.was_deadlocked);
        }
        self.update_deadlocks();
    }

    /// Lets each task that can proceed finish and release its locks. The rest are deadlocked.
    fn update_deadlocks(&mut self) {
        let mut unfinished = Vec::from_iter(0..self.tasks.len());
        while let Some(position) = unfinished.iter().position(|&index| self.can_proceed(index, &unfinished)) {
            unfinished.remove(position);
        }
        for (index, task) in self.tasks.iter_mut().enumerate() {
            if let Some(wait) = &mut task.wait {
                let since = wait.deadlocked_since.unwrap_or_else(Timestamp::tokio_now);
                wait.deadlocked_since = unfinished.contains(&index).then_some(since);
                wait.was_deadlocked |= wait.deadlocked_since.is_some();
            }
        }
    }

    fn can_proceed(&self, index: usize, unfinished: &[usize]) -> bool {
        let Some(Wait { claim, .. }) = self.tasks[index].wait else { return true };
        let tasks = || unfinished.iter().map(|&index| &self.tasks[index]);
        let mut holds =
            tasks().flat_map(|task| &task.holds).filter(|hold| hold.lock_index == claim.lock_index);
        let write_claim = Claim { kind: LockKind::Write, ..claim };
        let has_waiting_writer = tasks().flat_map(|task| &task.wait).any(|wait| wait.claim == write_claim);
        match claim.kind {
            LockKind::Permits(limit) => holds.count() < limit as usize,
            LockKind::Read if !has_waiting_writer => holds.all(|hold| hold.kind == LockKind::Read),
            _ => holds.count() == 0,
        }
    }
}
