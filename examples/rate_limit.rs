//! At most five calls start in any second, across all processes. The sixth is told when to try again.
//!
//! `cargo run --example rate_limit`

mod setup;

use lock_core::{LockError, redission_lock};

/// Add `wait = 10` to make callers queue instead.
#[redission_lock(key = "sms:{customer}", permits = 5, min_hold = 1)]
async fn send_sms(customer: u64, number: u32) {
    println!("sent message {number}");
}

#[tokio::main]
async fn main() -> anyhow::Result<()> {
    lock_core::init(&setup::get_url()).await?;
    for number in 1..=6 {
        match send_sms(7, number).await {
            Err(LockError::Busy { retry_after: Some(delay), .. }) => {
                println!("over the limit; retrying after {delay:.0?}");
                tokio::time::sleep(delay).await;
                send_sms(7, number).await?;
            }
            outcome => outcome?,
        }
    }
    Ok(())
}
