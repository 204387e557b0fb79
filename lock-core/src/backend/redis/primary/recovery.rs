//! When an instance that has just become the primary may grant locks.
//!
//! It grants nothing during the [`START_DELAY`]. In that time the clients of its predecessor verify their
//! holds, and record in the recovery marker whether it lacks writes that holders rely on. If it does,
//! a recovery period follows, until even a holder that cannot be reached must have stopped.

use std::time::Duration;

use super::Refusal;
use super::replica_set::CONFIRMATION_VALIDITY;
use crate::time::Timestamp;

pub(in crate::backend::redis) const START_DELAY: Duration = Duration::from_millis(600);

/// What to store in the marker before reading it.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(in crate::backend::redis) struct MarkerUpdate {
    pub(in crate::backend::redis) instance_id: String,
    /// Whether to create the marker even without a fault, to record when the instance was first seen.
    pub(in crate::backend::redis) records_start: bool,
    /// Whether a recovery period could still be running, which a server that refuses writes cannot show.
    pub(in crate::backend::redis) checks_writes: bool,
    pub(in crate::backend::redis) fault_at: Option<Timestamp>,
}

/// The marker's times, on the local clock.
#[derive(Clone, Copy, Debug, Default)]
pub(in crate::backend::redis) struct Marker {
    pub(in crate::backend::redis) first_seen_at: Option<Timestamp>,
    pub(in crate::backend::redis) fault_at: Option<Timestamp>,
}

/// How an instance came to serve as the primary.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Start {
    /// At its process's start, at least this long ago.
    Boot(Duration),
    /// At an unknown time, after a period of refusing commands.
    Delayed,
    /// At an unknown time, and its predecessor may still be running.
    Promotion,
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum MarkerState {
    Unread,
    /// Read during the start delay, when a fault may not have been recorded yet.
    Provisional,
    Final,
}

pub(super) struct Recovery {
    start: Start,
    /// The instance began to serve no later than this.
    started_at: Timestamp,
    marker_state: MarkerState,
    /// The error with which the instance refused the last marker update.
    refusal_cause: Option<String>,
    /// Set if this client knows of lost writes: the last time at which they could have been made.
    lost_write_at: Option<Timestamp>,
    /// When the recovery period of a predecessor began, whose writes this instance has.
    inherited_fault_at: Option<Timestamp>,
    is_loss_published: bool,
    marker_fault_at: Option<Timestamp>,
}

impl Recovery {
    pub(super) fn new(now: Timestamp, start: Start) -> Self {
        let started_at = match start {
            Start::Boot(uptime) => now - uptime,
            Start::Delayed | Start::Promotion => now,
        };
        Self {
            start,
            started_at,
            marker_state: MarkerState::Unread,
            refusal_cause: None,
            lost_write_at: None,
            inherited_fault_at: None,
            is_loss_published: false,
            marker_fault_at: None,
        }
    }

    pub(super) fn record_loss(&mut self, written_at: Timestamp) {
        self.lost_write_at = self.lost_write_at.max(Some(written_at));
        self.is_loss_published = false;
    }

    pub(super) fn inherit_fault(&mut self, fault_at: Timestamp) {
        self.inherited_fault_at = self.inherited_fault_at.max(Some(fault_at));
        self.is_loss_published = false;
    }

    /// Closes the gate until the marker has been read again.
    pub(super) fn reset_marker(&mut self) {
        self.marker_state = MarkerState::Unread;
        self.is_loss_published = false;
    }

    /// The start delay counts from when holders can verify their locks.
    pub(super) fn postpone_start(&mut self, now: Timestamp, cause: String) {
        if self.is_started() {
            return;
        }
        if let Start::Boot(_) = self.start {
            self.start = Start::Delayed;
        }
        self.started_at = now;
        self.marker_state = MarkerState::Unread;
        self.refusal_cause = Some(cause);
    }

    pub(super) fn is_started(&self) -> bool {
        self.marker_state == MarkerState::Final
    }

    /// Returns when the marker is next to be updated and read.
    pub(super) fn get_marker_deadline(&self) -> Timestamp {
        match self.marker_state {
            MarkerState::Unread => Timestamp::MIN,
            _ if self.get_own_fault_time().is_some() && !self.is_loss_published => Timestamp::MIN,
            MarkerState::Provisional => self.started_at + START_DELAY,
            MarkerState::Final => Timestamp::MAX,
        }
    }

    /// `limit` is the longest recovery period.
    pub(super) fn make_marker_update(&self, instance_id: String, limit: Duration) -> MarkerUpdate {
        // A client that arrives late first learns the start from the marker, so that it does not
        // begin a second recovery period.
        let fault_at = self.get_own_fault_time().filter(|_| self.marker_state != MarkerState::Unread);
        MarkerUpdate {
            instance_id,
            records_start: !matches!(self.start, Start::Boot(_)),
            checks_writes: matches!(self.start, Start::Boot(uptime) if uptime < limit),
            fault_at,
        }
    }

    pub(super) fn apply_marker(&mut self, sent_at: Timestamp, update: &MarkerUpdate, marker: Marker) {
        self.refusal_cause = None;
        self.is_loss_published = update.fault_at >= self.get_own_fault_time();
        self.started_at = self.started_at.min(marker.first_seen_at.unwrap_or(Timestamp::MAX));
        self.marker_fault_at = self.marker_fault_at.max(marker.fault_at);
        let is_final = sent_at >= self.started_at + START_DELAY;
        self.marker_state = if is_final { MarkerState::Final } else { MarkerState::Provisional };
    }

    pub(super) fn get_fault_time(&self) -> Option<Timestamp> {
        self.get_own_fault_time().max(self.marker_fault_at)
    }

    pub(super) fn check_grant(
        &self,
        now: Timestamp,
        lease: Duration,
        limit: Duration,
    ) -> Result<(), Refusal> {
        if let Some(fault_at) = self.get_fault_time() {
            // A replaced primary's renewals count until its last confirmation expires.
            let margin = if self.start == Start::Promotion { CONFIRMATION_VALIDITY } else { Duration::ZERO };
            let ends_at = fault_at + (lease + margin).min(limit);
            if now < ends_at {
                return Err(Refusal::RecoveryPeriod { remaining: ends_at - now });
            }
        }
        match &self.refusal_cause {
            _ if self.is_started() => Ok(()),
            Some(cause) => Err(Refusal::NotServing { cause: cause.clone() }),
            None => Err(Refusal::NewPrimary),
        }
    }

    fn get_own_fault_time(&self) -> Option<Timestamp> {
        self.lost_write_at.map(|written_at| written_at.max(self.started_at)).max(self.inherited_fault_at)
    }
}
