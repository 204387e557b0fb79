//! The owned guard.

use std::fmt;
use std::ops::Deref;
use std::sync::Arc;

use futures_util::FutureExt;
use futures_util::future::try_join_all;

use super::hold::{Hold, make_lost_error};
use super::hold_ref::HoldRef;
use super::locks::AcquiredLocks;
use super::one_or_many::OneOrMany;
use super::options::OnLost;
use super::supervisor::{call_blocking_body, supervise_body};
use crate::blocking::block_on;
use crate::driver::ReleaseReason;
use crate::error::LockError;
use crate::protocol::{CommandError, LockKind};
use crate::runtime::timeout_at;
use crate::telemetry::CallMetrics;
use crate::time::Timestamp;

/// A held lock. It is renewed until the guard is released or dropped.
///
/// Dropping it releases in the background, on any thread, with or without a runtime, and never
/// blocks. [`release`](Self::release) also waits for Redis and reports a loss.
///
/// A guard does not stop the code around it when the lock is lost. Put that code in [`run`](Self::run), or
/// check the [`Hold`] that the guard dereferences to.
///
/// ```
/// # #[tokio::main(flavor = "current_thread")]
/// # async fn main() -> Result<(), lock_core::LockError> {
/// # let client = lock_core::Client::memory();
/// let guard = client.lock("stock:42").acquire().await?;
/// guard.run(async { /* Update the stock. A loss drops this future. */ }).await?;
/// assert!(client.status("stock:42").await?.is_some());
///
/// guard.release().await?;
/// assert!(client.status("stock:42").await?.is_none());
/// # Ok(())
/// # }
/// ```
#[must_use = "the lock is released as soon as its guard is dropped"]
#[clippy::has_significant_drop]
pub struct Guard {
    count: HoldCount,
    locks: AcquiredLocks,
    /// Only the first guard of a hold has one.
    metrics: Option<CallMetrics>,
}

/// This guard's unit of the hold count, which is subtracted on drop.
struct HoldCount(Option<OneOrMany<Arc<HoldRef>>>);

impl HoldCount {
    /// Returns whether other guards remain.
    fn decrement(&mut self) -> bool {
        self.0.take().is_some_and(|refs| refs.iter().filter(|hold_ref| hold_ref.remove_guard()).count() > 0)
    }
}

impl Drop for HoldCount {
    fn drop(&mut self) {
        self.decrement();
    }
}

impl Guard {
    pub(crate) fn new(locks: AcquiredLocks, mut metrics: Option<CallMetrics>) -> Self {
        if let Some(metrics) = &mut metrics {
            metrics.set_outcome(None);
        }
        Self { count: HoldCount(Some(locks.refs.clone())), locks, metrics }
    }

    /// Releases the lock, or one count of it, and waits for Redis. If Redis cannot be reached, this
    /// succeeds and the release is retried in the background.
    ///
    /// # Errors
    /// [`Lost`](LockError::Lost) if the hold had already ended.
    ///
    /// # Cancel safety
    /// Dropping the future is like dropping the guard.
    pub async fn release(self) -> Result<(), LockError> {
        let Self { mut count, locks, mut metrics } = self;
        if count.decrement() {
            // A stale count is harmless: the last release removes the owner whatever its count.
            let _ = store_count(&locks).await;
        }
        let released = locks.release_all(ReleaseReason::Completed).await;
        if let Some(metrics) = &mut metrics {
            metrics.set_outcome(released.as_ref().err());
        }
        released
    }

    /// Returns a second guard on this hold, counted in Redis as Redisson counts re-entry. The lock is free
    /// when every guard is gone, in whatever order.
    ///
    /// # Errors
    /// [`Lost`](LockError::Lost) if the hold has ended, [`Unavailable`](LockError::Unavailable) if
    /// Redis does not answer, and [`Invalid`](LockError::Invalid) for a permit, which has no count.
    ///
    /// # Cancel safety
    /// Dropping the future decrements the count again.
    pub async fn reenter(&self) -> Result<Self, LockError> {
        if matches!(self.locks.hold.leases[0].get_params().kind, LockKind::Permits(_)) {
            return Err(LockError::invalid("a permit has no hold count; re-enter it with `Guard::run`"));
        }
        for hold_ref in self.locks.refs.iter() {
            hold_ref.add_guard();
        }
        let guard = Self::new(self.locks.clone(), None);
        store_count(&guard.locks).await.map(|()| guard)
    }

