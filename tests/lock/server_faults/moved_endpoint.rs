//! A `redis://` name that moves to a promoted replica, while the old primary keeps running.

use lock_testkit::{Endpoint, Partition};

use super::workload::Workload;
use super::*;

async fn start_endpoint() -> Endpoint {
    let endpoint = Setup::new().with_replicas(1).start_endpoint();
    wait_until_replicas_acknowledge(endpoint.get_primary(), 1).await;
    endpoint
}

async fn assert_move_causes_no_overlap(move_delay: Duration) {
    let endpoint = start_endpoint().await;
    let (primary, replica) = (endpoint.get_primary(), endpoint.get_replicas()[0]);
    let (client, mut workload) = (connect_client(&endpoint).await, Workload::new(20));
    workload.add_client(&client);
    workload.wait_for_progress().await;

    replica.promote();
    sleep(move_delay).await;
    endpoint.move_to(replica);
    workload.add_client(&connect_client(&endpoint).await);
    workload.wait_for_progress().await;
    workload.wait_for_progress().await;
    workload.assert_no_overlaps().await;

    let request = client.lock("probe").lease(SHORT_LEASE).wait(LONG_WAIT_TIMEOUT);
    let body = async { [primary, replica].map(|server| has_key(server, "probe")) };
    assert_eq!(request.run(body).await.unwrap(), [false, true]);
}

#[tokio::test(flavor = "multi_thread", worker_threads = 2)]
async fn clients_follow_a_name_that_moves_with_the_promotion() {
    assert_move_causes_no_overlap(Duration::ZERO).await;
}

#[tokio::test(flavor = "multi_thread", worker_threads = 2)]
async fn clients_follow_a_name_that_moves_seconds_after_the_promotion() {
    assert_move_causes_no_overlap(ms(2500)).await;
}

#[tokio::test(flavor = "multi_thread", worker_threads = 2)]
async fn a_release_that_only_the_old_primary_received_is_repeated() {
    let endpoint = start_endpoint().await;
    let (primary, replica) = (endpoint.get_primary(), endpoint.get_replicas()[0]);
    let client = connect_client(&endpoint).await;
    let names = Kind::ALL.map(|kind| (kind, make_unique_name()));
    let holders =
        join_all(names.iter().map(|(kind, name)| RunningCall::start(kind.make_request(&client, name)))).await;
    sleep(2 * Kind::MIN_HOLD).await;

    replica.promote();
    for running in holders {
        running.finish().await.unwrap();
    }
    assert!(names.iter().all(|(_, name)| !has_key(primary, name) && has_key(replica, name)));
    endpoint.move_to(replica);
    wait_until("the new primary has the releases", async || replica.list_keys("name-*").is_empty()).await;
}

#[tokio::test(flavor = "multi_thread", worker_threads = 2)]
async fn a_grant_after_the_promotion_starts_a_recovery_period_when_the_name_moves() {
    let endpoint = start_endpoint().await;
    let replica = endpoint.get_replicas()[0];
    let client = connect_client(&endpoint).await;
    replica.promote();
    let running = RunningCall::start(client.lock("name").lease(LONG_LEASE).wait(LONG_WAIT_TIMEOUT)).await;

    let fault_time = Instant::now();
    endpoint.move_to(replica);
    assert_recovery_period(&connect_client(&endpoint).await, "name", fault_time).await;
    assert_matches!(running.wait_until_stopped().await, LockError::Lost { reason: LossReason::Gone, .. });
}

#[tokio::test(flavor = "multi_thread", worker_threads = 2)]
async fn a_primary_without_its_replica_counts_only_while_its_name_leads_to_it() {
    let endpoint = start_endpoint().await;
    let (primary, replica) = (endpoint.get_primary(), endpoint.get_replicas()[0]);
    let client = connect_client(&endpoint).await;
    replica.kill();
    let running = RunningCall::start(client.lock("held").lease(SHORT_LEASE).wait(LONG_WAIT_TIMEOUT)).await;

    // The open connections still work, but new ones fail.
    endpoint.move_to(replica);
    assert_matches!(running.wait_until_stopped().await, LockError::Lost { reason: LossReason::Expired, .. });
    wait_until_unavailable(&client, "name", "replica").await;

    endpoint.move_to(primary);
    assert_no_recovery_period(&client, "name").await;
}

/// A silent primary may be partitioned, and then it is confirmed to the clients on its side until the name moves.
#[tokio::test(flavor = "multi_thread", worker_threads = 2)]
async fn a_name_that_moves_away_from_a_silent_primary_starts_a_recovery_period() {
    let endpoint = Setup::new().with_replicas(1).with_partitions().start_endpoint();
    let (primary, replica) = (endpoint.get_primary(), endpoint.get_replicas()[0]);
    wait_until_replicas_acknowledge(primary, 1).await;
    let client = connect_client(&endpoint).await;
    let running = RunningCall::start(client.lock("held").lease(SHORT_LEASE).wait(LONG_WAIT_TIMEOUT)).await;

    let _partition = Partition::isolate(&endpoint, &[primary], &[]);
    assert_matches!(running.wait_until_stopped().await, LockError::Lost { .. });
    let fault_time = Instant::now();
    replica.promote();
    endpoint.move_to(replica);
    assert_recovery_period(&client, "name", fault_time).await;
}

/// The new group's configuration epoch is lower, and the discovered sentinels of the old one never reply.
#[tokio::test(flavor = "multi_thread", worker_threads = 2)]
async fn a_client_follows_its_url_to_a_rebuilt_sentinel_group() {
    let start_group = || setup_without_failover().with_replicas(1).start_sentinel();
    let (old_group, new_group) = (start_group(), start_group());
    old_group.run_failover();
    let name = lock_testkit::Proxy::start(old_group.get_sentinels()[0].get_port());
    let url = format!("redis+sentinel://127.0.0.1:{}/{}", name.get_port(), lock_testkit::Sentinel::SERVICE);
    let client = shorten_recovery_period(make_builder(&url)).connect().await.unwrap();

    drop(old_group);
    name.set_upstream_port(new_group.get_sentinels()[0].get_port());
    let guard = client.lock("name").wait(LONG_WAIT_TIMEOUT).acquire().await.unwrap();
    assert!(has_key(new_group.get_primary(), "name"));
    guard.release().await.unwrap();
}
