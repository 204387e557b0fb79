//! How a [`Service`](super::Service) differs from one Redis server.

use std::hash::{DefaultHasher, Hash, Hasher};

#[derive(Clone, Copy, Debug)]
pub struct Behaviour {
    pub shard_count: usize,
    pub routing: Routing,
    /// The error for a command whose keys have several hash tags. With `None` it is forwarded.
    pub cross_slot_error: Option<&'static str>,
    pub info_source: InfoSource,
    /// In upper case. Scripts can still call them.
    pub refused_commands: &'static [&'static str],
    /// The error for `refused_commands`.
    pub refusal_error: &'static str,
}

/// Which part of a key selects its shard.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Routing {
    HashTag,
    WholeKey,
}

/// What answers `INFO`.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum InfoSource {
    FirstShard,
    /// Another shard for each new connection.
    AnyShard,
    /// The proxy itself, with this text for every section.
    Proxy(&'static str),
}

impl Behaviour {
    /// Forwards everything to one server.
    pub const TRANSPARENT: Self = Self {
        shard_count: 1,
        routing: Routing::HashTag,
        cross_slot_error: None,
        info_source: InfoSource::FirstShard,
        refused_commands: &[],
        refusal_error: "ERR unknown command",
    };

    pub(super) fn get_shard_index(&self, key: &[u8]) -> usize {
        let mut hasher = DefaultHasher::new();
        match self.routing {
            Routing::HashTag => get_hash_tag(key).hash(&mut hasher),
            Routing::WholeKey => key.hash(&mut hasher),
        }
        hasher.finish() as usize % self.shard_count
    }
}

/// Returns the part of `key` that determines its slot in Redis Cluster.
pub(super) fn get_hash_tag(key: &[u8]) -> &[u8] {
    let tag = key.iter().position(|&byte| byte == b'{').and_then(|start| {
        let rest = &key[start + 1..];
        Some(&rest[..rest.iter().position(|&byte| byte == b'}')?])
    });
    tag.filter(|tag| !tag.is_empty()).unwrap_or(key)
}
