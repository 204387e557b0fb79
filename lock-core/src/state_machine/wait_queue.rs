//! The requests that wait for one lock, each set in order of submission.

use std::collections::BTreeSet;

use crate::protocol::RequestId;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum WaiterSet {
    /// The requests in `Queued`.
    Local,
    /// The local waiters that do not wait for a holder.
    Nonblocking,
    /// Requests whose acquire was refused or failed, and that keep retrying.
    Remote,
    /// Remote waiters in the store's queue that have no subscription yet.
    Unsubscribed,
    /// Admitted requests whose executor makes no progress.
    Stalled,
}

const SET_COUNT: usize = WaiterSet::Stalled as usize + 1;

/// Allocated on first use, so that an uncontended lock stays small.
#[derive(Debug, Default)]
pub(super) struct WaitQueue(Option<Box<[BTreeSet<RequestId>; SET_COUNT]>>);

impl WaitQueue {
    pub(super) fn insert(&mut self, set: WaiterSet, id: RequestId) {
        self.0.get_or_insert_default()[set as usize].insert(id);
    }

    pub(super) fn remove(&mut self, set: WaiterSet, id: RequestId) {
        if let Some(sets) = &mut self.0 {
            sets[set as usize].remove(&id);
        }
    }

    pub(super) fn contains(&self, set: WaiterSet, id: RequestId) -> bool {
        self.0.as_ref().is_some_and(|sets| sets[set as usize].contains(&id))
    }

    pub(super) fn get_first(&self, set: WaiterSet) -> Option<RequestId> {
        self.0.as_ref()?[set as usize].first().copied()
    }

    pub(super) fn is_empty(&self, set: WaiterSet) -> bool {
        self.get_first(set).is_none()
    }

    pub(super) fn iter(&self, set: WaiterSet) -> impl Iterator<Item = RequestId> {
        self.0.iter().flat_map(move |sets| &sets[set as usize]).copied()
    }

    /// Returns a copy of the set, for a loop that changes it.
    pub(super) fn list_ids(&self, set: WaiterSet) -> Vec<RequestId> {
        self.iter(set).collect()
    }
}
