//! `once`: a hold whose body succeeded ends with a success marker, which refuses later acquires.

use std::time::Duration;

use super::context::Context;
use super::event::AcquireError;
use super::lock_state::LockState;
use super::release;
use super::request::{Request, RequestState};
use super::scope::LockScope;
use super::wait_queue::WaiterSet;
use crate::time::Timestamp;

/// Makes the request's release store the marker, whatever starts that release.
pub(super) fn record_success(_cx: &mut Context, _lock: &mut LockState, request: &mut Request) {
    request.has_succeeded = true;
}

/// Returns when the marker expires, if a release at `now` must store one.
pub(super) fn get_marker_deadline(now: Timestamp, request: &Request) -> Option<Timestamp> {
    request.params.get_once().filter(|_| request.has_succeeded).map(|once| now + once)
}

/// Applies the reply to an acquire that was sent at `sent_at` to the local queue, which saves each
/// duplicate a round trip of its own.
pub(super) fn reject_queued_duplicates(
    scope: &mut LockScope,
    sent_at: Timestamp,
    expires_in: Option<Duration>,
) {
    if expires_in.is_some_and(|expires_in| sent_at + expires_in <= scope.cx.now) {
        return;
    }
    for id in scope.lock.waiters.list_ids(WaiterSet::Local) {
        if scope.get_request(id).params.get_once().is_some() {
            scope.update_request(id, |cx, lock, request| {
                release::reject_request(cx, lock, request, AcquireError::AlreadyDone { expires_in });
            });
        }
    }
}

/// Handles the reply to the acquire in flight.
pub(super) fn handle_already_done(
    cx: &mut Context,
    lock: &mut LockState,
    request: &mut Request,
    expires_in: Option<Duration>,
) {
    // The acquire has its reply, so the rejection must not abandon it.
    request.state = RequestState::REFUSED;
    release::reject_request(cx, lock, request, AcquireError::AlreadyDone { expires_in });
}
