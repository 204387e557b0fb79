//! The lock kinds, and the descriptor of each that the state machine reads.

use std::time::Duration;

use super::Key;

/// A Redisson reader's watchdog sets the shared TTL to 30 s, even if that shortens it.
const REDISSON_READER_TTL: Duration = Duration::from_secs(30);
/// A writer that crashes while it waits keeps readers out for no longer than this.
const MAX_WRITER_INTENT_TTL: Duration = Duration::from_secs(3);
/// The TTL of any other entry in a client queue.
const QUEUE_ENTRY_TTL: Duration = Duration::from_secs(6);

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum LockKind {
    Plain,
    Read,
    Write,
    Fair,
    Permits(u32),
}

/// Everything that the state machine knows about a lock kind.
#[derive(Clone, Copy, Debug)]
pub(crate) struct KindPolicy {
    pub(crate) concurrency: Concurrency,
    pub(crate) wait_protocol: WaitProtocol,
    pub(crate) channel_prefix: &'static str,
    /// Starts the keys of the client queue. Kinds that share a channel share a queue.
    pub(crate) queue_prefix: &'static str,
    /// Ends a client's id in that queue. Requests have positive numbers, and two queues that reserve in the
    /// same hash have different ones.
    pub(crate) queue_member_number: i8,
    /// Whether owners appear in keys other than the lock's own.
    pub(crate) has_auxiliary_keys: bool,
    /// Whether one hold in the store can serve several local requests in sequence.
    pub(crate) supports_local_handoff: bool,
    /// The longest time that a holder can rely on one grant or renewal.
    pub(crate) max_effective_lease: Duration,
    /// The shared kind that a hold can become with no gap.
    pub(crate) downgraded_kind: Option<LockKind>,
    /// For error messages.
    pub(crate) description: &'static str,
}

/// How many owners can hold a lock at once.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Concurrency {
    Exclusive,
    Shared,
    Limited(u32),
}

/// What a blocking request does after a busy reply.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum WaitProtocol {
    /// It subscribes to the lock's channel, and its client joins the client queue.
    SharedChannel,
    /// The same, but it leaves an entry that keeps new readers out.
    WriterIntent,
    /// The request itself joins Redisson's queue, and subscribes to a channel of its own.
    ServerQueue,
}

impl LockKind {
    #[inline]
    pub(crate) fn get_policy(self) -> KindPolicy {
        match self {
            Self::Plain => KindPolicy {
                concurrency: Concurrency::Exclusive,
                wait_protocol: WaitProtocol::SharedChannel,
                channel_prefix: "redisson_lock__channel:",
                queue_prefix: "redission_lock",
                queue_member_number: 0,
                has_auxiliary_keys: false,
                supports_local_handoff: true,
                max_effective_lease: Duration::MAX,
                downgraded_kind: None,
                description: "a plain lock",
            },
            Self::Fair => KindPolicy {
                concurrency: Concurrency::Exclusive,
                wait_protocol: WaitProtocol::ServerQueue,
                channel_prefix: "redisson_lock__channel:",
                queue_prefix: "redission_lock",
                queue_member_number: 0,
                has_auxiliary_keys: true,
                supports_local_handoff: false,
                max_effective_lease: Duration::MAX,
                downgraded_kind: None,
                description: "a fair lock",
            },
            Self::Read => KindPolicy {
                concurrency: Concurrency::Shared,
                wait_protocol: WaitProtocol::SharedChannel,
                channel_prefix: "redisson_rwlock:",
                queue_prefix: "redission_rwlock",
                queue_member_number: -1,
                has_auxiliary_keys: true,
                supports_local_handoff: false,
                max_effective_lease: REDISSON_READER_TTL,
                downgraded_kind: None,
                description: "a read lock",
            },
            Self::Write => KindPolicy {
                concurrency: Concurrency::Exclusive,
                wait_protocol: WaitProtocol::WriterIntent,
                channel_prefix: "redisson_rwlock:",
                queue_prefix: "redission_rwlock",
                queue_member_number: -1,
                has_auxiliary_keys: true,
                supports_local_handoff: true,
                max_effective_lease: Duration::MAX,
                downgraded_kind: Some(Self::Read),
                description: "a write lock",
            },
            Self::Permits(limit) => KindPolicy {
                concurrency: Concurrency::Limited(limit),
                wait_protocol: WaitProtocol::SharedChannel,
                channel_prefix: "redisson_sc:",
                queue_prefix: "redission_permits",
                queue_member_number: 0,
                has_auxiliary_keys: true,
                supports_local_handoff: true,
                max_effective_lease: Duration::MAX,
                downgraded_kind: None,
                description: "a permit",
            },
        }
    }

