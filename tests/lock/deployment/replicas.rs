//! The settings for replica acknowledgement.

use lock_core::ReplicaAck;

use crate::harness::*;

const DEFAULT_REPLICA_TIMEOUT: Duration = Duration::from_secs(1);

async fn connect_with_ack(primary: &Server, ack: ReplicaAck, timeout: Duration) -> Client {
    make_builder(&primary.get_url()).replica_ack(ack).replica_timeout(timeout).connect().await.unwrap()
}

async fn try_lock_once(client: &Client) -> Result<(), LockError> {
    client.lock(make_unique_name()).lease(LONG_LEASE).wait(Duration::ZERO).run(async {}).await
}

/// Returns how many `WAIT` commands one call sends.
async fn count_waits_of_call(client: &Client, primary: &Server) -> Result<u64, LockError> {
    let previous_count = primary.get_call_count("wait");
    try_lock_once(client).await?;
    Ok(primary.get_call_count("wait") - previous_count)
}

async fn is_grant_confirmed(client: &Client, primary: &Server) -> bool {
    matches!(count_waits_of_call(client, primary).await, Ok(1..))
}

#[tokio::test]
async fn by_default_a_grant_waits_one_replica_timeout_for_a_paused_replica() {
    let (primary, replica) = start_primary_with_replica();
    let client = connect_client(&primary).await;
    wait_until("the replica is in sync", async || is_grant_confirmed(&client, &primary).await).await;
    replica.pause();
    let request = client.lock("name").wait(LONG_WAIT_TIMEOUT);
    let (outcome, elapsed) = measure_duration(request.run(async {})).await;
    outcome.unwrap();
    assert!(elapsed >= DEFAULT_REPLICA_TIMEOUT, "granted after {elapsed:?}");
}

#[tokio::test]
async fn a_replica_that_joins_later_must_acknowledge() {
    let (primary, replica) = (Server::start(), Server::start());
    let client = connect_client(&primary).await;
    assert_eq!(count_waits_of_call(&client, &primary).await.unwrap(), 0);
    replica.replicate_from(&primary);
    wait_until("grants are confirmed", async || is_grant_confirmed(&client, &primary).await).await;
}

#[tokio::test]
async fn locking_resumes_after_the_last_replica_is_killed() {
    let (primary, replica) = start_primary_with_replica();
    let client = connect_client(&primary).await;
    let running = RunningCall::start(client.lock("held").lease(4 * SHORT_LEASE)).await;
    replica.kill();
    client.lock("new").wait(LONG_WAIT_TIMEOUT).run(sleep(4 * SHORT_LEASE)).await.unwrap();
    running.finish().await.unwrap();
}

#[tokio::test]
async fn acknowledgement_can_be_disabled() {
    let (primary, replica) = start_primary_with_replica();
    replica.pause();
    let client = connect_with_ack(&primary, ReplicaAck::Off, SHORT_LEASE).await;
    assert_eq!(count_waits_of_call(&client, &primary).await.unwrap(), 0);
}

#[tokio::test]
async fn a_fixed_replica_count_is_enforced() {
    let (primary, _replica) = start_primary_with_replica();
    try_lock_once(&connect_with_ack(&primary, ReplicaAck::AtLeast(1), LONG_WAIT_TIMEOUT).await)
        .await
        .unwrap();
    let error =
        try_lock_once(&connect_with_ack(&primary, ReplicaAck::AtLeast(2), ms(50)).await).await.unwrap_err();
    assert_error_contains(&error, "replica");
    wait_until("the grant is rolled back", async || primary.list_keys("*").is_empty()).await;
}

#[tokio::test]
async fn waiting_for_a_replica_stalls_no_other_traffic() {
    let (primary, replica) = start_primary_with_replica();
    let client = connect_with_ack(&primary, ReplicaAck::AtLeast(1), 2 * LONG_WAIT_TIMEOUT).await;
    let guard = client.lock("held").lease(LONG_LEASE).acquire().await.unwrap();
    replica.pause();
    let unconfirmed = spawn(client.lock("new").lease(LONG_LEASE).wait_forever().run(async {}));
    wait_until("the grant awaits the replica", async || {
        primary.get_info_field("blocked_clients").unwrap() != "0"
    })
    .await;

    let others = async { (client.status("held").await, guard.release().await, client.health().await) };
    let (outcomes, elapsed) = measure_duration(others).await;
    assert_matches!(outcomes, (Ok(Some(_)), Ok(()), Ok(())));
    assert!(elapsed < LONG_WAIT_TIMEOUT && !unconfirmed.is_finished());
    assert_eq!(primary.list_keys("*"), ["new"]);

    replica.resume();
    unconfirmed.await.unwrap().unwrap();
}

#[tokio::test]
async fn a_resent_acquire_still_waits_for_replicas() {
    let (primary, replica) = (Setup::new().with_proxies().start_standalone(), Server::start());
    replica.replicate_from(&primary);
    wait_until("the replica is online", async || primary.count_online_replicas() == 1).await;
    let fixtures = Fixture::for_all_kinds_with(&primary, require_one_replica).await;
    join_all(fixtures.iter().map(Fixture::warm_up)).await;
    replica.pause();
    // The second attempt finds its own hold, on a connection that has written nothing yet.
    let resent = fixtures.iter().map(async |fixture| {
        let fault_handle = fixture.inject_fault(Fault::LoseReply);
        let outcome = fixture.make_request().wait(3 * SHORT_LEASE).run(must_not_run()).await;
        assert!(fault_handle.is_triggered());
        assert_matches!(outcome, Err(LockError::Unavailable { .. }));
    });
    join_all(resent).await;
}
