//! Everything that Redis stores for one lock name.

use std::collections::{BTreeMap, VecDeque};
use std::sync::Arc;

use super::DeadlineSet;
use super::queue::ClientQueue;
use crate::protocol::Announcement;
use crate::time::Timestamp;

/// The lock's own key holds `hash` or `semaphore`, never both. The other fields are auxiliary keys.
#[derive(Clone, Debug, Default)]
pub(super) struct Record {
    pub(super) hash: Option<LockHash>,
    pub(super) semaphore: Option<Semaphore>,
    /// The key that each reader has for its own lease.
    pub(super) reader_leases: DeadlineSet,
    pub(super) writer_intent: Option<WriterIntent>,
    pub(super) fair_queue: Option<FairQueue>,
    pub(super) leader: Option<Box<LeaderRecord>>,
    /// By the prefix of their keys.
    pub(super) client_queues: BTreeMap<&'static str, ClientQueue>,
}

/// A plain, fair or read-write lock. It has at least one holder.
#[derive(Clone, Debug)]
pub(super) struct LockHash {
    /// `None` for a plain or fair lock.
    pub(super) mode: Option<Mode>,
    /// By hash field, which is the owner, with `:write` appended for a writer.
    pub(super) hold_counts: BTreeMap<Arc<str>, u32>,
    pub(super) expires_at: Timestamp,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Mode {
    Read,
    Write,
}

/// It expires with its latest permit. Earlier permits stay until a command reclaims them.
#[derive(Clone, Debug, Default)]
pub(super) struct Semaphore {
    /// The highest limit that any holder has asked for.
    pub(super) total_permits: u32,
    pub(super) permits: DeadlineSet,
}

/// A waiting writer, which keeps new readers out.
#[derive(Clone, Debug)]
pub(super) struct WriterIntent {
    pub(super) owner: Arc<str>,
    pub(super) expires_at: Timestamp,
}

/// The waiters of a fair lock. One whose deadline has passed stays until it is first in `waiters`.
#[derive(Clone, Debug)]
pub(super) struct FairQueue {
    pub(super) waiters: VecDeque<Arc<str>>,
    pub(super) heartbeat_deadlines: DeadlineSet,
    pub(super) expires_at: Timestamp,
}

/// What the leader of an election has published.
#[derive(Clone, Debug)]
pub(super) struct LeaderRecord {
    pub(super) owner: Arc<str>,
    pub(super) announcement: Arc<Announcement>,
    pub(super) expires_at: Timestamp,
}

impl Record {
    /// Returns `None` if the record is empty, because everything in it expires.
    pub(super) fn get_next_expiry(&self) -> Option<Timestamp> {
        let expiries = [
            self.get_lock_expiry(),
            self.reader_leases.get_earliest(),
            self.leader.as_ref().map(|leader| leader.expires_at),
            self.writer_intent.as_ref().map(|intent| intent.expires_at),
            self.fair_queue.as_ref().map(|queue| queue.expires_at),
            self.client_queues.values().filter_map(ClientQueue::get_next_expiry).min(),
        ];
        expiries.into_iter().flatten().min()
    }

    /// Returns when the lock's own key expires, or `None` if it does not exist.
    pub(super) fn get_lock_expiry(&self) -> Option<Timestamp> {
        match &self.hash {
            Some(hash) => Some(hash.expires_at),
            None => self.semaphore.as_ref()?.permits.get_latest(),
        }
    }

    /// Returns whether the lock's own key expired.
    pub(super) fn remove_expired(&mut self, now: Timestamp) -> bool {
        self.reader_leases.remove_expired(now);
        self.leader.take_if(|leader| leader.expires_at <= now);
        self.writer_intent.take_if(|intent| intent.expires_at <= now);
        self.fair_queue.take_if(|queue| queue.expires_at <= now);
        for queue in self.client_queues.values_mut() {
            queue.remove_expired(now);
        }
        let is_expired = self.get_lock_expiry().is_some_and(|expiry| expiry <= now);
        if is_expired {
            self.hash = None;
            self.semaphore = None;
        }
        is_expired
    }
}
