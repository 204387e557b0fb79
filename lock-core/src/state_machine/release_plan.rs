//! Chooses how a hold ends.

use super::context::Context;
use super::event::ReleaseReason;
use super::hold::Grant;
use super::lock_state::LockState;
use super::once;
use super::request::{Request, RequestState};
use super::wait_queue::WaiterSet;
use crate::protocol::{Concurrency, IoRuntime, RequestId};
use crate::time::Timestamp;

pub(super) enum ReleasePlan {
    /// Leave the lock taken until `min_hold` has passed.
    Retain { until: Timestamp },
    /// Release, and store a success marker that expires at `until`.
    Complete { until: Timestamp, io_runtime: IoRuntime },
    /// Give the hold to a local waiter, with no command.
    HandOff { successor: RequestId, grant: Grant },
    /// Send the release, and a local waiter's acquire right behind it on the same connection.
    Pipeline { continues_slice: bool, io_runtime: IoRuntime },
    /// Send the release, and admit local waiters after its reply.
    Unlock { io_runtime: IoRuntime },
}

/// Returns the local waiter that is next.
pub(super) fn find_next_waiter(lock: &LockState, holder: &Request) -> Option<RequestId> {
    let [remote, local] = [WaiterSet::Remote, WaiterSet::Local].map(|set| lock.waiters.get_first(set));
    match holder.get_policy().concurrency {
        // The remote waiter gets another permit from the client queue.
        Concurrency::Limited(_) if lock.fairness.is_queued() => local.or(remote),
        _ => remote.or(local),
    }
}

/// `holder` is in `Held` or `Lost`. `next_waiter` comes from [`find_next_waiter`].
pub(super) fn plan_release(
    cx: &Context,
    lock: &LockState,
    holder: &Request,
    reason: ReleaseReason,
    next_waiter: Option<&Request>,
) -> ReleasePlan {
    let (granted_at, hold) = match &holder.state {
        RequestState::Held(hold) => (hold.get_grant_time(), Some(hold)),
        RequestState::Lost { granted_at } => (*granted_at, None),
        _ => (Timestamp::MIN, None),
    };
    let has_run_body = reason != ReleaseReason::Rollback && hold.is_none_or(|hold| hold.is_claimed());
    let min_hold_deadline = granted_at + holder.params.get_min_hold();
    if has_run_body && min_hold_deadline > cx.now {
        return ReleasePlan::Retain { until: min_hold_deadline };
    }
    let io_runtime = match reason {
        ReleaseReason::Completed => cx.select_runtime(holder.executor),
        // The caller's runtime may be shutting down.
        _ => IoRuntime::Background,
    };
    if let Some(until) = once::get_marker_deadline(cx.now, holder) {
        return ReleasePlan::Complete { until, io_runtime };
    }
    if reason != ReleaseReason::Completed {
        return ReleasePlan::Unlock { io_runtime };
    }

    let intact_hold = hold.filter(|hold| hold.is_claimed() && !hold.is_expired(cx.now));
    let (Some(hold), Some(successor)) = (intact_hold, next_waiter.filter(|waiter| waiter.is_blocking)) else {
        return ReleasePlan::Unlock { io_runtime };
    };
    let is_slice_active = lock.fairness.is_slice_active(cx.now);
    if is_slice_active
        && can_share_owner(holder, successor)
        && !cx.resources.is_closed
        && let Some(grant) = hold.make_handoff_grant(cx.now, holder.params)
    {
        return ReleasePlan::HandOff { successor: successor.id, grant };
    }
    // The client queue notifies a waiter that is in it.
    if lock.fairness.is_queued() || cx.select_runtime(successor.executor) != io_runtime {
        return ReleasePlan::Unlock { io_runtime };
    }
    ReleasePlan::Pipeline {
        continues_slice: is_slice_active && can_continue_slice(lock, holder, successor),
        io_runtime,
    }
}

/// A late acquire of either request could otherwise outlive the release of the shared owner.
fn can_share_owner(holder: &Request, successor: &Request) -> bool {
    holder.params.supports_local_handoff()
        && holder.params == successor.params
        && matches!(successor.state, RequestState::Queued)
        && !holder.footprint.is_indeterminate
        && !successor.footprint.is_indeterminate
}

/// The release wakes nobody then, so the successor must be certain to acquire at once.
fn can_continue_slice(lock: &LockState, holder: &Request, successor: &Request) -> bool {
    let concurrency = holder.get_policy().concurrency;
    holder.params.kind == successor.params.kind
        && holder.params.kind.has_client_queue()
        && concurrency != Concurrency::Shared
        && successor.params.get_once().is_none()
        && lock.waiters.is_empty(WaiterSet::Remote)
        && lock.get_admission_counts().can_replace_holder(concurrency)
}
