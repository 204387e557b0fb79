//! Waiters acquire after a release, time out after `wait`, and never starve.

use crate::harness::*;

pub async fn the_wait_timeout_is_honoured(fixture: &Fixture<'_>) {
    let other_guard = fixture.make_conflicting_request().acquire().await.unwrap();
    let unbounded_waiter = fixture.spawn_waiter(&fixture.client, fixture.make_request().wait_forever()).await;
    for wait in [Duration::ZERO, ms(400)] {
        let (outcome, elapsed) =
            measure_duration(fixture.make_request().wait(wait).run(must_not_run())).await;
        assert_matches!(outcome, Err(LockError::Busy { waited, .. }) if waited <= elapsed);
        assert!((wait..wait + DEADLINE_TOLERANCE).contains(&elapsed), "a wait of {wait:?} took {elapsed:?}");
    }
    other_guard.release().await.unwrap();
    await_with_timeout("the waiter without a timeout", unbounded_waiter).await.unwrap().unwrap();
}

pub async fn a_release_wakes_the_waiter(fixture: &Fixture<'_>) {
    fixture.assert_woken_by_release().await;
}

pub async fn a_waiter_detects_a_deletion_without_a_notification(fixture: &Fixture<'_>) {
    let _former = fixture.make_request().acquire().await.unwrap();
    let waiter = fixture.spawn_conflicting_waiter().await;
    fixture.delete_keys();
    let (outcome, elapsed) = measure_duration(waiter).await;
    outcome.unwrap().unwrap();
    assert!(elapsed < LONG_WAIT_TIMEOUT / 2, "the waiter retried only after {elapsed:?}");
}

pub async fn a_busy_client_does_not_starve_others(fixture: &Fixture<'_>) {
    let (checker, is_done) = (ExclusionChecker::default(), AtomicBool::new(false));
    let busy = join_all((0..4).map(async |_| {
        while !is_done.load(SeqCst) {
            fixture.make_request().run(checker.clone().hold_briefly(fixture.kind)).await.unwrap();
        }
    }));
    let other = async {
        for _ in 0..5 {
            sleep(ms(20)).await;
            let body = checker.clone().hold_briefly(fixture.kind.get_conflicting_kind());
            fixture.make_conflicting_request().wait(5 * SHORT_LEASE).run(body).await.expect("starved");
        }
        is_done.store(true, SeqCst);
    };
    join!(busy, other);
}

pub async fn one_client_serves_sequential_and_concurrent_runtimes(fixture: &Fixture<'_>) {
    run_on_new_runtime(|| fixture.assert_woken_by_release());
    run_on_new_runtime(|| fixture.assert_woken_by_release());

    let checker = ExclusionChecker::default();
    let lock_repeatedly = async || {
        for _ in 0..10 {
            fixture.make_request().run(checker.clone().hold_briefly(fixture.kind)).await.unwrap();
        }
    };
    std::thread::scope(|scope| {
        for _ in 0..3 {
            scope.spawn(|| build_runtime().block_on(lock_repeatedly()));
        }
    });
}

pub async fn a_release_just_before_the_subscription_is_not_missed(fixture: &Fixture<'_>) {
    let round = async || {
        fixture.assert_no_leaks().await;
        let guard = fixture.make_request().acquire().await.unwrap();
        let fault_handles = HeldSubscription::inject(fixture);
        let waiter = spawn(fixture.make_conflicting_request().run(async {}));
        fault_handles.wait_until_triggered().await;
        guard.release().await.unwrap();
        drop(fault_handles);
        let (outcome, elapsed) = measure_duration(waiter).await;
        outcome.unwrap().unwrap();
        elapsed
    };
    assert_low_latency("the attempt after subscribing", round).await;
}

pub async fn a_waiter_cancelled_while_subscribing_leaves_no_channel(fixture: &Fixture<'_>) {
    let guard = fixture.make_request().acquire().await.unwrap();
    let fault_handles = HeldSubscription::inject(fixture);
    let cancelled = spawn(fixture.make_conflicting_request().run(must_not_run()));
    fault_handles.wait_until_triggered().await;
    abort_task(cancelled).await;
    drop(fault_handles);
    guard.release().await.unwrap();

    fixture.assert_no_leaks().await;
    fixture.assert_woken_by_release().await;
}

/// Delays the next subscription to the lock's channel, on any node.
struct HeldSubscription(Vec<lock_testkit::FaultHandle>);

impl HeldSubscription {
    fn inject(fixture: &Fixture<'_>) -> Self {
        let prefix = match fixture.kind {
            Kind::Read | Kind::Write => "redisson_rwlock",
            Kind::Permits => "redisson_sc",
            _ => "redisson_lock__channel",
        };
        let channel = format!("{prefix}:{{{}", fixture.name);
        Self(
            list_proxies(fixture.get_deployment())
                .map(|proxy| proxy.inject_fault(&channel, Fault::HoldRequest))
                .collect(),
        )
    }

    async fn wait_until_triggered(&self) {
        wait_until("the waiter subscribes", async || {
            self.0.iter().any(|fault_handle| fault_handle.is_triggered())
        })
        .await;
    }
}
