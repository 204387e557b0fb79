//! Waiting, holding, renewing and releasing, for every lock kind and backend.
//!
//! [`LockStateMachine`] does no I/O and reads no clock. Events, the time and a seed go in; actions
//! and the next deadline come out. Code runs at three levels, and calls only go down:
//!
//! 1. This file finds the lock that an event concerns.
//! 2. Functions that take a [`LockScope`] coordinate the requests for that one lock.
//! 3. Functions that take a [`Request`] change that one request, and leave any effect on the others
//!    as a task in the [`Context`].

mod acquire;
mod admission;
mod arena;
mod context;
mod downgrade;
mod event;
mod fairness;
mod foreign;
mod hold;
mod invariants;
mod lock_state;
mod notification;
mod observations;
mod once;
mod overload;
mod owner;
mod rate_limit;
mod release;
mod release_plan;
mod request;
mod request_table;
mod scope;
mod stall;
mod subscriptions;
#[cfg(test)]
mod tests;
mod timers;
mod verification;
mod wait_queue;

use std::sync::Arc;

pub(crate) use arena::MAX_IDLE_CAPACITY;
pub use event::Activity;
pub(crate) use event::{
    AcquireError, Action, Config, Event, LogEvent, LossPolicy, ReleaseOutcome, ReleaseReason, RequestSpec,
    RequestStatus, WaitPolicy,
};

use self::context::{Context, Resources};
use self::lock_state::{LockId, LockState, LockTable};
use self::overload::{Load, LoadMonitor};
use self::request::{Request, RequestState};
use self::request_table::RequestTable;
use self::scope::LockScope;
use self::subscriptions::Subscriber;
use self::timers::TimerOwner;
use crate::protocol::{
    Envelope, ExecutorId, Invalidation, Key, LockParams, Operation, Reply, ReplyTo, RequestId, SubscriptionId,
};
use crate::time::Timestamp;

/// When and where an event occurs.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Origin {
    pub(crate) now: Timestamp,
    /// The executor that runs the current thread, if any. Commands are sent on it where possible.
    pub(crate) executor: Option<ExecutorId>,
}

pub(crate) struct LockStateMachine {
    requests: RequestTable,
    locks: LockTable,
    resources: Resources,
    load_monitor: LoadMonitor,
}

/// Transitions. Each appends to `actions`.
impl LockStateMachine {
    pub(crate) fn new(config: Config, rng_seed: u64) -> Self {
        Self {
            requests: RequestTable::default(),
            locks: LockTable::default(),
            resources: Resources::new(config, rng_seed),
            load_monitor: LoadMonitor::IDLE,
        }
    }

    pub(crate) fn submit_request(
        &mut self,
        origin: Origin,
        spec: &RequestSpec,
        actions: &mut Vec<Action>,
    ) -> RequestId {
        let capacity = self.load_monitor.check_submission(self.get_load(origin.now));
        let lock_id = self.locks.get_or_insert(spec.key);
        let id = self.requests.insert(|id| Request::new(id, lock_id, spec, origin));
        self.update_lock(origin, lock_id, actions, |scope| {
            scope.update_request(id, |cx, lock, request| {
                admission::admit_or_enqueue(cx, lock, request, capacity)
            })
        });
        id
    }

