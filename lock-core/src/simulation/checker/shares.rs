//! How the processes share a lock under a steady load.

use std::collections::BTreeMap;

use super::Checker;
use crate::protocol::{Envelope, Operation};
use crate::simulation::scheduler::{ProcessIndex, START_TIME};
use crate::time::Timestamp;

/// Counts for the part of a run in which callers still start calls.
#[derive(Debug, Default)]
pub(crate) struct Shares {
    pub(crate) hold_counts: BTreeMap<ProcessIndex, u32>,
    pub(crate) attempt_count: u32,
    /// The processes in the order of their turns, which are runs of consecutive holds.
    pub(crate) turns: Vec<ProcessIndex>,
}

impl Checker<'_> {
    pub(super) fn record_share(&mut self, now: Timestamp, process: ProcessIndex) {
        if self.is_under_load(now) {
            *self.shares.hold_counts.entry(process).or_default() += 1;
            if self.shares.turns.last() != Some(&process) {
                self.shares.turns.push(process);
            }
        }
    }

    pub(super) fn record_attempt(&mut self, now: Timestamp, envelope: &Envelope) {
        let is_acquire = matches!(envelope.command.operation, Operation::Acquire { .. });
        self.shares.attempt_count += u32::from(is_acquire && self.is_under_load(now));
    }

    fn is_under_load(&self, now: Timestamp) -> bool {
        self.scenario.load.is_some() && now <= START_TIME + self.scenario.duration
    }
}
