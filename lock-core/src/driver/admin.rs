//! Inspecting a lock and forcing it open, whoever holds it.

use std::sync::Arc;

use futures_util::future::try_join_all;
use tokio::sync::oneshot;

use super::Driver;
use crate::error::LossReason;
use crate::protocol::{
    Backoff, Command, CommandError, ElectionOperation, Envelope, IoRuntime, Key, LockKind, LockStatus,
    Operation, Owner, Reply, TrafficClass,
};
use crate::runtime::{sleep_until, timeout_at};
use crate::state_machine::Event;
use crate::time::Timestamp;

impl Driver {
    /// Returns `None` if the lock is free.
    pub(crate) async fn inspect(
        self: &Arc<Self>,
        key: &Arc<Key>,
    ) -> Result<Option<LockStatus>, CommandError> {
        let command = Command {
            operation: Operation::Inspect,
            kind: LockKind::Plain,
            owner: Owner::Local(0),
            payload: None,
        };
        match self.execute_with_retry(key, command).await? {
            Reply::Status(status) => Ok(Some(*status)),
            _ => Ok(None),
        }
    }

    /// Releases each holder whose field `is_selected` by its owner id, so that it cannot affect a later one.
    /// Returns whether there were any.
    pub(crate) async fn force_unlock(
        self: &Arc<Self>,
        key: &Arc<Key>,
        is_selected: impl Fn(&[u8]) -> bool,
    ) -> Result<bool, CommandError> {
        let Some(status) = self.inspect(key).await? else { return Ok(false) };
        let fields = status.holders.iter().map(|(field, _)| field).filter(|field| is_selected(field));
        let holders: Vec<_> = fields.map(|field| parse_holder(status.kind, field)).collect();
        if holders.is_empty() {
            return Ok(false);
        }

        self.run_transaction(None, |transaction| {
            for (id, owner_number) in transaction.get_machine().list_holders(key) {
                let local_owner = self.client_id.format_owner(owner_number);
                if holders.iter().any(|(_, owner)| *owner == local_owner.as_bytes()) {
                    transaction.handle_event(Event::Revoke(id, LossReason::Gone));
                }
            }
        });
        // A Redisson writer may hold the read side too, and the writer's release frees the lock.
        let (writers, others): (Vec<_>, Vec<_>) =
            holders.into_iter().partition(|(kind, _)| *kind == LockKind::Write);
        for holders in [others, writers] {
            let releases = holders.into_iter().map(|(kind, owner)| {
                let operation = Operation::RELEASE;
                self.execute_with_retry(
                    key,
                    Command { operation, kind, owner: Owner::Raw(owner.into()), payload: None },
                )
            });
            try_join_all(releases).await?;
        }
        Ok(true)
    }

    /// Returns zero if this client holds no lock.
    #[cfg(feature = "metrics")]
    pub(crate) fn get_oldest_hold_duration(self: &Arc<Self>) -> std::time::Duration {
        let granted_at =
            self.run_transaction(None, |transaction| transaction.get_machine().find_oldest_grant_time());
        granted_at.map(|granted_at| self.clock.now() - granted_at).unwrap_or_default()
    }

    /// Sends `command` once. It is sent even if the result is dropped.
    pub(super) fn send_admin_command(
        self: &Arc<Self>,
        key: &Arc<Key>,
        command: Command,
    ) -> oneshot::Receiver<Reply> {
        let traffic_class = match command.operation {
            // An announcement waits for the replicas, and a withdrawal must follow it.
            Operation::Election(ElectionOperation::Announce { .. } | ElectionOperation::Withdraw) => {
                TrafficClass::Acquire
            }
            _ => TrafficClass::NoReplicaWait,
        };
        self.run_transaction(None, |transaction| {
            transaction.send_admin_command(|reply_to, origin| Envelope {
                key: key.clone(),
                command,
                reply_to,
                issued_at: origin.now,
                send_deadline: origin.now + self.command_timeout,
                traffic_class,
                io_runtime: IoRuntime::Background,
                reports_write: false,
            })
        })
    }

    /// Retries transient failures for one command timeout.
    pub(super) async fn execute_with_retry(
        self: &Arc<Self>,
        key: &Arc<Key>,
        command: Command,
    ) -> Result<Reply, CommandError> {
        let deadline = Timestamp::tokio_now() + self.command_timeout;
        let mut last_error = CommandError::from_timeout(self.command_timeout);
        let mut backoff = Backoff::default();
        loop {
            let reply = self.send_admin_command(key, command.clone());
            // Unconstrained, so that a reply that is already there is ready whatever the task's budget.
            match timeout_at(deadline, tokio::task::coop::unconstrained(reply)).await {
                Some(Ok(Reply::Failed(error))) => last_error = error,
                Some(Ok(reply)) => return Ok(reply),
                Some(Err(_)) | None => return Err(last_error),
            }
            let delay = backoff.record_failure(Backoff::COMMAND_DELAYS, &mut fastrand::Rng::new());
            let retry_at = Timestamp::tokio_now() + delay;
            if !last_error.kind.is_transient() || retry_at >= deadline {
                return Err(last_error);
            }
            sleep_until(retry_at).await;
        }
    }
}

/// Returns the kind of release that removes the holder in `field`, and its owner id.
fn parse_holder(lock_kind: LockKind, field: &[u8]) -> (LockKind, &[u8]) {
    match (lock_kind, field.strip_suffix(b":write")) {
        (LockKind::Read | LockKind::Write, Some(owner)) => (LockKind::Write, owner),
        (LockKind::Read | LockKind::Write, None) => (LockKind::Read, field),
        // A fair lock is stored like a plain one, and its release notifies the waiters of both.
        (LockKind::Plain | LockKind::Fair, _) => (LockKind::Fair, field),
        (LockKind::Permits(_), _) => (lock_kind, field),
    }
}
