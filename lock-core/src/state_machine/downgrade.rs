//! Turns an exclusive hold into a shared one, with no gap.
//!
//! A downgrade takes the place of the hold's renewal until the store confirms it, and so is retried
//! like one. Until then the store may have either kind of hold. The request keeps its exclusive kind,
//! and a release that finds no such hold is repeated with the shared kind.

use super::context::Context;
use super::hold::{self, SentRenewal};
use super::lock_state::LockState;
use super::request::{Request, RequestState};
use crate::protocol::{Command, Reply};

/// Does nothing unless the request holds a lock that can be downgraded.
pub(super) fn start_downgrade(cx: &mut Context, request: &mut Request) {
    if let (RequestState::Held(hold), Some(params)) = (&mut request.state, request.params.get_downgraded()) {
        request.is_downgrading = true;
        hold.prepare_downgrade(cx, params);
    }
}

pub(super) fn handle_reply(
    cx: &mut Context,
    lock: &mut LockState,
    request: &mut Request,
    renewal: SentRenewal,
    reply: Reply,
) {
    if matches!((&reply, &request.state), (Reply::Ok, RequestState::Held(_))) {
        switch_kind(cx, lock, request);
    }
    hold::handle_renewal_reply(cx, lock, request, renewal, reply);
}

/// Whether a downgrade may have executed before `command`, which then finds no hold of its kind.
pub(super) fn may_have_overtaken(request: &Request, command: &Command) -> bool {
    request.is_downgrading || command.kind != request.params.kind
}

/// Gives a request with a pending downgrade the shared kind, which local readers can join.
pub(super) fn switch_kind(cx: &mut Context, lock: &mut LockState, request: &mut Request) {
    let Some(params) = request.params.get_downgraded() else { return };
    let admission = request.admission;
    lock.clear_admission(cx, request);
    request.acquired_kind = Some(request.params.kind);
    request.params = params;
    request.is_downgrading = false;
    lock.set_admission(request, admission);
}

/// Call this when the shared hold is released. If an acquire may have executed late, the request gets
/// its exclusive kind back, so that it can roll that acquire back. Returns whether it did.
pub(super) fn restore_kind_for_rollback(
    cx: &mut Context,
    lock: &mut LockState,
    request: &mut Request,
) -> bool {
    let Some(kind) = request.acquired_kind.take_if(|_| request.footprint.is_indeterminate) else {
        return false;
    };
    lock.clear_admission(cx, request);
    request.params.kind = kind;
    true
}
