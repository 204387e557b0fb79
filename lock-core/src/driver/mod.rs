//! Connects the state machine to a clock, to its callers' wakers and to a backend.
//!
//! Every input runs as one [`Transaction`] under the driver's mutex. Commands, wake-ups and log
//! events are collected as [`Effects`], and applied after the mutex is released.

mod admin;
mod callers;
mod deadlocks;
mod effects;
mod election;
mod handle;
mod lease;
mod long_calls;
mod observer;
mod recorder;
mod records;
mod setup;
mod timer_task;
mod transaction;
mod wait_warning;

use std::collections::HashMap;
use std::pin::pin;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::sync::{Arc, Mutex, Weak};
use std::time::Duration;

use slab::Slab;
use tokio::runtime::Handle;
use tokio::sync::{Notify, oneshot};

pub use handle::ReleaseMode;
pub(crate) use handle::RequestHandle;
pub(crate) use lease::Lease;
pub(crate) use observer::Observer;
pub(crate) use records::BlockedHold;

use self::callers::CallerTable;
use self::effects::Effects;
use self::long_calls::LongCalls;
use self::observer::ObserverTable;
use self::timer_task::TimerTaskState;
use self::transaction::Transaction;
use self::wait_warning::WaitMonitor;
use crate::backend::{Backend, Sink, SubscriptionGuard};
use crate::protocol::{
    ClientId, Envelope, ExecutorId, Invalidation, Key, Notification, Reply, ReplyTo, SubscriptionId,
    SubscriptionState,
};
use crate::runtime::{self, get_current_executor, lock_ignoring_poison, timeout_at};
pub(crate) use crate::state_machine::{AcquireError, LossPolicy, ReleaseOutcome, ReleaseReason, WaitPolicy};
use crate::state_machine::{Action, Activity, Config, Event, LockStateMachine};
use crate::time::{Clock, Timestamp};

/// How many command timeouts a shutdown waits for pending releases.
const SHUTDOWN_COMMAND_TIMEOUTS: u32 = 2;

pub(crate) struct Driver {
    state: Mutex<State>,
    backend: Arc<dyn Backend>,
    client_id: Arc<ClientId>,
    clock: Clock,
    command_timeout: Duration,
    has_other_clients: bool,
    /// Whether this client's waits can be the victims of deadlocks.
    detects_deadlocks: bool,
    /// A copy from the state machine, which spares `is_abandoned` the mutex.
    has_abandoned_acquires: AtomicBool,
    observers: ObserverTable,
    /// Makes the timer task read the next deadline again.
    timer_changed: Arc<Notify>,
    /// Signalled after a shutdown whenever no release is pending.
    releases_drained: Notify,
}

struct State {
    machine: LockStateMachine,
    /// Empty between events. Kept for its capacity.
    actions: Vec<Action>,
    callers: CallerTable,
    subscriptions: HashMap<SubscriptionId, SubscriptionGuard>,
    /// By the index in [`ReplyTo::Admin`].
    admin_replies: Slab<oneshot::Sender<Reply>>,
    timer_task: TimerTaskState,
    long_calls: LongCalls,
    wait_monitor: WaitMonitor,
    is_recorder_running: bool,
    /// Keeps the driver alive while releases are pending, even if the client is dropped.
    keep_alive: Option<Arc<Driver>>,
}

