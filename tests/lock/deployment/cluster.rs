use lock_testkit::Cluster;
use tokio::task::block_in_place;

use super::assert_holders_and_waiters_survive;
use crate::harness::*;

/// Returns `fixture` with a name whose primary satisfies `is_expected`.
fn find_name_on_primary<'a>(fixture: &Fixture<'a>, is_expected: impl Fn(&Server) -> bool) -> Fixture<'a> {
    std::iter::repeat_with(|| fixture.with_name(make_unique_name()))
        .find(|fixture| is_expected(fixture.get_primary()))
        .unwrap()
}

#[tokio::test]
async fn a_batch_of_names_is_distributed_over_all_shards() {
    let cluster = Topology::Cluster.get_shared();
    let fixture = Fixture::new(cluster, Kind::Plain).await;
    let requests = (0..400).map(|index| {
        let kind = Kind::ALL[index % Kind::ALL.len()];
        kind.make_request(&fixture.client, &format!("{}/{index}", fixture.name)).acquire()
    });
    let guards = join_all(requests).await.into_iter().collect::<Result<Vec<_>, _>>().unwrap();
    for primary in cluster.get_primaries() {
        assert!(primary.list_keys(&format!("{}/*", fixture.name)).len() > 50);
    }
    drop(guards);
    fixture.assert_no_leaks().await;
}

#[tokio::test(flavor = "multi_thread", worker_threads = 2)]
async fn resharding_under_load_fails_no_call() {
    let cluster = setup_without_failover().start_cluster();
    let fixtures = Fixture::for_all_kinds(&cluster).await;
    let is_done = Arc::new(AtomicBool::new(false));
    let mut callers = Vec::new();
    for fixture in &fixtures {
        let checker = ExclusionChecker::default();
        for (client, kind) in
            [(&fixture.client, fixture.kind), (&fixture.other_client, fixture.kind.get_conflicting_kind())]
        {
            let (client, name, checker, is_done) =
                (client.clone(), fixture.name.clone(), checker.clone(), is_done.clone());
            callers.push(spawn(async move {
                let mut call_count = 0;
                while !is_done.load(SeqCst) {
                    kind.make_request(&client, &name).run(checker.clone().hold_briefly(kind)).await.unwrap();
                    call_count += 1;
                }
                call_count
            }));
        }
    }

    for fixture in fixtures.iter().cycle().take(3 * fixtures.len()) {
        let migration = block_in_place(|| cluster.begin_migration(&fixture.name));
        sleep(ms(30)).await;
        block_in_place(|| migration.move_keys());
        sleep(ms(30)).await;
        block_in_place(|| migration.finish());
    }
    is_done.store(true, SeqCst);
    for caller in callers {
        assert!(caller.await.unwrap() > 0);
    }
    join_all(fixtures.iter().map(Fixture::assert_no_leaks)).await;
}

#[tokio::test]
async fn holders_and_waiters_follow_their_slots() {
    let cluster = setup_without_failover().start_cluster();
    assert_holders_and_waiters_survive(&cluster, async |fixtures| {
        for fixture in fixtures {
            cluster.move_slot(&fixture.name);
        }
    })
    .await;
}

#[tokio::test]
async fn holders_keep_their_locks_through_a_migration_longer_than_the_lease() {
    let cluster = setup_without_failover().start_cluster();
    let fixtures = Fixture::for_all_kinds(&cluster).await;
    let holders = join_all(
        fixtures.iter().map(|fixture| RunningCall::start(fixture.make_request().lease(SHORT_LEASE))),
    )
    .await;
    let migrations: Vec<_> = fixtures.iter().map(|fixture| cluster.begin_migration(&fixture.name)).collect();
    sleep(SHORT_LEASE * 3 / 2).await;
    migrations.iter().for_each(|migration| migration.move_keys());
    sleep(SHORT_LEASE * 3 / 2).await;
    for migration in migrations {
        migration.finish();
    }
    for (fixture, running) in fixtures.iter().zip(holders) {
        fixture.assert_locked().await;
        assert_matches!(running.finish().await, Ok(()), "{:?}", fixture.kind);
    }
}

#[tokio::test]
async fn a_reader_whose_key_has_not_migrated_yet_is_not_treated_as_expired() {
    let cluster = setup_without_failover().start_cluster();
    let fixture = Fixture::new(&cluster, Kind::Read).await;
    let migrated_reader = fixture.make_request().acquire().await.unwrap();
    let migrated_keys = fixture.list_keys();
    let unmigrated_reader =
        Kind::Read.make_request(&fixture.other_client, &fixture.name).acquire().await.unwrap();

    let migration = cluster.begin_migration(&fixture.name);
    migration.move_selected_keys(&migrated_keys);
    migrated_reader.release().await.unwrap();
    migration.finish();
    assert!(is_busy(Kind::Write.make_request(&fixture.client, &fixture.name)).await);
    unmigrated_reader.release().await.unwrap();
}

