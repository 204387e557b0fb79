//! When a remote waiter retries: on a notification, when the holder's lease ends, or by polling.

use std::time::Duration;

use super::acquire;
use super::context::{Context, Task};
use super::lock_state::LockState;
use super::request::{Request, RequestState};
use super::scope::LockScope;
use super::subscriptions::Subscriber;
use super::wait_queue::WaiterSet;
use crate::protocol::{
    CLAIM_TIMEOUT, Concurrency, EXPIRY_MARGIN, Notification, SubscriptionState, WaitProtocol,
};
use crate::time::Timestamp;

/// Deleting a key publishes nothing, so even a subscribed waiter polls.
const SLOW_POLL_INTERVAL: Duration = Duration::from_secs(1);
/// For a waiter without an active subscription.
const FAST_POLL_INTERVAL: Duration = Duration::from_millis(50);
/// The fast interval grows with each such number of waiters, which bounds the load on the store.
const WAITERS_PER_FAST_POLL_INTERVAL: usize = 200;
const POLL_GRID_STEPS_PER_INTERVAL: u32 = 4;
const HEARTBEATS_PER_WAITER_TTL: u32 = 3;

/// Subscribes a remote waiter and sets its timers. The lock expires at `free_at`, unless it is renewed.
/// `queue_index` clients are ahead in the client queue, and each gets the time to act first.
pub(super) fn wait_for_release(
    cx: &mut Context,
    lock: &mut LockState,
    request: &mut Request,
    free_at: Option<Timestamp>,
    queue_index: u16,
) {
    let is_server_queued = request.get_policy().wait_protocol == WaitProtocol::ServerQueue;
    let is_follower = is_server_queued && lock.waiters.get_first(WaiterSet::Remote) != Some(request.id);
    let subscription_state = if is_server_queued {
        ensure_waiter_subscription(cx, lock, request, is_follower)
    } else {
        ensure_lock_subscription(cx, lock, request)
    };
    let queue_delay = CLAIM_TIMEOUT * queue_index.into();
    let poll_interval = match subscription_state {
        _ if !cx.get_config().has_other_clients => None,
        SubscriptionState::Active | SubscriptionState::Pending if is_follower => None,
        SubscriptionState::Active if !lock.fairness.has_missed_reservation() => {
            Some(SLOW_POLL_INTERVAL.max(queue_delay))
        }
        _ => Some(get_fast_poll_interval(cx)),
    };
    let entry_ttl = cx.get_config().has_expiry.then(|| request.params.get_queue_entry_ttl());
    let heartbeat_interval = entry_ttl.map(|ttl| ttl / HEARTBEATS_PER_WAITER_TTL);

    let interval = poll_interval.into_iter().chain(heartbeat_interval).min();
    let poll_at = interval.map(|interval| (cx.now + interval).floor(interval / POLL_GRID_STEPS_PER_INTERVAL));
    let retry_at = free_at.filter(|_| !is_follower).map_or(Timestamp::MAX, |free_at| free_at + queue_delay);
    request.state = RequestState::WaitingForRelease {
        poll_at: poll_at.unwrap_or(Timestamp::MAX),
        retry_at: retry_at.min(lock.fairness.replace_announced_retry(Timestamp::MAX)),
    };
}

fn get_fast_poll_interval(cx: &Context) -> Duration {
    let factor = 1 + cx.polling_waiter_count / WAITERS_PER_FAST_POLL_INTERVAL;
    (FAST_POLL_INTERVAL * factor as u32).min(SLOW_POLL_INTERVAL)
}

/// Returns for how long a reservation must wait for this client.
pub(super) fn get_claim_timeout(cx: &Context, lock: &LockState) -> Duration {
    let is_polling = lock.get_subscription_state(cx) == SubscriptionState::Denied
        || lock.fairness.has_missed_reservation();
    lock.fairness.get_claim_timeout(if is_polling { get_fast_poll_interval(cx) } else { Duration::ZERO })
}

fn ensure_lock_subscription(cx: &mut Context, lock: &mut LockState, request: &Request) -> SubscriptionState {
    let kind = request.params.kind;
    let subscriber = Subscriber::Lock { channel_prefix: kind.get_policy().channel_prefix };
    let state = lock.get_subscription_state(cx);
    let current = lock.subscription.and_then(|id| cx.resources.subscriptions.get_subscriber(id));
    if state != SubscriptionState::Closed && current == Some((lock.id, subscriber)) {
        return state;
    }
    lock.unsubscribe_channels(cx);
    if cx.get_config().has_other_clients {
        lock.queue_subscription =
            Some(cx.subscribe_channel(lock, subscriber, kind.format_queue_channel(&lock.key)));
    }
    lock.subscription = Some(cx.subscribe_channel(lock, subscriber, kind.format_channel(&lock.key)));
    SubscriptionState::Pending
}

/// Each waiter in the store's queue has its own channel. None is needed while the lock passes between
/// local requests, so they all subscribe only when the first finds it held by another client.
fn ensure_waiter_subscription(
    cx: &mut Context,
    lock: &mut LockState,
    request: &mut Request,
    is_follower: bool,
) -> SubscriptionState {
    if cx.resources.subscriptions.get_state(request.subscription) == SubscriptionState::Closed {
        if is_follower || lock.get_admission_counts().get_holder_count() > 0 {
            lock.waiters.insert(WaiterSet::Unsubscribed, request.id);
            return SubscriptionState::Active;
        }
        subscribe_waiter(cx, lock, request);
    }
    if !is_follower {
        cx.schedule_task(Task::SubscribeWaiters);
    }
    cx.resources.subscriptions.get_state(request.subscription)
}

