//! Scripts are idempotent.

use crate::harness::*;

const LOSS_FAULTS: [Fault; 2] = [Fault::LoseReply, Fault::LoseRequest];

pub async fn a_resent_acquire_adds_one_hold(fixture: &Fixture<'_>) {
    fixture.warm_up().await;
    for fault in LOSS_FAULTS {
        let fault_handle = fixture.inject_fault(fault);
        let guard = fixture.make_request().acquire().await.unwrap();
        assert!(fault_handle.is_triggered());
        assert_eq!(fixture.get_hold_counts().await, [1]);
        guard.release().await.unwrap();
        fixture.assert_unlocked().await;
    }
}

pub async fn a_resent_release_is_a_success(fixture: &Fixture<'_>) {
    fixture.warm_up().await;
    for fault in LOSS_FAULTS {
        let fault_handle = fixture.make_request().run(async { fixture.inject_fault(fault) }).await.unwrap();
        assert!(fault_handle.is_triggered());
        fixture.wait_until_unlocked().await;
    }
}

pub async fn a_resent_reentry_or_nested_release_counts_once(fixture: &Fixture<'_>) {
    let first = fixture.make_request().acquire().await.unwrap();
    if fixture.kind == Kind::Permits {
        return assert_matches!(first.reenter().await, Err(LockError::Invalid { .. }));
    }
    let _second = first.reenter().await.unwrap();
    for fault in LOSS_FAULTS {
        let fault_handle = fixture.inject_fault(fault);
        let third = first.reenter().await.unwrap();
        assert!(fault_handle.is_triggered());
        assert_eq!(fixture.get_hold_counts().await, [3]);

        let fault_handle = fixture.inject_fault(fault);
        third.release().await.unwrap();
        assert!(fault_handle.is_triggered());
        wait_until("the count is two", async || fixture.get_hold_counts().await == [2]).await;
    }
}

pub async fn a_delayed_release_does_not_affect_a_later_hold(fixture: &Fixture<'_>) {
    fixture.warm_up().await;
    // The proxy delays the first release. The client times out and sends another.
    let delayed_release =
        fixture.make_request().run(async { fixture.inject_fault(Fault::HoldRequest) }).await.unwrap();
    assert!(delayed_release.is_triggered());
    let later = fixture.make_request().acquire().await.unwrap();

    drop(delayed_release);
    sleep(ms(200)).await;
    assert_eq!(fixture.get_hold_counts().await, [1]);
    assert!(fixture.get_ttl().await > 10 * SHORT_LEASE);
    later.release().await.unwrap();
}

pub async fn a_call_dropped_before_its_grant_arrives_releases(fixture: &Fixture<'_>) {
    fixture.warm_up().await;
    for fault in [Fault::HoldReply, Fault::HoldRequest] {
        let fault_handle = fixture.inject_fault(fault);
        let call = spawn(fixture.make_request().run(must_not_run()));
        fault_handle.wait_until_triggered().await;
        abort_task(call).await;
        // Time for a release to overtake the acquire, if the client lets it.
        sleep(ms(100)).await;
        drop(fault_handle);
        sleep(ms(100)).await;
        fixture.assert_no_leaks().await;
    }
}

pub async fn a_failed_renewal_is_retried(fixture: &Fixture<'_>) {
    let running = RunningCall::start(fixture.make_request().lease(2 * SHORT_LEASE)).await;
    for fault_handle in LOSS_FAULTS.map(|fault| fixture.inject_fault(fault)) {
        fault_handle.wait_until_triggered().await;
    }
    sleep(running.hold.time_left() + ms(100)).await;
    assert_eq!(running.hold.loss(), None);
    assert_eq!(running.hold.loss(), None);
    fixture.assert_locked().await;
    running.finish().await.unwrap();
}
