//! Many names and many callers.

use crate::harness::*;

#[tokio::test(flavor = "multi_thread")]
async fn thousands_of_contended_names_share_a_bounded_number_of_connections() {
    let server = Setup::new().with_proxies().start_standalone();
    let fixture = Fixture::new(&server, Kind::Plain).await;
    let fixtures: Vec<_> =
        (0..2000).map(|index| fixture.with_name(format!("{}/{index}", fixture.name))).collect();
    let guards = join_all(fixtures.iter().map(|fixture| fixture.make_request().acquire())).await;
    let waiters: Vec<_> =
        fixtures.iter().map(|fixture| spawn(fixture.make_conflicting_request().run(async {}))).collect();
    wait_until("every waiter has subscribed", async || fixture.list_channels().len() == 2 * fixtures.len())
        .await;

    drop(guards.into_iter().collect::<Result<Vec<_>, _>>().unwrap());
    for waiter in waiters {
        waiter.await.unwrap().unwrap();
    }
    fixture.assert_no_leaks().await;
    assert!(
        server.get_proxy().get_accepted_count() <= 16,
        "two clients made {} connections",
        server.get_proxy().get_accepted_count()
    );
}

#[tokio::test(flavor = "multi_thread")]
async fn ten_thousand_aborted_calls_leave_no_keys_entries_or_commands() {
    let server = Server::start();
    let fixture = Fixture::new(&server, Kind::Plain).await;
    let callers = (0..50).map(async |caller| {
        for cycle in 0..200 {
            let kind = Kind::ALL[caller % Kind::ALL.len()];
            let name = format!("{}/{kind:?}/{}", fixture.name, cycle % 20);
            // Half the leases are too long to expire; the others would soon be renewed.
            let request =
                kind.make_request(&fixture.client, &name).lease([LONG_LEASE, SHORT_LEASE][caller / 8 % 2]);
            let call = spawn(request.run(pending::<()>()));
            match cycle % 4 {
                3 => sleep(ms(1)).await,
                yields => drop(join_all((0..yields).map(|_| tokio::task::yield_now())).await),
            }
            abort_task(call).await;
        }
    });
    join_all(callers).await;
    fixture.assert_no_leaks().await;

    let count_script_calls = || server.get_call_count("evalsha") + server.get_call_count("eval");
    let before = count_script_calls();
    sleep(SHORT_LEASE).await;
    assert_eq!(count_script_calls(), before);
}

#[tokio::test(flavor = "multi_thread")]
async fn held_locks_are_renewed_in_batches() {
    let server = Server::start();
    let client = connect_client(&server).await;
    let lease = 3 * SHORT_LEASE;
    let requests = (0..3000).map(|index| client.lock(index).lease(lease).wait(LONG_WAIT_TIMEOUT).acquire());
    let guards = join_all(requests).await.into_iter().collect::<Result<Vec<_>, _>>().unwrap();

    server.run_command(&["CONFIG", "RESETSTAT"]);
    sleep(lease + ms(100)).await;
    assert!(guards.iter().all(|guard| guard.loss().is_none()));
    assert_eq!(server.list_keys("*").len(), guards.len());
    let (script_calls, renewal_count) = (server.get_call_count("evalsha"), server.get_call_count("pexpire"));
    // On a loaded machine the grants, and so the renewals, are spread over more timer ticks.
    assert!(script_calls * 5 < renewal_count, "{renewal_count} renewals took {script_calls} calls");
}

#[tokio::test]
async fn a_wrong_type_key_does_not_fail_the_rest_of_its_batch() {
    let (server, prefix) = (get_shared_server(), make_unique_name());
    let client = connect_client(server).await;
    for kind in Kind::ALL {
        let name = |index| format!("{prefix}/{kind:?}/{index}");
        server.run_command(&["RPUSH", &name(5), "job"]);
        let calls = (0..10).map(|index| kind.make_request(&client, &name(index)).run(async {}));
        for (index, outcome) in join_all(calls).await.into_iter().enumerate() {
            assert_matches!((index, outcome), (5, Err(LockError::NotALock { .. })) | (0..5 | 6.., Ok(())));
        }
    }
}

#[tokio::test]
async fn locks_acquired_in_one_batch_keep_their_own_leases() {
    let fixture = Fixture::new(get_shared_server(), Kind::Plain).await;
    let leases = [LONG_LEASE, LONG_LEASE, 60 * SHORT_LEASE, 60 * SHORT_LEASE, LONG_LEASE];
    let fixtures = [0, 1, 2, 3, 4].map(|index| fixture.with_name(format!("{}/{index}", fixture.name)));
    let _guards = join_all(
        fixtures.iter().zip(leases).map(|(fixture, lease)| fixture.make_request().lease(lease).acquire()),
    )
    .await;
    for (fixture, lease) in fixtures.iter().zip(leases) {
        assert!((lease - LONG_WAIT_TIMEOUT..=lease).contains(&fixture.get_ttl().await));
    }
}

#[tokio::test]
async fn local_waiters_acquire_in_fifo_order() {
    let fixture = Fixture::new(get_shared_server(), Kind::Plain).await;
    let guard = fixture.make_request().acquire().await.unwrap();
    let next = Arc::new(AtomicU32::new(0));
    let mut waiters = Vec::new();
    for index in 0..20 {
        let next = next.clone();
        waiters.push(spawn(
            fixture.make_request().run(async move { assert_eq!(next.fetch_add(1, SeqCst), index) }),
        ));
        wait_until_waiter_count(&fixture.client, waiters.len()).await;
    }
    drop(guard);
    for waiter in waiters {
        waiter.await.unwrap().unwrap();
    }
}

#[tokio::test]
async fn a_local_waiter_gets_its_own_lease_and_not_its_predecessors() {
    let fixture = Fixture::new(get_shared_server(), Kind::Plain).await;
    let first = fixture.make_request().lease(SHORT_LEASE).run(async {});
    let second = fixture.make_request().run(fixture.get_ttl());
    let (first, second) = join!(first, second);
    first.unwrap();
    assert!(second.unwrap() > SHORT_LEASE);
}

#[tokio::test]
async fn a_timeout_behind_a_local_holder_is_busy_while_its_release_has_no_reply() {
    let mut fixture = Fixture::new(get_shared_server(), Kind::Plain).await;
    fixture.client = make_builder(&get_shared_server().get_url())
        .command_timeout(LONG_WAIT_TIMEOUT)
        .connect()
        .await
        .unwrap();
    let guard = fixture.make_request().acquire().await.unwrap();
    let mut waiter = Box::pin(fixture.make_request().wait(SHORT_LEASE).run(must_not_run()));
    assert!((&mut waiter).now_or_never().is_none());
    let _fault_handle = fixture.inject_fault(Fault::HoldRequest);
    drop(guard);
    assert_matches!(waiter.await, Err(LockError::Busy { .. }));
}
