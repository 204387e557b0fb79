//! The fallback to `REDIS_URL` after a client has failed to connect.

use lock_core::{default_client, lock};

use super::*;

fn get_shared_url() -> Option<String> {
    Some(get_shared_server().get_url())
}

fn start_unreachable_server() -> Server {
    let server = Setup::new().with_proxies().start_standalone();
    server.get_proxy().refuse_connections();
    server
}

async fn assert_no_fallback() {
    let error = lock("not-configured").run(must_not_run()).await.unwrap_err();
    assert_matches!(error, LockError::NotConfigured);
    assert_error_contains(&error, "connect_lazy");
}

/// Runs `test` in a child process whose `REDIS_URL` names a server that refuses connections.
async fn run_during_outage(test: impl AsyncFnOnce(&str)) {
    let server = get_child_role().is_none().then(start_unreachable_server);
    let url = std::env::var("REDIS_URL").unwrap_or_default();
    run_in_child_process(|| server.as_ref().map(Server::get_url), test(&url)).await;
}

#[tokio::test]
async fn a_namespaced_client_that_fails_to_connect_disables_the_fallback() {
    run_during_outage(async |url| {
        let builder = Client::builder(url).namespace("shop:");
        builder.clone().connect().await.unwrap_err();
        assert_no_fallback().await;

        builder.connect_lazy().unwrap().install().unwrap();
        assert!(format!("{:?}", default_client().unwrap()).contains("shop:"));
    })
    .await;
}

#[tokio::test]
async fn a_failed_init_with_the_same_url_keeps_the_fallback() {
    run_during_outage(async |url| {
        lock_core::init(url).await.unwrap_err();
        default_client().unwrap();
    })
    .await;
}

#[tokio::test]
async fn a_failed_init_with_another_url_disables_the_fallback() {
    let test = async {
        lock_core::init("not a url").await.unwrap_err();
        assert_no_fallback().await;
    };
    run_in_child_process(get_shared_url, test).await;
}

#[tokio::test]
async fn a_cancelled_connect_disables_the_fallback() {
    let test = async {
        let url = std::env::var("REDIS_URL").unwrap();
        assert!(Client::builder(&url).namespace("shop:").connect().now_or_never().is_none());
        assert_no_fallback().await;
    };
    run_in_child_process(get_shared_url, test).await;
}
