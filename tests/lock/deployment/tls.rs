use lock_testkit::Certificates;

use crate::harness::*;

#[tokio::test]
async fn a_server_of_an_unknown_authority_is_refused() {
    let url = Topology::Tls.get_shared().get_url();
    for builder in [Client::builder(&url), Client::builder(&url).tls_ca(Certificates::generate().ca)] {
        assert_error_contains(&builder.connect().await.unwrap_err(), "certificate");
    }
}

#[tokio::test]
async fn a_failure_to_load_the_systems_roots_is_not_permanent() {
    if let Some(url) = get_child_role() {
        let client = Client::builder(&url).connect_lazy().unwrap();
        assert_error_contains(&client.health().await.unwrap_err(), "root certificates");
        let roots_path = std::env::var("SSL_CERT_FILE").unwrap();
        std::fs::rename(format!("{roots_path}.new"), roots_path).unwrap();
        client.health().await.unwrap();
        return send_to_parent("passed");
    }
    let directory = tempfile::tempdir().unwrap();
    let directory_path = directory.path().to_str().unwrap();
    let roots_path = format!("{directory_path}/roots.pem");
    std::fs::write(format!("{roots_path}.new"), &CERTIFICATES.ca).unwrap();
    let variables = [("SSL_CERT_FILE", roots_path.as_str()), ("SSL_CERT_DIR", "/nonexistent")];
    let mut child = Child::spawn_with_variables(&Topology::Tls.get_shared().get_url(), variables);
    assert_eq!(child.read_message().await, "passed");
}

#[tokio::test]
async fn a_certificate_for_another_host_is_refused() {
    let url = Topology::Tls.get_shared().get_url().replace("127.0.0.1", "localhost");
    assert_error_contains(&make_builder(&url).connect().await.unwrap_err(), "certificate");
}

#[tokio::test]
async fn tls_server_name_replaces_the_host_in_verification() {
    let url = Topology::Tls.get_shared().get_url();
    let url_with_other_host = url.replace("127.0.0.1", "localhost");
    for builder in [
        make_builder(&url_with_other_host).tls_server_name("127.0.0.1"),
        make_builder(&format!("{url_with_other_host}?tls_server_name=127.0.0.1")),
    ] {
        builder.connect().await.unwrap().lock(make_unique_name()).run(async {}).await.unwrap();
    }
    let error = make_builder(&url).tls_server_name("localhost").connect().await.unwrap_err();
    assert_error_contains(&error, "set `tls_server_name` to a name in the certificate");
}

#[tokio::test]
async fn a_node_that_announces_an_ip_address_is_verified_against_the_host_of_the_url() {
    let certificates = Certificates::generate_for_host("localhost");
    let cluster = setup_without_failover().with_tls(&certificates).start_cluster();
    let connect = |host| {
        let url = format!("rediss+cluster://{host}:{}", cluster.get_nodes()[0].get_port());
        Client::builder(&url).tls_ca(certificates.ca.clone()).connect()
    };
    assert_error_contains(&connect("127.0.0.1").await.unwrap_err(), "certificate");
    let client = connect("localhost").await.unwrap();
    client.health().await.unwrap();
    client.lock_all(0..20).run(async {}).await.unwrap();
}

#[tokio::test]
async fn a_node_is_refused_unless_its_certificate_has_its_address_or_a_host_of_the_url() {
    let cluster = setup_without_failover().with_tls(&CERTIFICATES).start_cluster();
    // Each node's certificate has its IP address, and not the URL's host name.
    let port = cluster.get_nodes()[0].get_port();
    let client = make_builder(&format!("rediss+cluster://localhost:{port},127.0.0.1:{port}")).connect().await;
    client.unwrap().health().await.unwrap();

    let certificates = Certificates::generate_for_host("other.example");
    let server = Setup::new().with_tls(&certificates).start_standalone();
    let url = format!("rediss+cluster://localhost:{0},127.0.0.1:{0}", server.get_port());
    let error = Client::builder(&url).tls_ca(certificates.ca).connect().await.unwrap_err();
    assert_error_contains(&error, "certificate not valid for name");
}

#[tokio::test]
async fn a_server_can_require_a_client_certificate() {
    let server = Setup::new().with_tls(&CERTIFICATES).with_config("tls-auth-clients yes").start_standalone();
    let connect = |identity: &Certificates| {
        make_builder(&server.get_url())
            .tls_identity(identity.client_cert.clone(), identity.client_key.clone())
            .connect()
    };
    assert_matches!(make_builder(&server.get_url()).connect().await, Err(LockError::Unavailable { .. }));
    assert_matches!(connect(&Certificates::generate()).await, Err(LockError::Unavailable { .. }));

    let client = connect(&CERTIFICATES).await.unwrap();
    assert_eq!(client.lock("name").run(async { server.list_keys("name") }).await.unwrap(), ["name"]);
    assert!(!format!("{client:?}").contains("PRIVATE KEY"));
}

#[test]
fn tls_settings_that_cannot_work_are_invalid() {
    let (tls_target, plain) = (Topology::Tls.get_shared().get_url(), get_shared_server().get_url());
    for builder in [
        Client::builder(&tls_target).tls_ca("not a certificate"),
        make_builder(&tls_target).tls_identity(CERTIFICATES.client_cert.clone(), "not a key"),
        // Connecting without TLS would send the password in plain text.
        Client::builder(&plain).tls_ca(CERTIFICATES.ca.clone()),
        Client::builder(&plain).tls_server_name("localhost"),
        make_builder(&tls_target).tls_server_name("localhost:6379"),
    ] {
        assert_matches!(builder.connect_lazy(), Err(LockError::Invalid { .. }));
    }
}

#[tokio::test]
async fn the_wrong_scheme_for_a_port_fails_and_does_not_hang() {
    let tls_target = Topology::Tls.get_shared().get_nodes()[0].get_address();
    for url in [format!("redis://{tls_target}"), format!("rediss://{}", get_shared_server().get_address())] {
        assert_matches!(
            await_with_timeout("the failure", make_builder(&url).connect()).await,
            Err(LockError::Unavailable { .. })
        );
    }
}

#[test]
fn every_kind_works_under_sentinel_over_tls() {
    run_for_each_kind(
        &setup_without_failover().with_tls(&CERTIFICATES).with_replicas(1).start_sentinel(),
        async |fixture| fixture.exercise_all_scripts().await,
    );
}

#[test]
fn every_kind_works_on_a_cluster_over_tls() {
    run_for_each_kind(&setup_without_failover().with_tls(&CERTIFICATES).start_cluster(), async |fixture| {
        fixture.exercise_all_scripts().await
    });
}

#[tokio::test]
async fn tls_installs_no_provider_for_the_process() {
    run_in_child_process(|| None, async {
        let server = Setup::new().with_tls(&CERTIFICATES).start_standalone();
        let client = make_builder(&server.get_url()).connect().await.unwrap();
        client.lock("name").run(async {}).await.unwrap();
        assert!(rustls::crypto::CryptoProvider::get_default().is_none());
    })
    .await;
}
