use lock_testkit::Sentinel;
use tokio::task::block_in_place;

use super::assert_holders_and_waiters_survive;
use crate::harness::*;

#[tokio::test(flavor = "multi_thread", worker_threads = 2)]
async fn holders_and_waiters_survive_a_killed_primary_that_leaves_no_replica() {
    let group = Sentinel::start();
    assert_holders_and_waiters_survive(&group, async |_| {
        group.get_primary().kill();
        block_in_place(|| group.get_primary());
    })
    .await;
}

#[tokio::test(flavor = "multi_thread", worker_threads = 2)]
async fn holders_and_waiters_survive_a_paused_primary() {
    let group = Setup::new().with_replicas(2).start_sentinel();
    assert_holders_and_waiters_survive(&group, async |_| {
        group.get_primary().pause();
        block_in_place(|| group.get_primary());
    })
    .await;
}

#[tokio::test(flavor = "multi_thread", worker_threads = 2)]
async fn holders_and_waiters_survive_a_planned_failover() {
    let group = setup_without_failover().with_replicas(1).start_sentinel();
    assert_holders_and_waiters_survive(&group, async |_| {
        block_in_place(|| group.run_failover());
    })
    .await;
}

/// For some seconds the old primary still accepts writes, and no replica follows it.
#[tokio::test(flavor = "multi_thread", worker_threads = 2)]
async fn a_replaced_primary_grants_nothing() {
    let group = setup_without_failover().with_replicas(1).start_sentinel();
    let fixture = Fixture::new(&group, Kind::Plain).await;
    fixture.warm_up().await;
    let lazy_client = make_builder(&group.get_url()).connect_lazy().unwrap();
    block_in_place(|| group.run_failover());

    let new_client = connect_client(&group).await;
    let _guard =
        new_client.lock(&fixture.name).lease(LONG_LEASE).wait(LONG_WAIT_TIMEOUT).acquire().await.unwrap();
    let attempts = [fixture.make_request(), lazy_client.lock(&fixture.name)]
        .map(|lock| lock.wait(3 * SHORT_LEASE).run(must_not_run()));
    assert_matches!(join_all(attempts).await[..], [Err(_), Err(_)]);
}

/// On the other side of such a partition, the replica may be the primary by now.
#[tokio::test]
async fn a_primary_left_with_a_minority_of_sentinels_grants_nothing() {
    let group = Sentinel::start();
    let fixture = Fixture::new(&group, Kind::Plain).await;
    fixture.warm_up().await;
    let (replica, (minority, majority)) =
        (group.get_replicas()[0], group.get_sentinels().split_first().unwrap());
    majority.iter().for_each(Server::kill);
    let has_quorum = || minority.try_query::<()>(&["SENTINEL", "CKQUORUM", Sentinel::SERVICE]).is_ok();
    wait_until("the sentinel has no quorum", async || !has_quorum()).await;
    replica.kill();
    assert_error_contains(
        &fixture.make_request().wait(4 * SHORT_LEASE).run(must_not_run()).await.unwrap_err(),
        "replica",
    );

    majority.iter().for_each(Server::restart);
    fixture.make_request().run(async {}).await.unwrap();
}

#[tokio::test]
async fn locking_continues_while_all_sentinels_are_down() {
    let group = setup_without_failover().with_replicas(1).start_sentinel();
    let fixture = Fixture::new(&group, Kind::Plain).await;
    fixture.warm_up().await;
    group.get_sentinels().iter().for_each(Server::kill);
    fixture
        .make_request()
        .lease(SHORT_LEASE)
        .run(sleep(2 * SHORT_LEASE).then(|()| fixture.assert_locked()))
        .await
        .unwrap();
}

#[tokio::test]
async fn sentinels_and_data_nodes_have_their_own_passwords_and_the_url_names_a_database() {
    let setup = setup_without_failover()
        .with_config("requirepass for-data")
        .with_sentinel_config("requirepass for-sentinels");
    let group = setup.with_replicas(1).start_sentinel();
    let builder = || Client::builder(&(add_credentials(&group.get_url(), ":for-data") + "/5"));
    assert_error_contains(&builder().connect().await.unwrap_err(), "sentinel_credentials");

    let client = builder().sentinel_credentials(None, "for-sentinels").connect().await.unwrap();
    let _guard = client.lock("name").acquire().await.unwrap();
    assert!(group.get_primary().get_info_field("db5").is_some());
}
