//! What a transition can use beside its lock and its request: the time, settings and outputs.

use std::time::Duration;

use super::Origin;
use super::event::{AcquireError, Action, Config, LogEvent};
use super::lock_state::LockState;
use super::owner::OwnerAllocator;
use super::request::Request;
use super::subscriptions::{Subscriber, SubscriptionTable};
use super::timers::TimerQueue;
use super::verification::TrackedHolds;
use crate::protocol::{
    Command, Envelope, ExecutorId, IoRuntime, LockKind, Operation, Owner, ReplyTo, SubscriptionId,
    SubscriptionSpec, TrafficClass,
};
use crate::time::Timestamp;

/// An outage fails many commands at once, so each class of failure is logged at most this often.
const MIN_WARNING_INTERVAL: Duration = Duration::from_secs(10);

/// The state that all locks share.
pub(super) struct Resources {
    pub(super) config: Config,
    pub(super) is_closed: bool,
    pub(super) timers: TimerQueue,
    pub(super) owners: OwnerAllocator,
    pub(super) subscriptions: SubscriptionTable,
    pub(super) tracked_holds: TrackedHolds,
    pub(super) rng: fastrand::Rng,
    warning_limits: WarningLimits,
}

/// The earliest time for the next warning about each operation.
struct WarningLimits {
    acquire: Timestamp,
    renewal: Timestamp,
    release: Timestamp,
}

impl Resources {
    pub(super) fn new(config: Config, rng_seed: u64) -> Self {
        Self {
            config,
            is_closed: false,
            timers: TimerQueue::default(),
            owners: OwnerAllocator::new(),
            subscriptions: SubscriptionTable::default(),
            tracked_holds: TrackedHolds::default(),
            rng: fastrand::Rng::with_seed(rng_seed),
            warning_limits: WarningLimits {
                acquire: Timestamp::MIN,
                renewal: Timestamp::MIN,
                release: Timestamp::MIN,
            },
        }
    }
}

/// Work on the other requests of the current lock. Pending tasks run in this order.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Task {
    /// Stop a stalled executor from blocking the waiters of other executors.
    PreemptStalledRequests,
    /// Subscribe the waiters in the store's queue that have no subscription.
    SubscribeWaiters,
    /// Another waiter is now first in the store's queue.
    PromoteFirstWaiter,
    /// The lock may be free.
    RetryWaiters,
    /// Queued requests may have become admissible.
    AdmitWaiters,
}

impl Task {
    const ALL: [Self; 5] = [
        Self::PreemptStalledRequests,
        Self::SubscribeWaiters,
        Self::PromoteFirstWaiter,
        Self::RetryWaiters,
        Self::AdmitWaiters,
    ];
}

/// How a command travels.
#[derive(Clone, Copy)]
pub(super) struct Route {
    pub(super) traffic_class: TrafficClass,
    pub(super) io_runtime: IoRuntime,
    pub(super) timeout: Duration,
}

/// Lives for one event on one lock.
pub(super) struct Context<'a> {
    pub(super) now: Timestamp,
    pub(super) resources: &'a mut Resources,
    /// How many of this client's requests wait for a release, on all keys.
    pub(super) polling_waiter_count: usize,
    /// Acquires of this kind that this event sends continue the time slice.
    pub(super) slice_kind: Option<LockKind>,
    executor: Option<ExecutorId>,
    actions: &'a mut Vec<Action>,
    /// One bit for each [`Task`].
    pending_tasks: u8,
}

impl<'a> Context<'a> {
    pub(super) fn new(origin: Origin, resources: &'a mut Resources, actions: &'a mut Vec<Action>) -> Self {
        let Origin { now, executor } = origin;
        Self {
            now,
            resources,
            polling_waiter_count: 0,
            slice_kind: None,
            executor,
            actions,
            pending_tasks: 0,
        }
    }

    pub(super) fn get_config(&self) -> &Config {
        &self.resources.config
    }

    /// Fails after a shutdown.
    pub(super) fn check_open(&self) -> Result<(), AcquireError> {
        if self.resources.is_closed { Err(AcquireError::Closed) } else { Ok(()) }
    }

    pub(super) fn emit_action(&mut self, action: Action) {
        self.actions.push(action);
    }

    pub(super) fn schedule_task(&mut self, task: Task) {
        self.pending_tasks |= 1 << task as u8;
    }

    pub(super) fn pop_task(&mut self) -> Option<Task> {
        let task = *Task::ALL.get(self.pending_tasks.trailing_zeros() as usize)?;
        self.pending_tasks &= !(1 << task as u8);
        Some(task)
    }

    /// Selects the caller's runtime only if this event occurs on it, which shows that it is running.
    pub(super) fn select_runtime(&self, caller_executor: Option<ExecutorId>) -> IoRuntime {
        if caller_executor.is_some() && caller_executor == self.executor {
            IoRuntime::Caller
        } else {
            IoRuntime::Background
        }
    }

    /// Returns a route with the default timeout.
    pub(super) fn make_route(&self, traffic_class: TrafficClass, io_runtime: IoRuntime) -> Route {
        Route { traffic_class, io_runtime, timeout: self.get_config().command_timeout }
    }

    /// Sends a command that supersedes the request's previous one.
    pub(super) fn send_attempt(
        &mut self,
        lock: &LockState,
        request: &mut Request,
        operation: Operation,
        route: Route,
    ) {
        request.attempt = request.attempt.wrapping_add(1);
        let reply_to = ReplyTo::Request { id: request.id, attempt: request.attempt };
        self.send_command(lock, request, operation, route, reply_to);
    }

    pub(super) fn send_command(
        &mut self,
        lock: &LockState,
        request: &Request,
        operation: Operation,
        route: Route,
        reply_to: ReplyTo,
    ) {
        let owner = Owner::Local(request.get_owner_number());
        self.emit_action(Action::Send(Envelope {
            key: lock.key.clone(),
            command: Command { operation, kind: request.params.kind, owner, payload: None },
            reply_to,
            issued_at: self.now,
            send_deadline: self.now + route.timeout,
            traffic_class: route.traffic_class,
            io_runtime: route.io_runtime,
            reports_write: false,
        }));
    }

    pub(super) fn subscribe_channel(
        &mut self,
        lock: &LockState,
        subscriber: Subscriber,
        channel: String,
    ) -> SubscriptionId {
        let id = self.resources.subscriptions.insert(lock.id, subscriber);
        let spec = SubscriptionSpec { id, channel, key: lock.key.clone() };
        self.emit_action(Action::Subscribe(spec));
        id
    }

    pub(super) fn unsubscribe_channel(&mut self, subscription: Option<SubscriptionId>) {
        if let Some(id) = subscription {
            self.resources.subscriptions.remove(id);
            self.emit_action(Action::Unsubscribe(id));
        }
    }

    /// Logs every loss, deadlock and unconfirmed success. Other command failures are rate-limited.
    pub(super) fn log_event(&mut self, event: LogEvent) {
        let limits = &mut self.resources.warning_limits;
        let allowed_at = match event {
            LogEvent::AcquireFailing(..) => &mut limits.acquire,
            LogEvent::RenewalFailed(..) => &mut limits.renewal,
            LogEvent::ReleaseFailed(..) => &mut limits.release,
            LogEvent::Lost(..) | LogEvent::Deadlock(..) | LogEvent::SuccessUnconfirmed(..) => {
                return self.emit_action(Action::Log(event));
            }
        };
        if *allowed_at <= self.now {
            *allowed_at = self.now + MIN_WARNING_INTERVAL;
            self.emit_action(Action::Log(event));
        }
    }
}
