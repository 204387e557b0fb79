//! One caller's request for one key, from its submission until the store has nothing left of it.
//!
//! ```text
//! New -> Queued <-> Acquiring -> Held -> (Lost) -> Releasing -> Done
//!                    ^     |
//!                    |     v
//!       WaitingForRelease, RetryBackoff
//! ```
//!
//! A local hand-off goes from `Queued` straight to `Held`. A wait that ends without a grant goes to
//! `Releasing` if the store may have state for the request, and otherwise to `Done`.

use std::num::NonZeroU64;
use std::time::Duration;

use super::Origin;
use super::acquire::AcquireAttempt;
use super::admission::Admission;
use super::context::Context;
use super::event::{AcquireError, Action, ReleaseOutcome, RequestSpec, RequestStatus, WaitPolicy};
use super::hold::Hold;
use super::lock_state::LockId;
use super::release::Release;
use super::timers::{LazyTimer, Timer};
use crate::protocol::{Backoff, ExecutorId, KindPolicy, LockKind, LockParams, RequestId, SubscriptionId};
use crate::time::Timestamp;

/// An executor that has not polled a reply or a grant for this long counts as blocked.
const STALL_TIMEOUT: Duration = Duration::from_millis(500);

#[derive(Debug)]
pub(super) struct Request {
    pub(super) id: RequestId,
    pub(super) lock_id: LockId,
    pub(super) params: LockParams,
    pub(super) executor: Option<ExecutorId>,
    /// Whether it waits for a holder.
    pub(super) is_blocking: bool,
    pub(super) ignores_client_queue: bool,
    /// Limits the pause after its release, so that a similar call does not time out on a free lock.
    pub(super) max_pause_ms: u16,

    pub(super) state: RequestState,
    pub(super) caller: Caller,
    /// Changed only by `LockState::set_admission`.
    pub(super) admission: Admission,
    pub(super) timer: LazyTimer,

    /// The number in its owner id, from its first acquire on.
    pub(super) owner: Option<NonZeroU64>,
    /// Counts the acquires, renewals and releases sent. A reply to any but the last is late.
    pub(super) attempt: u32,
    pub(super) backoff: Backoff,
    pub(super) footprint: Footprint,
    /// The store has not confirmed a downgrade, so it may have either kind of hold.
    pub(super) is_downgrading: bool,
    /// The kind that the request acquired, if a downgrade has changed it.
    pub(super) acquired_kind: Option<LockKind>,
    /// Set by `Event::RecordSuccess`.
    pub(super) has_succeeded: bool,
    /// The channel of a waiter in the store's queue.
    pub(super) subscription: Option<SubscriptionId>,
}

#[derive(Debug)]
pub(super) enum RequestState {
    /// Only during `submit_request`.
    New,
    /// Behind other local requests.
    Queued,
    Acquiring(AcquireAttempt),
    /// The store replied that the lock is busy.
    WaitingForRelease {
        poll_at: Timestamp,
        /// When the lock may be free for it without a notification.
        retry_at: Timestamp,
    },
    /// An acquire failed.
    RetryBackoff {
        retry_at: Timestamp,
    },
    Held(Hold),
    /// The hold has ended, and its caller has not released it yet.
    Lost {
        granted_at: Timestamp,
    },
    Releasing(Release),
    /// Kept only for its caller or for late replies. `min_hold` keeps the lock until `retained_until`.
    Done {
        retained_until: Option<Timestamp>,
    },
}

impl RequestState {
    /// Between the reply to an acquire and the decision on it.
    pub(super) const REFUSED: Self =
        Self::WaitingForRelease { poll_at: Timestamp::MAX, retry_at: Timestamp::MAX };

    pub(super) fn is_waiting(&self) -> bool {
        matches!(
            self,
            Self::Queued | Self::Acquiring(_) | Self::WaitingForRelease { .. } | Self::RetryBackoff { .. }
        )
    }
}

#[derive(Debug)]
pub(super) enum Caller {
    /// It has no final outcome yet.
    Pending,
    Rejected(AcquireError),
    Released(ReleaseOutcome),
    Detached,
}

/// What the store may have for a request that holds nothing, as far as it knows.
#[derive(Debug, Default)]
pub(super) struct Footprint {
    /// An acquire may have executed, or may still execute, without a known result.
    pub(super) is_indeterminate: bool,
    /// The store may list the owner as a waiter.
    pub(super) has_waiter_entry: bool,
    /// Acquires that were cancelled or timed out, and have no reply yet.
    pub(super) abandoned_acquire_count: u32,
}

