//! Tests of the test kit itself.

use std::process::Command;
use std::time::{Duration, Instant};

use lock_testkit::{
    Certificates, ClientHost, Deployment, Fault, Partition, Server, Setup, TEST_TIMEOUT, Worker, wait_until,
    wait_until_blocking,
};
use redis::aio::MultiplexedConnection;
use redis::{AsyncTypedCommands, RedisResult};

async fn open_connection(server: &dyn Deployment) -> RedisResult<MultiplexedConnection> {
    let config = redis::AsyncConnectionConfig::new().set_connection_timeout(None).set_response_timeout(None);
    redis::Client::open(server.get_url())?.get_multiplexed_async_connection_with_config(&config).await
}

async fn increment_counter(server: &dyn Deployment) -> RedisResult<isize> {
    open_connection(server).await?.incr("counter", 1).await
}

fn get_counter(server: &Server) -> u32 {
    server.query::<Option<u32>>(&["GET", "counter"]).unwrap_or(0)
}

#[tokio::test]
async fn a_server_restarts_empty_on_its_port() {
    let server = Server::start();
    assert_eq!(increment_counter(&server).await, Ok(1));
    server.kill();
    assert!(increment_counter(&server).await.is_err());
    server.restart();
    assert_eq!(increment_counter(&server).await, Ok(1));
}

#[tokio::test]
async fn faults_trigger_before_or_after_the_command_executes() {
    let server = Setup::new().with_proxies().start_standalone();
    for (fault, execution_count) in [(Fault::LoseRequest, 0), (Fault::LoseReply, 1)] {
        let _trap = server.get_proxy().inject_fault("counter", fault);
        assert!(increment_counter(&server).await.is_err());
        assert_eq!(get_counter(&server), execution_count);
    }
    for (fault, execution_count) in [(Fault::HoldRequest, 0), (Fault::HoldReply, 1)] {
        let before = get_counter(&server);
        let handle = server.get_proxy().inject_fault("counter", fault);
        let (reply, ()) = tokio::join!(increment_counter(&server), async {
            handle.wait_until_triggered().await;
            assert_eq!(get_counter(&server), before + execution_count);
            drop(handle);
        });
        assert_eq!(reply, Ok(before as isize + 1));
    }
}

#[tokio::test]
async fn the_proxy_refuses_blackholes_and_delays_until_faults_are_cleared() {
    let server = Setup::new().with_proxies().start_standalone();
    let (proxy, delay) = (server.get_proxy(), Duration::from_millis(100));
    proxy.refuse_connections();
    assert!(increment_counter(&server).await.is_err());
    proxy.clear_faults();

    let mut connection = open_connection(&server).await.unwrap();
    proxy.blackhole_traffic();
    assert!(tokio::time::timeout(delay, connection.incr("counter", 1)).await.is_err());
    assert_eq!(get_counter(&server), 0);
    proxy.clear_faults();
    wait_until("the request arrives late", async || get_counter(&server) == 1).await;

    proxy.set_delay(delay);
    let start = Instant::now();
    connection.ping().await.unwrap();
    assert!(start.elapsed() >= 2 * delay);
}

#[test]
fn sentinels_replace_a_primary_behind_proxies() {
    let group = Setup::new().with_replicas(1).with_proxies().start_sentinel();
    let first = group.get_primary();
    first.kill();
    assert_ne!(group.get_primary().get_port(), first.get_port());
}

#[test]
fn a_cluster_moves_slots_and_fails_over_behind_proxies() {
    let cluster = Setup::new().with_replicas(1).with_proxies().start_cluster();
    let first = cluster.get_primary_for("counter");
    first.run_command(&["SET", "counter", "7"]);
    let second = cluster.move_slot("counter");
    cluster.wait_for_convergence();
    let third = cluster.run_failover("counter");
    assert!(first.get_port() != second.get_port() && second.get_port() != third.get_port());
    assert_eq!(get_counter(third), 7);
}

