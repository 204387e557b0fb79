//! Decides whether a primary's grants and renewals count, from what `INFO` and the topology report.
//!
//! Nothing here does I/O or reads a clock.

mod durability;
mod eviction;
mod recovery;
mod replica_set;
#[cfg(test)]
mod tests;

use std::time::Duration;

pub(super) use self::durability::LoggedRelease;
use self::durability::{ReleaseLog, RequiredOffset};
use self::eviction::Eviction;
pub(super) use self::recovery::{Marker, MarkerUpdate, START_DELAY};
use self::recovery::{Recovery, Start};
pub(super) use self::replica_set::Confirmation;
use self::replica_set::ReplicaSet;
use super::config::{ReplicaAck, Settings};
use super::server_info::{Promotion, ReplicationInfo, ServerInfo};
use crate::time::Timestamp;

/// The `WAIT` timeout where `replica_timeout` would be too long: for a renewal, which must succeed without
/// a stalled replica before a short lease ends, and for a replica that may be loading.
const SHORT_WAIT_TIMEOUT: Duration = Duration::from_millis(250);

/// These show that a server refused clients for a time: while it loaded its data, or in the 2 s for which a
/// restarted cluster node is down, or while it refused the recovery marker. No client could verify its lock or
/// report a fault then, so the uptime says too little.
const START_REFUSAL_COUNTERS: [&str; 3] = ["errorstat_LOADING", "errorstat_CLUSTERDOWN", "errorstat_REFUSED"];

/// Redis 6.0 counts no errors, so its uptime never shows when holders could first verify their locks.
fn may_have_refused_clients(info: &ServerInfo) -> bool {
    let has_field = |field: &str| info.get_text(field).is_some();
    START_REFUSAL_COUNTERS.into_iter().any(has_field)
        || (has_field("uptime_in_seconds") && !has_field("total_error_replies"))
}

/// Why a grant or a renewal does not count. The text follows the server's address.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub(super) enum Refusal {
    #[error("is a new primary, and grants no lock until earlier holders have had time to verify theirs")]
    NewPrimary,
    #[error("is not serving yet: {cause}")]
    NotServing { cause: String },
    #[error(
        "may have lost locks in a restart or a failover, so this request's recovery period lasts another \
         {remaining:.1?}"
    )]
    RecoveryPeriod { remaining: Duration },
    #[error(
        "is evicting keys or about to (maxmemory-policy={policy}), which can remove a held lock; free \
         memory, use a server with `noeviction`, or accept the risk with `allow_eviction(true)`"
    )]
    Eviction { policy: String },
    #[error("had the lock acknowledged by {ack_count} of the {required_count} replicas that must have it")]
    TooFewAcks { ack_count: usize, required_count: usize },
    #[error("has {in_sync_count} of {expected_count} replicas in sync, and is not confirmed as the primary")]
    Unconfirmed { in_sync_count: usize, expected_count: usize },
}

/// The arguments of a `WAIT`.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) struct ReplicaWait {
    pub(super) replica_count: usize,
    pub(super) timeout: Duration,
}

/// What a replaced primary passes on to its successor.
#[derive(Clone)]
pub(super) struct History {
    /// `None` if no replica is known to have been able to receive every write that counted.
    required: Option<Promotion>,
    last_authoritative_at: Timestamp,
    /// When its own recovery period began, which may not have ended.
    fault_at: Option<Timestamp>,
}

/// One server process in one term as a primary.
pub(super) struct Primary {
    replica_ack: ReplicaAck,
    /// Without `WAIT`, only a recovery period protects the writes that a promoted replica lacks.
    has_wait: bool,
    replica_timeout: Duration,
    max_recovery_period: Duration,
    run_id: String,
    replication_id: String,
    promotion: Option<Promotion>,
    first_seen_at: Timestamp,
    last_authoritative_at: Timestamp,
    replicas: ReplicaSet,
    required_offset: RequiredOffset,
    release_log: ReleaseLog,
    recovery: Recovery,
    /// `None` with `allow_eviction`.
    eviction: Option<Eviction>,
}

