//! A webhook is delivered four times. The first delivery fails, the second succeeds, and the rest are skipped.
//!
//! `cargo run --example webhook`. With `REDIS_URL` set, a second run within the minute skips all four.

mod setup;

use lock_core::{LockError, redission_lock};

/// Choose a period longer than the sender's retries, such as "72h".
#[redission_lock(key = "webhook:{event_id}", once = "1m")]
async fn handle_payment(event_id: &str, is_database_up: bool) -> anyhow::Result<()> {
    anyhow::ensure!(is_database_up, "the database is down");
    Ok(())
}

#[tokio::main]
async fn main() -> anyhow::Result<()> {
    lock_core::init(&setup::get_url()).await?;
    for delivery in 1..=4 {
        match handle_payment("evt_42", delivery > 1).await {
            Ok(()) => println!("200 processed"),
            Err(error) if matches!(error.downcast_ref(), Some(LockError::AlreadyDone { .. })) => {
                println!("200 duplicate");
            }
            Err(error) => println!("500 {error}"),
        }
    }
    Ok(())
}
