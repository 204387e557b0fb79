//! From a grant to its end: claim, renewal, verification and loss.

use std::time::Duration;

use super::admission::Admission;
use super::context::{Context, Route};
use super::event::{AcquireError, Action, Config, LogEvent, LossPolicy, RequestStatus};
use super::fairness::TIME_SLICE;
use super::lock_state::LockState;
use super::release;
use super::request::{Request, RequestState, StallState};
use super::timers::Timer;
use super::verification::Verification;
use crate::error::LossReason;
use crate::protocol::{
    Backoff, CommandError, IoRuntime, LONG_CALL_THRESHOLD, LockParams, Operation, Reply, ReplyTo,
    TrafficClass,
};
use crate::time::Timestamp;

// Fractions of the lease, as divisors.
pub(super) const RENEWAL_INTERVAL_DIVISOR: u32 = 3;
const RENEWAL_GRID_DIVISOR: u32 = 6;
const RENEWAL_TIMEOUT_DIVISOR: u32 = 4;
const CLAIM_TIMEOUT_DIVISOR: u32 = 3;
const MIN_VALIDITY_AT_CLAIM_DIVISOR: u32 = 10;
/// The margin for clocks that run at different rates.
const CLOCK_DRIFT_DIVISOR: u32 = 20;

/// The margin for dropping the body.
const CANCELLATION_MARGIN: Duration = Duration::from_millis(5);
const MIN_RENEWAL_TIMEOUT: Duration = Duration::from_millis(100);

/// What a new hold starts from: a reply to an acquire, or a local predecessor.
pub(super) struct Grant {
    /// When the last successful acquire or renewal was sent.
    pub(super) sent_at: Timestamp,
    pub(super) token: Option<u64>,
    pub(super) verification: Verification,
}

#[derive(Debug)]
pub(super) struct Hold {
    pub(super) stall: StallState,
    granted_at: Timestamp,
    /// When the last successful acquire or renewal was sent. The store counts the TTL from no earlier.
    confirmed_send_time: Timestamp,
    valid_until: Timestamp,
    token: Option<u64>,
    claim: ClaimState,
    renewal: RenewalState,
    /// Once the hold has been re-entered, every renewal stores this count.
    hold_count: Option<u32>,
    /// Whether [`Action::RecordHold`] is still to come. Only other clients need a record in the store.
    needs_record: bool,
    verification: Verification,
}

#[derive(Clone, Copy, Debug)]
enum ClaimState {
    /// The caller has not been polled since the grant, and may never be.
    Unclaimed {
        deadline: Timestamp,
    },
    Claimed {
        max_hold_deadline: Timestamp,
        blocks_waiters_after_loss: bool,
    },
}

#[derive(Clone, Copy, Debug)]
enum RenewalState {
    Scheduled { send_at: Timestamp },
    InFlight { deadline: Timestamp },
}

/// The renewal that a reply belongs to.
pub(super) struct SentRenewal {
    pub(super) sent_at: Timestamp,
    pub(super) count: Option<u32>,
    pub(super) is_latest: bool,
}

impl Hold {
    pub(super) fn visit_timers(&self, mut visit: impl FnMut(Timer, Timestamp)) {
        visit(Timer::Verify, self.verification.get_deadline());
        match self.claim {
            ClaimState::Unclaimed { deadline } => {
                visit(Timer::ClaimTimeout, deadline);
                visit(Timer::Stall, self.stall.get_deadline());
            }
            ClaimState::Claimed { max_hold_deadline, .. } => {
                visit(Timer::LeaseExpiry, self.valid_until);
                visit(Timer::MaxHold, max_hold_deadline);
                visit(Timer::Renewal, self.get_renewal_deadline());
                if self.needs_record {
                    visit(Timer::LongHold, self.granted_at + LONG_CALL_THRESHOLD);
                }
            }
        }
    }

    pub(super) fn get_status(&self) -> RequestStatus {
        match self.claim {
            ClaimState::Unclaimed { .. } => RequestStatus::Granted,
            ClaimState::Claimed { .. } => {
                RequestStatus::Held { token: self.token, valid_until: self.valid_until }
            }
        }
    }

    pub(super) fn get_grant_time(&self) -> Timestamp {
        self.granted_at
    }

