//! `once`: no body starts within the period of a success, and no call is skipped without one.

use super::{Checker, Hold, HoldId};
use crate::simulation::caller::Call;
use crate::simulation::clock::MAX_DRIFT_PERCENT;
use crate::simulation::scenario::Fault;
use crate::simulation::server::Server;
use crate::time::Timestamp;

#[derive(Debug)]
pub(super) struct Success {
    id: HoldId,
    /// The call returned within its lease, which it does only after the server has confirmed the marker.
    is_confirmed: bool,
    /// `None` if the hold was lost before the body returned.
    owner: Option<String>,
    /// Until then the hold keeps other bodies out, even if the marker does not reach the server.
    lease_end: Timestamp,
    /// A lower bound for the expiry of the marker.
    period_end: Timestamp,
}

impl Checker<'_> {
    pub(crate) fn record_success(&mut self, now: Timestamp, call: &Call, id: HoldId) {
        let period = call.params.get_once().expect("the call has no `once`");
        let hold = self.holds.get(&id);
        self.locks[call.lock_index].successes.push(Success {
            id,
            is_confirmed: false,
            owner: hold.map(|hold| hold.owner.clone()),
            lease_end: hold.map_or(now, |hold| hold.valid_until),
            period_end: now + period * (100 - MAX_DRIFT_PERCENT) / 100,
        });
    }

    pub(crate) fn record_return(&mut self, now: Timestamp, call: &Call, id: HoldId) {
        for success in self.locks[call.lock_index].successes.iter_mut().filter(|success| success.id == id) {
            success.is_confirmed = now < success.lease_end;
        }
    }

    /// Checks that `hold`, which starts a body, does not repeat a success.
    pub(super) fn check_not_done(&self, server: &Server, hold: &Hold) {
        if hold.call.params.get_once().is_none() || server.data_lost_at.is_some() {
            return;
        }
        // These faults cannot keep a marker from the server for the rest of a lease.
        let is_marker_delivered = self.scenario.has_only_faults(&[Fault::DeniedChannels, Fault::Shutdown]);
        let lock = &self.locks[hold.call.lock_index];
        let repeated = lock.successes.iter().find(|success| {
            success.owner.as_ref().is_some_and(|owner| !lock.forced_unlocks.contains_key(owner))
                && hold.started_at < success.period_end
                && (is_marker_delivered || success.is_confirmed || hold.started_at < success.lease_end)
        });
        assert!(repeated.is_none(), "once: {hold:?} starts after {repeated:?}");
    }

    /// Returns whether `call` may be rejected with `AlreadyDone`.
    pub(super) fn check_already_done(&mut self, call: &Call) -> bool {
        self.statistics.duplicates_skipped += 1;
        call.params.get_once().is_some() && !self.locks[call.lock_index].successes.is_empty()
    }
}
