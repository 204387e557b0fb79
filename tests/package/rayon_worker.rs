//! Prints the outcomes of a nested call and of an unrelated job on a holder's rayon worker.
//! `scripts/check-package` builds it with several compiler settings, since they change the stack.

use std::sync::mpsc;

use lock_core::{LockError, redission_lock};

#[redission_lock(key = "account", wait = 0)]
fn run_locked<T>(body: impl FnOnce() -> T) -> T {
    body()
}

fn try_lock() -> &'static str {
    match run_locked(|| ()) {
        Ok(()) => "entered",
        Err(LockError::Busy { .. }) => "busy",
        Err(LockError::Invalid { .. }) => "invalid",
        Err(error) => panic!("{error}"),
    }
}

fn main() -> Result<(), Box<dyn std::error::Error>> {
    lock_core::init_blocking("memory://")?;
    let (sender, receiver) = mpsc::channel();
    let body = || {
        // With one thread, `yield_now` runs this job on top of the body.
        rayon::spawn(move || sender.send(try_lock()).unwrap());
        rayon::yield_now();
        try_lock()
    };
    let nested = rayon::ThreadPoolBuilder::new().num_threads(1).build()?.install(|| run_locked(body))?;
    println!("nested: {nested}, unrelated: {}", receiver.recv()?);
    Ok(())
}
