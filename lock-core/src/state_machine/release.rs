//! How a request ends: by a local hand-off, or by a release that is retried until the store confirms
//! it or must have expired the lock.

use std::num::NonZeroU64;
use std::time::Duration;

use super::admission::{self, Admission};
use super::context::{Context, Task};
use super::event::{AcquireError, Action, LogEvent, ReleaseOutcome, ReleaseReason};
use super::hold::{self, Grant};
use super::lock_state::LockState;
use super::release_plan::{ReleasePlan, find_next_waiter, plan_release};
use super::request::{Caller, Request, RequestState, StallState};
use super::scope::LockScope;
use super::timers::Timer;
use super::wait_queue::WaiterSet;
use super::{acquire, downgrade, fairness, notification};
use crate::error::LossReason;
use crate::protocol::{
    Backoff, CommandError, Contention, FailureKind, IoRuntime, Operation, QueueUpdate, Reply, RequestId,
    SubscriberCount, SubscriptionState, TrafficClass,
};
use crate::time::Timestamp;

/// The caller waits through two stale connections: its own runtime's, then the background runtime's.
const MAX_AWAITED_FAILURES: u8 = 2;

#[derive(Debug)]
pub(super) struct Release {
    purpose: ReleasePurpose,
    stage: ReleaseStage,
    /// By then the store has expired whatever the owner had.
    retry_deadline: Timestamp,
    /// Those of the latest attempt.
    contention: Contention,
    update: QueueUpdate,
    /// Whether the caller believes that it held the lock until now.
    expects_hold: bool,
    /// An earlier attempt may have removed the hold, which would explain a `NotHeld` reply.
    may_have_executed: bool,
    /// The hold may have been lost before any attempt executed.
    is_invalidated: bool,
}

#[derive(Clone, Copy, Debug)]
enum ReleasePurpose {
    /// Ends a hold.
    Unlock,
    /// Ends a hold, but leaves the lock taken for the rest of `min_hold`.
    Retain { until: Timestamp },
    /// Ends a hold, and stores a success marker that expires at `until`. An exit of the process would
    /// lose the marker, so the caller waits through failures until `awaited_until`.
    Complete { until: Timestamp, awaited_until: Timestamp },
    /// Removes whatever a request without a grant may have left.
    Rollback,
}

#[derive(Clone, Copy, Debug)]
enum ReleaseStage {
    InFlight {
        io_runtime: IoRuntime,
        deadline: Timestamp,
    },
    /// In flight, and the caller has returned. Its runtime may stop before it reads the reply.
    Written {
        resend_at: Timestamp,
    },
    Backoff {
        retry_at: Timestamp,
    },
}

impl Release {
    fn new(now: Timestamp, request: &Request, purpose: ReleasePurpose) -> Self {
        Self {
            purpose,
            stage: ReleaseStage::Backoff { retry_at: now },
            retry_deadline: now + request.params.get_lease().max(request.params.get_min_hold()),
            contention: Contention::None,
            update: QueueUpdate::NONE,
            expects_hold: false,
            may_have_executed: false,
            is_invalidated: false,
        }
    }

    pub(super) fn visit_timers(&self, mut visit: impl FnMut(Timer, Timestamp)) {
        match self.stage {
            ReleaseStage::InFlight { deadline, .. } => visit(Timer::ReleaseTimeout, deadline),
            ReleaseStage::Written { resend_at } => visit(Timer::ReleaseRetry, resend_at),
            ReleaseStage::Backoff { retry_at } => visit(Timer::ReleaseRetry, retry_at),
        }
    }

    pub(super) fn mark_invalidated(&mut self) {
        // A `Retain` travels on a tracking connection, so its own lost reply causes an invalidation.
        self.is_invalidated |= self.get_retention_deadline().is_none();
    }

    fn get_retention_deadline(&self) -> Option<Timestamp> {
        match self.purpose {
            ReleasePurpose::Retain { until } => Some(until),
            ReleasePurpose::Unlock | ReleasePurpose::Complete { .. } | ReleasePurpose::Rollback => None,
        }
    }

