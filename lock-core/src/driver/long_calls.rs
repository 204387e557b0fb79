//! This client's long holds and waits, and when each lock's records are due to be written.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;
use std::time::Duration;

use crate::protocol::{
    CommandError, HolderRecord, Key, LockKind, LockRecords, RecordsUpdate, RequestId, WaitRef, WaiterRecord,
};
use crate::time::Timestamp;

// These limits bound the load on Redis. What exceeds them has no record, or a late one.
/// Beyond this many locks, a hold is recorded only if a wait blocks it.
const MAX_LOCK_COUNT: usize = 4096;
const MAX_LOCKS_PER_ROUND: usize = 1024;
/// For holders and for waiters.
const MAX_RECORDS_PER_LOCK: usize = 1024;
const MAX_WAITS_PER_HOLDER: usize = 64;

/// For how long a lock is left alone after the store has refused its records, as an ACL does.
const REFUSAL_DELAY: Duration = Duration::from_secs(30);

#[derive(Default)]
pub(super) struct LongCalls {
    /// By Redis key.
    locks: BTreeMap<String, LockEntry>,
    /// No less than any revision so far, and so the first revision of a new entry.
    update_count: u64,
}

pub(super) struct LongHold {
    pub(super) owner: String,
    pub(super) function: &'static str,
    pub(super) granted_at: Timestamp,
}

pub(super) struct LongWait {
    pub(super) id: String,
    pub(super) function: &'static str,
    pub(super) started_at: Timestamp,
    pub(super) kind: LockKind,
    pub(super) victim_priority: Option<u64>,
    pub(super) blocks_holds: bool,
}

/// A [`RecordsUpdate`] to send.
pub(super) struct DueUpdate {
    pub(super) key: Arc<Key>,
    pub(super) ttl: Duration,
    pub(super) update: RecordsUpdate,
}

struct LockEntry {
    key: Arc<Key>,
    /// Each hold, with the waits that block it.
    holds: BTreeMap<RequestId, (LongHold, BTreeSet<Arc<WaitRef>>)>,
    waits: BTreeMap<RequestId, LongWait>,
    revision: u64,
    has_changed: bool,
    refresh_at: Timestamp,
    /// Set by a write that the store has refused.
    retry_at: Timestamp,
    /// Until when the store may have records of this client.
    stored_until: Timestamp,
}

/// What a lock's records are used for, most urgent first.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Urgency {
    /// A wait can be part of a deadlock, which only new revisions confirm.
    Detection,
    /// Nothing but the TTL removes the waiter records of a crashed process.
    Waiters,
    Holders,
}

impl Urgency {
    /// Returns the refresh interval and the TTL.
    fn get_schedule(self) -> (Duration, Duration) {
        match self {
            Self::Detection => (Duration::ZERO, Duration::from_secs(5)),
            Self::Waiters => (Duration::from_secs(2), Duration::from_secs(5)),
            Self::Holders => (Duration::from_secs(8), Duration::from_secs(20)),
        }
    }
}

impl LongWait {
    /// A waiting writer that blocks no hold still keeps readers out.
    fn affects_deadlocks(&self) -> bool {
        self.blocks_holds || self.kind == LockKind::Write
    }
}

impl LongHold {
    pub(super) fn make_record(&self, now: Timestamp, blocking_waits: Vec<WaitRef>) -> HolderRecord {
        let (owner, function) = (self.owner.clone(), self.function.to_owned());
        HolderRecord { owner, function, held_for: now - self.granted_at, blocking_waits }
    }
}

/// Changes.
impl LongCalls {
    pub(super) fn add_hold(
        &mut self,
        key: &Arc<Key>,
        id: RequestId,
        hold: LongHold,
        wait: Option<Arc<WaitRef>>,
    ) {
        if wait.is_some() || self.locks.len() < MAX_LOCK_COUNT {
            self.modify_lock(key).holds.entry(id).or_insert((hold, BTreeSet::new())).1.extend(wait);
        }
    }

    pub(super) fn unblock_hold(&mut self, key: &Key, id: RequestId, wait: &WaitRef) {
        if let Some(lock) = self.locks.get_mut(key.get_redis_key())
            && let Some((_, waits)) = lock.holds.get_mut(&id)
        {
            lock.has_changed |= waits.remove(wait);
        }
    }

    pub(super) fn add_wait(&mut self, key: &Arc<Key>, id: RequestId, wait: LongWait) {
        self.modify_lock(key).waits.insert(id, wait);
    }

    /// Removes the hold or the wait of request `id`, if it has one.
    pub(super) fn remove_request(&mut self, key: &Key, id: RequestId) {
        let Some(lock) = self.locks.get_mut(key.get_redis_key()) else { return };
        lock.has_changed |= lock.holds.remove(&id).is_some() | lock.waits.remove(&id).is_some();
        if lock.is_empty() && lock.stored_until == Timestamp::MIN {
            self.locks.remove(key.get_redis_key());
        }
    }

    /// Returns the updates to write now. [`handle_write_result`](Self::handle_write_result) must follow for
    /// each before the next call.
    pub(super) fn collect_updates(&mut self, now: Timestamp) -> Vec<DueUpdate> {
        self.locks.retain(|_, lock| !lock.is_empty() || now < lock.stored_until);
        let is_due = |lock: &LockEntry| (lock.has_changed || lock.refresh_at <= now) && lock.retry_at <= now;
        let mut due_locks: Vec<_> = self.locks.values_mut().filter(|lock| is_due(lock)).collect();
        due_locks.sort_by_cached_key(|lock| (lock.get_urgency(), lock.refresh_at));
        due_locks.truncate(MAX_LOCKS_PER_ROUND);
        self.update_count += due_locks.len() as u64;
        due_locks.into_iter().map(|lock| lock.start_update(now)).collect()
    }