    /// Turns a [`write`](crate::Request::write) hold into a [`read`](crate::Request::read) hold. Readers
    /// can then join it, and no writer can get the lock in between. The token and `max_hold` stay.
    ///
    /// ```
    /// # #[tokio::main(flavor = "current_thread")]
    /// # async fn main() -> Result<(), lock_core::LockError> {
    /// # let client = lock_core::Client::memory();
    /// let writer = client.lock("prices").write().acquire().await?;
    /// // Update the prices.
    /// let reader = writer.downgrade().await?;
    /// // Export exactly those prices, while others read them too.
    /// reader.release().await?;
    /// # Ok(())
    /// # }
    /// ```
    ///
    /// # Errors
    /// [`Invalid`](LockError::Invalid) if this is not a write lock, if it has `min_hold`, or if another
    /// guard, an enclosing call or a task still relies on the write hold. [`Lost`](LockError::Lost) if the
    /// hold has ended, and [`Unavailable`](LockError::Unavailable) if Redis does not reply within the
    /// command timeout. Any error drops the guard.
    ///
    /// # Cancel safety
    /// Dropping the future is like dropping the guard.
    pub async fn downgrade(self) -> Result<Self, LockError> {
        let Self { count, locks, metrics } = self;
        // Its references would count as other users of the hold.
        drop(count);
        check_downgradable(&locks)?;
        for hold_ref in locks.refs.iter() {
            hold_ref.get_handle().start_downgrade();
        }
        let mut guard = Self::new(locks, metrics);
        let stored = store_count(&guard.locks).await;
        if let Some(metrics) = &mut guard.metrics {
            metrics.set_outcome(stored.as_ref().err());
        }
        stored.map(|()| guard)
    }

    /// Runs `body` under this hold. Calls inside it on the same lock re-enter, and it is dropped if
    /// the lock is lost, unless the request chose [`OnLost::Finish`].
    ///
    /// # Errors
    /// [`Lost`](LockError::Lost) if the hold ended before the body did.
    ///
    /// # Cancel safety
    /// Dropping the future drops `body`. The guard keeps the lock.
    pub fn run<F: Future>(&self, body: F) -> impl Future<Output = Result<F::Output, LockError>> {
        supervise_body(body, self.locks.clone()).map(|(outcome, _)| self.check_not_lost(outcome?))
    }

    /// Returns the `output` of a completed body, unless the hold ended before the body did.
    fn check_not_lost<T>(&self, output: T) -> Result<T, LockError> {
        match self.find_lost_lease().filter(|_| self.locks.on_lost == OnLost::Cancel) {
            Some((lease, reason)) => Err(make_lost_error(lease, reason, true)),
            None => Ok(output),
        }
    }
}

/// These methods block their thread. They need no tokio runtime, and also work inside one.
impl Guard {
    /// [`release`](Self::release) for code that blocks.
    ///
    /// # Errors
    /// As for [`release`](Self::release).
    pub fn release_blocking(self) -> Result<(), LockError> {
        block_on(self.release())
    }

    /// [`reenter`](Self::reenter) for code that blocks.
    ///
    /// # Errors
    /// As for [`reenter`](Self::reenter).
    pub fn reenter_blocking(&self) -> Result<Self, LockError> {
        block_on(self.reenter())
    }

    /// [`downgrade`](Self::downgrade) for code that blocks.
    ///
    /// # Errors
    /// As for [`downgrade`](Self::downgrade).
    pub fn downgrade_blocking(self) -> Result<Self, LockError> {
        block_on(self.downgrade())
    }

    /// Calls `body` under this hold. Calls inside it on the same lock re-enter. It cannot be stopped, so
    /// it continues after a loss.
    ///
    /// # Errors
    /// As for [`run`](Self::run).
    pub fn run_blocking<T>(&self, body: impl FnOnce() -> T) -> Result<T, LockError> {
        self.check_not_lost(call_blocking_body(body, &self.locks)?)
    }
}

fn check_downgradable(locks: &AcquiredLocks) -> Result<(), LockError> {
    let params = locks.hold.leases[0].get_params();
    let reason = if locks.refs.is_shared() || !locks.refs.iter().all(HoldRef::is_sole_owner) {
        "another guard, an enclosing call or a task shares the hold; end those first".to_owned()
    } else if params.get_downgraded().is_none() {
        format!("it is {}, and only a write lock can be", params.kind.get_description())
    } else if !params.get_min_hold().is_zero() {
        "it has `min_hold`, which a read lock cannot have".to_owned()
    } else {
        return Ok(());
    };
    Err(LockError::invalid(format!("lock {:?} cannot be downgraded: {reason}", locks.hold.name())))
}

/// Waits until Redis has the current kind and hold count of every lock.
async fn store_count(locks: &AcquiredLocks) -> Result<(), LockError> {
    let timeout = locks.refs[0].get_handle().get_command_timeout();
    let stored = locks.hold.leases.iter().map(|lease| async move {
        lease.wait_for_count_sync().await.map_err(|reason| make_lost_error(lease, reason, false))
    });
    match timeout_at(Timestamp::tokio_now() + timeout, try_join_all(stored)).await {
        Some(stored) => stored.map(drop),
        None => {
            Err(CommandError::from_timeout(timeout).into_error(Some(locks.hold.name())).into_non_retryable())
        }
    }
}

impl Deref for Guard {
    type Target = Hold;

    fn deref(&self) -> &Hold {
        &self.locks.hold
    }
}

impl fmt::Debug for Guard {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("Guard").field(&self.locks.hold).finish()
    }
}