    fn is_not_held_a_loss(&self, now: Timestamp) -> bool {
        // An earlier `Retain` would have left the hold in place until its deadline.
        let is_retained = self.get_retention_deadline().is_some_and(|until| now < until);
        self.expects_hold && (self.is_invalidated || is_retained || !self.may_have_executed)
    }
}

/// A hold on its way to a local successor.
struct HandOff {
    successor: RequestId,
    owner: Option<NonZeroU64>,
    grant: Grant,
}

/// Ends a request whose caller waits for the outcome.
pub(super) fn release_request(scope: &mut LockScope, id: RequestId, reason: ReleaseReason) {
    let holder = scope.get_request(id);
    if !matches!(holder.state, RequestState::Held(_) | RequestState::Lost { .. }) {
        return scope.update_request(id, |cx, lock, request| cancel_request(cx, lock, request, reason));
    }
    let next_waiter = find_next_waiter(scope.lock, holder).map(|id| scope.get_request(id));
    let plan = plan_release(&scope.cx, scope.lock, holder, reason, next_waiter);
    let handoff = scope.update_request(id, |cx, lock, request| end_hold(cx, lock, request, reason, plan));
    if let Some(HandOff { successor, owner, grant }) = handoff {
        scope.update_request(successor, |cx, lock, request| {
            admission::dequeue_request(lock, request);
            request.owner = owner;
            hold::start_hold(cx, lock, request, grant);
        });
    }
}

/// Lets the caller of a background release return, and the next request send its acquire.
pub(super) fn handle_write(cx: &mut Context, lock: &mut LockState, request: &mut Request) {
    let RequestState::Releasing(Release { stage: stage @ ReleaseStage::InFlight { .. }, .. }) =
        &mut request.state
    else {
        return;
    };
    *stage = ReleaseStage::Written { resend_at: StallState::start(cx.now).get_deadline() };
    request.notify_caller(cx, Caller::Released(ReleaseOutcome::Released));
    if request.admission == Admission::Releasing {
        lock.set_admission(request, Admission::ReleaseWritten);
        cx.schedule_task(Task::AdmitWaiters);
    }
}

pub(super) fn detach_caller(cx: &mut Context, lock: &mut LockState, request: &mut Request) {
    request.caller = Caller::Detached;
    match request.state {
        // Nothing may drive the caller's runtime any more.
        RequestState::Releasing(Release {
            stage: ReleaseStage::InFlight { io_runtime: IoRuntime::Caller, .. },
            ..
        }) => resend_release(cx, lock, request),
        _ => cancel_request(cx, lock, request, ReleaseReason::Cancelled),
    }
}

/// Ends a request that has not claimed a grant.
pub(super) fn reject_request(
    cx: &mut Context,
    lock: &mut LockState,
    request: &mut Request,
    error: AcquireError,
) {
    request.notify_caller(cx, Caller::Rejected(error));
    cancel_request(cx, lock, request, ReleaseReason::Rollback);
}

/// Ends a request in any state, with no hand-off.
fn cancel_request(cx: &mut Context, lock: &mut LockState, request: &mut Request, reason: ReleaseReason) {
    match request.state {
        RequestState::Releasing(_) | RequestState::Done { .. } => return,
        RequestState::Held(_) | RequestState::Lost { .. } => {
            let plan = plan_release(cx, lock, request, reason, None);
            end_hold(cx, lock, request, reason, plan);
            return;
        }
        RequestState::Queued => admission::dequeue_request(lock, request),
        RequestState::Acquiring(_) => acquire::abandon_acquire(request),
        RequestState::New | RequestState::WaitingForRelease { .. } | RequestState::RetryBackoff { .. } => {}
    }
    // The first remote waiter may have consumed a notification that the next one needs.
    if lock.waiters.get_first(WaiterSet::Remote) == Some(request.id) {
        lock.signal_release(cx);
    }
    notification::stop_waiting(cx, lock, request);
    let must_leave_queue = lock.fairness.may_have_entry() && !lock.has_other_contenders(request);
    if request.footprint.needs_rollback() || must_leave_queue {
        acquire::allocate_owner(cx, lock, request);
        start_cleanup(cx, lock, request, ReleasePurpose::Rollback);
        cx.schedule_task(Task::AdmitWaiters);
    } else {
        complete_request(cx, lock, request, None);
    }
}

