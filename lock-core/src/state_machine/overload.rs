//! Limits on one client's work. Beyond them it refuses new calls, so that it can still renew what it holds.

use std::time::Duration;

use super::event::AcquireError;
use super::hold::RENEWAL_INTERVAL_DIVISOR;
use super::request_table::RequestCounts;
use crate::protocol::{CommandError, Envelope, FailureKind, LockParams, TrafficClass};
use crate::time::Timestamp;

const MAX_WAITING_REQUESTS: usize = 200_000;
/// This allows 200,000 locks with the default lease.
const MAX_RENEWALS_PER_SECOND: u64 = 60_000;
/// Rates are summed per this many seconds, so that the rate of a long lease does not round to zero.
const RATE_PERIOD_SECONDS: u64 = 1000;

/// With fewer requests, a delay is the server's or a pause of the process, and refusing would not help.
const MIN_REQUESTS_FOR_OVERLOAD: usize = 20_000;
const MAX_DELAY: Duration = Duration::from_millis(500);
/// For how long one late reply counts.
const LATE_REPLY_PERIOD: Duration = Duration::from_millis(250);

/// Returns how often a hold with `params` is renewed in [`RATE_PERIOD_SECONDS`].
pub(super) fn get_renewal_rate(params: LockParams) -> u64 {
    u64::from(RENEWAL_INTERVAL_DIVISOR) * RATE_PERIOD_SECONDS * 1000 / u64::from(params.lease_ms)
}

/// Detects a machine that cannot keep up even below the fixed limits.
#[derive(Debug)]
pub(super) struct LoadMonitor {
    replies_late_until: Timestamp,
    renewals_late_until: Timestamp,
}

/// A client's work at the time of an event.
#[derive(Clone, Copy)]
pub(super) struct Load {
    pub(super) now: Timestamp,
    pub(super) counts: RequestCounts,
    pub(super) next_deadline: Option<Timestamp>,
}

impl LoadMonitor {
    pub(super) const IDLE: Self =
        Self { replies_late_until: Timestamp::MIN, renewals_late_until: Timestamp::MIN };

    pub(super) fn record_reply(&mut self, now: Timestamp, envelope: &Envelope) {
        if now > envelope.issued_at + MAX_DELAY {
            self.replies_late_until = now + LATE_REPLY_PERIOD;
            if envelope.traffic_class == TrafficClass::Renewal {
                self.renewals_late_until = self.replies_late_until;
            }
        }
    }

    pub(super) fn check_submission(&self, load: Load) -> Result<(), AcquireError> {
        if load.counts.waiting >= MAX_WAITING_REQUESTS {
            return Err(make_overload_error(format!(
                "{MAX_WAITING_REQUESTS} calls are waiting, which is the limit"
            )));
        }
        check_capacity(load, self.replies_late_until)
    }

    /// A grant has had its reply, so only late renewals are a reason to refuse it.
    pub(super) fn check_claim(&self, load: Load) -> Result<(), AcquireError> {
        check_capacity(load, self.renewals_late_until)
    }
}

fn check_capacity(load: Load, late_until: Timestamp) -> Result<(), AcquireError> {
    let Load { now, counts, next_deadline } = load;
    if counts.renewal_rate >= MAX_RENEWALS_PER_SECOND * RATE_PERIOD_SECONDS {
        return Err(make_overload_error(format!(
            "its locks need {MAX_RENEWALS_PER_SECOND} renewals a second, which is the limit"
        )));
    }
    let request_count = counts.waiting + counts.held + counts.releasing;
    let is_late = || now < late_until || next_deadline.is_some_and(|deadline| deadline + MAX_DELAY < now);
    if request_count >= MIN_REQUESTS_FOR_OVERLOAD && is_late() {
        return Err(make_overload_error(format!(
            "it is over {MAX_DELAY:?} behind with {request_count} calls"
        )));
    }
    Ok(())
}

fn make_overload_error(problem: String) -> AcquireError {
    let message =
        format!("the client is overloaded: {problem}; make fewer calls at once, or use a longer `lease`");
    AcquireError::Failed(CommandError::new(FailureKind::NotExecuted, message))
}

#[cfg(test)]
mod tests {
    use super::*;

    const NOW: Timestamp = Timestamp::from_bits(0);

    fn make_load(held: usize, timer_delay: Duration) -> Load {
        let counts = RequestCounts { held, ..RequestCounts::default() };
        Load { now: NOW + timer_delay, counts, next_deadline: Some(NOW) }
    }

    #[test]
    fn late_timers_refuse_calls_only_with_many_requests() {
        let monitor = LoadMonitor::IDLE;
        assert!(monitor.check_claim(make_load(MIN_REQUESTS_FOR_OVERLOAD, MAX_DELAY)).is_ok());
        assert!(monitor.check_claim(make_load(MIN_REQUESTS_FOR_OVERLOAD, 2 * MAX_DELAY)).is_err());
        assert!(monitor.check_claim(make_load(MIN_REQUESTS_FOR_OVERLOAD - 1, 2 * MAX_DELAY)).is_ok());
    }

    #[test]
    fn a_late_acquire_refuses_submissions_but_not_claims() {
        let monitor = LoadMonitor { replies_late_until: NOW + LATE_REPLY_PERIOD, ..LoadMonitor::IDLE };
        let load = make_load(MIN_REQUESTS_FOR_OVERLOAD, Duration::ZERO);
        assert!(monitor.check_submission(load).is_err());
        assert!(monitor.check_claim(load).is_ok());
        assert!(monitor.check_submission(make_load(MIN_REQUESTS_FOR_OVERLOAD, LATE_REPLY_PERIOD)).is_ok());
    }
}
