//! `wait` deadlines, progress and the order of fair waiters.

use std::time::Duration;

use super::{Checker, HoldId};
use crate::protocol::{CLAIM_TIMEOUT, LockKind};
use crate::simulation::caller::Call;
use crate::simulation::scenario::{Fault, MIXED_KINDS};
use crate::state_machine::{AcquireError, ReleaseOutcome, WaitPolicy};
use crate::time::Timestamp;

/// Longer than all bodies and faults of a run, so a call with this `wait` must get its lock.
pub(crate) const UNBOUNDED_WAIT: Duration = Duration::from_hours(1);

/// How long a free lock may have waiters, round trips aside. It covers a pause for foreign clients,
/// and is below the shortest poll interval, so that polling cannot hide a lost wake-up.
const MAX_STALL: Duration = Duration::from_millis(20);
/// A call has its first reply after this many one-way latencies, even behind every other local call.
const MAX_LATENCIES_PER_ATTEMPT: u32 = 30;
/// An acquire, a subscription and another acquire, after the release of another process.
const MAX_ROUND_TRIPS_PER_GRANT: u32 = 4;
/// A caller waits for its release for at most this many command timeouts.
const MAX_TIMEOUTS_PER_RELEASE: u32 = 4;

impl Checker<'_> {
    pub(crate) fn record_call(&mut self, id: HoldId, call: Call) {
        self.waiting_calls.insert(id, call);
    }

    pub(crate) fn check_rejection(
        &mut self,
        now: Timestamp,
        call: &Call,
        error: &AcquireError,
        is_closed: bool,
    ) {
        self.statistics.rejections += 1;
        let is_expected = match error {
            AcquireError::Busy { .. } => !matches!(call.wait_policy, WaitPolicy::Timeout(_)),
            AcquireError::AlreadyDone { .. } => self.check_already_done(call),
            AcquireError::Closed => is_closed,
            AcquireError::GrantExpired => is_closed || !self.are_holds_undisturbed(),
            // Every simulated failure is transient, and no call is nested.
            AcquireError::Failed(_) | AcquireError::Deadlock(_) => false,
        };
        assert!(is_expected, "wait: {call:?} failed with {error:?} after {:?}", now - call.started_at);
    }

    pub(crate) fn check_wait_timeout(&mut self, now: Timestamp, call: &Call, cause: Option<AcquireError>) {
        self.statistics.wait_timeouts += 1;
        assert!(
            call.wait_policy != WaitPolicy::Timeout(UNBOUNDED_WAIT),
            "progress: {call:?} never got its lock"
        );
        self.check_stall(now, call);
        if self.scenario.faults.is_empty() && now - call.started_at > self.get_max_attempt_time() {
            assert!(matches!(call.wait_policy, WaitPolicy::Timeout(_)), "wait: {call:?} waited for a holder");
            assert!(
                matches!(cause, Some(AcquireError::Busy { .. })),
                "wait: {call:?} timed out with {cause:?}"
            );
        }
    }

    pub(crate) fn check_release(&self, duration: Duration, call: &Call, outcome: ReleaseOutcome) {
        let is_expected = outcome == ReleaseOutcome::Released || !self.are_holds_undisturbed();
        assert!(is_expected, "retention: a release reported {outcome:?} without a fault");
        if !self.scenario.has_fault(Fault::Pause) && !self.scenario.has_fault(Fault::SlowCaller) {
            let marker_wait = call.params.get_once().map_or(Duration::ZERO, |_| call.params.get_lease());
            let limit = (self.scenario.command_timeout + marker_wait / 3) * MAX_TIMEOUTS_PER_RELEASE;
            assert!(duration <= limit, "wait: a release took {duration:?}, expected at most {limit:?}");
        }
    }

    /// Checks that `call` has not been waiting for a lock that nobody holds.
    pub(super) fn check_stall(&self, now: Timestamp, call: &Call) {
        let kinds = self.scenario.locks[call.lock_index].kinds;
        let is_held = self.holds.values().any(|hold| hold.call.lock_index == call.lock_index)
            || self.lost_holds.values().any(|lock_index| *lock_index == call.lock_index);
        if is_held || !self.scenario.faults.is_empty() || kinds == MIXED_KINDS {
            return;
        }
        let busy_until = self.locks[call.lock_index].busy_until.unwrap_or(Timestamp::MIN);
        let stall = now - busy_until.max(call.started_at);
        let has_dead_waiter = self.scenario.load.as_ref().is_some_and(|load| load.has_dead_waiter);
        let reservation = if has_dead_waiter { CLAIM_TIMEOUT } else { Duration::ZERO };
        let limit = MAX_STALL + self.get_max_attempt_time() + reservation;
        assert!(stall <= limit, "progress: {call:?} waited {stall:?} for a free lock");
    }

    /// Checks that `call`, which has got its lock, has not overtaken an earlier fair waiter.
    pub(super) fn check_fair_order(&self, call: &Call) {
        if !self.scenario.faults.is_empty() || self.scenario.locks[call.lock_index].kinds != [LockKind::Fair]
        {
            return;
        }
        let overtaken_call = self.waiting_calls.values().find(|other| {
            other.lock_index == call.lock_index
                && other.started_at + self.get_max_attempt_time() < call.started_at
        });
        assert!(overtaken_call.is_none(), "order: {call:?} overtook {overtaken_call:?}");
    }

    fn get_max_attempt_time(&self) -> Duration {
        let round_trips = self.scenario.load.iter().flat_map(|load| &load.round_trips);
        self.scenario.latency * MAX_LATENCIES_PER_ATTEMPT
            + round_trips.max().copied().unwrap_or_default() * MAX_ROUND_TRIPS_PER_GRANT
    }
}
