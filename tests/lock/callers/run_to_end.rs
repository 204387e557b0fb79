//! `Request::run_to_end`, which is `on_cancel = "finish"`.

use super::*;

#[test]
fn the_body_completes_under_the_lock_after_its_caller_is_dropped() {
    run_on_each_backend(async |fixture| {
        let (pause, mut paused) = make_pause();
        let (sender, completed) = oneshot::channel();
        let call = spawn(fixture.make_request().run_to_end(async {
            pause.wait().await;
            sender.send(lock_core::current().unwrap().loss()).unwrap();
        }));
        paused.wait_until_reached().await;
        abort_task(call).await;
        sleep(2 * Kind::MIN_HOLD).await;
        fixture.assert_locked().await;
        paused.resume();
        assert_eq!(completed.await, Ok(None));
        fixture.wait_until_unlocked().await;
    });
}

#[test]
fn a_caller_that_is_dropped_while_waiting_never_starts_the_body() {
    run_on_each_backend(async |fixture| {
        let guard = fixture.make_conflicting_request().acquire().await.unwrap();
        let (sender, started) = oneshot::channel();
        let call = spawn(fixture.make_request().run_to_end(async { sender.send(()) }));
        wait_until_waiter_count(&fixture.client, 1).await;
        abort_task(call).await;
        guard.release().await.unwrap();
        assert!(started.await.is_err());
    });
}

#[tokio::test]
async fn the_caller_gets_the_output_the_error_or_the_panic() {
    let fixture = Fixture::new(get_shared_server(), Kind::Plain).await;
    assert_eq!(fixture.make_request().run_to_end(async { 7 }).await.unwrap(), 7);
    fixture.assert_unlocked().await;
    let failed = fixture.make_request().try_run_to_end(async { Err::<(), _>(anyhow::anyhow!("declined")) });
    assert_eq!(failed.await.unwrap_err().to_string(), "declined");
    let panicked = spawn(fixture.make_request().run_to_end(async { panic!("expected") })).await;
    assert_eq!(panicked.unwrap_err().into_panic().downcast_ref(), Some(&"expected"));
    fixture.wait_until_unlocked().await;
}

#[tokio::test]
async fn a_nested_body_keeps_the_lock_of_its_cancelled_outer_call() {
    let client = Client::memory();
    let (pause, mut paused) = make_pause();
    let reenter = lock_core::lock("outer").wait(Duration::ZERO).run(pause.wait());
    let outer = lock_core::lock("outer").run(lock_core::lock("inner").run_to_end(reenter));
    let call = spawn(client.scope(outer));
    paused.wait_until_reached().await;
    abort_task(call).await;
    assert!(is_busy(client.lock("outer")).await);
    paused.resume();
    wait_until_idle(&client).await;
}

#[tokio::test]
async fn a_loss_still_stops_the_body() {
    let client = Client::memory();
    let (pause, mut paused) = make_pause();
    let call = spawn(client.lock("name").run_to_end(pause.wait()));
    paused.wait_until_reached().await;
    client.simulate_loss("name").unwrap();
    paused.wait_until_dropped().await;
    assert_matches!(
        call.await.unwrap(),
        Err(LockError::Lost { reason: LossReason::Gone, finished: false, .. })
    );
}

#[tokio::test(start_paused = true)]
async fn shutdown_waits_for_a_running_body_and_starts_no_other() {
    let client = Client::memory();
    let (sender, mut nested_outcome) = oneshot::channel();
    let nested = client.lock("nested").run_to_end(async {});
    let (pause, mut paused) = make_pause();
    let call = spawn(client.lock("name").run_to_end(async {
        pause.wait().await;
        sender.send(nested.await).unwrap();
    }));
    paused.wait_until_reached().await;
    abort_task(call).await;

    let during_shutdown = async {
        sleep(LONG_LEASE).await;
        let job = client.lock("job").min_hold(LONG_LEASE).run_to_end(must_not_run());
        assert_matches!(job.await, Err(LockError::Closed { .. }));
        assert_matches!(client.status("job").await, Ok(None), "`min_hold` applied although no body ran");
        paused.resume();
    };
    let shutdown = async {
        client.shutdown().await;
        assert_matches!(nested_outcome.try_recv(), Ok(Ok(())));
    };
    join!(shutdown, during_shutdown);
}

#[tokio::test]
async fn shutdown_inside_the_body_does_not_wait_for_it() {
    let client = Client::memory();
    let call = client.lock("name").run_to_end(async move { client.shutdown().await });
    await_with_timeout("the call to return", call).await.unwrap();
}

#[test]
fn without_a_runtime_the_call_is_invalid() {
    let client = Client::memory();
    let mut call = Box::pin(client.lock("name").run_to_end(must_not_run()));
    let error = (0..100).find_map(|_| call.as_mut().now_or_never()).unwrap().unwrap_err();
    assert_error_contains(&error, "tokio runtime");
    assert_eq!(client.activity().held, 0);
}

#[tokio::test]
async fn the_end_of_a_leaders_term_does_not_stop_the_body_but_a_loss_does() {
    for is_lost in [false, true] {
        let client = Client::memory();
        let (pause, mut paused) = make_pause();
        let mut body = Some(async { lock_core::spawn(pause.wait()).await.unwrap() });
        let election = client.create_election("election");
        let lead = |_| {
            let mut call = Box::pin(client.lock("payment").run_to_end(body.take().unwrap()));
            async {
                assert!((&mut call).now_or_never().is_none());
                Some(call)
            }
        };
        let call = election.run_as_leader(lead).await.unwrap().flatten().unwrap();
        paused.wait_until_reached().await;
        assert!(is_busy(client.lock("election")).await);
        if is_lost {
            client.simulate_loss("election").unwrap();
            assert_matches!(call.await, Err(LockError::Lost { finished: false, .. }));
        } else {
            paused.resume();
            call.await.unwrap();
        }
        wait_until_idle(&client).await;
    }
}
