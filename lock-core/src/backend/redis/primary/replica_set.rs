//! How many replicas are in sync, and whether writes count while others are not.
//!
//! A primary whose replica was promoted looks like one whose replica died. So while the in-sync set is
//! reduced, a write counts only under a recent [`Confirmation`] that this is still the primary.

use std::time::Duration;

use crate::backend::redis::server_info::ReplicationInfo;
use crate::time::Timestamp;

pub(super) const CONFIRMATION_VALIDITY: Duration = Duration::from_secs(2);
/// How long a failover can be unknown to the sentinels that do not lead it.
const FAILOVER_PROPAGATION_DELAY: Duration = Duration::from_millis(1500);
/// A replica is in sync if it reaches the primary's offset within this time. It reports once a second.
const CHECKPOINT_INTERVAL: Duration = Duration::from_millis(1500);
/// After two removals this close together, no replica joins for as long again. Otherwise one that is
/// always slightly too slow would stall grants continually.
const REJOIN_BACKOFF: Duration = Duration::from_secs(5);
/// A replica that is absent for this long counts as decommissioned, unless the topology lists it.
const ABSENT_REPLICA_TIMEOUT: Duration = Duration::from_mins(10);

/// Evidence from outside a primary that it has not been replaced.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(in crate::backend::redis) struct Confirmation {
    pub(in crate::backend::redis) requested_at: Timestamp,
    /// False if a sentinel that did not reply could be leading a failover.
    pub(in crate::backend::redis) is_conclusive: bool,
}

/// The primary's offset at one time.
#[derive(Clone, Copy)]
pub(super) struct Checkpoint {
    pub(super) time: Timestamp,
    pub(super) offset: u64,
}

/// Replicas are counted, not identified: `WAIT` counts too, and addresses need not be unique.
pub(super) struct ReplicaSet {
    in_sync_count: usize,
    connected_count: usize,
    /// The highest `in_sync_count`, until [`ABSENT_REPLICA_TIMEOUT`].
    former_count: usize,
    /// How many replicas the sentinels or the cluster list.
    listed_count: usize,
    /// Whether an in-sync replica has acknowledged nothing yet, and so may be loading.
    has_unproven_replica: bool,
    checkpoint: Checkpoint,
    reduced_at: Timestamp,
    last_removal_at: Timestamp,
    rejoin_at: Timestamp,
    confirmed_until: Timestamp,
}

impl ReplicaSet {
    pub(super) fn new(now: Timestamp, info: &ReplicationInfo, listed_count: usize) -> Self {
        // A replica that is loading its snapshot is online at offset 0.
        let in_sync_count = count_replicas_at(info, info.offset.min(1));
        Self {
            in_sync_count,
            connected_count: info.connected_count,
            former_count: in_sync_count.max(info.has_backlog.into()),
            listed_count,
            has_unproven_replica: info.offset == 0,
            checkpoint: Checkpoint { time: now, offset: info.offset },
            reduced_at: now,
            last_removal_at: Timestamp::MIN,
            rejoin_at: Timestamp::MIN,
            confirmed_until: Timestamp::MIN,
        }
    }

    pub(super) fn get_in_sync_count(&self) -> usize {
        self.in_sync_count
    }

    pub(super) fn get_expected_count(&self) -> usize {
        self.connected_count.max(self.former_count).max(self.listed_count)
    }

    pub(super) fn has_unproven_replica(&self) -> bool {
        self.has_unproven_replica
    }

    pub(super) fn is_reduced(&self) -> bool {
        self.in_sync_count < self.get_expected_count()
    }

    /// Whether acknowledgement by the in-sync replicas is enough for a write to count.
    pub(super) fn is_authoritative(&self, now: Timestamp) -> bool {
        !self.is_reduced() || now < self.confirmed_until
    }

    pub(super) fn set_listed_count(&mut self, count: usize) {
        self.listed_count = count;
    }

    pub(super) fn observe(&mut self, now: Timestamp, info: &ReplicationInfo) {
        if info.connected_count < self.connected_count {
            self.require_new_confirmation(now);
        }
        self.connected_count = info.connected_count;
        self.shrink_to(now, info.replica_offsets.len(), info.offset);

        let caught_up_count = count_replicas_at(info, self.checkpoint.offset.max(info.offset.min(1)));
        if now >= self.rejoin_at {
            self.in_sync_count = self.in_sync_count.max(caught_up_count);
        }
        if now - self.checkpoint.time >= CHECKPOINT_INTERVAL {
            self.shrink_to(now, count_replicas_at(info, self.checkpoint.offset), info.offset);
            self.checkpoint = Checkpoint { time: now, offset: info.offset };
        }

        self.has_unproven_replica = count_replicas_at(info, 1) < self.in_sync_count;
        if now - self.reduced_at >= ABSENT_REPLICA_TIMEOUT {
            self.former_count = 0;
        }
        self.former_count = self.former_count.max(self.in_sync_count);
    }

    /// Removes all but `count` replicas. They rejoin no earlier than at the primary's `offset`.
    pub(super) fn shrink_to(&mut self, now: Timestamp, count: usize, offset: u64) {
        if count >= self.in_sync_count {
            return;
        }
        if now - self.last_removal_at < REJOIN_BACKOFF {
            self.rejoin_at = now + REJOIN_BACKOFF;
        }
        self.in_sync_count = count;
        self.last_removal_at = now;
        self.checkpoint = Checkpoint { time: now, offset };
        self.require_new_confirmation(now);
    }

    pub(super) fn confirm(&mut self, confirmation: Confirmation) {
        let delay = if confirmation.is_conclusive { Duration::ZERO } else { FAILOVER_PROPAGATION_DELAY };
        if confirmation.requested_at >= self.reduced_at + delay {
            self.confirmed_until =
                self.confirmed_until.max(confirmation.requested_at + CONFIRMATION_VALIDITY);
        }
    }

    pub(super) fn revoke_confirmation(&mut self) {
        self.confirmed_until = Timestamp::MIN;
    }

    fn require_new_confirmation(&mut self, now: Timestamp) {
        self.reduced_at = now;
        self.revoke_confirmation();
    }
}

fn count_replicas_at(info: &ReplicationInfo, min_offset: u64) -> usize {
    info.replica_offsets.partition_point(|&offset| offset >= min_offset)
}
