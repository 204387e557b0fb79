//! A model of Redis and the Lua scripts that does no I/O and reads no clock.
//!
//! It serves `memory://` and is the server of the simulation. A differential test compares it with
//! the scripts on a real Redis. It omits what only Redisson or an application would write.

mod deadline_set;
#[cfg(test)]
pub(crate) mod dump;
mod election;
mod execution;
mod fair;
mod once;
mod permits;
mod plain;
mod queue;
mod read_write;
mod record;

use std::collections::BTreeMap;
use std::sync::Arc;

use self::deadline_set::DeadlineSet;
use self::execution::Execution;
use self::once::SuccessMarkers;
use self::record::Record;
use crate::protocol::{ClientId, Command, Key, Operation, Reply};
use crate::time::Timestamp;

#[derive(Clone, Debug, Default)]
pub(crate) struct Store {
    /// By the lock's Redis key. No record is empty.
    records: BTreeMap<Arc<str>, Record>,
    /// The earliest expiry in each record.
    expiries: DeadlineSet,
    success_markers: SuccessMarkers,
    /// The time of the keys that expire by time even if `now` stands still. By default it is `now`.
    wall_time: Option<Timestamp>,
    /// Shared by all locks, where Redis keeps a counter for each name forever.
    last_token: u64,
}

/// The reply to a command, and its side effects.
#[derive(Debug)]
pub(crate) struct Outcome {
    pub(crate) reply: Reply,
    /// In the order of publication.
    pub(crate) messages: Vec<Message>,
    /// The Redis keys of the locks that were written or expired. Auxiliary keys are not listed.
    #[cfg_attr(not(test), expect(dead_code, reason = "only the simulation tracks keys"))]
    pub(crate) modified_keys: Vec<Arc<str>>,
}

/// A pub/sub message.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) struct Message {
    pub(crate) channel: String,
    pub(crate) payload: String,
}

impl Store {
    /// Runs `command` for the client `client_id`. `count_subscribers` is given a channel name.
    pub(crate) fn execute(
        &mut self,
        now: Timestamp,
        key: &Key,
        client_id: &ClientId,
        command: &Command,
        count_subscribers: &dyn Fn(&str) -> u32,
    ) -> Outcome {
        let wall_time = self.wall_time.unwrap_or(now);
        let mut modified_keys = self.remove_expired(now);
        let (redis_key, mut record) = self
            .records
            .remove_entry(key.get_redis_key())
            .unwrap_or_else(|| (key.get_redis_key().into(), Record::default()));

        let mut execution = Execution::new(now, key, client_id, command, &mut record, count_subscribers);
        let mut reply = self.success_markers.run_execution(wall_time, &redis_key, command, &mut execution);
        let Execution { messages, is_modified, .. } = execution;
        if let (Operation::Acquire { fenced: true, .. }, Reply::Ok) = (command.operation, &reply) {
            reply = Reply::Fenced(self.issue_token(now));
        }
        if is_modified {
            modified_keys.push(redis_key.clone());
        }
        self.insert_record(redis_key, record);
        Outcome { reply, messages, modified_keys }
    }

    /// Lists the Redis keys of the locks for which anything is stored.
    pub(crate) fn list_keys(&self) -> impl Iterator<Item = &str> {
        self.records.keys().map(|redis_key| &**redis_key)
    }

    pub(crate) fn set_wall_time(&mut self, wall_time: Timestamp) {
        self.wall_time = Some(wall_time);
    }

    /// Frees whatever has expired by `now`. Returns the Redis keys of the locks that expired.
    pub(crate) fn remove_expired(&mut self, now: Timestamp) -> Vec<Arc<str>> {
        self.success_markers.remove_expired(self.wall_time.unwrap_or(now));
        let mut expired_keys = Vec::new();
        while let Some(redis_key) = self.expiries.pop_expired(now) {
            let Some(mut record) = self.records.remove(&redis_key) else { continue };
            if record.remove_expired(now) {
                expired_keys.push(redis_key.clone());
            }
            self.insert_record(redis_key, record);
        }
        expired_keys
    }

    /// Drops `record` if it is empty.
    fn insert_record(&mut self, redis_key: Arc<str>, record: Record) {
        match record.get_next_expiry() {
            Some(expiry) => {
                self.expiries.insert(redis_key.clone(), expiry);
                self.records.insert(redis_key, record);
            }
            None => {
                self.expiries.remove(&redis_key);
            }
        }
    }

    /// A token is at least the time in microseconds, so tokens increase even if the counter is lost.
    fn issue_token(&mut self, now: Timestamp) -> u64 {
        let micros = (now - Timestamp::from_bits(0)).as_micros() as u64;
        self.last_token = micros.max(self.last_token + 1);
        self.last_token
    }
}
