//! What the state machine knows about its subscriptions.

use std::collections::BTreeMap;
use std::num::NonZeroU64;

use super::lock_state::LockId;
use crate::protocol::{RequestId, SubscriptionId, SubscriptionState};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Subscriber {
    /// All waiters of the lock, on the channel with this prefix.
    Lock { channel_prefix: &'static str },
    /// One waiter in the store's queue, on a channel of its own.
    Waiter(RequestId),
}

struct Subscription {
    lock_id: LockId,
    subscriber: Subscriber,
    state: SubscriptionState,
}

#[derive(Default)]
pub(super) struct SubscriptionTable {
    subscriptions: BTreeMap<SubscriptionId, Subscription>,
    created_count: u64,
}

impl SubscriptionTable {
    pub(super) fn insert(&mut self, lock_id: LockId, subscriber: Subscriber) -> SubscriptionId {
        let id = SubscriptionId(NonZeroU64::MIN.saturating_add(self.created_count));
        self.created_count += 1;
        self.subscriptions
            .insert(id, Subscription { lock_id, subscriber, state: SubscriptionState::Pending });
        id
    }

    pub(super) fn remove(&mut self, id: SubscriptionId) {
        self.subscriptions.remove(&id);
    }

    pub(super) fn get_subscriber(&self, id: SubscriptionId) -> Option<(LockId, Subscriber)> {
        self.subscriptions.get(&id).map(|subscription| (subscription.lock_id, subscription.subscriber))
    }

    /// No subscription is equivalent to a closed one.
    pub(super) fn get_state(&self, id: Option<SubscriptionId>) -> SubscriptionState {
        let subscription = id.and_then(|id| self.subscriptions.get(&id));
        subscription.map_or(SubscriptionState::Closed, |subscription| subscription.state)
    }

    pub(super) fn set_state(&mut self, id: SubscriptionId, state: SubscriptionState) {
        if let Some(subscription) = self.subscriptions.get_mut(&id) {
            subscription.state = state;
        }
    }

    pub(super) fn len(&self) -> usize {
        self.subscriptions.len()
    }
}