fn end_hold(
    cx: &mut Context,
    lock: &mut LockState,
    request: &mut Request,
    reason: ReleaseReason,
    plan: ReleasePlan,
) -> Option<HandOff> {
    let mut release = Release::new(cx.now, request, ReleasePurpose::Unlock);
    let granted_at = match &request.state {
        RequestState::Held(hold) => {
            if hold.is_expired(cx.now) {
                cx.emit_action(Action::EndLease(request.id, LossReason::Expired));
                cx.log_event(LogEvent::Lost(lock.key.clone(), LossReason::Expired));
            } else if hold.is_claimed() {
                cx.emit_action(Action::EndLease(request.id, LossReason::Released));
                release.expects_hold = reason != ReleaseReason::Rollback;
            }
            release.is_invalidated = hold.is_invalidated();
            hold.get_grant_time()
        }
        RequestState::Lost { granted_at } => *granted_at,
        _ => cx.now,
    };
    cx.resources.tracked_holds.remove(lock.id, request.id);
    lock.observations.record_contention();

    match plan {
        ReleasePlan::HandOff { successor, grant } => {
            complete_request(cx, lock, request, None);
            return Some(HandOff { successor, owner: request.owner, grant });
        }
        ReleasePlan::Retain { until } => {
            release.purpose = ReleasePurpose::Retain { until };
            release.update.pause = fairness::end_slice(cx, lock, request, granted_at, until - cx.now);
            start_release(cx, lock, request, release, TrafficClass::Renewal, IoRuntime::Background);
        }
        ReleasePlan::Complete { until, io_runtime } => {
            release.purpose = ReleasePurpose::Complete { until, awaited_until: release.retry_deadline };
            release.retry_deadline = release.retry_deadline.max(until);
            fairness::end_slice(cx, lock, request, granted_at, Duration::ZERO);
            start_release(cx, lock, request, release, TrafficClass::Acquire, io_runtime);
        }
        ReleasePlan::Pipeline { continues_slice, io_runtime } => {
            if continues_slice {
                release.contention = Contention::WithinSlice;
                cx.slice_kind = Some(request.params.kind);
            } else {
                release.update.pause = fairness::end_slice(cx, lock, request, granted_at, Duration::ZERO);
            }
            start_release(cx, lock, request, release, TrafficClass::Acquire, io_runtime);
            lock.clear_admission(cx, request);
        }
        ReleasePlan::Unlock { io_runtime } => {
            release.update.pause = fairness::end_slice(cx, lock, request, granted_at, Duration::ZERO);
            start_release(cx, lock, request, release, TrafficClass::NoReplicaWait, io_runtime);
        }
    }
    None
}

/// Call this when an abandoned acquire has its reply. `needs_rollback`: it may have written something.
pub(super) fn handle_late_acquire(
    cx: &mut Context,
    lock: &mut LockState,
    request: &mut Request,
    needs_rollback: bool,
) {
    match request.state {
        RequestState::Releasing(_) if needs_rollback => resend_release(cx, lock, request),
        RequestState::Done { retained_until } if needs_rollback => {
            let purpose =
                retained_until.map_or(ReleasePurpose::Rollback, |until| ReleasePurpose::Retain { until });
            start_cleanup(cx, lock, request, purpose);
        }
        RequestState::Done { retained_until } => complete_request(cx, lock, request, retained_until),
        _ => {}
    }
}

fn start_cleanup(cx: &mut Context, lock: &mut LockState, request: &mut Request, purpose: ReleasePurpose) {
    let release = Release::new(cx.now, request, purpose);
    start_release(cx, lock, request, release, TrafficClass::NoReplicaWait, IoRuntime::Background);
}

fn start_release(
    cx: &mut Context,
    lock: &mut LockState,
    request: &mut Request,
    release: Release,
    traffic_class: TrafficClass,
    io_runtime: IoRuntime,
) {
    if request.admission != Admission::None {
        lock.set_admission(request, Admission::Releasing);
    }
    request.backoff = Backoff::default();
    request.state = RequestState::Releasing(release);
    send_release(cx, lock, request, traffic_class, io_runtime);
}

