//! A command with its routing and deadline.

use std::num::NonZeroU64;
use std::sync::Arc;

use super::{Command, Key};
use crate::time::Timestamp;

#[derive(Clone, Debug)]
pub(crate) struct Envelope {
    pub(crate) key: Arc<Key>,
    pub(crate) command: Command,
    pub(crate) reply_to: ReplyTo,
    /// No later than when the store executes it.
    pub(crate) issued_at: Timestamp,
    /// If it is still unsent by then, the backend fails it.
    pub(crate) send_deadline: Timestamp,
    pub(crate) traffic_class: TrafficClass,
    pub(crate) io_runtime: IoRuntime,
    /// Whether the backend should also report when it has written the command, if it can tell.
    pub(crate) reports_write: bool,
}

/// The destination of a reply.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum ReplyTo {
    /// `attempt` distinguishes the commands of one request.
    Request {
        id: RequestId,
        attempt: u32,
    },
    /// An administrative command of the driver, by its index.
    Admin(usize),
    Discard,
}

/// Ids sort in order of submission, and are never reused.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct RequestId {
    pub(crate) sequence_number: u64,
    /// Unique among the live requests of a client, and dense.
    pub(crate) index: u32,
}

/// Traffic that has a connection of its own.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum TrafficClass {
    /// Acquires, and releases that must stay ahead of one.
    Acquire,
    /// Never queued behind acquires. This connection also receives invalidations.
    Renewal,
    /// Never queued behind a WAIT. Where there is none, it shares the connection of the acquires.
    NoReplicaWait,
}

/// Identifies an async runtime.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct ExecutorId(pub(crate) NonZeroU64);

/// Which runtime does a command's I/O.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum IoRuntime {
    /// The runtime of the thread that sends the command, which saves two thread switches.
    Caller,
    Background,
}