    pub(super) fn is_claimed(&self) -> bool {
        matches!(self.claim, ClaimState::Claimed { .. })
    }

    pub(super) fn is_expired(&self, now: Timestamp) -> bool {
        self.is_claimed() && self.valid_until <= now
    }

    pub(super) fn is_invalidated(&self) -> bool {
        self.verification.is_invalidated()
    }

    /// Returns a grant for a local successor, if this hold is recent and has nothing in flight.
    pub(super) fn make_handoff_grant(&self, now: Timestamp, params: LockParams) -> Option<Grant> {
        let is_transferable = matches!(self.renewal, RenewalState::Scheduled { .. })
            && self.hold_count.is_none()
            // An operator may have read the owner id of a longer hold, and `force_unlock_owner` must hit no other.
            && now - self.granted_at < TIME_SLICE
            && self.verification.allows_handoff()
            && now - self.confirmed_send_time < params.get_effective_lease() / RENEWAL_INTERVAL_DIVISOR;
        let grant = Grant { sent_at: self.confirmed_send_time, token: None, verification: self.verification };
        is_transferable.then_some(grant)
    }

    /// Makes a renewal due now, and limits the validity to what a hold with `params` can rely on.
    pub(super) fn prepare_downgrade(&mut self, cx: &Context, params: LockParams) {
        self.valid_until =
            self.valid_until.min(LeaseSchedule::new(cx.get_config(), params, cx.now).valid_until);
        self.hold_count = Some(1);
        self.renewal = RenewalState::Scheduled { send_at: cx.now };
    }

    fn get_renewal_deadline(&self) -> Timestamp {
        match self.renewal {
            RenewalState::Scheduled { send_at } => send_at,
            RenewalState::InFlight { deadline } => deadline,
        }
    }
}

/// When a holder must have stopped, and when it renews, after a command sent at some time succeeded.
struct LeaseSchedule {
    valid_until: Timestamp,
    renew_at: Timestamp,
}

impl LeaseSchedule {
    fn new(config: &Config, params: LockParams, sent_at: Timestamp) -> Self {
        if !config.has_expiry {
            return Self { valid_until: Timestamp::MAX, renew_at: Timestamp::MAX };
        }
        let lease = params.get_effective_lease();
        Self {
            valid_until: sent_at + (lease - lease / CLOCK_DRIFT_DIVISOR).saturating_sub(CANCELLATION_MARGIN),
            // On a grid, so that renewals coincide and share a batch.
            renew_at: (sent_at + lease / RENEWAL_INTERVAL_DIVISOR).floor(lease / RENEWAL_GRID_DIVISOR),
        }
    }
}

fn get_claim_deadline(now: Timestamp, params: LockParams) -> Timestamp {
    now + params.get_effective_lease() / CLAIM_TIMEOUT_DIVISOR
}

fn get_renewal_timeout(config: &Config, params: LockParams) -> Duration {
    let timeout = params.get_effective_lease() / RENEWAL_TIMEOUT_DIVISOR;
    timeout.max(MIN_RENEWAL_TIMEOUT).min(config.command_timeout)
}

pub(super) fn start_hold(cx: &mut Context, lock: &mut LockState, request: &mut Request, grant: Grant) {
    let schedule = LeaseSchedule::new(cx.get_config(), request.params, grant.sent_at);
    if grant.verification.is_tracking() {
        cx.resources.tracked_holds.insert(lock.id, request.id);
    }
    request.state = RequestState::Held(Hold {
        stall: StallState::start(cx.now),
        granted_at: cx.now,
        confirmed_send_time: grant.sent_at,
        valid_until: schedule.valid_until,
        token: grant.token,
        claim: ClaimState::Unclaimed { deadline: get_claim_deadline(cx.now, request.params) },
        renewal: RenewalState::Scheduled { send_at: schedule.renew_at },
        hold_count: None,
        needs_record: cx.get_config().has_other_clients,
        verification: grant.verification,
    });
    lock.fairness.record_hold(cx.now);
    lock.set_admission(request, Admission::Held);
    cx.emit_action(Action::Wake(request.id));
}

