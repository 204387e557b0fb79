//! The background thread, and timers that work on any runtime or none.

use std::cell::Cell;
use std::future::{pending, poll_fn};
use std::hash::{BuildHasher, BuildHasherDefault, DefaultHasher};
use std::num::NonZeroU64;
use std::pin::pin;
use std::sync::{Mutex, MutexGuard, PoisonError};
use std::task::Poll;
use std::{io, thread};

use once_cell::sync::OnceCell;
use tokio::runtime::{Builder, Handle};
use tokio::time::Sleep;

use crate::blocking;
use crate::protocol::ExecutorId;
use crate::time::Timestamp;

thread_local! {
    static IS_BACKGROUND_THREAD: Cell<bool> = const { Cell::new(false) };
}

pub(crate) fn is_background_thread() -> bool {
    IS_BACKGROUND_THREAD.get()
}

/// The runtime of the one thread, shared by all clients, that renews leases, receives notifications
/// and cleans up after dropped futures. No body runs on it, so none can block it.
pub(crate) fn get_background_runtime() -> io::Result<&'static Handle> {
    static HANDLE: OnceCell<Handle> = OnceCell::new();
    HANDLE.get_or_try_init(|| {
        // Built on its own thread: a runtime that fails to start may not be dropped on a caller's.
        let (sender, receiver) = std::sync::mpsc::channel();
        thread::Builder::new().name("redission-lock".into()).spawn(
            move || match Builder::new_current_thread().enable_all().build() {
                Ok(runtime) => {
                    IS_BACKGROUND_THREAD.set(true);
                    let _ = sender.send(Ok(runtime.handle().clone()));
                    runtime.block_on(pending::<()>());
                }
                Err(error) => drop(sender.send(Err(error))),
            },
        )?;
        receiver.recv().map_err(io::Error::other)?
    })
}

/// Returns the caller's runtime, or the background runtime if the caller has none.
pub(crate) fn get_current_or_background_runtime() -> Option<Handle> {
    Handle::try_current().ok().or_else(|| get_background_runtime().ok().cloned())
}

/// Returns `None` outside a runtime, and in a blocking call. tokio's id is opaque, so this is its hash.
pub(crate) fn get_current_executor() -> Option<ExecutorId> {
    if blocking::is_blocked_thread() {
        return None;
    }
    let hash = BuildHasherDefault::<DefaultHasher>::new().hash_one(Handle::try_current().ok()?.id());
    NonZeroU64::new(hash).map(ExecutorId)
}

/// Sleeps until a time from [`Timestamp::tokio_now`].
pub(crate) async fn sleep_until(deadline: Timestamp) {
    timeout_at(deadline, pending::<()>()).await;
}

/// Returns `None` if `future` is not ready by `deadline`, a time from [`Timestamp::tokio_now`]. No timer
/// is created for a future that is ready at once.
pub(crate) async fn timeout_at<F: Future>(deadline: Timestamp, future: F) -> Option<F::Output> {
    let (mut future, mut timer) = (pin!(future), pin!(None));
    poll_fn(|cx| {
        if let Poll::Ready(output) = future.as_mut().poll(cx) {
            return Poll::Ready(Some(output));
        }
        if blocking::is_blocked_thread() {
            return blocking::poll_deadline(deadline).map(|()| None);
        }
        if timer.is_none() {
            timer.set(create_timer(deadline));
        }
        timer.as_mut().as_pin_mut().map_or(Poll::Pending, |timer| timer.poll(cx).map(|()| None))
    })
    .await
}

fn create_timer(deadline: Timestamp) -> Option<Sleep> {
    let (deadline, runtime) = (deadline.to_instant()?, get_current_or_background_runtime()?);
    let _context = runtime.enter();
    Some(tokio::time::sleep_until(deadline.into()))
}

/// Locks without panicking, which drop guards must not do.
pub(crate) fn lock_ignoring_poison<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}
