//! One event's access to one lock and its requests.

use std::ops::ControlFlow;

use super::context::{Context, Task};
use super::lock_state::LockState;
use super::request::{Request, RequestState};
use super::request_table::RequestTable;
use super::timers::{Timer, TimerOwner};
use super::wait_queue::WaiterSet;
use super::{AcquireError, acquire, admission, hold, invariants, notification, release, stall};
use crate::error::LossReason;
use crate::protocol::RequestId;

pub(super) struct LockScope<'a> {
    pub(super) cx: Context<'a>,
    pub(super) lock: &'a mut LockState,
    requests: &'a mut RequestTable,
    has_removed_request: bool,
}

impl<'a> LockScope<'a> {
    pub(super) fn new(mut cx: Context<'a>, lock: &'a mut LockState, requests: &'a mut RequestTable) -> Self {
        cx.polling_waiter_count = requests.get_counts().polling;
        Self { cx, lock, requests, has_removed_request: false }
    }

    pub(super) fn get_request(&self, id: RequestId) -> &Request {
        self.requests.get(id)
    }

    /// Applies `update`, fires the request's due timers, and arms the next or removes the request.
    pub(super) fn update_request<T>(
        &mut self,
        id: RequestId,
        update: impl FnOnce(&mut Context, &mut LockState, &mut Request) -> T,
    ) -> T {
        let Self { cx, lock, requests, .. } = self;
        let (result, is_removable) = requests.modify(id, |request| {
            let result = update(cx, lock, request);
            run_timers(cx, lock, request);
            if !request.is_stalled() {
                lock.waiters.remove(WaiterSet::Stalled, id);
            }
            if cfg!(debug_assertions) {
                invariants::assert_request(request, lock, cx.resources);
            }
            (result, request.is_removable())
        });
        if is_removable {
            cx.resources.timers.disarm(&mut requests.remove(id).timer, TimerOwner::Request(id));
            lock.remove_request();
            self.has_removed_request = true;
        }
        result
    }

    /// Runs the pending tasks. Returns `Break` if the lock's state is no longer needed.
    pub(super) fn finish(mut self) -> ControlFlow<()> {
        while let Some(task) = self.cx.pop_task() {
            match task {
                Task::PreemptStalledRequests => stall::preempt_stalled_requests(&mut self),
                Task::SubscribeWaiters => notification::subscribe_waiters(&mut self),
                Task::PromoteFirstWaiter => notification::promote_first_waiter(&mut self),
                Task::RetryWaiters => notification::retry_waiters(&mut self),
                Task::AdmitWaiters => admission::admit_waiters(&mut self),
            }
        }
        let Self { mut cx, lock, requests, has_removed_request } = self;
        if cfg!(debug_assertions) {
            invariants::assert_lock(lock, requests, cx.resources);
        }
        if lock.get_request_count() > 0 {
            return ControlFlow::Continue(());
        }
        let timer_owner = TimerOwner::Lock(lock.id);
        let retention_deadline = lock.fairness.update_retention(cx.now, has_removed_request);
        if retention_deadline > cx.now {
            cx.resources.timers.arm(&mut lock.timer, timer_owner, retention_deadline);
            return ControlFlow::Continue(());
        }
        cx.resources.timers.disarm(&mut lock.timer, timer_owner);
        cx.resources.owners.retire(lock.last_owner);
        lock.unsubscribe_channels(&mut cx);
        ControlFlow::Break(())
    }
}

fn run_timers(cx: &mut Context, lock: &mut LockState, request: &mut Request) {
    while let Some((mut deadline, timer)) = request.get_next_timer(cx.now) {
        if deadline > cx.now {
            if let RequestState::Acquiring(attempt) = &request.state {
                deadline = attempt.get_early_deadline(cx.now).min(deadline);
            }
            return cx.resources.timers.arm(&mut request.timer, TimerOwner::Request(request.id), deadline);
        }
        match timer {
            Timer::LeaseExpiry => hold::mark_lost(cx, lock, request, LossReason::Expired),
            Timer::MaxHold => hold::mark_lost(cx, lock, request, LossReason::MaxHold),
            Timer::ClaimTimeout => release::reject_request(cx, lock, request, AcquireError::GrantExpired),
            Timer::AcquireTimeout => acquire::handle_timeout(cx, lock, request),
            Timer::Stall => stall::mark_stalled(cx, lock, request),
            Timer::AcquireRetry => acquire::send_acquire(cx, lock, request),
            Timer::Poll => notification::retry_waiter(cx, lock, request),
            Timer::Renewal => hold::send_renewal(cx, lock, request),
            Timer::Verify => hold::handle_verify_timer(cx, lock, request),
            Timer::LongHold => hold::record_long_hold(cx, request),
            Timer::ReleaseTimeout => release::handle_timeout(cx, lock, request),
            Timer::ReleaseRetry => release::resend_release(cx, lock, request),
        }
    }
}
