//! Monotonic time in eight bytes, with sums that cannot overflow.
//!
//! There are two clocks, and their timestamps must not be compared. Leases run on
//! [`Timestamp::now`], which counts a system suspend. Timeouts run on [`Timestamp::tokio_now`].

use std::cell::Cell;
use std::ops::{Add, Sub};
use std::sync::atomic::{AtomicI64, Ordering::Relaxed};
use std::time::{Duration, Instant};

use once_cell::sync::Lazy;

static ORIGIN: Lazy<Instant> = Lazy::new(Instant::now);
static SIMULATED_SUSPEND_NANOS: AtomicI64 = AtomicI64::new(0);

thread_local! {
    static MIN_TOKIO_TIME: Cell<Timestamp> = const { Cell::new(Timestamp::MIN) };
}

/// tokio's timers do not count a suspend, so a sleep must end this often to read the system clock.
const MAX_SYSTEM_CLOCK_SLEEP: Duration = Duration::from_millis(250);

/// Advances the clock of leases, and not tokio's, as a system suspend does. For this crate's tests.
pub fn simulate_suspend(duration: Duration) {
    SIMULATED_SUSPEND_NANOS.fetch_add(to_nanos(duration), Relaxed);
}

/// Sets a lower bound for [`Timestamp::tokio_now`] on this thread, and returns the previous one.
pub(crate) fn replace_min_tokio_time(time: Timestamp) -> Timestamp {
    MIN_TOKIO_TIME.replace(time)
}

/// `Instant` stops during a suspend on these systems. Darwin's `CLOCK_MONOTONIC` does not.
#[cfg(any(target_os = "linux", target_os = "android", target_vendor = "apple"))]
fn read_system_clock() -> Duration {
    #[cfg(not(target_vendor = "apple"))]
    const CLOCK_ID: rustix::time::ClockId = rustix::time::ClockId::Boottime;
    #[cfg(target_vendor = "apple")]
    const CLOCK_ID: rustix::time::ClockId = rustix::time::ClockId::Monotonic;
    rustix::time::clock_gettime(CLOCK_ID).try_into().unwrap_or_default()
}

/// On Windows, `Instant` reads the performance counter, which counts standby and hibernation.
#[cfg(not(any(target_os = "linux", target_os = "android", target_vendor = "apple")))]
fn read_system_clock() -> Duration {
    ORIGIN.elapsed()
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Clock {
    /// [`Timestamp::now`]
    System,
    /// [`Timestamp::tokio_now`]
    Tokio,
}

impl Clock {
    pub(crate) fn now(self) -> Timestamp {
        match self {
            Self::System => Timestamp::now(),
            Self::Tokio => Timestamp::tokio_now(),
        }
    }

    /// Whether a test can pause and advance this clock.
    pub(crate) fn is_pausable(self) -> bool {
        self == Self::Tokio
    }

    /// The longest tokio sleep that may stand for a duration on this clock.
    pub(crate) fn get_max_sleep(self) -> Duration {
        match self {
            Self::System => MAX_SYSTEM_CLOCK_SLEEP,
            Self::Tokio => Duration::MAX,
        }
    }
}

/// Nanoseconds from an origin that the whole process shares.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct Timestamp(i64);

impl Timestamp {
    pub(crate) const MIN: Self = Self(i64::MIN);
    pub(crate) const MAX: Self = Self(i64::MAX);

    /// The system's time, suspends included, which is what leases in Redis run on.
    pub(crate) fn now() -> Self {
        Self(to_nanos(read_system_clock()).saturating_add(SIMULATED_SUSPEND_NANOS.load(Relaxed)))
    }

    /// The time on tokio's clock, which a test can pause.
    pub(crate) fn tokio_now() -> Self {
        Self::from(tokio::time::Instant::now().into_std()).max(MIN_TOKIO_TIME.get())
    }

    /// Returns `None` for `MAX`.
    pub(crate) fn to_instant(self) -> Option<Instant> {
        match self {
            Self::MAX => None,
            Self(0..) => ORIGIN.checked_add(self - Self(0)),
            // A paused clock can be earlier than the origin.
            _ => Some(ORIGIN.checked_sub(Self(0) - self).unwrap_or(*ORIGIN)),
        }
    }

    pub(crate) fn to_bits(self) -> i64 {
        self.0
    }

    pub(crate) const fn from_bits(bits: i64) -> Self {
        Self(bits)
    }

    /// Rounds down to a grid, so that timers coincide and their commands share a batch.
    pub(crate) fn floor(self, step: Duration) -> Self {
        Self(self.0 - self.0.rem_euclid(to_nanos(step).max(1)))
    }
}

impl From<Instant> for Timestamp {
    fn from(instant: Instant) -> Self {
        match instant.checked_duration_since(*ORIGIN) {
            Some(after) => Self(to_nanos(after)),
            None => Self(-to_nanos(*ORIGIN - instant)),
        }
    }
}

impl Add<Duration> for Timestamp {
    type Output = Self;

    fn add(self, duration: Duration) -> Self {
        match to_nanos(duration) {
            i64::MAX => Self::MAX,
            nanos => Self(self.0.saturating_add(nanos)),
        }
    }
}

impl Sub<Duration> for Timestamp {
    type Output = Self;

    fn sub(self, duration: Duration) -> Self {
        Self(self.0.saturating_sub(to_nanos(duration)))
    }
}

impl Sub for Timestamp {
    type Output = Duration;

    /// Returns zero if `earlier` is later.
    fn sub(self, earlier: Self) -> Duration {
        Duration::from_nanos(self.0.saturating_sub(earlier.0).max(0).unsigned_abs())
    }
}

fn to_nanos(duration: Duration) -> i64 {
    i64::try_from(duration.as_nanos()).unwrap_or(i64::MAX)
}
