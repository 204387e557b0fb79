//! A partition that leaves the primary running, with one of its two replicas and a client.

use lock_testkit::{ClientHost, Partition};

use super::*;

const MINORITY_HOST: ClientHost = ClientHost(1);

/// Asserts that the isolated client stops before the other side acquires, and resumes afterwards.
async fn assert_minority_side_stops(deployment: &dyn Deployment, isolated_servers: &[&Server]) {
    let mut builder = make_builder(&MINORITY_HOST.get_url(&deployment.get_url()));
    if !deployment.get_sentinels().is_empty() {
        builder = builder.sentinel_credentials(Some(ClientHost::USER), &MINORITY_HOST.get_password());
    }
    let minority_client = builder.connect().await.unwrap();
    let majority_client = connect_client(deployment).await;
    // Longer than a failover, so that the new primary still has the key when it starts.
    let lease = 2 * MEDIUM_LEASE;
    let running = RunningCall::start(minority_client.lock("name").lease(lease)).await;

    let partition = Partition::isolate(deployment, isolated_servers, &[MINORITY_HOST]);
    let request = majority_client.lock("name").lease(SHORT_LEASE).wait(TEST_TIMEOUT);
    let time_left = request.run(async { running.hold.time_left() }).await.unwrap();
    assert_eq!(time_left, Duration::ZERO, "the isolated holder's lease was valid at the next grant");
    assert_matches!(running.wait_until_stopped().await, LockError::Lost { reason: LossReason::Expired, .. });
    let isolated_request = minority_client.lock("{name}:other").wait(SHORT_LEASE);
    assert_matches!(isolated_request.run(must_not_run()).await, Err(LockError::Unavailable { .. }));

    // The old primary lacks this key, and stays a primary until it learns of its successor.
    let _guard = majority_client.lock("{name}:held").lease(lease).wait(TEST_TIMEOUT).acquire().await.unwrap();
    drop(partition);
    wait_until("the isolated client uses the new primary", async || {
        let request = minority_client.lock("{name}:held").lease(SHORT_LEASE).wait(Duration::ZERO);
        matches!(request.run(must_not_run()).await, Err(LockError::Busy { .. }))
    })
    .await;
    minority_client.lock("name").lease(SHORT_LEASE).wait(LONG_WAIT_TIMEOUT).run(async {}).await.unwrap();
}

#[tokio::test(flavor = "multi_thread", worker_threads = 2)]
async fn the_minority_side_of_a_sentinel_group_stops() {
    let group = Setup::new().with_replicas(2).with_partitions().start_sentinel();
    let isolated_servers = [group.get_primary(), group.get_replicas()[0], &group.get_sentinels()[0]];
    assert_minority_side_stops(&group, &isolated_servers).await;
}

#[tokio::test(flavor = "multi_thread", worker_threads = 2)]
async fn the_minority_side_of_a_cluster_stops() {
    let cluster = Setup::new().with_replicas(2).with_partitions().start_cluster();
    let primary = cluster.get_primary_for("name");
    assert_minority_side_stops(&cluster, &[primary, cluster.get_replicas_of(primary)[0]]).await;
}
