//! The default client. A process has one, so most of these tests run in a process of their own.

use lock_core::{default_client, init, lock, lock_all};

use crate::harness::*;

fn get_redis_url() -> String {
    std::env::var("REDIS_URL").unwrap()
}

#[tokio::test]
async fn without_a_client_or_a_url_calls_are_not_configured() {
    let test = async {
        assert_matches!(default_client(), Err(LockError::NotConfigured));
        assert_matches!(lock("name").run(must_not_run()).await, Err(LockError::NotConfigured));
        // The failure is not cached, and a request resolves its client when it first runs.
        let early = lock("name");
        init("memory://").await.unwrap();
        early.run(async {}).await.unwrap();
    };
    run_in_child_process(|| None, test).await;
}

#[tokio::test]
async fn redis_url_is_used_on_first_use() {
    let test = async {
        let other = Client::connect(&get_redis_url()).await.unwrap();
        let _guard =
            lock_all(["from-the-environment", "too"]).wait(LONG_WAIT_TIMEOUT).acquire().await.unwrap();
        assert!(is_busy(other.lock("from-the-environment")).await);
    };
    run_in_child_process(|| Some(get_shared_server().get_url()), test).await;
}

#[tokio::test]
async fn a_malformed_redis_url_is_invalid_and_has_no_fallback() {
    let test = async {
        let error = lock("name").run(must_not_run()).await.unwrap_err();
        assert_matches!(error, LockError::Invalid { .. });
        assert_error_contains(&error, "REDIS_URL");
    };
    run_in_child_process(|| Some("not a url".into()), test).await;
}

#[tokio::test]
async fn init_overrides_redis_url_and_rejects_a_different_url() {
    let test = async {
        let first = init("memory://").await.unwrap();
        let _guard = first.lock("name").acquire().await.unwrap();
        assert!(is_busy(lock("name")).await);
        assert!(is_busy(init("memory://").await.unwrap().lock("name")).await);
        assert_matches!(init(&get_redis_url()).await, Err(LockError::Invalid { .. }));
    };
    run_in_child_process(|| Some(get_shared_server().get_url()), test).await;
}

#[tokio::test]
async fn a_built_client_can_be_installed_once() {
    let test = async {
        let client = Client::memory();
        client.install().unwrap();
        client.clone().install().unwrap();
        assert_matches!(Client::memory().install(), Err(LockError::Invalid { .. }));
        let _guard = client.lock("name").acquire().await.unwrap();
        assert!(is_busy(lock("name")).await);

        let scoped = Client::memory().scope(lock("name").wait(Duration::ZERO).run(async {})).await;
        scoped.expect("a scope overrides the installed client");
    };
    run_in_child_process(|| None, test).await;
}

#[tokio::test]
async fn the_default_client_outlives_the_runtime_that_made_it() {
    let test = async {
        let name = "shared-by-runtimes";
        for _ in 0..2 {
            run_on_new_runtime(|| async {
                let other = Client::connect(&get_redis_url()).await.unwrap();
                let guard = other.lock(name).lease(LONG_LEASE).acquire().await.unwrap();
                let waiter = spawn(lock(name).wait(LONG_WAIT_TIMEOUT).run(async {}));
                let is_subscribed = async || default_client().unwrap().activity().subscriptions > 0;
                wait_until("the waiter has subscribed", is_subscribed).await;
                guard.release().await.unwrap();
                waiter.await.unwrap().unwrap();
            });
        }
    };
    run_in_child_process(|| Some(get_shared_server().get_url()), test).await;
}

#[tokio::test]
async fn a_scope_lasts_while_its_future_is_polled() {
    let (first, second) = (Client::memory(), Client::memory());
    let hold = |name| lock(name).run(sleep(ms(1)).then(async |()| lock("inner").acquire().await.unwrap()));
    let (a, b) = join!(first.scope(hold("outer")), second.scope(hold("outer")));
    assert!(a.is_ok() && b.is_ok());
    assert_eq!((first.activity().held, second.activity().held), (1, 1));

    let innermost = first.scope(second.scope(lock("nested").acquire())).await;
    assert!(innermost.is_ok() && second.status("nested").await.unwrap().is_some());
    assert!(first.status("nested").await.unwrap().is_none());
}