/// Sends the release again, which supersedes any attempt in flight.
pub(super) fn resend_release(cx: &mut Context, lock: &mut LockState, request: &mut Request) {
    if let RequestState::Releasing(release) = &mut request.state {
        release.may_have_executed |= !matches!(release.stage, ReleaseStage::Backoff { .. });
        release.contention = Contention::None;
    }
    send_release(cx, lock, request, TrafficClass::NoReplicaWait, IoRuntime::Background);
}

fn send_release(
    cx: &mut Context,
    lock: &mut LockState,
    request: &mut Request,
    traffic_class: TrafficClass,
    io_runtime: IoRuntime,
) {
    select_queue_use(cx, lock, request);
    let RequestState::Releasing(release) = &mut request.state else { return };
    let Release { contention, update, .. } = *release;
    // A success marker waits for the replicas, as a grant does.
    let stores_marker = matches!(release.purpose, ReleasePurpose::Complete { .. });
    let route = cx.make_route(if stores_marker { TrafficClass::Acquire } else { traffic_class }, io_runtime);
    release.stage = ReleaseStage::InFlight { io_runtime, deadline: cx.now + route.timeout };
    let operation = match release.purpose {
        ReleasePurpose::Retain { until } if until > cx.now => {
            Operation::Retain { ttl: until - cx.now, contention, update }
        }
        ReleasePurpose::Complete { until, .. } if until > cx.now => {
            Operation::Complete { ttl: until - cx.now }
        }
        _ => Operation::Release { contention, update },
    };
    cx.send_attempt(lock, request, operation, route);
}

/// Sets the `contention` and the `update` of the next attempt.
fn select_queue_use(cx: &Context, lock: &mut LockState, request: &mut Request) {
    let can_use_queue = fairness::has_client_queue(cx, request) && !fairness::is_fallback_attempt(request);
    let is_entry_needed = lock.has_other_contenders(request);
    let RequestState::Releasing(release) = &mut request.state else { return };
    // A success marker concerns every waiter, so its release wakes them all.
    if !can_use_queue || matches!(release.purpose, ReleasePurpose::Complete { .. }) {
        return;
    }
    if release.contention == Contention::WithinSlice {
        // If the successor is cancelled, its rollback must serve the queue.
        return lock.fairness.record_contention();
    }
    release.update.leaves_queue =
        !is_entry_needed && (release.update.leaves_queue || lock.fairness.may_have_entry());
    release.contention = lock.fairness.get_contention();
    if release.update.leaves_queue {
        release.contention = Contention::Known;
        lock.fairness.record_entry_removal();
    }
}

/// Handles the reply to the latest attempt.
pub(super) fn handle_reply(cx: &mut Context, lock: &mut LockState, request: &mut Request, reply: Reply) {
    let RequestState::Releasing(release) = &request.state else { return };
    let subscriber_count = match reply {
        // After a timeout, the retry is scheduled already.
        Reply::Failed(_) if matches!(release.stage, ReleaseStage::Backoff { .. }) => return,
        Reply::Failed(error) => return handle_error(cx, lock, request, error),
        Reply::NotHeld if request.is_downgrading => {
            downgrade::switch_kind(cx, lock, request);
            return send_release(cx, lock, request, TrafficClass::NoReplicaWait, IoRuntime::Background);
        }
        Reply::Released(subscriber_count) => Some(subscriber_count),
        Reply::Ok if release.contention == Contention::None => Some(SubscriberCount::Count(0)),
        _ => None,
    };
    let retained_until = release.get_retention_deadline();
    let is_subscribed = lock.get_subscription_state(cx) == SubscriptionState::Active;
    if let Some(subscriber_count) = subscriber_count.filter(|_| fairness::has_client_queue(cx, request)) {
        lock.fairness.record_subscribers(subscriber_count, is_subscribed);
    }
    // The client queue notifies its waiters, unless this release may have removed a new one's entry.
    let is_announced = is_subscribed
        && !release.update.leaves_queue
        && matches!(subscriber_count, Some(SubscriberCount::ByProtocol { .. }));
    if matches!(reply, Reply::NotHeld)
        && release.is_not_held_a_loss(cx.now)
        && (matches!(request.caller, Caller::Pending)
            || matches!(release.stage, ReleaseStage::Written { .. }))
    {
        cx.log_event(LogEvent::Lost(lock.key.clone(), LossReason::Gone));
        request.notify_caller(cx, Caller::Released(ReleaseOutcome::NotHeld));
    }
    if !is_announced {
        lock.signal_release(cx);
    }
    if downgrade::restore_kind_for_rollback(cx, lock, request) {
        request.notify_caller(cx, Caller::Released(ReleaseOutcome::Released));
        return start_cleanup(cx, lock, request, ReleasePurpose::Rollback);
    }
    complete_request(cx, lock, request, retained_until);
}