#[test]
fn replication_works_over_tls() {
    let setup = Setup::new().with_tls(&Certificates::generate()).with_config("tls-auth-clients yes");
    let (primary, replica) = (setup.start_standalone(), setup.start_standalone());
    primary.run_command(&["SET", "counter", "7"]);
    replica.replicate_from(&primary);
    assert_eq!(get_counter(&replica), 7);
}

#[tokio::test]
async fn a_worker_replies_line_by_line() {
    let mut worker = Worker::spawn(&mut Command::new("cat"));
    assert_eq!(worker.send_request("hello").await, "hello");
    assert!(worker.wait_for_exit().await.success());
}

/// Returns whether `server` replies within `timeout` to a client on `host`.
fn is_reachable(server: &Server, host: ClientHost, timeout: Duration) -> bool {
    let client = redis::Client::open(host.get_url(&server.get_url())).unwrap();
    client.get_connection_with_timeout(timeout).is_ok()
}

/// Asserts that `ClientHost(1)` is on the side of `isolated`, and `ClientHost(2)` on that of `other`.
fn assert_sides(isolated: &Server, other: &Server) {
    let short_timeout = Duration::from_millis(200);
    assert!(is_reachable(isolated, ClientHost(1), TEST_TIMEOUT));
    assert!(is_reachable(other, ClientHost(2), TEST_TIMEOUT));
    assert!(!is_reachable(isolated, ClientHost(2), short_timeout));
    assert!(!is_reachable(other, ClientHost(1), short_timeout));
}

#[test]
fn a_partitioned_sentinel_group_has_a_primary_on_each_side() {
    let group = Setup::new().with_replicas(2).with_partitions().start_sentinel();
    let (primary, replicas, sentinels) = (group.get_primary(), group.get_replicas(), group.get_sentinels());
    let partition = Partition::isolate(&group, &[primary, replicas[0], &sentinels[0]], &[ClientHost(1)]);
    assert_sides(primary, replicas[1]);
    assert_sides(&sentinels[0], &sentinels[1]);
    assert_eq!(group.wait_for_successor(primary).get_port(), replicas[1].get_port());

    // The replica on the isolated side can also reconnect.
    primary.get_proxy().close_connections();
    primary.run_command(&["SET", "counter", "7"]);
    wait_until_blocking("the isolated replica has the write", || get_counter(replicas[0]) == 7);
    assert_eq!(get_counter(replicas[1]), 0);
    let address: (String, u16) = sentinels[0].query(&["SENTINEL", "GET-MASTER-ADDR-BY-NAME", "locks"]);
    assert_eq!(address.1, primary.get_port());

    drop(partition);
    assert_eq!(group.get_primary().get_port(), replicas[1].get_port());
}

#[test]
fn a_partitioned_cluster_has_a_primary_on_each_side() {
    let cluster = Setup::new().with_replicas(2).with_partitions().start_cluster();
    let primary = cluster.get_primary_for("counter");
    let replicas = cluster.get_replicas_of(primary);
    let partition = Partition::isolate(&cluster, &[primary, replicas[0]], &[ClientHost(1)]);
    assert_sides(primary, replicas[1]);
    assert_eq!(cluster.wait_for_successor(primary, "counter").get_port(), replicas[1].get_port());
    assert!(primary.is_primary());

    drop(partition);
    wait_until_blocking("the old primary is demoted", || !primary.is_primary());
}

#[tokio::test]
async fn an_endpoint_moves_to_a_stalled_replica() {
    let endpoint = Setup::new().with_replicas(1).with_partitions().start_endpoint();
    let (primary, replica) = (endpoint.get_primary(), endpoint.get_replicas()[0]);
    let _partition = Partition::stall_replication(primary, &[replica]);
    let mut old_connection = open_connection(&endpoint).await.unwrap();
    assert_eq!(old_connection.incr("counter", 1).await, Ok(1));
    replica.promote();
    endpoint.move_to(replica);
    assert_eq!(increment_counter(&endpoint).await, Ok(1));
    assert_eq!(old_connection.incr("counter", 10).await, Ok(11));
    assert_eq!(get_counter(replica), 1);
}
