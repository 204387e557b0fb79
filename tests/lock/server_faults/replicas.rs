//! The set of in-sync replicas under `ReplicaAck::Auto`.

use lock_testkit::Proxy;

use super::*;

/// The longest time without grants that a stalled replica may cause.
const MAX_STALL: Duration = Duration::from_secs(3);

async fn assert_granted_within_max_stall(client: &Client) {
    let request = client.lock(make_unique_name()).lease(LONG_LEASE).wait(MAX_STALL + DEADLINE_TOLERANCE);
    request.run(async {}).await.unwrap();
}

/// With one replica, the client sends `WAIT` only while that replica is in sync.
async fn wait_until_replica_is_in_sync(client: &Client, primary: &Server) {
    let wait_count = primary.get_call_count("wait");
    wait_until("grants wait for the replica", async || {
        try_lock_once(client, "name").await.is_ok() && primary.get_call_count("wait") > wait_count
    })
    .await;
}

/// Asserts that grants continue, and that `running` outlives the lease that it had before the fault.
async fn assert_locking_continues(client: &Client, running: &RunningCall) {
    let remaining_lease = sleep(running.hold.time_left());
    assert_granted_within_max_stall(client).await;
    remaining_lease.await;
    assert_eq!(running.hold.loss(), None);
    assert_granted_within_max_stall(client).await;
}

#[tokio::test]
async fn a_grant_waits_for_the_slowest_in_sync_replica() {
    let (primary, _fast_replica) = start_primary_with_replica();
    let (slow_replica, slow_link) = (Server::start(), Proxy::start(primary.get_port()));
    slow_replica.run_command(&["REPLICAOF", "127.0.0.1", &slow_link.get_port().to_string()]);
    wait_until_replicas_acknowledge(&primary, 2).await;
    let client = connect_client(&primary).await;

    slow_link.set_delay(ms(50));
    for name in ["a", "b", "c"] {
        assert!(client.lock(name).run(async { has_key(&slow_replica, name) }).await.unwrap());
    }
}

#[tokio::test]
async fn a_stalled_replica_costs_no_held_lock_and_rejoins() {
    let (primary, replica) = start_primary_with_replica();
    wait_until_replicas_acknowledge(&primary, 1).await;
    let client = connect_client(&primary).await;
    let running = RunningCall::start(client.lock("held").lease(MEDIUM_LEASE)).await;

    replica.pause();
    assert_locking_continues(&client, &running).await;
    assert_granted_within_max_stall(&connect_client(&primary).await).await;
    running.finish().await.unwrap();

    replica.resume();
    wait_until_replica_is_in_sync(&client, &primary).await;
}

/// `INFO` shows such a replica as `state=online,offset=0`.
#[tokio::test]
async fn a_loading_replica_costs_no_held_lock_and_joins_afterwards() {
    let (primary, replica) = (Server::start(), Server::start());
    primary.run_command(&["EVAL", "for i = 1, 600 do redis.call('set', i, i) end", "0"]);
    let client = connect_client(&primary).await;
    let running = RunningCall::start(client.lock("held").lease(MEDIUM_LEASE)).await;

    // Loading would take 60 s.
    replica.restart_with(&[
        "--key-load-delay",
        "100000",
        "--replicaof",
        "127.0.0.1",
        &primary.get_port().to_string(),
    ]);
    wait_until("the replica is online", async || primary.count_online_replicas() == 1).await;
    assert_locking_continues(&client, &running).await;
    assert!(primary.get_info_field("slave0").unwrap().contains("state=online,offset=0,"));
    running.finish().await.unwrap();

    replica.restart();
    replica.replicate_from(&primary);
    wait_until_replica_is_in_sync(&client, &primary).await;
}

/// `redis-cli --replica` sends `SYNC`, and never acknowledges.
#[tokio::test]
async fn a_client_that_reads_the_replication_stream_costs_no_held_lock() {
    let primary = Server::start();
    let client = connect_client(&primary).await;
    let running = RunningCall::start(client.lock("held").lease(MEDIUM_LEASE)).await;

    let mut reader = primary.open_connection().unwrap();
    reader.send_packed_command(&redis::cmd("SYNC").get_packed_command()).unwrap();
    wait_until("the reader is online", async || primary.count_online_replicas() == 1).await;
    assert_locking_continues(&client, &running).await;
    running.finish().await.unwrap();
}
