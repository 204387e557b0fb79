//! The fair lock: a plain lock behind a queue of waiters, each with a channel of its own.

use std::collections::VecDeque;
use std::sync::Arc;
use std::time::Duration;

use super::DeadlineSet;
use super::execution::{Execution, WAKE_ONE};
use super::record::FairQueue;
use crate::protocol::Reply;

impl Execution<'_> {
    pub(super) fn acquire_fair(&mut self, ttl: Duration, waiter_ttl: Option<Duration>) -> Reply {
        let owner = self.owner.clone();
        if self.has_field(&owner) {
            return self.acquire_plain(ttl);
        }
        let preceding_waiter = self.get_first_live_waiter().filter(|(waiter, _)| *waiter != owner);
        let reply = match preceding_waiter {
            _ if self.record.hash.is_some() => self.reply_busy(),
            Some((waiter, remaining_ttl)) => {
                self.wake_waiter(&waiter);
                Reply::Busy(Some(remaining_ttl))
            }
            None => {
                self.remove_waiter(&owner);
                return self.acquire_plain(ttl);
            }
        };
        if let Some(waiter_ttl) = waiter_ttl {
            self.upsert_waiter(waiter_ttl);
        }
        reply
    }

    /// Also removes the owner from the queue.
    pub(super) fn release_fair(&mut self) -> Reply {
        let owner = self.owner.clone();
        let was_held = self.remove_field(&owner);
        if was_held {
            self.publish(self.get_channel(), WAKE_ONE);
        } else {
            self.remove_waiter(&owner);
        }
        if self.record.hash.is_none() {
            self.wake_first_waiter();
        }
        if was_held { Reply::Ok } else { Reply::NotHeld }
    }

    pub(super) fn wake_first_waiter(&mut self) {
        if let Some((waiter, _)) = self.get_first_live_waiter() {
            self.wake_waiter(&waiter);
        }
    }

    fn wake_waiter(&mut self, waiter: &str) {
        self.publish(format!("{}:{waiter}", self.get_channel()), WAKE_ONE);
    }

    /// Removes expired waiters from the front. Returns the first other one, and its remaining TTL.
    fn get_first_live_waiter(&mut self) -> Option<(Arc<str>, Duration)> {
        loop {
            let queue = self.record.fair_queue.as_ref()?;
            let waiter = queue.waiters.front()?.clone();
            let deadline = queue.heartbeat_deadlines.get(&waiter)?;
            if deadline > self.now {
                return Some((waiter, deadline - self.now));
            }
            self.remove_waiter(&waiter);
        }
    }

    /// Appends the owner to the queue, or extends its deadline.
    fn upsert_waiter(&mut self, waiter_ttl: Duration) {
        let deadline = self.now + waiter_ttl;
        let queue = self.record.fair_queue.get_or_insert_with(|| FairQueue {
            waiters: VecDeque::new(),
            heartbeat_deadlines: DeadlineSet::default(),
            expires_at: deadline,
        });
        if queue.heartbeat_deadlines.insert(self.owner.clone(), deadline) {
            queue.waiters.push_back(self.owner.clone());
        }
        queue.expires_at = queue.heartbeat_deadlines.get_latest().unwrap_or(deadline);
    }

    fn remove_waiter(&mut self, waiter: &str) {
        let Some(queue) = &mut self.record.fair_queue else { return };
        if queue.heartbeat_deadlines.remove(waiter).is_some()
            && let Some(index) = queue.waiters.iter().position(|queued| **queued == *waiter)
        {
            queue.waiters.remove(index);
        }
        self.record.fair_queue.take_if(|queue| queue.waiters.is_empty());
    }
}
