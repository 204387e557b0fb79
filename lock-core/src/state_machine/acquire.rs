//! Acquire attempts, their replies and their retries.

use std::time::Duration;

use super::admission::{self, Admission};
use super::context::{Context, Task};
use super::event::{AcquireError, LogEvent};
use super::hold::{self, Grant};
use super::lock_state::LockState;
use super::request::{Request, RequestState, StallState};
use super::timers::Timer;
use super::verification::{Verification, get_first_verify_time};
use super::wait_queue::WaiterSet;
use super::{fairness, notification, once, rate_limit, release, stall};
use crate::protocol::{
    Backoff, CommandError, Concurrency, Contention, EXPIRY_MARGIN, FailureKind, IoRuntime, Operation,
    QueuePosition, Reply, RequestId, SubscriptionState, TrafficClass, WaitProtocol,
};
use crate::time::Timestamp;

/// Shorter runs of failures, as in a reconnection, are not logged.
const WARNING_DELAY: Duration = Duration::from_secs(2);

/// An acquire in flight.
#[derive(Debug)]
pub(super) struct AcquireAttempt {
    pub(super) stall: StallState,
    /// This waiter was notified after the acquire was sent.
    pub(super) is_retry_requested: bool,
    sent_at: Timestamp,
    deadline: Timestamp,
    /// The lock's release count when the acquire was sent.
    release_count: u32,
    contention: Contention,
    /// It ignores the client queue because the previous attempt failed.
    is_fallback: bool,
}

impl AcquireAttempt {
    pub(super) fn visit_timers(&self, mut visit: impl FnMut(Timer, Timestamp)) {
        visit(Timer::AcquireTimeout, self.deadline);
        visit(Timer::Stall, self.stall.get_deadline());
    }

    /// Returns the first deadline that a grant would have. A timer armed for it now need not move later.
    pub(super) fn get_early_deadline(&self, now: Timestamp) -> Timestamp {
        let verify_at = get_first_verify_time(self.sent_at);
        if verify_at > now { verify_at } else { Timestamp::MAX }
    }
}

pub(super) fn send_acquire(cx: &mut Context, lock: &mut LockState, request: &mut Request) {
    let io_runtime = if request.backoff.has_failures() {
        IoRuntime::Background
    } else {
        cx.select_runtime(request.executor)
    };
    send_acquire_on(cx, lock, request, io_runtime);
}

/// Supersedes an acquire that is stuck on the caller's runtime.
pub(super) fn resend_in_background(cx: &mut Context, lock: &mut LockState, request: &mut Request) {
    abandon_acquire(request);
    send_acquire_on(cx, lock, request, IoRuntime::Background);
}

/// Does nothing if the request has an owner.
pub(super) fn allocate_owner(cx: &mut Context, lock: &mut LockState, request: &mut Request) {
    if request.owner.is_none() {
        // The key `{x}` has the same auxiliary keys as `x`, so the two must not share an owner.
        let is_unique = request.get_policy().has_auxiliary_keys && lock.key.get_redis_key().starts_with('{');
        request.owner = Some(cx.resources.owners.allocate(lock.last_owner, is_unique));
        lock.last_owner = request.owner;
    }
}

fn send_acquire_on(cx: &mut Context, lock: &mut LockState, request: &mut Request, io_runtime: IoRuntime) {
    allocate_owner(cx, lock, request);
    let contention = fairness::select_acquire_contention(cx, lock, request);
    let mut waiter_ttl = request.params.get_waiter_ttl();
    let mut claim_timeout = Duration::ZERO;
    if contention == Contention::Known && request.is_blocking {
        waiter_ttl = Some(request.params.get_queue_entry_ttl());
        claim_timeout = notification::get_claim_timeout(cx, lock);
        lock.fairness.record_possible_entry();
    }
    lock.fairness.replace_announced_retry(Timestamp::MAX);
    let params = request.params;
    let operation = Operation::Acquire {
        ttl: params.get_lease().max(params.get_min_hold()),
        lease: params.get_lease(),
        fenced: params.fenced,
        once: params.get_once().is_some(),
        waiter_ttl: waiter_ttl.filter(|_| request.is_blocking),
        contention,
        claim_timeout_ms: claim_timeout.as_millis() as u32,
    };
    let route = cx.make_route(TrafficClass::Acquire, io_runtime);
    request.state = RequestState::Acquiring(AcquireAttempt {
        stall: match io_runtime {
            IoRuntime::Caller => StallState::start(cx.now),
            IoRuntime::Background => StallState::Independent,
        },
        is_retry_requested: false,
        sent_at: cx.now,
        deadline: cx.now + route.timeout,
        release_count: lock.observations.get_release_count(),
        contention,
        is_fallback: fairness::is_fallback_attempt(request),
    });
    lock.set_admission(request, Admission::Acquiring);
    cx.send_attempt(lock, request, operation, route);
}

