//! What replies and notifications have shown about one key.

use std::time::Duration;

use super::rate_limit::PeriodEnds;
use crate::protocol::{CommandError, RequestId};
use crate::time::Timestamp;

#[derive(Debug)]
pub(super) struct Observations {
    /// The last error and the time of the first, while acquires fail.
    failure: Option<(CommandError, Timestamp)>,
    /// From the last busy reply. In the past if unknown.
    expected_free_at: Timestamp,
    /// Only for a rate limit.
    period_ends: Option<Box<PeriodEnds>>,
    last_submitted_sequence: u64,
    /// Requests up to this sequence number have seen the lock held or refused.
    last_answered_sequence: u64,
    /// Counts possible releases. A busy reply is stale if this changed while it was in flight.
    release_count: u32,
}

impl Default for Observations {
    fn default() -> Self {
        Self {
            failure: None,
            expected_free_at: Timestamp::MIN,
            period_ends: None,
            last_submitted_sequence: 0,
            last_answered_sequence: 0,
            release_count: 0,
        }
    }
}

impl Observations {
    pub(super) fn record_submission(&mut self, id: RequestId) {
        self.last_submitted_sequence = id.sequence_number;
    }

    /// Records a grant, or a busy reply with the time at which the lock expires.
    pub(super) fn record_reply(&mut self, expected_free_at: Option<Timestamp>) {
        self.failure = None;
        self.expected_free_at = expected_free_at.unwrap_or(Timestamp::MIN);
        self.record_contention();
    }

    pub(super) fn record_rate_limited_grant(&mut self, now: Timestamp, period: Duration) {
        self.period_ends.get_or_insert_default().record_grant(now, period);
    }

    /// All current requests have found the lock taken.
    pub(super) fn record_contention(&mut self) {
        self.last_answered_sequence = self.last_submitted_sequence;
    }

    /// Returns for how long acquires have been failing.
    pub(super) fn record_error(&mut self, now: Timestamp, error: CommandError) -> Duration {
        let failing_since = self.failure.as_ref().map_or(now, |(_, since)| *since);
        self.failure = Some((error, failing_since));
        now - failing_since
    }

    pub(super) fn record_release(&mut self) {
        self.release_count = self.release_count.wrapping_add(1);
    }

    pub(super) fn get_release_count(&self) -> u32 {
        self.release_count
    }

    pub(super) fn get_last_error(&self) -> Option<&CommandError> {
        self.failure.as_ref().map(|(error, _)| error)
    }

    pub(super) fn has_seen_contention(&self, id: RequestId) -> bool {
        self.last_answered_sequence >= id.sequence_number
    }

    pub(super) fn get_retry_after(&self, now: Timestamp) -> Option<Duration> {
        let free_at = Some(self.expected_free_at).filter(|free_at| *free_at > now);
        free_at.or_else(|| self.period_ends.as_ref()?.find_next(now)).map(|free_at| free_at - now)
    }
}
