//! The share of foreign clients, which do not use the client queue: Redisson and lock-core 0.1.
//!
//! The queue passes a lock on with no gap, so each time slice ends with a pause while foreign clients
//! subscribe. A subscriber may be slow, or wait in another database. So a pause that none of them uses
//! doubles the next one, and after a few of those only periodic pauses remain.

use std::time::Duration;

use crate::protocol::{Concurrency, Pause};

/// With two round trips, this is the time that a nearby waiter needs to react to a release.
const BASE_PAUSE: Duration = Duration::from_millis(4);
const MAX_DOUBLINGS: u8 = 3;
const MAX_EXCLUSIVE_PAUSE: Duration = Duration::from_millis(200);
const MAX_READER_PAUSE: Duration = Duration::from_secs(1);
/// A waiter detects an expiry by a timer, which is less precise than a notification.
const EXPIRY_MARGIN: Duration = Duration::from_millis(10);
/// A pause would outlast a `force_unlock`, so it covers no longer `min_hold` than this.
const MAX_COVERED_RETENTION: Duration = Duration::from_secs(1);

/// There is a pause after this much holding time, whatever is known about foreign clients.
const PERIOD_MICROS: u32 = 1_000_000;
/// For waiters that no count includes: those that poll, and subscribers on other cluster nodes.
const UNCOUNTED_PAUSE: Duration = Duration::from_millis(10);

#[derive(Debug, Default)]
pub(super) struct ForeignClients {
    /// The holding time since the last periodic pause, or 0 before the first slice.
    held_micros: u32,
    /// From the last release's reply.
    foreign_count: u16,
    other_queueing_count: u16,
    unused_pause_count: u8,
    last_pause: PauseState,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
enum PauseState {
    #[default]
    None,
    Requested,
    /// It has started, and no foreign client has released the lock since.
    Unused,
}

pub(super) struct SliceEnd {
    pub(super) duration: Duration,
    /// The remainder of `min_hold`.
    pub(super) retention: Duration,
    pub(super) concurrency: Concurrency,
    pub(super) round_trip: Duration,
    pub(super) max_pause: Duration,
    pub(super) has_local_waiters: bool,
}

impl ForeignClients {
    pub(super) fn is_competing(&self) -> bool {
        self.foreign_count > 0 && self.is_responsive()
    }

    pub(super) fn record_counts(&mut self, other_queueing_count: u32, foreign_count: u32) {
        self.other_queueing_count = other_queueing_count.try_into().unwrap_or(u16::MAX);
        self.foreign_count = foreign_count.try_into().unwrap_or(u16::MAX);
        if self.last_pause == PauseState::Requested {
            self.last_pause = if foreign_count > 0 { PauseState::Unused } else { PauseState::None };
        }
    }

    pub(super) fn record_release(&mut self) {
        if std::mem::take(&mut self.last_pause) != PauseState::None || !self.is_responsive() {
            self.unused_pause_count = self.unused_pause_count.min(MAX_DOUBLINGS).saturating_sub(1);
        }
    }

    pub(super) fn plan_pause(&mut self, slice: &SliceEnd, rng: &mut fastrand::Rng) -> Option<Pause> {
        if std::mem::take(&mut self.last_pause) == PauseState::Unused {
            self.unused_pause_count = self.unused_pause_count.saturating_add(1);
        }
        let is_periodic = self.advance_period(slice.duration + slice.retention, rng);
        let can_cover_retention = slice.retention.is_zero()
            || (slice.retention <= MAX_COVERED_RETENTION
                && matches!(slice.concurrency, Concurrency::Exclusive | Concurrency::Limited(1)));
        if !(is_periodic || self.is_responsive()) || !can_cover_retention {
            return None;
        }
        let is_unconditional = is_periodic
            && self.foreign_count == 0
            && slice.concurrency != Concurrency::Shared
            && (slice.has_local_waiters || self.other_queueing_count > 0);
        let duration = if is_unconditional { UNCOUNTED_PAUSE } else { self.get_share(slice) };
        let delay = if slice.retention.is_zero() { Duration::ZERO } else { slice.retention + EXPIRY_MARGIN };
        let duration_ms = (delay + duration.min(slice.max_pause)).as_millis().try_into().ok()?;
        self.last_pause = PauseState::Requested;
        (duration_ms > 0).then_some(Pause { duration_ms, is_unconditional })
    }

    fn is_responsive(&self) -> bool {
        self.unused_pause_count <= MAX_DOUBLINGS
    }

    /// Returns whether a period has ended. The first is partial, so that clients do not pause together.
    fn advance_period(&mut self, held: Duration, rng: &mut fastrand::Rng) -> bool {
        if self.held_micros == 0 {
            self.held_micros = rng.u32(1..PERIOD_MICROS);
        }
        self.held_micros = self.held_micros.saturating_add(held.as_micros().try_into().unwrap_or(u32::MAX));
        let has_ended = self.held_micros >= PERIOD_MICROS;
        if has_ended {
            self.held_micros = 1;
        }
        has_ended
    }

    fn get_share(&self, slice: &SliceEnd) -> Duration {
        let reaction_time =
            BASE_PAUSE * (1 << self.unused_pause_count.min(MAX_DOUBLINGS)) + 2 * slice.round_trip;
        if slice.concurrency == Concurrency::Shared {
            // Readers overlap, so a writer needs all of them to finish.
            return (reaction_time + 2 * slice.duration).min(MAX_READER_PAUSE);
        }
        // Over one round of the queue, each foreign client gets one slice.
        let foreign_count = if self.is_responsive() { self.foreign_count.into() } else { 0 };
        let share = slice.duration.saturating_mul(foreign_count) / (u32::from(self.other_queueing_count) + 1);
        share.max(reaction_time).min(MAX_EXCLUSIVE_PAUSE)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const SLICE: SliceEnd = SliceEnd {
        duration: Duration::from_millis(1),
        retention: Duration::ZERO,
        concurrency: Concurrency::Exclusive,
        round_trip: Duration::ZERO,
        max_pause: Duration::MAX,
        has_local_waiters: true,
    };

    /// Returns the pauses of `slice_count` slices next to one foreign subscriber.
    fn list_pauses(slice: &SliceEnd, slice_count: usize, is_used: bool) -> Vec<u32> {
        let mut clients = ForeignClients { held_micros: 1, ..ForeignClients::default() };
        clients.record_counts(0, 1);
        let end_slice = |_| {
            let pause = clients.plan_pause(slice, &mut fastrand::Rng::with_seed(1));
            clients.record_counts(0, 1);
            if is_used {
                clients.record_release();
            }
            pause.map(|pause| pause.duration_ms)
        };
        (0..slice_count).filter_map(end_slice).collect()
    }

    #[test]
    fn unused_pauses_double_and_then_recur_once_per_period() {
        assert_eq!(list_pauses(&SLICE, 2500, false), [4, 8, 16, 32, 32, 32]);
    }

    #[test]
    fn used_pause_is_as_long_as_the_slice() {
        assert_eq!(list_pauses(&SliceEnd { duration: Duration::from_millis(20), ..SLICE }, 6, true), [20; 6]);
    }

    #[test]
    fn pause_covers_only_a_short_min_hold() {
        assert_eq!(list_pauses(&SliceEnd { retention: Duration::from_millis(100), ..SLICE }, 1, true), [114]);
        assert_eq!(list_pauses(&SliceEnd { retention: Duration::from_hours(1), ..SLICE }, 1, true), [0; 0]);
    }
}
