//! The warning about an unusually long wait.

use std::time::Duration;

use super::long_calls::LongCalls;
use crate::protocol::CANDIDATE_LABEL;
use crate::time::Timestamp;

const WARNING_THRESHOLD: Duration = Duration::from_secs(30);
const MIN_WARNING_INTERVAL: Duration = Duration::from_secs(60);

/// Limits one client's warnings.
#[derive(Default)]
pub(super) struct WaitMonitor {
    last_warned_at: Option<Timestamp>,
}

/// Describes the longest of `waiter_count` waits that exceed the threshold.
pub(super) struct WaitWarning {
    lock: String,
    function: &'static str,
    duration: Duration,
    waiter_count: usize,
}

impl WaitMonitor {
    /// Returns the warning that is due, if any.
    pub(super) fn check_waits(&mut self, now: Timestamp, long_calls: &LongCalls) -> Option<WaitWarning> {
        if self.last_warned_at.is_some_and(|warned_at| now - warned_at < MIN_WARNING_INTERVAL) {
            return None;
        }
        // A candidate waits for as long as another one leads.
        let overdue_waits = long_calls.iter_waits().filter(|(_, wait)| {
            now - wait.started_at >= WARNING_THRESHOLD && wait.function != CANDIDATE_LABEL
        });
        let (key, wait) = overdue_waits.clone().min_by_key(|(_, wait)| wait.started_at)?;
        self.last_warned_at = Some(now);
        Some(WaitWarning {
            lock: key.get_name().to_owned(),
            function: wait.function,
            duration: now - wait.started_at,
            waiter_count: overdue_waits.count(),
        })
    }
}

impl WaitWarning {
    pub(super) fn log_warning(&self) {
        let Self { lock, function, duration, waiter_count } = self;
        tracing::warn!(
            lock,
            function,
            ?duration,
            waiter_count,
            "a call has been waiting for a lock for a long time"
        );
    }
}
