//! `retry_after` for a rate limit: `permits` with `min_hold`, whose permits are free again one period
//! after their grants.

use std::collections::VecDeque;
use std::time::Duration;

use crate::protocol::LockParams;
use crate::time::Timestamp;

/// How far the TTL of a retained permit can exceed its period, since the store rounds times up.
const MAX_ROUNDING_ERROR: Duration = Duration::from_millis(2);

/// When the periods of this client's recent grants end, earliest first. It serves the refusals that come
/// without a time from the store.
#[derive(Debug, Default)]
pub(super) struct PeriodEnds(VecDeque<Timestamp>);

impl PeriodEnds {
    pub(super) fn record_grant(&mut self, now: Timestamp, period: Duration) {
        while self.0.pop_front_if(|end| *end <= now).is_some() {}
        self.0.push_back(now + period);
    }

    pub(super) fn find_next(&self, now: Timestamp) -> Option<Timestamp> {
        self.0.iter().copied().find(|end| *end > now)
    }
}

/// Returns when a lock is expected to be free, if the store replied that it expires at `expiry`.
pub(super) fn estimate_free_time(
    now: Timestamp,
    params: LockParams,
    round_trip: Duration,
    expiry: Timestamp,
) -> Timestamp {
    match params.get_rate_period() {
        // No permit is retained, since its TTL would be shorter. So this is the lease of the oldest running
        // body. Its period started when its grant arrived, and its retention has to travel back.
        Some(period) if expiry - now > period + MAX_ROUNDING_ERROR => {
            expiry - params.get_lease().saturating_sub(period) + round_trip
        }
        _ => expiry,
    }
}
