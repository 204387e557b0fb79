//! A runtime without a thread, on which a lone blocking call does its own I/O.
//!
//! That saves two thread switches for each round trip. Concurrent calls use the background thread, which
//! batches their commands, and so does a thread that has a runtime already.

use std::cell::Cell;
use std::sync::Mutex;
use std::sync::atomic::{AtomicUsize, Ordering::SeqCst};
use std::time::Duration;

use once_cell::sync::Lazy;
use scopeguard::defer;
use tokio::runtime::{Builder, Handle, Runtime};

use crate::blocking::block_on;
use crate::runtime::{get_background_runtime, lock_ignoring_poison};

const DRAIN_POLL_INTERVAL: Duration = Duration::from_millis(1);

/// `None` while a thread drives it, or if it could not be built.
static IDLE_RUNTIME: Lazy<Mutex<Option<Runtime>>> =
    Lazy::new(|| Mutex::new(Builder::new_current_thread().enable_all().build().ok()));
/// The threads in [`block_on_io`].
static CALLER_COUNT: AtomicUsize = AtomicUsize::new(0);
static PENDING_COMMAND_COUNT: AtomicUsize = AtomicUsize::new(0);

thread_local! {
    static IS_DRIVING: Cell<bool> = const { Cell::new(false) };
}

/// [`block_on`] for a future that sends commands to Redis.
pub(crate) fn block_on_io<F: Future>(future: F) -> F::Output {
    let is_alone = CALLER_COUNT.fetch_add(1, SeqCst) == 0;
    defer! { CALLER_COUNT.fetch_sub(1, SeqCst); }
    let can_drive = is_alone && Handle::try_current().is_err_and(|error| error.is_missing_context());
    let Some(runtime) = can_drive.then(|| lock_ignoring_poison(&IDLE_RUNTIME).take()).flatten() else {
        return block_on(future);
    };
    let output = drive_runtime(&runtime, future);
    if PENDING_COMMAND_COUNT.load(SeqCst) == 0 {
        *lock_ignoring_poison(&IDLE_RUNTIME) = Some(runtime);
    } else if let Ok(background) = get_background_runtime() {
        // The call has timed out, and the late reply to its acquire may require a rollback.
        background.spawn_blocking(|| drain_runtime(runtime));
    }
    output
}

fn drive_runtime<F: Future>(runtime: &Runtime, future: F) -> F::Output {
    IS_DRIVING.set(true);
    defer! { IS_DRIVING.set(false); }
    runtime.block_on(future)
}

/// Every command has a timeout, so this ends.
fn drain_runtime(runtime: Runtime) {
    drive_runtime(&runtime, async {
        while PENDING_COMMAND_COUNT.load(SeqCst) > 0 {
            tokio::time::sleep(DRAIN_POLL_INTERVAL).await;
        }
    });
    *lock_ignoring_poison(&IDLE_RUNTIME) = Some(runtime);
}

/// Keeps the shared runtime driven until it is dropped.
pub(crate) struct PendingIo(());

impl PendingIo {
    /// Returns `None` unless this thread is driving the shared runtime.
    pub(crate) fn register() -> Option<Self> {
        IS_DRIVING.get().then(|| {
            PENDING_COMMAND_COUNT.fetch_add(1, SeqCst);
            Self(())
        })
    }
}

impl Drop for PendingIo {
    fn drop(&mut self) {
        PENDING_COMMAND_COUNT.fetch_sub(1, SeqCst);
    }
}
