//! Services that lack commands, or that are unsafe.

use lock_core::ReplicaAck;

use super::*;

fn start_without(refused_commands: &'static [&'static str]) -> Service {
    start_service(Behaviour { refused_commands, ..Behaviour::TRANSPARENT })
}

fn start_with_info(text: &'static str) -> Service {
    start_service(Behaviour { info_source: InfoSource::Proxy(text), ..Behaviour::TRANSPARENT })
}

#[tokio::test]
async fn a_replica_without_wait_works_under_auto_only() {
    let endpoint = Setup::new().without_commands(&["WAIT"]).with_replicas(1).start_endpoint();
    wait_until("the replica is online", async || endpoint.get_primary().count_online_replicas() == 1).await;
    let fixture = Fixture::new(&endpoint, Kind::Plain).await;
    fixture.assert_woken_by_release().await;
    assert!(!get_capabilities(&fixture.client).await.has_wait);
    assert_capability_finding(&fixture.client, Severity::Error, "no WAIT").await;

    let builder = make_builder(&endpoint.get_url()).replica_ack(ReplicaAck::AtLeast(1));
    assert_error_contains(&builder.connect().await.unwrap_err(), "has no WAIT");
}

#[tokio::test]
async fn a_temporary_error_does_not_turn_off_wait() {
    let refusal_error = "ERR upstream failure";
    let service =
        start_service(Behaviour { refused_commands: &["WAIT"], refusal_error, ..Behaviour::TRANSPARENT });
    assert!(get_capabilities(&connect_client(&service).await).await.has_wait);
}

#[tokio::test]
async fn a_proxy_whose_server_is_down_is_not_taken_for_one_without_info() {
    let (refused_commands, refusal_error) = (&["INFO", "PING"], "ERR upstream failure");
    let service = start_service(Behaviour { refused_commands, refusal_error, ..Behaviour::TRANSPARENT });
    assert_error_contains(&Client::connect(&service.get_url()).await.unwrap_err(), "upstream failure");
}

#[tokio::test]
async fn without_hello_a_waiter_is_woken_over_resp2() {
    let service = start_without(&["HELLO"]);
    let fixture = Fixture::new(&service, Kind::Plain).await;
    fixture.assert_woken_by_release().await;
    let capabilities = get_capabilities(&fixture.client).await;
    assert_eq!((capabilities.has_resp3, capabilities.has_tracking), (false, false));
    assert_capability_finding(&fixture.client, Severity::Warning, "HELLO 3").await;
}

#[tokio::test]
async fn without_pub_sub_a_waiter_polls_and_does_not_reconnect() {
    // A reconnect loop would open ten a second. The client opens each of its other connections once.
    const MAX_NEW_CONNECTIONS: usize = 10;
    let service = start_without(&["SUBSCRIBE", "SSUBSCRIBE"]);
    let fixture = Fixture::new(&service, Kind::Plain).await;
    let guard = fixture.make_request().acquire().await.unwrap();
    let accepted_count = service.get_accepted_count();
    let waiter = spawn(fixture.make_conflicting_request().run(async {}));
    sleep(2 * SHORT_LEASE).await;
    assert!(service.get_accepted_count() - accepted_count <= MAX_NEW_CONNECTIONS);
    guard.release().await.unwrap();
    waiter.await.unwrap().unwrap();
    assert_eq!(get_capabilities(&fixture.client).await.pub_sub, PubSub::Unavailable);
    assert_capability_finding(&fixture.client, Severity::Warning, "waiters poll").await;
}

#[tokio::test]
async fn without_publish_a_waiter_is_woken_on_a_sharded_channel() {
    for (missing_commands, has_resp3) in [(&["PUBLISH"][..], true), (&["PUBLISH", "HELLO"], false)] {
        let server = Setup::new().without_commands(missing_commands).start_standalone();
        let fixtures = Fixture::for_all_kinds(&server).await;
        join_all(fixtures.iter().map(Fixture::assert_woken_by_release)).await;
        join_all(fixtures.iter().map(Fixture::assert_no_leaks)).await;
        let capabilities = get_capabilities(&fixtures[0].client).await;
        assert_eq!((capabilities.pub_sub, capabilities.has_resp3), (PubSub::Sharded, has_resp3));
    }
}

#[tokio::test]
async fn an_old_version_number_is_accepted() {
    let service = start_with_info("redis_version:4.0.0\r\nrole:master\r\n");
    Fixture::new(&service, Kind::Plain).await.assert_woken_by_release().await;
}

#[tokio::test]
async fn a_server_without_scripting_is_refused() {
    assert_refused(&start_without(&["EVAL", "EVALSHA"]), "cannot run Lua scripts").await;
}

#[tokio::test]
async fn an_eventually_consistent_database_is_refused() {
    assert_refused(&start_with_info("# CRDT\r\ncrdt_config_version:1\r\n"), "Active-Active").await;
    assert_refused(&start_with_info("upstash_version:1.13.3\r\n"), "Upstash").await;
}

#[tokio::test]
async fn the_check_warns_of_garnet() {
    let service = start_with_info("garnet_version:2.1.5\r\n");
    let report = connect_client(&service).await.check_deployment("name-").await.unwrap();
    let finding = report.findings.iter().find(|finding| finding.message.contains("Garnet 2.1.5"));
    assert_eq!(finding.map(|finding| finding.severity), Some(Severity::Warning), "{report:#?}");
}
