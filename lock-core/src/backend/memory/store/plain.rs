//! The plain lock: a hash whose only field is the owner.

use std::time::Duration;

use super::execution::{Execution, WAKE_ONE};
use crate::protocol::Reply;

impl Execution<'_> {
    pub(super) fn acquire_plain(&mut self, ttl: Duration) -> Reply {
        // A repeated acquire leaves the hold count as it is.
        let hold_count = match self.record.hash {
            None => Some(1),
            Some(_) if self.has_field(&self.owner) => None,
            Some(_) => return self.reply_busy(),
        };
        self.write_hold(self.owner.clone(), ttl, hold_count);
        Reply::Ok
    }

    pub(super) fn renew_plain(&mut self, ttl: Duration, hold_count: Option<u32>) -> Reply {
        let owner = self.owner.clone();
        if !self.is_sole_holder() {
            self.remove_field(&owner);
            return Reply::NotHeld;
        }
        self.write_hold(owner, ttl, hold_count);
        Reply::Ok
    }

    pub(super) fn release_plain(&mut self) -> Reply {
        if !self.remove_field(&self.owner.clone()) {
            return Reply::NotHeld;
        }
        self.publish_release(WAKE_ONE)
    }

    pub(super) fn is_sole_holder(&self) -> bool {
        self.has_field(&self.owner) && self.record.hash.as_ref().is_some_and(|hash| hash.mode.is_none())
    }
}