/// An unclaimed grant is renewed only here, so that it lapses if its caller is no longer polled.
pub(super) fn reserve_grant(cx: &mut Context, lock: &mut LockState, request: &mut Request) {
    let RequestState::Held(hold) = &mut request.state else { return };
    let ClaimState::Unclaimed { deadline } = &mut hold.claim else { return };
    *deadline = get_claim_deadline(cx.now, request.params);
    hold.stall = StallState::Independent;
    if hold.get_renewal_deadline() <= cx.now {
        send_renewal(cx, lock, request);
    }
}

pub(super) fn claim_grant(
    cx: &mut Context,
    lock: &mut LockState,
    request: &mut Request,
    loss_policy: LossPolicy,
    capacity: Result<(), AcquireError>,
) {
    let RequestState::Held(hold @ Hold { claim: ClaimState::Unclaimed { .. }, .. }) = &mut request.state
    else {
        return;
    };
    if let Err(error) = cx.check_open().and(capacity) {
        return release::reject_request(cx, lock, request, error);
    }
    if hold.valid_until - cx.now < request.params.get_effective_lease() / MIN_VALIDITY_AT_CLAIM_DIVISOR {
        return release::reject_request(cx, lock, request, AcquireError::GrantExpired);
    }
    hold.stall = StallState::Independent;
    hold.claim = match loss_policy {
        LossPolicy::CancelBody => {
            ClaimState::Claimed { max_hold_deadline: Timestamp::MAX, blocks_waiters_after_loss: true }
        }
        LossPolicy::NotifyOnly { max_hold } => ClaimState::Claimed {
            max_hold_deadline: max_hold.map_or(Timestamp::MAX, |max_hold| cx.now + max_hold),
            blocks_waiters_after_loss: false,
        },
    };
}

pub(super) fn record_long_hold(cx: &mut Context, request: &mut Request) {
    let RequestState::Held(hold) = &mut request.state else { return };
    hold.needs_record = false;
    cx.emit_action(Action::RecordHold(request.id));
}

pub(super) fn change_hold_count(cx: &mut Context, request: &mut Request, change: i32) {
    let RequestState::Held(hold) = &mut request.state else { return };
    hold.hold_count = Some(hold.hold_count.unwrap_or(1).saturating_add_signed(change));
    if let RenewalState::Scheduled { send_at } = &mut hold.renewal {
        *send_at = cx.now;
    }
}

/// Sends a renewal, or a pending downgrade. One that is still in flight has timed out.
pub(super) fn send_renewal(cx: &mut Context, lock: &mut LockState, request: &mut Request) {
    let RequestState::Held(hold) = &mut request.state else { return };
    let params = request.params;
    let timeout = get_renewal_timeout(cx.get_config(), params);
    if matches!(hold.renewal, RenewalState::InFlight { .. }) {
        cx.log_event(LogEvent::RenewalFailed(lock.key.clone(), CommandError::from_timeout(timeout)));
    }
    hold.renewal = RenewalState::InFlight { deadline: cx.now + timeout };
    let ttl = params.get_lease().max((hold.granted_at + params.get_min_hold()) - cx.now);
    let operation = if request.is_downgrading {
        Operation::Downgrade { ttl }
    } else {
        Operation::Renew { ttl, count: hold.hold_count }
    };
    let route = Route { traffic_class: TrafficClass::Renewal, io_runtime: IoRuntime::Background, timeout };
    cx.send_attempt(lock, request, operation, route);
}

