//! The client queue of `lua/queue.lua`, which explains it.

use std::collections::VecDeque;
use std::sync::Arc;
use std::time::Duration;

use super::Message;
use super::execution::Execution;
use crate::protocol::{ClientId, LockKind, Operation, QueuePosition, QueueUpdate, Reply, SubscriberCount};
use crate::time::Timestamp;

const MAX_SERVED_CLIENTS: usize = 64;
const MAX_ANNOUNCED_CLIENTS: usize = 9;
const MAX_INDEX: usize = 32;

#[derive(Clone, Debug, Default)]
pub(super) struct ClientQueue {
    pub(super) entries: VecDeque<Entry>,
    /// When all entries are deleted. `None` if there are none.
    pub(super) expires_at: Option<Timestamp>,
    pub(super) pause: Option<ActivePause>,
}

#[derive(Clone, Debug)]
pub(super) struct Entry {
    pub(super) client: Arc<str>,
    pub(super) kind: LockKind,
    pub(super) deadline: Timestamp,
    pub(super) claim_timeout: Duration,
}

#[derive(Clone, Copy, Debug)]
pub(super) struct ActivePause {
    pub(super) is_unconditional: bool,
    pub(super) expires_at: Timestamp,
}

impl ClientQueue {
    pub(super) fn get_next_expiry(&self) -> Option<Timestamp> {
        self.expires_at.into_iter().chain(self.pause.map(|pause| pause.expires_at)).min()
    }

    pub(super) fn remove_expired(&mut self, now: Timestamp) {
        self.pause.take_if(|pause| pause.expires_at <= now);
        if self.expires_at.take_if(|expiry| *expiry <= now).is_some() {
            self.entries.clear();
        }
    }

    /// Appends `entry`, or replaces that of its client. Returns its index, and whether it is new.
    fn upsert_entry(&mut self, entry: Entry) -> (usize, bool) {
        self.expires_at = self.expires_at.max(Some(entry.deadline));
        match self.entries.iter().position(|other| other.client == entry.client) {
            Some(index) => {
                self.entries[index] = entry;
                (index, false)
            }
            None => {
                self.entries.push_back(entry);
                (self.entries.len() - 1, true)
            }
        }
    }
}

/// An acquire's rank in the queue.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Turn {
    Behind,
    First,
    Reserved,
}

/// One command that uses a client queue.
struct QueueExecution<'a, 'b> {
    execution: &'a mut Execution<'b>,
    queue: ClientQueue,
    client: Arc<str>,
    reserved_clients: Vec<Arc<str>>,
    has_advanced: bool,
    retry_after: Duration,
}

impl Execution<'_> {
    pub(super) fn run_with_client_queue(&mut self) -> Reply {
        let (kind, operation) = (self.command.kind, self.command.operation);
        let prefix = kind.get_policy().queue_prefix;
        let mut queued = QueueExecution {
            queue: self.record.client_queues.remove(prefix).unwrap_or_default(),
            client: self.client_id.format_queue_member(kind).into(),
            reserved_clients: Vec::new(),
            has_advanced: false,
            retry_after: Duration::ZERO,
            execution: self,
        };
        let reply = match operation {
            Operation::Acquire { ttl, waiter_ttl, claim_timeout_ms, .. } => {
                queued.acquire(ttl, waiter_ttl, Duration::from_millis(claim_timeout_ms.into()))
            }
            Operation::Release { update, .. } => queued.end_hold(update, false),
            Operation::Retain { update, .. } => queued.end_hold(update, true),
            _ => queued.execution.run_operation(),
        };
        let queue = queued.queue;
        self.record.client_queues.insert(prefix, queue);
        reply
    }
}

impl QueueExecution<'_, '_> {
    fn acquire(&mut self, ttl: Duration, waiter_ttl: Option<Duration>, claim_timeout: Duration) -> Reply {
        let (kind, client) = (self.execution.command.kind, self.client.clone());
        let was_reserved = self.cancel_reservation();
        self.execution.messages.clear();
        let is_paused = self.is_paused();
        let turn = match was_reserved {
            true => Turn::Reserved,
            false if !is_paused && self.serve_clients(Some(&client)) => Turn::First,
            false => Turn::Behind,
        };
        let mut reply = match is_paused && !was_reserved {
            true => Reply::Busy(Some(self.retry_after)),
            false => self.acquire_as(self.execution.owner.clone(), kind, ttl, waiter_ttl, turn),
        };

        let is_granted = matches!(reply, Reply::Ok);
        if is_granted {
            self.remove_client(&client);
        }
        if let (Reply::Busy(Some(time_left)), Turn::First | Turn::Reserved) = (&reply, turn) {
            self.retry_after = *time_left;
        }
        if (was_reserved || is_granted) && !is_paused {
            self.serve_clients(None);
        }
        if let (Reply::Busy(time_left), Some(waiter_ttl)) = (&reply, waiter_ttl) {
            let deadline = self.execution.now + waiter_ttl;
            let (index, is_new) = self.queue.upsert_entry(Entry { client, kind, deadline, claim_timeout });
            reply = Reply::Queued(QueuePosition {
                time_left: *time_left,
                index: index.min(MAX_INDEX) as u16,
                is_new,
            });
        }
        self.announce_queue();
        reply
    }

