use crate::harness::*;

super::on_each_backend!(Kind::Permits =>
    all_permits_can_be_held_at_once_and_no_more,
    concurrent_holders_never_exceed_the_count,
    two_counts_on_one_name_never_exceed_the_larger,
    a_permit_is_renewed_beside_longer_ones,
);

fn make_permit_request(count: u32, client: &Client, fixture: &Fixture) -> Request {
    client.lock(&fixture.name).permits(count).lease(LONG_LEASE).wait(LONG_WAIT_TIMEOUT)
}

async fn run_contenders(fixture: &Fixture<'_>, counts: [u32; 2]) {
    let (checker, capacity) = (ExclusionChecker::default(), counts[0].max(counts[1]) as usize);
    let contenders = [(counts[0], &fixture.client), (counts[1], &fixture.other_client)];
    let callers = contenders.iter().cycle().take(12).map(async |&(count, client)| {
        for _ in 0..8 {
            let body = async {
                let _entry = checker.enter(capacity);
                sleep(ms(3)).await;
            };
            make_permit_request(count, client, fixture).run(body).await.unwrap();
        }
    });
    join_all(callers).await;
}

async fn all_permits_can_be_held_at_once_and_no_more(fixture: &Fixture<'_>) {
    let holders = [&fixture.client, &fixture.client, &fixture.other_client]
        .map(|client| make_permit_request(3, client, fixture).acquire());
    let mut guards = join_all(holders).await.into_iter().collect::<Result<Vec<_>, _>>().unwrap();
    assert!(is_busy(make_permit_request(3, &fixture.client, fixture)).await);
    assert!(is_busy(make_permit_request(3, &fixture.other_client, fixture)).await);

    let waiter = fixture
        .spawn_waiter(&fixture.other_client, make_permit_request(3, &fixture.other_client, fixture))
        .await;
    guards.remove(0).release().await.unwrap();
    waiter.await.unwrap().unwrap();
}

async fn concurrent_holders_never_exceed_the_count(fixture: &Fixture<'_>) {
    run_contenders(fixture, [3, 3]).await;
}

async fn two_counts_on_one_name_never_exceed_the_larger(fixture: &Fixture<'_>) {
    run_contenders(fixture, [2, 4]).await;
}

async fn a_permit_is_renewed_beside_longer_ones(fixture: &Fixture<'_>) {
    let long = make_permit_request(2, &fixture.other_client, fixture).acquire().await.unwrap();
    let short = make_permit_request(2, &fixture.client, fixture).lease(SHORT_LEASE).acquire().await.unwrap();
    sleep(SHORT_LEASE * 3 / 2).await;
    assert!(is_busy(make_permit_request(2, &fixture.other_client, fixture)).await);
    short.release().await.unwrap();
    assert!(fixture.get_ttl().await > 10 * SHORT_LEASE);
    long.release().await.unwrap();
}

#[tokio::test]
async fn a_semaphores_keys_expire_with_its_last_lease() {
    let fixture = Fixture::new(get_shared_server(), Kind::Permits).await;
    let _guard = fixture.make_request().acquire().await.unwrap();
    let ttls: Vec<i64> =
        fixture.list_keys().iter().map(|key| get_shared_server().query(&["PTTL", key])).collect();
    assert_matches!(ttls[..], [1..=600_000, 1..=600_000]);
}

#[tokio::test]
async fn a_release_that_overtakes_a_busy_reply_is_not_missed() {
    let fixture = Fixture::new(get_shared_server(), Kind::Permits).await;
    let (make_local_request, make_remote_request) = (
        || make_permit_request(2, &fixture.client, &fixture),
        || make_permit_request(2, &fixture.other_client, &fixture),
    );
    let round = async || {
        let (first, second) =
            (make_remote_request().acquire().await.unwrap(), make_remote_request().acquire().await.unwrap());
        // A holder that had to wait keeps its client subscribed.
        let subscriber = spawn(make_local_request().acquire());
        wait_until("the client has subscribed", async || fixture.has_subscribed_waiter(&fixture.client))
            .await;
        first.release().await.unwrap();
        let subscriber = subscriber.await.unwrap().unwrap();

        let busy_reply = fixture.inject_fault(Fault::HoldReply);
        let waiter = spawn(make_local_request().run(async {}));
        busy_reply.wait_until_triggered().await;
        second.release().await.unwrap();
        sleep(ms(50)).await;
        drop(busy_reply);
        let (outcome, elapsed) = measure_duration(waiter).await;
        outcome.unwrap().unwrap();
        subscriber.release().await.unwrap();
        elapsed
    };
    assert_low_latency("the second attempt", round).await;
}

#[tokio::test]
async fn an_applications_sorted_set_is_not_taken_for_the_permits() {
    let fixture = Fixture::new(get_shared_server(), Kind::Permits).await;
    let (server, set_key) = (fixture.get_primary(), format!("{{{}}}:timeout", fixture.name));
    server.run_command(&["ZADD", &set_key, "1", "overdue job"]);
    let outcome = make_permit_request(3, &fixture.client, &fixture).run(must_not_run()).await;
    assert_matches!(outcome, Err(LockError::NotALock { .. }));
    wait_until_idle(&fixture.client).await;
    assert_eq!(server.query::<Vec<String>>(&["ZRANGE", &set_key, "0", "-1"]), ["overdue job"]);
    assert_eq!(fixture.list_keys(), [set_key]);
}

/// Redis 7.2.0 to 7.2.4 would pass such a Lua number to a command in scientific notation.
#[tokio::test]
async fn a_deadline_with_many_trailing_zeros_is_stored() {
    let fixture = Fixture::new(get_shared_server(), Kind::Permits).await;
    let (server, set_key) = (fixture.get_primary(), format!("{{{}}}:timeout", fixture.name));
    let guard = make_permit_request(3, &fixture.client, &fixture).acquire().await.unwrap();
    let owner = server.query::<Vec<String>>(&["ZRANGE", &set_key, "0", "0"]).remove(0);
    server.run_command(&["ZADD", &set_key, "9000000000000", &owner]);
    make_permit_request(3, &fixture.other_client, &fixture).run(async {}).await.unwrap();
    guard.release().await.unwrap();
    fixture.assert_no_leaks().await;
}
