//! The semaphore: a set of permits, each with the deadline of its lease.

use std::time::Duration;

use super::execution::Execution;
use super::record::Semaphore;
use crate::protocol::Reply;

impl Execution<'_> {
    pub(super) fn acquire_permit(&mut self, ttl: Duration, limit: u32) -> Reply {
        let (now, owner) = (self.now, self.owner.clone());
        if let Some(Semaphore { permits, .. }) = &self.record.semaphore
            && permits.len() >= limit as usize
            && permits.get(&owner).is_none()
            && let Some(deadline) = permits.get_earliest().filter(|deadline| *deadline > now)
        {
            return Reply::Busy(Some(deadline - now));
        }
        let permits = &mut self.modify_semaphore(limit).permits;
        let is_new = permits.insert(owner.clone(), now + ttl);
        permits.remove_expired(now);
        // Owners with a higher limit may still hold too many permits.
        if is_new && permits.len() > limit as usize {
            permits.remove(&owner);
            return Reply::Busy(permits.get_earliest().map(|deadline| deadline - now));
        }
        Reply::Ok
    }

    pub(super) fn renew_permit(&mut self, ttl: Duration, limit: u32) -> Reply {
        if !self.has_live_permit() {
            return Reply::NotHeld;
        }
        let (now, owner) = (self.now, self.owner.clone());
        let permits = &mut self.modify_semaphore(limit).permits;
        permits.remove_expired(now);
        permits.insert(owner, now + ttl);
        Reply::Ok
    }

    pub(super) fn release_permit(&mut self, limit: u32) -> Reply {
        let (now, owner) = (self.now, self.owner.clone());
        let Some(deadline) =
            self.record.semaphore.as_mut().and_then(|semaphore| semaphore.permits.remove(&owner))
        else {
            return Reply::NotHeld;
        };
        let semaphore = self.modify_semaphore(limit);
        semaphore.permits.remove_expired(now);
        let available_permits = semaphore.total_permits.saturating_sub(semaphore.permits.len() as u32);
        self.record.semaphore.take_if(|semaphore| semaphore.permits.len() == 0);
        let reply = self.publish_release(available_permits.max(1));
        if deadline > now { reply } else { Reply::NotHeld }
    }

    pub(super) fn has_live_permit(&self) -> bool {
        let deadline =
            self.record.semaphore.as_ref().and_then(|semaphore| semaphore.permits.get(&self.owner));
        deadline.is_some_and(|deadline| deadline > self.now)
    }

    /// Returns the semaphore for writing, created if necessary, with a total of at least `limit`.
    fn modify_semaphore(&mut self, limit: u32) -> &mut Semaphore {
        self.is_modified = true;
        let semaphore = self.record.semaphore.get_or_insert_default();
        semaphore.total_permits = semaphore.total_permits.max(limit);
        semaphore
    }
}
