//! Acquires several keys, all or none.
//!
//! Keys are sorted, and a call that waits for one holds only those before it, so calls cannot
//! deadlock.
//!
//! A call that may wait requests its remaining keys in one batch, and rolls back those after the
//! first busy one. Two batches can each be granted a part of the keys and refused the rest, which
//! would leave no winner among calls with `wait = 0`. Those therefore request one key at a time:
//! the call that has got furthest is refused by none of the others.

use std::sync::Arc;

use futures_util::FutureExt;
use futures_util::future::join_all;

use super::acquire::{Acquisition, ROLLBACK_TIMEOUT};
use super::hold_ref::HoldRef;
use super::long_wait::LongWait;
use crate::driver::{AcquireError, ReleaseMode, ReleaseReason, RequestHandle, WaitPolicy};
use crate::error::LockError;
use crate::protocol::Key;
use crate::runtime::timeout_at;
use crate::time::Timestamp;

/// The limit on batches per attempt. A holder releases its keys together, so another batch is likely
/// to succeed after a wait. Without a limit, the requests for contended keys would be quadratic.
const MAX_PROBE_ROUNDS: u8 = 3;
/// With `wait = 0`, keys are requested one at a time for this fraction of the timeout. The rest go in
/// one batch, so that many keys over a slow link still meet the deadline.
const SEQUENTIAL_TIMEOUT_DIVISOR: u32 = 4;
/// Unclaimed grants are extended this often per lease, which is twice per claim deadline.
const EXTENSIONS_PER_LEASE: u32 = 6;

impl Acquisition<'_> {
    /// Re-enters the keys that enclosing calls hold, and requests the others from the driver.
    /// `keys` and the result are sorted by key.
    pub(crate) async fn acquire_multi(&self, keys: &[Arc<Key>]) -> Result<Vec<Arc<HoldRef>>, LockError> {
        let outer_holds = keys.iter().map(|key| self.find_outer_hold(key)).collect::<Result<Vec<_>, _>>()?;
        let mut refs = Vec::with_capacity(keys.len());
        let mut missing_keys = Vec::new();
        for (key, outer) in keys.iter().zip(outer_holds) {
            match outer {
                Some(outer) => refs.push(self.reenter(&outer).await?),
                None => missing_keys.push(key.clone()),
            }
        }
        refs.extend(self.acquire_missing_keys(&missing_keys).await?);
        refs.sort_by(|left, right| left.lease.key.get_redis_key().cmp(right.lease.key.get_redis_key()));
        Ok(refs)
    }

    /// Starts again while there is time if a grant expires before all keys are claimed.
    async fn acquire_missing_keys(&self, keys: &[Arc<Key>]) -> Result<Vec<Arc<HoldRef>>, LockError> {
        loop {
            let mut attempt = Attempt::new(self, keys);
            let error = match attempt.wait_for_grants().await.and_then(|()| attempt.claim_grants()) {
                Ok(refs) => return Ok(refs),
                Err(error) => error,
            };
            let failed_key = &keys[attempt.granted_count.min(keys.len() - 1)];
            attempt.roll_back().await;
            if !(matches!(error, AcquireError::GrantExpired) && self.is_before_deadline()) {
                return Err(self.make_error(failed_key, error));
            }
        }
    }
}

/// One pass over the keys, in order.
struct Attempt<'a> {
    acquisition: &'a Acquisition<'a>,
    keys: &'a [Arc<Key>],
    /// The requests for a prefix of `keys`. The first `granted_count` are granted and unclaimed.
    handles: Vec<RequestHandle>,
    granted_count: usize,
    probe_round_count: u8,
    has_seen_busy_key: bool,
    next_extension_at: Timestamp,
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum State {
    /// Every request so far is granted, and the next key has none.
    Submitting,
    /// A batch is pending. A key that it finds busy is requested again, with waiting.
    Probing,
    /// Requests are pending whose outcome is final.
    Waiting,
}

impl<'a> Attempt<'a> {
    fn new(acquisition: &'a Acquisition<'a>, keys: &'a [Arc<Key>]) -> Self {
        Self {
            acquisition,
            keys,
            handles: Vec::new(),
            granted_count: 0,
            probe_round_count: 0,
            has_seen_busy_key: false,
            next_extension_at: Timestamp::MIN,
        }
    }

