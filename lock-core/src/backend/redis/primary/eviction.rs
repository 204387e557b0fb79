//! Whether a server's eviction may have removed a lock, or is about to.

use std::time::Duration;

use super::Refusal;
use super::recovery::START_DELAY;
use crate::backend::redis::server_info::ServerInfo;
use crate::time::Timestamp;

pub(super) struct Eviction {
    /// `None` for `noeviction`.
    policy: Option<String>,
    is_near_limit: bool,
    evicted_key_count: Option<u64>,
    last_eviction_at: Timestamp,
    /// Until then the holders of keys that were evicted before this client connected may be running.
    start_deadline: Timestamp,
}

impl Eviction {
    pub(super) fn new(now: Timestamp, info: &ServerInfo) -> Self {
        let mut eviction = Self {
            policy: None,
            is_near_limit: false,
            evicted_key_count: None,
            last_eviction_at: Timestamp::MIN,
            start_deadline: Timestamp::MIN,
        };
        eviction.observe(now, info);
        if eviction.is_possible() && eviction.evicted_key_count > Some(0) {
            eviction.start_deadline = now + START_DELAY;
        }
        eviction
    }

    pub(super) fn is_possible(&self) -> bool {
        self.policy.is_some()
    }

    pub(super) fn get_start_deadline(&self) -> Timestamp {
        self.start_deadline
    }

    pub(super) fn observe(&mut self, now: Timestamp, info: &ServerInfo) {
        if let Some(count) = info.get_number("evicted_keys") {
            let previous_count = self.evicted_key_count.replace(count);
            if previous_count.is_some_and(|previous_count| count > previous_count) {
                self.last_eviction_at = now;
            }
        }
        if let Some(policy) = info.get_text("maxmemory_policy") {
            self.policy = (policy != "noeviction").then(|| policy.to_owned());
            self.is_near_limit = info.is_near_memory_limit();
        }
    }

    /// An eviction may have removed a lock, so a `recovery_period` follows the last one.
    pub(super) fn check_grant(&self, now: Timestamp, recovery_period: Duration) -> Result<(), Refusal> {
        let is_recovering = now < (self.last_eviction_at + recovery_period).max(self.start_deadline);
        if is_recovering || (self.is_possible() && self.is_near_limit) {
            let policy = self.policy.clone().unwrap_or_else(|| "noeviction".to_owned());
            return Err(Refusal::Eviction { policy });
        }
        Ok(())
    }
}