pub(super) fn handle_renewal_reply(
    cx: &mut Context,
    lock: &mut LockState,
    request: &mut Request,
    renewal: SentRenewal,
    reply: Reply,
) {
    let RequestState::Held(hold) = &mut request.state else { return };
    match reply {
        // The holder may have observed the expiry, so a late success does not undo it.
        _ if hold.is_expired(cx.now) => mark_lost(cx, lock, request, LossReason::Expired),
        Reply::NotHeld => mark_lost(cx, lock, request, LossReason::Gone),
        Reply::Failed(error) if renewal.is_latest => {
            let delay = request.backoff.record_failure(Backoff::COMMAND_DELAYS, &mut cx.resources.rng);
            hold.renewal = RenewalState::Scheduled { send_at: cx.now + delay };
            cx.log_event(LogEvent::RenewalFailed(lock.key.clone(), error));
        }
        Reply::Ok => {
            request.backoff = Backoff::default();
            let schedule = LeaseSchedule::new(cx.get_config(), request.params, renewal.sent_at);
            hold.confirmed_send_time = hold.confirmed_send_time.max(renewal.sent_at);
            hold.valid_until = hold.valid_until.max(schedule.valid_until);
            hold.verification.record_renewal(renewal.sent_at);
            if hold.is_claimed() {
                cx.emit_action(Action::ExtendLease(request.id, hold.valid_until));
            }
            if !renewal.is_latest {
                return;
            }
            let is_count_stored = renewal.count == hold.hold_count;
            let send_at = if is_count_stored { schedule.renew_at } else { cx.now };
            hold.renewal = RenewalState::Scheduled { send_at };
            if is_count_stored && hold.hold_count.is_some() {
                cx.emit_action(Action::ConfirmHoldCount(request.id));
            }
        }
        _ => {}
    }
}

pub(super) fn handle_verify_timer(cx: &mut Context, lock: &mut LockState, request: &mut Request) {
    let RequestState::Held(hold) = &mut request.state else { return };
    // It shares the renewals' connection, so a longer timeout would delay their failover to a new one.
    let timeout = get_renewal_timeout(cx.get_config(), request.params);
    let route = Route { traffic_class: TrafficClass::Renewal, io_runtime: IoRuntime::Background, timeout };
    if let Some(attempt) = hold.verification.handle_timer(cx.now, route.timeout, &mut cx.resources.rng) {
        cx.resources.tracked_holds.insert(lock.id, request.id);
        cx.send_command(
            lock,
            request,
            Operation::Verify,
            route,
            ReplyTo::Request { id: request.id, attempt },
        );
    }
}

pub(super) fn handle_verify_reply(
    cx: &mut Context,
    lock: &mut LockState,
    request: &mut Request,
    attempt: u32,
    reply: &Reply,
    may_be_overtaken: bool,
) {
    let RequestState::Held(hold) = &mut request.state else { return };
    let holder_count = lock.get_admission_counts().get_holder_count();
    match reply {
        // After a downgrade, the next verification uses the new kind.
        Reply::NotHeld if !may_be_overtaken => mark_lost(cx, lock, request, LossReason::Gone),
        Reply::Ok => hold.verification.handle_success(cx.now, attempt, holder_count),
        _ => hold.verification.handle_error(cx.now, attempt, &mut cx.resources.rng),
    }
}

pub(super) fn handle_invalidation(cx: &mut Context, lock: &mut LockState, request: &mut Request) {
    match &mut request.state {
        RequestState::Held(hold) => {
            cx.resources.tracked_holds.remove(lock.id, request.id);
            hold.verification.handle_invalidation(cx.now, lock.get_admission_counts().get_holder_count());
        }
        RequestState::Releasing(release) => release.mark_invalidated(),
        _ => {}
    }
}

/// Notifies the holder and stops renewing. What the store still has is removed by the holder's release.
pub(super) fn mark_lost(cx: &mut Context, lock: &mut LockState, request: &mut Request, reason: LossReason) {
    let RequestState::Held(hold) = &request.state else { return };
    let ClaimState::Claimed { blocks_waiters_after_loss, .. } = hold.claim else {
        return release::reject_request(cx, lock, request, AcquireError::GrantExpired);
    };
    let reason = if hold.is_expired(cx.now) { LossReason::Expired } else { reason };
    request.state = RequestState::Lost { granted_at: hold.granted_at };
    cx.resources.tracked_holds.remove(lock.id, request.id);
    cx.emit_action(Action::EndLease(request.id, reason));
    cx.log_event(LogEvent::Lost(lock.key.clone(), reason));
    if blocks_waiters_after_loss {
        return;
    }
    if !cx.get_config().has_expiry {
        // The holder may keep its guard forever, and no expiry would free the lock.
        let route = cx.make_route(TrafficClass::NoReplicaWait, IoRuntime::Background);
        cx.send_command(lock, request, Operation::RELEASE, route, ReplyTo::Discard);
    }
    lock.clear_admission(cx, request);
}
