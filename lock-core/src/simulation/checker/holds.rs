//! Exclusion, fencing tokens, `min_hold`, hold counts and loss detection.

use std::time::Duration;

use super::{Checker, HoldId};
use crate::error::LossReason;
use crate::protocol::LockKind;
use crate::simulation::caller::Call;
use crate::simulation::clock::MAX_DRIFT_PERCENT;
use crate::simulation::scenario::Fault;
use crate::simulation::scheduler::ProcessIndex;
use crate::simulation::server::Server;
use crate::state_machine::LogEvent;
use crate::time::Timestamp;

/// How long a body may run after its key was deleted.
const MAX_LOSS_DETECTION_TIME: Duration = Duration::from_millis(100);
/// How long after the end of its lease a holder may learn of it.
const MAX_EXPIRY_DETECTION_TIME: Duration = Duration::from_millis(2);

/// A body relies on its hold from the claim until it ends, is told of a loss, or reaches `valid_until`.
/// That includes the time for which its process is paused. All times are the server's.
#[derive(Debug)]
pub(crate) struct Hold {
    pub(super) call: Call,
    pub(super) owner: String,
    pub(super) started_at: Timestamp,
    pub(super) valid_until: Timestamp,
    hold_count: u32,
}

impl Hold {
    pub(crate) fn new(call: Call, owner: String, started_at: Timestamp, valid_until: Timestamp) -> Self {
        Self { call, owner, started_at, valid_until, hold_count: 1 }
    }

    /// Returns a lower bound for the end of `min_hold`.
    fn get_min_hold_end(&self) -> Timestamp {
        self.call.started_at + self.call.params.get_min_hold() * (100 - MAX_DRIFT_PERCENT) / 100
    }
}

