//! New servers, and restarts that lose locks.

use lock_testkit::Proxy;

use super::workload::Workload;
use super::*;

/// Less than the time for which a new server grants nothing.
const MIN_START_DELAY: Duration = ms(500);

#[tokio::test]
async fn a_new_server_grants_a_single_attempt() {
    let server = Server::start();
    let lazy_client = make_builder(&server.get_url()).connect_lazy().unwrap();
    let outcomes = join!(try_lock_once(&lazy_client, "lazy"), async {
        try_lock_once(&connect_client(&server).await, "connected").await
    });
    assert_matches!(outcomes, (Ok(()), Ok(())));
    assert_eq!(server.list_keys("*"), [""; 0]);
}

/// No client has seen the previous instance, so none can report the restart.
#[tokio::test]
async fn a_restart_without_clients_only_delays_the_first_grant() {
    let server = Server::start();
    server.run_command(&["SAVE"]);
    let restart_time = Instant::now();
    server.restart();
    try_lock_once(&connect_client(&server).await, "name").await.unwrap();
    assert!(restart_time.elapsed() >= MIN_START_DELAY, "granted after {:?}", restart_time.elapsed());
}

#[tokio::test]
async fn a_restart_stops_holders_without_a_renewal() {
    let round = async || {
        let server = Server::start();
        let fixtures = Fixture::for_all_kinds(&server).await;
        let holders =
            join_all(fixtures.iter().map(|fixture| RunningCall::start(fixture.make_request()))).await;
        server.restart();
        let (errors, elapsed) =
            measure_duration(join_all(holders.into_iter().map(RunningCall::wait_until_stopped))).await;
        for error in errors {
            assert_matches!(error, LockError::Lost { reason: LossReason::Gone, finished: false, .. });
        }
        elapsed
    };
    assert_low_latency("stopping the bodies", round).await;
}

#[tokio::test]
async fn a_body_that_returns_just_after_a_restart_gets_lost() {
    let server = Server::start();
    let client = connect_client(&server).await;
    let body = async {
        server.restart();
        block_until_client_reconnects(&server);
    };
    let outcome = client.lock("name").lease(LONG_LEASE).run(body).await;
    assert_matches!(outcome, Err(LockError::Lost { finished: true, .. }));
}

#[tokio::test(flavor = "multi_thread", worker_threads = 2)]
async fn a_restart_under_load_causes_no_overlap() {
    let server = Server::start();
    let mut workload = Workload::new(100);
    for _ in 0..2 {
        workload.add_client(&connect_client(&server).await);
    }
    workload.wait_for_progress().await;
    server.restart();
    workload.add_client(&connect_client(&server).await);
    workload.wait_for_progress().await;
    workload.wait_for_progress().await;
    workload.assert_no_overlaps().await;
}

/// The holder cannot reach the restarted server, so only its lease stops it. An idle client sees the
/// restart, and a client that starts afterwards must learn of it.
async fn assert_later_client_waits_for_unreachable_holder(server: &Server) {
    let holder_proxy = Proxy::start(server.get_port());
    let holder_client = Client::connect(&holder_proxy.get_url()).await.unwrap();
    let _idle_client = connect_client(server).await;
    let running = RunningCall::start(holder_client.lock("name").lease(MEDIUM_LEASE)).await;
    holder_proxy.blackhole_traffic();

    let fault_time = Instant::now();
    server.kill();
    // The idle client's first attempts to reconnect fail.
    sleep(ms(100)).await;
    server.restart();
    assert_recovery_period(&connect_client(server).await, "name", fault_time).await;
    assert_matches!(running.wait_until_stopped().await, LockError::Lost { finished: false, .. });
}

#[tokio::test(flavor = "multi_thread", worker_threads = 2)]
async fn a_client_that_starts_after_an_empty_restart_respects_the_recovery_period() {
    assert_later_client_waits_for_unreachable_holder(&Server::start()).await;
}

#[tokio::test(flavor = "multi_thread", worker_threads = 2)]
async fn a_client_that_starts_after_a_restart_from_an_old_snapshot_respects_the_recovery_period() {
    let server = Server::start();
    server.run_command(&["SET", "data", "saved"]);
    server.run_command(&["SAVE"]);
    assert_later_client_waits_for_unreachable_holder(&server).await;
    assert!(has_key(&server, "data"));
}