/// Handles the reply to the acquire in flight.
pub(super) fn handle_reply(
    cx: &mut Context,
    lock: &mut LockState,
    request: &mut Request,
    sent_at: Timestamp,
    reply: Reply,
) {
    let round_trip = cx.now - sent_at;
    let token = match reply {
        Reply::Ok => None,
        Reply::Fenced(token) => Some(token),
        Reply::Busy(time_left) | Reply::Queued(QueuePosition { time_left, .. }) => {
            let position = if let Reply::Queued(position) = reply { Some(position) } else { None };
            let free_at = time_left.map(|time_left| cx.now + time_left + EXPIRY_MARGIN);
            let estimate =
                |expiry| rate_limit::estimate_free_time(cx.now, request.params, round_trip, expiry);
            record_reply(lock, request, round_trip, free_at.map(estimate));
            return handle_busy_reply(cx, lock, request, free_at, position);
        }
        Reply::AlreadyDone(expires_in) => {
            record_reply(lock, request, round_trip, None);
            return once::handle_already_done(cx, lock, request, expires_in);
        }
        Reply::Failed(error) => return handle_error(cx, lock, request, error),
        Reply::Released(_) | Reply::NotHeld | Reply::Status(_) | Reply::Leader(_) | Reply::Records(_) => {
            let message = format!("unexpected reply to acquire: expected Ok, Fenced or Busy, got {reply:?}");
            return handle_error(cx, lock, request, CommandError::new(FailureKind::Indeterminate, message));
        }
    };
    let lease = request.params.get_effective_lease();
    if round_trip > lease / 2 {
        let message = format!(
            "acquire round trip of {round_trip:.0?} exceeds half of lease={lease:?}; grant discarded"
        );
        return handle_error(cx, lock, request, CommandError::new(FailureKind::Indeterminate, message));
    }
    record_reply(lock, request, round_trip, None);
    if let Some(period) = request.params.get_rate_period() {
        lock.observations.record_rate_limited_grant(cx.now, period);
    }
    let has_used_queue = uses_client_queue(request);
    notification::stop_waiting_after_grant(cx, lock, request, has_used_queue && request.attempt == 1);
    if has_used_queue {
        begin_turn(cx, lock, request);
    }
    let verification = Verification::new(get_first_verify_time(sent_at));
    hold::start_hold(cx, lock, request, Grant { sent_at, token, verification });
    cx.schedule_task(Task::AdmitWaiters);
}

/// Whether the request has an acquire in flight that uses the client queue.
fn uses_client_queue(request: &Request) -> bool {
    matches!(request.state, RequestState::Acquiring(AcquireAttempt { contention: Contention::Known, .. }))
}

/// The grant to `request` has removed this client from the client queue.
fn begin_turn(cx: &mut Context, lock: &mut LockState, request: &Request) {
    // The readers that waited behind it share its turn.
    if lock.fairness.is_queued() && request.get_policy().concurrency == Concurrency::Shared {
        cx.slice_kind = Some(request.params.kind);
    }
    lock.fairness.record_entry_removal();
    if !lock.waiters.is_empty(WaiterSet::Remote) {
        lock.signal_release(cx);
    }
}

fn record_reply(
    lock: &mut LockState,
    request: &mut Request,
    round_trip: Duration,
    free_at: Option<Timestamp>,
) {
    request.backoff = Backoff::default();
    lock.observations.record_reply(free_at);
    lock.fairness.record_round_trip(round_trip);
}

