//! What the protection costs on a healthy deployment.

use lock_testkit::Proxy;

use super::*;

/// Longer than the tolerance of `assert_low_latency`, so that one more round trip fails the test.
const ROUND_TRIP: Duration = ms(300);

#[tokio::test]
async fn a_call_takes_two_round_trips_with_a_replica_and_an_eviction_policy() {
    let (primary, _replica) = start_primary_with_replica();
    primary.run_command(&["CONFIG", "SET", "maxmemory", "64mb"]);
    primary.run_command(&["CONFIG", "SET", "maxmemory-policy", "volatile-lru"]);
    wait_until_replicas_acknowledge(&primary, 1).await;
    let proxy = Proxy::start(primary.get_port());
    let client = Client::connect(&proxy.get_url()).await.unwrap();
    try_lock_once(&client, "name").await.unwrap();

    proxy.set_delay(ROUND_TRIP / 2);
    let round = async || {
        let (outcome, elapsed) = measure_duration(try_lock_once(&client, "name")).await;
        outcome.unwrap();
        elapsed - 2 * ROUND_TRIP
    };
    assert_low_latency("a call, beyond its two round trips,", round).await;
}

#[tokio::test]
async fn short_calls_send_no_script_and_start_no_tracking() {
    const CALL_COUNT: u64 = 10;
    let server = Server::start();
    let client = connect_client(&server).await;
    let count_scripts = || server.get_call_count("evalsha") + server.get_call_count("eval");
    let count_tracked_keys = || get_info_number(&server, "tracking_total_keys");

    // On a loaded machine a call can last long enough to be tracked, so the series is repeated.
    wait_until("a series of calls sends only acquires and releases", async || {
        let (script_count, tracked_key_count) = (count_scripts(), count_tracked_keys());
        for _ in 0..CALL_COUNT {
            try_lock_once(&client, &make_unique_name()).await.unwrap();
        }
        sleep(ms(100)).await;
        count_scripts() == script_count && count_tracked_keys() <= tracked_key_count
    })
    .await;

    let tracked_key_count = count_tracked_keys();
    let _guard = client.lock("held").lease(LONG_LEASE).acquire().await.unwrap();
    wait_until("a long hold is tracked", async || count_tracked_keys() > tracked_key_count).await;
}

/// Handshakes from every client would keep an overloaded server from recovering.
#[tokio::test]
async fn a_client_without_holds_opens_few_connections_to_an_unresponsive_server() {
    let server = Setup::new().with_proxies().start_standalone();
    let client = connect_client(&server).await;
    try_lock_once(&client, "name").await.unwrap();

    let accepted_count = server.get_proxy().get_accepted_count();
    server.get_proxy().blackhole_traffic();
    sleep(ms(2800)).await;
    // The monitor reconnects once, after its command timeout.
    let new_count = server.get_proxy().get_accepted_count() - accepted_count;
    assert!(new_count <= 2, "the client opened {new_count} connections");
}