#[tokio::test(flavor = "multi_thread", worker_threads = 2)]
async fn holders_and_waiters_survive_a_killed_primary() {
    let cluster = Setup::new().with_replicas(1).start_cluster();
    assert_holders_and_waiters_survive(&cluster, async |fixtures| {
        fixtures[0].get_primary().kill();
        block_in_place(|| fixtures[0].get_primary());
    })
    .await;
}

#[tokio::test(flavor = "multi_thread", worker_threads = 2)]
async fn holders_and_waiters_survive_planned_failovers() {
    let cluster = setup_without_failover().with_replicas(1).start_cluster();
    assert_holders_and_waiters_survive(&cluster, async |fixtures| {
        for fixture in &fixtures[..2] {
            block_in_place(|| cluster.run_failover(&fixture.name));
        }
    })
    .await;
}

#[tokio::test]
async fn a_killed_shard_does_not_stall_the_others() {
    assert_other_shards_are_available(&setup_without_failover().start_cluster(), Server::kill).await;
}

#[tokio::test]
async fn a_paused_shard_does_not_stall_the_others() {
    assert_other_shards_are_available(&setup_without_failover().start_cluster(), Server::pause).await;
}

async fn assert_other_shards_are_available(cluster: &Cluster, inject_fault: fn(&Server)) {
    // The first seed, which a client is most likely to query for the slot map.
    let failing_primary = &cluster.get_nodes()[0];
    let fixture = Fixture::new(cluster, Kind::Plain).await;
    let unavailable =
        find_name_on_primary(&fixture, |primary| primary.get_port() == failing_primary.get_port());
    let [held, contended] = [(); 2]
        .map(|()| find_name_on_primary(&fixture, |primary| primary.get_port() != failing_primary.get_port()));
    let affected_holder = RunningCall::start(unavailable.make_request().lease(SHORT_LEASE)).await;
    let unaffected_holder = RunningCall::start(held.make_request().lease(SHORT_LEASE)).await;

    inject_fault(failing_primary);
    let (error, refused) = join!(
        affected_holder.wait_until_stopped(),
        unavailable.make_conflicting_request().wait(3 * SHORT_LEASE).run(must_not_run())
    );
    assert_matches!(error, LockError::Lost { reason: LossReason::Expired, .. });
    assert_matches!(refused, Err(LockError::Unavailable { .. }));
    assert!(fixture.client.health().await.is_err());

    contended.assert_woken_by_release().await;
    unaffected_holder.finish().await.unwrap();
    connect_client(cluster).await.lock(&held.name).wait(LONG_WAIT_TIMEOUT).run(async {}).await.unwrap();
}

#[tokio::test]
async fn a_database_number_works_only_on_a_cluster_that_has_that_database() {
    let shared_cluster = Topology::Cluster.get_shared();
    let error = Client::connect(&format!("{}/3", shared_cluster.get_url())).await.unwrap_err();
    assert_matches!(error, LockError::Invalid { .. });
    assert_error_contains(&error, "has no database 3");

    // Only Valkey 9 and later have this setting. For other servers the error is the only outcome.
    let setting: Vec<String> = shared_cluster.get_nodes()[0].query(&["CONFIG", "GET", "cluster-databases"]);
    if !setting.is_empty() {
        let cluster = setup_without_failover().with_config("cluster-databases 4").start_cluster();
        let fixture = Fixture::with_url(&format!("{}/3", cluster.get_url()), &cluster, Kind::Plain).await;
        let guard = fixture.make_request().acquire().await.unwrap();
        fixture.assert_locked().await;
        assert!(fixture.get_primary().get_info_field("db3").is_some());
        assert!(!is_busy(connect_client(&cluster).await.lock(&fixture.name)).await);
        guard.release().await.unwrap();
        fixture.assert_woken_by_release().await;
    }
}

#[tokio::test]
async fn a_node_with_an_unknown_endpoint_is_reached_at_its_ip_address() {
    let cluster = setup_without_failover().start_cluster();
    // No node announces a host name, so each is reported as "?". Before Redis 7, the IP address is reported.
    let command = ["CONFIG", "SET", "cluster-preferred-endpoint-type", "hostname"];
    let has_unknown_endpoints = cluster.get_nodes().iter().all(|node| node.try_query::<()>(&command).is_ok());
    let url = format!("redis+cluster://localhost:{}", cluster.get_nodes()[0].get_port());
    let fixture = Fixture::with_url(&url, &cluster, Kind::Plain).await;
    let report = fixture.client.check_deployment("").await.unwrap();
    let servers: Vec<_> = report.findings.iter().filter_map(|finding| finding.server.as_ref()).collect();
    assert!(
        !servers.is_empty() && servers.iter().all(|server| server.starts_with("127.0.0.1:")),
        "{servers:?}"
    );

    let migration = cluster.begin_migration(&fixture.name);
    wait_until("an ASK redirect has its expected outcome", async || {
        match fixture.make_request().wait(ms(300)).run(async {}).await {
            Ok(()) => !has_unknown_endpoints,
            Err(error) => has_unknown_endpoints && error.to_string().contains("cluster-announce-hostname"),
        }
    })
    .await;
    migration.finish();
    fixture.make_request().wait(LONG_WAIT_TIMEOUT).run(async {}).await.unwrap();
}
