//! Keeps a blocked executor from withholding a free lock from the client's other executors.
//!
//! A stall alone changes nothing: an executor that is merely overloaded keeps its grants.

use super::context::{Context, Task};
use super::lock_state::LockState;
use super::request::{Request, RequestState, StallState};
use super::scope::LockScope;
use super::wait_queue::WaiterSet;
use super::{AcquireError, acquire, release};
use crate::protocol::RequestId;

pub(super) fn mark_stalled(cx: &mut Context, lock: &mut LockState, request: &mut Request) {
    match &mut request.state {
        RequestState::Acquiring(attempt) => attempt.stall = StallState::Stalled,
        RequestState::Held(hold) => hold.stall = StallState::Stalled,
        _ => return,
    }
    lock.waiters.insert(WaiterSet::Stalled, request.id);
    schedule_preemption(cx, lock);
}

/// Call this when a request stalls or starts to wait.
pub(super) fn schedule_preemption(cx: &mut Context, lock: &LockState) {
    if lock.has_multiple_executors() && !lock.waiters.is_empty(WaiterSet::Stalled) {
        cx.schedule_task(Task::PreemptStalledRequests);
    }
}

pub(super) fn preempt_stalled_requests(scope: &mut LockScope) {
    for id in scope.lock.waiters.list_ids(WaiterSet::Stalled) {
        if !scope.lock.waiters.contains(WaiterSet::Stalled, id) {
            continue;
        }
        let request = scope.get_request(id);
        let is_on_same_executor = |other: &RequestId| scope.get_request(*other).executor == request.executor;
        let waiters = &scope.lock.waiters;
        let list_waiters = || waiters.iter(WaiterSet::Local).chain(waiters.iter(WaiterSet::Remote));
        if list_waiters().all(|other| is_on_same_executor(&other)) {
            continue;
        }
        if matches!(request.state, RequestState::Acquiring(_)) {
            scope.update_request(id, acquire::resend_in_background);
            continue;
        }
        // Each further waiter on that executor would stall in turn. They resubmit when it resumes.
        let expired_ids: Vec<_> = list_waiters().filter(is_on_same_executor).chain([id]).collect();
        for id in expired_ids {
            scope.update_request(id, |cx, lock, request| {
                release::reject_request(cx, lock, request, AcquireError::GrantExpired);
            });
        }
    }
}
