//! The record that a leader publishes beside its lock. The lock itself is a plain fenced one.

use std::fmt;
use std::time::Duration;

use super::Key;

/// The label of a candidate's lock request.
pub(crate) const CANDIDATE_LABEL: &str = "run_as_leader";

/// The state machine sends none of these.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum ElectionOperation {
    /// If the owner holds the lock, stores the command's [`Announcement`] for `ttl` and notifies the observers.
    Announce { ttl: Duration },
    /// Removes the owner's record, and notifies the observers.
    Withdraw,
    /// Replies `Leader` if the lock's holder has a record, and otherwise `Ok`.
    ReadLeader,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) struct Announcement {
    /// Orders the values of one leader, so that a late command cannot restore an earlier one.
    pub(crate) revision: u64,
    pub(crate) token: u64,
    pub(crate) value: String,
}

impl Announcement {
    /// Parses the stored form, which `Display` writes.
    pub(crate) fn parse(text: &str) -> Option<Self> {
        let (revision, rest) = text.split_once(' ')?;
        let (token, value) = rest.split_once(' ')?;
        Some(Self { revision: revision.parse().ok()?, token: token.parse().ok()?, value: value.to_owned() })
    }
}

impl fmt::Display for Announcement {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} {} {}", self.revision, self.token, self.value)
    }
}

#[derive(Clone, Debug)]
pub(crate) struct LeaderStatus {
    pub(crate) owner: Vec<u8>,
    pub(crate) announcement: Announcement,
    /// The remaining TTL of the lock.
    pub(crate) time_left: Option<Duration>,
}

/// The prefix has Redisson's spelling, which the documented ACL allows.
pub(crate) fn format_leader_channel(key: &Key) -> String {
    key.make_auxiliary_key("redisson_lock__leader:", "")
}
