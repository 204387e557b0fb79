//! The waker, the lease and the label of each request that has a caller.

use std::sync::Arc;
use std::task::Waker;

use super::Lease;
use super::long_calls::LongCalls;
use crate::protocol::{Key, RequestId};
use crate::state_machine::MAX_IDLE_CAPACITY;

#[derive(Default)]
struct CallerEntry {
    waker: Option<Waker>,
    lease: Option<Arc<Lease>>,
    function: &'static str,
    /// The request's key, while it is registered as a long hold or wait.
    long_call_key: Option<Arc<Key>>,
}

/// By [`RequestId::index`], which is not reused before the caller has detached.
#[derive(Default)]
pub(super) struct CallerTable(Vec<CallerEntry>);

impl CallerTable {
    /// Returns the previous waker, if it is a different one.
    pub(super) fn replace_waker(&mut self, id: RequestId, waker: &Waker) -> Option<Waker> {
        let current = &mut self.get_or_insert(id).waker;
        if current.as_ref().is_some_and(|current| current.will_wake(waker)) {
            return None;
        }
        current.replace(waker.clone())
    }

    pub(super) fn take_waker(&mut self, id: RequestId) -> Option<Waker> {
        self.0.get_mut(id.index as usize)?.waker.take()
    }

    pub(super) fn take_all_wakers(&mut self) -> Vec<Waker> {
        self.0.iter_mut().filter_map(|entry| entry.waker.take()).collect()
    }

    pub(super) fn set_lease(&mut self, id: RequestId, lease: Arc<Lease>) {
        self.get_or_insert(id).lease = Some(lease);
    }

    pub(super) fn get_lease(&self, id: RequestId) -> Option<&Arc<Lease>> {
        self.0.get(id.index as usize)?.lease.as_ref()
    }

    pub(super) fn set_function(&mut self, id: RequestId, function: &'static str) {
        self.get_or_insert(id).function = function;
    }

    pub(super) fn get_function(&self, id: RequestId) -> &'static str {
        self.0.get(id.index as usize).map_or("", |entry| entry.function)
    }

    pub(super) fn mark_long_call(&mut self, id: RequestId, key: Arc<Key>) {
        self.get_or_insert(id).long_call_key = Some(key);
    }

    /// Removes the hold or the wait of request `id` from `long_calls`, if it is there.
    pub(super) fn end_long_call(&mut self, id: RequestId, long_calls: &mut LongCalls) {
        if let Some(key) = self.0.get_mut(id.index as usize).and_then(|entry| entry.long_call_key.take()) {
            long_calls.remove_request(&key, id);
        }
    }

    /// Returns the waker, which must not be dropped under the driver's mutex.
    pub(super) fn remove(&mut self, id: RequestId) -> Option<Waker> {
        std::mem::take(self.0.get_mut(id.index as usize)?).waker
    }

    /// Call this only when there are no requests.
    pub(super) fn release_memory(&mut self) {
        if self.0.capacity() > MAX_IDLE_CAPACITY {
            self.0 = Vec::new();
        }
    }

    fn get_or_insert(&mut self, id: RequestId) -> &mut CallerEntry {
        let index = id.index as usize;
        if index >= self.0.len() {
            self.0.resize_with(index + 1, CallerEntry::default);
        }
        &mut self.0[index]
    }
}
