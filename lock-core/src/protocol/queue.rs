//! The client queue, in which a lock's waiting clients take turns. `lua/queue.lua` specifies it.

use std::time::Duration;

use super::{Key, LockKind};

/// What a client knows about other clients that use a key.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Contention {
    /// The command ignores the client queue. For a plain lock, the backend may use native commands.
    None,
    /// The command uses the client queue.
    Known,
    /// The command continues this client's time slice: a release publishes nothing, and a reader
    /// ignores a writer's intent.
    WithinSlice,
}

/// How a release or a retention with [`Contention::Known`] changes the client queue.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct QueueUpdate {
    /// Removes this client's entry and its reservation.
    pub(crate) leaves_queue: bool,
    pub(crate) pause: Option<Pause>,
}

impl QueueUpdate {
    pub(crate) const NONE: Self = Self { leaves_queue: false, pause: None };
}

/// A period in which the queue serves nobody, so that foreign clients can take the lock.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Pause {
    pub(crate) duration_ms: u32,
    /// If `false`, the pause applies only while a foreign client subscribes.
    pub(crate) is_unconditional: bool,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct QueuePosition {
    /// As in a busy reply.
    pub(crate) time_left: Option<Duration>,
    /// The number of clients ahead, up to a limit.
    pub(crate) index: u16,
    /// Whether this acquire added the entry.
    pub(crate) is_new: bool,
}

/// The Redis keys of a client queue.
#[derive(Clone, Copy, Debug)]
pub(crate) enum QueueKey {
    Clients,
    Entries,
    Pause,
}

impl QueueKey {
    pub(crate) fn format_key(self, kind: LockKind, key: &Key) -> String {
        let role = match self {
            Self::Clients => "_clients:",
            Self::Entries => "_entries:",
            Self::Pause => "_pause:",
        };
        key.make_unique_auxiliary_key(&[kind.get_policy().queue_prefix, role].concat())
    }
}
