//! What a server can do. The first handshake of each epoch establishes it.

mod findings;
mod probe;

pub(super) use self::probe::probe_capabilities;

/// What one primary can do, as [`Client::get_capabilities`](crate::Client::get_capabilities) returns it.
///
/// The client finds this out by trying commands, and never goes by a version number.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Capabilities {
    /// Where keys are stored, which determines whether locks can share a script call.
    pub keyspace: Keyspace,
    /// What `INFO` describes. The client learns of replicas, restarts and eviction from it.
    pub info_scope: InfoScope,
    /// How a release wakes the waiters of other clients.
    pub pub_sub: PubSub,
    /// Whether `WAIT` exists. Without it, a grant does not wait for replicas.
    pub has_wait: bool,
    /// Whether `HELLO 3` succeeds. Without it, the client uses RESP2 on every connection.
    pub has_resp3: bool,
    /// Whether `CLIENT TRACKING` succeeds. Without it, a holder notices a deleted lock at its next renewal.
    pub has_tracking: bool,
}

/// How the keys behind one address are distributed.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Keyspace {
    /// One server process has all keys. Any locks can share a script call.
    Single,
    /// A node of the cluster in a `redis+cluster://` URL. The locks of one slot can share a script call.
    Cluster,
    /// A proxy routes keys to several servers, or refuses keys of several slots. Each lock has its own call.
    Sharded,
    /// The server does not let the client find out. It is treated as [`Sharded`](Self::Sharded).
    Unverified,
}

/// What the reply to `INFO` describes.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum InfoScope {
    /// Everything behind the address, as far as the client can tell.
    Complete,
    /// One of several servers behind a proxy. The client ignores it.
    OneShard,
    /// Nothing: the server or the ACL refuses the command.
    Refused,
}

/// The kind of pub/sub that a server has. An ACL may still deny the channels.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum PubSub {
    /// `PUBLISH` and `SUBSCRIBE`. On a cluster the client also uses the sharded commands, if they exist.
    Classic,
    /// Only `SPUBLISH` and `SSUBSCRIBE`.
    Sharded,
    /// Neither, so waiters poll.
    Unavailable,
}

/// The commands for one kind of channel.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) struct ChannelCommands {
    pub(super) publish: &'static str,
    pub(super) subscribe: &'static str,
}

pub(super) const CLASSIC_CHANNELS: ChannelCommands =
    ChannelCommands { publish: "PUBLISH", subscribe: "SUBSCRIBE" };
pub(super) const SHARDED_CHANNELS: ChannelCommands =
    ChannelCommands { publish: "SPUBLISH", subscribe: "SSUBSCRIBE" };

impl Capabilities {
    /// What is assumed until a probe shows otherwise. It permits no batching.
    pub(super) const UNPROBED: Self = Self {
        keyspace: Keyspace::Unverified,
        info_scope: InfoScope::Refused,
        pub_sub: PubSub::Classic,
        has_wait: true,
        has_resp3: true,
        has_tracking: true,
    };

    /// Whether one Redis command may name several locks, provided that they have one slot on a cluster.
    ///
    /// A proxy runs a script on the server of its first key. That is always a lock's own key, so a call for
    /// one lock finds its other keys there, even if the proxy ignores hash tags.
    pub(super) fn allows_batching(self) -> bool {
        matches!(self.keyspace, Keyspace::Single | Keyspace::Cluster)
    }

    pub(super) fn has_info(self) -> bool {
        self.info_scope == InfoScope::Complete
    }

    /// Lists the kinds of channel that carry a release message.
    pub(super) fn list_channel_kinds(self) -> &'static [ChannelCommands] {
        match (self.pub_sub, self.keyspace) {
            // Redisson's cluster clients use either kind.
            (PubSub::Classic, Keyspace::Cluster) => &[CLASSIC_CHANNELS, SHARDED_CHANNELS],
            (PubSub::Classic, _) => &[CLASSIC_CHANNELS],
            (PubSub::Sharded, _) => &[SHARDED_CHANNELS],
            (PubSub::Unavailable, _) => &[],
        }
    }
}
