//! The properties that every run must have. A violation panics with the property's name.
//!
//! Safety is checked under all faults. Time limits are checked in the runs whose faults allow them.

mod holds;
mod leaks;
mod once;
mod shares;
mod waits;

use std::collections::BTreeMap;

pub(super) use self::holds::Hold;
use self::leaks::OwnerHistory;
use self::once::Success;
pub(super) use self::shares::Shares;
pub(super) use self::waits::UNBOUNDED_WAIT;
use super::caller::Call;
use super::scenario::Scenario;
use super::scheduler::ProcessIndex;
use crate::protocol::RequestId;
use crate::time::Timestamp;

pub(super) type HoldId = (ProcessIndex, RequestId);

pub(super) struct Checker<'a> {
    pub(super) statistics: &'a mut Statistics,
    pub(super) shares: Shares,
    scenario: &'a Scenario,
    /// In the order of the scenario's locks.
    locks: Vec<LockHistory>,
    waiting_calls: BTreeMap<HoldId, Call>,
    /// The holds that a body relies on.
    holds: BTreeMap<HoldId, Hold>,
    /// The lock index of each lost hold that its caller has not released. The server may still have it.
    lost_holds: BTreeMap<HoldId, usize>,
    /// By process and lock index: the owners that were used since the last check for leaks.
    owners: BTreeMap<(ProcessIndex, usize), BTreeMap<u64, OwnerHistory>>,
}

#[derive(Default)]
struct LockHistory {
    last_token: u64,
    last_owner: String,
    /// When the latest hold ended, or will end because of `min_hold`.
    busy_until: Option<Timestamp>,
    /// Holds whose body has ended before their `min_hold`.
    retained_holds: Vec<Hold>,
    /// The bodies with `once` that have succeeded.
    successes: Vec<Success>,
    /// By owner: when its hold was first forced open.
    forced_unlocks: BTreeMap<String, Timestamp>,
}

impl LockHistory {
    fn extend_busy_period(&mut self, until: Timestamp) {
        self.busy_until = self.busy_until.max(Some(until));
    }
}

/// What the runs have exercised.
#[derive(Debug, Default)]
pub(super) struct Statistics {
    pub(super) tasks: u64,
    pub(super) failovers: u64,
    holds: u64,
    shared_holds: u64,
    local_handoffs: u64,
    tokens: u64,
    lease_extensions: u64,
    downgrades: u64,
    losses: u64,
    duplicates_skipped: u64,
    rejections: u64,
    wait_timeouts: u64,
    leak_checks: u64,
}

impl Statistics {
    pub(super) fn assert_all_nonzero(&self) {
        let counts = [
            self.failovers,
            self.shared_holds,
            self.local_handoffs,
            self.tokens,
            self.lease_extensions,
            self.downgrades,
            self.losses,
            self.duplicates_skipped,
            self.rejections,
            self.wait_timeouts,
            self.leak_checks,
        ];
        assert!(!counts.contains(&0), "the runs did not exercise every path: {self:?}");
    }
}

impl<'a> Checker<'a> {
    pub(super) fn new(scenario: &'a Scenario, statistics: &'a mut Statistics) -> Self {
        Self {
            statistics,
            shares: Shares::default(),
            scenario,
            locks: scenario.locks.iter().map(|_| LockHistory::default()).collect(),
            waiting_calls: BTreeMap::new(),
            holds: BTreeMap::new(),
            lost_holds: BTreeMap::new(),
            owners: BTreeMap::new(),
        }
    }
}
