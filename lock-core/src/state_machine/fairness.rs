//! When a client uses the client queue of `lua/queue.lua`, which gives a lock to waiting clients in order.
//!
//! A client ignores the queue until a busy reply or a subscriber count shows contention. Its turn is a time
//! slice, in which it passes the lock among its own requests. The release that ends the slice serves the queue.

use std::time::Duration;

use super::context::Context;
use super::foreign::{ForeignClients, SliceEnd};
use super::lock_state::LockState;
use super::request::Request;
use crate::protocol::{CLAIM_TIMEOUT, Concurrency, Contention, Pause, QueuePosition, SubscriberCount};
use crate::time::Timestamp;

/// Equal for all clients, so that their shares do not depend on their round trips.
pub(super) const TIME_SLICE: Duration = Duration::from_millis(20);
/// Redisson takes one hold at a time, so next to it a slice is limited by count as well.
const MAX_HOLDS_WITH_FOREIGN_CLIENTS: u32 = 8;
const ROUND_TRIPS_PER_CLAIM: u32 = 4;
const MAX_CLAIM_TIMEOUT: Duration = Duration::from_secs(2);

#[derive(Debug)]
pub(super) struct FairnessState {
    pub(super) foreign_clients: ForeignClients,
    /// `Timestamp::MAX` between slices.
    slice_started_at: Timestamp,
    /// A contended lock without requests keeps this state until then.
    retained_until: Timestamp,
    /// From an announcement that may be newer than the reply to the acquire in flight.
    announced_retry_at: Timestamp,
    hold_count: u32,
    /// By how much the last hold outlasted its slice. The next slice is shorter by that, so that shares do
    /// not depend on how the holds divide a slice.
    overrun_micros: u16,
    round_trip_micros: u32,
    is_contended: bool,
    /// The queue may have an entry or a reservation for this client, which its last waiter must remove.
    may_have_entry: bool,
    /// The last reply confirmed the entry.
    is_queued: bool,
    /// Announcements may not reach this client.
    has_missed_reservation: bool,
}

impl Default for FairnessState {
    fn default() -> Self {
        Self {
            foreign_clients: ForeignClients::default(),
            slice_started_at: Timestamp::MAX,
            retained_until: Timestamp::MIN,
            announced_retry_at: Timestamp::MAX,
            hold_count: 0,
            overrun_micros: 0,
            round_trip_micros: 0,
            is_contended: false,
            may_have_entry: false,
            is_queued: false,
            has_missed_reservation: false,
        }
    }
}

/// The time slice.
impl FairnessState {
    /// Counts a hold, and starts a slice if none is running.
    pub(super) fn record_hold(&mut self, now: Timestamp) {
        if self.slice_started_at == Timestamp::MAX {
            self.slice_started_at = now;
            self.hold_count = 0;
        }
        self.hold_count = self.hold_count.saturating_add(1);
    }

    pub(super) fn is_slice_active(&self, now: Timestamp) -> bool {
        self.slice_started_at != Timestamp::MAX
            && now < self.get_slice_deadline()
            && !(self.hold_count >= MAX_HOLDS_WITH_FOREIGN_CLIENTS && self.foreign_clients.is_competing())
    }

    /// Returns when the slice began, or `Timestamp::MAX` if none is running.
    fn stop_slice(&mut self, now: Timestamp) -> Timestamp {
        if self.slice_started_at != Timestamp::MAX {
            self.overrun_micros = (now - self.get_slice_deadline()).min(TIME_SLICE).as_micros() as u16;
        }
        std::mem::replace(&mut self.slice_started_at, Timestamp::MAX)
    }

    fn get_slice_deadline(&self) -> Timestamp {
        self.slice_started_at + TIME_SLICE.saturating_sub(Duration::from_micros(self.overrun_micros.into()))
    }
}

/// The client's entry in the queue.
impl FairnessState {
    pub(super) fn get_contention(&self) -> Contention {
        if self.is_contended || self.may_have_entry { Contention::Known } else { Contention::None }
    }

    pub(super) fn is_queued(&self) -> bool {
        self.is_queued
    }

    pub(super) fn may_have_entry(&self) -> bool {
        self.may_have_entry
    }

    pub(super) fn has_missed_reservation(&self) -> bool {
        self.has_missed_reservation
    }

    /// Returns how long this client needs to react to a reservation. `poll_interval` is zero if it is notified.
    pub(super) fn get_claim_timeout(&self, poll_interval: Duration) -> Duration {
        (ROUND_TRIPS_PER_CLAIM * self.get_round_trip() + poll_interval)
            .clamp(CLAIM_TIMEOUT, MAX_CLAIM_TIMEOUT)
    }

