//! The driver's work under its mutex: it feeds events to the state machine and sorts the actions.

use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::task::Waker;
use std::time::Duration;

use super::effects::Effects;
use super::timer_task::TimerTaskState;
use super::{Driver, Lease, LossPolicy, State};
use crate::blocking;
use crate::error::LossReason;
use crate::protocol::{Envelope, ExecutorId, Operation, Reply, ReplyTo, RequestId};
use crate::runtime::lock_ignoring_poison;
use crate::state_machine::{
    AcquireError, Action, Event, LockStateMachine, Origin, RequestSpec, RequestStatus,
};
use crate::time::Clock;

/// How often a blocked thread fires the timers of a pausable clock.
const BLOCKED_TIMER_INTERVAL: Duration = Duration::from_millis(10);

pub(super) struct Transaction<'a> {
    pub(super) state: &'a mut State,
    pub(super) effects: &'a mut Effects,
    pub(super) origin: Origin,
    clock: Clock,
}

impl Transaction<'_> {
    pub(super) fn run<T>(
        driver: &Arc<Driver>,
        executor: Option<ExecutorId>,
        effects: &mut Effects,
        body: impl FnOnce(&mut Transaction) -> T,
    ) -> T {
        let mut state = lock_ignoring_poison(&driver.state);
        // Read under the mutex, so that the state machine's time never decreases.
        let origin = Origin { now: driver.clock.now(), executor };
        let mut transaction = Transaction { state: &mut state, effects, origin, clock: driver.clock };
        if driver.clock.is_pausable() {
            // On a paused clock, the outcome must not depend on which task runs first.
            transaction.fire_due_timers(usize::MAX);
            // The timer task may be on the runtime that a blocking call has stopped.
            blocking::request_poll_at(origin.now + BLOCKED_TIMER_INTERVAL);
        }
        let result = body(&mut transaction);
        transaction.commit(driver);
        result
    }

    fn commit(self, driver: &Arc<Driver>) {
        let Self { state, effects, clock, .. } = self;
        effects.timer_command = state.timer_task.update_deadline(state.machine.get_next_deadline(), clock);

        let has_abandoned_acquires = state.machine.has_abandoned_acquires();
        if driver.has_abandoned_acquires.load(Relaxed) != has_abandoned_acquires {
            driver.has_abandoned_acquires.store(has_abandoned_acquires, Relaxed);
        }
        if state.machine.get_activity().releasing > 0 {
            state.keep_alive.get_or_insert_with(|| driver.clone());
        } else {
            // The caller has a reference too, so this does not drop the driver under its own mutex.
            effects.has_drained_releases = state.keep_alive.take().is_some() && state.machine.is_closed();
        }
    }

    pub(super) fn get_machine(&self) -> &LockStateMachine {
        &self.state.machine
    }

    pub(super) fn get_timeout_cause(&self, id: RequestId) -> Option<AcquireError> {
        self.state.machine.get_timeout_cause(self.origin.now, id)
    }

    pub(super) fn submit_request(&mut self, spec: &RequestSpec, function: &'static str) -> RequestId {
        let id = self.state.machine.submit_request(self.origin, spec, &mut self.state.actions);
        self.state.callers.set_function(id, function);
        self.sort_actions();
        id
    }

    pub(super) fn handle_event(&mut self, event: Event) {
        self.state.machine.handle_event(self.origin, event, &mut self.state.actions);
        self.sort_actions();
    }

    pub(super) fn handle_replies(&mut self, replies: &mut Vec<(Envelope, Reply)>) {
        for (envelope, reply) in replies.drain(..) {
            match envelope.reply_to {
                ReplyTo::Request { .. } => self.handle_event(Event::Reply(envelope, reply)),
                ReplyTo::Admin(index) => {
                    let sender = self.state.admin_replies.try_remove(index);
                    self.effects.admin_replies.extend(sender.map(|sender| (sender, reply)));
                }
                ReplyTo::Discard => {}
            }
        }
    }

    /// Sends a command that belongs to no request. `make_envelope` receives its reply address.
    pub(super) fn send_admin_command(
        &mut self,
        make_envelope: impl FnOnce(ReplyTo, Origin) -> Envelope,
    ) -> tokio::sync::oneshot::Receiver<Reply> {
        let (sender, receiver) = tokio::sync::oneshot::channel();
        let reply_to = ReplyTo::Admin(self.state.admin_replies.insert(sender));
        self.effects.envelopes.push(make_envelope(reply_to, self.origin));
        receiver
    }

    pub(super) fn fire_due_timers(&mut self, max_count: usize) {
        for _ in 0..max_count {
            if self.state.machine.get_next_deadline().is_none_or(|deadline| deadline > self.origin.now) {
                return;
            }
            self.handle_event(Event::Timeout);
        }
    }

    pub(super) fn set_timer_task_state(&mut self, timer_task: TimerTaskState) {
        self.state.timer_task = timer_task;
    }

    /// Claims the grant of a request whose status is `Granted`.
    pub(super) fn claim_grant(
        &mut self,
        id: RequestId,
        loss_policy: LossPolicy,
    ) -> Result<Arc<Lease>, AcquireError> {
        self.handle_event(Event::Claim(id, loss_policy));
        match self.state.machine.get_status(id) {
            RequestStatus::Held { token, valid_until } => {
                let (key, params) = self.state.machine.get_key_and_params(id);
                let lease = Arc::new(Lease::new(key.clone(), params, token, self.clock, valid_until));
                self.state.callers.set_lease(id, lease.clone());
                Ok(lease)
            }
            RequestStatus::Rejected(error) => Err(error),
            _ => Err(AcquireError::GrantExpired),
        }
    }

    pub(super) fn change_hold_count(&mut self, id: RequestId, change: i32) {
        if let Some(lease) = self.state.callers.get_lease(id) {
            lease.set_count_stored(false);
        }
        self.handle_event(Event::ChangeHoldCount(id, change));
    }

    pub(super) fn start_downgrade(&mut self, id: RequestId) {
        self.handle_event(Event::Downgrade(id));
        if let RequestStatus::Held { valid_until, .. } = self.state.machine.get_status(id)
            && let Some(lease) = self.state.callers.get_lease(id)
        {
            lease.mark_downgraded(valid_until);
            lease.set_count_stored(false);
        }
    }

    /// Asks the backend to report when it has written the release that request `id` has just sent.
    pub(super) fn request_write_report(&mut self, id: RequestId) {
        for envelope in &mut self.effects.envelopes {
            // The success marker of `once` must be confirmed, so `Complete` is not included.
            let is_release = matches!(envelope.command.operation, Operation::Release { .. });
            let is_own = matches!(envelope.reply_to, ReplyTo::Request { id: sender, .. } if sender == id);
            envelope.reports_write |= is_release && is_own;
        }
    }

    pub(super) fn register_waker(&mut self, id: RequestId, waker: &Waker) {
        // Dropping a waker can run arbitrary code, so the old one is consumed outside the mutex.
        self.effects.wakers.extend(self.state.callers.replace_waker(id, waker));
    }

    pub(super) fn detach_caller(&mut self, id: RequestId) {
        self.handle_event(Event::Detach(id));
        self.state.callers.end_long_call(id, &mut self.state.long_calls);
        self.effects.wakers.extend(self.state.callers.remove(id));
        if self.state.machine.get_activity().names == 0 {
            self.state.callers.release_memory();
        }
    }

    /// Updates leases at once, so that they change in the state machine's order, and defers the rest.
    fn sort_actions(&mut self) {
        let State { actions, callers, long_calls, subscriptions, .. } = &mut *self.state;
        let effects = &mut *self.effects;
        let mut expired_id = None;
        let mut long_hold_ids = Vec::new();
        for action in actions.drain(..) {
            match action {
                Action::Send(envelope) => effects.envelopes.push(envelope),
                Action::Subscribe(spec) => effects.new_subscriptions.push(spec),
                Action::Unsubscribe(id) => effects.ended_subscriptions.extend(subscriptions.remove(&id)),
                Action::Wake(id) => {
                    callers.end_long_call(id, long_calls);
                    effects.wakers.extend(callers.take_waker(id));
                }
                Action::RecordHold(id) => long_hold_ids.push(id),
                Action::Log(event) => effects.log_events.push(event),
                Action::ExtendLease(id, valid_until) => {
                    if callers.get_lease(id).is_some_and(|lease| !lease.extend_validity(valid_until)) {
                        expired_id = Some(id);
                    }
                }
                Action::EndLease(id, reason) => {
                    callers.end_long_call(id, long_calls);
                    if let Some(lease) = callers.get_lease(id) {
                        lease.end_hold(reason);
                        effects.add_changed_lease(lease);
                    }
                }
                Action::ConfirmHoldCount(id) => {
                    if let Some(lease) = callers.get_lease(id) {
                        lease.set_count_stored(true);
                        effects.add_changed_lease(lease);
                    }
                }
            }
        }
        for id in long_hold_ids {
            self.register_hold(id, None);
        }
        // The holder read the clock between this transaction's start and the extension.
        if let Some(id) = expired_id {
            self.handle_event(Event::Revoke(id, LossReason::Expired));
        }
    }
}
