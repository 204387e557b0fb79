//! The commands on one lock, and their replies.

use std::collections::HashSet;
use std::sync::Arc;
use std::time::Duration;

use super::{
    Announcement, CommandError, Contention, ElectionOperation, LeaderStatus, LockKind, LockRecords, Owner,
    QueuePosition, QueueUpdate, RecordsUpdate,
};

/// A key expires this long after the TTL in a [`Reply::Busy`], which Redis truncates to milliseconds.
pub(crate) const EXPIRY_MARGIN: Duration = Duration::from_millis(1);

#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) struct Command {
    pub(crate) operation: Operation,
    pub(crate) kind: LockKind,
    pub(crate) owner: Owner,
    pub(crate) payload: Option<Arc<Payload>>,
}

/// The data that a command stores.
#[derive(Debug, PartialEq, Eq)]
pub(crate) enum Payload {
    /// For [`ElectionOperation::Announce`].
    Announcement(Announcement),
    /// For [`Operation::WriteRecords`].
    Records(RecordsUpdate),
}

/// Each operation is idempotent.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Operation {
    Acquire {
        ttl: Duration,
        /// The request's lease, which is how long it waits after the server may have lost locks.
        lease: Duration,
        fenced: bool,
        /// Whether a success marker refuses it, with [`Reply::AlreadyDone`].
        once: bool,
        /// If the lock is busy, the store keeps a waiter entry for this long.
        waiter_ttl: Option<Duration>,
        contention: Contention,
        /// For how long the lock is reserved for this client once it is first in the client queue.
        claim_timeout_ms: u32,
    },
    Renew {
        ttl: Duration,
        count: Option<u32>,
    },
    /// Checks, without writing, that the owner still holds the lock. It also makes the backend
    /// report the key's next change as an [`Invalidation`].
    Verify,
    /// The last renewal, which leaves the lock to expire when `min_hold` has passed.
    Retain {
        ttl: Duration,
        contention: Contention,
        update: QueueUpdate,
    },
    /// Turns the owner's write hold into a read hold of `ttl`, and wakes the waiting readers. If the
    /// owner is a reader already, it renews that hold. The command's kind is [`LockKind::Write`].
    Downgrade {
        ttl: Duration,
    },
    /// Removes whatever the owner has: a hold or a waiter entry.
    Release {
        contention: Contention,
        update: QueueUpdate,
    },
    /// Releases the owner's hold and, in the same step, stores the success marker of `once` for `ttl`.
    /// The marker is stored even if the hold was lost, because the body has had its effect.
    Complete {
        ttl: Duration,
    },
    Inspect,
    Election(ElectionOperation),
    /// Stores the command's [`RecordsUpdate`] for `ttl`. A `ttl` of zero removes the client's records.
    WriteRecords {
        ttl: Duration,
    },
    ReadRecords,
}

impl Operation {
    /// A release that ignores the client queue, and so wakes every waiter.
    pub(crate) const RELEASE: Self =
        Self::Release { contention: Contention::None, update: QueueUpdate::NONE };
}

impl Command {
    /// Whether the command reads and writes the client queue.
    pub(crate) fn uses_client_queue(&self) -> bool {
        self.kind.has_client_queue() && self.get_contention() == Contention::Known
    }

    pub(crate) fn get_contention(&self) -> Contention {
        match self.operation {
            Operation::Acquire { contention, .. }
            | Operation::Retain { contention, .. }
            | Operation::Release { contention, .. } => contention,
            _ => Contention::None,
        }
    }
}

#[derive(Clone, Debug)]
pub(crate) enum Reply {
    Ok,
    Fenced(u64),
    /// Released, and the channel may have subscribers.
    Released(SubscriberCount),
    /// Refused, with the time after which the lock may be free without a notification.
    Busy(Option<Duration>),
    /// Refused by a success marker, with its remaining TTL.
    AlreadyDone(Option<Duration>),
    /// Refused, and the client is in the client queue.
    Queued(QueuePosition),
    /// The owner holds nothing.
    NotHeld,
    Status(Box<LockStatus>),
    Leader(Box<LeaderStatus>),
    Records(Box<LockRecords>),
    Failed(CommandError),
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum SubscriberCount {
    Count(u32),
    /// From a release that used the client queue: the clients that use it too, and those that do not.
    ByProtocol {
        queueing: u32,
        foreign: u32,
    },
    /// This user may not publish.
    Unknown,
}

/// The reply to `Inspect` for a held lock.
#[derive(Clone, Debug)]
pub(crate) struct LockStatus {
    pub(crate) kind: LockKind,
    pub(crate) time_left: Option<Duration>,
    /// The field or the permit of each holder, and its hold count.
    pub(crate) holders: Vec<(Vec<u8>, u32)>,
    /// Those of `holders` that only `min_hold` keeps.
    pub(crate) retained_fields: HashSet<Vec<u8>>,
    /// The owners in the fair queue, and then the members of the client queues.
    pub(crate) queued_owners: Vec<Vec<u8>>,
}

/// Notifies holders that their locks may have been lost.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) enum Invalidation {
    /// This Redis key was modified or deleted after a [`Verify`](Operation::Verify) had read it.
    Key(String),
    /// Any key may have changed unreported: a flush, a broken connection or another primary.
    All,
}