    /// Whether several owners may hold at once.
    pub(crate) fn is_shared(self) -> bool {
        self.get_policy().concurrency != Concurrency::Exclusive
    }

    pub(crate) fn has_client_queue(self) -> bool {
        self.get_policy().wait_protocol != WaitProtocol::ServerQueue
    }

    /// Returns the number that distinguishes the kinds in one client queue.
    pub(crate) fn get_queue_option(self) -> u32 {
        match self {
            Self::Plain | Self::Fair | Self::Read => 0,
            Self::Write => 1,
            Self::Permits(limit) => limit,
        }
    }

    /// Returns the channel for the announcements of the client queue.
    pub(crate) fn format_queue_channel(self, key: &Key) -> String {
        key.make_auxiliary_key(self.get_policy().channel_prefix, ":redission_queue")
    }

    pub(crate) fn get_description(self) -> &'static str {
        self.get_policy().description
    }

    /// Returns the channel for release messages. A waiter in the store's queue appends its owner id.
    pub(crate) fn format_channel(self, key: &Key) -> String {
        key.make_auxiliary_key(self.get_policy().channel_prefix, "")
    }
}

/// The options of a request that concern the store. Times are whole milliseconds, as in Redis.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct LockParams {
    pub(crate) kind: LockKind,
    pub(crate) fenced: bool,
    pub(crate) lease_ms: u32,
    pub(crate) min_hold_ms: u32,
    /// The TTL of the success marker, or 0 without `once`.
    pub(crate) once_ms: u32,
}

impl LockParams {
    pub(crate) fn get_lease(self) -> Duration {
        Duration::from_millis(self.lease_ms.into())
    }

    pub(crate) fn get_min_hold(self) -> Duration {
        Duration::from_millis(self.min_hold_ms.into())
    }

    pub(crate) fn get_once(self) -> Option<Duration> {
        (self.once_ms > 0).then(|| Duration::from_millis(self.once_ms.into()))
    }

    /// Returns `min_hold` if this is a rate limit, which is `permits` with `min_hold`.
    pub(crate) fn get_rate_period(self) -> Option<Duration> {
        (self.min_hold_ms > 0 && matches!(self.kind, LockKind::Permits(_))).then(|| self.get_min_hold())
    }

    /// Returns for how long a holder can rely on one grant or renewal.
    pub(crate) fn get_effective_lease(self) -> Duration {
        self.get_lease().min(self.kind.get_policy().max_effective_lease)
    }

    /// Returns the TTL of the entry that a blocking request leaves in the store when it is refused.
    pub(crate) fn get_waiter_ttl(self) -> Option<Duration> {
        match self.kind.get_policy().wait_protocol {
            WaitProtocol::SharedChannel => None,
            WaitProtocol::WriterIntent => Some(self.get_lease().min(MAX_WRITER_INTENT_TTL)),
            WaitProtocol::ServerQueue => Some(self.get_lease()),
        }
    }

    /// Returns the TTL of the entry that a blocking request keeps in a queue, for itself or for its client.
    pub(crate) fn get_queue_entry_ttl(self) -> Duration {
        self.get_waiter_ttl().unwrap_or(QUEUE_ENTRY_TTL)
    }

    /// Returns the parameters after a downgrade, or `None` if this kind has none.
    pub(crate) fn get_downgraded(self) -> Option<Self> {
        self.kind.get_policy().downgraded_kind.map(|kind| Self { kind, ..self })
    }

    /// Each fencing token, each `min_hold` and each check of a success marker needs a command of its own.
    pub(crate) fn supports_local_handoff(self) -> bool {
        self.kind.get_policy().supports_local_handoff
            && !self.fenced
            && self.min_hold_ms == 0
            && self.once_ms == 0
    }
}
