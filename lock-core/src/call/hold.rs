//! The read-only view of a hold.

use std::fmt;
use std::sync::Arc;
use std::time::Duration;

use futures_util::future::select_all;

use super::one_or_many::OneOrMany;
use crate::blocking::block_on;
use crate::driver::Lease;
use crate::error::{LockError, LossReason};
use crate::runtime::timeout_at;
use crate::time::Timestamp;

/// A view of a hold, from [`current`](crate::current) or a [`Guard`](crate::Guard).
/// It does not keep the lock.
///
/// ```
/// use lock_core::{LockError, redission_lock};
///
/// #[redission_lock(key = "document:{id}", fenced)]
/// async fn save(id: u64) -> Result<Option<u64>, LockError> {
///     let hold = lock_core::current().expect("the body holds the lock");
///     assert_eq!(hold.name(), "document:7");
///     assert_eq!(hold.loss(), None);
///     // Send the token with each write, and use `hold.time_left()` as its timeout.
///     Ok(hold.token())
/// }
///
/// # #[tokio::main(flavor = "current_thread")]
/// # async fn main() -> Result<(), LockError> {
/// # lock_core::init("memory://").await?;
/// let first_token = save(7).await?;
/// assert!(save(7).await? > first_token);
/// # Ok(())
/// # }
/// ```
#[derive(Clone)]
pub struct Hold {
    pub(super) leases: OneOrMany<Arc<Lease>>,
    /// When `max_hold` is reached, on tokio's clock. `Timestamp::MAX` without a limit.
    pub(super) max_hold_deadline: Timestamp,
    /// Whether the holder goes on after the end of a leader's term.
    pub(super) ignores_term_end: bool,
}

impl Hold {
    /// The lock's name, without the client's namespace. Of several, the first in sorted order.
    #[must_use]
    pub fn name(&self) -> &str {
        self.leases[0].key.get_name()
    }

    /// The fencing token, if the lock is `fenced`.
    #[must_use]
    pub fn token(&self) -> Option<u64> {
        self.leases[0].token
    }

    /// For how long the lock is certain to last if no renewal succeeds from now on. `max_hold` limits
    /// it, and so does that of an enclosing call.
    #[must_use]
    pub fn time_left(&self) -> Duration {
        self.leases
            .iter()
            .map(|lease| lease.get_time_left())
            .fold(self.max_hold_deadline - Timestamp::tokio_now(), Duration::min)
    }

    /// Why the hold has ended, if it has.
    #[must_use]
    pub fn loss(&self) -> Option<LossReason> {
        self.find_lost_lease().map(|(_, reason)| reason)
    }

    /// Waits until the hold ends, by loss or by release.
    ///
    /// # Cancel safety
    /// Dropping the future has no effect.
    pub async fn lost(&self) -> LossReason {
        let first_loss = async {
            match &self.leases {
                OneOrMany::One(lease) => self.wait_for_end(lease).await,
                OneOrMany::Many(leases) => {
                    select_all(leases.iter().map(|lease| Box::pin(self.wait_for_end(lease)))).await.0
                }
            }
        };
        timeout_at(self.max_hold_deadline, first_loss).await;
        self.loss().unwrap_or(LossReason::MaxHold)
    }

    /// [`lost`](Self::lost) for code that blocks, such as a thread that interrupts the body's work.
    pub fn lost_blocking(&self) -> LossReason {
        block_on(self.lost())
    }

    pub(super) fn is_max_hold_exceeded(&self) -> bool {
        self.max_hold_deadline != Timestamp::MAX && self.max_hold_deadline <= Timestamp::tokio_now()
    }

    /// Returns the lease whose loss ended the hold, and the reason.
    pub(super) fn find_lost_lease(&self) -> Option<(&Lease, LossReason)> {
        let ended = self.leases.iter().filter_map(|lease| Some((&**lease, self.get_end_reason(lease)?)));
        // When one key is lost the others are released, so prefer a reason other than `Released`.
        let lost = ended.min_by_key(|(_, reason)| *reason == LossReason::Released);
        lost.or_else(|| self.is_max_hold_exceeded().then(|| (&*self.leases[0], LossReason::MaxHold)))
    }

    fn get_end_reason(&self, lease: &Lease) -> Option<LossReason> {
        let is_term_ended = lease.is_term_ended() && !self.ignores_term_end;
        lease.get_loss().or(is_term_ended.then_some(LossReason::Released))
    }

    fn wait_for_end(&self, lease: &Lease) -> impl Future<Output = LossReason> {
        lease.wait_until(|| self.get_end_reason(lease))
    }
}

pub(super) fn make_lost_error(lease: &Lease, reason: LossReason, finished: bool) -> LockError {
    LockError::Lost { name: lease.key.get_name().to_owned(), reason, finished }
}

impl fmt::Debug for Hold {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let mut hold = f.debug_struct("Hold");
        hold.field("name", &self.name()).field("token", &self.token()).field("loss", &self.loss()).finish()
    }
}
