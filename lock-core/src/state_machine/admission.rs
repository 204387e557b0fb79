//! Which local requests may send an acquire. The others queue in the process and cost the store nothing.

use super::context::{Context, Task};
use super::lock_state::LockState;
use super::request::{Request, RequestState};
use super::scope::LockScope;
use super::wait_queue::WaiterSet;
use super::{AcquireError, acquire, release, stall};
use crate::protocol::{Concurrency, KindPolicy, WaitProtocol};

/// A client's further waiters for one fair lock queue locally, which bounds the cost of removing them.
const MAX_SERVER_QUEUED_REQUESTS: u32 = 1024;

/// How a request counts against the requests that want to follow it.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Admission {
    None,
    Acquiring,
    Held,
    Releasing,
    /// Its release is on the wire. An acquire could overtake that, so only one that can retry may follow.
    ReleaseWritten,
}

/// Counts the admitted requests of one lock.
#[derive(Debug, Default, PartialEq, Eq)]
pub(super) struct AdmissionCounts {
    total: u32,
    // By policy.
    shared: u32,
    limited: u32,
    server_queued: u32,
    // By admission.
    held: u32,
    releasing: u32,
    /// Not part of `total`.
    written_releases: u32,
}

impl AdmissionCounts {
    pub(super) fn update_counts(&mut self, policy: &KindPolicy, old: Admission, new: Admission) {
        let update = |count: &mut u32, was_counted: bool, is_counted: bool| {
            *count = *count + u32::from(is_counted) - u32::from(was_counted);
        };
        let was_admitted = !matches!(old, Admission::None | Admission::ReleaseWritten);
        let is_admitted = !matches!(new, Admission::None | Admission::ReleaseWritten);
        update(
            &mut self.written_releases,
            old == Admission::ReleaseWritten,
            new == Admission::ReleaseWritten,
        );
        update(&mut self.total, was_admitted, is_admitted);
        update(&mut self.held, old == Admission::Held, new == Admission::Held);
        update(&mut self.releasing, old == Admission::Releasing, new == Admission::Releasing);
        match policy.concurrency {
            Concurrency::Shared => update(&mut self.shared, was_admitted, is_admitted),
            Concurrency::Limited(_) => update(&mut self.limited, was_admitted, is_admitted),
            Concurrency::Exclusive => {}
        }
        if policy.wait_protocol == WaitProtocol::ServerQueue {
            update(&mut self.server_queued, was_admitted, is_admitted);
        }
    }

    pub(super) fn get_total(&self) -> u32 {
        self.total
    }

    pub(super) fn get_holder_count(&self) -> u32 {
        self.held
    }

    pub(super) fn get_acquiring_count(&self) -> u32 {
        self.total - self.held - self.releasing
    }

    /// Whether the release of one holder admits another request of the holder's kind.
    pub(super) fn can_replace_holder(&self, concurrency: Concurrency) -> bool {
        match concurrency {
            Concurrency::Exclusive => self.total == 1,
            Concurrency::Shared => self.total == self.shared,
            Concurrency::Limited(limit) => self.total == self.limited && self.total <= limit,
        }
    }

    /// Whether such a request could hold the lock together with all admitted requests.
    fn is_compatible(&self, concurrency: Concurrency) -> bool {
        match concurrency {
            Concurrency::Exclusive => self.total == 0,
            Concurrency::Shared => self.total == self.shared,
            Concurrency::Limited(limit) => self.total == self.limited && self.total < limit,
        }
    }
}

/// Handles a new request.
pub(super) fn admit_or_enqueue(
    cx: &mut Context,
    lock: &mut LockState,
    request: &mut Request,
    capacity: Result<(), AcquireError>,
) {
    lock.add_request(request);
    if let Err(error) = cx.check_open().and(capacity) {
        return release::reject_request(cx, lock, request, error);
    }
    let is_admissible = lock.waiters.is_empty(WaiterSet::Local) && can_send_acquire(lock, request);
    if is_admissible {
        acquire::send_acquire(cx, lock, request);
    } else {
        enqueue_request(cx, lock, request);
    }
}

pub(super) fn enqueue_request(cx: &mut Context, lock: &mut LockState, request: &mut Request) {
    request.state = RequestState::Queued;
    lock.waiters.insert(WaiterSet::Local, request.id);
    if !request.is_blocking {
        lock.waiters.insert(WaiterSet::Nonblocking, request.id);
    }
    stall::schedule_preemption(cx, lock);
    cx.schedule_task(Task::AdmitWaiters);
}

pub(super) fn dequeue_request(lock: &mut LockState, request: &Request) {
    lock.waiters.remove(WaiterSet::Local, request.id);
    lock.waiters.remove(WaiterSet::Nonblocking, request.id);
}

/// Admits queued requests in order, then rejects the nonblocking ones if the lock is known to be busy.
pub(super) fn admit_waiters(scope: &mut LockScope) {
    if scope.cx.resources.is_closed {
        return;
    }
    while let Some(id) = scope.lock.waiters.get_first(WaiterSet::Local) {
        let request = scope.get_request(id);
        if !can_send_acquire(scope.lock, request) {
            break;
        }
        scope.update_request(id, |cx, lock, request| {
            dequeue_request(lock, request);
            acquire::send_acquire(cx, lock, request);
        });
    }

    if is_known_busy(scope.lock) {
        // A wait that ends before the next reply was spent on contention, not on a silent store.
        scope.lock.observations.record_contention();
        for id in scope.lock.waiters.list_ids(WaiterSet::Nonblocking) {
            scope.update_request(id, acquire::reject_as_busy);
        }
    }
}

fn is_known_busy(lock: &LockState) -> bool {
    let counts = lock.get_admission_counts();
    let is_held_locally = counts.held > 0 && counts.releasing == 0;
    let is_held_remotely =
        !lock.waiters.is_empty(WaiterSet::Remote) && lock.observations.get_last_error().is_none();
    is_held_locally || is_held_remotely
}

pub(super) fn can_send_acquire(lock: &LockState, request: &Request) -> bool {
    let counts = lock.get_admission_counts();
    let policy = request.get_policy();
    match policy.wait_protocol {
        _ if counts.written_releases > 0 && !request.is_blocking => false,
        // The store keeps the order, so every waiter must register there.
        WaitProtocol::ServerQueue => {
            counts.total == counts.server_queued
                && counts.total < MAX_SERVER_QUEUED_REQUESTS
                && (request.is_blocking || counts.releasing == 0)
        }
        // One remote waiter retries on behalf of the local queue.
        _ if !lock.waiters.is_empty(WaiterSet::Remote) => false,
        // Only the store knows the `retry_after` of a rate limit, and a burst then shares one batch.
        _ if !request.is_blocking && request.params.get_rate_period().is_some() => {
            counts.total == counts.limited
        }
        // It does not wait for local readers, because its intent keeps out the readers of other clients.
        WaitProtocol::WriterIntent if request.is_blocking => counts.is_compatible(Concurrency::Shared),
        WaitProtocol::WriterIntent | WaitProtocol::SharedChannel => counts.is_compatible(policy.concurrency),
    }
}
