use std::io;

use crate::harness::*;

super::on_each_backend!(Kind::Plain =>
    the_lock_is_retained_after_any_exit,
    the_lock_expires_after_min_hold,
    a_waiter_acquires_after_min_hold,
    a_body_longer_than_min_hold_releases_on_return,
    min_hold_works_with_the_other_kinds,
);

fn make_job_request(client: &Client, fixture: &Fixture) -> Request {
    client.lock(&fixture.name).lease(SHORT_LEASE).min_hold(LONG_LEASE)
}

async fn assert_retained_then_force_unlock(fixture: &Fixture<'_>) {
    wait_until("the release has completed", async || fixture.client.activity().releasing == 0).await;
    let (skipped, elapsed) =
        measure_duration(make_job_request(&fixture.client, fixture).run(must_not_run())).await;
    assert_matches!(skipped, Err(LockError::Busy { .. }));
    assert!(elapsed < 4 * SHORT_LEASE, "the wait does not default to zero");
    assert!(fixture.get_ttl().await > LONG_LEASE - TEST_TIMEOUT);
    fixture.force_unlock().await;
}

async fn the_lock_is_retained_after_any_exit(fixture: &Fixture<'_>) {
    await_with_timeout("the call", make_job_request(&fixture.client, fixture).run(async {})).await.unwrap();
    assert_retained_then_force_unlock(fixture).await;

    make_job_request(&fixture.client, fixture)
        .try_run(async { Err::<(), _>(io::Error::other("failed")) })
        .await
        .unwrap_err();
    assert_retained_then_force_unlock(fixture).await;

    RunningCall::start(make_job_request(&fixture.client, fixture)).await.abort().await;
    assert_retained_then_force_unlock(fixture).await;
}

async fn the_lock_expires_after_min_hold(fixture: &Fixture<'_>) {
    let ((), elapsed) = measure_duration(async {
        fixture.make_request().min_hold(ms(500)).run(async {}).await.unwrap();
        fixture.wait_until_unlocked().await;
    })
    .await;
    assert!(elapsed >= ms(500), "free after {elapsed:?}");
}

async fn a_waiter_acquires_after_min_hold(fixture: &Fixture<'_>) {
    let min_hold = ms(300);
    let round = async || {
        let ((), elapsed) = measure_duration(async {
            let guard = fixture.make_request().min_hold(min_hold).acquire().await.unwrap();
            let waiter = fixture.spawn_conflicting_waiter().await;
            sleep(ms(30)).await;
            guard.release().await.unwrap();
            waiter.await.unwrap().unwrap();
        })
        .await;
        elapsed - min_hold
    };
    assert_low_latency("the attempt at the end of min_hold", round).await;
}

async fn a_body_longer_than_min_hold_releases_on_return(fixture: &Fixture<'_>) {
    let body = sleep(ms(200)).then(|()| fixture.assert_locked());
    fixture.make_request().min_hold(ms(100)).run(body).await.unwrap();
    fixture.assert_unlocked().await;
}

async fn min_hold_works_with_the_other_kinds(fixture: &Fixture<'_>) {
    for kind in [Kind::Write, Kind::Fair, Kind::Fenced, Kind::Permits, Kind::Keys] {
        kind.make_request(&fixture.client, &fixture.name).min_hold(LONG_LEASE).run(async {}).await.unwrap();
        assert!(is_busy(kind.make_request(&fixture.other_client, &fixture.name)).await, "{kind:?}");
        for name in kind.get_lock_names(&fixture.name) {
            assert!(fixture.other_client.force_unlock(&name).await.unwrap(), "{kind:?}");
        }
    }
}

#[tokio::test]
async fn five_replicas_whose_timers_differ_by_seconds_run_a_job_once() {
    let (fixture, run_count) = (Fixture::new(get_shared_server(), Kind::Plain).await, AtomicU32::new(0));
    let replicas = [0, 0, 300, 1200, 2100].map(async |delay_millis| {
        let client = connect_client(get_shared_server()).await;
        sleep(ms(delay_millis)).await;
        let outcome = make_job_request(&client, &fixture).run(async { run_count.fetch_add(1, SeqCst) }).await;
        assert_matches!(outcome, Ok(0) | Err(LockError::Busy { .. }));
    });
    join_all(replicas).await;
    assert_eq!(run_count.load(SeqCst), 1);
}

#[tokio::test]
async fn a_call_cancelled_before_its_body_starts_does_not_retain_the_lock() {
    let fixture = Fixture::new(get_shared_server(), Kind::Plain).await;
    fixture.warm_up().await;
    let fault_handle = fixture.inject_fault(Fault::HoldReply);
    let call = spawn(make_job_request(&fixture.client, &fixture).run(must_not_run()));
    fault_handle.wait_until_triggered().await;
    abort_task(call).await;
    drop(fault_handle);
    fixture.wait_until_unlocked().await;
}
