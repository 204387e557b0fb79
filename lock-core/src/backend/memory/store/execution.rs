//! One command in progress: the dispatch by kind and operation, and the steps that kinds share.

use std::collections::{BTreeMap, HashSet};
use std::sync::Arc;
use std::time::Duration;

use super::Message;
use super::record::{LockHash, Mode, Record};
use crate::protocol::{
    ClientId, Command, CommandError, Contention, FailureKind, Key, LockKind, LockStatus, Operation, Owner,
    Reply, SubscriberCount, format_leader_channel,
};
use crate::time::Timestamp;

/// Redisson's message that wakes one waiter.
pub(super) const WAKE_ONE: u32 = 0;
/// Redisson's message that wakes all waiters.
pub(super) const WAKE_ALL: u32 = 1;

pub(super) struct Execution<'a> {
    pub(super) now: Timestamp,
    pub(super) owner: Arc<str>,
    pub(super) record: &'a mut Record,
    pub(super) messages: Vec<Message>,
    /// Whether the lock's own key was written.
    pub(super) is_modified: bool,
    pub(super) key: &'a Key,
    pub(super) client_id: &'a ClientId,
    pub(super) command: &'a Command,
    pub(super) count_subscribers: &'a dyn Fn(&str) -> u32,
}

impl<'a> Execution<'a> {
    pub(super) fn new(
        now: Timestamp,
        key: &'a Key,
        client_id: &'a ClientId,
        command: &'a Command,
        record: &'a mut Record,
        count_subscribers: &'a dyn Fn(&str) -> u32,
    ) -> Self {
        let owner = match &command.owner {
            Owner::Local(number) => client_id.format_owner(*number).into(),
            Owner::Raw(bytes) => String::from_utf8_lossy(bytes).into(),
        };
        let messages = Vec::new();
        Self { now, owner, record, messages, is_modified: false, key, client_id, command, count_subscribers }
    }

    pub(super) fn run(&mut self) -> Reply {
        let Command { kind, operation, .. } = *self.command;
        let conflicting_type = match kind {
            LockKind::Permits(_) => self.record.hash.as_ref().map(|_| "hash"),
            _ => self.record.semaphore.as_ref().map(|_| "string"),
        };
        match (operation, conflicting_type) {
            (Operation::Inspect | Operation::Election(_), _) => self.run_operation(),
            (Operation::Acquire { .. }, Some(redis_type)) => {
                let found = format!("a {redis_type} of other data");
                Reply::Failed(CommandError::new(FailureKind::WrongType, found))
            }
            (_, Some(_)) => Reply::NotHeld,
            _ if self.command.uses_client_queue() => self.run_with_client_queue(),
            _ => self.run_operation(),
        }
    }

    /// Runs the operation as if the lock had no client queue.
    pub(super) fn run_operation(&mut self) -> Reply {
        let Command { kind, operation, .. } = *self.command;
        match operation {
            Operation::Acquire { ttl, waiter_ttl, contention, .. } => match kind {
                LockKind::Plain => self.acquire_plain(ttl),
                LockKind::Fair => self.acquire_fair(ttl, waiter_ttl),
                LockKind::Read => self.acquire_read(ttl, contention == Contention::WithinSlice),
                LockKind::Write => self.acquire_write(ttl, waiter_ttl),
                LockKind::Permits(limit) => self.acquire_permit(ttl, limit),
            },
            Operation::Renew { ttl, count } => self.renew(ttl, count),
            Operation::Verify if self.is_held() => Reply::Ok,
            Operation::Verify => Reply::NotHeld,
            Operation::Retain { ttl, .. } => self.retain(ttl),
            Operation::Downgrade { ttl } => self.downgrade(ttl),
            Operation::Release { .. } | Operation::Complete { .. } => self.release(kind),
            Operation::Inspect => self.inspect(),
            Operation::Election(operation) => {
                self.run_election_operation(operation, format_leader_channel(self.key))
            }
            // The only client of this store keeps its records in its driver.
            Operation::WriteRecords { .. } | Operation::ReadRecords => Reply::Ok,
        }
    }

    pub(super) fn release(&mut self, kind: LockKind) -> Reply {
        match kind {
            LockKind::Plain => self.release_plain(),
            LockKind::Fair => self.release_fair(),
            LockKind::Read => self.release_read(),
            LockKind::Write => self.release_write(),
            LockKind::Permits(limit) => self.release_permit(limit),
        }
    }

    fn renew(&mut self, ttl: Duration, hold_count: Option<u32>) -> Reply {
        match self.command.kind {
            LockKind::Plain | LockKind::Fair => self.renew_plain(ttl, hold_count),
            LockKind::Read => self.renew_read(ttl, hold_count),
            LockKind::Write => self.renew_write(ttl, hold_count),
            LockKind::Permits(limit) => self.renew_permit(ttl, limit),
        }
    }

