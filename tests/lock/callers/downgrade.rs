//! `Guard::downgrade`.

use lock_core::StatusKind;

use super::*;

fn make_read_request(fixture: &Fixture, client: &Client) -> Request {
    Kind::Read.make_request(client, &fixture.name)
}

async fn get_status_kind(fixture: &Fixture<'_>) -> Option<StatusKind> {
    fixture.other_client.status(&fixture.name).await.unwrap().map(|status| status.kind)
}

/// Runs `test` with a write lock on a standalone server, on a cluster and in memory.
async fn run_with_write_lock(test: impl AsyncFn(&Fixture)) {
    for fixture in [
        Fixture::new(get_shared_server(), Kind::Write).await,
        Fixture::new(Topology::Cluster.get_shared(), Kind::Write).await,
        Fixture::in_memory(Kind::Write),
    ] {
        test(&fixture).await;
        fixture.assert_no_leaks().await;
    }
}

#[tokio::test]
async fn waiting_readers_join_the_downgraded_hold() {
    run_with_write_lock(async |fixture| {
        let writer = fixture.make_request().fenced().acquire().await.unwrap();
        let token = writer.token();
        let clients = [&fixture.client, &fixture.other_client];
        let readers = clients.map(|client| spawn(make_read_request(fixture, client).run(async {})));
        wait_until("the readers wait", async || clients.iter().all(|client| client.activity().waiting > 0))
            .await;

        let reader = writer.downgrade().await.unwrap();
        for outcome in join_all(readers).await {
            outcome.unwrap().unwrap();
        }
        assert_eq!((get_status_kind(fixture).await, reader.token()), (Some(StatusKind::Read), token));
        fixture.assert_locked().await;
        reader.release().await.unwrap();
        fixture.assert_unlocked().await;
    })
    .await;
}

#[tokio::test]
async fn a_waiting_writer_finds_no_gap() {
    run_with_write_lock(async |fixture| {
        let writer = fixture.make_request().acquire().await.unwrap();
        let next_writer = fixture.spawn_conflicting_waiter().await;
        let reader = writer.downgrade().await.unwrap();
        assert_eq!(get_status_kind(fixture).await, Some(StatusKind::Read));
        assert!(!next_writer.is_finished());
        reader.release().await.unwrap();
        next_writer.await.unwrap().unwrap();
    })
    .await;
}

#[tokio::test]
async fn the_downgraded_hold_is_renewed_and_reentered_as_a_read_lock() {
    let fixture = Fixture::new(get_shared_server(), Kind::Write).await;
    let writer = fixture.make_request().lease(2 * SHORT_LEASE).acquire().await.unwrap();
    let reader = writer.downgrade().await.unwrap();
    sleep(3 * SHORT_LEASE).await;
    fixture.assert_locked().await;
    let nested_write = reader.run(fixture.make_request().run(must_not_run())).await.unwrap();
    assert_matches!(nested_write, Err(LockError::Nested { .. }));
    let second_reader = reader.reenter().await.unwrap();
    assert_eq!(fixture.get_hold_counts().await, [2]);
    second_reader.release().await.unwrap();
    reader.release().await.unwrap();
    fixture.assert_no_leaks().await;
}

#[tokio::test]
async fn every_key_of_a_guard_is_downgraded() {
    let client = connect_client(Topology::Cluster.get_shared()).await;
    let names = [make_unique_name(), make_unique_name()];
    let make_request = || client.lock_all(&names).wait(LONG_WAIT_TIMEOUT);
    let _reader = make_request().write().acquire().await.unwrap().downgrade().await.unwrap();
    assert!(!is_busy(make_request().read()).await);
    for name in &names {
        assert!(is_busy(client.lock(name).write()).await);
    }
}

#[tokio::test]
async fn a_lost_request_or_reply_is_retried() {
    let server = Setup::new().with_proxies().start_standalone();
    for fault in [Fault::LoseRequest, Fault::LoseReply] {
        let fixture = Fixture::new(&server, Kind::Write).await;
        let writer = fixture.make_request().acquire().await.unwrap();
        let injected = server.get_proxy().inject_fault("downgrade", fault);
        let reader = writer.downgrade().await.unwrap();
        assert!(injected.is_triggered());
        assert_eq!(fixture.get_hold_counts().await, [1]);
        reader.release().await.unwrap();
        fixture.assert_no_leaks().await;
    }
}

#[tokio::test]
async fn a_cancelled_downgrade_releases_whichever_hold_redis_has() {
    let server = Setup::new().with_proxies().start_standalone();
    // Caches the script, so that a request that reaches the server executes.
    let fixture = Fixture::new(&server, Kind::Write).await;
    drop(fixture.make_request().acquire().await.unwrap().downgrade().await.unwrap());
    for fault in [Fault::HoldRequest, Fault::HoldReply] {
        let writer = fixture.make_request().acquire().await.unwrap();
        let injected = server.get_proxy().inject_fault("downgrade", fault);
        let downgrade = spawn(writer.downgrade());
        injected.wait_until_triggered().await;
        abort_task(downgrade).await;
        fixture.wait_until_unlocked().await;
        drop(injected);
        fixture.assert_no_leaks().await;
    }
}

#[tokio::test]
async fn a_lost_write_lock_is_not_recreated_as_a_read_lock() {
    let fixture = Fixture::new(get_shared_server(), Kind::Write).await;
    let writer = fixture.make_request().acquire().await.unwrap();
    fixture.delete_keys();
    assert_matches!(writer.downgrade().await, Err(LockError::Lost { reason: LossReason::Gone, .. }));
    fixture.assert_no_leaks().await;
}

#[tokio::test]
async fn only_the_sole_user_of_a_write_lock_can_downgrade() {
    let client = Client::memory();
    let acquire = async |name| client.lock(name).write().acquire().await.unwrap();
    let assert_invalid = async |guard: lock_core::Guard, reason| {
        let error = guard.downgrade().await.unwrap_err();
        assert_matches!(error, LockError::Invalid { .. });
        assert_error_contains(&error, reason);
    };
    assert_invalid(client.lock("plain").acquire().await.unwrap(), "a plain lock").await;
    assert_invalid(client.lock("job").write().min_hold(LONG_LEASE).acquire().await.unwrap(), "min_hold")
        .await;

    let guard = acquire("name").await;
    assert_invalid(guard.reenter().await.unwrap(), "another guard").await;
    guard.run(async { assert_invalid(acquire("name").await, "another guard").await }).await.unwrap();
    guard.run(async { drop(lock_core::spawn(pending::<()>())) }).await.unwrap();
    assert_invalid(guard, "another guard").await;
    assert!(is_busy(client.lock("name").read()).await);
}
