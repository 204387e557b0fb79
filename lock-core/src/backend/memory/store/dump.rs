//! Read-only views of the store, for tests.

use std::collections::BTreeMap;
use std::time::Duration;

use super::record::Mode;
use super::{DeadlineSet, Store};
use crate::protocol::{Key, LockKind, QueueKey};
use crate::time::Timestamp;

/// By Redis key: the value and the remaining TTL.
pub(crate) type Dump = BTreeMap<String, (StoredValue, Duration)>;

#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) enum StoredValue {
    String(String),
    List(Vec<String>),
    Hash(BTreeMap<String, String>),
    /// By member: the time until its deadline, which is zero if that has passed.
    SortedSet(BTreeMap<String, Duration>),
    /// By client: the time until its deadline, its option and its claim timeout.
    QueueEntries(BTreeMap<String, (Duration, u32, Duration)>),
}

impl Store {
    pub(crate) fn is_empty(&self) -> bool {
        self.records.is_empty() && self.expiries.len() == 0 && self.success_markers.expiries.len() == 0
    }

    /// Returns the hold count of `owner`, or `None` if it has no unexpired hold.
    pub(crate) fn get_hold_count(&self, now: Timestamp, key: &Key, owner: &str) -> Option<u32> {
        let record = self.records.get(key.get_redis_key())?;
        if let Some(semaphore) = &record.semaphore {
            return (semaphore.permits.get(owner)? > now).then_some(1);
        }
        let hash = record.hash.as_ref().filter(|hash| hash.expires_at > now)?;
        match hash.mode {
            None => hash.hold_counts.get(owner).copied(),
            Some(Mode::Write) => hash.hold_counts.get(&*format!("{owner}:write")).copied(),
            Some(Mode::Read) if record.reader_leases.get(owner)? > now => {
                hash.hold_counts.get(owner).copied()
            }
            Some(Mode::Read) => None,
        }
    }

    /// Whether `owner`, which may be a client's queue member, has an unexpired writer intent or queue entry.
    pub(crate) fn is_waiter(&self, now: Timestamp, key: &Key, owner: &str) -> bool {
        let Some(record) = self.records.get(key.get_redis_key()) else { return false };
        let intent = record.writer_intent.as_ref().filter(|intent| *intent.owner == *owner);
        let queue_deadline =
            record.fair_queue.as_ref().and_then(|queue| queue.heartbeat_deadlines.get(owner));
        let client_entries = record.client_queues.values().flat_map(|queue| &queue.entries);
        let client_deadline =
            client_entries.filter(|entry| *entry.client == *owner).map(|entry| entry.deadline).max();
        intent.map(|intent| intent.expires_at).max(queue_deadline).max(client_deadline) > Some(now)
    }

    /// Returns when the success marker of `key` expires, if there is one.
    pub(crate) fn get_marker_expiry(&self, key: &Key) -> Option<Timestamp> {
        self.success_markers.expiries.get(key.get_redis_key())
    }

    /// Returns the lock's own key and its auxiliary keys, except for the token counter.
    pub(crate) fn dump_lock(&self, now: Timestamp, key: &Key) -> Dump {
        let mut dump = Dump::new();
        if let Some(expiry) = self.get_marker_expiry(key) {
            let owner = self.success_markers.owners.get(key.get_redis_key()).map_or("0", |owner| owner);
            let value = StoredValue::String(owner.into());
            dump.insert(key.make_unique_auxiliary_key("redission_lock_done:"), (value, expiry - now));
        }
        let Some(record) = self.records.get(key.get_redis_key()) else { return dump };
        let mut add_key = |name: String, value, expiry: Timestamp| dump.insert(name, (value, expiry - now));
        let to_sorted_set = |set: &DeadlineSet| {
            StoredValue::SortedSet(
                set.iter().map(|(member, deadline)| (member.into(), deadline - now)).collect(),
            )
        };

        if let Some(hash) = &record.hash {
            let holders =
                hash.hold_counts.iter().map(|(field, count)| (field.to_string(), count.to_string()));
            let mode = hash.mode.map(|mode| match mode {
                Mode::Read => ("mode".into(), "read".into()),
                Mode::Write => ("mode".into(), "write".into()),
            });
            add_key(
                key.get_redis_key().into(),
                StoredValue::Hash(holders.chain(mode).collect()),
                hash.expires_at,
            );
        }
        if let (Some(semaphore), Some(expiry)) = (&record.semaphore, record.get_lock_expiry()) {
            let available_permits = semaphore.total_permits as usize - semaphore.permits.len();
            add_key(key.get_redis_key().into(), StoredValue::String(available_permits.to_string()), expiry);
            add_key(key.make_auxiliary_key("", ":timeout"), to_sorted_set(&semaphore.permits), expiry);
        }
        for (reader, expiry) in record.reader_leases.iter() {
            let name = key.make_auxiliary_key("", &format!(":{reader}:rwlock_timeout:1"));
            add_key(name, StoredValue::String("1".into()), expiry);
        }
        if let Some(leader) = &record.leader {
            let fields = [(leader.owner.to_string(), leader.announcement.to_string())];
            let name = key.make_unique_auxiliary_key("redission_lock_leader:");
            add_key(name, StoredValue::Hash(fields.into()), leader.expires_at);
        }
        if let Some(intent) = &record.writer_intent {
            let name = key.make_auxiliary_key("redission_rwlock_writer:", "");
            add_key(name, StoredValue::String(intent.owner.to_string()), intent.expires_at);
        }
        if let Some(queue) = &record.fair_queue {
            let waiters = queue.waiters.iter().map(ToString::to_string).collect();
            add_key(
                key.make_auxiliary_key("redisson_lock_queue:", ""),
                StoredValue::List(waiters),
                queue.expires_at,
            );
            for prefix in ["redisson_lock_timeout:", "redission_lock_alive:"] {
                add_key(
                    key.make_auxiliary_key(prefix, ""),
                    to_sorted_set(&queue.heartbeat_deadlines),
                    queue.expires_at,
                );
            }
        }
        for kind in [LockKind::Plain, LockKind::Write, LockKind::Permits(1)] {
            let Some(queue) = record.client_queues.get(kind.get_policy().queue_prefix) else { continue };
            if let Some(expiry) = queue.expires_at {
                let clients = queue.entries.iter().map(|entry| entry.client.to_string()).collect();
                add_key(QueueKey::Clients.format_key(kind, key), StoredValue::List(clients), expiry);
                let entries = queue.entries.iter().map(|entry| {
                    let value = (entry.deadline - now, entry.kind.get_queue_option(), entry.claim_timeout);
                    (entry.client.to_string(), value)
                });
                add_key(
                    QueueKey::Entries.format_key(kind, key),
                    StoredValue::QueueEntries(entries.collect()),
                    expiry,
                );
            }
            if let Some(pause) = queue.pause {
                let value = StoredValue::String(u8::from(pause.is_unconditional).to_string());
                add_key(QueueKey::Pause.format_key(kind, key), value, pause.expires_at);
            }
        }
        dump
    }
}