fn handle_busy_reply(
    cx: &mut Context,
    lock: &mut LockState,
    request: &mut Request,
    free_at: Option<Timestamp>,
    position: Option<QueuePosition>,
) {
    let RequestState::Acquiring(attempt) = &request.state else { return };
    // A release concerns only the first waiter in the store's queue.
    let is_follower = request.get_policy().wait_protocol == WaitProtocol::ServerQueue
        && lock.waiters.get_first(WaiterSet::Remote).is_some_and(|first| first < request.id);
    let is_stale = attempt.is_retry_requested
        || (attempt.release_count != lock.observations.get_release_count() && !is_follower);
    let has_client_queue = fairness::has_client_queue(cx, request);
    let must_join_queue = has_client_queue && attempt.contention != Contention::Known && !attempt.is_fallback;
    // The acquire has its reply, so a rejection must not abandon it.
    request.state = RequestState::REFUSED;
    if !request.is_blocking {
        return reject_as_busy(cx, lock, request);
    }

    if has_client_queue {
        lock.fairness.record_refusal(position);
    }
    request.footprint.has_waiter_entry = request.params.get_waiter_ttl().is_some();
    let has_other_remote_waiter = lock.waiters.iter(WaiterSet::Remote).any(|other| other != request.id);
    if has_other_remote_waiter && !request.footprint.needs_rollback() {
        notification::stop_waiting(cx, lock, request);
        lock.set_admission(request, Admission::None);
        admission::enqueue_request(cx, lock, request);
        if is_stale {
            lock.signal_release(cx);
        }
        return;
    }
    lock.waiters.insert(WaiterSet::Remote, request.id);
    notification::wait_for_release(cx, lock, request, free_at, position.map_or(0, |position| position.index));
    // A pending subscription causes a retry when it becomes active.
    if is_stale || (must_join_queue && lock.get_subscription_state(cx) != SubscriptionState::Pending) {
        notification::retry_waiter(cx, lock, request);
    }
    stall::schedule_preemption(cx, lock);
    cx.schedule_task(Task::AdmitWaiters);
}

pub(super) fn handle_timeout(cx: &mut Context, lock: &mut LockState, request: &mut Request) {
    abandon_acquire(request);
    let error = CommandError::from_timeout(cx.get_config().command_timeout);
    handle_error(cx, lock, request, error);
}

/// The reply to the acquire in flight will be handled as late.
pub(super) fn abandon_acquire(request: &mut Request) {
    request.footprint.is_indeterminate = true;
    request.footprint.abandoned_acquire_count += 1;
}

fn handle_error(cx: &mut Context, lock: &mut LockState, request: &mut Request, error: CommandError) {
    request.footprint.is_indeterminate |= error.kind != FailureKind::NotExecuted;
    let has_fallback = error.kind == FailureKind::Denied && uses_client_queue(request);
    let delay = request.backoff.record_failure(Backoff::COMMAND_DELAYS, &mut cx.resources.rng);
    request.state = RequestState::RetryBackoff { retry_at: cx.now + delay };
    if !error.kind.is_transient() && !has_fallback {
        return release::reject_request(cx, lock, request, AcquireError::Failed(error));
    }
    lock.waiters.insert(WaiterSet::Remote, request.id);
    if lock.observations.record_error(cx.now, error.clone()) >= WARNING_DELAY {
        cx.log_event(LogEvent::AcquireFailing(lock.key.clone(), error));
    }
}

/// Handles the reply to an abandoned acquire, which may have executed after its rollback.
pub(super) fn handle_late_reply(
    cx: &mut Context,
    lock: &mut LockState,
    request: &mut Request,
    reply: &Reply,
) {
    request.footprint.abandoned_acquire_count -= 1;
    let needs_rollback = match reply {
        Reply::AlreadyDone(_) => false,
        Reply::Queued(_) => {
            lock.fairness.record_possible_entry();
            true
        }
        Reply::Busy(_) => request.params.get_waiter_ttl().is_some(),
        Reply::Failed(error) => error.kind != FailureKind::NotExecuted,
        _ => true,
    };
    release::handle_late_acquire(cx, lock, request, needs_rollback);
}

pub(super) fn reject_as_busy(cx: &mut Context, lock: &mut LockState, request: &mut Request) {
    let error = make_busy_error(cx.now, lock);
    release::reject_request(cx, lock, request, error);
}

fn make_busy_error(now: Timestamp, lock: &LockState) -> AcquireError {
    AcquireError::Busy { retry_after: lock.observations.get_retry_after(now) }
}

/// Classifies a timeout of request `id`: the last error, `Busy`, or `None` if there was no reply.
pub(super) fn get_timeout_cause(now: Timestamp, lock: &LockState, id: RequestId) -> Option<AcquireError> {
    if let Some(error) = lock.observations.get_last_error() {
        return Some(AcquireError::Failed(error.clone()));
    }
    let is_contended = lock.get_admission_counts().get_holder_count() > 0
        || lock.observations.has_seen_contention(id)
        || !lock.waiters.is_empty(WaiterSet::Remote);
    is_contended.then(|| make_busy_error(now, lock))
}
