//! The locks that one call has acquired, and their release.

use std::sync::Arc;

use futures_util::future::join_all;
use tracing::Span;

use super::hold::{Hold, make_lost_error};
use super::hold_ref::HoldRef;
use super::one_or_many::OneOrMany;
use super::options::{OnLost, Options};
use crate::driver::{Lease, ReleaseMode, ReleaseOutcome, ReleaseReason};
use crate::error::{LockError, LossReason};
use crate::telemetry;
use crate::time::Timestamp;

/// Keeps a call's locks held. They are released when the last clone is dropped.
#[derive(Clone)]
pub(crate) struct AcquiredLocks {
    pub(crate) hold: Hold,
    /// Sorted by key, like `hold.leases`.
    pub(super) refs: OneOrMany<Arc<HoldRef>>,
    pub(crate) on_lost: OnLost,
    pub(crate) release_mode: ReleaseMode,
    /// Behind a pointer, so that a guard stays small when tracing is off.
    pub(super) span: Option<Arc<Span>>,
}

impl AcquiredLocks {
    /// Starts the `max_hold` period. A re-entered hold also keeps the deadline of its outer call.
    pub(crate) fn new(refs: OneOrMany<Arc<HoldRef>>, options: &Options) -> Self {
        let own_deadline = options.max_hold.map_or(Timestamp::MAX, |limit| Timestamp::tokio_now() + limit);
        let deadlines = refs.iter().map(|hold_ref| hold_ref.limit_max_hold(own_deadline));
        let hold = Hold {
            max_hold_deadline: deadlines.fold(own_deadline, Timestamp::min),
            leases: refs.map(|hold_ref| hold_ref.lease.clone()),
            ignores_term_end: false,
        };
        let span = telemetry::make_hold_span(options.label, hold.name(), hold.token());
        Self {
            hold,
            refs,
            on_lost: options.on_lost,
            release_mode: options.release_mode,
            span: (!span.is_none()).then(|| Arc::new(span)),
        }
    }

    /// Returns the lease of the first lock and the number in its owner id, or `None` if this call has
    /// re-entered that lock.
    pub(crate) fn get_own_lease(&self) -> Option<(Arc<Lease>, u64)> {
        let hold_ref = &self.refs[0];
        hold_ref.is_sole_owner().then(|| (hold_ref.lease.clone(), hold_ref.get_handle().get_owner_number()))
    }

    /// Lets the body, and the tasks that it spawns, go on after the end of a leader's term.
    pub(crate) fn ignore_term_end(&mut self) {
        self.hold.ignores_term_end = true;
    }

    /// Call this when the body has returned a success. With `once`, the release then stores a marker.
    pub(crate) fn record_success(&self) {
        self.refs[0].record_success();
    }

    /// Releases the locks that no other call or task refers to, and waits for Redis.
    ///
    /// Returns `Lost` if a lock was lost before that. Exceeding `max_hold` is not a loss here, since
    /// the lock was held throughout.
    pub(crate) async fn release_all(self, reason: ReleaseReason) -> Result<(), LockError> {
        let Self { hold, refs, release_mode, .. } = self;
        let loss = hold.leases.iter().find_map(|lease| Some((lease, lease.get_loss()?)));
        if let Some((lease, LossReason::Expired)) = loss {
            // Redis is probably unreachable, so the release is left to the background thread.
            return Err(make_lost_error(lease, LossReason::Expired, true));
        }
        let gone_index = match refs {
            OneOrMany::One(hold_ref) => release_if_last(hold_ref, reason, release_mode).await.then_some(0),
            OneOrMany::Many(refs) => {
                let releases = join_all(
                    refs.iter().map(|hold_ref| release_if_last(hold_ref.clone(), reason, release_mode)),
                );
                drop(refs);
                releases.await.into_iter().position(|is_gone| is_gone)
            }
        };
        // A loss that the driver found between the check above and the release shows only in the lease.
        let is_gone = |lease: &Arc<Lease>| lease.get_loss() == Some(LossReason::Gone);
        let gone_index = gone_index.or_else(|| hold.leases.iter().position(is_gone));
        match loss.or(gone_index.map(|index| (&hold.leases[index], LossReason::Gone))) {
            Some((lease, reason)) => Err(make_lost_error(lease, reason, true)),
            None => Ok(()),
        }
    }
}

/// Returns `true` if Redis no longer had the lock.
async fn release_if_last(hold_ref: Arc<HoldRef>, reason: ReleaseReason, mode: ReleaseMode) -> bool {
    match hold_ref.into_handle() {
        Some(handle) => matches!(handle.release(reason, mode).await, ReleaseOutcome::NotHeld),
        None => false,
    }
}
