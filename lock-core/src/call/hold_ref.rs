//! One call's reference to the hold on one key.
//!
//! The outermost call owns the request handle, and each nested call borrows from the call around it.
//! The lock is released with the last reference, so a task or an inner future that outlives its
//! caller stays protected.

use std::sync::Arc;
use std::sync::atomic::{AtomicI64, AtomicU32, Ordering::SeqCst};

use tokio::sync::Semaphore;

use crate::driver::{Lease, RequestHandle};
use crate::error::LockError;
use crate::protocol::{LockKind, LockParams};
use crate::time::Timestamp;

pub(crate) struct HoldRef {
    pub(super) lease: Arc<Lease>,
    source: Source,
    /// Serializes concurrent nested calls, whether they are joined or in inheriting tasks.
    reentry_semaphore: Semaphore,
    /// The earliest `max_hold` deadline of this call and of the calls that it re-enters.
    max_hold_deadline: AtomicI64,
    /// The number of guards on this reference, less the first.
    extra_guard_count: AtomicU32,
}

enum Source {
    Owned(RequestHandle),
    Borrowed(ReentryPermit),
}

/// Holds the permit of the outer reference's `reentry_semaphore` until dropped.
struct ReentryPermit(Arc<HoldRef>);

impl Drop for ReentryPermit {
    fn drop(&mut self) {
        if self.0.is_reentry_exclusive() {
            self.0.reentry_semaphore.add_permits(1);
        }
    }
}

impl HoldRef {
    pub(super) fn new_owner(handle: RequestHandle, lease: Arc<Lease>) -> Arc<Self> {
        Self::new(lease, Source::Owned(handle), Timestamp::MAX.to_bits())
    }

    fn new(lease: Arc<Lease>, source: Source, max_hold_deadline: i64) -> Arc<Self> {
        Arc::new(Self {
            lease,
            source,
            reentry_semaphore: Semaphore::new(1),
            max_hold_deadline: AtomicI64::new(max_hold_deadline),
            extra_guard_count: AtomicU32::new(0),
        })
    }

    /// Returns a reference that borrows this hold, or `None` if another nested call is using it.
    pub(super) fn try_reenter(self: &Arc<Self>) -> Option<Arc<Self>> {
        if self.is_reentry_exclusive() {
            self.reentry_semaphore.try_acquire().ok()?.forget();
        }
        Some(self.new_borrower())
    }

    /// Call this after [`try_reenter`](Self::try_reenter) has failed. Waits for the other nested calls.
    pub(super) async fn reenter(self: &Arc<Self>) -> Arc<Self> {
        // The semaphore is never closed.
        if let Ok(permit) = self.reentry_semaphore.acquire().await {
            permit.forget();
        }
        self.new_borrower()
    }

    /// The caller has taken the semaphore's permit, which the new reference returns when dropped.
    fn new_borrower(self: &Arc<Self>) -> Arc<Self> {
        let source = Source::Borrowed(ReentryPermit(self.clone()));
        Self::new(self.lease.clone(), source, self.max_hold_deadline.load(SeqCst))
    }

    /// Lowers the `max_hold` deadline to at most `deadline`, and returns the result.
    pub(super) fn limit_max_hold(&self, deadline: Timestamp) -> Timestamp {
        Timestamp::from_bits(self.max_hold_deadline.fetch_min(deadline.to_bits(), SeqCst)).min(deadline)
    }

    fn is_reentry_exclusive(&self) -> bool {
        self.lease.get_params().kind != LockKind::Read
    }

    /// Whether a new owner that requests `other` could hold the lock before this hold ends.
    pub(super) fn admits_other_holder(&self, other: LockParams) -> bool {
        matches!(
            (self.lease.get_params().kind, other.kind),
            (LockKind::Read, LockKind::Read) | (LockKind::Permits(_), LockKind::Permits(2..))
        )
    }

    /// Returns `Nested` unless this hold gives every guarantee that `inner` requests.
    pub(super) fn check_reentry_compatible(&self, inner: LockParams) -> Result<(), LockError> {
        let outer = self.lease.get_params();
        let (held, wanted) = match (outer.kind, inner.kind) {
            // Only the release of the outer hold could store the marker, and that call may yet fail.
            (held, _) if inner.get_once().is_some() => (held.get_description(), "a lock with its own `once`"),
            (LockKind::Permits(outer), LockKind::Permits(inner)) if inner < outer => {
                ("a permit", "one of fewer permits")
            }
            (LockKind::Read, LockKind::Read) => return Ok(()),
            (held, wanted)
                if held.is_shared()
                    && !matches!((held, wanted), (LockKind::Permits(_), LockKind::Permits(_))) =>
            {
                (held.get_description(), wanted.get_description())
            }
            _ if inner.fenced && !outer.fenced => (outer.kind.get_description(), "a fenced lock"),
            _ if inner.min_hold_ms > outer.min_hold_ms => {
                (outer.kind.get_description(), "a lock with that `min_hold`")
            }
            _ => return Ok(()),
        };
        Err(LockError::Nested { name: self.lease.key.get_name().to_owned(), held, wanted })
    }

    pub(super) fn get_handle(&self) -> &RequestHandle {
        let mut hold_ref = self;
        loop {
            match &hold_ref.source {
                Source::Owned(handle) => return handle,
                Source::Borrowed(ReentryPermit(outer)) => hold_ref = outer,
            }
        }
    }

    /// Whether this is the outermost call's reference, and nothing else refers to it.
    pub(super) fn is_sole_owner(self: &Arc<Self>) -> bool {
        matches!(self.source, Source::Owned(_)) && Arc::strong_count(self) == 1
    }

    /// Does nothing without `once`, and in a nested call, whose success is not that of the outermost.
    pub(super) fn record_success(&self) {
        if let Source::Owned(handle) = &self.source
            && self.lease.get_params().get_once().is_some()
        {
            handle.record_success();
        }
    }

    pub(super) fn add_guard(&self) {
        self.extra_guard_count.fetch_add(1, SeqCst);
        self.get_handle().change_hold_count(1);
    }

    /// Returns whether other guards remain.
    pub(super) fn remove_guard(&self) -> bool {
        let has_other_guards =
            self.extra_guard_count.try_update(SeqCst, SeqCst, |count| count.checked_sub(1)).is_ok();
        if has_other_guards {
            self.get_handle().change_hold_count(-1);
        }
        has_other_guards
    }

    /// Returns the request handle if this was the last reference to the hold.
    pub(super) fn into_handle(mut self: Arc<Self>) -> Option<RequestHandle> {
        loop {
            match Arc::into_inner(self)?.source {
                Source::Owned(handle) => return Some(handle),
                Source::Borrowed(permit) => self = permit.0.clone(),
            }
        }
    }
}
