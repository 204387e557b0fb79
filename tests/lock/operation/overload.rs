//! Beyond its limits a client refuses new calls, and keeps the locks that it holds.

use crate::harness::*;

fn assert_overloaded(outcome: Result<lock_core::Guard, LockError>, expected_cause: &str) {
    let error = outcome.unwrap_err();
    assert_matches!(error, LockError::Unavailable { .. });
    assert!(error.is_retryable());
    assert_error_contains(&error, expected_cause);
}

#[tokio::test]
async fn calls_beyond_the_renewal_limit_are_refused() {
    // Each lock needs 30 renewals a second.
    const MAX_LOCK_COUNT: usize = 2000;
    let client = Client::memory();
    let acquire = |name: usize| client.lock(name).lease(ms(100)).wait_forever().acquire();
    let mut guards = Vec::new();
    for index in 0..MAX_LOCK_COUNT - 1 {
        guards.push(acquire(index).await.unwrap());
    }

    // A call that was admitted below the limit is refused at its grant.
    let blocker = client.lock(MAX_LOCK_COUNT).lease(Duration::from_hours(1)).acquire().await.unwrap();
    let mut waiter = std::pin::pin!(acquire(MAX_LOCK_COUNT));
    assert!(futures_util::poll!(&mut waiter).is_pending());
    guards.push(acquire(MAX_LOCK_COUNT - 1).await.unwrap());
    assert_overloaded(acquire(MAX_LOCK_COUNT + 1).await, "60000 renewals a second");
    blocker.release().await.unwrap();
    assert_overloaded(waiter.await, "60000 renewals a second");
    assert_eq!(client.activity().names, MAX_LOCK_COUNT);

    assert!(guards.iter().all(|guard| guard.loss().is_none()));
    guards.pop();
    acquire(MAX_LOCK_COUNT).await.unwrap().release().await.unwrap();
}

#[tokio::test]
async fn calls_beyond_the_waiting_limit_are_refused() {
    const MAX_WAITING_COUNT: usize = 200_000;
    let client = Client::memory();
    let acquire = || tokio::task::coop::unconstrained(client.lock("name").wait_forever().acquire());
    let _guard = acquire().await.unwrap();
    let mut waiters: Vec<_> = (0..MAX_WAITING_COUNT).map(|_| Box::pin(acquire())).collect();
    for waiter in &mut waiters {
        assert!(futures_util::poll!(waiter).is_pending());
    }
    assert_overloaded(acquire().await, "200000 calls are waiting");
    waiters.pop();
    assert!(futures_util::poll!(Box::pin(acquire())).is_pending());
}