impl Primary {
    /// `info` is empty if the server refuses `INFO`, and then nothing is known against it.
    pub(super) fn new(now: Timestamp, settings: &Settings, info: &ServerInfo, listed_count: usize) -> Self {
        let replication = info.get_replication().unwrap_or_default();
        let start = if replication.promotion.is_some() {
            Start::Promotion
        } else if may_have_refused_clients(info) {
            Start::Delayed
        } else {
            Start::Boot(info.get_min_uptime().unwrap_or(START_DELAY))
        };
        Self {
            replica_ack: settings.replica_ack,
            has_wait: true,
            replica_timeout: settings.replica_timeout,
            max_recovery_period: settings.max_recovery_period,
            run_id: info.get_text("run_id").unwrap_or_default().to_owned(),
            first_seen_at: now,
            last_authoritative_at: now,
            replicas: ReplicaSet::new(now, &replication, listed_count),
            required_offset: RequiredOffset::new(now, replication.offset),
            release_log: ReleaseLog::default(),
            recovery: Recovery::new(now, start),
            eviction: (!settings.allow_eviction).then(|| Eviction::new(now, info)),
            replication_id: replication.replication_id,
            promotion: replication.promotion,
        }
    }

    /// Whether `info` comes from this process in this term. The replication id would not tell: it also
    /// changes when a backlog is created or freed, which clears the promotion.
    pub(super) fn is_source_of(&self, info: &ServerInfo, replication: Option<&ReplicationInfo>) -> bool {
        let promotion = replication.and_then(|replication| replication.promotion.as_ref());
        info.get_text("run_id").is_none_or(|run_id| run_id == self.run_id)
            && (promotion.is_none() || promotion == self.promotion.as_ref())
    }

    /// Like [`is_source_of`](Self::is_source_of), for the whole `INFO` of a new connection. If that lacks the
    /// `run_id` that this process has, the connection may lead anywhere.
    pub(super) fn is_instance_of(&self, info: &ServerInfo, replication: Option<&ReplicationInfo>) -> bool {
        info.get_text("run_id").unwrap_or_default() == self.run_id && self.is_source_of(info, replication)
    }

    pub(super) fn observe_memory(&mut self, now: Timestamp, info: &ServerInfo) {
        if let Some(eviction) = &mut self.eviction {
            eviction.observe(now, info);
        }
    }

    pub(super) fn observe_replication(&mut self, sent_at: Timestamp, now: Timestamp, info: &ReplicationInfo) {
        self.replication_id.clone_from(&info.replication_id);
        self.replicas.observe(now, info);
        let is_authoritative = self.check_authority(now).is_ok();
        if is_authoritative {
            self.last_authoritative_at = now;
        }
        self.required_offset.observe(now, info.offset, is_authoritative);

        // If a replica outside the set is promoted, the recovery period outlasts the keys that it kept.
        let replica_count = match self.replicas.get_in_sync_count() {
            in_sync_count @ 1.. if is_authoritative => in_sync_count,
            _ => self.replicas.get_expected_count(),
        };
        self.release_log.observe(sent_at, info, replica_count);
    }

    /// A `WAIT` timed out with `ack_count` acknowledgements, when the primary was at `offset`.
    pub(super) fn record_wait_timeout(&mut self, now: Timestamp, ack_count: usize, offset: u64) {
        self.replicas.shrink_to(now, ack_count, offset);
    }

    pub(super) fn set_wait_support(&mut self, has_wait: bool) {
        self.has_wait = has_wait;
    }

    pub(super) fn set_listed_replica_count(&mut self, count: usize) {
        self.replicas.set_listed_count(count);
    }

    /// `None` means that a failover may be under way.
    pub(super) fn set_confirmation(&mut self, confirmation: Option<Confirmation>) {
        match confirmation {
            Some(confirmation) => self.replicas.confirm(confirmation),
            None => self.replicas.revoke_confirmation(),
        }
    }

    pub(super) fn get_first_seen_time(&self) -> Timestamp {
        self.first_seen_at
    }

    pub(super) fn is_replicated(&self) -> bool {
        self.replicas.get_expected_count() > 0
    }

    pub(super) fn needs_confirmation(&self) -> bool {
        self.replica_ack == ReplicaAck::Auto && self.replicas.is_reduced()
    }

    /// Whether writes must be followed by `INFO replication`.
    pub(super) fn tracks_offsets(&self) -> bool {
        self.replica_ack != ReplicaAck::Off && self.is_replicated()
    }

    /// Whether acquires must be followed by `INFO stats`.
    pub(super) fn tracks_eviction(&self) -> bool {
        self.eviction.as_ref().is_some_and(Eviction::is_possible)
    }

    pub(super) fn get_required_ack_count(&self) -> usize {
        match self.replica_ack {
            ReplicaAck::Auto if self.has_wait => self.replicas.get_in_sync_count(),
            ReplicaAck::Auto | ReplicaAck::Off => 0,
            ReplicaAck::AtLeast(count) => count as usize,
        }
    }

