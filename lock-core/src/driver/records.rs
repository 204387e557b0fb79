//! Registers long holds and waits, and reads and writes their records.

use std::sync::Arc;
use std::time::{Duration, SystemTime};

use super::long_calls::{DueUpdate, LongHold, LongWait};
use super::transaction::Transaction;
use super::{Driver, RequestHandle};
use crate::protocol::{
    Command, CommandError, Key, LockKind, LockRecords, Operation, Owner, Payload, Reply, RequestId, WaitRef,
};
use crate::runtime::timeout_at;
use crate::state_machine::RequestStatus;
use crate::time::Timestamp;

/// Keeps an unreachable shard from delaying the records of the others until they expire.
const RECORD_COMMAND_TIMEOUT: Duration = Duration::from_secs(1);

/// While this exists, a hold's record lists a wait that blocks it.
pub(crate) struct BlockedHold {
    driver: Arc<Driver>,
    key: Arc<Key>,
    id: RequestId,
    wait: Arc<WaitRef>,
}

impl Drop for BlockedHold {
    fn drop(&mut self) {
        self.driver.run_transaction(None, |transaction| {
            transaction.state.long_calls.unblock_hold(&self.key, self.id, &self.wait);
        });
    }
}

impl RequestHandle {
    /// Gives this request a waiter record until its wait ends, and adds that wait to the records of `holds`,
    /// which may belong to other clients. Does nothing if the request is no longer waiting.
    pub(crate) fn register_long_wait(&self, waited_for: Duration, holds: &[&Self]) -> Vec<BlockedHold> {
        let driver = &self.driver;
        let wait = driver.run_transaction(None, |transaction| {
            let now = transaction.origin.now;
            let wait = LongWait {
                id: driver.client_id.format_owner(self.id.sequence_number),
                function: transaction.state.callers.get_function(self.id),
                started_at: now - waited_for,
                kind: transaction.get_machine().get_key_and_params(self.id).1.kind,
                victim_priority: driver.detects_deadlocks.then(|| driver.make_victim_priority(now)),
                blocks_holds: !holds.is_empty(),
            };
            transaction.register_wait(self.id, wait)
        });
        let Some(wait) = wait.map(Arc::new) else { return Vec::new() };
        let block_hold = |&&Self { ref driver, id, .. }: &&Self| {
            let key = driver
                .run_transaction(None, |transaction| transaction.register_hold(id, Some(wait.clone())))?;
            Some(BlockedHold { driver: driver.clone(), key, id, wait: wait.clone() })
        };
        holds.iter().filter_map(block_hold).collect()
    }
}

impl Transaction<'_> {
    /// Returns the key, or `None` if request `id` holds nothing.
    pub(super) fn register_hold(&mut self, id: RequestId, wait: Option<Arc<WaitRef>>) -> Option<Arc<Key>> {
        let hold = self.describe_hold(id)?;
        let key = self.mark_long_call(id);
        self.state.long_calls.add_hold(&key, id, hold, wait);
        Some(key)
    }

    fn register_wait(&mut self, id: RequestId, wait: LongWait) -> Option<WaitRef> {
        if !matches!(self.get_machine().get_status(id), RequestStatus::Waiting) {
            return None;
        }
        let key = self.mark_long_call(id);
        let wait_ref = WaitRef { redis_key: key.get_redis_key().to_owned(), id: wait.id.clone() };
        self.state.long_calls.add_wait(&key, id, wait);
        Some(wait_ref)
    }

    /// Returns the request's key.
    fn mark_long_call(&mut self, id: RequestId) -> Arc<Key> {
        let key = self.get_machine().get_key_and_params(id).0.clone();
        self.state.callers.mark_long_call(id, key.clone());
        if self.get_machine().get_config().has_other_clients {
            self.effects.starts_recorder |= !std::mem::replace(&mut self.state.is_recorder_running, true);
        }
        key
    }

    fn describe_hold(&self, id: RequestId) -> Option<LongHold> {
        let machine = self.get_machine();
        let granted_at = machine.get_grant_time(id)?;
        let owner = machine.get_config().client_id.format_owner(machine.get_owner_number(id));
        Some(LongHold { owner, function: self.state.callers.get_function(id), granted_at })
    }

    /// Returns the records of this client's long waits for `key`, and of all its holds on it.
    fn make_local_records(&self, key: &Key) -> LockRecords {
        let now = self.origin.now;
        let holds =
            self.get_machine().list_holders(key).into_iter().filter_map(|(id, _)| self.describe_hold(id));
        LockRecords {
            holders: holds.map(|hold| hold.make_record(now, Vec::new())).collect(),
            ..self.state.long_calls.make_records(now, key.get_redis_key())
        }
    }
}

impl Driver {
    /// Returns the records of all clients.
    pub(crate) async fn read_records(self: &Arc<Self>, key: &Arc<Key>) -> Result<LockRecords, CommandError> {
        if !self.has_other_clients {
            return Ok(self.run_transaction(None, |transaction| transaction.make_local_records(key)));
        }
        self.execute_with_retry(key, make_command(Operation::ReadRecords)).await.map(extract_records)
    }

    pub(super) async fn write_records(self: &Arc<Self>, DueUpdate { key, ttl, update }: DueUpdate) {
        let payload = Some(Arc::new(Payload::Records(update)));
        let command = Command { payload, ..make_command(Operation::WriteRecords { ttl }) };
        let result = self.execute_once(&key, command).await.map(drop);
        self.run_transaction(None, |transaction| {
            transaction.state.long_calls.handle_write_result(transaction.origin.now, &key, ttl, result);
        });
    }

    pub(super) async fn execute_once(
        self: &Arc<Self>,
        key: &Arc<Key>,
        command: Command,
    ) -> Result<Reply, CommandError> {
        // Unconstrained, so that a reply that is already there is ready whatever the task's budget.
        let reply = tokio::task::coop::unconstrained(self.send_admin_command(key, command));
        match timeout_at(Timestamp::tokio_now() + RECORD_COMMAND_TIMEOUT, reply).await {
            Some(Ok(Reply::Failed(error))) => Err(error),
            Some(Ok(reply)) => Ok(reply),
            Some(Err(_)) | None => Err(CommandError::from_timeout(RECORD_COMMAND_TIMEOUT)),
        }
    }

    /// The latest wait is preferred as a victim. Any order is correct, so clock skew does no harm.
    fn make_victim_priority(&self, now: Timestamp) -> u64 {
        let time = match self.clock.is_pausable() {
            true => now - Timestamp::from_bits(0),
            false => SystemTime::UNIX_EPOCH.elapsed().unwrap_or_default(),
        };
        time.as_micros() as u64
    }
}

pub(super) fn make_command(operation: Operation) -> Command {
    Command { operation, kind: LockKind::Plain, owner: Owner::Local(0), payload: None }
}

pub(super) fn extract_records(reply: Reply) -> LockRecords {
    match reply {
        Reply::Records(records) => *records,
        _ => LockRecords::default(),
    }
}
