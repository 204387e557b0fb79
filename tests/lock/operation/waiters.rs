//! A waiter leaves no obstacle to others, and is not delayed by stale local state.

use std::sync::mpsc;

use crate::harness::*;

const HOUR: Duration = Duration::from_secs(3600);

#[tokio::test]
async fn fair_waiter_removes_its_queue_entry_before_it_returns_busy() {
    let server = Setup::new().with_proxies().start_standalone();
    let fixture = Fixture::new(&server, Kind::Fair).await;
    let _guard = fixture.make_conflicting_request().acquire().await.unwrap();
    // The delay makes a removal in the background lose the race. The wait for the removal is bounded,
    // so a loaded machine gets several rounds.
    server.get_proxy().set_delay(ms(10));
    for _ in 0..10 {
        let outcome = fixture.make_request().wait(ms(200)).run(must_not_run()).await;
        if matches!(outcome, Err(LockError::Busy { .. })) && fixture.get_fair_queue().is_empty() {
            return;
        }
        wait_until_idle(&fixture.client).await;
    }
    panic!("the queue entry outlived the call in every round");
}

#[test]
fn blocked_runtime_does_not_withhold_a_free_lock_from_another_runtime() {
    run_for_each_kind(get_shared_server(), async |fixture| {
        let (submitted_sender, submitted) = mpsc::channel();
        let (resume, resumed) = mpsc::channel::<()>();
        let requests = [(); 3].map(|()| fixture.make_request());
        let blocked_thread = std::thread::spawn(move || {
            build_runtime().block_on(async {
                let mut calls = Box::pin(join_all(requests.map(|request| request.run(async {}))));
                assert!((&mut calls).now_or_never().is_none());
                submitted_sender.send(()).unwrap();
                let _ = resumed.recv();
                calls.await
            })
        });
        submitted.recv().unwrap();

        // The lease is too long for the blocked runtime's grant to expire within this wait.
        let request = fixture.kind.get_conflicting_kind().make_request(&fixture.client, &fixture.name);
        request.wait(10 * SHORT_LEASE).run(async {}).await.unwrap();
        drop(resume);
        wait_until("the blocked calls return", async || blocked_thread.is_finished()).await;
        for outcome in blocked_thread.join().unwrap() {
            outcome.unwrap();
        }
    });
}

#[tokio::test]
async fn waiter_behind_a_local_min_hold_is_granted_after_force_unlock() {
    let fixture = Fixture::new(get_shared_server(), Kind::Plain).await;
    let guard = fixture.make_request().min_hold(HOUR).acquire().await.unwrap();
    // A subscriber in another client makes this one yield when `min_hold` ends.
    let remote_waiter = fixture.spawn_conflicting_waiter().await;
    guard.release().await.unwrap();
    abort_task(remote_waiter).await;

    let waiter = spawn(fixture.make_request().wait_forever().run(async {}));
    wait_until_waiter_count(&fixture.client, 1).await;
    fixture.force_unlock().await;
    await_with_timeout("the local waiter", waiter).await.unwrap().unwrap();
}

#[tokio::test]
async fn busy_error_has_the_time_until_min_hold_ends() {
    for client in [Client::memory(), connect_client(get_shared_server()).await] {
        let name = make_unique_name();
        client.lock(&name).min_hold(HOUR).run(async {}).await.unwrap();
        for wait in [Duration::ZERO, SHORT_LEASE] {
            assert_matches!(
                client.lock(&name).wait(wait).run(must_not_run()).await,
                Err(LockError::Busy { retry_after: Some(delay), .. })
                    if (HOUR - TEST_TIMEOUT..HOUR + SHORT_LEASE).contains(&delay)
            );
        }
        client.force_unlock(&name).await.unwrap();
    }
}

#[test]
fn acquire_of_a_dropped_call_is_not_sent_when_its_runtime_resumes() {
    let server = Server::start();
    let runtime = build_runtime();
    let client = runtime.block_on(connect_client(&server));
    runtime.block_on(client.lock("other").run(async {})).unwrap();
    let write_count = server.get_call_count("hset");

    runtime.block_on(async { assert!(client.lock("name").run(must_not_run()).now_or_never().is_none()) });
    runtime.block_on(wait_until_idle(&client));
    assert_eq!(server.get_call_count("hset"), write_count);
}
