//! Process-wide events: exit, which waits for pending releases, and fork, which is detected.

use std::sync::{Arc, Mutex, Weak, mpsc};
use std::time::Duration;

use futures_util::future::join_all;
use once_cell::sync::OnceCell;

use crate::driver::Driver;
use crate::error::LockError;
use crate::runtime::{self, lock_ignoring_poison};

/// The longest delay of the process's exit. It is reached only if Redis does not reply.
const EXIT_TIMEOUT: Duration = Duration::from_secs(2);

/// The drivers of all Redis clients. A driver stays alive while it has pending releases.
static DRIVERS: Mutex<Vec<Weak<Driver>>> = Mutex::new(Vec::new());
/// Created with the first Redis client, which starts the background thread.
static FORK_GUARD: OnceCell<forkguard::Guard> = OnceCell::new();

pub(super) fn register_driver(driver: &Arc<Driver>) {
    FORK_GUARD.get_or_init(forkguard::new);
    let mut drivers = lock_ignoring_poison(&DRIVERS);
    drivers.retain(|driver| driver.strong_count() > 0);
    drivers.push(Arc::downgrade(driver));
    #[cfg(feature = "metrics")]
    super::gauges::start_sampling();
}

pub(super) fn list_drivers() -> Vec<Arc<Driver>> {
    lock_ignoring_poison(&DRIVERS).iter().filter_map(Weak::upgrade).collect()
}

/// A forked child has no background thread, and shares its parent's connections and owner ids.
pub(super) fn check_not_forked() -> Result<(), LockError> {
    // On a clone, since `detected_fork` resets the guard.
    if FORK_GUARD.get().is_some_and(|guard| guard.clone().detected_fork()) {
        return Err(LockError::invalid(
            "this process was forked after a Redis lock client was created, and the thread that renews \
             leases does not survive a fork; fork before creating the first client, or exec in the child",
        ));
    }
    Ok(())
}

dtor::declarative::dtor! {
    // The marker acknowledges that this runs after `main`, when the exiting thread's thread-locals may be
    // gone. The function is safe code, and leaves the work to the background thread.
    #[dtor(unsafe)]
    fn run_at_exit() {
        flush_releases();
    }
}

/// Waits for the releases of guards and bodies that were dropped. A lock that is still held is left to
/// expire, since its body may be running on another thread until the process is gone.
fn flush_releases() {
    if check_not_forked().is_err() {
        return;
    }
    let drivers = list_drivers();
    if drivers.is_empty() {
        return;
    }
    let Ok(background) = runtime::get_background_runtime() else { return };
    let (sender, receiver) = mpsc::channel();
    background.spawn(async move {
        join_all(drivers.iter().map(Driver::shutdown)).await;
        let _ = sender.send(());
    });
    let _ = receiver.recv_timeout(EXIT_TIMEOUT);
}
