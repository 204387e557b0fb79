//! The part of a wait after [`LONG_CALL_THRESHOLD`], in which it has a record and can be found in a deadlock.

use std::future::poll_fn;
use std::pin::pin;

use tokio::task;

use super::acquire::Acquisition;
use super::reentrancy::capture_frames;
use crate::driver::{BlockedHold, RequestHandle};
use crate::protocol::LONG_CALL_THRESHOLD;
use crate::time::Timestamp;

/// Marks the holds that a wait blocks, until it is dropped.
pub(super) struct LongWait {
    /// The task in which the enclosing calls were found.
    task_id: Option<task::Id>,
    blocked_holds: Vec<BlockedHold>,
}

impl Acquisition<'_> {
    /// Returns when a request that was submitted at `submitted_at` becomes a long wait.
    pub(super) fn get_long_wait_time(&self, submitted_at: Timestamp) -> Timestamp {
        if self.wait.is_zero() { Timestamp::MAX } else { submitted_at + LONG_CALL_THRESHOLD }
    }
}

impl LongWait {
    /// The wait of `handle` blocks `earlier_grants` of its own call, and the holds of the enclosing calls.
    /// It does not block a guard outside `Guard::run`, which any other task or thread may own by now.
    pub(super) async fn start(
        handle: &RequestHandle,
        submitted_at: Timestamp,
        earlier_grants: &[RequestHandle],
    ) -> Self {
        let blocked_holds = {
            let frames = capture_frames();
            let outer_holds =
                frames.iter().flat_map(|locks| locks.refs.iter()).map(|hold_ref| hold_ref.get_handle());
            let holds: Vec<_> = outer_holds.chain(earlier_grants).collect();
            handle.register_long_wait(Timestamp::tokio_now() - submitted_at, &holds)
        };
        handle.resolve_local_deadlocks().await;
        Self { task_id: task::try_id(), blocked_holds }
    }

    /// Polls a future that belongs to this wait. If it has been moved to another task, the bodies that
    /// enclosed it no longer depend on it.
    pub(super) async fn track_task<F: Future>(&mut self, future: F) -> F::Output {
        let mut future = pin!(future);
        poll_fn(|cx| {
            if task::try_id() != self.task_id {
                self.blocked_holds.clear();
            }
            future.as_mut().poll(cx)
        })
        .await
    }
}
