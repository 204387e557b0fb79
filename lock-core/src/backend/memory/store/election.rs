//! The leader's record, which counts only while its owner holds the lock.

use std::sync::Arc;

use super::execution::{Execution, WAKE_ALL};
use super::record::LeaderRecord;
use crate::protocol::{Announcement, ElectionOperation, LeaderStatus, Payload, Reply};

impl Execution<'_> {
    pub(super) fn run_election_operation(&mut self, operation: ElectionOperation, channel: String) -> Reply {
        match operation {
            ElectionOperation::ReadLeader => return self.read_leader(),
            ElectionOperation::Withdraw => _ = self.take_own_record(),
            ElectionOperation::Announce { ttl } => {
                let payload = self.command.payload.as_deref();
                let Some(Payload::Announcement(new)) = payload.filter(|_| self.has_field(&self.owner)) else {
                    return Reply::NotHeld;
                };
                let stored = self.take_own_record().map(|record| record.announcement);
                let announcement = stored
                    .filter(|stored| stored.revision > new.revision)
                    .unwrap_or_else(|| Arc::new(new.clone()));
                let record =
                    LeaderRecord { owner: self.owner.clone(), announcement, expires_at: self.now + ttl };
                self.record.leader = Some(Box::new(record));
            }
        }
        self.publish(channel, WAKE_ALL);
        Reply::Ok
    }

    fn take_own_record(&mut self) -> Option<Box<LeaderRecord>> {
        self.record.leader.take_if(|record| record.owner == self.owner)
    }

    fn read_leader(&self) -> Reply {
        match &self.record.leader {
            Some(record) if self.has_field(&record.owner) => Reply::Leader(Box::new(LeaderStatus {
                owner: record.owner.as_bytes().into(),
                announcement: Announcement::clone(&record.announcement),
                time_left: Some(self.get_lock_ttl()),
            })),
            _ => Reply::Ok,
        }
    }
}