    /// `ttl` is that of the update.
    pub(super) fn handle_write_result(
        &mut self,
        now: Timestamp,
        key: &Key,
        ttl: Duration,
        result: Result<(), CommandError>,
    ) {
        let Some(lock) = self.locks.get_mut(key.get_redis_key()) else { return };
        match result {
            Ok(()) => {
                lock.revision += 1;
                lock.stored_until = now + ttl;
            }
            Err(error) => {
                lock.has_changed = true;
                if !error.kind.is_transient() {
                    lock.retry_at = now + REFUSAL_DELAY;
                }
            }
        }
    }

    fn modify_lock(&mut self, key: &Arc<Key>) -> &mut LockEntry {
        let lock = self.locks.entry(key.get_redis_key().to_owned()).or_insert_with(|| LockEntry {
            key: key.clone(),
            holds: BTreeMap::new(),
            waits: BTreeMap::new(),
            revision: self.update_count,
            has_changed: true,
            refresh_at: Timestamp::MIN,
            retry_at: Timestamp::MIN,
            stored_until: Timestamp::MIN,
        });
        lock.has_changed = true;
        lock
    }
}

/// Queries.
impl LongCalls {
    pub(super) fn is_empty(&self) -> bool {
        self.locks.is_empty()
    }

    pub(super) fn make_records(&self, now: Timestamp, redis_key: &str) -> LockRecords {
        self.locks.get(redis_key).map(|lock| lock.make_records(now)).unwrap_or_default()
    }

    pub(super) fn iter_waits(&self) -> impl Iterator<Item = (&Key, &LongWait)> + Clone {
        self.locks.values().flat_map(|lock| lock.waits.values().map(|wait| (&*lock.key, wait)))
    }

    pub(super) fn has_blocked_hold(&self, redis_key: &str) -> bool {
        self.locks.get(redis_key).is_some_and(|lock| lock.holds.values().any(|(_, waits)| !waits.is_empty()))
    }

    /// Returns the key and the request of the wait `wait_id` for `redis_key`, unless that wait has ended.
    pub(super) fn find_wait(&self, redis_key: &str, wait_id: &str) -> Option<(Arc<Key>, RequestId)> {
        let lock = self.locks.get(redis_key)?;
        lock.waits.iter().find(|(_, wait)| wait.id == wait_id).map(|(id, _)| (lock.key.clone(), *id))
    }

    pub(super) fn list_wait_ids(&self, redis_key: &str) -> impl Iterator<Item = &str> {
        self.locks
            .get(redis_key)
            .into_iter()
            .flat_map(|lock| lock.waits.values())
            .map(|wait| wait.id.as_str())
    }

    /// Lists the Redis keys with a recorded wait that could be a victim. If there are too many, the oldest
    /// waits are chosen, and a deadlocked wait becomes one of those.
    pub(super) fn list_keys_with_abortable_waits(&self, now: Timestamp) -> Vec<String> {
        let is_abortable = |wait: &&LongWait| wait.blocks_holds && wait.victim_priority.is_some();
        let locks = self.locks.iter().filter(|(_, lock)| lock.retry_at <= now);
        let mut oldest_waits: Vec<_> = locks
            .filter_map(|(redis_key, lock)| {
                Some((lock.waits.values().find(is_abortable)?.started_at, redis_key))
            })
            .collect();
        oldest_waits.sort_unstable();
        oldest_waits.into_iter().take(MAX_LOCKS_PER_ROUND).map(|(_, redis_key)| redis_key.clone()).collect()
    }
}

impl LockEntry {
    fn is_empty(&self) -> bool {
        self.holds.is_empty() && self.waits.is_empty()
    }

    fn get_urgency(&self) -> Urgency {
        match self.waits.values().any(LongWait::affects_deadlocks) {
            true => Urgency::Detection,
            false if self.waits.is_empty() => Urgency::Holders,
            false => Urgency::Waiters,
        }
    }

    fn start_update(&mut self, now: Timestamp) -> DueUpdate {
        let (interval, ttl) = self.get_urgency().get_schedule();
        let ttl = if self.is_empty() { Duration::ZERO } else { ttl };
        self.has_changed = false;
        self.refresh_at = now + interval;
        self.stored_until = self.stored_until.max(now + ttl);
        let update = RecordsUpdate { revision: self.revision, records: self.make_records(now) };
        DueUpdate { key: self.key.clone(), ttl, update }
    }

    fn make_records(&self, now: Timestamp) -> LockRecords {
        let holds = select_records(self.holds.values(), |(_, waits)| !waits.is_empty());
        let holders = holds.map(|(hold, waits)| {
            hold.make_record(
                now,
                waits.iter().take(MAX_WAITS_PER_HOLDER).map(|wait| WaitRef::clone(wait)).collect(),
            )
        });
        let waiters =
            select_records(self.waits.values(), LongWait::affects_deadlocks).map(|wait| WaiterRecord {
                id: wait.id.clone(),
                function: wait.function.to_owned(),
                waited_for: now - wait.started_at,
                kind: wait.kind,
                victim_priority: wait.victim_priority,
                revision: self.revision,
            });
        LockRecords { holders: holders.collect(), waiters: waiters.collect() }
    }
}

/// Returns at most [`MAX_RECORDS_PER_LOCK`] of `calls`, starting with those that pass `is_preferred`.
fn select_records<'a, T: 'a>(
    calls: impl Iterator<Item = &'a T> + Clone,
    is_preferred: fn(&T) -> bool,
) -> impl Iterator<Item = &'a T> {
    let preferred = calls.clone().filter(move |call| is_preferred(call));
    preferred.chain(calls.filter(move |call| !is_preferred(call))).take(MAX_RECORDS_PER_LOCK)
}