    pub(super) fn get_replica_wait(&self, has_renewal: bool) -> Option<ReplicaWait> {
        let replica_count = self.get_required_ack_count();
        let mut timeout = self.replica_timeout;
        if self.replica_ack == ReplicaAck::Auto && (has_renewal || self.replicas.has_unproven_replica()) {
            timeout = timeout.min(SHORT_WAIT_TIMEOUT);
        }
        (replica_count > 0).then_some(ReplicaWait { replica_count, timeout })
    }

    /// Checks that a new holder with this `lease` cannot overlap with one whose lock was lost.
    pub(super) fn check_grant(&self, now: Timestamp, lease: Duration) -> Result<(), Refusal> {
        self.recovery.check_grant(now, lease, self.max_recovery_period)?;
        if let Some(eviction) = &self.eviction {
            eviction.check_grant(now, lease.min(self.max_recovery_period))?;
        }
        self.check_authority(now)
    }

    /// Checks that writes with `ack_count` acknowledgements count, and records that holders rely on them.
    /// `info` was requested after them.
    pub(super) fn commit_writes(
        &mut self,
        now: Timestamp,
        ack_count: usize,
        info: Option<&ReplicationInfo>,
    ) -> Result<(), Refusal> {
        let required_count = self.get_required_ack_count();
        if ack_count < required_count {
            return Err(Refusal::TooFewAcks { ack_count, required_count });
        }
        self.check_authority(now)?;
        self.last_authoritative_at = now;
        self.required_offset.record_write(info.map(|info| {
            let slowest_offset =
                required_count.checked_sub(1).and_then(|index| info.replica_offsets.get(index));
            slowest_offset.copied().unwrap_or(info.offset)
        }));
        Ok(())
    }

    pub(super) fn log_release(&mut self, now: Timestamp, release: LoggedRelease) {
        self.release_log.push(now, release);
    }

    /// Returns when the start delay is known to end, or `None` before the marker's final read.
    pub(super) fn get_start_deadline(&self) -> Option<Timestamp> {
        let deadline = self.eviction.as_ref().map_or(Timestamp::MIN, Eviction::get_start_deadline);
        self.recovery.is_started().then_some(deadline)
    }

    pub(super) fn get_marker_deadline(&self) -> Timestamp {
        self.recovery.get_marker_deadline()
    }

    pub(super) fn make_marker_update(&self) -> MarkerUpdate {
        let previous_id = self.promotion.as_ref().map_or("", |promotion| &promotion.replication_id);
        self.recovery.make_marker_update(format!("{}/{previous_id}", self.run_id), self.max_recovery_period)
    }

    pub(super) fn apply_marker(&mut self, sent_at: Timestamp, update: &MarkerUpdate, marker: Marker) {
        self.recovery.apply_marker(sent_at, update, marker);
    }

    /// The server refused a marker update with the temporary error `cause`.
    pub(super) fn postpone_start(&mut self, now: Timestamp, cause: String) {
        self.recovery.postpone_start(now, cause);
    }

    pub(super) fn reset_marker(&mut self) {
        self.recovery.reset_marker();
    }

    /// Records that other clients may rely on writes that this one has not seen.
    pub(super) fn record_unseen_writes(&mut self) {
        self.required_offset.record_write(None);
    }

    /// Begins a recovery period unless this primary has every write of its predecessor that counted.
    pub(super) fn inherit_history(&mut self, history: &History) {
        let has_required_writes =
            self.promotion.as_ref().zip(history.required.as_ref()).is_some_and(|(received, required)| {
                received.replication_id == required.replication_id && received.offset >= required.offset
            });
        if !has_required_writes {
            // Without `INFO` its start is unknown, so its predecessor may have served until it was first seen.
            let min_time = if self.run_id.is_empty() { self.first_seen_at } else { Timestamp::MIN };
            self.recovery.record_loss(history.last_authoritative_at.max(min_time));
        } else if let Some(fault_at) = history.fault_at
            && history.last_authoritative_at - fault_at < self.max_recovery_period
        {
            self.recovery.inherit_fault(fault_at);
        }
    }

    pub(super) fn into_history(self) -> (History, impl Iterator<Item = LoggedRelease>) {
        let replication_id = self.replication_id;
        let history = History {
            required: self.required_offset.get().map(|offset| Promotion { replication_id, offset }),
            last_authoritative_at: self.last_authoritative_at,
            fault_at: self.recovery.get_fault_time(),
        };
        (history, self.release_log.into_releases())
    }

    fn check_authority(&self, now: Timestamp) -> Result<(), Refusal> {
        if self.replica_ack != ReplicaAck::Auto || self.replicas.is_authoritative(now) {
            return Ok(());
        }
        Err(Refusal::Unconfirmed {
            in_sync_count: self.replicas.get_in_sync_count(),
            expected_count: self.replicas.get_expected_count(),
        })
    }
}
