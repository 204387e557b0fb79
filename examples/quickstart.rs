//! Calls with the same `id` run one at a time, and calls with different ones run concurrently.
//!
//! `cargo run --example quickstart`

mod setup;

use std::time::Duration;

use lock_core::{LockError, redission_lock};

struct Service;

impl Service {
    /// Locks on the first argument, waits up to 5 s, and would block others for 10 s after a crash.
    #[redission_lock(param = 1, wait = 5, lease = 10)]
    async fn tt(&self, id: u64) -> Result<(), LockError> {
        println!("start {id}");
        tokio::time::sleep(Duration::from_millis(300)).await;
        println!("end   {id}");
        Ok(())
    }
}

#[tokio::main]
async fn main() -> Result<(), LockError> {
    lock_core::init(&setup::get_url()).await?;
    tokio::try_join!(Service.tt(1), Service.tt(1), Service.tt(2))?;
    Ok(())
}
