//! Network and server faults that affect all clients.

use lock_testkit::Proxy;

use crate::harness::*;

/// Runs `action` on the proxies of the primaries.
fn apply_to_primary_proxies(deployment: &dyn Deployment, action: fn(&Proxy)) {
    deployment.get_primaries().into_iter().map(Server::get_proxy).for_each(action);
}

pub async fn a_body_is_stopped_before_its_lease_can_end(
    deployment: &dyn Deployment,
    fixtures: &[Fixture<'_>],
) {
    let holders = join_all(
        fixtures.iter().map(|fixture| RunningCall::start(fixture.make_request().lease(SHORT_LEASE))),
    )
    .await;
    sleep(SHORT_LEASE / 2).await;
    apply_to_primary_proxies(deployment, Proxy::blackhole_traffic);

    // A hold must be invalid by the time its key expires, however late this task is scheduled.
    let assert_stopped_in_time = async |(fixture, running): (&Fixture<'_>, RunningCall)| {
        let primary = fixture.get_primary();
        wait_until("the lease ends", async || !primary.query::<bool>(&["EXISTS", &fixture.name])).await;
        assert_eq!(running.hold.time_left(), Duration::ZERO, "{:?}", fixture.kind);
        wait_until("the body is dropped", async || running.is_dropped()).await;
        let error = running.wait_until_stopped().await;
        assert_matches!(error, LockError::Lost { reason: LossReason::Expired, finished: false, .. });
    };
    join_all(fixtures.iter().zip(holders).map(assert_stopped_in_time)).await;

    // The delayed renewals arrive now, and must not recreate a key.
    apply_to_primary_proxies(deployment, Proxy::clear_faults);
    join_all(fixtures.iter().map(Fixture::wait_until_unlocked)).await;
}

pub async fn the_wait_timeout_is_honoured_without_replies(
    deployment: &dyn Deployment,
    fixtures: &[Fixture<'_>],
) {
    let assert_times_out = async |request: Request| {
        let (outcome, elapsed) = measure_duration(request.wait(SHORT_LEASE).run(must_not_run())).await;
        assert_matches!(outcome, Err(LockError::Unavailable { name: Some(_), .. }));
        assert!(
            (SHORT_LEASE..SHORT_LEASE + DEADLINE_TOLERANCE).contains(&elapsed),
            "a wait of {SHORT_LEASE:?} took {elapsed:?}"
        );
    };
    // The test fails if this `command_timeout` takes precedence over `wait`.
    let unconnected =
        make_builder(&deployment.get_url()).command_timeout(LONG_WAIT_TIMEOUT).connect_lazy().unwrap();
    for fault in [Proxy::blackhole_traffic, Proxy::refuse_connections] {
        apply_to_primary_proxies(deployment, fault);
        let requests = fixtures.iter().flat_map(|fixture| {
            [fixture.make_request(), fixture.kind.make_request(&unconnected, &fixture.name)]
        });
        join_all(requests.map(assert_times_out)).await;
    }
    apply_to_primary_proxies(deployment, Proxy::clear_faults);
    join_all(fixtures.iter().map(Fixture::wait_until_unlocked)).await;
}

pub async fn an_unreachable_release_keeps_the_value_and_is_retried(
    deployment: &dyn Deployment,
    fixtures: &[Fixture<'_>],
) {
    let holders = join_all(fixtures.iter().map(|fixture| RunningCall::start(fixture.make_request()))).await;
    apply_to_primary_proxies(deployment, Proxy::refuse_connections);
    for outcome in join_all(holders.into_iter().map(RunningCall::finish)).await {
        outcome.unwrap();
    }
    assert!(fixtures.iter().all(|fixture| !fixture.list_keys().is_empty()));
    apply_to_primary_proxies(deployment, Proxy::clear_faults);
    join_all(fixtures.iter().map(Fixture::wait_until_unlocked)).await;
}

pub async fn holders_and_waiters_survive_broken_connections(
    deployment: &dyn Deployment,
    fixtures: &[Fixture<'_>],
) {
    let lease = 4 * SHORT_LEASE;
    let holders =
        join_all(fixtures.iter().map(|fixture| RunningCall::start(fixture.make_request().lease(lease))))
            .await;
    let waiters = join_all(fixtures.iter().map(Fixture::spawn_conflicting_waiter)).await;
    apply_to_primary_proxies(deployment, Proxy::close_connections);
    sleep(lease + ms(100)).await;

    assert!(waiters.iter().all(|waiter| !waiter.is_finished()));
    for (running, waiter) in holders.into_iter().zip(waiters) {
        running.finish().await.unwrap();
        waiter.await.unwrap().unwrap();
    }
    join_all(fixtures.iter().map(Fixture::assert_woken_by_release)).await;
}

pub async fn script_flush_is_transparent(deployment: &dyn Deployment, fixtures: &[Fixture<'_>]) {
    let flush =
        || deployment.get_primaries().iter().for_each(|primary| primary.run_command(&["SCRIPT", "FLUSH"]));
    flush();
    let single_attempts = fixtures
        .iter()
        .map(|fixture| RunningCall::start(fixture.make_request().lease(SHORT_LEASE).wait(Duration::ZERO)));
    let holders = join_all(single_attempts).await;
    for _ in 0..3 {
        flush();
        sleep(SHORT_LEASE / 2).await;
    }
    flush();
    for (fixture, running) in fixtures.iter().zip(holders) {
        running.finish().await.unwrap();
        fixture.assert_unlocked().await;
    }
}
