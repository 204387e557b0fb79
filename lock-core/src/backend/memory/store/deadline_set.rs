//! A set of strings ordered by deadline, like a Redis sorted set.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use crate::time::Timestamp;

#[derive(Clone, Debug, Default)]
pub(super) struct DeadlineSet {
    by_member: BTreeMap<Arc<str>, Timestamp>,
    by_deadline: BTreeSet<(Timestamp, Arc<str>)>,
}

impl DeadlineSet {
    pub(super) fn len(&self) -> usize {
        self.by_member.len()
    }

    pub(super) fn get(&self, member: &str) -> Option<Timestamp> {
        self.by_member.get(member).copied()
    }

    pub(super) fn get_earliest(&self) -> Option<Timestamp> {
        self.by_deadline.first().map(|(deadline, _)| *deadline)
    }

    pub(super) fn get_latest(&self) -> Option<Timestamp> {
        self.by_deadline.last().map(|(deadline, _)| *deadline)
    }

    /// Iterates from the earliest deadline to the latest.
    pub(super) fn iter(&self) -> impl Iterator<Item = (&str, Timestamp)> {
        self.by_deadline.iter().map(|(deadline, member)| (&**member, *deadline))
    }

    /// Adds `member` or replaces its deadline. Returns whether it was added.
    pub(super) fn insert(&mut self, member: Arc<str>, deadline: Timestamp) -> bool {
        let is_new = self.remove(&member).is_none();
        self.by_member.insert(member.clone(), deadline);
        self.by_deadline.insert((deadline, member));
        is_new
    }

    /// Returns the deadline that `member` had.
    pub(super) fn remove(&mut self, member: &str) -> Option<Timestamp> {
        let (member, deadline) = self.by_member.remove_entry(member)?;
        self.by_deadline.remove(&(deadline, member));
        Some(deadline)
    }

    /// Removes the earliest member if its deadline is not after `now`.
    pub(super) fn pop_expired(&mut self, now: Timestamp) -> Option<Arc<str>> {
        if self.get_earliest()? > now {
            return None;
        }
        let (_, member) = self.by_deadline.pop_first()?;
        self.by_member.remove(&member);
        Some(member)
    }

    pub(super) fn remove_expired(&mut self, now: Timestamp) {
        while self.pop_expired(now).is_some() {}
    }
}
