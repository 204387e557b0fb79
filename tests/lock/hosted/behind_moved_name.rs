//! An address that leads to a server at first, and then to a proxy.

use lock_testkit::Proxy;

use super::*;

fn move_name(resolver: &Proxy, service: &Service) {
    resolver.set_upstream_port(service.get_port());
    resolver.close_connections();
}

#[tokio::test]
async fn a_server_that_cannot_be_identified_has_a_recovery_period() {
    let server = Server::start();
    let service = start_service(Behaviour { refused_commands: &["INFO"], ..Behaviour::TRANSPARENT });
    let resolver = Proxy::start(server.get_port());
    let _guard = connect_client(&server).await.lock("name").lease(LONG_LEASE).acquire().await.unwrap();
    let client = Client::connect(&resolver.get_url()).await.unwrap();

    move_name(&resolver, &service);
    wait_until("the client reports the recovery period", async || {
        let error = client.lock("name").lease(LONG_LEASE).wait(ms(0)).run(must_not_run()).await.unwrap_err();
        error.to_string().contains("recovery period")
    })
    .await;
    client.lock("other").lease(2 * SHORT_LEASE).wait(LONG_WAIT_TIMEOUT).run(async {}).await.unwrap();
}

#[tokio::test]
async fn a_new_route_to_the_same_server_is_probed() {
    let service = start_service(Behaviour { shard_count: 2, ..Behaviour::TRANSPARENT });
    let resolver = Proxy::start(service.get_nodes()[0].get_port());
    let client = Client::connect(&resolver.get_url()).await.unwrap();
    assert_eq!(get_capabilities(&client).await.keyspace, Keyspace::Single);

    move_name(&resolver, &service);
    wait_until("the shards are found", async || {
        let by_address = client.get_capabilities().await.unwrap_or_default();
        by_address.values().any(|capabilities| capabilities.keyspace == Keyspace::Sharded)
    })
    .await;
}
