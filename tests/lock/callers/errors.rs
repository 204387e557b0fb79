//! What a caller can conclude from an error.

use std::error::Error;
use std::panic::AssertUnwindSafe;
use std::{fmt, io};

use super::*;

#[tokio::test]
async fn a_caller_that_retries_only_retryable_errors_charges_once() {
    let fixture = Fixture::new(get_shared_server(), Kind::Plain).await;
    let ledger = fixture.with_name(make_unique_name());
    let _ledger_holder = ledger.make_conflicting_request().acquire().await.unwrap();
    let mut card_holder = Some(fixture.make_conflicting_request().acquire().await.unwrap());
    let (mut charge_count, mut attempt_count) = (0, 0);
    while attempt_count < 4 {
        attempt_count += 1;
        let payment = fixture.make_request().wait(Duration::ZERO).try_run(async {
            charge_count += 1;
            ledger.make_request().wait(Duration::ZERO).run(must_not_run()).await
        });
        let error = payment.await.unwrap_err();
        assert_matches!(error, LockError::Busy { .. });
        if !error.is_retryable() {
            assert_error_contains(&error, "inside a locked body");
            assert_ne!(io::Error::from(error).kind(), io::ErrorKind::ResourceBusy);
            break;
        }
        if let Some(guard) = card_holder.take() {
            guard.release().await.unwrap();
        }
    }
    assert_eq!((charge_count, attempt_count), (1, 2));
}

#[tokio::test]
async fn an_error_is_not_retryable_in_any_part_of_a_locked_body() {
    let client = Client::memory();
    let _holder = client.simulate_busy("ledger").await.unwrap();
    let is_retryable = || {
        client
            .lock("ledger")
            .wait(Duration::ZERO)
            .acquire()
            .map(|outcome| outcome.unwrap_err().is_retryable())
    };
    assert!(is_retryable().await);
    assert!(lock_core::spawn(is_retryable()).await.unwrap());

    let body = async {
        let (runtime, blocking_call) = (tokio::runtime::Handle::current(), is_retryable());
        assert!(!lock_core::spawn(is_retryable()).await.unwrap());
        assert!(!lock_core::spawn_blocking(move || runtime.block_on(blocking_call)).await.unwrap());
    };
    client.lock("card").run(body).await.unwrap();
    assert!(!client.lock("card").run_to_end(is_retryable()).await.unwrap());
    assert!(!client.lock("card").acquire().await.unwrap().run(is_retryable()).await.unwrap());
}

#[tokio::test]
async fn an_outage_is_retryable_only_outside_a_locked_body() {
    let server = Setup::new().with_proxies().start_standalone();
    server.get_proxy().refuse_connections();
    let client = make_builder(&server.get_url()).command_timeout(ms(100)).connect_lazy().unwrap();
    let collect_errors = async || {
        let errors = [
            client.lock("name").wait(ms(100)).run(must_not_run()).await.unwrap_err(),
            client.status("name").await.unwrap_err(),
            client.force_unlock("name").await.unwrap_err(),
            client.health().await.unwrap_err(),
        ];
        errors.map(|error| error.is_retryable())
    };
    assert_eq!(collect_errors().await, [true; 4]);
    assert_eq!(Client::memory().lock("outer").run(collect_errors()).await.unwrap(), [false; 4]);
}

#[tokio::test]
async fn a_wrong_password_is_not_retryable_and_is_printed_once() {
    let server = Server::start();
    let url = server.get_url().replace("://", "://unknown-user:wrong@");
    let client = make_builder(&url).connect_lazy().unwrap();
    let error = client.lock("name").wait(LONG_WAIT_TIMEOUT).run(must_not_run()).await.unwrap_err();
    assert!(!error.is_retryable());

    let LockError::Unavailable { cause, .. } = &error else { panic!("expected Unavailable, got {error:?}") };
    let redis_error = cause.source().unwrap().downcast_ref::<redis::RedisError>().unwrap().to_string();
    assert_error_contains(&error, &redis_error);
    let report = format!("{:#}", anyhow::Error::from(error));
    assert_eq!(report.matches(&redis_error).count(), 1, "{report}");
}

#[tokio::test]
async fn errors_that_waiting_cannot_fix_are_not_retryable() {
    let client = Client::memory();
    let invalid = client.lock("").run(must_not_run()).await;
    let lost = client.lock("name").run(async { drop(client.simulate_loss("name")) }).await;
    client.shutdown().await;
    let closed = client.lock("name").run(must_not_run()).await;
    assert_eq!([invalid, lost, closed].map(|outcome| outcome.unwrap_err().is_retryable()), [false; 3]);
}

#[tokio::test]
async fn a_caught_panic_releases_although_the_future_is_not_dropped() {
    let client = Client::memory();
    let call = client.lock("name").run(async { panic!("expected") });
    let mut caught = Box::pin(AssertUnwindSafe(call).catch_unwind());
    assert!(caught.as_mut().await.is_err());
    assert!(!is_busy(client.lock("name")).await);
}

#[tokio::test]
async fn busy_reports_when_the_lock_expires() {
    let fixtures = [Fixture::new(get_shared_server(), Kind::Plain).await, Fixture::in_memory(Kind::Plain)];
    for fixture in fixtures {
        fixture.make_conflicting_request().min_hold(LONG_LEASE).run(async {}).await.unwrap();
        let names = [make_unique_name(), fixture.name.clone()];
        for request in [fixture.make_request(), fixture.client.lock_all(names)] {
            for wait in [Duration::ZERO, SHORT_LEASE] {
                let error = request.clone().wait(wait).run(must_not_run()).await.unwrap_err();
                let expected = LONG_LEASE - TEST_TIMEOUT..LONG_LEASE + SHORT_LEASE;
                assert_matches!(error, LockError::Busy { retry_after: Some(delay), .. } if expected.contains(&delay));
            }
        }
    }
}

#[tokio::test]
async fn a_failing_display_is_named_as_the_cause() {
    let client = Client::memory();
    let name = fmt::from_fn(|f| f.write_str("partial").and(Err(fmt::Error)));
    for request in [client.lock(&name), client.lock_all([&name])] {
        let error = request.run(must_not_run()).await.unwrap_err();
        assert_matches!(error, LockError::Invalid { .. });
        assert_error_contains(&error, "`Display` implementation returned an error");
    }
}

#[tokio::test]
async fn a_shedlock_string_is_not_answered_with_advice_to_rename() {
    let fixture = Fixture::new(get_shared_server(), Kind::Plain).await;
    get_shared_server().run_command(&["SET", &fixture.name, "ADDED:2027-01-07T20:00:00Z@host", "EX", "600"]);
    let error = fixture.make_request().run(must_not_run()).await.unwrap_err();
    assert_matches!(error, LockError::NotALock { .. });
    assert_error_contains(&error, "ShedLock wrote it, the lock is held, and renaming it would let both run");
}
