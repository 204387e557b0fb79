use std::io::stdin;

use super::*;

fn spawn_candidate(client: &Client, value: &str, lease: Duration) -> Candidate {
    Candidate::spawn(client.create_election("name").lease(lease).value(value), &ExclusionChecker::default())
}

/// In a child: leads until its stdin closes, and then returns with the leader's task still running.
async fn run_child_leader(role: &str) {
    let lease = ms(role.parse().unwrap());
    let mut candidate = spawn_candidate(&lock_core::default_client().unwrap(), "child", lease);
    send_to_parent(candidate.wait_for_term().await);
    tokio::task::spawn_blocking(|| stdin().lines().count()).await.unwrap();
}

async fn spawn_child_leader(server: &Server, lease: Duration) -> (Child, u64) {
    let mut child = Child::spawn(&lease.as_millis().to_string(), Some(&server.get_url()));
    let token = child.read_message().await.parse().unwrap();
    (child, token)
}

#[tokio::test]
async fn a_clean_exit_ends_the_term_without_waiting_for_the_lease() {
    if let Some(role) = get_child_role() {
        return run_child_leader(&role).await;
    }
    let server = Server::start();
    let client = connect_client(&server).await;
    let mut leader_watch = client.create_election("name").watch_leader();
    let (mut child, _) = spawn_child_leader(&server, LONG_LEASE).await;
    wait_for_leader(&mut leader_watch, Some("child")).await;
    assert!(join!(child.0.wait_for_exit(), wait_for_leader(&mut leader_watch, None)).0.success());

    let (mut child, token) = spawn_child_leader(&server, LONG_LEASE).await;
    let mut successor = spawn_candidate(&client, "successor", LONG_LEASE);
    wait_until_waiter_count(&client, 1).await;
    assert!(join!(child.0.wait_for_exit(), successor.wait_for_term()).1 > token);
}

#[tokio::test]
async fn a_crashed_leader_is_noticed_and_replaced_within_its_lease() {
    if let Some(role) = get_child_role() {
        return run_child_leader(&role).await;
    }
    let server = Server::start();
    let client = connect_client(&server).await;
    let mut leader_watch = client.create_election("name").watch_leader();
    let (mut child, _) = spawn_child_leader(&server, SHORT_LEASE).await;
    wait_for_leader(&mut leader_watch, Some("child")).await;
    child.0.kill();
    let ((), elapsed) = measure_duration(wait_for_leader(&mut leader_watch, None)).await;
    assert!(elapsed < SHORT_LEASE + DEADLINE_TOLERANCE, "noticed after {elapsed:?}");
    assert!(server.query::<i64>(&["PTTL", "redission_lock_leader:{name}:4"]) > 0);

    let (mut child, token) = spawn_child_leader(&server, SHORT_LEASE).await;
    let mut successor = spawn_candidate(&client, "successor", LONG_LEASE);
    wait_until_waiter_count(&client, 1).await;
    child.0.kill();
    let (new_token, elapsed) = measure_duration(successor.wait_for_term()).await;
    assert!(new_token > token && elapsed < SHORT_LEASE + DEADLINE_TOLERANCE, "replaced after {elapsed:?}");
    wait_for_leader(&mut leader_watch, Some("successor")).await;
}

#[tokio::test]
async fn an_observer_does_not_poll() {
    let server = Server::start();
    let client = connect_client(&server).await;
    spawn_candidate(&client, "leader", LONG_LEASE).wait_for_term().await;
    let mut leader_watch = client.create_election("name").watch_leader();
    wait_for_leader(&mut leader_watch, Some("leader")).await;
    let _observer = spawn(async move { leader_watch.wait_for_change().await });
    wait_until("the observer makes no read for a second", async || {
        let read_count = server.get_call_count("hgetall");
        sleep(ms(1100)).await;
        server.get_call_count("hgetall") == read_count
    })
    .await;
}

