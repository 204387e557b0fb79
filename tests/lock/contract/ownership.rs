//! The owner is the call chain, never a thread or a task.

use tokio::sync::oneshot;

use crate::harness::*;

pub async fn a_nested_call_reenters_without_a_round_trip(fixture: &Fixture<'_>) {
    let body = async {
        let outer = lock_core::current().unwrap().token();
        let innermost = fixture.make_request().run(async { lock_core::current().unwrap().token() });
        // Ready at the first poll, so it waited for no server.
        let inner = fixture.make_request().run(innermost).now_or_never().expect("the nested call waited");
        assert_eq!(inner.unwrap().unwrap(), outer);
        fixture.make_request().acquire().await.unwrap().release().await.unwrap();
        fixture.assert_locked().await;
    };
    fixture.make_request().run(body).await.unwrap();
    fixture.assert_unlocked().await;
}

pub async fn a_nested_call_cannot_shorten_the_hold(fixture: &Fixture<'_>) {
    let body = async {
        fixture.make_request().lease(ms(100)).run(sleep(ms(150))).await.unwrap();
        let stopped = fixture.make_request().max_hold(ms(10)).run(pending::<()>()).await;
        assert_matches!(stopped, Err(LockError::Lost { reason: LossReason::MaxHold, .. }));
        assert!(fixture.get_ttl().await > 10 * SHORT_LEASE);
        fixture.assert_locked().await;
    };
    await_with_timeout("the outer call", fixture.make_request().run(body)).await.unwrap();
}

pub async fn joined_calls_are_serialized(fixture: &Fixture<'_>) {
    let checker = ExclusionChecker::default();
    let hold_briefly = || fixture.make_request().run(checker.clone().hold_briefly(fixture.kind));
    let run_joined = async || {
        assert_matches!(join!(hold_briefly(), hold_briefly(), hold_briefly()), (Ok(()), Ok(()), Ok(())))
    };
    run_joined().await;
    fixture.make_request().run(run_joined()).await.unwrap();
}

pub async fn a_spawned_task_is_a_new_owner(fixture: &Fixture<'_>) {
    let body = async {
        assert!(spawn(async { lock_core::current().is_none() }).await.unwrap());
        assert!(
            is_busy(fixture.kind.get_conflicting_kind().make_request(&fixture.client, &fixture.name)).await
        );
    };
    fixture.make_request().run(body).await.unwrap();
}

pub async fn calls_inside_guard_run_reenter(fixture: &Fixture<'_>) {
    let guard = fixture.make_request().acquire().await.unwrap();
    let conflicting =
        fixture.kind.get_conflicting_kind().make_request(&fixture.client, &fixture.name).wait(Duration::ZERO);
    assert_matches!(conflicting.run(must_not_run()).await, Err(LockError::Busy { .. }));

    let nested_outcome = guard.run(fixture.make_request().wait(Duration::ZERO).run(async { 7 })).await;
    assert_matches!(nested_outcome, Ok(Ok(7)));
    fixture.assert_locked().await;
    guard.release().await.unwrap();
    fixture.assert_unlocked().await;
}

pub async fn counted_reentry_releases_with_the_last_guard(fixture: &Fixture<'_>) {
    let first = fixture.make_request().acquire().await.unwrap();
    if fixture.kind == Kind::Permits {
        return assert_matches!(first.reenter().await, Err(LockError::Invalid { .. }));
    }
    let second = first.reenter().await.unwrap();
    assert_eq!(fixture.get_hold_counts().await, [2]);
    assert_eq!(second.token(), first.token());

    first.release().await.unwrap();
    assert_eq!(fixture.get_hold_counts().await, [1]);
    fixture.assert_locked().await;
    second.release().await.unwrap();
    fixture.assert_unlocked().await;
}

pub async fn an_escaped_inner_call_stays_protected(fixture: &Fixture<'_>) {
    let (finish, finished) = oneshot::channel::<()>();
    let mut inner = Box::pin(fixture.make_request().run(finished));
    fixture.make_request().run(async { assert!((&mut inner).now_or_never().is_none()) }).await.unwrap();

    let inner = spawn(inner);
    sleep(2 * Kind::MIN_HOLD).await;
    fixture.assert_locked().await;
    finish.send(()).unwrap();
    inner.await.unwrap().unwrap().unwrap();
    fixture.wait_until_unlocked().await;

    // A call that was created in the body but not polled there does not re-enter.
    let unpolled = fixture
        .make_request()
        .run(async { Some(fixture.make_request().wait(Duration::ZERO).run(must_not_run())) });
    let unpolled = unpolled.await.unwrap().unwrap();
    let _other_guard = fixture.make_conflicting_request().acquire().await.unwrap();
    assert_matches!(unpolled.await, Err(LockError::Busy { .. }));
}
