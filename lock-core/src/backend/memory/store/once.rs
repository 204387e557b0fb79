//! The success markers of `once`, which wrap the acquire and the release of a lock.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use super::DeadlineSet;
use super::execution::Execution;
use crate::protocol::{Command, Operation, Reply};
use crate::time::Timestamp;

/// By the lock's Redis key.
#[derive(Clone, Debug, Default)]
pub(super) struct SuccessMarkers {
    pub(super) expiries: DeadlineSet,
    /// The owner whose hold was released. There is none if that hold had been lost.
    pub(super) owners: BTreeMap<Arc<str>, Arc<str>>,
}

impl SuccessMarkers {
    pub(super) fn remove_expired(&mut self, now: Timestamp) {
        while let Some(redis_key) = self.expiries.pop_expired(now) {
            self.owners.remove(&redis_key);
        }
    }

    /// Runs `execution`, which is of `command`, unless the marker of `redis_key` decides the reply.
    pub(super) fn run_execution(
        &mut self,
        now: Timestamp,
        redis_key: &Arc<str>,
        command: &Command,
        execution: &mut Execution,
    ) -> Reply {
        match (command.operation, self.expiries.get(redis_key)) {
            (Operation::Acquire { once: true, .. }, Some(expiry)) => Reply::AlreadyDone(Some(expiry - now)),
            (Operation::Complete { ttl }, _) => self.complete_hold(now, redis_key, ttl, execution),
            _ => execution.run(),
        }
    }

    fn complete_hold(
        &mut self,
        now: Timestamp,
        redis_key: &Arc<str>,
        ttl: Duration,
        execution: &mut Execution,
    ) -> Reply {
        let mut reply = Reply::Ok;
        if self.owners.get(redis_key) != Some(&execution.owner) {
            // The script fails on a key of another type, before it sets the marker.
            if execution.record.semaphore.is_some() {
                return Reply::NotHeld;
            }
            reply = execution.run();
            if !matches!(reply, Reply::NotHeld) {
                self.owners.insert(redis_key.clone(), execution.owner.clone());
            }
        }
        let expiry = self.expiries.get(redis_key).unwrap_or(now).max(now + ttl);
        self.expiries.insert(redis_key.clone(), expiry);
        reply
    }
}
