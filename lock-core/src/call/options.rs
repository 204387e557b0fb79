//! A request's options, and their validation.

use std::ops::RangeInclusive;
use std::time::Duration;

use crate::driver::ReleaseMode;
use crate::error::LockError;
use crate::protocol::{LockKind, LockParams};

const MAX_DURATION: Duration = Duration::from_secs(30 * 24 * 3600);
const LEASE_RANGE: RangeInclusive<Duration> = Duration::from_millis(100)..=MAX_DURATION;

/// What happens to a body whose lock is lost.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum OnLost {
    /// It is dropped, and the call returns [`LockError::Lost`].
    #[default]
    Cancel,
    /// It continues, possibly concurrently with another holder, and the call returns its value.
    Finish,
}

/// A client's values for the options that a request omits.
#[derive(Clone, Copy)]
pub(crate) struct CallDefaults {
    pub(crate) wait: Duration,
    pub(crate) lease: Duration,
}

impl Default for CallDefaults {
    fn default() -> Self {
        Self { wait: Duration::from_secs(5), lease: Duration::from_secs(10) }
    }
}

impl CallDefaults {
    pub(crate) fn check(&self) -> Result<(), LockError> {
        find_lease_problem("default_lease", self.lease)
            .map_or(Ok(()), |reason| Err(LockError::invalid(reason)))
    }
}

fn find_lease_problem(name: &str, lease: Duration) -> Option<String> {
    (!LEASE_RANGE.contains(&lease))
        .then(|| format!("`{name}` is {lease:?}; it must be from 100 ms to 30 days"))
}

#[derive(Clone, Copy, Debug)]
pub(crate) struct Options {
    pub(crate) kind: LockKind,
    /// A second, different kind that was requested, which makes the options invalid.
    pub(crate) conflicting_kind: Option<LockKind>,
    pub(crate) fenced: bool,
    pub(crate) wait: Option<Duration>,
    pub(crate) lease: Option<Duration>,
    pub(crate) min_hold: Duration,
    pub(crate) max_hold: Option<Duration>,
    pub(crate) once: Option<Duration>,
    pub(crate) on_lost: OnLost,
    pub(crate) release_mode: ReleaseMode,
    pub(crate) label: &'static str,
}

impl Options {
    pub(crate) const DEFAULT: Self = Self {
        kind: LockKind::Plain,
        conflicting_kind: None,
        fenced: false,
        wait: None,
        lease: None,
        min_hold: Duration::ZERO,
        max_hold: None,
        once: None,
        on_lost: OnLost::Cancel,
        release_mode: ReleaseMode::Wait,
        label: "",
    };

    pub(crate) fn get_wait(&self, defaults: &CallDefaults) -> Duration {
        // `min_hold` marks a job that runs once per period, so a second caller skips it.
        self.wait.unwrap_or(if self.min_hold.is_zero() { defaults.wait } else { Duration::ZERO })
    }

    pub(crate) fn build_params(
        &self,
        defaults: &CallDefaults,
        has_several_keys: bool,
    ) -> Result<LockParams, LockError> {
        let Self { kind, fenced, min_hold, .. } = *self;
        let lease = self.lease.unwrap_or(defaults.lease);
        let reason = if let Some(other) = self.conflicting_kind {
            format!(
                "a lock cannot be both {} and {}; choose one",
                kind.get_description(),
                other.get_description()
            )
        } else if let Some(reason) = find_lease_problem("lease", lease) {
            reason
        } else if min_hold > MAX_DURATION {
            format!("`min_hold` is {min_hold:?}; it must be at most 30 days")
        } else if self.max_hold == Some(Duration::ZERO) {
            "`max_hold` must be greater than zero; omit it for no limit".to_owned()
        } else if kind == LockKind::Permits(0) {
            "`permits` must be at least 1, got 0".to_owned()
        } else if fenced && kind.is_shared() {
            format!(
                "`fenced` requires an exclusive lock, so it cannot be combined with {}",
                kind.get_description()
            )
        } else if fenced && has_several_keys {
            "`fenced` gives the token of one lock, so it cannot be combined with several keys".to_owned()
        } else if kind == LockKind::Read && !min_hold.is_zero() {
            "`min_hold` cannot be combined with `read`, which excludes no other reader".to_owned()
        } else if let Some(reason) = self.find_once_conflict(has_several_keys) {
            reason
        } else {
            let millis = |time: Duration| time.as_nanos().div_ceil(1_000_000) as u32;
            return Ok(LockParams {
                kind,
                fenced,
                lease_ms: millis(lease),
                min_hold_ms: millis(min_hold),
                once_ms: self.once.map_or(0, millis),
            });
        };
        Err(LockError::invalid(reason))
    }

    /// Returns why `once` is invalid with these options, or `None` if it is valid or not set.
    fn find_once_conflict(&self, has_several_keys: bool) -> Option<String> {
        let once = self.once?;
        Some(if once.is_zero() || once > MAX_DURATION {
            format!("`once` is {once:?}; it must be greater than zero and at most 30 days")
        } else if self.kind.is_shared() {
            let description = self.kind.get_description();
            format!("`once` requires an exclusive lock, so it cannot be combined with {description}")
        } else if has_several_keys {
            "`once` records the success of one name, so it cannot be combined with several keys".to_owned()
        } else if !self.min_hold.is_zero() {
            "`once` repeats a call that failed and `min_hold` does not; choose one".to_owned()
        } else {
            return None;
        })
    }
}
