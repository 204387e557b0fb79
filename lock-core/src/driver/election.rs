//! The commands on a leader's record.

use std::sync::Arc;
use std::time::Duration;

use super::Driver;
use crate::protocol::{
    Announcement, Command, CommandError, ElectionOperation, Key, LeaderStatus, LockKind, Operation, Owner,
    Payload, Reply,
};

impl Driver {
    /// Returns `false` if the owner with `owner_number` no longer holds the lock.
    pub(crate) async fn announce_leader(
        self: &Arc<Self>,
        key: &Arc<Key>,
        owner_number: u64,
        announcement: Announcement,
        ttl: Duration,
    ) -> Result<bool, CommandError> {
        let command = make_command(ElectionOperation::Announce { ttl }, owner_number);
        let command = Command { payload: Some(Arc::new(Payload::Announcement(announcement))), ..command };
        Ok(matches!(self.execute_with_retry(key, command).await?, Reply::Ok))
    }

    /// Sends the command at once, and returns a future of its reply. It is not retried, because
    /// observers also learn of the change from the next leader, or when the lease would have ended.
    pub(crate) fn withdraw_leader(
        self: &Arc<Self>,
        key: &Arc<Key>,
        owner_number: u64,
    ) -> impl Future + use<> {
        self.send_admin_command(key, make_command(ElectionOperation::Withdraw, owner_number))
    }

    pub(crate) async fn read_leader(
        self: &Arc<Self>,
        key: &Arc<Key>,
    ) -> Result<Option<LeaderStatus>, CommandError> {
        match self.execute_with_retry(key, make_command(ElectionOperation::ReadLeader, 0)).await? {
            Reply::Leader(status) => Ok(Some(*status)),
            _ => Ok(None),
        }
    }
}

fn make_command(operation: ElectionOperation, owner_number: u64) -> Command {
    let owner = Owner::Local(owner_number);
    Command { operation: Operation::Election(operation), kind: LockKind::Plain, owner, payload: None }
}