    pub(super) fn record_round_trip(&mut self, round_trip: Duration) {
        self.round_trip_micros = u32::try_from(round_trip.as_micros()).unwrap_or(u32::MAX);
    }

    pub(super) fn record_contention(&mut self) {
        self.is_contended = true;
    }

    /// An acquire that can add the entry has been sent, or has had a late reply.
    pub(super) fn record_possible_entry(&mut self) {
        self.may_have_entry = true;
    }

    /// Records a blocking acquire's refusal. `position` is `None` if it ignored the queue.
    pub(super) fn record_refusal(&mut self, position: Option<QueuePosition>) {
        self.has_missed_reservation |= self.is_queued && position.is_some_and(|position| position.is_new);
        self.is_queued = position.is_some();
        self.may_have_entry |= self.is_queued;
        self.is_contended = true;
    }

    pub(super) fn record_entry_removal(&mut self) {
        self.may_have_entry = false;
        self.is_queued = false;
    }

    pub(super) fn record_reservation(&mut self) {
        self.has_missed_reservation = false;
    }

    /// Returns the time from the previous call, or `Timestamp::MAX`.
    pub(super) fn replace_announced_retry(&mut self, retry_at: Timestamp) -> Timestamp {
        std::mem::replace(&mut self.announced_retry_at, retry_at)
    }

    /// Records a release's reply. `is_subscribed`: `count` includes this client.
    pub(super) fn record_subscribers(&mut self, count: SubscriberCount, is_subscribed: bool) {
        let exclude_self = |count: u32| count.saturating_sub(is_subscribed.into());
        self.is_contended = match count {
            SubscriberCount::Count(count) => exclude_self(count) > 0,
            SubscriberCount::ByProtocol { queueing, foreign } => {
                self.foreign_clients.record_counts(exclude_self(queueing), foreign);
                exclude_self(queueing) > 0 || foreign > 0
            }
            SubscriberCount::Unknown => true,
        };
    }

    /// Returns until when a lock without requests must keep this state. A caller that returned sooner
    /// without it would overtake the clients that its last release has woken.
    pub(super) fn update_retention(&mut self, now: Timestamp, is_newly_idle: bool) -> Timestamp {
        if is_newly_idle {
            self.retained_until = if self.is_contended { now + CLAIM_TIMEOUT } else { Timestamp::MIN };
        }
        self.retained_until
    }

    fn get_round_trip(&self) -> Duration {
        Duration::from_micros(self.round_trip_micros.into())
    }
}

/// Whether the commands of `request` can use a client queue.
pub(super) fn has_client_queue(cx: &Context, request: &Request) -> bool {
    cx.get_config().has_other_clients && request.params.kind.has_client_queue()
}

/// The queue's keys may be forbidden by the ACL, or unavailable while their cluster slot migrates. Every
/// other retry of a failed command therefore ignores the queue.
pub(super) fn is_fallback_attempt(request: &Request) -> bool {
    request.backoff.get_failure_count() % 2 == 1
}

pub(super) fn select_acquire_contention(cx: &Context, lock: &LockState, request: &Request) -> Contention {
    if !has_client_queue(cx, request) || request.ignores_client_queue || is_fallback_attempt(request) {
        return Contention::None;
    }
    match cx.slice_kind {
        Some(kind)
            if kind == request.params.kind && request.get_policy().concurrency == Concurrency::Shared =>
        {
            Contention::WithinSlice
        }
        Some(kind) if kind == request.params.kind => Contention::None,
        _ => lock.fairness.get_contention(),
    }
}

/// Ends the slice with a hold that began at `granted_at`, and that `min_hold` extends by `retention`.
/// Returns the pause that its release should start.
pub(super) fn end_slice(
    cx: &mut Context,
    lock: &mut LockState,
    holder: &Request,
    granted_at: Timestamp,
    retention: Duration,
) -> Option<Pause> {
    let started_at = lock.fairness.stop_slice(cx.now).min(granted_at);
    if !has_client_queue(cx, holder) {
        return None;
    }
    // The next local acquire would precede any remote waiter that the reply reveals.
    let has_local_waiters = lock.has_waiters();
    lock.fairness.is_contended |= has_local_waiters;
    if lock.fairness.get_contention() == Contention::None {
        return None;
    }
    let slice_end = SliceEnd {
        duration: cx.now - started_at,
        retention,
        concurrency: holder.get_policy().concurrency,
        round_trip: lock.fairness.get_round_trip(),
        max_pause: Duration::from_millis(holder.max_pause_ms.into()),
        has_local_waiters,
    };
    lock.fairness.foreign_clients.plan_pause(&slice_end, &mut cx.resources.rng)
}
