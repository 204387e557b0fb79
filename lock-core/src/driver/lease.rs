//! The state of a hold that its holder reads without the driver's mutex.

use std::pin::pin;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicI64, AtomicU8, Ordering::SeqCst};
use std::time::Duration;

use tokio::sync::Notify;

use crate::error::LossReason;
use crate::protocol::{Key, LockParams};
use crate::time::{Clock, Timestamp};

const END_REASONS: [LossReason; 4] =
    [LossReason::Gone, LossReason::Expired, LossReason::MaxHold, LossReason::Released];
/// An index outside `END_REASONS`.
const NOT_ENDED: u8 = u8::MAX;

pub(crate) struct Lease {
    pub(crate) key: Arc<Key>,
    /// As acquired, before any downgrade.
    params: LockParams,
    is_downgraded: AtomicBool,
    pub(crate) token: Option<u64>,
    clock: Clock,
    valid_until: AtomicI64,
    /// An index in `END_REASONS`. Not a `OnceLock`: a release writes this and reads `has_waiters`, a
    /// waiter does the reverse, and only `SeqCst` makes at least one of them see the other's write.
    end_reason_index: AtomicU8,
    /// Whether the store has the current hold count.
    is_count_stored: AtomicBool,
    /// Not an end reason, since the hold is renewed until its last task has ended.
    is_term_ended: AtomicBool,
    has_waiters: AtomicBool,
    changed: Notify,
}

impl Lease {
    pub(super) fn new(
        key: Arc<Key>,
        params: LockParams,
        token: Option<u64>,
        clock: Clock,
        valid_until: Timestamp,
    ) -> Self {
        Self {
            key,
            params,
            is_downgraded: AtomicBool::new(false),
            token,
            clock,
            valid_until: AtomicI64::new(valid_until.to_bits()),
            end_reason_index: AtomicU8::new(NOT_ENDED),
            is_count_stored: AtomicBool::new(true),
            is_term_ended: AtomicBool::new(false),
            has_waiters: AtomicBool::new(false),
            changed: Notify::new(),
        }
    }

    pub(crate) fn get_params(&self) -> LockParams {
        self.params.get_downgraded().filter(|_| self.is_downgraded.load(SeqCst)).unwrap_or(self.params)
    }

    /// Reads the clock, so that a holder that was paused sees the expiry before any timer fires.
    pub(crate) fn get_loss(&self) -> Option<LossReason> {
        self.get_loss_at(self.clock.now())
    }

    pub(crate) fn get_time_left(&self) -> Duration {
        let now = self.clock.now();
        match self.get_loss_at(now) {
            Some(_) => Duration::ZERO,
            None => (self.get_valid_until() - now).min(self.get_params().get_effective_lease()),
        }
    }

    /// Waits until the store has the current hold count, or the hold ends.
    pub(crate) async fn wait_for_count_sync(&self) -> Result<(), LossReason> {
        let get_outcome = || match self.get_loss() {
            Some(reason) => Some(Err(reason)),
            None => self.is_count_stored.load(SeqCst).then_some(Ok(())),
        };
        self.wait_until(get_outcome).await
    }

    /// Calls `get_outcome` after each change, until it returns `Some`.
    pub(crate) async fn wait_until<T>(&self, get_outcome: impl Fn() -> Option<T>) -> T {
        self.has_waiters.store(true, SeqCst);
        loop {
            let changed = pin!(self.changed.notified());
            if let Some(outcome) = get_outcome() {
                return outcome;
            }
            changed.await;
        }
    }

    /// Tells the tasks of an election's leader to stop. The last of them releases the hold.
    pub(crate) fn end_term(&self) {
        self.is_term_ended.store(true, SeqCst);
        self.notify_waiters();
    }

    pub(crate) fn is_term_ended(&self) -> bool {
        self.is_term_ended.load(SeqCst)
    }

    /// Whether a change that was just made needs [`notify_waiters`](Self::notify_waiters).
    pub(super) fn has_waiters(&self) -> bool {
        self.has_waiters.load(SeqCst)
    }

    pub(super) fn notify_waiters(&self) {
        self.changed.notify_waiters();
    }

    /// Returns `false` if the hold has ended: an expiry that a holder has observed is final.
    pub(super) fn extend_validity(&self, valid_until: Timestamp) -> bool {
        self.valid_until.fetch_max(valid_until.to_bits(), SeqCst);
        self.get_end_reason().is_none()
    }

    /// The first reason is final.
    pub(super) fn end_hold(&self, reason: LossReason) {
        if let Some(index) = END_REASONS.iter().position(|other| *other == reason) {
            let _ = self.end_reason_index.compare_exchange(NOT_ENDED, index as u8, SeqCst, SeqCst);
        }
    }

    pub(super) fn mark_downgraded(&self, valid_until: Timestamp) {
        self.is_downgraded.store(true, SeqCst);
        self.valid_until.fetch_min(valid_until.to_bits(), SeqCst);
    }

    pub(super) fn set_count_stored(&self, is_stored: bool) {
        self.is_count_stored.store(is_stored, SeqCst);
    }

    fn get_loss_at(&self, now: Timestamp) -> Option<LossReason> {
        if now >= self.get_valid_until() {
            self.end_hold(LossReason::Expired);
        }
        self.get_end_reason()
    }

    fn get_valid_until(&self) -> Timestamp {
        Timestamp::from_bits(self.valid_until.load(SeqCst))
    }

    fn get_end_reason(&self) -> Option<LossReason> {
        END_REASONS.get(usize::from(self.end_reason_index.load(SeqCst))).copied()
    }
}
