//! Fifty callers miss the cache at once, and the database is queried once.
//!
//! `cargo run --example cache_refill`

mod setup;

use std::collections::HashMap;
use std::sync::atomic::{AtomicU32, Ordering};
use std::time::Duration;

use futures_util::future::try_join_all;
use lock_core::{LockError, redission_lock};
use tokio::sync::RwLock;

#[derive(Default)]
struct Catalog {
    /// Simulates a cache that all replicas share.
    cache: RwLock<HashMap<String, u32>>,
    query_count: AtomicU32,
}

impl Catalog {
    /// A hit takes no lock.
    async fn get_price(&self, key: &str) -> Result<u32, LockError> {
        match self.get_cached_price(key).await {
            Some(price) => Ok(price),
            None => self.refill_cache(key).await,
        }
    }

    /// The lock is `lock:<key>`, so it cannot collide with the cached value in the same Redis.
    #[redission_lock(param = 1)]
    async fn refill_cache(&self, key: &str) -> Result<u32, LockError> {
        // The previous holder has probably filled the cache.
        if let Some(price) = self.get_cached_price(key).await {
            return Ok(price);
        }
        let price = self.query_database().await;
        self.cache.write().await.insert(key.to_owned(), price);
        Ok(price)
    }

    async fn get_cached_price(&self, key: &str) -> Option<u32> {
        self.cache.read().await.get(key).copied()
    }

    async fn query_database(&self) -> u32 {
        self.query_count.fetch_add(1, Ordering::Relaxed);
        tokio::time::sleep(Duration::from_millis(100)).await;
        1999
    }
}

#[tokio::main]
async fn main() -> Result<(), LockError> {
    lock_core::init(&setup::get_url()).await?;
    let catalog = Catalog::default();
    let prices = try_join_all((0..50).map(|_| catalog.get_price("price:42"))).await?;
    println!("answers: {}, database queries: {}", prices.len(), catalog.query_count.into_inner());
    Ok(())
}