    pub(crate) fn handle_event(&mut self, origin: Origin, event: Event, actions: &mut Vec<Action>) {
        match event {
            Event::Reserve(id) => self.update_request(origin, id, actions, hold::reserve_grant),
            Event::Claim(id, loss_policy) => {
                let capacity = self.load_monitor.check_claim(self.get_load(origin.now));
                self.update_request(origin, id, actions, |cx, lock, request| {
                    hold::claim_grant(cx, lock, request, loss_policy, capacity);
                });
            }
            Event::ChangeHoldCount(id, change) => {
                self.update_request(origin, id, actions, |cx, _, request| {
                    hold::change_hold_count(cx, request, change);
                });
            }
            Event::Downgrade(id) => {
                self.update_request(origin, id, actions, |cx, _, request| {
                    downgrade::start_downgrade(cx, request)
                });
            }
            Event::RecordSuccess(id) => self.update_request(origin, id, actions, once::record_success),
            Event::Revoke(id, reason) => self.update_request(origin, id, actions, |cx, lock, request| {
                hold::mark_lost(cx, lock, request, reason);
            }),
            Event::AbortWait(id, deadlock) => {
                self.update_request(origin, id, actions, |cx, lock, request| {
                    if request.state.is_waiting() {
                        cx.log_event(LogEvent::Deadlock(lock.key.clone(), deadlock.clone()));
                        release::reject_request(cx, lock, request, AcquireError::Deadlock(deadlock));
                    }
                })
            }
            Event::Release(id, reason) => {
                if let Some(lock_id) = self.requests.get_lock_id(id) {
                    self.update_lock(origin, lock_id, actions, |scope| {
                        release::release_request(scope, id, reason);
                    });
                }
            }
            Event::ReleaseWritten(id) => self.update_request(origin, id, actions, release::handle_write),
            Event::Detach(id) => self.update_request(origin, id, actions, release::detach_caller),
            Event::Reply(envelope, reply) => self.handle_reply(origin, &envelope, reply, actions),
            Event::Notification(id, notification) => {
                self.update_subscriber(origin, id, actions, |scope, subscriber| {
                    notification::handle_notification(scope, subscriber, notification);
                });
            }
            Event::SubscriptionChanged(id, state) => {
                self.resources.subscriptions.set_state(id, state);
                self.update_subscriber(origin, id, actions, |scope, subscriber| {
                    notification::handle_subscription_change(scope, subscriber, state);
                });
            }
            Event::Invalidation(invalidation) => self.handle_invalidation(origin, invalidation, actions),
            // A scope fires the due timers of whatever it updates.
            Event::Timeout => match self.resources.timers.pop_due(origin.now) {
                Some(TimerOwner::Request(id)) => {
                    self.update_request(origin, id, actions, |_, _, request| request.timer.mark_fired());
                }
                Some(TimerOwner::Lock(id)) => {
                    self.update_lock(origin, id, actions, |scope| scope.lock.timer.mark_fired());
                }
                None => {}
            },
            Event::Shutdown => {
                self.resources.is_closed = true;
                for id in self.requests.find_ids(|request| request.state.is_waiting()) {
                    self.update_request(origin, id, actions, |cx, lock, request| {
                        release::reject_request(cx, lock, request, AcquireError::Closed);
                    });
                }
            }
        }
    }

    fn handle_reply(&mut self, origin: Origin, envelope: &Envelope, reply: Reply, actions: &mut Vec<Action>) {
        let ReplyTo::Request { id, attempt } = envelope.reply_to else { return };
        self.load_monitor.record_reply(origin.now, envelope);
        if let (Reply::AlreadyDone(expires_in), Some(lock_id)) = (&reply, self.requests.get_lock_id(id)) {
            self.update_lock(origin, lock_id, actions, |scope| {
                once::reject_queued_duplicates(scope, envelope.issued_at, *expires_in);
            });
        }
        self.update_request(origin, id, actions, |cx, lock, request| {
            let is_latest = request.attempt == attempt;
            let may_be_overtaken = downgrade::may_have_overtaken(request, &envelope.command);
            match envelope.command.operation {
                Operation::Acquire { .. } if request.is_acquire_in_flight(attempt) => {
                    acquire::handle_reply(cx, lock, request, envelope.issued_at, reply);
                }
                Operation::Acquire { .. } => acquire::handle_late_reply(cx, lock, request, &reply),
                Operation::Renew { .. } if may_be_overtaken => {}
                Operation::Renew { count, .. } => {
                    let renewal = hold::SentRenewal { sent_at: envelope.issued_at, count, is_latest };
                    hold::handle_renewal_reply(cx, lock, request, renewal, reply);
                }
                Operation::Downgrade { .. } => {
                    let renewal =
                        hold::SentRenewal { sent_at: envelope.issued_at, count: Some(1), is_latest };
                    downgrade::handle_reply(cx, lock, request, renewal, reply);
                }
                Operation::Verify => {
                    hold::handle_verify_reply(cx, lock, request, attempt, &reply, may_be_overtaken)
                }
                _ if is_latest => release::handle_reply(cx, lock, request, reply),
                _ => {}
            }
        });
    }

    fn handle_invalidation(&mut self, origin: Origin, invalidation: Invalidation, actions: &mut Vec<Action>) {
        let ids = match invalidation {
            Invalidation::All => self.requests.find_ids(|request| !request.state.is_waiting()),
            Invalidation::Key(redis_key) => match self.locks.find_id(&Key::from_redis_key(redis_key)) {
                Some(lock_id) => self.resources.tracked_holds.list_for_lock(lock_id),
                None => return,
            },
        };
        for id in ids {
            self.update_request(origin, id, actions, hold::handle_invalidation);
        }
    }

    /// Does nothing if the request no longer exists.
    fn update_request(
        &mut self,
        origin: Origin,
        id: RequestId,
        actions: &mut Vec<Action>,
        update: impl FnOnce(&mut Context, &mut LockState, &mut Request),
    ) {
        if let Some(lock_id) = self.requests.get_lock_id(id) {
            self.update_lock(origin, lock_id, actions, |scope| scope.update_request(id, update));
        }
    }