#[tokio::test]
async fn an_outage_ends_the_term_and_the_candidate_and_its_observer_recover() {
    let server = Setup::new().with_proxies().start_standalone();
    let client = connect_client(&server).await;
    let mut candidate = spawn_candidate(&client, "leader", SHORT_LEASE);
    let token = candidate.wait_for_term().await;
    let mut leader_watch = candidate.election.watch_leader();
    wait_for_leader(&mut leader_watch, Some("leader")).await;

    server.get_proxy().refuse_connections();
    let (published, ()) =
        join!(candidate.election.publish_value("changed"), wait_for_leader(&mut leader_watch, None));
    assert_matches!(published, Ok(false) | Err(LockError::Unavailable { .. }));
    server.get_proxy().clear_faults();
    assert!(candidate.wait_for_term().await > token);
    wait_for_leader(&mut leader_watch, Some("changed")).await;
    wait_until("the observer subscribes again", async || {
        let _ = tokio::time::timeout(ms(50), leader_watch.wait_for_change()).await;
        !server.list_channels("*leader*").is_empty()
    })
    .await;
}

#[tokio::test(flavor = "multi_thread", worker_threads = 2)]
async fn a_leader_and_its_observer_survive_a_failover() {
    let cluster = setup_without_failover().with_replicas(1).start_cluster();
    let client = connect_client(&cluster).await;
    let mut candidate = spawn_candidate(&client, "before", LONG_LEASE);
    let token = candidate.wait_for_term().await;
    let mut leader_watch = connect_client(&cluster).await.create_election("name").watch_leader();
    wait_for_leader(&mut leader_watch, Some("before")).await;

    cluster.run_failover("name");
    wait_until("the value is published", async || candidate.election.publish_value("after").await.is_ok())
        .await;
    let leader = await_with_timeout("the change", leader_watch.wait_for_change()).await.unwrap().unwrap();
    assert_eq!((&*leader.value, leader.token), ("after", token));
    candidate.resign().await;
}

#[tokio::test]
async fn a_late_announcement_does_not_restore_an_earlier_value() {
    let server = Setup::new().with_proxies().start_standalone();
    let client = make_builder(&server.get_url()).command_timeout(ms(300)).connect().await.unwrap();
    let mut candidate = spawn_candidate(&client, "", LONG_LEASE);
    candidate.wait_for_term().await;
    let delayed = server.get_proxy().inject_fault("earlier", Fault::HoldRequest);
    // The retry of the first value opens a new connection, so the second is not queued behind the fault.
    for value in ["earlier", "later"] {
        wait_until("the value is published", async || candidate.election.publish_value(value).await.is_ok())
            .await;
    }
    assert!(delayed.is_triggered());

    let announcement_count = server.get_call_count("hget");
    drop(delayed);
    wait_until("the delayed command runs", async || server.get_call_count("hget") > announcement_count).await;
    assert_eq!(candidate.election.get_leader().await.unwrap().unwrap().value, "later");
}

#[tokio::test]
async fn an_election_reports_bad_input_and_a_shutdown() {
    let client = Client::memory();
    let lead = async |_| must_not_run().await;
    let (election, long_value) = (client.create_election("name"), "x".repeat(64 * 1024 + 1));
    assert_error_contains(&election.publish_value(&long_value).await.unwrap_err(), "65537 bytes");
    let elections = [
        (client.create_election("name").value(long_value), "65537 bytes"),
        (client.create_election("name").lease(ms(1)), "`lease`"),
        (client.create_election(""), "name is empty"),
    ];
    for (election, expected_text) in elections {
        assert_error_contains(&election.run_as_leader(lead).await.unwrap_err(), expected_text);
    }
    let nested = election.run_as_leader(async |_| election.run_as_leader(lead).await).await;
    assert_error_contains(&nested.unwrap().unwrap().unwrap_err(), "inside a body");

    let _other_holder = client.simulate_busy("name").await.unwrap();
    let (outcome, ()) = join!(election.run_as_leader(lead), client.shutdown());
    assert_matches!(outcome, Err(LockError::Closed { .. }));
}
