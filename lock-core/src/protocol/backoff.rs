//! Delays between the retries of a failed command.

use std::ops::RangeInclusive;
use std::time::Duration;

/// Exponential backoff with jitter. The default has no failures.
#[derive(Clone, Copy, Debug, Default)]
pub(crate) struct Backoff {
    failure_count: u8,
}

impl Backoff {
    /// For acquires, renewals, releases and administrative commands.
    pub(crate) const COMMAND_DELAYS: RangeInclusive<Duration> =
        Duration::from_millis(2)..=Duration::from_millis(128);

    /// Returns the delay before the next attempt: between half and all of a limit that doubles from
    /// the start of `delays` to its end.
    pub(crate) fn record_failure(
        &mut self,
        delays: RangeInclusive<Duration>,
        rng: &mut fastrand::Rng,
    ) -> Duration {
        let factor = 2_u32.saturating_pow(self.failure_count.into());
        let limit = delays.start().saturating_mul(factor).min(*delays.end());
        self.failure_count = self.failure_count.saturating_add(1);
        (limit / 2).mul_f64(1.0 + rng.f64())
    }

    pub(crate) fn get_failure_count(self) -> u8 {
        self.failure_count
    }

    pub(crate) fn has_failures(self) -> bool {
        self.failure_count > 0
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn delay_doubles_up_to_the_limit() {
        let mut backoff = Backoff::default();
        let mut rng = fastrand::Rng::with_seed(1);
        for limit_ms in [2, 4, 8, 16, 32, 64].into_iter().chain([128; 300]) {
            let limit = Duration::from_millis(limit_ms);
            let delay = backoff.record_failure(Backoff::COMMAND_DELAYS, &mut rng);
            assert!((limit / 2..=limit).contains(&delay), "{delay:?} with a limit of {limit:?}");
        }
    }
}
