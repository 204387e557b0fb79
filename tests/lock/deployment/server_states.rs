//! A server that restarts, or replies with a transient error.

use crate::harness::*;

/// Asserts that a short `wait` fails with `cause`, and that a long one acquires after `recover`.
async fn assert_refused_until(fixtures: &[Fixture<'_>], cause: &str, recover: impl FnOnce()) {
    let refused = fixtures.iter().map(async |fixture| {
        // While the client replaces its connections, the last attempt of a call can have that as its cause.
        wait_until(&format!("a {:?} call fails with {cause}", fixture.kind), async || {
            let error = fixture.make_request().wait(SHORT_LEASE).run(must_not_run()).await.unwrap_err();
            assert_matches!(error, LockError::Unavailable { .. }, "{:?}", fixture.kind);
            error.to_string().to_uppercase().contains(cause)
        })
        .await;
    });
    join_all(refused).await;

    let waiters: Vec<_> =
        fixtures.iter().map(|fixture| spawn(fixture.make_request().run(async {}))).collect();
    sleep(ms(100)).await;
    recover();
    for (fixture, call) in fixtures.iter().zip(waiters) {
        call.await.unwrap().unwrap();
        fixture.assert_no_leaks().await;
    }
}

#[tokio::test]
async fn a_restart_without_persistence_stops_holders_and_admits_waiters() {
    let server = Server::start();
    let fixtures = Fixture::for_all_kinds_with(&server, shorten_recovery_period).await;
    let holders = join_all(
        fixtures.iter().map(|fixture| RunningCall::start(fixture.make_request().lease(SHORT_LEASE))),
    )
    .await;
    let waiters = join_all(fixtures.iter().map(Fixture::spawn_conflicting_waiter)).await;
    server.restart();
    for (running, waiter) in holders.into_iter().zip(waiters) {
        assert_matches!(running.wait_until_stopped().await, LockError::Lost { finished: false, .. });
        waiter.await.unwrap().unwrap();
    }
    join_all(fixtures.iter().map(Fixture::assert_woken_by_release)).await;
}

#[tokio::test]
async fn holders_survive_a_restart_with_persistence() {
    let server = Setup::new().with_config("appendonly yes").start_standalone();
    super::assert_holders_and_waiters_survive(&server, async |_| server.restart()).await;
}

#[tokio::test]
async fn a_loading_error_is_retried() {
    let server = Setup::new().with_config("rdbcompression no").start_standalone();
    // A loading server replies after every 2 MB, and the delay below makes 100 MB last 10 s.
    let fill_script = "for i = 1, 100 do redis.call('setrange', i, 2^20, 'x') end";
    server.run_command(&["EVAL", fill_script, "0"]);
    server.run_command(&["SAVE"]);
    let fixtures = Fixture::for_all_kinds_with(&server, shorten_recovery_period).await;

    server.restart_with(&["--key-load-delay", "100000"]);
    assert_refused_until(&fixtures, "LOADING", || server.restart()).await;
}

#[tokio::test]
async fn a_busy_script_error_is_retried() {
    let server = Setup::new().with_config("lua-time-limit 10").start_standalone();
    let fixtures = Fixture::for_all_kinds(&server).await;
    let (mut script_connection, mut admin_connection) =
        (server.open_connection().unwrap(), server.open_connection().unwrap());
    let script = redis::cmd("EVAL").arg("while true do end").arg(0).get_packed_command();
    script_connection.send_packed_command(&script).unwrap();
    wait_until("the server is busy", async || redis::cmd("PING").exec(&mut admin_connection).is_err()).await;
    assert_refused_until(&fixtures, "BUSY", || {
        redis::cmd("SCRIPT").arg("KILL").exec(&mut admin_connection).unwrap()
    })
    .await;
}

#[tokio::test]
async fn a_full_server_refuses_new_locks() {
    let server = Server::start();
    let fixtures = Fixture::for_all_kinds(&server).await;
    server.run_command(&["CONFIG", "SET", "maxmemory", "1"]);
    assert_refused_until(&fixtures, "OOM", || server.run_command(&["CONFIG", "SET", "maxmemory", "0"])).await;
}

#[tokio::test]
async fn a_full_server_still_renews_and_releases() {
    let server = Server::start();
    let fixtures = Fixture::for_all_kinds(&server).await;
    let holders = join_all(
        fixtures.iter().map(|fixture| RunningCall::start(fixture.make_request().lease(SHORT_LEASE))),
    )
    .await;
    server.run_command(&["CONFIG", "SET", "maxmemory", "1"]);
    sleep(SHORT_LEASE * 3 / 2).await;
    for (fixture, running) in fixtures.iter().zip(holders) {
        assert_matches!(running.finish().await, Ok(()), "{:?}", fixture.kind);
        assert_eq!(fixture.list_keys(), [""; 0]);
    }
}

#[tokio::test]
async fn a_read_only_replica_grants_nothing_until_it_is_promoted() {
    let (primary, server) = (Server::start(), Server::start());
    let fixtures = Fixture::for_all_kinds_with(&server, shorten_recovery_period).await;
    server.replicate_from(&primary);
    assert_refused_until(&fixtures, "READ", || server.run_command(&["REPLICAOF", "NO", "ONE"])).await;
}

#[tokio::test]
async fn an_idle_timeout_fails_no_call() {
    let server = Setup::new().with_config("timeout 1").start_standalone();
    let fixture = Fixture::new(&server, Kind::Plain).await;
    fixture.assert_woken_by_release().await;
    wait_until("the server has closed the idle connections", async || {
        // The monitors' connections are never idle, and are the only ones that send INFO.
        let connections: String = server.query(&["CLIENT", "LIST"]);
        connections.lines().filter(|line| line.contains("user=default")).all(|line| line.contains("cmd=info"))
    })
    .await;
    fixture.make_request().wait(Duration::ZERO).run(async {}).await.unwrap();
    fixture.assert_woken_by_release().await;
}

#[tokio::test]
async fn unresponsive_connections_are_replaced() {
    let server = Setup::new().with_proxies().start_standalone();
    let fixture = Fixture::new(&server, Kind::Plain).await;
    let lease = 4 * SHORT_LEASE;
    let running = RunningCall::start(fixture.make_request().lease(lease)).await;
    let waiter = fixture.spawn_conflicting_waiter().await;
    server.get_proxy().blackhole_open_connections();
    sleep(lease + ms(100)).await;
    running.finish().await.unwrap();
    waiter.await.unwrap().unwrap();

    // The server still counts the blackholed subscriber, so notifications are tested on another name.
    fixture.with_name(make_unique_name()).assert_woken_by_release().await;
}

#[tokio::test]
async fn a_renewal_does_not_wait_a_command_timeout_on_an_unresponsive_connection() {
    let server = Setup::new().with_proxies().start_standalone();
    let client = make_builder(&server.get_url()).command_timeout(LONG_WAIT_TIMEOUT).connect().await.unwrap();
    let lease = 4 * SHORT_LEASE;
    let guard = client.lock("name").lease(lease).acquire().await.unwrap();
    // Counted re-entry opens the connection that renewals use.
    let _again = guard.reenter().await.unwrap();
    server.get_proxy().blackhole_open_connections();
    sleep(lease + ms(100)).await;
    assert_eq!(guard.loss(), None);
}

/// A managed service fails over by pointing its host name at the new primary.
#[tokio::test]
async fn the_client_reconnects_after_its_primary_is_demoted() {
    let (server, successor) = (Setup::new().with_proxies().start_standalone(), Server::start());
    let fixture = Fixture::new(&server, Kind::Plain).await;
    // These open the background connections too, so that a retry has no new one to open.
    let guard = fixture.make_request().acquire().await.unwrap();
    drop((guard.reenter().await.unwrap(), guard));
    fixture.assert_no_leaks().await;

    server.replicate_from(&successor);
    server.get_proxy().set_upstream_port(successor.get_port());
    fixture
        .make_request()
        .lease(SHORT_LEASE)
        .run(async { assert!(successor.query::<bool>(&["EXISTS", &fixture.name])) })
        .await
        .unwrap();
}
