//! The limits of names and options, and the defaults.

use lock_core::{Guard, Hold};

use crate::harness::*;

const THIRTY_DAYS: Duration = Duration::from_secs(30 * 24 * 3600);

async fn connect_to_each_backend() -> [Client; 2] {
    [connect_client(get_shared_server()).await, Client::memory()]
}

#[tokio::test]
async fn out_of_range_values_are_invalid_immediately() {
    for client in connect_to_each_backend().await {
        let lock = || client.lock("name");
        let requests = [
            (client.lock(""), "empty"),
            (client.lock("x".repeat(16 * 1024 + 1)), "16 KiB"),
            (client.lock_all(["name", ""]), "empty"),
            (client.lock_all([""; 0]), "empty"),
            (client.lock_all(0..1001), "1,000"),
            (lock().lease(ms(99)), "lease"),
            (lock().lease(THIRTY_DAYS + ms(1)), "lease"),
            (lock().lease(Duration::MAX), "lease"),
            (lock().min_hold(THIRTY_DAYS + ms(1)), "min_hold"),
            (lock().max_hold(Duration::ZERO), "max_hold"),
            (lock().permits(0), "permits"),
            (lock().read().write(), "read"),
            (lock().fair().permits(2), "fair"),
            (lock().read().fenced(), "fenced"),
            (lock().permits(2).fenced(), "fenced"),
            (client.lock_all(["a", "b"]).fenced(), "fenced"),
            (lock().read().min_hold(SHORT_LEASE), "min_hold"),
        ];
        for (request, expected_text) in requests {
            let error = request.run(must_not_run()).now_or_never().expect(expected_text).unwrap_err();
            assert_matches!(error, LockError::Invalid { .. });
            assert_error_contains(&error, expected_text);
        }
        assert_matches!(client.status("").await, Err(LockError::Invalid { .. }));
        assert_matches!(client.force_unlock("").await, Err(LockError::Invalid { .. }));
        assert_eq!(client.activity(), Default::default());
    }
}

#[tokio::test]
async fn boundary_values_are_accepted() {
    for client in connect_to_each_backend().await {
        for kind in Kind::ALL {
            let request = kind.make_request(&client, &make_unique_name()).lease(THIRTY_DAYS);
            request.wait(Duration::MAX).max_hold(Duration::MAX).run(async {}).await.unwrap();
        }
        client.lock(make_unique_name()).permits(u32::MAX).run(async {}).await.unwrap();
        client.lock(make_unique_name()).min_hold(THIRTY_DAYS).run(async {}).await.unwrap();
        // A loaded machine can miss so short a lease, which is then reported.
        let shortest = client.lock(make_unique_name()).lease(ms(100)).run(async {}).await;
        assert_matches!(shortest, Ok(()) | Err(LockError::Lost { .. }));
    }
}

#[tokio::test]
async fn a_lock_is_a_hash_with_one_owner_and_a_lease_of_ten_seconds() {
    let (server, name) = (get_shared_server(), make_unique_name());
    let _guard = connect_client(server).await.lock(&name).acquire().await.unwrap();
    assert_matches!(server.query::<Vec<(String, u32)>>(&["HGETALL", &name])[..], [(_, 1)]);
    assert_matches!(server.query::<i64>(&["PTTL", &name]), 5_001..=10_000);
}

#[tokio::test]
async fn a_namespace_prefixes_every_name() {
    let (server, name) = (get_shared_server(), make_unique_name());
    let namespaced = make_builder(&server.get_url()).namespace("app:").connect().await.unwrap();
    let plain = connect_client(server).await;
    let guard = namespaced.lock(&name).acquire().await.unwrap();
    assert_eq!(guard.name(), name);
    assert!(is_busy(plain.lock(format!("app:{name}"))).await);
    assert!(!is_busy(plain.lock(&name)).await);
    assert!(namespaced.status(&name).await.unwrap().is_some());
    assert!(namespaced.force_unlock(&name).await.unwrap());
}

#[tokio::test]
async fn a_single_attempt_is_allowed_one_command_timeout() {
    let server = Setup::new().with_proxies().start_standalone();
    server.get_proxy().blackhole_traffic();
    let client = make_builder(&server.get_url()).command_timeout(ms(200)).connect_lazy().unwrap();
    let (outcome, elapsed) =
        measure_duration(client.lock("name").wait(Duration::ZERO).run(must_not_run())).await;
    assert_matches!(outcome, Err(LockError::Unavailable { .. }));
    assert!((ms(200)..ms(200) + DEADLINE_TOLERANCE).contains(&elapsed), "timed out after {elapsed:?}");
}

#[tokio::test]
async fn a_guard_keeps_its_lock_after_its_client_is_dropped() {
    let fixture = Fixture::new(get_shared_server(), Kind::Plain).await;
    let guard = connect_client(get_shared_server())
        .await
        .lock(&fixture.name)
        .lease(SHORT_LEASE)
        .acquire()
        .await
        .unwrap();
    sleep(SHORT_LEASE * 3 / 2).await;
    fixture.assert_locked().await;
    guard.release().await.unwrap();
}

#[tokio::test]
async fn a_dropped_client_closes_its_connections() {
    for topology in [Topology::Standalone, Topology::Cluster] {
        let deployment = topology.start();
        let count_open_connections =
            || list_proxies(&*deployment).map(|proxy| proxy.get_open_count()).sum::<usize>();
        let before = count_open_connections();
        Fixture::new(&*deployment, Kind::Plain).await.assert_woken_by_release().await;
        wait_until("the connections are closed", async || count_open_connections() == before).await;
    }
}

#[test]
fn the_public_types_are_send_and_sync() {
    fn assert_send_sync<T: Send + Sync + 'static>() {}
    fn assert_send(_: impl Send + 'static) {}
    assert_send_sync::<(Client, Guard, Hold, LockError)>();
    let client = Client::memory();
    assert_send((client.lock("name").acquire(), client.lock("name").run(async {})));
}