impl Footprint {
    pub(super) fn needs_rollback(&self) -> bool {
        self.is_indeterminate || self.has_waiter_entry
    }
}

/// Whether a request depends on its caller's executor to make progress.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum StallState {
    Independent,
    Dependent { deadline: Timestamp },
    Stalled,
}

impl StallState {
    pub(super) fn start(now: Timestamp) -> Self {
        Self::Dependent { deadline: now + STALL_TIMEOUT }
    }

    pub(super) fn get_deadline(self) -> Timestamp {
        match self {
            Self::Dependent { deadline } => deadline,
            Self::Independent | Self::Stalled => Timestamp::MAX,
        }
    }
}

impl Request {
    pub(super) fn new(id: RequestId, lock_id: LockId, spec: &RequestSpec, origin: Origin) -> Self {
        Self {
            id,
            lock_id,
            params: spec.params,
            executor: origin.executor,
            is_blocking: matches!(spec.wait_policy, WaitPolicy::Timeout(_)),
            ignores_client_queue: spec.wait_policy == WaitPolicy::TryOnce,
            max_pause_ms: match spec.wait_policy {
                WaitPolicy::TryOnce | WaitPolicy::Probe => u16::MAX,
                WaitPolicy::Timeout(wait) => (wait.as_millis() / 2).try_into().unwrap_or(u16::MAX),
            },
            state: RequestState::New,
            caller: Caller::Pending,
            admission: Admission::None,
            timer: LazyTimer::DISARMED,
            owner: None,
            attempt: 0,
            backoff: Backoff::default(),
            footprint: Footprint::default(),
            is_downgrading: false,
            acquired_kind: None,
            has_succeeded: false,
            subscription: None,
        }
    }

    pub(super) fn get_policy(&self) -> KindPolicy {
        self.params.kind.get_policy()
    }

    pub(super) fn get_owner_number(&self) -> u64 {
        debug_assert!(self.owner.is_some(), "no owner in state {:?}", self.state);
        self.owner.map_or(0, NonZeroU64::get)
    }

    pub(super) fn get_status(&self) -> RequestStatus {
        match (&self.caller, &self.state) {
            (Caller::Rejected(error), _) => RequestStatus::Rejected(error.clone()),
            (Caller::Released(outcome), _) => RequestStatus::Released(*outcome),
            (_, RequestState::Held(hold)) => hold.get_status(),
            (_, RequestState::Lost { .. }) => RequestStatus::Lost,
            (_, RequestState::Releasing(_) | RequestState::Done { .. }) => RequestStatus::Releasing,
            _ => RequestStatus::Waiting,
        }
    }

    /// Gives the caller its final outcome, unless it has one or is gone.
    pub(super) fn notify_caller(&mut self, cx: &mut Context, outcome: Caller) {
        if matches!(self.caller, Caller::Pending) {
            self.caller = outcome;
            cx.emit_action(Action::Wake(self.id));
        }
    }

    pub(super) fn is_acquire_in_flight(&self, attempt: u32) -> bool {
        matches!(self.state, RequestState::Acquiring(_)) && self.attempt == attempt
    }

    pub(super) fn is_removable(&self) -> bool {
        matches!((&self.state, &self.caller), (RequestState::Done { .. }, Caller::Detached))
            && self.footprint.abandoned_acquire_count == 0
    }

    pub(super) fn is_stalled(&self) -> bool {
        match &self.state {
            RequestState::Acquiring(attempt) => attempt.stall == StallState::Stalled,
            RequestState::Held(hold) => hold.stall == StallState::Stalled,
            _ => false,
        }
    }

    /// Returns the timer that fires next and its deadline, which is `now` if it is overdue.
    pub(super) fn get_next_timer(&self, now: Timestamp) -> Option<(Timestamp, Timer)> {
        let mut next = None;
        let mut consider = |timer: Timer, deadline: Timestamp| {
            let candidate = (deadline.max(now), timer);
            if deadline != Timestamp::MAX && next.is_none_or(|next| candidate < next) {
                next = Some(candidate);
            }
        };
        match &self.state {
            RequestState::Acquiring(attempt) => attempt.visit_timers(consider),
            RequestState::WaitingForRelease { poll_at, retry_at } => {
                consider(Timer::Poll, *poll_at.min(retry_at))
            }
            RequestState::RetryBackoff { retry_at } => consider(Timer::AcquireRetry, *retry_at),
            RequestState::Held(hold) => hold.visit_timers(consider),
            RequestState::Releasing(release) => release.visit_timers(consider),
            RequestState::New
            | RequestState::Queued
            | RequestState::Lost { .. }
            | RequestState::Done { .. } => {}
        }
        next
    }
}
