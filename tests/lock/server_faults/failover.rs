//! Failovers, to replicas that are in sync and to ones that are not.

use lock_testkit::{Partition, Sentinel};

use super::workload::Workload;
use super::*;

/// Makes the first sentinel lead a failover, and returns its URL. No replica is promoted yet.
async fn start_sentinel_failover(group: &Sentinel) -> String {
    let leader = &group.get_sentinels()[0];
    wait_until("the failover starts", async || {
        leader.try_query::<()>(&["SENTINEL", "FAILOVER", Sentinel::SERVICE]).is_ok()
    })
    .await;
    make_sentinel_url(leader)
}

fn make_sentinel_url(sentinel: &Server) -> String {
    format!("redis+sentinel://{}/{}", sentinel.get_address(), Sentinel::SERVICE)
}

/// Fails over while one client per URL contends for 100 names.
async fn assert_failover_causes_no_overlap(group: &Sentinel, urls: [String; 2]) {
    let mut workload = Workload::new(100);
    for url in &urls {
        workload.add_client(&Client::connect(url).await.unwrap());
    }
    workload.wait_for_progress().await;

    let get_named_port = || {
        let command = ["SENTINEL", "GET-MASTER-ADDR-BY-NAME", Sentinel::SERVICE];
        group.get_sentinels()[0].query::<(String, u16)>(&command).1
    };
    let old_port = get_named_port();
    let leader_url = start_sentinel_failover(group).await;
    wait_until("the leader names the new primary", async || get_named_port() != old_port).await;
    // This client starts on the new primary, while the others may still use the old one.
    workload.add_client(&Client::connect(&leader_url).await.unwrap());
    workload.wait_for_progress().await;
    group.get_primary();
    workload.wait_for_progress().await;
    workload.assert_no_overlaps().await;
}

#[tokio::test(flavor = "multi_thread", worker_threads = 2)]
async fn a_planned_sentinel_failover_with_two_replicas_causes_no_overlap() {
    let group = setup_without_failover().with_replicas(2).start_sentinel();
    assert_failover_causes_no_overlap(&group, [group.get_url(), group.get_url()]).await;
}

#[tokio::test(flavor = "multi_thread", worker_threads = 2)]
async fn clients_whose_urls_omit_the_leading_sentinel_cause_no_overlap() {
    let group = setup_without_failover().with_replicas(1).start_sentinel();
    let urls = [1, 2].map(|index| make_sentinel_url(&group.get_sentinels()[index]));
    assert_failover_causes_no_overlap(&group, urls).await;
}

#[tokio::test(flavor = "multi_thread", worker_threads = 2)]
async fn a_release_just_after_a_sentinel_promotion_reaches_the_new_primary() {
    let group = setup_without_failover().with_replicas(1).start_sentinel();
    let replica = group.get_replicas()[0];
    let client = connect_client(&group).await;
    let running = RunningCall::start(client.lock("name").lease(LONG_LEASE)).await;

    start_sentinel_failover(&group).await;
    wait_until("the replica is promoted", async || replica.is_primary()).await;
    assert!(has_key(replica, "name"));
    running.finish().await.unwrap();
    wait_until("the new primary has the release", async || !has_key(replica, "name")).await;
}

/// Asserts that `fail_over` costs no held lock, and that old and new clients need no recovery period.
async fn assert_failover_is_lossless(deployment: &dyn Deployment, fail_over: impl FnOnce()) {
    let client = connect_client(deployment).await;
    let running = RunningCall::start(client.lock("{name}:held").lease(LONG_LEASE)).await;
    fail_over();
    assert_no_recovery_period(&client, "name").await;
    let new_client = connect_client(deployment).await;
    assert_no_recovery_period(&new_client, "name").await;
    assert!(is_busy(new_client.lock("{name}:held")).await);
    running.finish().await.unwrap();
}

/// `ReplicaAck::AtLeast(2)` would grant nothing after this, because only one replica remains.
#[tokio::test(flavor = "multi_thread", worker_threads = 2)]
async fn killing_the_primary_of_two_in_sync_replicas_adds_no_recovery_period() {
    let group = Setup::new().with_replicas(2).start_sentinel();
    assert_failover_is_lossless(&group, || {
        group.get_primary().kill();
        group.get_primary();
    })
    .await;
}

#[tokio::test(flavor = "multi_thread", worker_threads = 2)]
async fn a_planned_sentinel_failover_adds_no_recovery_period() {
    let group = setup_without_failover().with_replicas(1).start_sentinel();
    assert_failover_is_lossless(&group, || {
        group.run_failover();
    })
    .await;
}

#[tokio::test(flavor = "multi_thread", worker_threads = 2)]
async fn a_planned_cluster_failover_adds_no_recovery_period() {
    let cluster = setup_without_failover().with_replicas(1).start_cluster();
    assert_failover_is_lossless(&cluster, || {
        cluster.run_failover("name");
    })
    .await;
}

/// Grants a lock that `replica` never receives, and then promotes it.
async fn assert_lossy_failover_has_recovery_period(
    deployment: &dyn Deployment,
    replica: &Server,
    fail_over: impl FnOnce(),
) {
    let client = connect_client(deployment).await;
    let _stall = Partition::stall_replication(deployment.get_primary_for("name"), &[replica]);
    let running = RunningCall::start(client.lock("name").lease(LONG_LEASE).wait(LONG_WAIT_TIMEOUT)).await;

    let fault_time = Instant::now();
    fail_over();
    assert_recovery_period(&connect_client(deployment).await, "name", fault_time).await;
    wait_until_unavailable(&client, "name", RECOVERY_PERIOD).await;
    assert_matches!(running.wait_until_stopped().await, LockError::Lost { reason: LossReason::Gone, .. });
}

#[tokio::test(flavor = "multi_thread", worker_threads = 2)]
async fn promoting_a_stalled_replica_under_sentinel_starts_a_recovery_period() {
    let group = setup_without_failover().with_replicas(1).with_partitions().start_sentinel();
    assert_lossy_failover_has_recovery_period(&group, group.get_replicas()[0], || {
        group.run_failover();
    })
    .await;
}

#[tokio::test(flavor = "multi_thread", worker_threads = 2)]
async fn promoting_the_stalled_replica_of_a_paused_cluster_primary_starts_a_recovery_period() {
    let cluster = setup_without_failover().with_replicas(1).with_partitions().start_cluster();
    let replica = cluster.get_replicas_of(cluster.get_primary_for("name"))[0];
    assert_lossy_failover_has_recovery_period(&cluster, replica, || {
        cluster.get_primary_for("name").pause();
        replica.run_command(&["CLUSTER", "FAILOVER", "TAKEOVER"]);
        wait_until_blocking("the replica is promoted", || replica.is_primary());
        cluster.get_primary_for("name");
    })
    .await;
}

#[tokio::test(flavor = "multi_thread", worker_threads = 2)]
async fn promoting_the_stalled_replica_of_a_paused_primary_behind_one_name_starts_a_recovery_period() {
    let endpoint = Setup::new().with_replicas(1).with_partitions().start_endpoint();
    let replica = endpoint.get_replicas()[0];
    assert_lossy_failover_has_recovery_period(&endpoint, replica, || {
        endpoint.get_primary().pause();
        replica.promote();
        endpoint.move_to(replica);
    })
    .await;
}
