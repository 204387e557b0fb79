//! A caller's handle to its request.

use std::future::poll_fn;
use std::sync::Arc;
use std::task::{Context, Poll};
use std::time::Duration;

use super::transaction::Transaction;
use super::{AcquireError, Driver, Lease, LossPolicy, ReleaseOutcome, ReleaseReason, WaitPolicy};
use crate::protocol::{ExecutorId, Key, LockParams, RequestId};
use crate::runtime::get_current_executor;
use crate::state_machine::{Event, RequestSpec, RequestStatus};

/// When a call that has finished its body returns.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum ReleaseMode {
    /// When Redis has confirmed the release.
    #[default]
    Wait,
    /// When the release has been written to the connection, which saves a round trip. A loss that only
    /// its reply shows is logged, and not returned. A call that must store the success of `once`, or the
    /// rest of `min_hold`, still waits.
    Background,
}

/// Dropping it, at any stage and on any thread, cancels the request or releases its hold.
pub(crate) struct RequestHandle {
    pub(super) driver: Arc<Driver>,
    pub(super) id: RequestId,
    is_detached: bool,
}

impl Driver {
    pub(crate) fn submit_request(
        self: &Arc<Self>,
        key: &Arc<Key>,
        params: LockParams,
        wait_policy: WaitPolicy,
        function: &'static str,
    ) -> RequestHandle {
        let spec = RequestSpec { key, params, wait_policy };
        let id = self.run_transaction(get_current_executor(), |transaction| {
            transaction.submit_request(&spec, function)
        });
        RequestHandle::new(self, id)
    }

    /// Submits a request if `handle` is empty, waits for its grant and claims it.
    pub(crate) fn poll_claim(
        self: &Arc<Self>,
        cx: &Context,
        handle: &mut Option<RequestHandle>,
        (key, params, wait_policy): (&Arc<Key>, LockParams, WaitPolicy),
        function: &'static str,
        loss_policy: LossPolicy,
    ) -> Poll<Result<Arc<Lease>, AcquireError>> {
        let executor = if handle.is_none() { get_current_executor() } else { None };
        self.poll_transaction(executor, |transaction| {
            let submit = || {
                RequestHandle::new(
                    self,
                    transaction.submit_request(&RequestSpec { key, params, wait_policy }, function),
                )
            };
            let id = handle.get_or_insert_with(submit).id;
            poll_grant(transaction, id, cx)
                .map(|grant| grant.and_then(|()| transaction.claim_grant(id, loss_policy)))
        })
    }

    /// Polls again if the backend replied at once, so that its caller does not have to yield.
    fn poll_transaction<T>(
        self: &Arc<Self>,
        executor: Option<ExecutorId>,
        mut poll: impl FnMut(&mut Transaction) -> Poll<T>,
    ) -> Poll<T> {
        loop {
            let (result, has_replies) = self.run_and_detect_replies(executor, &mut poll);
            if result.is_ready() || !has_replies {
                return result;
            }
        }
    }
}

impl RequestHandle {
    fn new(driver: &Arc<Driver>, id: RequestId) -> Self {
        Self { driver: driver.clone(), id, is_detached: false }
    }

    pub(crate) fn belongs_to(&self, driver: &Arc<Driver>) -> bool {
        Arc::ptr_eq(&self.driver, driver)
    }

    pub(crate) fn get_command_timeout(&self) -> Duration {
        self.driver.command_timeout
    }

    /// Waits for the grant, and reserves it for a later [`claim`](Self::claim).
    pub(crate) async fn wait_for_grant(&self) -> Result<(), AcquireError> {
        let poll = |cx: &mut Context| {
            self.driver.poll_transaction(None, |transaction| {
                transaction.handle_event(Event::Reserve(self.id));
                poll_grant(transaction, self.id, cx)
            })
        };
        poll_fn(poll).await
    }

    /// Keeps an unclaimed grant for another third of its lease. Returns `false` if there is none.
    pub(crate) fn reserve_grant(&self) -> bool {
        self.driver.run_transaction(None, |transaction| {
            transaction.handle_event(Event::Reserve(self.id));
            matches!(transaction.get_machine().get_status(self.id), RequestStatus::Granted)
        })
    }

    /// Returns `None` if the grant has been withdrawn.
    pub(crate) fn claim(&self, loss_policy: LossPolicy) -> Option<Arc<Lease>> {
        self.driver.run_transaction(None, |transaction| transaction.claim_grant(self.id, loss_policy).ok())
    }

    /// Returns why there is no grant, or `None` if the store has not replied about this key.
    pub(crate) fn get_timeout_cause(&self) -> Option<AcquireError> {
        self.driver.run_transaction(None, |transaction| transaction.get_timeout_cause(self.id))
    }

    /// Call this only after the grant.
    pub(crate) fn get_owner_number(&self) -> u64 {
        self.driver.run_transaction(None, |transaction| transaction.get_machine().get_owner_number(self.id))
    }

    /// Adds `change` to the hold count that the store should have.
    pub(crate) fn change_hold_count(&self, change: i32) {
        self.driver.run_transaction(None, |transaction| transaction.change_hold_count(self.id, change));
    }

    /// Starts to turn a write hold into a read hold. The lease reports a stored count when that is done.
    pub(crate) fn start_downgrade(&self) {
        self.driver.run_transaction(None, |transaction| transaction.start_downgrade(self.id));
    }

    /// With `once`, makes the release of the hold store a success marker.
    pub(crate) fn record_success(&self) {
        self.driver.handle_event(Event::RecordSuccess(self.id));
    }

    /// Ends the wait or the hold. Completes when the store has confirmed that or is unreachable.
    pub(crate) fn release(
        mut self,
        reason: ReleaseReason,
        mode: ReleaseMode,
    ) -> impl Future<Output = ReleaseOutcome> {
        let mut reason = Some(reason);
        poll_fn(move |cx| {
            let Self { driver, id, is_detached } = &mut self;
            if *is_detached {
                return Poll::Ready(ReleaseOutcome::Released);
            }
            driver.poll_transaction(reason.and_then(|_| get_current_executor()), |transaction| {
                if let Some(reason) = reason.take() {
                    transaction.handle_event(Event::Release(*id, reason));
                    if mode == ReleaseMode::Background {
                        transaction.request_write_report(*id);
                    }
                }
                let outcome = match transaction.get_machine().get_status(*id) {
                    RequestStatus::Released(outcome) => outcome,
                    RequestStatus::Rejected(_) => ReleaseOutcome::Released,
                    _ => {
                        transaction.register_waker(*id, cx.waker());
                        return Poll::Pending;
                    }
                };
                transaction.detach_caller(*id);
                *is_detached = true;
                Poll::Ready(outcome)
            })
        })
    }
}

impl Drop for RequestHandle {
    fn drop(&mut self) {
        if !self.is_detached {
            self.driver
                .run_transaction(get_current_executor(), |transaction| transaction.detach_caller(self.id));
        }
    }
}

fn poll_grant(transaction: &mut Transaction, id: RequestId, cx: &Context) -> Poll<Result<(), AcquireError>> {
    match transaction.get_machine().get_status(id) {
        RequestStatus::Granted => Poll::Ready(Ok(())),
        RequestStatus::Rejected(error) => Poll::Ready(Err(error)),
        _ => {
            transaction.register_waker(id, cx.waker());
            Poll::Pending
        }
    }
}
