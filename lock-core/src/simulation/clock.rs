//! The clock of one process, which has an offset and a drift relative to the server's.

use fastrand::Rng;

use crate::time::Timestamp;

const PARTS_PER_MILLION: i64 = 1_000_000;
/// A holder relies on 95% of its lease, which must cover this.
pub(super) const MAX_DRIFT_PERCENT: u32 = 4;
const MAX_OFFSET_NANOS: i64 = 1 << 40;

#[derive(Clone, Copy, Debug)]
pub(super) struct DriftingClock {
    offset_nanos: i64,
    /// Local nanoseconds per million of the server's.
    rate: i64,
}

impl DriftingClock {
    pub(super) fn generate(rng: &mut Rng) -> Self {
        let max_drift = PARTS_PER_MILLION * i64::from(MAX_DRIFT_PERCENT) / 100;
        Self {
            offset_nanos: rng.i64(-MAX_OFFSET_NANOS..MAX_OFFSET_NANOS),
            rate: PARTS_PER_MILLION + rng.i64(-max_drift..=max_drift),
        }
    }

    pub(super) fn to_local_time(self, server_time: Timestamp) -> Timestamp {
        let elapsed =
            i128::from(server_time.to_bits()) * i128::from(self.rate) / i128::from(PARTS_PER_MILLION);
        Timestamp::from_bits(self.offset_nanos + elapsed as i64)
    }

    /// Returns the earliest server time at which this clock has reached `local_time`.
    pub(super) fn to_server_time(self, local_time: Timestamp) -> Timestamp {
        let elapsed = local_time.to_bits().saturating_sub(self.offset_nanos).max(0) as u128;
        let nanos = (elapsed * PARTS_PER_MILLION as u128).div_ceil(self.rate as u128);
        Timestamp::from_bits(i64::try_from(nanos).unwrap_or(i64::MAX))
    }
}