impl Driver {
    pub(crate) fn new<B: Backend + 'static>(
        config: Config,
        clock: Clock,
        detects_deadlocks: bool,
        make_backend: impl FnOnce(Weak<dyn Sink>) -> Arc<B>,
    ) -> Arc<Self> {
        Arc::new_cyclic(|driver: &Weak<Self>| Self {
            backend: make_backend(driver.clone()),
            client_id: config.client_id.clone(),
            clock,
            command_timeout: config.command_timeout,
            has_other_clients: config.has_other_clients,
            detects_deadlocks,
            has_abandoned_acquires: AtomicBool::new(false),
            observers: ObserverTable::default(),
            timer_changed: Arc::default(),
            releases_drained: Notify::new(),
            state: Mutex::new(State {
                machine: LockStateMachine::new(config, fastrand::u64(..)),
                actions: Vec::new(),
                callers: CallerTable::default(),
                subscriptions: HashMap::new(),
                admin_replies: Slab::new(),
                timer_task: TimerTaskState::Stopped,
                long_calls: LongCalls::default(),
                wait_monitor: WaitMonitor::default(),
                is_recorder_running: false,
                keep_alive: None,
            }),
        })
    }

    pub(crate) fn get_command_timeout(&self) -> Duration {
        self.command_timeout
    }

    pub(crate) fn get_backend(&self) -> &Arc<dyn Backend> {
        &self.backend
    }

    /// Returns `key`, with its slot if the backend is a cluster.
    pub(crate) fn assign_slot(&self, key: Key) -> Arc<Key> {
        #[cfg(feature = "cluster")]
        if self.backend.is_cluster() {
            return Arc::new(key.with_cluster_slot());
        }
        Arc::new(key)
    }

    pub(crate) fn get_activity(self: &Arc<Self>) -> Activity {
        self.run_transaction(None, |transaction| transaction.get_machine().get_activity())
    }

    /// Rejects new and waiting requests, then waits a limited time for pending releases.
    pub(crate) async fn shutdown(self: &Arc<Self>) {
        self.handle_event(Event::Shutdown);
        let drain = async {
            loop {
                let drained = pin!(self.releases_drained.notified());
                if self.get_activity().releasing == 0 {
                    return;
                }
                drained.await;
            }
        };
        timeout_at(Timestamp::tokio_now() + SHUTDOWN_COMMAND_TIMEOUTS * self.command_timeout, drain).await;
    }

    /// Returns the runtime for this driver's own tasks. A pausable clock belongs to the caller's.
    fn get_task_runtime(&self) -> Option<Handle> {
        match self.clock.is_pausable() {
            true => runtime::get_current_or_background_runtime(),
            false => runtime::get_background_runtime().ok().cloned(),
        }
    }

    fn handle_event(self: &Arc<Self>, event: Event) {
        self.run_transaction(get_current_executor(), |transaction| transaction.handle_event(event));
    }

    /// `executor` is the current thread's. With `None`, any command uses the background runtime.
    fn run_transaction<T>(
        self: &Arc<Self>,
        executor: Option<ExecutorId>,
        body: impl FnOnce(&mut Transaction) -> T,
    ) -> T {
        self.run_and_detect_replies(executor, body).0
    }

    /// Also returns whether the backend replied at once, which may have made the result obsolete.
    fn run_and_detect_replies<T>(
        self: &Arc<Self>,
        executor: Option<ExecutorId>,
        body: impl FnOnce(&mut Transaction) -> T,
    ) -> (T, bool) {
        let mut effects = Effects::take_from_pool();
        let result = Transaction::run(self, executor, &mut effects, body);
        let mut replies = effects.apply(self, executor);
        let has_replies = !replies.is_empty();
        while !replies.is_empty() {
            Transaction::run(self, executor, &mut effects, |transaction| {
                transaction.handle_replies(&mut replies)
            });
            replies = effects.apply(self, executor);
        }
        effects.return_to_pool();
        (result, has_replies)
    }
}

impl Sink for Driver {
    fn handle_replies(self: Arc<Self>, replies: &mut Vec<(Envelope, Reply)>) {
        self.run_transaction(get_current_executor(), |transaction| transaction.handle_replies(replies));
    }

    fn handle_writes(self: Arc<Self>, written: &[ReplyTo]) {
        self.run_transaction(get_current_executor(), |transaction| {
            for reply_to in written {
                if let ReplyTo::Request { id, .. } = reply_to {
                    transaction.handle_event(Event::ReleaseWritten(*id));
                }
            }
        });
    }

    fn handle_invalidation(self: Arc<Self>, invalidation: Invalidation) {
        self.handle_event(Event::Invalidation(invalidation));
    }

    fn handle_notification(self: Arc<Self>, id: SubscriptionId, notification: Notification) {
        if !self.observers.notify(id, None) {
            self.handle_event(Event::Notification(id, notification));
        }
    }

    fn handle_subscription_change(self: Arc<Self>, id: SubscriptionId, state: SubscriptionState) {
        if !self.observers.notify(id, Some(state)) {
            self.handle_event(Event::SubscriptionChanged(id, state));
        }
    }

    fn is_abandoned(&self, reply_to: &ReplyTo) -> bool {
        self.has_abandoned_acquires.load(Relaxed)
            && lock_ignoring_poison(&self.state).machine.is_acquire_abandoned(*reply_to)
    }

    fn has_holds(self: Arc<Self>) -> bool {
        self.get_activity().held > 0
    }
}

impl Drop for Driver {
    fn drop(&mut self) {
        self.timer_changed.notify_one();
    }
}
