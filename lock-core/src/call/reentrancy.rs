//! The call chain: a thread-local stack with one frame for each locked body that is being polled.
//!
//! A frame exists only during a poll. So a future finds a hold exactly when a holder is polling it,
//! and a spawned task finds one only if it was given a copy of the frames. A blocking body has its frame
//! until it returns.

use std::cell::RefCell;
use std::sync::Arc;

use tokio::task;

use super::hold::Hold;
use super::hold_ref::HoldRef;
use super::locks::AcquiredLocks;
use super::work_stealing;
use crate::driver::Driver;
use crate::error::LockError;
use crate::protocol::Key;
use crate::time::Timestamp;

thread_local! {
    static FRAMES: RefCell<Vec<Frame>> = const { RefCell::new(Vec::new()) };
}

struct Frame {
    /// A body can poll other tasks, as `LocalSet::run_until` does, and those are other owners.
    task_id: Option<task::Id>,
    /// The number of [`work_stealing`] markers on the stack, this frame's included.
    marker_count: usize,
    locks: AcquiredLocks,
}

/// How a frame on this thread relates to the running code.
pub(super) enum Relation {
    /// The running code is part of that frame's body.
    Enclosing,
    /// The running code is another rayon job, and that body cannot resume before it ends.
    Interrupted,
    /// One of the two, on a rayon worker whose stack has no symbols.
    Unknown,
}

/// Returns the innermost hold of the running body, or `None` outside any locked body.
///
/// A task from [`spawn`](crate::spawn) or [`spawn_blocking`](crate::spawn_blocking) is inside the body
/// that started it, and a task from `tokio::spawn` is not. Nor is another thread or a rayon job, so pass
/// them the [`Hold`]. On a rayon worker this function reads a backtrace, so call it once and keep the result.
#[must_use]
pub fn current() -> Option<Hold> {
    read_frames(|frames| {
        let mut hold = frames.last()?.locks.hold.clone();
        // The `max_hold` of an enclosing call ends this body too, whichever lock that call holds.
        let deadlines = frames.iter().map(|frame| frame.locks.hold.max_hold_deadline);
        hold.max_hold_deadline = deadlines.fold(Timestamp::MAX, Timestamp::min);
        Some(hold)
    })
}

pub(crate) fn is_inside_body() -> bool {
    // An unknown relation counts as inside, which makes an error non-retryable.
    read_task_frames(|frames| select_own_job(frames).is_none_or(|frames| !frames.is_empty()))
}

/// Makes `error` non-retryable if a locked body is running, since that body's work may be half done.
pub(crate) fn mark_if_nested(error: LockError) -> LockError {
    if is_inside_body() { error.into_non_retryable() } else { error }
}

/// Returns the locks of the enclosing calls, outermost first.
pub(crate) fn capture_frames() -> Vec<AcquiredLocks> {
    read_frames(|frames| frames.iter().map(|frame| frame.locks.clone()).collect())
}

/// Returns this thread's innermost reference to a hold on `key` through `driver`.
pub(super) fn find_hold(driver: &Arc<Driver>, key: &Key) -> Option<(Arc<HoldRef>, Relation)> {
    let find_in_frame = |frame: &Frame| {
        let refs = &frame.locks.refs;
        let index =
            refs.binary_search_by_key(&key.get_redis_key(), |hold_ref| hold_ref.lease.key.get_redis_key());
        Some(&refs[index.ok()?]).filter(|hold_ref| hold_ref.get_handle().belongs_to(driver)).cloned()
    };
    read_task_frames(|frames| {
        let mut frames_by_depth = frames.iter().rev().enumerate();
        let (depth, hold_ref) =
            frames_by_depth.find_map(|(depth, frame)| Some((depth, find_in_frame(frame)?)))?;
        let relation = match select_own_job(frames) {
            Some(own_frames) if depth < own_frames.len() => Relation::Enclosing,
            Some(_) => Relation::Interrupted,
            None => Relation::Unknown,
        };
        Some((hold_ref, relation))
    })
}

/// Calls `function` with a frame on the stack for each element of `chain`, outermost first.
pub(crate) fn with_frames<T>(chain: &[AcquiredLocks], function: impl FnOnce() -> T) -> T {
    /// Restores the stack's length, also during a panic.
    struct Truncate(usize);

    impl Drop for Truncate {
        fn drop(&mut self) {
            // `chain` outlives these clones, so dropping them releases nothing.
            let _ = FRAMES.try_with(|frames| frames.borrow_mut().truncate(self.0));
        }
    }

    let task_id = task::try_id();
    let needs_marker = !chain.is_empty() && work_stealing::is_rayon_worker();
    let _truncate = FRAMES.try_with(|frames| {
        let mut frames = frames.borrow_mut();
        let truncate = Truncate(frames.len());
        let marker_count = get_marker_count(&frames) + usize::from(needs_marker);
        frames.extend(chain.iter().map(|locks| Frame { task_id, marker_count, locks: locks.clone() }));
        truncate
    });
    let _entered = chain.last().and_then(|locks| locks.span.as_ref()).map(|span| span.enter());
    if needs_marker { work_stealing::call_with_marker(function) } else { function() }
}

fn get_marker_count(frames: &[Frame]) -> usize {
    frames.last().map_or(0, |frame| frame.marker_count)
}

/// Returns the frames that no rayon job separates from the running code, or `None` if that is unknown.
fn select_own_job(frames: &[Frame]) -> Option<&[Frame]> {
    if frames.is_empty() || !work_stealing::is_rayon_worker() {
        return Some(frames);
    }
    let interrupted_count = work_stealing::count_interrupted_markers(get_marker_count(frames))?;
    Some(&frames[frames.partition_point(|frame| frame.marker_count <= interrupted_count)..])
}

/// Calls `read` with the frames that are known to enclose the running code.
fn read_frames<T: Default>(read: impl FnOnce(&[Frame]) -> T) -> T {
    read_task_frames(|frames| read(select_own_job(frames).unwrap_or_default()))
}

/// Calls `read` with the frames of the current task. Returns the default during thread teardown.
fn read_task_frames<T: Default>(read: impl FnOnce(&[Frame]) -> T) -> T {
    let result = FRAMES.try_with(|frames| {
        let frames = frames.borrow();
        let own_count = frames.iter().rev().take_while(|frame| frame.task_id == task::try_id()).count();
        read(&frames[frames.len() - own_count..])
    });
    result.unwrap_or_default()
}
