//! Leaks: what a process leaves on the server once it has finished with a lock.

use super::Checker;
use crate::protocol::{Envelope, Operation, Owner};
use crate::simulation::scenario::MIXED_KINDS;
use crate::simulation::scheduler::ProcessIndex;
use crate::simulation::server::Server;
use crate::time::Timestamp;

/// A process retries a release for one lease on its own clock, which may be fast.
const MIN_RELEASE_RETRY_PERCENT: u32 = 90;

#[derive(Default)]
pub(super) struct OwnerHistory {
    first_release_at: Option<Timestamp>,
    /// The owner may stay on the server until its TTL ends, because of `min_hold` or because an
    /// acquire executes after its reply.
    may_remain: bool,
}

impl Checker<'_> {
    pub(crate) fn record_command(
        &mut self,
        now: Timestamp,
        process: ProcessIndex,
        envelope: &Envelope,
        is_duplicated: bool,
    ) {
        self.record_attempt(now, envelope);
        let history = self.get_owner_history(process, envelope);
        match envelope.command.operation {
            Operation::Acquire { .. } => history.may_remain |= is_duplicated,
            Operation::Retain { .. } => history.may_remain = true,
            Operation::Release { .. } | Operation::Complete { .. } => {
                _ = history.first_release_at.get_or_insert(now)
            }
            _ => {}
        }
    }

    /// `process` must have no release in progress. `is_lock_in_use` is given a lock's index.
    pub(crate) fn check_leaks(
        &mut self,
        now: Timestamp,
        server: &Server,
        process: ProcessIndex,
        is_lock_in_use: impl Fn(usize) -> bool,
    ) {
        let min_retry_time = self.scenario.lease * MIN_RELEASE_RETRY_PERCENT / 100;
        // A stale server may restore a hold, which then expires within the recovery period.
        if self.is_recovering(now, server) {
            return;
        }
        let store_time = self.scenario.get_store_time(now);
        let process_range = (process, 0)..(process + 1, 0);
        for ((_, lock_index), owners) in
            self.owners.extract_if(process_range, |key, _| !is_lock_in_use(key.1))
        {
            let key = &self.scenario.locks[lock_index].key;
            // A retry may ignore the client queue, and so leave the entry to expire.
            if self.scenario.faults.is_empty() && self.scenario.locks[lock_index].kinds != MIXED_KINDS {
                for &kind in self.scenario.locks[lock_index].kinds.iter() {
                    let member = server.client_ids[process].format_queue_member(kind);
                    let is_stored = server.store.get_hold_count(store_time, key, &member).is_some()
                        || server.store.is_waiter(store_time, key, &member);
                    assert!(!is_stored, "leak: {member} is still in the client queue of {key:?}");
                }
            }
            for (owner_number, history) in owners {
                let has_timed_out = !self.scenario.faults.is_empty()
                    && history.first_release_at.is_some_and(|time| now - time >= min_retry_time);
                let owner = server.client_ids[process].format_owner(owner_number);
                let is_stored = server.store.get_hold_count(store_time, key, &owner).is_some()
                    || server.store.is_waiter(store_time, key, &owner);
                assert!(
                    !is_stored || history.may_remain || has_timed_out,
                    "leak: {owner} is still on {key:?}"
                );
                self.statistics.leak_checks += 1;
            }
        }
    }

    fn get_owner_history(&mut self, process: ProcessIndex, envelope: &Envelope) -> &mut OwnerHistory {
        let Owner::Local(owner_number) = envelope.command.owner else {
            panic!("{envelope:?} has a raw owner")
        };
        let lock_index =
            self.scenario.locks.iter().position(|lock| lock.key == envelope.key).expect("unknown key");
        self.owners.entry((process, lock_index)).or_default().entry(owner_number).or_default()
    }
}
