//! Valid URL forms, and the errors for invalid ones.

use lock_testkit::Sentinel;

use crate::harness::*;

/// Returns a killed server, whose port stays reserved.
fn make_stopped_server() -> Server {
    let server = Server::start();
    server.kill();
    server
}

async fn assert_url_connects_to(url: &str, deployment: &dyn Deployment) {
    let client = Client::connect(url).await.unwrap_or_else(|error| panic!("{url:?}: {error}"));
    let name = make_unique_name();
    let keys = client.lock(&name).wait(LONG_WAIT_TIMEOUT).run(async { deployment.list_keys(&name) }).await;
    assert_eq!(keys.unwrap(), [name], "{url:?}");
}

#[tokio::test]
async fn every_form_of_a_standalone_url_works() {
    let address = get_shared_server().get_address();
    for url in [
        format!("redis://{address}/"),
        format!("redis://{address}/0"),
        format!("valkey://{address}"),
        format!("redis://{address}?protocol=resp3"),
        format!("redis://localhost:{}", get_shared_server().get_port()),
        format!("REDIS://{address}"),
        format!("  redis://{address}\n"),
        format!("redis+unix://{}", get_shared_server().get_socket_path().display()),
    ] {
        assert_url_connects_to(&url, get_shared_server()).await;
    }
}

#[tokio::test]
async fn whitespace_and_unreachable_seeds_in_a_host_list_are_tolerated() {
    let stopped_server = make_stopped_server();
    for topology in [Topology::Sentinel, Topology::Cluster] {
        let (deployment, url) = (topology.get_shared(), topology.get_shared().get_url());
        for url in [
            format!("{url}/"),
            format!(" {url}\n"),
            url.replace(',', ", "),
            url.replacen("://", &format!("://{},", stopped_server.get_address()), 1),
        ] {
            assert_url_connects_to(&url, deployment).await;
        }
    }
}

#[test]
fn a_malformed_url_is_invalid_without_connecting_and_is_not_echoed() {
    let address = get_shared_server().get_address();
    for url in [
        "",
        "HOST",
        "user:hunter2@HOST",
        "http://user:hunter2@HOST",
        "redis://",
        "redis://user:hunter2@HOSTx",
        "redis://user:hunter2@HOST0",
        "redis://user:hunter2@HOST/first",
        "redis://user:hunter2@HOST,HOST",
        "redis://user:hunter2/@HOST",
        "redis+cluster://",
        "redis+cluster://user:hunter2@",
        "redis+cluster://user:hunter2@HOST/first",
        "redis+cluster://user:hunter2@HOST,HOSTx",
        "redis+sentinel://user:hunter2@HOST",
        "redis+sentinel://user:hunter2@HOST/locks/first",
        "redis+ring://user:hunter2@HOST",
    ] {
        let error = Client::builder(&url.replace("HOST", &address)).connect_lazy().expect_err(url);
        assert_matches!(error, LockError::Invalid { .. }, "{url:?}");
        assert!(!format_error_chain(&error).contains("hunter2"), "{error}");
    }
}

#[tokio::test]
async fn the_error_for_a_url_of_the_wrong_topology_names_the_correct_form() {
    let (plain, node) =
        (get_shared_server().get_address(), Topology::Cluster.get_shared().get_nodes()[0].get_address());
    let sentinel_url = Topology::Sentinel.get_shared().get_url();
    let sentinel = sentinel_url.split(['/', ',']).nth(2).unwrap();
    for (url, expected_text) in [
        (format!("redis://{node}"), "redis+cluster://"),
        (format!("redis://{sentinel}"), "redis+sentinel://"),
        (format!("redis+cluster://{plain}"), "redis://"),
        (format!("redis+sentinel://{plain}/{}", Sentinel::SERVICE), "redis://"),
        (format!("redis+sentinel://{sentinel}/misspelt"), "misspelt"),
    ] {
        let error = Client::connect(&url).await.expect_err(&url);
        assert_matches!(error, LockError::Invalid { .. }, "{url}");
        assert_error_contains(&error, expected_text);
    }
}

#[tokio::test]
async fn an_unreachable_server_is_named_and_its_password_is_not() {
    let stopped_server = make_stopped_server();
    let address = stopped_server.get_address();
    for url in [
        stopped_server.get_url(),
        format!("redis+cluster://{address}"),
        format!("redis+sentinel://{address}/locks"),
    ] {
        let builder =
            || Client::builder(&add_credentials(&url, "user:hunter2")).sentinel_credentials(None, "hunter2");
        let error = builder().connect().await.unwrap_err();
        assert_matches!(error, LockError::Unavailable { name: None, .. });
        assert_error_contains(&error, &address);

        let client = builder().connect_lazy().unwrap();
        let refused = client.lock("name").wait(ms(50)).run(must_not_run()).await.unwrap_err();
        let output = format!(
            "{} {} {client:?} {:?}",
            format_error_chain(&error),
            format_error_chain(&refused),
            builder()
        );
        assert!(!output.contains("hunter2"), "{output}");
    }
}

#[tokio::test]
async fn a_connected_client_and_its_guards_show_no_password() {
    let server = Setup::new().with_config("requirepass hunter2").start_standalone();
    let client = Client::connect(&add_credentials(&server.get_url(), ":hunter2")).await.unwrap();
    let guard = client.lock("account").acquire().await.unwrap();
    let output =
        format!("{client:?} {guard:?} {:?} {:?}", client.lock("other"), client.status("account").await);
    assert!(output.contains("account") && !output.contains("hunter2"), "{output}");
}

#[tokio::test]
async fn a_client_can_be_made_from_a_redis_client() {
    let server = Setup::new().with_config("requirepass hunter2").start_standalone();
    let redis = redis::Client::open(add_credentials(&server.get_url(), ":hunter2") + "/2").unwrap();
    let client = Client::from_redis(&redis).connect().await.unwrap();
    let _guard = client.lock("name").acquire().await.unwrap();
    assert!(server.get_info_field("db2").is_some());
}

#[tokio::test]
async fn a_lazy_client_starts_working_when_its_server_does() {
    let server = make_stopped_server();
    let client = Client::builder(&server.get_url()).connect_lazy().unwrap();
    let call = spawn(client.lock("name").wait(LONG_WAIT_TIMEOUT).run(async {}));
    wait_until_waiter_count(&client, 1).await;
    server.restart();
    call.await.unwrap().unwrap();
}

#[test]
fn the_error_for_a_quoted_url_names_the_quotes() {
    for url in ["\"redis://127.0.0.1\"", "'redis://127.0.0.1'"] {
        assert_error_contains(&Client::builder(url).connect_lazy().unwrap_err(), "remove the quotes");
    }
}
