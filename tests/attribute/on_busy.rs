//! `on_busy` supplies the function's value if, and only if, the call's own lock is busy.

use std::assert_matches;

use async_trait::async_trait;
use lock_core::{LockError, redission_lock};
use tokio::task::yield_now;

use crate::run_with_memory_client;

#[redission_lock(key = "job", wait = 0, on_busy = ())]
async fn run_job(run_count: &mut u32) {
    *run_count += 1;
}

#[tokio::test]
async fn busy_lock_skips_the_body() {
    run_with_memory_client(async |client| {
        let mut run_count = 0;
        run_job(&mut run_count).await.unwrap();
        let _other_holder = client.simulate_busy("job").await.unwrap();
        run_job(&mut run_count).await.unwrap();
        assert_eq!(run_count, 1);
    })
    .await;
}

#[tokio::test]
async fn other_lock_errors_reach_the_caller_or_or_else() {
    #[redission_lock(key = "job", wait = 0, on_busy = "busy", or_else = |_| "error")]
    async fn get_outcome() -> &'static str {
        "ran"
    }

    run_with_memory_client(async |client| {
        assert_eq!(get_outcome().await, "ran");
        let _other_holder = client.simulate_busy("job").await.unwrap();
        assert_eq!(get_outcome().await, "busy");
        client.shutdown().await;
        assert_eq!(get_outcome().await, "error");
        assert_matches!(run_job(&mut 0).await, Err(LockError::Closed { .. }));
    })
    .await;
}

#[tokio::test]
async fn busy_error_from_the_body_is_not_handled() {
    #[redission_lock(key = "inner", wait = 0)]
    async fn lock_inner() {}
    #[redission_lock(key = "outer", on_busy = Ok(()))]
    async fn lock_outer() -> Result<(), LockError> {
        lock_inner().await
    }

    run_with_memory_client(async |client| {
        let _other_holder = client.simulate_busy("inner").await.unwrap();
        let error = lock_outer().await.unwrap_err();
        assert_matches!(error, LockError::Busy { .. });
        assert!(!error.is_retryable());
    })
    .await;
}

#[tokio::test]
async fn on_busy_can_move_and_mutate_arguments_await_and_use_the_question_mark() {
    struct Queue(Vec<String>);
    impl Queue {
        async fn push_message(&mut self, message: String) -> anyhow::Result<usize> {
            yield_now().await;
            anyhow::ensure!(self.0.is_empty(), "queue is full");
            self.0.push(message);
            Ok(self.0.len())
        }

        #[redission_lock(key = "k", wait = 0, on_busy = {
            message.push(suffix);
            Ok(Some(self.push_message(message).await?))
        })]
        async fn send_message(
            &mut self,
            mut message: String,
            (suffix, _): (char, u8),
        ) -> anyhow::Result<Option<usize>> {
            message.clear();
            Ok(None)
        }
    }

    run_with_memory_client(async |client| {
        let mut queue = Queue(Vec::new());
        assert_eq!(queue.send_message("a".into(), ('!', 0)).await.unwrap(), None);
        let _other_holder = client.simulate_busy("k").await.unwrap();
        assert_eq!(queue.send_message("b".into(), ('!', 0)).await.unwrap(), Some(1));
        assert_eq!(queue.send_message("c".into(), ('!', 0)).await.unwrap_err().to_string(), "queue is full");
        assert_eq!(queue.0, ["b!"]);
    })
    .await;
}

#[tokio::test]
async fn on_busy_works_under_async_trait_and_with_on_cancel() {
    #[async_trait]
    trait Cache: Sync {
        #[redission_lock(key = "k", wait = 0, on_busy = self.get_stale_value(key).await)]
        async fn refresh_value(&self, key: String) -> String {
            format!("fresh {key}")
        }

        async fn get_stale_value(&self, key: String) -> String {
            format!("stale {key}")
        }
    }
    impl Cache for () {}
    #[redission_lock(key = "k", wait = 0, on_cancel = "finish", on_busy = text)]
    async fn to_uppercase(text: String) -> String {
        text.to_uppercase()
    }

    run_with_memory_client(async |client| {
        assert_eq!(().refresh_value("a".into()).await.unwrap(), "fresh a");
        assert_eq!(to_uppercase("a".into()).await.unwrap(), "A");
        let _other_holder = client.simulate_busy("k").await.unwrap();
        assert_eq!(().refresh_value("a".into()).await.unwrap(), "stale a");
        assert_eq!(to_uppercase("a".into()).await.unwrap(), "a");
    })
    .await;
}
