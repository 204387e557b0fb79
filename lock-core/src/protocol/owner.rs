//! The owner of a hold: `<client uuid>@<host>/<process id>:<number>`.
//!
//! Redisson's is `<client uuid>:<thread id>`, and it never parses another client's.

use std::sync::Arc;

use super::LockKind;

/// A client's tag is this many bytes from the start of its owner ids.
const TAG_LENGTH: usize = 8;

#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) enum Owner {
    Local(u64),
    /// As found in Redis. The id of a Redisson permit is not text.
    Raw(Arc<[u8]>),
}

/// Identifies one client among all others.
#[derive(Debug)]
pub(crate) struct ClientId {
    prefix: String,
}

impl ClientId {
    pub(crate) fn new() -> Self {
        let host = gethostname::gethostname();
        let host = host.to_string_lossy().replace(['{', '}', ':', '/'], "_");
        Self::from_parts(uuid::Uuid::new_v4(), &host, std::process::id())
    }

    /// Returns the same id for the same seed.
    #[cfg(test)]
    pub(crate) fn from_seed(seed: u64) -> Self {
        Self::from_parts(uuid::Uuid::from_u128(fastrand::Rng::with_seed(seed).u128(..)), "test", 1)
    }

    fn from_parts(id: uuid::Uuid, host: &str, process_id: u32) -> Self {
        Self { prefix: format!("{id}@{host}/{process_id}:") }
    }

    pub(crate) fn format_owner(&self, number: u64) -> String {
        [&self.prefix, itoa::Buffer::new().format(number)].concat()
    }

    /// Returns the id of this client in the client queue of `kind`, which also owns its reservations.
    pub(crate) fn format_queue_member(&self, kind: LockKind) -> String {
        format!("{}{}", self.prefix, kind.get_policy().queue_member_number)
    }

    /// Whether `field` starts like an owner id of this library or of Redisson.
    pub(crate) fn is_owner_id(field: &[u8]) -> bool {
        matches!(
            field.split_at_checked(uuid::fmt::Hyphenated::LENGTH),
            Some((id, [b'@' | b':', ..])) if uuid::Uuid::try_parse_ascii(id).is_ok()
        )
    }

    /// Whether `owner_id` comes from [`format_queue_member`](Self::format_queue_member).
    pub(crate) fn is_queue_member(owner_id: &str) -> bool {
        let number = owner_id.rsplit(':').next().and_then(|number| number.parse::<i64>().ok());
        number.is_some_and(|number| number <= 0) && Self::parse_host_and_pid(owner_id).is_some()
    }

    /// Returns the client's UUID in an owner id of this library or of Redisson.
    pub(crate) fn get_uuid(owner_id: &str) -> &str {
        owner_id.split(['@', ':']).next().unwrap_or(owner_id)
    }

    /// Returns the short form by which an announcement names the client of `owner_id`.
    pub(crate) fn get_tag(owner_id: &str) -> &str {
        owner_id.get(..TAG_LENGTH).unwrap_or(owner_id)
    }

    pub(crate) fn has_tag(&self, tag: &str) -> bool {
        Self::get_tag(&self.prefix) == tag
    }

    pub(crate) fn is_issuer_of(&self, owner_id: &str) -> bool {
        owner_id.starts_with(&self.prefix)
    }

    /// Returns `None` if `owner_id` was not written by this library.
    pub(crate) fn parse_host_and_pid(owner_id: &str) -> Option<(&str, u32)> {
        let (host, rest) = owner_id.split_once('@')?.1.split_once('/')?;
        Some((host, rest.split_once(':')?.0.parse().ok()?))
    }
}