#[tokio::test(flavor = "multi_thread", worker_threads = 2)]
async fn a_restarted_shard_has_a_recovery_period_and_the_other_shards_have_none() {
    let cluster = setup_without_failover().start_cluster();
    // These names are on different shards.
    let (restarted_name, other_name) = ("a", "b");
    let client = connect_client(&cluster).await;
    let running = RunningCall::start(client.lock(restarted_name).lease(LONG_LEASE)).await;

    let fault_time = Instant::now();
    cluster.get_primary_for(restarted_name).restart();
    assert_no_recovery_period(&client, other_name).await;
    assert_recovery_period(&connect_client(&cluster).await, restarted_name, fault_time).await;
    assert_matches!(running.wait_until_stopped().await, LockError::Lost { reason: LossReason::Gone, .. });
}

#[tokio::test(flavor = "multi_thread", worker_threads = 2)]
async fn max_recovery_period_limits_the_recovery_period() {
    let (server, limit) = (Server::start(), 2 * SHORT_LEASE);
    let client = make_builder(&server.get_url()).max_recovery_period(limit).connect().await.unwrap();
    let fault_time = Instant::now();
    server.restart();
    // The default limit is longer than this `wait`.
    let request = client.lock("name").lease(LONG_LEASE).wait(LONG_WAIT_TIMEOUT);
    let elapsed = request.run(async { fault_time.elapsed() }).await.unwrap();
    assert!(elapsed >= limit, "granted {elapsed:?} after the restart, with max_recovery_period={limit:?}");
}

/// The clients that saw the restart cannot store the marker at first, and a new one finds none.
#[tokio::test(flavor = "multi_thread", worker_threads = 2)]
async fn a_client_that_starts_while_a_restarted_server_refuses_writes_respects_the_recovery_period() {
    for (setting, value) in [("min-replicas-to-write", "1"), ("maxmemory", "1")] {
        let server = Server::start();
        let observer = connect_client(&server).await;
        server.restart_with(&[&format!("--{setting}"), value]);
        wait_until_unavailable(&observer, "name", RECOVERY_PERIOD).await;
        let new_client = connect_client(&server).await;
        server.run_command(&["CONFIG", "SET", setting, "0"]);
        wait_until("the new client knows of the fault", async || {
            let outcome = try_lock_once(&new_client, "name").await;
            outcome.expect_err("granted in the recovery period").to_string().contains(RECOVERY_PERIOD)
        })
        .await;
    }
}

/// No client that saw the restart can reach the server when the new one connects.
#[tokio::test(flavor = "multi_thread", worker_threads = 2)]
async fn the_start_delay_counts_from_when_a_restarted_server_accepts_writes() {
    let server = Server::start();
    let observer_proxy = Proxy::start(server.get_port());
    let _observer = Client::connect(&observer_proxy.get_url()).await.unwrap();
    server.restart_with(&["--maxmemory", "1"]);
    wait_until("the marker has been refused for longer than the start delay", async || {
        server.get_info_field("uptime_in_seconds").unwrap().parse::<u32>().unwrap() >= 2
            && server.get_call_count("time") > 2
    })
    .await;
    observer_proxy.blackhole_traffic();

    let accepted_at = Instant::now();
    server.run_command(&["CONFIG", "SET", "maxmemory", "0"]);
    connect_client(&server).await;
    assert!(accepted_at.elapsed() >= MIN_START_DELAY, "started after {:?}", accepted_at.elapsed());
}

#[tokio::test(flavor = "multi_thread", worker_threads = 2)]
async fn a_shard_that_restarts_while_the_slot_of_its_marker_migrates_grants_its_other_slots() {
    let cluster = setup_without_failover().start_cluster();
    // The first is in slot 0, and the second in another slot of the same shard.
    let (first_slot_name, name) = ("06S", "b");
    assert_eq!(cluster.get_slot(first_slot_name), 0);
    let client = shorten_recovery_period(make_builder(&cluster.get_url())).connect().await.unwrap();
    let _migration = cluster.begin_migration(first_slot_name);
    let primary = cluster.get_primary_for(name);
    primary.run_command(&["CLUSTER", "SAVECONFIG"]);
    primary.restart();
    client.lock(name).wait(LONG_WAIT_TIMEOUT).run(async {}).await.unwrap();
}
