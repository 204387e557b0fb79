//! Reads the locks that a wait depends on, and aborts this client's victims.

use std::collections::BTreeSet;
use std::sync::Arc;
use std::time::Duration;

use futures_util::future::join_all;

use super::recorder::ROUND_INTERVAL;
use super::records::{extract_records, make_command};
use super::transaction::Transaction;
use super::{Driver, RequestHandle};
use crate::deadlock::{Cycle, Deadlock, Detector, LockSnapshot, Snapshot, VictimPolicy, find_cycles};
use crate::protocol::{CommandError, FailureKind, HolderRecord, Key, LockRecords, Operation, Reply};
use crate::runtime::sleep_until;
use crate::state_machine::Event;
use crate::time::Timestamp;

const MAX_CONCURRENT_READS: usize = 1024;
/// A snapshot follows waits to at most this many locks besides those that it starts from.
const MAX_FOLLOWED_LOCKS: usize = 1024;
/// `find_deadlocks` omits a cycle that this many snapshots have not confirmed.
const MAX_CONFIRMATION_ROUNDS: usize = 8;

/// A snapshot that lacks the locks which could not be read.
struct SnapshotRead {
    snapshot: Snapshot,
    duration: Duration,
    last_error: Option<CommandError>,
}

impl RequestHandle {
    /// Call this after [`register_long_wait`](Self::register_long_wait). Without other clients, only a new
    /// wait can complete a cycle, so this one check replaces the recorder's rounds.
    pub(crate) async fn resolve_local_deadlocks(&self) {
        let driver = &self.driver;
        if driver.has_other_clients || !driver.detects_deadlocks {
            return;
        }
        let redis_key = driver.run_transaction(None, |transaction| {
            transaction.get_machine().get_key_and_params(self.id).0.get_redis_key().to_owned()
        });
        let snapshot = driver.read_snapshot(vec![redis_key]).await.snapshot;
        driver.run_transaction(None, |transaction| {
            let cycles = transaction.find_local_cycles(&snapshot, VictimPolicy::AbortableOnly);
            transaction.abort_victims(cycles);
        });
    }
}

impl Driver {
    /// One round of detection. An error only delays it.
    pub(super) async fn resolve_stored_deadlocks(self: &Arc<Self>, detector: &mut Detector) {
        let redis_keys = self.run_transaction(None, |transaction| {
            transaction.state.long_calls.list_keys_with_abortable_waits(transaction.origin.now)
        });
        let read = self.read_snapshot(redis_keys).await;
        let detection =
            detector.handle_snapshot(&read.snapshot, read.duration, |id| self.client_id.is_issuer_of(id));
        self.run_transaction(None, |transaction| transaction.abort_victims(detection.confirmed_cycles));
    }

    /// Returns the cycles that can be reached from the locks of `redis_keys`. Their names are Redis keys.
    pub(crate) async fn find_deadlocks(
        self: &Arc<Self>,
        redis_keys: Vec<String>,
    ) -> Result<Vec<Deadlock>, CommandError> {
        let cycles = if self.has_other_clients {
            self.confirm_cycles(redis_keys).await?
        } else {
            let snapshot = self.read_snapshot(redis_keys).await.into_complete()?.snapshot;
            self.run_transaction(None, |transaction| {
                transaction.find_local_cycles(&snapshot, VictimPolicy::Any)
            })
        };
        Ok(cycles.into_iter().map(|cycle| cycle.deadlock).collect())
    }

    async fn confirm_cycles(
        self: &Arc<Self>,
        mut redis_keys: Vec<String>,
    ) -> Result<Vec<Cycle>, CommandError> {
        let mut detector = Detector::new(VictimPolicy::Any);
        let mut round_count = 0;
        loop {
            let read = self.read_snapshot(redis_keys).await.into_complete()?;
            let detection = detector.handle_snapshot(&read.snapshot, read.duration, |_| true);
            round_count += 1;
            if detection.unconfirmed_count == 0 || round_count == MAX_CONFIRMATION_ROUNDS {
                return Ok(detection.confirmed_cycles);
            }
            redis_keys = read.snapshot.into_keys().collect();
            sleep_until(Timestamp::tokio_now() + ROUND_INTERVAL).await;
        }
    }

