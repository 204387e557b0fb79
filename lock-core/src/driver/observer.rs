//! Subscriptions that belong to no request, and so bypass the state machine.

use std::collections::HashMap;
use std::num::NonZeroU64;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::sync::{Arc, Mutex};

use tokio::sync::watch;

use super::Driver;
use crate::backend::SubscriptionGuard;
use crate::protocol::{Key, SubscriptionId, SubscriptionSpec, SubscriptionState};
use crate::runtime::lock_ignoring_poison;

/// The state machine counts its own ids up from 1.
const FIRST_OBSERVER_ID: NonZeroU64 = NonZeroU64::new(1 << 63).unwrap();

#[derive(Default)]
pub(super) struct ObserverTable {
    senders: Mutex<HashMap<SubscriptionId, watch::Sender<SubscriptionState>>>,
    created_count: AtomicU64,
}

impl ObserverTable {
    /// Wakes the observer with `id`, and gives it `new_state`. Returns `false` if `id` is the state machine's.
    pub(super) fn notify(&self, id: SubscriptionId, new_state: Option<SubscriptionState>) -> bool {
        if id.0 < FIRST_OBSERVER_ID {
            return false;
        }
        // Cloned, so that no waker runs under the mutex.
        let sender = lock_ignoring_poison(&self.senders).get(&id).cloned();
        if let Some(sender) = sender {
            sender.send_modify(|state| *state = new_state.unwrap_or(*state));
        }
        true
    }
}

/// Unsubscribes when dropped.
pub(crate) struct Observer {
    /// Marked as changed by each message, and by each change of the state.
    pub(crate) events: watch::Receiver<SubscriptionState>,
    driver: Arc<Driver>,
    id: SubscriptionId,
    /// In a mutex only so that an observer is `Sync`.
    _guard: Mutex<Option<SubscriptionGuard>>,
}

impl Driver {
    /// Subscribes to `channel` on the primary of `key`.
    pub(crate) fn observe_channel(self: &Arc<Self>, key: &Arc<Key>, channel: String) -> Observer {
        let id = SubscriptionId(
            FIRST_OBSERVER_ID.saturating_add(self.observers.created_count.fetch_add(1, Relaxed)),
        );
        let (sender, events) = watch::channel(SubscriptionState::Pending);
        lock_ignoring_poison(&self.observers.senders).insert(id, sender);
        let guard = self.backend.subscribe(SubscriptionSpec { id, channel, key: key.clone() });
        if guard.is_none() {
            self.observers.notify(id, Some(SubscriptionState::Closed));
        }
        Observer { events, driver: self.clone(), id, _guard: Mutex::new(guard) }
    }
}

impl Drop for Observer {
    fn drop(&mut self) {
        lock_ignoring_poison(&self.driver.observers.senders).remove(&self.id);
    }
}