pub(super) fn subscribe_waiters(scope: &mut LockScope) {
    while let Some(id) = scope.lock.waiters.get_first(WaiterSet::Unsubscribed) {
        scope.update_request(id, subscribe_waiter);
    }
}

fn subscribe_waiter(cx: &mut Context, lock: &mut LockState, request: &mut Request) {
    lock.waiters.remove(WaiterSet::Unsubscribed, request.id);
    cx.unsubscribe_channel(request.subscription.take());
    let owner = cx.get_config().client_id.format_owner(request.get_owner_number());
    let channel = format!("{}:{owner}", request.params.kind.format_channel(&lock.key));
    request.subscription = Some(cx.subscribe_channel(lock, Subscriber::Waiter(request.id), channel));
}

pub(super) fn stop_waiting(cx: &mut Context, lock: &mut LockState, request: &mut Request) {
    cx.unsubscribe_channel(request.subscription.take());
    lock.waiters.remove(WaiterSet::Remote, request.id);
    lock.waiters.remove(WaiterSet::Unsubscribed, request.id);
}

/// `is_unopposed`: the request's first acquire found nobody ahead in the client queue.
pub(super) fn stop_waiting_after_grant(
    cx: &mut Context,
    lock: &mut LockState,
    request: &mut Request,
    is_unopposed: bool,
) {
    stop_waiting(cx, lock, request);
    let policy = request.get_policy();
    // Other clients treat a subscriber as contention, which a holder that shares must not cause.
    let can_unsubscribe = match policy.concurrency {
        Concurrency::Shared => true,
        Concurrency::Limited(_) => is_unopposed,
        Concurrency::Exclusive => false,
    };
    if can_unsubscribe && lock.waiters.is_empty(WaiterSet::Remote) {
        lock.unsubscribe_channels(cx);
    }
    if policy.wait_protocol == WaitProtocol::ServerQueue && cx.get_config().has_other_clients {
        cx.schedule_task(Task::PromoteFirstWaiter);
    }
}

/// A follower only sends heartbeats. As the first waiter it must poll too.
pub(super) fn promote_first_waiter(scope: &mut LockScope) {
    let Some(id) = scope.lock.waiters.get_first(WaiterSet::Remote) else { return };
    scope.update_request(id, |cx, _, request| {
        if let RequestState::WaitingForRelease { poll_at, .. } = &mut request.state {
            *poll_at = (cx.now + SLOW_POLL_INTERVAL).min(*poll_at);
        }
    });
}

pub(super) fn handle_notification(scope: &mut LockScope, subscriber: Subscriber, notification: Notification) {
    let fairness = &mut scope.lock.fairness;
    match notification {
        Notification::Released => fairness.foreign_clients.record_release(),
        Notification::ReleasedInOrder if fairness.is_queued() => return,
        Notification::ReleasedInOrder => {}
        Notification::Reserved => fairness.record_reservation(),
        Notification::Advanced { retry_after } => return reschedule_retries(scope, retry_after),
    }
    wake_subscriber(scope, subscriber);
}

/// This client is now near the front of the client queue.
fn reschedule_retries(scope: &mut LockScope, retry_after: Duration) {
    let announced_retry_at = scope.cx.now + retry_after + EXPIRY_MARGIN;
    scope.lock.fairness.replace_announced_retry(announced_retry_at);
    for id in scope.lock.waiters.list_ids(WaiterSet::Remote) {
        scope.update_request(id, |cx, _, request| {
            if let RequestState::WaitingForRelease { poll_at, retry_at } = &mut request.state {
                *poll_at = (cx.now + SLOW_POLL_INTERVAL).min(*poll_at);
                *retry_at = announced_retry_at;
            }
        });
    }
}

/// A release may have been missed before a subscription became active, or after it closed.
pub(super) fn handle_subscription_change(
    scope: &mut LockScope,
    subscriber: Subscriber,
    state: SubscriptionState,
) {
    match subscriber {
        // An acquire on a free lock notifies the first waiter in the store's queue, so one is enough.
        Subscriber::Waiter(_) if state == SubscriptionState::Active => {
            scope.lock.signal_release(&mut scope.cx)
        }
        Subscriber::Lock { .. }
            if scope.lock.get_subscription_state(&scope.cx) == SubscriptionState::Pending => {}
        _ => wake_subscriber(scope, subscriber),
    }
}

fn wake_subscriber(scope: &mut LockScope, subscriber: Subscriber) {
    match subscriber {
        Subscriber::Waiter(id) => scope.update_request(id, retry_waiter),
        Subscriber::Lock { .. } => scope.lock.signal_release(&mut scope.cx),
    }
}

pub(super) fn retry_waiters(scope: &mut LockScope) {
    let Some(first) = scope.lock.waiters.get_first(WaiterSet::Remote) else { return };
    if scope.cx.resources.is_closed {
        return;
    }
    if scope.get_request(first).get_policy().wait_protocol == WaitProtocol::ServerQueue {
        return scope.update_request(first, retry_waiter);
    }
    for id in scope.lock.waiters.list_ids(WaiterSet::Remote) {
        scope.update_request(id, retry_waiter);
    }
}

/// Makes a remote waiter send another acquire as soon as it may.
pub(super) fn retry_waiter(cx: &mut Context, lock: &mut LockState, request: &mut Request) {
    match &mut request.state {
        RequestState::Acquiring(attempt) => attempt.is_retry_requested = true,
        RequestState::WaitingForRelease { .. } | RequestState::RetryBackoff { .. } => {
            acquire::send_acquire(cx, lock, request);
        }
        state => debug_assert!(false, "a remote waiter is in state {state:?}"),
    }
}