impl Checker<'_> {
    pub(crate) fn start_hold(&mut self, server: &Server, id: HoldId, hold: Hold, token: Option<u64>) {
        self.statistics.holds += 1;
        self.record_share(hold.started_at, id.0);
        for call in self.waiting_calls.values() {
            self.check_stall(hold.started_at, call);
        }
        self.waiting_calls.remove(&id);
        self.check_fair_order(&hold.call);
        assert!(hold.valid_until > hold.started_at, "validity: {hold:?} starts after its lease");
        assert_eq!(token.is_some(), hold.call.params.fenced, "tokens: {hold:?} has the token {token:?}");
        if self.get_forced_unlock_time(&hold).is_none() {
            self.check_exclusion(server, &hold);
            self.check_not_done(server, &hold);
            self.check_stored(hold.started_at, server, &hold);
            if let Some(token) = token {
                let last_token = std::mem::replace(&mut self.locks[hold.call.lock_index].last_token, token);
                assert!(token > last_token, "tokens: {hold:?} has {token} after {last_token}");
                self.statistics.tokens += 1;
            }
        }
        let lock = &mut self.locks[hold.call.lock_index];
        self.statistics.local_handoffs += u64::from(lock.last_owner == hold.owner);
        lock.last_owner.clone_from(&hold.owner);
        self.holds.insert(id, hold);
    }

    fn check_exclusion(&mut self, server: &Server, hold: &Hold) {
        let (now, lock_index) = (hold.started_at, hold.call.lock_index);
        self.locks[lock_index].retained_holds.retain(|retained| retained.get_min_hold_end() > now);
        let running = self
            .holds
            .values()
            .filter(|other| other.call.lock_index == lock_index && other.valid_until > now);
        // The recovery period covers leases, but not `min_hold`.
        let retained = self.locks[lock_index].retained_holds.iter().filter(|_| server.data_lost_at.is_none());
        let others: Vec<_> =
            running.chain(retained).filter(|other| self.get_forced_unlock_time(other).is_none()).collect();
        let is_compatible = match hold.call.params.kind {
            LockKind::Read => others.iter().all(|other| other.call.params.kind == LockKind::Read),
            LockKind::Permits(limit) => others.len() < limit as usize,
            LockKind::Plain | LockKind::Fair | LockKind::Write => others.is_empty(),
        };
        assert!(is_compatible, "exclusion: {hold:?} starts during {others:?}");
        self.statistics.shared_holds += u64::from(!others.is_empty());
    }

    /// Checks that the server keeps `hold` until `valid_until`. Unlike the check for exclusion, this
    /// fails even if no other caller happens to take the lock.
    fn check_stored(&self, now: Timestamp, server: &Server, hold: &Hold) {
        if !self.is_recovering(now, server) && self.get_forced_unlock_time(hold).is_none() {
            let hold_count = self.get_stored_hold_count(hold.valid_until, server, hold);
            assert!(hold_count.is_some(), "validity: the server does not keep {hold:?} for its lease");
        }
    }

    pub(crate) fn extend_hold(
        &mut self,
        now: Timestamp,
        server: &Server,
        id: HoldId,
        valid_until: Timestamp,
    ) {
        self.statistics.lease_extensions += 1;
        let hold = self.holds.get_mut(&id).expect("validity: a lease was extended after its end");
        assert!(now < hold.valid_until, "validity: {hold:?} was extended after it had expired");
        hold.valid_until = hold.valid_until.max(valid_until);
        self.check_stored(now, server, &self.holds[&id]);
    }

    /// The holder is a reader from when it asks to be one.
    pub(crate) fn downgrade_hold(&mut self, id: HoldId, valid_until: Timestamp) {
        self.statistics.downgrades += 1;
        let hold = self.holds.get_mut(&id).expect("validity: a hold was downgraded after its end");
        hold.call.params.kind = LockKind::Read;
        hold.valid_until = valid_until;
    }

    /// Also ends the wait of a call that has no hold.
    pub(crate) fn end_hold(&mut self, now: Timestamp, server: &Server, id: HoldId) {
        self.waiting_calls.remove(&id);
        if let Some(lock_index) = self.lost_holds.remove(&id) {
            self.locks[lock_index].extend_busy_period(now);
        }
        let Some(hold) = self.holds.remove(&id) else { return };
        if now < hold.valid_until {
            self.check_stored(now, server, &hold);
        } else if !self.scenario.has_fault(Fault::Pause) {
            let delay = now - hold.valid_until;
            assert!(
                delay <= MAX_EXPIRY_DETECTION_TIME,
                "loss detection: {hold:?} ran {delay:?} past its lease"
            );
        }
        if let Some(unlocked_at) = self.get_forced_unlock_time(&hold)
            && self.scenario.has_only_faults(&[Fault::ForceUnlock, Fault::DeniedChannels, Fault::Crash])
        {
            let delay = now - unlocked_at;
            assert!(
                delay <= MAX_LOSS_DETECTION_TIME,
                "loss detection: {hold:?} ran {delay:?} without its key"
            );
        }
        self.retain_hold(now, hold);
    }

    fn retain_hold(&mut self, now: Timestamp, hold: Hold) {
        let lock = &mut self.locks[hold.call.lock_index];
        let latest_min_hold_end =
            hold.started_at + hold.call.params.get_min_hold() * (101 + MAX_DRIFT_PERCENT) / 100;
        lock.extend_busy_period(now.max(latest_min_hold_end));
        if hold.get_min_hold_end() > now {
            lock.retained_holds.push(hold);
        }
    }

    pub(crate) fn record_crash(&mut self, now: Timestamp, process: ProcessIndex) {
        self.waiting_calls.retain(|id, _| id.0 != process);
        let holds: Vec<_> = self.holds.extract_if(.., |id, _| id.0 == process).collect();
        for (_, hold) in holds {
            self.retain_hold(now, hold);
        }
    }

    pub(crate) fn record_force_unlock(&mut self, now: Timestamp, lock_index: usize, owners: Vec<String>) {
        for owner in owners {
            self.locks[lock_index].forced_unlocks.entry(owner).or_insert(now);
        }
    }

    pub(crate) fn record_hold_count_change(&mut self, id: HoldId, change: i32) {
        if let Some(hold) = self.holds.get_mut(&id) {
            hold.hold_count = hold.hold_count.strict_add_signed(change);
        }
    }

    pub(crate) fn check_hold_count(&self, now: Timestamp, server: &Server, id: HoldId) {
        if let Some(hold) = self.holds.get(&id).filter(|_| self.scenario.faults.is_empty()) {
            let stored_count = self.get_stored_hold_count(now, server, hold);
            assert_eq!(stored_count, Some(hold.hold_count), "hold count: {hold:?}");
        }
    }

    pub(crate) fn record_loss(&mut self, now: Timestamp, server: &Server, id: HoldId, reason: LossReason) {
        let lock_index = self.holds[&id].call.lock_index;
        self.end_hold(now, server, id);
        self.lost_holds.insert(id, lock_index);
        self.statistics.losses += 1;
        let is_expected = reason == LossReason::MaxHold || !self.are_holds_undisturbed();
        assert!(is_expected, "retention: a hold ended with {reason:?} without a fault");
    }

    pub(crate) fn check_warning(&self, event: &LogEvent) {
        let is_expected =
            matches!(event, LogEvent::Lost(_, LossReason::MaxHold)) || !self.are_holds_undisturbed();
        assert!(is_expected, "retention: the warning {event:?} was logged without a fault");
    }

    /// Whether the scenario has no fault that can cost a live process its hold.
    pub(super) fn are_holds_undisturbed(&self) -> bool {
        self.scenario.has_only_faults(&[Fault::DeniedChannels, Fault::Crash, Fault::Shutdown])
    }

    pub(super) fn is_recovering(&self, now: Timestamp, server: &Server) -> bool {
        server.data_lost_at.is_some_and(|lost_at| now < lost_at + self.scenario.lease)
    }

    fn get_forced_unlock_time(&self, hold: &Hold) -> Option<Timestamp> {
        self.locks[hold.call.lock_index].forced_unlocks.get(&hold.owner).copied()
    }

    fn get_stored_hold_count(&self, now: Timestamp, server: &Server, hold: &Hold) -> Option<u32> {
        server.store.get_hold_count(
            self.scenario.get_store_time(now),
            &self.scenario.locks[hold.call.lock_index].key,
            &hold.owner,
        )
    }
}
