//! The read-write lock: a hash with a mode and a field for each holder, and a key for each reader.

use std::sync::Arc;
use std::time::Duration;

use super::execution::{Execution, WAKE_ALL, WAKE_ONE};
use super::record::{Mode, WriterIntent};
use crate::protocol::Reply;

/// From this many readers on, a command examines only a sample of them.
const READER_SAMPLE_SIZE: usize = 3;

impl Execution<'_> {
    pub(super) fn acquire_read(&mut self, ttl: Duration, ignores_intent: bool) -> Reply {
        if self.record.hash.as_ref().is_some_and(|hash| hash.mode != Some(Mode::Read)) {
            return self.reply_busy();
        }
        if let Some(intent) = &self.record.writer_intent
            && !ignores_intent
            && !self.has_field(&self.owner)
        {
            return Reply::Busy(Some(intent.expires_at - self.now));
        }
        self.write_reader(ttl, Some(1));
        Reply::Ok
    }

    pub(super) fn renew_read(&mut self, ttl: Duration, hold_count: Option<u32>) -> Reply {
        if !self.is_reader() {
            return Reply::NotHeld;
        }
        self.write_reader(ttl, hold_count);
        Reply::Ok
    }

    pub(super) fn release_read(&mut self) -> Reply {
        let owner = self.owner.clone();
        self.record.reader_leases.remove(&owner);
        if !self.remove_field(&owner) {
            return Reply::NotHeld;
        }
        let Some(reader_ttl) = self.get_max_reader_ttl() else {
            return self.publish_release(WAKE_ONE);
        };
        self.write_hold(owner, reader_ttl.min(self.get_lock_ttl()), None);
        self.reply_released(&self.get_channel())
    }

    pub(super) fn acquire_write(&mut self, ttl: Duration, intent_ttl: Option<Duration>) -> Reply {
        let field = self.get_writer_field();
        if let Some(hash) = &self.record.hash
            && !self.has_field(&field)
        {
            if hash.mode != Some(Mode::Read) {
                return self.reply_busy();
            }
            if let Some(reader_ttl) = self.get_max_reader_ttl() {
                if let Some(intent_ttl) = intent_ttl {
                    let intent =
                        WriterIntent { owner: self.owner.clone(), expires_at: self.now + intent_ttl };
                    self.record.writer_intent = Some(intent);
                }
                return Reply::Busy(Some(reader_ttl));
            }
        }
        self.modify_hash().mode = Some(Mode::Write);
        self.write_hold(field, ttl, Some(1));
        self.record.writer_intent = None;
        Reply::Ok
    }

    pub(super) fn renew_write(&mut self, ttl: Duration, hold_count: Option<u32>) -> Reply {
        let field = self.get_writer_field();
        if !self.has_field(&field) {
            return Reply::NotHeld;
        }
        self.write_hold(field, ttl, hold_count);
        Reply::Ok
    }

    /// Also removes the owner's intent.
    pub(super) fn release_write(&mut self) -> Reply {
        if self.remove_field(&self.get_writer_field()) {
            return self.publish_release(WAKE_ALL);
        }
        if self.record.writer_intent.take_if(|intent| intent.owner == self.owner).is_some() {
            self.publish(self.get_channel(), WAKE_ALL);
        }
        Reply::NotHeld
    }

    pub(super) fn downgrade(&mut self, ttl: Duration) -> Reply {
        if !self.remove_field(&self.get_writer_field()) {
            return self.renew_read(ttl, None);
        }
        self.write_reader(ttl, Some(1));
        self.publish(self.get_channel(), WAKE_ALL);
        Reply::Ok
    }

    pub(super) fn is_reader(&self) -> bool {
        self.has_field(&self.owner) && self.record.reader_leases.get(&self.owner).is_some()
    }

    pub(super) fn get_writer_field(&self) -> Arc<str> {
        [&self.owner, ":write"].concat().into()
    }

    /// Never shortens the hash's TTL, which another reader may need.
    fn write_reader(&mut self, ttl: Duration, hold_count: Option<u32>) {
        self.record.reader_leases.insert(self.owner.clone(), self.now + ttl);
        if hold_count.is_some() || self.get_lock_ttl() < ttl {
            self.write_hold(self.owner.clone(), ttl.max(self.get_lock_ttl()), hold_count);
            self.modify_hash().mode = Some(Mode::Read);
        }
    }

    /// Removes expired readers. Returns for how long the others need the hash, or `None` if there are none.
    fn get_max_reader_ttl(&mut self) -> Option<Duration> {
        loop {
            let readers = self.record.hash.as_ref()?.hold_counts.keys();
            let sample: Vec<_> = readers.take(READER_SAMPLE_SIZE).cloned().collect();
            let mut max_ttl = None;
            for reader in &sample {
                match self.record.reader_leases.get(reader) {
                    Some(deadline) => max_ttl = max_ttl.max(Some(deadline - self.now)),
                    None => _ = self.remove_field(reader),
                }
            }
            match max_ttl {
                Some(ttl) if sample.len() < READER_SAMPLE_SIZE => return Some(ttl),
                Some(ttl) => return Some(ttl.max(self.get_lock_ttl())),
                None => {}
            }
        }
    }
}