    /// Reads the locks of `redis_keys`, then those that their holders wait for, and so on.
    async fn read_snapshot(self: &Arc<Self>, mut redis_keys: Vec<String>) -> SnapshotRead {
        let started_at = self.clock.now();
        let mut seen_keys = BTreeSet::from_iter(redis_keys.iter().cloned());
        let max_key_count = seen_keys.len() + MAX_FOLLOWED_LOCKS;
        let (mut snapshot, mut last_error) = (Snapshot::new(), None);
        while !redis_keys.is_empty() {
            let batch = redis_keys.split_off(redis_keys.len().saturating_sub(MAX_CONCURRENT_READS));
            let results = join_all(batch.iter().map(|redis_key| self.read_blocked_lock(redis_key))).await;
            for (redis_key, result) in batch.into_iter().zip(results) {
                match result {
                    Ok(Some(lock)) => {
                        for awaited_key in lock.list_awaited_keys() {
                            if seen_keys.len() < max_key_count && seen_keys.insert(awaited_key.to_owned()) {
                                redis_keys.push(awaited_key.to_owned());
                            }
                        }
                        snapshot.insert(redis_key, lock);
                    }
                    Err(error) if error.kind != FailureKind::WrongType => last_error = Some(error),
                    Ok(None) | Err(_) => {}
                }
            }
        }
        SnapshotRead { snapshot, duration: self.clock.now() - started_at, last_error }
    }

    /// Returns `None` if no wait blocks a holder, since no waiter of that lock can be deadlocked.
    async fn read_blocked_lock(
        self: &Arc<Self>,
        redis_key: &str,
    ) -> Result<Option<LockSnapshot>, CommandError> {
        let key = self.assign_slot(Key::from_redis_key(redis_key.to_owned()));
        let records = if self.has_other_clients {
            extract_records(self.execute_once(&key, make_command(Operation::ReadRecords)).await?)
        } else {
            self.run_transaction(None, |transaction| {
                let long_calls = &transaction.state.long_calls;
                match long_calls.has_blocked_hold(redis_key) {
                    true => long_calls.make_records(transaction.origin.now, redis_key),
                    false => LockRecords::default(),
                }
            })
        };
        if !records.holders.iter().any(HolderRecord::is_blocked) {
            return Ok(None);
        }
        match self.execute_once(&key, make_command(Operation::Inspect)).await? {
            Reply::Status(status) => Ok(Some(LockSnapshot::new(&status, records))),
            _ => Ok(None),
        }
    }
}

impl SnapshotRead {
    fn into_complete(mut self) -> Result<Self, CommandError> {
        self.last_error.take().map_or(Ok(self), Err)
    }
}

impl Transaction<'_> {
    /// Waits that are still in progress were so throughout the snapshot, which confirms their cycles.
    fn find_local_cycles(&self, snapshot: &Snapshot, policy: VictimPolicy) -> Vec<Cycle> {
        let long_calls = &self.state.long_calls;
        let wait_ids: BTreeSet<_> =
            snapshot.keys().flat_map(|redis_key| long_calls.list_wait_ids(redis_key)).collect();
        find_cycles(snapshot, policy, |record| wait_ids.contains(record.id.as_str()))
    }

    fn abort_victims(&mut self, cycles: Vec<Cycle>) {
        for Cycle { victim_id, deadlock } in cycles {
            if let Some((key, id)) = self.state.long_calls.find_wait(&deadlock.waits[0].name, &victim_id) {
                let deadlock = Box::new(deadlock.strip_namespace(key.get_namespace()));
                self.handle_event(Event::AbortWait(id, deadlock));
            }
        }
    }
}