pub(super) fn handle_timeout(cx: &mut Context, lock: &mut LockState, request: &mut Request) {
    let error = CommandError::from_timeout(cx.get_config().command_timeout);
    stop_blocking(cx, lock, request, &error);
    handle_error(cx, lock, request, error);
}

fn handle_error(cx: &mut Context, lock: &mut LockState, request: &mut Request, error: CommandError) {
    let RequestState::Releasing(release) = &mut request.state else { return };
    let has_fallback = error.kind == FailureKind::Denied && release.contention == Contention::Known;
    if !(error.kind.is_transient() || has_fallback) || release.retry_deadline <= cx.now {
        // After a failed rollback the store has most likely nothing, and the caller has the error.
        if !matches!(release.purpose, ReleasePurpose::Rollback) {
            cx.log_event(LogEvent::ReleaseFailed(lock.key.clone(), error.clone()));
        }
        let retained_until = release.get_retention_deadline();
        warn_if_unconfirmed(cx, lock, request, &error);
        lock.signal_release(cx);
        return complete_request(cx, lock, request, retained_until);
    }
    release.may_have_executed |= error.kind != FailureKind::NotExecuted;
    let delay = request.backoff.record_failure(Backoff::COMMAND_DELAYS, &mut cx.resources.rng);
    release.stage = ReleaseStage::Backoff { retry_at: cx.now + delay };
    if request.backoff.get_failure_count() > MAX_AWAITED_FAILURES {
        stop_blocking(cx, lock, request, &error);
    }
}

/// The store is unreachable, so the caller and the local waiters proceed while the release is retried.
fn stop_blocking(cx: &mut Context, lock: &mut LockState, request: &mut Request, error: &CommandError) {
    if get_marker_wait_deadline(request).is_some_and(|deadline| cx.now < deadline) {
        return;
    }
    warn_if_unconfirmed(cx, lock, request, error);
    request.notify_caller(cx, Caller::Released(ReleaseOutcome::Released));
    lock.clear_admission(cx, request);
}

/// Returns `None` unless the caller is waiting for the store to confirm its success marker.
fn get_marker_wait_deadline(request: &Request) -> Option<Timestamp> {
    match (&request.state, &request.caller) {
        (
            RequestState::Releasing(Release {
                purpose: ReleasePurpose::Complete { awaited_until, .. }, ..
            }),
            Caller::Pending,
        ) => Some(*awaited_until),
        _ => None,
    }
}

fn warn_if_unconfirmed(cx: &mut Context, lock: &LockState, request: &Request, error: &CommandError) {
    if get_marker_wait_deadline(request).is_some() {
        cx.log_event(LogEvent::SuccessUnconfirmed(lock.key.clone(), error.clone()));
    }
}

fn complete_request(
    cx: &mut Context,
    lock: &mut LockState,
    request: &mut Request,
    retained_until: Option<Timestamp>,
) {
    // A rollback is not final while an abandoned acquire can still execute.
    let is_rollback_pending = request.footprint.abandoned_acquire_count > 0
        && matches!(
            request.state,
            RequestState::Releasing(Release { purpose: ReleasePurpose::Rollback, .. })
                | RequestState::Done { .. }
        );
    if !is_rollback_pending {
        request.notify_caller(cx, Caller::Released(ReleaseOutcome::Released));
    }
    request.state = RequestState::Done { retained_until };
    lock.set_admission(request, Admission::None);
    cx.schedule_task(Task::AdmitWaiters);
}
