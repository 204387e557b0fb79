//! Acquires one key.

use std::future::poll_fn;
use std::sync::Arc;

use super::acquire::{Acquisition, ROLLBACK_TIMEOUT};
use super::hold_ref::HoldRef;
use super::long_wait::LongWait;
use crate::driver::{AcquireError, Lease, ReleaseMode, ReleaseReason, RequestHandle};
use crate::error::LockError;
use crate::protocol::Key;
use crate::runtime::timeout_at;
use crate::time::Timestamp;

impl Acquisition<'_> {
    /// Re-enters the hold of an enclosing call on `key`, or else requests the lock from the driver.
    pub(crate) async fn acquire_single(&self, key: &Arc<Key>) -> Result<Arc<HoldRef>, LockError> {
        if let Some(outer) = self.find_outer_hold(key)? {
            return self.reenter(&outer).await;
        }
        // Repeats only if a grant was released because this future was not polled in time to claim it.
        loop {
            let mut handle = None;
            let timeout_time = self.get_deadline().min(self.get_long_wait_time(self.started_at));
            let long_wait = match (timeout_at(timeout_time, self.claim_grant(key, &mut handle)).await, handle)
            {
                (Some(Ok(lease)), Some(handle)) => return Ok(HoldRef::new_owner(handle, lease)),
                (Some(Err(AcquireError::GrantExpired)), _) if self.is_before_deadline() => continue,
                (Some(Err(error)), _) => return Err(self.make_error(key, error)),
                // Boxed, so that this rare path does not add to the size of every call's future.
                (_, handle) => Box::pin(self.continue_wait(key, handle)),
            };
            match long_wait.await {
                Err(AcquireError::GrantExpired) if self.is_before_deadline() => {}
                outcome => return outcome.map_err(|error| self.make_error(key, error)),
            }
        }
    }

    /// Submits the request if `handle` is empty.
    fn claim_grant(
        &self,
        key: &Arc<Key>,
        handle: &mut Option<RequestHandle>,
    ) -> impl Future<Output = Result<Arc<Lease>, AcquireError>> {
        poll_fn(move |cx| {
            let request = (key, self.params, self.get_wait_policy());
            self.driver.poll_claim(cx, handle, request, self.function, self.loss_policy)
        })
    }

    /// Spends the rest of `wait`, if any, as a long wait.
    async fn continue_wait(
        &self,
        key: &Arc<Key>,
        mut handle: Option<RequestHandle>,
    ) -> Result<Arc<HoldRef>, AcquireError> {
        let mut outcome = None;
        if let Some(waiting_handle) = handle.as_ref().filter(|_| self.is_before_deadline()) {
            let mut long_wait = LongWait::start(waiting_handle, self.started_at, &[]).await;
            outcome = long_wait
                .track_task(timeout_at(self.get_deadline(), self.claim_grant(key, &mut handle)))
                .await;
        }
        match (outcome, handle) {
            (Some(Ok(lease)), Some(handle)) => Ok(HoldRef::new_owner(handle, lease)),
            (Some(Err(error)), _) => Err(error),
            (_, handle) => Err(self.end_wait(handle).await),
        }
    }

    /// Cancels the request after `wait` has elapsed, and returns why there was no grant.
    async fn end_wait(&self, handle: Option<RequestHandle>) -> AcquireError {
        let cause = handle.as_ref().and_then(RequestHandle::get_timeout_cause);
        let cause = cause.unwrap_or_else(|| self.make_timeout_error());
        if let (AcquireError::Busy { .. }, Some(handle)) = (&cause, handle) {
            // Its entry in Redis would otherwise refuse a call that starts after this one returns.
            timeout_at(
                Timestamp::tokio_now() + ROLLBACK_TIMEOUT,
                handle.release(ReleaseReason::Rollback, ReleaseMode::Wait),
            )
            .await;
        }
        cause
    }
}
