//! `Request::on_busy`.

use super::*;

type Outcome = Result<&'static str, LockError>;

/// Returns the outcomes of the four ways to run `make_body` with a fallback.
async fn run_with_fallback<F>(request: Request, make_body: impl Fn() -> F) -> [Outcome; 4]
where
    F: Future<Output = Outcome> + Send + 'static,
{
    let make_request = || request.clone().wait(Duration::ZERO).on_busy(async |_| Ok("skipped"));
    [
        make_request().run(make_body()).await.flatten(),
        make_request().try_run(make_body()).await,
        make_request().run_to_end(make_body()).await.flatten(),
        make_request().try_run_to_end(make_body()).await,
    ]
}

#[tokio::test]
async fn the_fallback_replaces_the_body_only_while_the_lock_is_busy() {
    let client = Client::memory();
    let guard = client.simulate_busy("name").await.unwrap();
    for outcome in run_with_fallback(client.lock("name"), async || panic!("the body ran")).await {
        assert_matches!(outcome, Ok("skipped"));
    }
    guard.release().await.unwrap();
    for outcome in run_with_fallback(client.lock("name"), async || Ok("ran")).await {
        assert_matches!(outcome, Ok("ran"));
    }
}

#[tokio::test]
async fn a_busy_nested_call_does_not_reach_the_fallback() {
    let client = Client::memory();
    let _guard = client.simulate_busy("ledger").await.unwrap();
    let make_body = || client.lock("ledger").wait(Duration::ZERO).run(async { "ran" });
    for outcome in run_with_fallback(client.lock("card"), make_body).await {
        assert_matches!(outcome, Err(LockError::Busy { name, .. }) if name == "ledger");
    }
}

#[tokio::test]
async fn an_outage_does_not_reach_the_fallback() {
    let server = Setup::new().with_proxies().start_standalone();
    server.get_proxy().refuse_connections();
    let client = make_builder(&server.get_url()).command_timeout(ms(100)).connect_lazy().unwrap();
    for outcome in run_with_fallback(client.lock("name"), async || panic!("the body ran")).await {
        assert_matches!(outcome, Err(LockError::Unavailable { .. }));
    }
}