    /// Does nothing if the subscription has been cancelled.
    fn update_subscriber(
        &mut self,
        origin: Origin,
        id: SubscriptionId,
        actions: &mut Vec<Action>,
        update: impl FnOnce(&mut LockScope, Subscriber),
    ) {
        if let Some((lock_id, subscriber)) = self.resources.subscriptions.get_subscriber(id) {
            self.update_lock(origin, lock_id, actions, |scope| update(scope, subscriber));
        }
    }

    fn update_lock(
        &mut self,
        origin: Origin,
        lock_id: LockId,
        actions: &mut Vec<Action>,
        update: impl FnOnce(&mut LockScope),
    ) {
        let cx = Context::new(origin, &mut self.resources, actions);
        let mut scope = LockScope::new(cx, self.locks.get_mut(lock_id), &mut self.requests);
        update(&mut scope);
        if scope.finish().is_break() {
            self.locks.remove(lock_id);
        }
    }
}

/// Queries.
impl LockStateMachine {
    /// Returns when to send [`Event::Timeout`], or `None` if no timer is armed.
    pub(crate) fn get_next_deadline(&self) -> Option<Timestamp> {
        self.resources.timers.get_next_deadline()
    }

    fn get_load(&self, now: Timestamp) -> Load {
        Load { now, counts: self.requests.get_counts(), next_deadline: self.get_next_deadline() }
    }

    pub(crate) fn get_status(&self, id: RequestId) -> RequestStatus {
        self.requests.get(id).get_status()
    }

    /// Returns the key and the parameters that the request was submitted with.
    pub(crate) fn get_key_and_params(&self, id: RequestId) -> (&Arc<Key>, LockParams) {
        let request = self.requests.get(id);
        (&self.locks.get(request.lock_id).key, request.params)
    }

    /// Returns why a waiting request has no grant, or `None` if the store has not replied about its key.
    pub(crate) fn get_timeout_cause(&self, now: Timestamp, id: RequestId) -> Option<AcquireError> {
        acquire::get_timeout_cause(now, self.locks.get(self.requests.get(id).lock_id), id)
    }

    /// Returns the number in the owner id of a request that has had a grant.
    pub(crate) fn get_owner_number(&self, id: RequestId) -> u64 {
        self.requests.get(id).get_owner_number()
    }

    /// Returns `None` unless the request holds its lock, claimed or not.
    pub(crate) fn get_grant_time(&self, id: RequestId) -> Option<Timestamp> {
        match &self.requests.find(id)?.state {
            RequestState::Held(hold) => Some(hold.get_grant_time()),
            _ => None,
        }
    }

    pub(crate) fn get_config(&self) -> &Config {
        &self.resources.config
    }

    /// Lists the local holders of `key`, each with the number in its owner id.
    pub(crate) fn list_holders(&self, key: &Key) -> Vec<(RequestId, u64)> {
        let lock_id = self.locks.find_id(key);
        let holders = self.requests.iter().filter(|request| {
            Some(request.lock_id) == lock_id && matches!(request.state, RequestState::Held(_))
        });
        holders.filter_map(|request| Some((request.id, request.owner?.get()))).collect()
    }

    /// Returns when the oldest current hold was granted, in time linear in the number of requests.
    #[cfg(feature = "metrics")]
    pub(crate) fn find_oldest_grant_time(&self) -> Option<Timestamp> {
        let grant_times = self.requests.iter().filter_map(|request| match &request.state {
            RequestState::Held(hold) => Some(hold.get_grant_time()),
            _ => None,
        });
        grant_times.min()
    }

    /// Whether `reply_to` belongs to an acquire whose request no longer awaits it.
    pub(crate) fn is_acquire_abandoned(&self, reply_to: ReplyTo) -> bool {
        let ReplyTo::Request { id, attempt } = reply_to else { return false };
        self.requests.find(id).is_some_and(|request| !request.is_acquire_in_flight(attempt))
    }

    pub(crate) fn has_abandoned_acquires(&self) -> bool {
        self.requests.get_counts().abandoned_acquires > 0
    }

    pub(crate) fn has_subscription(&self, id: SubscriptionId) -> bool {
        self.resources.subscriptions.get_subscriber(id).is_some()
    }

    pub(crate) fn is_closed(&self) -> bool {
        self.resources.is_closed
    }

    pub(crate) fn get_activity(&self) -> Activity {
        let counts = self.requests.get_counts();
        Activity {
            names: self.locks.len(),
            waiting: counts.waiting,
            held: counts.held,
            // An abandoned acquire may yet need a release.
            releasing: counts.releasing + counts.abandoned_acquires,
            subscriptions: self.resources.subscriptions.len(),
        }
    }

    /// Checks all state, in linear time. Debug builds check what an event touched after every event.
    #[cfg(test)]
    pub(crate) fn assert_invariants(&self) {
        invariants::assert_all(&self.requests, &self.locks, &self.resources);
    }
}
