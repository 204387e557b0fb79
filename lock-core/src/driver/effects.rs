//! What a transaction leaves to be done after the mutex is released.

use std::cell::Cell;
use std::sync::Arc;
use std::task::Waker;

use tokio::sync::oneshot;

use super::timer_task::{self, TimerCommand};
use super::{Driver, Lease, recorder};
use crate::backend::SubscriptionGuard;
use crate::protocol::{Envelope, ExecutorId, Reply, SubscriptionSpec, SubscriptionState};
use crate::runtime::lock_ignoring_poison;
use crate::state_machine::{Event, LogEvent, MAX_IDLE_CAPACITY};
use crate::telemetry;

thread_local! {
    /// Empty buffers, kept so that a transaction does not allocate.
    static POOL: Cell<Option<Box<Effects>>> = const { Cell::new(None) };
}

#[derive(Default)]
pub(super) struct Effects {
    pub(super) envelopes: Vec<Envelope>,
    pub(super) wakers: Vec<Waker>,
    pub(super) new_subscriptions: Vec<SubscriptionSpec>,
    pub(super) ended_subscriptions: Vec<SubscriptionGuard>,
    pub(super) admin_replies: Vec<(oneshot::Sender<Reply>, Reply)>,
    pub(super) log_events: Vec<LogEvent>,
    pub(super) timer_command: Option<TimerCommand>,
    pub(super) has_drained_releases: bool,
    pub(super) starts_recorder: bool,
    changed_leases: Vec<Arc<Lease>>,
}

impl Effects {
    pub(super) fn take_from_pool() -> Box<Self> {
        // A guard may be dropped while its thread's locals are being destroyed.
        POOL.try_with(Cell::take).ok().flatten().unwrap_or_default()
    }

    pub(super) fn return_to_pool(self: Box<Self>) {
        let capacities = [
            self.envelopes.capacity(),
            self.wakers.capacity(),
            self.new_subscriptions.capacity(),
            self.ended_subscriptions.capacity(),
            self.log_events.capacity(),
            self.changed_leases.capacity(),
        ];
        if capacities.into_iter().all(|capacity| capacity <= MAX_IDLE_CAPACITY) {
            let _ = POOL.try_with(|pool| pool.set(Some(self)));
        }
    }

    pub(super) fn add_changed_lease(&mut self, lease: &Arc<Lease>) {
        if lease.has_waiters() {
            self.changed_leases.push(lease.clone());
        }
    }

    /// Applies and removes all effects. Returns the replies that the backend gave at once.
    pub(super) fn apply(
        &mut self,
        driver: &Arc<Driver>,
        executor: Option<ExecutorId>,
    ) -> Vec<(Envelope, Reply)> {
        self.ended_subscriptions.clear();
        let replies =
            self.envelopes.drain(..).filter_map(|envelope| driver.backend.send(envelope, executor)).collect();
        for spec in self.new_subscriptions.drain(..) {
            open_subscription(driver, spec);
        }
        for lease in self.changed_leases.drain(..) {
            lease.notify_waiters();
        }
        for waker in self.wakers.drain(..) {
            waker.wake();
        }
        for (sender, reply) in self.admin_replies.drain(..) {
            let _ = sender.send(reply);
        }
        if let Some(command) = self.timer_command.take() {
            timer_task::apply_command(driver, command);
        }
        if std::mem::take(&mut self.starts_recorder) {
            recorder::spawn_task(driver);
        }
        if std::mem::take(&mut self.has_drained_releases) {
            driver.releases_drained.notify_waiters();
        }
        // Last, because a subscriber may block.
        for event in self.log_events.drain(..) {
            telemetry::emit_event(move || log_event(&event));
        }
        replies
    }
}

fn open_subscription(driver: &Arc<Driver>, spec: SubscriptionSpec) {
    let id = spec.id;
    let Some(guard) = driver.backend.subscribe(spec) else {
        return driver.handle_event(Event::SubscriptionChanged(id, SubscriptionState::Closed));
    };
    let mut state = lock_ignoring_poison(&driver.state);
    // Another thread may have unsubscribed meanwhile. The guard then drops after `state`.
    if state.machine.has_subscription(id) {
        state.subscriptions.insert(id, guard);
    }
}

fn log_event(event: &LogEvent) {
    match event {
        LogEvent::AcquireFailing(key, error) => {
            tracing::warn!(lock = key.get_name(), cause = %error.cause, "acquires are failing, and are retried until `wait` ends");
        }
        LogEvent::RenewalFailed(key, error) => {
            tracing::warn!(lock = key.get_name(), cause = %error.cause, "a renewal failed, and is retried while the lease lasts");
        }
        LogEvent::ReleaseFailed(key, error) => {
            tracing::warn!(lock = key.get_name(), cause = %error.cause, "a release failed, so the lock stays taken until it expires");
        }
        LogEvent::SuccessUnconfirmed(key, error) => {
            tracing::warn!(lock = key.get_name(), cause = %error.cause, "Redis has not confirmed the success marker of `once`, so a duplicate call may run");
        }
        LogEvent::Deadlock(key, deadlock) => {
            tracing::warn!(lock = key.get_name(), cycle = %deadlock, "a wait was aborted to resolve a deadlock");
        }
        LogEvent::Lost(key, reason) => telemetry::log_loss(key.get_name(), *reason),
    }
}
