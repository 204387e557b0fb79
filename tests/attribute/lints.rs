//! The attribute adds no warning and hides none. The compiler and clippy check this:
//! a new warning is denied, and a hidden one leaves its `expect` unfulfilled.

#![deny(warnings, unused, unused_qualifications, unused_results, let_underscore_drop)]
#![deny(clippy::all, clippy::pedantic, clippy::nursery, clippy::shadow_same)]

use std::time::Duration;

use async_trait::async_trait;
use lock_core::{Client, LockError, redission_lock};

use crate::run_with_memory_client;

struct Shop {
    locks: Client,
    timeout: Duration,
    shelves: Vec<String>,
}

impl Shop {
    #[redission_lock(keys = self.shelves, client = &self.locks, wait = self.timeout, or_else = |_| 0)]
    async fn count(self, _reason: String, _: u8) -> usize {
        self.shelves.len()
    }
}

#[redission_lock]
async fn only_names_the_lock(id: u8, _text: &str) {}

#[redission_lock(key = format!("{a}:{}", b), permits = permits, lease = lease)]
async fn only_used_by_options(a: u8, (b, _): (u8, u8), permits: u32, lease: Duration) {}

#[redission_lock(param = 1)]
async fn changes_an_argument(id: u8, mut total: u8) -> Result<u8, LockError> {
    total += id;
    Ok(total)
}

#[redission_lock]
async fn diverges(id: u8) -> u8 {
    panic!("{id}")
}

#[redission_lock(param = 1)]
async fn inner_attribute(id: u8) {
    #![expect(unused_variables)]
    let unused = 1;
}

#[expect(unused_variables)]
#[redission_lock(key = "order:{id}")]
async fn unused_argument(id: u8, order: u8) {}

#[redission_lock(key = "k")]
async fn expected_unused_argument(#[expect(unused_variables)] unused: u8) {}

#[expect(unused_variables)]
#[redission_lock(key = "k")]
async fn unused_in_pattern((unused, _): (u8, u8)) {}

#[expect(unused_mut)]
#[redission_lock]
async fn needless_mut(mut id: u8) -> u8 {
    id
}

#[expect(unreachable_code)]
#[redission_lock]
async fn dead_statement() -> u8 {
    return 1;
    2
}

#[expect(clippy::cast_lossless)]
#[redission_lock]
async fn pedantic_in_body(id: u8) -> u32 {
    id as u32
}

#[expect(dead_code)]
#[redission_lock]
async fn never_called() {}

#[expect(unused_must_use, reason = "the caller must check whether the body ran")]
async fn ignores_the_outcome() {
    inner_attribute(1).await;
}

#[redission_lock(key = "k", on_busy = fallback)]
async fn only_used_by_on_busy(fallback: u8, mut total: u8, (left, _): (u8, String)) -> u8 {
    total += left;
    total
}

#[redission_lock(param = 1, on_cancel = "finish")]
async fn spawns_blocking_task(_name: String, id: u8) -> u8 {
    tokio::task::spawn_blocking(move || id).await.unwrap()
}

#[async_trait]
trait Inventory {
    async fn lock_by_param(&self, id: u8) -> Result<(), LockError>;
    async fn lock_by_key(&self, id: String, lease: Duration) -> Result<(), LockError>;
    async fn ignore_argument(&self, id: u8, unused: u8) -> Result<(), LockError>;
}

#[async_trait]
impl Inventory for Shop {
    #[redission_lock(param = 1)]
    async fn lock_by_param(&self, id: u8) -> Result<(), LockError> {
        Ok(())
    }

    #[redission_lock(key = "item:{id}", lease = lease)]
    async fn lock_by_key(&self, id: String, lease: Duration) -> Result<(), LockError> {
        Ok(())
    }

    #[expect(unused_variables)]
    #[redission_lock(param = 1)]
    async fn ignore_argument(&self, id: u8, unused: u8) -> Result<(), LockError> {
        Ok(())
    }
}

#[tokio::test]
async fn the_linted_functions_run() {
    run_with_memory_client(async |client| {
        let shop = Shop { locks: client.clone(), timeout: Duration::ZERO, shelves: vec!["a".into()] };
        shop.lock_by_param(1).await.unwrap();
        shop.lock_by_key("a".into(), Duration::from_secs(5)).await.unwrap();
        shop.ignore_argument(1, 2).await.unwrap();
        assert_eq!(only_used_by_on_busy(0, 1, (2, String::new())).await.unwrap(), 3);
        assert_eq!(spawns_blocking_task("a".into(), 1).await.unwrap(), 1);
        assert_eq!(shop.count(String::new(), 0).await, 1);
        only_names_the_lock(1, "").await.unwrap();
        only_used_by_options(1, (2, 3), 4, Duration::from_secs(5)).await.unwrap();
        assert_eq!(changes_an_argument(1, 2).await.unwrap(), 3);
        drop(diverges(1));
        unused_argument(1, 2).await.unwrap();
        expected_unused_argument(1).await.unwrap();
        unused_in_pattern((1, 2)).await.unwrap();
        assert_eq!(needless_mut(1).await.unwrap(), 1);
        assert_eq!(dead_statement().await.unwrap(), 1);
        assert_eq!(pedantic_in_body(1).await.unwrap(), 1);
        ignores_the_outcome().await;
    })
    .await;
}
