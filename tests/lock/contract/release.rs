//! Every exit releases.

use std::io;

use crate::harness::*;

pub async fn an_error_releases_before_the_caller_resumes(fixture: &Fixture<'_>) {
    let failed =
        fixture.make_request().try_run(async { Err::<(), _>(io::Error::other("the body's own")) }).await;
    assert_eq!(failed.unwrap_err().to_string(), "the body's own");
    fixture.assert_unlocked().await;
}

pub async fn a_panic_releases(fixture: &Fixture<'_>) {
    let call =
        spawn(fixture.make_request().run(async { std::panic::resume_unwind(Box::new("the body's own")) }));
    assert_eq!(call.await.unwrap_err().into_panic().downcast_ref(), Some(&"the body's own"));
    fixture.wait_until_unlocked().await;
}

pub async fn an_abort_releases(fixture: &Fixture<'_>) {
    RunningCall::start(fixture.make_request()).await.abort().await;
    fixture.wait_until_unlocked().await;
}

pub async fn a_call_dropped_at_any_await_point_releases(fixture: &Fixture<'_>) {
    for polls in 0.. {
        let outcome = cancel_after_polls(polls, fixture.make_request().run(tokio::task::yield_now())).await;
        fixture.wait_until_unlocked().await;
        if let Some(outcome) = outcome {
            return outcome.unwrap();
        }
    }
}

pub async fn a_waiter_dropped_at_any_await_point_leaves_the_queue(fixture: &Fixture<'_>) {
    for polls in 0.. {
        let other_guard = fixture.make_conflicting_request().acquire().await.unwrap();
        let release = sleep(ms(30)).then(|()| other_guard.release());
        let (outcome, released) =
            join!(cancel_after_polls(polls, fixture.make_request().run(async {})), release);
        released.unwrap();
        if let Some(outcome) = outcome {
            return outcome.unwrap();
        }
    }
}

pub async fn a_guard_dropped_anywhere_releases(fixture: &Fixture<'_>) {
    drop(fixture.make_request().acquire().await.unwrap());
    fixture.wait_until_unlocked().await;

    let guard = fixture.make_request().acquire().await.unwrap();
    std::thread::spawn(|| drop(guard)).join().expect("dropping outside a runtime panicked");
    fixture.wait_until_unlocked().await;

    let guard_without_runtime = run_on_new_runtime(|| fixture.make_request().acquire()).unwrap();
    fixture.assert_locked().await;
    std::thread::spawn(|| drop(guard_without_runtime)).join().unwrap();
    fixture.wait_until_unlocked().await;

    // This body is dropped by its runtime's shutdown.
    let _running = run_on_new_runtime(|| RunningCall::start(fixture.make_request()));
    fixture.wait_until_unlocked().await;
}

pub async fn shutdown_rejects_new_calls_and_keeps_held_locks(fixture: &Fixture<'_>) {
    let [busy, dropped] =
        ["/busy", "/dropped"].map(|suffix| fixture.with_name(fixture.name.clone() + suffix));
    let running = RunningCall::start(fixture.make_request().lease(SHORT_LEASE)).await;
    let other_guard = busy.make_conflicting_request().acquire().await.unwrap();
    let waiter = busy.spawn_waiter(&busy.client, busy.make_request()).await;
    drop(dropped.make_request().acquire().await.unwrap());

    fixture.client.shutdown().await;
    assert_eq!(fixture.client.activity().releasing, 0);
    if fixture.kind != Kind::MinHold {
        assert_eq!(dropped.list_keys(), [""; 0]);
    }
    assert_matches!(waiter.await.unwrap(), Err(LockError::Closed { .. }));
    assert_matches!(dropped.make_request().run(must_not_run()).await, Err(LockError::Closed { .. }));

    sleep(SHORT_LEASE * 3 / 2).await;
    assert_eq!(fixture.get_hold_counts().await, [1]);
    running.finish().await.unwrap();
    other_guard.release().await.unwrap();
}