    fn end_hold(&mut self, update: QueueUpdate, is_retention: bool) -> Reply {
        let was_held = !matches!(self.execution.run_operation(), Reply::NotHeld);
        if update.leaves_queue {
            self.cancel_reservation();
            self.remove_client(&self.client.clone());
        }
        let message = self.execution.messages.drain(..).next_back();

        let (mut queueing, foreign) = self.count_subscribers();
        if !self.queue.entries.is_empty() {
            queueing = queueing.max(self.queue.entries.len() as u32 + 1);
        }
        if let Some(pause) = update.pause.filter(|pause| was_held && (pause.is_unconditional || foreign > 0))
        {
            let expires_at = self.execution.now + Duration::from_millis(pause.duration_ms.into());
            self.queue
                .pause
                .get_or_insert(ActivePause { is_unconditional: pause.is_unconditional, expires_at });
            self.has_advanced = true;
        }
        self.has_advanced |= was_held && is_retention;
        if !self.is_paused() {
            self.serve_clients(None);
        }
        self.announce_queue();

        if let Some(mut message) = message.filter(|_| foreign > 0 || self.reserved_clients.is_empty()) {
            message.payload.insert(0, '0');
            self.execution.messages.push(message);
        }
        if was_held {
            Reply::Released(SubscriberCount::ByProtocol { queueing, foreign })
        } else {
            Reply::NotHeld
        }
    }

    /// Returns whether no client is left ahead of `last_client`, which is not served.
    fn serve_clients(&mut self, last_client: Option<&str>) -> bool {
        for _ in 0..MAX_SERVED_CLIENTS {
            let first = self.queue.entries.front().filter(|entry| Some(&*entry.client) != last_client);
            let Some(Entry { client, kind, deadline, claim_timeout }) = first.cloned() else { return true };
            if deadline > self.execution.now {
                let waiter_ttl = Some(deadline - self.execution.now);
                if let Reply::Busy(time_left) =
                    self.acquire_as(client.clone(), kind, claim_timeout, waiter_ttl, Turn::First)
                {
                    self.retry_after = time_left.unwrap_or_default();
                    return false;
                }
                self.reserved_clients.push(client.clone());
            }
            self.remove_client(&client);
        }
        false
    }

    fn acquire_as(
        &mut self,
        owner: Arc<str>,
        kind: LockKind,
        ttl: Duration,
        waiter_ttl: Option<Duration>,
        turn: Turn,
    ) -> Reply {
        let is_writer_queued = self.execution.record.writer_intent.as_ref().is_some_and(|intent| {
            let tag = ClientId::get_tag(&intent.owner);
            self.queue.entries.iter().any(|entry| ClientId::get_tag(&entry.client) == tag)
        });
        let ignores_intent = turn == Turn::Reserved || (turn == Turn::First && is_writer_queued);
        self.run_as(owner, |execution| match kind {
            LockKind::Plain | LockKind::Fair => execution.acquire_plain(ttl),
            LockKind::Read => execution.acquire_read(ttl, ignores_intent),
            LockKind::Write => execution.acquire_write(ttl, waiter_ttl.filter(|_| turn != Turn::Behind)),
            LockKind::Permits(limit) => execution.acquire_permit(ttl, limit),
        })
    }

    /// Returns whether the caller's client had a reservation.
    fn cancel_reservation(&mut self) -> bool {
        let reply = self.run_as(self.client.clone(), |execution| match execution.command.kind {
            LockKind::Read | LockKind::Write if execution.has_field(&execution.owner) => {
                execution.release_read()
            }
            LockKind::Read | LockKind::Write => execution.release_write(),
            kind => execution.release(kind),
        });
        !matches!(reply, Reply::NotHeld)
    }

    fn run_as(&mut self, owner: Arc<str>, operation: impl FnOnce(&mut Execution) -> Reply) -> Reply {
        let caller = std::mem::replace(&mut self.execution.owner, owner);
        let reply = operation(self.execution);
        self.execution.owner = caller;
        reply
    }

    fn remove_client(&mut self, client: &str) {
        if let Some(index) = self.queue.entries.iter().position(|entry| *entry.client == *client) {
            self.queue.entries.remove(index);
            self.queue.expires_at.take_if(|_| self.queue.entries.is_empty());
            self.has_advanced = true;
        }
    }

    /// Ends a conditional pause that no foreign client needs any more.
    fn is_paused(&mut self) -> bool {
        let Some(pause) = self.queue.pause else { return false };
        if !pause.is_unconditional && self.count_subscribers().1 == 0 {
            self.queue.pause = None;
            return false;
        }
        self.retry_after = pause.expires_at - self.execution.now;
        true
    }

    /// Returns the numbers of queueing and of foreign subscribers.
    fn count_subscribers(&self) -> (u32, u32) {
        let queueing = (self.execution.count_subscribers)(&self.get_queue_channel());
        let total = (self.execution.count_subscribers)(&self.execution.get_channel());
        (queueing, total.saturating_sub(queueing))
    }

    fn announce_queue(&mut self) {
        let waiting_clients =
            self.queue.entries.iter().take(MAX_ANNOUNCED_CLIENTS).map(|entry| &entry.client);
        let tags: Vec<_> = self
            .reserved_clients
            .iter()
            .chain(waiting_clients)
            .map(|client| ClientId::get_tag(client))
            .collect();
        if self.has_advanced && !tags.is_empty() {
            let payload = format!(
                "{} {} {}",
                self.reserved_clients.len(),
                self.retry_after.as_millis(),
                tags.join(" ")
            );
            self.execution.messages.push(Message { channel: self.get_queue_channel(), payload });
        }
    }

    fn get_queue_channel(&self) -> String {
        self.execution.command.kind.format_queue_channel(self.execution.key)
    }
}
