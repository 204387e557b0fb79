//! What the next primary must have received, and which releases it may lack.

use std::collections::VecDeque;
use std::sync::Arc;
use std::time::Duration;

use super::replica_set::Checkpoint;
use crate::backend::redis::server_info::ReplicationInfo;
use crate::protocol::{Command, Key};
use crate::time::Timestamp;

/// Other clients may rely on writes that are this old, since they drop a stalled replica a little later.
const FOREIGN_WRITE_DELAY: Duration = Duration::from_millis(100);
/// Bounds the memory that a stalled replica costs. A release that is not repeated ends with its lease.
const MAX_LOGGED_RELEASES: usize = 65_536;

/// The replication offset up to which holders rely on a primary's writes.
pub(super) struct RequiredOffset {
    offset: u64,
    /// Whether a write has counted since the last `INFO`, at an unknown offset.
    has_untracked_write: bool,
    sample: Checkpoint,
}

impl RequiredOffset {
    pub(super) fn new(now: Timestamp, offset: u64) -> Self {
        Self { offset: 0, has_untracked_write: false, sample: Checkpoint { time: now, offset } }
    }

    /// Returns `None` if no offset is known to be enough.
    pub(super) fn get(&self) -> Option<u64> {
        (!self.has_untracked_write).then_some(self.offset)
    }

    /// Records that a write of this client counted, at `offset` or earlier.
    pub(super) fn record_write(&mut self, offset: Option<u64>) {
        match offset {
            Some(offset) => self.offset = self.offset.max(offset),
            None => self.has_untracked_write = true,
        }
    }

    /// Writes that a primary accepts while it is not authoritative count for no client.
    pub(super) fn observe(&mut self, now: Timestamp, offset: u64, is_authoritative: bool) {
        if std::mem::take(&mut self.has_untracked_write) {
            self.record_write(Some(offset));
        }
        if now - self.sample.time >= FOREIGN_WRITE_DELAY {
            if is_authoritative {
                self.record_write(Some(self.sample.offset));
            }
            self.sample = Checkpoint { time: now, offset };
        }
    }
}

pub(in crate::backend::redis) struct LoggedRelease {
    pub(in crate::backend::redis) key: Arc<Key>,
    pub(in crate::backend::redis) command: Command,
}

/// Completed releases that some replica may lack. Nothing waits for their replication.
#[derive(Default)]
pub(super) struct ReleaseLog {
    /// In order of completion.
    entries: VecDeque<(Timestamp, LoggedRelease)>,
    /// Every release that completed before its time is at or below its offset.
    checkpoint: Option<Checkpoint>,
}

impl ReleaseLog {
    pub(super) fn push(&mut self, now: Timestamp, release: LoggedRelease) {
        if self.entries.len() == MAX_LOGGED_RELEASES {
            self.entries.pop_front();
        }
        self.entries.push_back((now, release));
    }

    /// Discards the releases that all `replica_count` replicas have.
    pub(super) fn observe(&mut self, sent_at: Timestamp, info: &ReplicationInfo, replica_count: usize) {
        if let Some(checkpoint) = self.checkpoint {
            let has_checkpoint = |offset: &&u64| **offset >= checkpoint.offset;
            if info.replica_offsets.iter().filter(has_checkpoint).count() < replica_count {
                return;
            }
            let replicated_count = self.entries.partition_point(|(time, _)| *time < checkpoint.time);
            self.entries.drain(..replicated_count);
            self.entries.shrink_to(2 * self.entries.len().max(512));
        }
        self.checkpoint = Some(Checkpoint { time: sent_at, offset: info.offset });
    }

    pub(super) fn into_releases(self) -> impl Iterator<Item = LoggedRelease> {
        self.entries.into_iter().map(|(_, release)| release)
    }
}
