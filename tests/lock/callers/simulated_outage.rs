//! `Client::simulate_unavailable`.

use super::*;

#[tokio::test(start_paused = true)]
async fn calls_fail_as_in_a_real_outage() {
    let client = Client::memory();
    client.simulate_unavailable(true).unwrap();
    let mut errors = vec![client.health().await.unwrap_err(), client.status("name").await.unwrap_err()];
    for kind in Kind::ALL {
        for wait in [Duration::ZERO, SHORT_LEASE] {
            errors.push(kind.make_request(&client, "name").wait(wait).run(must_not_run()).await.unwrap_err());
        }
    }
    for error in errors {
        assert_matches!(error, LockError::Unavailable { .. });
        assert_error_contains(&error, "simulate_unavailable");
        assert!(error.is_retryable());
    }
    assert_matches!(client.simulate_loss("name"), Err(LockError::Invalid { .. }));
}

#[tokio::test(start_paused = true)]
async fn a_holder_releases_and_a_waiter_outlasts_the_outage() {
    let client = Client::memory();
    let guard = client.lock("name").acquire().await.unwrap();
    client.simulate_unavailable(true).unwrap();
    guard.release().await.unwrap();
    let waiter = spawn(client.lock("name").wait_forever().run(async {}));
    sleep(LONG_WAIT_TIMEOUT).await;
    assert!(!waiter.is_finished());
    client.simulate_unavailable(false).unwrap();
    waiter.await.unwrap().unwrap();
}

#[tokio::test]
async fn a_redis_client_cannot_simulate() {
    let client = connect_client(get_shared_server()).await;
    assert_matches!(client.simulate_unavailable(true), Err(LockError::Invalid { .. }));
}
