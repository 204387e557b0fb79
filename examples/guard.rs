//! A lock acquired without the attribute: wait up to 500 ms, with a lease of 15 s.
//!
//! `cargo run --example guard`

mod setup;

use std::time::Duration;

use lock_core::{Client, Guard, LockError};

async fn try_lock(client: &Client) -> Result<Option<Guard>, LockError> {
    let request = client.lock("stock:42").wait(Duration::from_millis(500)).lease(Duration::from_secs(15));
    match request.acquire().await {
        Ok(guard) => Ok(Some(guard)),
        Err(LockError::Busy { .. }) => Ok(None),
        Err(error) => Err(error),
    }
}

#[tokio::main]
async fn main() -> Result<(), LockError> {
    let client = Client::connect(&setup::get_url()).await?;
    let Some(guard) = try_lock(&client).await? else {
        println!("another owner holds the lock");
        return Ok(());
    };
    println!("locked {}", guard.name());
    println!("another owner acquires it: {}", try_lock(&client).await?.is_some());

    // Work passed to `run` is stopped if the lock is lost. Code outside it is not.
    guard.run(async { println!("working") }).await?;

    let second_guard = guard.reenter().await?;
    if let Some(status) = client.status(guard.name()).await? {
        println!("hold count: {}", status.holders[0].count);
    }
    second_guard.release().await?;

    // Dropping the guard releases too, but in the background, and cannot report a loss.
    guard.release().await?;
    println!("still locked: {}", client.status("stock:42").await?.is_some());
    Ok(())
}
