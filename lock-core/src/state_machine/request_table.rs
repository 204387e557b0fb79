//! All requests of a client, with counts by state.

use super::arena::Arena;
use super::lock_state::LockId;
use super::overload::get_renewal_rate;
use super::request::{Request, RequestState};
use crate::protocol::RequestId;

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(super) struct RequestCounts {
    pub(super) waiting: usize,
    /// The waiting requests in `WaitingForRelease`.
    pub(super) polling: usize,
    pub(super) held: usize,
    pub(super) releasing: usize,
    pub(super) abandoned_acquires: usize,
    /// The sum of [`get_renewal_rate`] over the claimed holds.
    pub(super) renewal_rate: u64,
}

impl RequestCounts {
    /// Returns what `request` contributes to the counts.
    pub(super) fn from_request(request: &Request) -> Self {
        let state = &request.state;
        Self {
            waiting: state.is_waiting().into(),
            polling: matches!(state, RequestState::WaitingForRelease { .. }).into(),
            held: matches!(state, RequestState::Held(_) | RequestState::Lost { .. }).into(),
            releasing: matches!(state, RequestState::Releasing(_)).into(),
            abandoned_acquires: request.footprint.abandoned_acquire_count as usize,
            renewal_rate: match state {
                RequestState::Held(hold) if hold.is_claimed() => get_renewal_rate(request.params),
                _ => 0,
            },
        }
    }

    pub(super) fn replace_contribution(&mut self, old: Self, new: Self) {
        self.waiting = self.waiting + new.waiting - old.waiting;
        self.polling = self.polling + new.polling - old.polling;
        self.held = self.held + new.held - old.held;
        self.releasing = self.releasing + new.releasing - old.releasing;
        self.abandoned_acquires = self.abandoned_acquires + new.abandoned_acquires - old.abandoned_acquires;
        self.renewal_rate = self.renewal_rate + new.renewal_rate - old.renewal_rate;
    }
}

#[derive(Default)]
pub(super) struct RequestTable {
    requests: Arena<Request>,
    last_sequence_number: u64,
    counts: RequestCounts,
}

impl RequestTable {
    pub(super) fn insert(&mut self, make_request: impl FnOnce(RequestId) -> Request) -> RequestId {
        self.last_sequence_number += 1;
        let sequence_number = self.last_sequence_number;
        let index = self.requests.insert_with(|index| make_request(RequestId { sequence_number, index }));
        RequestId { sequence_number, index }
    }

    pub(super) fn remove(&mut self, id: RequestId) -> Request {
        self.requests.remove(id.index)
    }

    /// The only mutable access to a request, so that the counts stay exact.
    pub(super) fn modify<T>(&mut self, id: RequestId, change: impl FnOnce(&mut Request) -> T) -> T {
        let request = &mut self.requests[id.index];
        debug_assert_eq!(request.id, id, "stale request id");
        let old_counts = RequestCounts::from_request(request);
        let result = change(request);
        self.counts.replace_contribution(old_counts, RequestCounts::from_request(request));
        result
    }

    /// For an id that is known to be live.
    pub(super) fn get(&self, id: RequestId) -> &Request {
        let request = &self.requests[id.index];
        debug_assert_eq!(request.id, id, "stale request id");
        request
    }

    pub(super) fn find(&self, id: RequestId) -> Option<&Request> {
        self.requests.get(id.index).filter(|request| request.id == id)
    }

    pub(super) fn get_lock_id(&self, id: RequestId) -> Option<LockId> {
        self.find(id).map(|request| request.lock_id)
    }

    pub(super) fn find_ids(&self, predicate: impl Fn(&Request) -> bool) -> Vec<RequestId> {
        self.iter().filter(|request| predicate(request)).map(|request| request.id).collect()
    }

    pub(super) fn iter(&self) -> impl Iterator<Item = &Request> {
        self.requests.iter()
    }

    pub(super) fn get_counts(&self) -> RequestCounts {
        self.counts
    }
}
