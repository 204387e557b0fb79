//! What the probes find on Redis itself.

use super::*;

#[tokio::test]
async fn redis_has_every_capability() {
    for (topology, keyspace) in [
        (Topology::Standalone, Keyspace::Single),
        (Topology::Sentinel, Keyspace::Single),
        (Topology::Cluster, Keyspace::Cluster),
    ] {
        let deployment = topology.get_shared();
        let by_address = connect_client(deployment).await.get_capabilities().await.unwrap();
        assert_eq!(by_address.len(), deployment.get_primaries().len());
        for primary in deployment.get_primaries() {
            let capabilities = by_address[&primary.get_address()];
            assert_eq!(capabilities.keyspace, keyspace);
            assert_eq!(
                (capabilities.info_scope, capabilities.pub_sub),
                (InfoScope::Complete, PubSub::Classic)
            );
            assert!(capabilities.has_wait && capabilities.has_resp3 && capabilities.has_tracking);
        }
    }
    assert!(Client::memory().get_capabilities().await.unwrap().is_empty());
}

#[tokio::test]
async fn each_server_process_is_probed_once() {
    let server = Server::start();
    let client = connect_client(&server).await;
    let probe_count = server.get_call_count("wait");
    client.health().await.unwrap();
    client.lock("name").run(async {}).await.unwrap();
    assert_eq!(server.get_call_count("wait"), probe_count);

    server.restart_with(&["--rename-command", "WAIT", "RENAMED"]);
    assert!(!get_capabilities(&client).await.has_wait);
}

#[tokio::test]
async fn a_server_at_maxclients_is_not_taken_for_one_without_resp3() {
    let server = Setup::new().with_proxies().start_standalone();
    let client = connect_client(&server).await;
    // The test's connection, the monitor's, and one more.
    server.run_command(&["CONFIG", "SET", "maxclients", "3"]);
    wait_until("the RESP2 connection gets the free slot", async || {
        if server.get_info_field("connected_clients").as_deref() != Some("2") {
            return false;
        }
        let fault_handle = server.get_proxy().inject_fault("HELLO", Fault::LoseRequest);
        let Ok(by_address) = client.get_capabilities().await else { return false };
        assert!(by_address[&server.get_address()].has_resp3);
        fault_handle.is_triggered()
    })
    .await;
}

#[tokio::test]
async fn a_server_that_lacks_commands_of_the_scripts_is_refused() {
    let server = Setup::new().without_commands(&["PEXPIRE", "TIME"]).start_standalone();
    assert_refused(&server, "the lock scripts need: PEXPIRE, TIME").await;
}

#[tokio::test]
async fn a_user_without_the_probe_keys_works_without_batching() {
    let server = Server::start();
    let url = create_acl_user(&server, &["+@all ~*name-* &*"]);
    let fixture = Fixture::with_url(&url, &server, Kind::Fenced).await;
    fixture.assert_woken_by_release().await;
    assert_capability_finding(&fixture.client, Severity::Warning, "its own script call").await;
}
