//! What must be true between events. Debug builds check each request and lock that an event touches.

use super::admission::{self, Admission};
use super::context::Resources;
use super::lock_state::LockState;
use super::request::{Caller, Request, RequestState};
use super::request_table::RequestTable;
use super::subscriptions::Subscriber;
use super::wait_queue::WaiterSet;
use crate::time::Timestamp;

/// Takes logarithmic time.
pub(super) fn assert_request(request: &Request, lock: &LockState, resources: &Resources) {
    let is_in = |set| lock.waiters.contains(set, request.id);
    let is_queued = matches!(request.state, RequestState::Queued);
    assert_eq!(is_in(WaiterSet::Local), is_queued, "local waiters disagree with {request:?}");
    assert_eq!(is_in(WaiterSet::Nonblocking), is_queued && !request.is_blocking, "{request:?}");
    assert_eq!(is_in(WaiterSet::Stalled), request.is_stalled(), "{request:?}");

    let is_remote_waiter = is_in(WaiterSet::Remote);
    let admission = request.admission;
    let is_consistent = match request.state {
        RequestState::New => false,
        RequestState::Queued => {
            admission == Admission::None && !is_remote_waiter && !request.footprint.needs_rollback()
        }
        RequestState::Acquiring(_) => admission == Admission::Acquiring,
        RequestState::WaitingForRelease { .. } | RequestState::RetryBackoff { .. } => {
            admission == Admission::Acquiring && is_remote_waiter
        }
        RequestState::Held(_) => admission == Admission::Held && !is_remote_waiter,
        RequestState::Lost { .. } => {
            matches!(admission, Admission::Held | Admission::None) && !is_remote_waiter
        }
        RequestState::Releasing(_) => {
            matches!(admission, Admission::Releasing | Admission::ReleaseWritten | Admission::None)
                && !is_remote_waiter
        }
        RequestState::Done { .. } => admission == Admission::None && !is_remote_waiter,
    };
    assert!(is_consistent, "admission or is_remote_waiter={is_remote_waiter} disagrees with {request:?}");

    let is_pending = matches!(request.caller, Caller::Pending);
    match request.state {
        RequestState::Releasing(_) => {}
        RequestState::Done { .. } => {
            assert!(
                !is_pending || request.footprint.abandoned_acquire_count > 0,
                "no outcome for {request:?}"
            );
        }
        _ => assert!(is_pending, "an active request has no pending caller: {request:?}"),
    }

    let is_held = matches!(request.state, RequestState::Held(_));
    assert!(is_held || !resources.tracked_holds.contains(lock.id, request.id), "tracked: {request:?}");
    assert!(is_remote_waiter || !is_in(WaiterSet::Unsubscribed), "unsubscribed: {request:?}");
    if let Some(id) = request.subscription {
        assert!(is_remote_waiter, "subscribed without waiting: {request:?}");
        let expected = Some((lock.id, Subscriber::Waiter(request.id)));
        assert_eq!(resources.subscriptions.get_subscriber(id), expected);
    }
    if let Some((deadline, timer)) = request.get_next_timer(Timestamp::MIN) {
        assert!(request.timer.get_armed_deadline() <= deadline, "{timer:?} is not armed for {request:?}");
    }
}

/// Takes logarithmic time.
pub(super) fn assert_lock(lock: &LockState, requests: &RequestTable, resources: &Resources) {
    assert!(lock.get_admission_counts().get_total() <= lock.get_request_count(), "{lock:?}");
    for id in lock.subscription.into_iter().chain(lock.queue_subscription) {
        assert!(resources.subscriptions.get_subscriber(id).is_some(), "{id:?} is unknown: {lock:?}");
    }
    if let Some(id) = lock.waiters.get_first(WaiterSet::Local).filter(|_| !resources.is_closed) {
        let first = requests.get(id);
        assert!(!admission::can_send_acquire(lock, first), "nothing will admit {first:?}");
    }
}

/// Also checks every count, and that nothing refers to a request or lock that no longer exists.
#[cfg(test)]
pub(super) fn assert_all(
    requests: &RequestTable,
    locks: &super::lock_state::LockTable,
    resources: &Resources,
) {
    use super::request_table::RequestCounts;
    use super::timers::TimerOwner;

    let mut request_counts = RequestCounts::default();
    let mut timers = Vec::new();
    let mut subscription_count = 0;
    for request in requests.iter() {
        assert_request(request, locks.get(request.lock_id), resources);
        assert!(!request.is_removable(), "leaked {request:?}");
        request_counts.replace_contribution(RequestCounts::default(), RequestCounts::from_request(request));
        timers.push((request.timer.get_armed_deadline(), TimerOwner::Request(request.id)));
        subscription_count += usize::from(request.subscription.is_some());
    }
    assert_eq!(request_counts, requests.get_counts());

    for lock in locks.iter() {
        assert_lock(lock, requests, resources);
        assert_eq!(locks.find_id(&lock.key), Some(lock.id));
        let mut admission_counts = admission::AdmissionCounts::default();
        let mut request_count = 0;
        for request in requests.iter().filter(|request| request.lock_id == lock.id) {
            admission_counts.update_counts(&request.get_policy(), Admission::None, request.admission);
            request_count += 1;
        }
        assert_eq!(&admission_counts, lock.get_admission_counts());
        assert_eq!(request_count, lock.get_request_count());
        assert!(request_count > 0 || lock.timer.get_armed_deadline() != Timestamp::MAX, "leaked {lock:?}");

        let sets = [
            WaiterSet::Local,
            WaiterSet::Nonblocking,
            WaiterSet::Remote,
            WaiterSet::Unsubscribed,
            WaiterSet::Stalled,
        ];
        let waiters = sets.into_iter().flat_map(|set| lock.waiters.iter(set));
        for id in waiters.chain(resources.tracked_holds.list_for_lock(lock.id)) {
            assert_eq!(requests.get_lock_id(id), Some(lock.id), "{id:?} is stale in {lock:?}");
        }
        timers.push((lock.timer.get_armed_deadline(), TimerOwner::Lock(lock.id)));
        subscription_count += lock.subscription.iter().chain(&lock.queue_subscription).count();
    }
    assert_eq!(subscription_count, resources.subscriptions.len());

    timers.retain(|(deadline, _)| *deadline != Timestamp::MAX);
    timers.sort_unstable();
    assert_eq!(timers, resources.timers.iter().collect::<Vec<_>>());
}
