//! Loss detection between renewals: when a hold sends a `Verify` command.
//!
//! A `Verify` checks the hold and makes the backend report the key's next change. Each reported
//! change therefore needs another `Verify`.

use std::collections::BTreeSet;
use std::time::Duration;

use super::lock_state::LockId;
use crate::protocol::{Backoff, RequestId};
use crate::time::Timestamp;

/// A hold is first verified after one to two of these steps, so shorter holds send nothing.
const FIRST_VERIFY_STEP: Duration = Duration::from_millis(25);
/// The shortest interval between two verifications of one hold.
const MIN_VERIFY_INTERVAL: Duration = Duration::from_millis(40);
const MAX_VERIFY_INTERVAL: Duration = Duration::from_secs(1);
/// Any holder's write invalidates all holders of a key, so the interval grows with each such group.
const HOLDERS_PER_INTERVAL: u32 = 100;

#[derive(Clone, Copy, Debug)]
pub(super) struct Verification {
    state: VerificationState,
    /// Identifies the latest `Verify`. Replies to earlier ones prove nothing about tracking.
    sequence_number: u32,
    backoff: Backoff,
    last_sent_at: Timestamp,
    /// The time of the latest invalidation, until a command sent after it finds the hold intact.
    invalidated_at: Option<Timestamp>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum VerificationState {
    Scheduled {
        send_at: Timestamp,
    },
    InFlight {
        deadline: Timestamp,
        needs_repeat: bool,
    },
    /// The backend will report the key's next change.
    Tracking,
}

/// When a hold whose acquire was sent at `sent_at` is first verified. On a grid, for batching.
pub(super) fn get_first_verify_time(sent_at: Timestamp) -> Timestamp {
    (sent_at + 2 * FIRST_VERIFY_STEP).floor(FIRST_VERIFY_STEP)
}

impl Verification {
    pub(super) fn new(first_verify_at: Timestamp) -> Self {
        Self {
            state: VerificationState::Scheduled { send_at: first_verify_at },
            sequence_number: 0,
            backoff: Backoff::default(),
            last_sent_at: Timestamp::MIN,
            invalidated_at: None,
        }
    }

    pub(super) fn get_deadline(&self) -> Timestamp {
        match self.state {
            VerificationState::Scheduled { send_at } => send_at,
            VerificationState::InFlight { deadline, .. } => deadline,
            VerificationState::Tracking => Timestamp::MAX,
        }
    }

    pub(super) fn is_invalidated(&self) -> bool {
        self.invalidated_at.is_some()
    }

    /// A reply in flight is addressed to the current holder, so a successor would miss it.
    pub(super) fn allows_handoff(&self) -> bool {
        !self.is_invalidated() && !matches!(self.state, VerificationState::InFlight { .. })
    }

    pub(super) fn is_tracking(&self) -> bool {
        self.state == VerificationState::Tracking
    }

    /// Call this at the deadline. Returns the sequence number of a `Verify` to send, unless one has timed out.
    pub(super) fn handle_timer(
        &mut self,
        now: Timestamp,
        timeout: Duration,
        rng: &mut fastrand::Rng,
    ) -> Option<u32> {
        if matches!(self.state, VerificationState::InFlight { .. }) {
            self.handle_error(now, self.sequence_number, rng);
            return None;
        }
        self.sequence_number = self.sequence_number.wrapping_add(1);
        self.last_sent_at = now;
        self.state = VerificationState::InFlight { deadline: now + timeout, needs_repeat: false };
        Some(self.sequence_number)
    }

    /// `holder_count` is the number of local holders of the key.
    pub(super) fn handle_invalidation(&mut self, now: Timestamp, holder_count: u32) {
        self.invalidated_at = Some(now);
        self.backoff = Backoff::default();
        let earliest = self.get_next_verify_time(now, holder_count);
        match &mut self.state {
            VerificationState::Scheduled { send_at } => *send_at = earliest.min(*send_at),
            VerificationState::InFlight { needs_repeat, .. } => *needs_repeat = true,
            VerificationState::Tracking => self.state = VerificationState::Scheduled { send_at: earliest },
        }
    }

    pub(super) fn handle_success(&mut self, now: Timestamp, sequence_number: u32, holder_count: u32) {
        let VerificationState::InFlight { needs_repeat, .. } = self.state else { return };
        if sequence_number != self.sequence_number {
            return;
        }
        self.backoff = Backoff::default();
        if needs_repeat {
            self.state =
                VerificationState::Scheduled { send_at: self.get_next_verify_time(now, holder_count) };
        } else {
            self.state = VerificationState::Tracking;
            self.invalidated_at = None;
        }
    }

    pub(super) fn handle_error(&mut self, now: Timestamp, sequence_number: u32, rng: &mut fastrand::Rng) {
        if matches!(self.state, VerificationState::InFlight { .. }) && sequence_number == self.sequence_number
        {
            let delay = self.backoff.record_failure(MIN_VERIFY_INTERVAL..=MAX_VERIFY_INTERVAL, rng);
            self.state = VerificationState::Scheduled { send_at: now + delay };
        }
    }

    /// A renewal that was sent at `sent_at` found the hold intact.
    pub(super) fn record_renewal(&mut self, sent_at: Timestamp) {
        self.invalidated_at.take_if(|invalidated_at| *invalidated_at < sent_at);
    }

    fn get_next_verify_time(&self, now: Timestamp, holder_count: u32) -> Timestamp {
        let interval = MIN_VERIFY_INTERVAL * (1 + holder_count / HOLDERS_PER_INTERVAL);
        now.max(self.last_sent_at + interval.min(MAX_VERIFY_INTERVAL))
    }
}

/// The holds that have sent a `Verify` since their last invalidation. One set for all locks keeps
/// each lock small.
#[derive(Default)]
pub(super) struct TrackedHolds(BTreeSet<(LockId, RequestId)>);

impl TrackedHolds {
    pub(super) fn insert(&mut self, lock_id: LockId, id: RequestId) {
        self.0.insert((lock_id, id));
    }

    pub(super) fn remove(&mut self, lock_id: LockId, id: RequestId) {
        self.0.remove(&(lock_id, id));
    }

    pub(super) fn contains(&self, lock_id: LockId, id: RequestId) -> bool {
        self.0.contains(&(lock_id, id))
    }

    pub(super) fn list_for_lock(&self, lock_id: LockId) -> Vec<RequestId> {
        let holds = self.0.range((lock_id, RequestId { sequence_number: 0, index: 0 })..);
        holds.take_while(|(other, _)| *other == lock_id).map(|(_, id)| *id).collect()
    }
}
