//! The backend of `memory://`, which executes each command at once in a [`Store`].
//!
//! A holder cannot crash without taking the store with it, so leases serve no purpose here, and they
//! would expire whenever a test advances tokio's clock. The store's clock therefore stands still, and
//! the state machine renews nothing. Only `min_hold` and `once` end by time, on tokio's clock.

mod retention;
pub(crate) mod store;

use std::collections::HashMap;
use std::sync::atomic::{AtomicBool, Ordering::SeqCst};
use std::sync::{Arc, Mutex, Weak};

use futures_util::FutureExt;
use futures_util::future::BoxFuture;

use self::retention::Retentions;
use self::store::Store;
use super::report::{Finding, Topic};
use super::{Backend, Sink, SubscriptionGuard};
use crate::protocol::{
    ClientId, Command, CommandError, EXPIRY_MARGIN, ElectionOperation, Envelope, ExecutorId, FailureKind,
    Key, NamePattern, Notification, Operation, Reply, SubscriptionId, SubscriptionSpec, SubscriptionState,
};
use crate::runtime::lock_ignoring_poison;
use crate::time::Timestamp;

const STORE_TIME: Timestamp = Timestamp::from_bits(0);

pub(crate) struct MemoryBackend {
    state: Arc<Mutex<State>>,
    sink: Weak<dyn Sink>,
    /// Set by `Client::simulate_unavailable`.
    is_unavailable: Arc<AtomicBool>,
}

struct State {
    client_id: Arc<ClientId>,
    store: Store,
    retentions: Retentions,
    /// By channel.
    subscriptions: HashMap<String, Vec<SubscriptionSpec>>,
    /// Delivered after the mutex is released.
    notifications: Vec<(SubscriptionId, Notification)>,
}

impl MemoryBackend {
    pub(crate) fn new(
        client_id: Arc<ClientId>,
        sink: Weak<dyn Sink>,
        is_unavailable: Arc<AtomicBool>,
    ) -> Self {
        let state = State {
            client_id,
            store: Store::default(),
            retentions: Retentions::default(),
            subscriptions: HashMap::new(),
            notifications: Vec::new(),
        };
        Self { state: Arc::new(Mutex::new(state)), sink, is_unavailable }
    }

    fn check_available(&self) -> Result<(), CommandError> {
        if self.is_unavailable.load(SeqCst) {
            let message = "an outage is simulated by `Client::simulate_unavailable`";
            return Err(CommandError::new(FailureKind::NotExecuted, message));
        }
        Ok(())
    }
}

impl Backend for MemoryBackend {
    fn send(&self, envelope: Envelope, _: Option<ExecutorId>) -> Option<(Envelope, Reply)> {
        // Holders' commands still execute, since nothing here expires if a release is given up.
        if matches!(
            envelope.command.operation,
            Operation::Acquire { .. }
                | Operation::Inspect
                | Operation::Election(ElectionOperation::ReadLeader)
        ) && let Err(error) = self.check_available()
        {
            return Some((envelope, Reply::Failed(error)));
        }
        let mut state = lock_ignoring_poison(&self.state);
        let reply = state.handle_command(envelope.issued_at, &envelope.key, &envelope.command);
        let notifications = std::mem::take(&mut state.notifications);
        drop(state);
        for (id, notification) in notifications {
            if let Some(sink) = self.sink.upgrade() {
                sink.handle_notification(id, notification);
            }
        }
        Some((envelope, reply))
    }

    fn subscribe(&self, spec: SubscriptionSpec) -> Option<SubscriptionGuard> {
        let id = spec.id;
        let channel = spec.channel.clone();
        lock_ignoring_poison(&self.state).subscriptions.entry(channel.clone()).or_default().push(spec);
        let guard = scopeguard::guard(self.state.clone(), move |state| {
            lock_ignoring_poison(&state).remove_subscription(&channel, id);
        });
        self.sink.upgrade()?.handle_subscription_change(id, SubscriptionState::Active);
        Some(Box::new(guard))
    }

    fn check_primaries(self: Arc<Self>) -> BoxFuture<'static, Vec<Result<(), CommandError>>> {
        std::future::ready(vec![self.check_available()]).boxed()
    }

    fn find_lock_names(
        self: Arc<Self>,
        pattern: NamePattern,
    ) -> BoxFuture<'static, Result<Vec<String>, CommandError>> {
        let names = self.check_available().map(|()| {
            let state = lock_ignoring_poison(&self.state);
            state
                .store
                .list_keys()
                .filter_map(|key| pattern.match_redis_key(key))
                .map(str::to_owned)
                .collect()
        });
        std::future::ready(names).boxed()
    }

    fn check_deployment(self: Arc<Self>, _: Arc<Key>) -> BoxFuture<'static, Vec<Finding>> {
        let finding = Topic::Topology.report_warning(
            "memory:// excludes only the callers of one client",
            "use a Redis URL outside tests",
        );
        std::future::ready(vec![finding]).boxed()
    }

    fn is_cluster(&self) -> bool {
        false
    }
}

impl State {
    /// `now` is on tokio's clock.
    fn handle_command(&mut self, now: Timestamp, key: &Arc<Key>, command: &Command) -> Reply {
        self.store.set_wall_time(now);
        while let Some((key, release)) = self.retentions.pop_expired(now) {
            self.execute_command(&key, &release);
        }
        let mut reply = self.execute_command(key, command);
        match (command.operation, &mut reply) {
            (Operation::Retain { ttl, .. }, Reply::Ok | Reply::Released(_)) => {
                self.retentions.insert(key, command, &self.client_id, now + ttl);
            }
            (Operation::Release { .. }, _) => self.retentions.remove(key, command, &self.client_id),
            (_, Reply::Busy(time_left)) => {
                let free_at = self.retentions.list_deadlines(key).min();
                *time_left = free_at.map(|free_at| (free_at - now).saturating_sub(EXPIRY_MARGIN));
            }
            (_, Reply::Status(status)) => self.retentions.complete_status(now, key, status),
            _ => {}
        }
        reply
    }

    fn execute_command(&mut self, key: &Key, command: &Command) -> Reply {
        let count_subscribers = |channel: &str| self.subscriptions.contains_key(channel).into();
        let outcome = self.store.execute(STORE_TIME, key, &self.client_id, command, &count_subscribers);
        for message in outcome.messages {
            let Some(specs) = self.subscriptions.get(&message.channel) else { continue };
            if let Some(notification) = Notification::decode(&message.payload, &self.client_id) {
                self.notifications.extend(specs.iter().map(|spec| (spec.id, notification)));
            }
        }
        outcome.reply
    }

    fn remove_subscription(&mut self, channel: &str, id: SubscriptionId) {
        if let Some(specs) = self.subscriptions.get_mut(channel) {
            specs.retain(|spec| spec.id != id);
            if specs.is_empty() {
                self.subscriptions.remove(channel);
            }
        }
    }
}
