//! A loss stops the body and is reported to the caller.

use std::io;

use crate::harness::*;

pub async fn force_unlock_stops_the_body(fixture: &Fixture<'_>) {
    let running = RunningCall::start(fixture.make_request().lease(SHORT_LEASE)).await;
    let hold = running.hold.clone();
    fixture.force_unlock().await;
    assert_matches!(
        running.wait_until_stopped().await,
        LockError::Lost { name, reason: LossReason::Gone, finished: false, .. } if name.starts_with(&fixture.name)
    );
    assert_eq!((hold.loss(), hold.time_left()), (Some(LossReason::Gone), Duration::ZERO));
}

pub async fn renewal_never_recreates_a_deleted_lock(fixture: &Fixture<'_>) {
    let running = RunningCall::start(fixture.make_request().lease(SHORT_LEASE).on_lost(OnLost::Finish)).await;
    fixture.delete_keys();
    assert_eq!(await_with_timeout("the loss", running.hold.lost()).await, LossReason::Gone);
    assert_eq!(fixture.list_keys(), [""; 0]);
    running.finish().await.unwrap();
}

pub async fn on_lost_finish_lets_the_body_complete(fixture: &Fixture<'_>) {
    let body = async {
        fixture.force_unlock().await;
        let reason = await_with_timeout("the loss", lock_core::current().unwrap().lost()).await;
        sleep(ms(10)).await;
        reason
    };
    let outcome = fixture.make_request().lease(SHORT_LEASE).on_lost(OnLost::Finish).run(body).await;
    assert_eq!(outcome.unwrap(), LossReason::Gone);
}

pub async fn releasing_a_deleted_lock_returns_lost(fixture: &Fixture<'_>) {
    let outcome = fixture.make_request().run(async { run_on_new_runtime(|| fixture.force_unlock()) }).await;
    assert_matches!(outcome, Err(LockError::Lost { reason: LossReason::Gone, finished: true, .. }));
}

pub async fn the_bodys_own_error_is_never_replaced(fixture: &Fixture<'_>) {
    let body = async {
        run_on_new_runtime(|| fixture.force_unlock());
        Err::<(), _>(io::Error::other("the body's own"))
    };
    assert_eq!(fixture.make_request().try_run(body).await.unwrap_err().to_string(), "the body's own");
}

pub async fn a_guard_reports_its_loss(fixture: &Fixture<'_>) {
    let guard = fixture.make_request().lease(SHORT_LEASE).acquire().await.unwrap();
    let (stopped, ()) =
        join!(await_with_timeout("the loss", guard.run(pending::<()>())), fixture.force_unlock());
    assert_matches!(stopped, Err(LockError::Lost { finished: false, .. }));
    assert_eq!(guard.lost().await, LossReason::Gone);
    assert_matches!(guard.run(must_not_run()).await, Err(LockError::Lost { .. }));
    assert!(guard.reenter().await.is_err());
    assert_matches!(guard.release().await, Err(LockError::Lost { reason: LossReason::Gone, .. }));
}

pub async fn max_hold_stops_the_body_and_releases(fixture: &Fixture<'_>) {
    let (outcome, elapsed) = measure_duration(await_with_timeout(
        "max_hold",
        fixture.make_request().max_hold(ms(200)).run(pending::<()>()),
    ))
    .await;
    assert_matches!(outcome, Err(LockError::Lost { reason: LossReason::MaxHold, finished: false, .. }));
    assert!(elapsed >= ms(200), "stopped after {elapsed:?}");
    fixture.wait_until_unlocked().await;
}

pub async fn a_former_holder_does_not_affect_its_successor(fixture: &Fixture<'_>) {
    assert_successor_is_unaffected(fixture, &fixture.other_client).await;
}

pub async fn a_former_holder_does_not_affect_a_successor_on_the_same_client(fixture: &Fixture<'_>) {
    assert_successor_is_unaffected(fixture, &fixture.client).await;
}

async fn assert_successor_is_unaffected(fixture: &Fixture<'_>, successor: &Client) {
    let former = RunningCall::start(fixture.make_request().lease(SHORT_LEASE).on_lost(OnLost::Finish)).await;
    for name in fixture.kind.get_lock_names(&fixture.name) {
        fixture.other_client.force_unlock(&name).await.unwrap();
    }
    let next = fixture.kind.make_request(successor, &fixture.name).acquire().await.unwrap();
    await_with_timeout("the loss", former.hold.lost()).await;
    former.finish().await.unwrap();

    assert_eq!(fixture.get_hold_counts().await, [1]);
    assert!(fixture.get_ttl().await > 10 * SHORT_LEASE, "the former holder's lease was applied");
    fixture.assert_locked().await;
    next.release().await.unwrap();
}
