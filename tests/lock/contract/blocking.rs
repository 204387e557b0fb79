//! The blocking API. Each test runs in a current-thread runtime, which a blocking call stops.

use std::panic::{AssertUnwindSafe, catch_unwind};
use std::{io, thread};

use crate::harness::*;

/// Calls `test` inside the current runtime, then on a thread that has none.
fn run_with_and_without_runtime(test: impl Fn() + Sync) {
    test();
    thread::scope(|scope| scope.spawn(&test).join().unwrap());
}

fn assert_locked_blocking(fixture: &Fixture<'_>) {
    run_on_new_runtime(|| fixture.assert_locked());
}

pub async fn a_blocking_body_runs_under_the_lock(fixture: &Fixture<'_>) {
    run_with_and_without_runtime(|| {
        let caller = thread::current().id();
        let body = || {
            assert_eq!(thread::current().id(), caller);
            assert_locked_blocking(fixture);
            lock_core::current().unwrap()
        };
        let hold = fixture.make_request().run_blocking(body).unwrap();
        assert_eq!((hold.name(), hold.token().is_some()), (&*fixture.name, fixture.kind == Kind::Fenced));
        assert_eq!(hold.loss(), Some(LossReason::Released));
        assert!(lock_core::current().is_none());
        run_on_new_runtime(|| fixture.assert_unlocked());
    });
}

pub async fn a_busy_blocking_call_honours_its_wait(fixture: &Fixture<'_>) {
    let other_guard = fixture.make_conflicting_request().acquire_blocking().unwrap();
    run_with_and_without_runtime(|| {
        for wait in [Duration::ZERO, SHORT_LEASE / 2] {
            let start = Instant::now();
            let refused = fixture.make_request().wait(wait).run_blocking(|| panic!("the body ran"));
            assert_matches!(refused, Err::<(), _>(LockError::Busy { .. }));
            assert!(start.elapsed() >= wait, "returned after {:?}", start.elapsed());
        }
    });
    other_guard.release_blocking().unwrap();
}

pub async fn blocking_and_async_bodies_never_overlap(fixture: &Fixture<'_>) {
    const CALL_COUNT: usize = 5;
    let checker = &ExclusionChecker::default();
    let other_kind = fixture.kind.get_conflicting_kind();
    let contenders = [(&fixture.client, fixture.kind), (&fixture.other_client, other_kind)];
    thread::scope(|scope| {
        for (client, kind) in contenders {
            let make_request = move || kind.make_request(client, &fixture.name);
            let call_blocking = move || {
                for _ in 0..CALL_COUNT {
                    let body = || build_runtime().block_on(checker.clone().hold_briefly(kind));
                    make_request().run_blocking(body).unwrap();
                }
            };
            scope.spawn(call_blocking);
            scope.spawn(call_blocking);
            scope.spawn(move || {
                let runtime = build_runtime();
                for _ in 0..CALL_COUNT {
                    runtime.block_on(make_request().run(checker.clone().hold_briefly(kind))).unwrap();
                }
            });
        }
    });
}

pub async fn nested_blocking_and_async_calls_reenter(fixture: &Fixture<'_>) {
    // A new owner would be refused, or would be a second reader.
    let make_nested_request = || fixture.make_request().wait(Duration::ZERO);
    let get_hold_counts = || run_on_new_runtime(|| fixture.get_hold_counts());
    let call_nested = || make_nested_request().run_blocking(get_hold_counts).unwrap();

    assert_eq!(fixture.make_request().run_blocking(call_nested).unwrap(), [1]);
    assert_eq!(fixture.make_request().run(async { call_nested() }).await.unwrap(), [1]);
    let in_task = async { lock_core::spawn_blocking(lock_core::current).await.unwrap().is_some() };
    assert!(fixture.make_request().run(in_task).await.unwrap());

    let guard = fixture.make_request().acquire_blocking().unwrap();
    assert_eq!(guard.run_blocking(call_nested).unwrap(), [1]);
    guard.release_blocking().unwrap();

    let call_async = || build_runtime().block_on(make_nested_request().run(async { call_nested() }));
    let outcome =
        thread::scope(|scope| scope.spawn(|| fixture.make_request().run_blocking(call_async)).join());
    assert_eq!(outcome.unwrap().unwrap().unwrap(), [1]);
}

pub async fn a_blocking_panic_releases(fixture: &Fixture<'_>) {
    run_with_and_without_runtime(|| {
        let call = || fixture.make_request().run_blocking(|| std::panic::resume_unwind(Box::new(())));
        assert!(catch_unwind::<_, Result<(), _>>(AssertUnwindSafe(call)).is_err());
        assert!(lock_core::current().is_none());
        fixture.make_conflicting_request().run_blocking(|| ()).expect("the lock was never released");
    });
}

pub async fn a_blocking_body_sees_its_loss(fixture: &Fixture<'_>) {
    let lose_lock = || {
        let name = fixture.kind.get_lock_names(&fixture.name).pop().unwrap();
        assert!(fixture.other_client.force_unlock_blocking(&name).unwrap());
        let hold = lock_core::current().unwrap();
        assert_eq!((hold.lost_blocking(), hold.loss()), (LossReason::Gone, Some(LossReason::Gone)));
        let nested = fixture.make_request().run_blocking(|| panic!("a body started after the loss"));
        assert_matches!(nested, Err::<(), _>(LockError::Lost { finished: false, .. }));
    };
    let make_request = || fixture.make_request().lease(2 * SHORT_LEASE);
    let outcome = make_request().run_blocking(lose_lock);
    assert_matches!(outcome, Err(LockError::Lost { reason: LossReason::Gone, finished: true, .. }));

    make_request().on_lost(OnLost::Finish).run_blocking(lose_lock).unwrap();

    let failed = make_request().try_run_blocking(|| {
        lose_lock();
        Err::<(), _>(io::Error::other("the body's own"))
    });
    assert_eq!(failed.unwrap_err().to_string(), "the body's own");

    let guard = make_request().acquire_blocking().unwrap();
    assert_matches!(guard.run_blocking(lose_lock), Err(LockError::Lost { finished: true, .. }));
    assert_matches!(guard.release_blocking(), Err(LockError::Lost { .. }));
}

pub async fn a_slow_blocking_body_keeps_its_lock(fixture: &Fixture<'_>) {
    let body = || {
        thread::sleep(SHORT_LEASE + SHORT_LEASE / 2);
        assert_locked_blocking(fixture);
    };
    fixture.make_request().lease(SHORT_LEASE).run_blocking(body).unwrap();
}

pub async fn a_blocking_call_overtakes_a_waiter_of_its_stopped_runtime(fixture: &Fixture<'_>) {
    let other_guard = fixture.make_conflicting_request().acquire().await.unwrap();
    let waiter = fixture.spawn_waiter(&fixture.client, fixture.make_request()).await;
    other_guard.release_blocking().unwrap();
    // The waiter gets the grant, and cannot claim it before this call returns.
    let request = fixture.kind.get_conflicting_kind().make_request(&fixture.client, &fixture.name);
    request.run_blocking(|| ()).unwrap();
    waiter.await.unwrap().unwrap();
}
