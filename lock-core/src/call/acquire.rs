//! What acquiring one key and acquiring several have in common: re-entry, the deadline and the errors.

use std::sync::Arc;
use std::time::Duration;

use super::hold_ref::HoldRef;
use super::options::{CallDefaults, Options};
use super::reentrancy::{self, Relation};
use crate::driver::{AcquireError, Driver, LossPolicy, WaitPolicy};
use crate::error::LockError;
use crate::protocol::{CommandError, Key, LockParams};
use crate::runtime::timeout_at;
use crate::time::Timestamp;

/// How long after its deadline a failed call may wait for Redis to remove its grants and queue entries.
pub(super) const ROLLBACK_TIMEOUT: Duration = Duration::from_millis(50);

/// One call's attempt to acquire its keys within `wait`.
pub(crate) struct Acquisition<'a> {
    pub(super) driver: &'a Arc<Driver>,
    pub(super) params: LockParams,
    pub(super) loss_policy: LossPolicy,
    pub(super) wait: Duration,
    pub(super) function: &'static str,
    pub(super) started_at: Timestamp,
}

impl<'a> Acquisition<'a> {
    pub(crate) fn new(
        driver: &'a Arc<Driver>,
        params: LockParams,
        loss_policy: LossPolicy,
        options: &Options,
        defaults: &CallDefaults,
    ) -> Self {
        let (wait, function) = (options.get_wait(defaults), options.label);
        Self { driver, params, loss_policy, wait, function, started_at: Timestamp::tokio_now() }
    }

    /// Returns the hold that an enclosing call has on `key`, or `Nested` if that hold is too weak.
    pub(super) fn find_outer_hold(&self, key: &Key) -> Result<Option<Arc<HoldRef>>, LockError> {
        let Some((outer, relation)) = reentrancy::find_hold(self.driver, key) else { return Ok(None) };
        match relation {
            Relation::Enclosing => outer.check_reentry_compatible(self.params).map(|()| Some(outer)),
            _ if outer.admits_other_holder(self.params) => Ok(None),
            // Waiting would only delay the holder, which is below this call on the stack.
            Relation::Interrupted => {
                Err(self.make_error(key, AcquireError::Busy { retry_after: None }).into_non_retryable())
            }
            Relation::Unknown => Err(LockError::invalid(format!(
                "lock {:?} is held on this rayon worker, and without symbols a nested call cannot be told \
                 from an unrelated job; build with `strip = \"debuginfo\"`, or do not nest the call",
                key.get_name()
            ))),
        }
    }

    pub(super) async fn reenter(&self, outer: &Arc<HoldRef>) -> Result<Arc<HoldRef>, LockError> {
        if let Some(hold_ref) = outer.try_reenter() {
            return Ok(hold_ref);
        }
        // Boxed, so that this rare path does not add to the size of every call's future.
        Box::pin(timeout_at(self.started_at + self.wait, outer.reenter()))
            .await
            .ok_or_else(|| self.make_error(&outer.lease.key, AcquireError::Busy { retry_after: None }))
    }

    pub(super) fn get_wait_policy(&self) -> WaitPolicy {
        if self.wait.is_zero() { WaitPolicy::TryOnce } else { WaitPolicy::Timeout(self.wait) }
    }

    pub(super) fn get_timeout(&self) -> Duration {
        if self.wait.is_zero() { self.driver.get_command_timeout() } else { self.wait }
    }

    pub(super) fn get_deadline(&self) -> Timestamp {
        self.started_at + self.get_timeout()
    }

    pub(super) fn is_before_deadline(&self) -> bool {
        Timestamp::tokio_now() < self.get_deadline()
    }

    pub(super) fn make_timeout_error(&self) -> AcquireError {
        AcquireError::Failed(CommandError::from_timeout(self.get_timeout()))
    }

    pub(super) fn make_error(&self, key: &Key, error: AcquireError) -> LockError {
        let name = key.get_name().to_owned();
        let waited = Timestamp::tokio_now() - self.started_at;
        let make_busy_error = |name, retry_after, deadlock| LockError::Busy {
            name,
            waited,
            retry_after,
            deadlock,
            is_retryable: true,
        };
        match error {
            AcquireError::Failed(failure) => failure.into_error(Some(&name)),
            AcquireError::AlreadyDone { expires_in } => LockError::AlreadyDone { name, expires_in },
            AcquireError::Closed => LockError::Closed { name },
            AcquireError::Busy { retry_after } => make_busy_error(name, retry_after, None),
            AcquireError::Deadlock(deadlock) => make_busy_error(name, None, Some(deadlock)),
            AcquireError::GrantExpired => make_busy_error(name, None, None),
        }
    }
}
