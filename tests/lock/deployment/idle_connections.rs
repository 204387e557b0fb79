//! Connections that a NAT or a load balancer drops without a FIN.

use crate::harness::*;

/// Longer than the idle time after which the client probes a connection.
const IDLE_TIME: Duration = ms(2100);

#[tokio::test]
async fn a_single_attempt_succeeds_after_idle_connections_are_dropped() {
    let setup = setup_without_failover().with_proxies();
    let (server, cluster) = (setup.start_standalone(), setup.start_cluster());
    let check_deployment = async |deployment: &dyn Deployment| {
        let builder = make_builder(&deployment.get_url()).command_timeout(LONG_WAIT_TIMEOUT);
        let client = builder.connect().await.unwrap();
        client.lock("name").run(async {}).await.unwrap();
        sleep(IDLE_TIME).await;
        list_proxies(deployment).for_each(|proxy| proxy.blackhole_open_connections());
        client.lock("name").wait(Duration::ZERO).run(async {}).await.unwrap();
    };
    join!(check_deployment(&server), check_deployment(&cluster));
}

#[tokio::test]
async fn only_an_idle_connection_is_probed() {
    let server = Server::start();
    let client = connect_client(&server).await;
    client.lock("name").run(async {}).await.unwrap();
    sleep(IDLE_TIME).await;
    let ping_count = server.get_call_count("ping");
    for _ in 0..100 {
        client.lock("name").run(async {}).await.unwrap();
    }
    // A stall of the machine can add a probe.
    assert_matches!(server.get_call_count("ping") - ping_count, 1..=5);
}

#[cfg(target_os = "linux")]
#[tokio::test]
async fn every_connection_has_tcp_keepalive() {
    const ESTABLISHED: &str = "01";
    const KEEPALIVE_TIMER: &str = "02:";
    for setup in [Setup::new(), Setup::new().with_tls(&CERTIFICATES)] {
        let server = setup.start_standalone();
        let fixture = Fixture::new(&server, Kind::Plain).await;
        let guard = fixture.make_request().acquire().await.unwrap();
        let _reentry = guard.reenter().await.unwrap();
        let request = fixture.make_conflicting_request().wait_forever();
        let waiter = fixture.spawn_waiter(&fixture.other_client, request).await;

        let remote_address = format!("0100007F:{:04X}", server.get_port());
        // While a segment is unacknowledged, the table shows the retransmission timer instead.
        wait_until("all connections have a keepalive timer", async || {
            let table = std::fs::read_to_string("/proc/net/tcp").unwrap();
            let rows = table.lines().map(|line| line.split_whitespace().collect::<Vec<_>>());
            let rows: Vec<_> = rows.filter(|row| row[2] == remote_address && row[3] == ESTABLISHED).collect();
            rows.len() >= 6 && rows.iter().all(|row| row[5].starts_with(KEEPALIVE_TIMER))
        })
        .await;
        abort_task(waiter).await;
    }
}