    fn is_held(&self) -> bool {
        match self.command.kind {
            LockKind::Plain | LockKind::Fair => self.is_sole_holder(),
            LockKind::Read => self.is_reader(),
            LockKind::Write => self.has_field(&self.get_writer_field()),
            LockKind::Permits(_) => self.has_live_permit(),
        }
    }

    /// Renews for the last time, and wakes the waiters so that they read the new TTL.
    fn retain(&mut self, ttl: Duration) -> Reply {
        if let Reply::NotHeld = self.renew(ttl, None) {
            return Reply::NotHeld;
        }
        let reply = self.publish_release(WAKE_ALL);
        if self.command.kind == LockKind::Fair {
            self.wake_first_waiter();
        }
        reply
    }

    fn inspect(&self) -> Reply {
        let (kind, holders) = match (&self.record.hash, &self.record.semaphore) {
            (Some(hash), _) => {
                let kind = match hash.mode {
                    None => LockKind::Plain,
                    Some(Mode::Read) => LockKind::Read,
                    Some(Mode::Write) => LockKind::Write,
                };
                (
                    kind,
                    hash.hold_counts.iter().map(|(field, count)| (field.as_bytes().into(), *count)).collect(),
                )
            }
            (None, Some(semaphore)) => {
                let live_permits = semaphore.permits.iter().filter(|(_, deadline)| *deadline > self.now);
                (LockKind::Permits(0), live_permits.map(|(owner, _)| (owner.into(), 1)).collect())
            }
            (None, None) => return Reply::Ok,
        };
        let fair_waiters = self.record.fair_queue.iter().flat_map(|queue| &queue.waiters);
        let clients = self.record.client_queues.values().flat_map(|queue| &queue.entries);
        let queued_owners = fair_waiters.chain(clients.map(|entry| &entry.client));
        Reply::Status(Box::new(LockStatus {
            kind,
            time_left: Some(self.get_lock_ttl()),
            holders,
            // The store has no retention markers. The memory backend knows its retentions.
            retained_fields: HashSet::new(),
            queued_owners: queued_owners.map(|owner| owner.as_bytes().into()).collect(),
        }))
    }

    /// Returns the remaining TTL of the lock's own key, or zero if it does not exist.
    pub(super) fn get_lock_ttl(&self) -> Duration {
        self.record.get_lock_expiry().map_or(Duration::ZERO, |expiry| expiry - self.now)
    }

    pub(super) fn reply_busy(&self) -> Reply {
        Reply::Busy(Some(self.get_lock_ttl()))
    }

    pub(super) fn has_field(&self, field: &str) -> bool {
        self.record.hash.as_ref().is_some_and(|hash| hash.hold_counts.contains_key(field))
    }

    /// Returns the hash for writing. If it does not exist, it is created with a TTL of zero.
    pub(super) fn modify_hash(&mut self) -> &mut LockHash {
        self.is_modified = true;
        let expires_at = self.now;
        self.record.hash.get_or_insert(LockHash { mode: None, hold_counts: BTreeMap::new(), expires_at })
    }

    /// Sets the hash's TTL and, if `hold_count` is given, stores it in `field`.
    pub(super) fn write_hold(&mut self, field: Arc<str>, ttl: Duration, hold_count: Option<u32>) {
        let expires_at = self.now + ttl;
        let hash = self.modify_hash();
        hash.expires_at = expires_at;
        if let Some(hold_count) = hold_count {
            hash.hold_counts.insert(field, hold_count);
        }
    }

    /// Removes `field`, and the hash with its last holder. Returns whether `field` existed.
    pub(super) fn remove_field(&mut self, field: &str) -> bool {
        let existed = self.record.hash.as_mut().is_some_and(|hash| hash.hold_counts.remove(field).is_some());
        self.record.hash.take_if(|hash| hash.hold_counts.is_empty());
        self.is_modified |= existed;
        existed
    }

    pub(super) fn get_channel(&self) -> String {
        self.command.kind.format_channel(self.key)
    }

    pub(super) fn publish(&mut self, channel: String, payload: u32) {
        if !self.is_silent() {
            self.messages.push(Message { channel, payload: payload.to_string() });
        }
    }

    pub(super) fn publish_release(&mut self, payload: u32) -> Reply {
        let channel = self.get_channel();
        let reply = if self.is_silent() { Reply::Ok } else { self.reply_released(&channel) };
        self.publish(channel, payload);
        reply
    }

    fn is_silent(&self) -> bool {
        matches!(self.command.operation, Operation::Release { contention: Contention::WithinSlice, .. })
    }

    /// Tells the releasing client whether anyone subscribes to `channel`.
    pub(super) fn reply_released(&self, channel: &str) -> Reply {
        match (self.count_subscribers)(channel) {
            0 => Reply::Ok,
            subscriber_count => Reply::Released(SubscriberCount::Count(subscriber_count)),
        }
    }
}