    /// An error is about the key at index `granted_count`.
    async fn wait_for_grants(&mut self) -> Result<(), AcquireError> {
        let mut state = State::Submitting;
        while self.granted_count < self.keys.len() {
            state = match state {
                State::Submitting => self.submit_requests(),
                State::Probing | State::Waiting => match self.wait_for_next_grant().await {
                    Ok(()) if self.granted_count == self.handles.len() => State::Submitting,
                    Ok(()) => state,
                    Err(AcquireError::Busy { .. })
                        if state == State::Probing && self.acquisition.is_before_deadline() =>
                    {
                        self.has_seen_busy_key = true;
                        self.handles.truncate(self.granted_count);
                        self.submit_next_key(self.acquisition.get_wait_policy());
                        State::Waiting
                    }
                    Err(error) => return Err(error),
                },
            };
        }
        Ok(())
    }

    fn submit_requests(&mut self) -> State {
        let Acquisition { wait, started_at, .. } = *self.acquisition;
        if !wait.is_zero() && self.probe_round_count < MAX_PROBE_ROUNDS {
            self.probe_round_count += 1;
            self.submit_batch(WaitPolicy::Probe);
            return State::Probing;
        }
        let sequential_deadline = started_at + self.acquisition.get_timeout() / SEQUENTIAL_TIMEOUT_DIVISOR;
        if wait.is_zero() && self.granted_count > 0 && sequential_deadline <= Timestamp::tokio_now() {
            self.submit_batch(WaitPolicy::TryOnce);
        } else {
            self.submit_next_key(self.acquisition.get_wait_policy());
        }
        State::Waiting
    }

    /// Requests the remaining keys, up to the first that is known locally to be busy.
    fn submit_batch(&mut self, wait_policy: WaitPolicy) {
        while self.handles.len() < self.keys.len() {
            if let Some(Err(_)) = self.submit_next_key(wait_policy).wait_for_grant().now_or_never() {
                break;
            }
        }
    }

    fn submit_next_key(&mut self, wait_policy: WaitPolicy) -> &RequestHandle {
        let Acquisition { driver, params, function, .. } = *self.acquisition;
        let key = &self.keys[self.handles.len()];
        self.handles.push_mut(driver.submit_request(key, params, wait_policy, function))
    }

    /// Increments `granted_count` on success.
    async fn wait_for_next_grant(&mut self) -> Result<(), AcquireError> {
        let started_at = Timestamp::tokio_now();
        let mut long_wait_time = self.acquisition.get_long_wait_time(started_at);
        let mut long_wait = None;
        loop {
            self.extend_grants()?;
            let handle = &self.handles[self.granted_count];
            if long_wait_time <= Timestamp::tokio_now() {
                long_wait_time = Timestamp::MAX;
                long_wait =
                    Some(LongWait::start(handle, started_at, &self.handles[..self.granted_count]).await);
            }
            let wake_at = self.acquisition.get_deadline().min(self.next_extension_at).min(long_wait_time);
            let grant = timeout_at(wake_at, handle.wait_for_grant());
            let outcome = match &mut long_wait {
                Some(long_wait) => long_wait.track_task(grant).await,
                None => grant.await,
            };
            match outcome {
                Some(outcome) => return outcome.map(|()| self.granted_count += 1),
                None if self.acquisition.is_before_deadline() => {}
                // Waiting for an earlier key may have left no time for a reply about this one.
                None if self.has_seen_busy_key => {
                    return Err(handle
                        .get_timeout_cause()
                        .unwrap_or(AcquireError::Busy { retry_after: None }));
                }
                None => {
                    return Err(handle
                        .get_timeout_cause()
                        .unwrap_or_else(|| self.acquisition.make_timeout_error()));
                }
            }
        }
    }

    /// Unclaimed grants expire unless this is called, so a future that is no longer polled releases them.
    fn extend_grants(&mut self) -> Result<(), AcquireError> {
        let now = Timestamp::tokio_now();
        if self.next_extension_at <= now {
            if !self.handles[..self.granted_count].iter().all(RequestHandle::reserve_grant) {
                return Err(AcquireError::GrantExpired);
            }
            self.next_extension_at =
                now + self.acquisition.params.get_effective_lease() / EXTENSIONS_PER_LEASE;
        }
        Ok(())
    }

    /// Leaves the handles in place for the rollback if any grant has expired.
    fn claim_grants(&mut self) -> Result<Vec<Arc<HoldRef>>, AcquireError> {
        let claims = self.handles.iter().map(|handle| handle.claim(self.acquisition.loss_policy));
        let leases = claims.collect::<Option<Vec<_>>>().ok_or(AcquireError::GrantExpired)?;
        Ok(self
            .handles
            .drain(..)
            .zip(leases)
            .map(|(handle, lease)| HoldRef::new_owner(handle, lease))
            .collect())
    }

    async fn roll_back(self) {
        let releases =
            self.handles.into_iter().map(|handle| handle.release(ReleaseReason::Rollback, ReleaseMode::Wait));
        timeout_at(Timestamp::tokio_now() + ROLLBACK_TIMEOUT, join_all(releases)).await;
    }
}
