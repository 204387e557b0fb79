//! A live holder keeps its lock, and only a live one.

use crate::harness::*;

pub async fn a_slow_body_keeps_its_lock(fixture: &Fixture<'_>) {
    let running = RunningCall::start(fixture.make_request().lease(SHORT_LEASE)).await;
    sleep(SHORT_LEASE * 3 / 2).await;
    let waiter = fixture.spawn_conflicting_waiter().await;
    sleep(SHORT_LEASE * 3 / 2).await;
    assert!(!waiter.is_finished());
    assert!(fixture.get_ttl().await <= SHORT_LEASE);
    running.finish().await.unwrap();
    waiter.await.unwrap().unwrap();
}

pub async fn a_body_that_blocks_its_thread_keeps_its_lock(fixture: &Fixture<'_>) {
    let body = async {
        std::thread::sleep(SHORT_LEASE * 5 / 2);
        run_on_new_runtime(|| fixture.assert_locked());
    };
    fixture.make_request().lease(SHORT_LEASE).run(body).await.unwrap();
}

pub async fn an_unclaimed_grant_is_released(fixture: &Fixture<'_>) {
    let other_guard = fixture.make_conflicting_request().acquire().await.unwrap();
    let mut unpolled = Box::pin(fixture.make_request().lease(SHORT_LEASE).run(fixture.assert_locked()));
    assert!(tokio::time::timeout(ms(100), &mut unpolled).await.is_err());
    other_guard.release().await.unwrap();
    sleep(ms(100)).await;

    let other_guard =
        fixture.make_conflicting_request().acquire().await.expect("the unpolled call kept the lock");
    // Polled again, it must not rely on its expired grant.
    assert!(tokio::time::timeout(ms(100), &mut unpolled).await.is_err());
    other_guard.release().await.unwrap();
    unpolled.await.unwrap();

    // The same for a call that stops being polled while its first acquire is in flight.
    let mut unpolled = Box::pin(fixture.make_request().lease(SHORT_LEASE).run(async {}));
    let _ = (&mut unpolled).now_or_never();
    sleep(ms(100)).await;
    fixture.wait_until_unlocked().await;
}
