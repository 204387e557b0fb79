//! What a client knows about one key, and the table of all such keys.

use std::collections::HashMap;
use std::num::NonZeroU64;
use std::sync::Arc;

use super::admission::{Admission, AdmissionCounts};
use super::arena::{Arena, MAX_IDLE_CAPACITY};
use super::context::{Context, Task};
use super::fairness::FairnessState;
use super::observations::Observations;
use super::request::Request;
use super::timers::LazyTimer;
use super::wait_queue::{WaitQueue, WaiterSet};
use crate::protocol::{ExecutorId, Key, SubscriptionId, SubscriptionState};

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(super) struct LockId(u32);

/// Exists while the key has requests, and briefly afterwards if it is contended.
#[derive(Debug)]
pub(super) struct LockState {
    pub(super) id: LockId,
    pub(super) key: Arc<Key>,
    pub(super) waiters: WaitQueue,
    pub(super) fairness: FairnessState,
    pub(super) observations: Observations,
    pub(super) subscription: Option<SubscriptionId>,
    /// To the announcements of the client queue. It exists only together with `subscription`.
    pub(super) queue_subscription: Option<SubscriptionId>,
    pub(super) last_owner: Option<NonZeroU64>,
    pub(super) timer: LazyTimer,
    admission_counts: AdmissionCounts,
    request_count: u32,
    executors: Executors,
}

/// The executors that have submitted requests for a lock.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum Executors {
    None,
    Single(Option<ExecutorId>),
    Multiple,
}

impl LockState {
    fn new(id: LockId, key: Arc<Key>) -> Self {
        Self {
            id,
            key,
            waiters: WaitQueue::default(),
            fairness: FairnessState::default(),
            observations: Observations::default(),
            subscription: None,
            queue_subscription: None,
            last_owner: None,
            timer: LazyTimer::DISARMED,
            admission_counts: AdmissionCounts::default(),
            request_count: 0,
            executors: Executors::None,
        }
    }

    pub(super) fn add_request(&mut self, request: &Request) {
        self.request_count += 1;
        self.observations.record_submission(request.id);
        let single = Executors::Single(request.executor);
        let is_single = self.executors == Executors::None || self.executors == single;
        self.executors = if is_single { single } else { Executors::Multiple };
    }

    pub(super) fn remove_request(&mut self) {
        self.request_count -= 1;
    }

    pub(super) fn get_request_count(&self) -> u32 {
        self.request_count
    }

    pub(super) fn has_multiple_executors(&self) -> bool {
        self.executors == Executors::Multiple
    }

    pub(super) fn get_admission_counts(&self) -> &AdmissionCounts {
        &self.admission_counts
    }

    pub(super) fn set_admission(&mut self, request: &mut Request, admission: Admission) {
        self.admission_counts.update_counts(&request.get_policy(), request.admission, admission);
        request.admission = admission;
    }

    /// Lets other local requests proceed as if `request` no longer held the lock.
    pub(super) fn clear_admission(&mut self, cx: &mut Context, request: &mut Request) {
        if request.admission != Admission::None {
            self.set_admission(request, Admission::None);
            self.signal_release(cx);
            cx.schedule_task(Task::AdmitWaiters);
        }
    }

    /// The lock may have become free.
    pub(super) fn signal_release(&mut self, cx: &mut Context) {
        self.observations.record_release();
        cx.schedule_task(Task::RetryWaiters);
    }

    pub(super) fn has_waiters(&self) -> bool {
        !self.waiters.is_empty(WaiterSet::Local) || !self.waiters.is_empty(WaiterSet::Remote)
    }

    /// Whether a request other than `request` has no grant yet, and so may need the client's queue entry.
    pub(super) fn has_other_contenders(&self, request: &Request) -> bool {
        self.has_waiters()
            || self.admission_counts.get_acquiring_count()
                > u32::from(request.admission == Admission::Acquiring)
    }

    /// Returns the state of the less advanced of the lock's subscriptions.
    pub(super) fn get_subscription_state(&self, cx: &Context) -> SubscriptionState {
        use SubscriptionState::{Active, Closed, Denied, Pending};

        let states = [self.subscription, self.queue_subscription.or(self.subscription)]
            .map(|id| cx.resources.subscriptions.get_state(id));
        [Closed, Pending, Denied].into_iter().find(|state| states.contains(state)).unwrap_or(Active)
    }

    /// In this order, no release counts this client as a foreign one.
    pub(super) fn unsubscribe_channels(&mut self, cx: &mut Context) {
        cx.unsubscribe_channel(self.subscription.take());
        cx.unsubscribe_channel(self.queue_subscription.take());
    }
}

#[derive(Default)]
pub(super) struct LockTable {
    locks: Arena<LockState>,
    ids_by_key: HashMap<Arc<Key>, LockId>,
}

impl LockTable {
    pub(super) fn get_or_insert(&mut self, key: &Arc<Key>) -> LockId {
        let insert = || LockId(self.locks.insert_with(|index| LockState::new(LockId(index), key.clone())));
        *self.ids_by_key.entry(key.clone()).or_insert_with(insert)
    }

    pub(super) fn remove(&mut self, id: LockId) {
        let lock = self.locks.remove(id.0);
        self.ids_by_key.remove(&lock.key);
        if self.ids_by_key.is_empty() {
            self.ids_by_key.shrink_to(MAX_IDLE_CAPACITY);
        }
    }

    pub(super) fn find_id(&self, key: &Key) -> Option<LockId> {
        self.ids_by_key.get(key).copied()
    }

    pub(super) fn get(&self, id: LockId) -> &LockState {
        &self.locks[id.0]
    }

    pub(super) fn get_mut(&mut self, id: LockId) -> &mut LockState {
        &mut self.locks[id.0]
    }

    pub(super) fn len(&self) -> usize {
        self.ids_by_key.len()
    }

    #[cfg(test)]
    pub(super) fn iter(&self) -> impl Iterator<Item = &LockState> {
        self.locks.iter()
    }
}
