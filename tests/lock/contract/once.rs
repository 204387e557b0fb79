//! `once`: a success is recorded, and nothing else is.

use std::io;

use tokio::sync::oneshot;

use crate::harness::*;

const PERIOD: Duration = Duration::from_hours(24);

fn make_request(fixture: &Fixture) -> Request {
    fixture.make_request().once(PERIOD)
}

fn make_duplicate(fixture: &Fixture) -> Request {
    fixture.make_conflicting_request().once(PERIOD)
}

async fn assert_already_done(request: Request) {
    assert_matches!(request.run(must_not_run()).await, Err(LockError::AlreadyDone { .. }));
}

pub async fn a_success_skips_duplicates_on_every_client(fixture: &Fixture<'_>) {
    assert_eq!(make_request(fixture).run(async { 7 }).await.unwrap(), 7);
    for request in [make_request(fixture), make_duplicate(fixture).wait(Duration::ZERO)] {
        let error = request.on_busy(async |_| ()).run(must_not_run()).await.unwrap_err();
        assert!(!error.is_retryable());
        assert_matches!(error, LockError::AlreadyDone { name, expires_in: Some(expires_in), .. }
            if name == fixture.name && (PERIOD - TEST_TIMEOUT..=PERIOD).contains(&expires_in));
    }
    // The marker is not a lock, and a holder does not hide it.
    let _holder = fixture.make_request().wait(Duration::ZERO).acquire().await.unwrap();
    if fixture.has_server() {
        assert_already_done(make_duplicate(fixture)).await;
    }
}

pub async fn the_next_call_runs_after_any_other_exit(fixture: &Fixture<'_>) {
    let failed = make_request(fixture).try_run(async { Err::<(), _>(io::Error::other("declined")) }).await;
    assert_eq!(failed.unwrap_err().to_string(), "declined");
    let panicked =
        spawn(make_duplicate(fixture).run(async { std::panic::resume_unwind(Box::new(())) })).await;
    assert_matches!(panicked, Err::<Result<(), _>, _>(error) if error.is_panic());
    RunningCall::start(make_request(fixture)).await.abort().await;
    let stopped = make_duplicate(fixture).max_hold(ms(20)).run(pending::<()>()).await;
    assert_matches!(stopped, Err(LockError::Lost { reason: LossReason::MaxHold, .. }));
    let running = RunningCall::start(make_request(fixture)).await;
    fixture.force_unlock().await;
    assert_matches!(running.wait_until_stopped().await, LockError::Lost { finished: false, .. });

    make_duplicate(fixture).try_run_to_end(async { io::Result::Ok(()) }).await.unwrap();
    assert_already_done(make_request(fixture)).await;
}

/// Local waiters included, which would get the hold without a command if they had no `once`.
pub async fn concurrent_duplicates_wait_for_the_outcome(fixture: &Fixture<'_>) {
    const FAILURE_COUNT: u32 = 3;
    let (run_count, checker) = (AtomicU32::new(0), ExclusionChecker::default());
    let calls = (0..20).map(|index| {
        let request = if index % 2 == 0 { make_request(fixture) } else { make_duplicate(fixture) };
        request.try_run(async {
            checker.clone().hold_briefly(fixture.kind).await;
            match run_count.fetch_add(1, SeqCst) {
                ..FAILURE_COUNT => Err(io::Error::from(io::ErrorKind::TimedOut)),
                _ => Ok(()),
            }
        })
    });
    let outcomes: Vec<_> =
        join_all(calls).await.into_iter().map(|call| call.map_err(|error| error.kind())).collect();
    let count = |expected| outcomes.iter().filter(|outcome| **outcome == expected).count();
    let counts = [Ok(()), Err(io::ErrorKind::TimedOut), Err(io::ErrorKind::AlreadyExists)].map(count);
    assert_eq!((counts, run_count.load(SeqCst)), ([1, 3, 16], FAILURE_COUNT + 1));
}

pub async fn a_call_runs_again_after_the_period(fixture: &Fixture<'_>) {
    let period = ms(300);
    let success_time = fixture.make_request().once(period).run(async { Instant::now() }).await.unwrap();
    wait_until("the marker expires", async || match make_duplicate(fixture).run(async {}).await {
        Err(LockError::AlreadyDone { .. }) => false,
        outcome => outcome.map(|()| true).unwrap(),
    })
    .await;
    assert!(success_time.elapsed() >= period);
}

/// The effect has happened, so a redelivery must not repeat it.
pub async fn a_body_that_succeeds_after_a_loss_is_recorded(fixture: &Fixture<'_>) {
    let running = RunningCall::start(make_request(fixture).on_lost(OnLost::Finish)).await;
    fixture.force_unlock().await;
    await_with_timeout("the loss", running.hold.lost()).await;
    running.finish().await.unwrap();
    assert_already_done(make_duplicate(fixture)).await;
}

pub async fn only_the_outermost_call_records(fixture: &Fixture<'_>) {
    let failed = make_request(fixture).try_run(async {
        fixture.make_request().run(async {}).await?;
        make_request(fixture).run(must_not_run()).await
    });
    assert_matches!(failed.await, Err(LockError::Nested { .. }));
    make_request(fixture).try_run(fixture.make_request().run(async {})).await.unwrap();
    assert_already_done(make_duplicate(fixture)).await;
}

pub async fn an_inheriting_task_delays_the_record_and_keeps_duplicates_out(fixture: &Fixture<'_>) {
    let (finish, finished) = oneshot::channel::<()>();
    make_request(fixture).run(async { drop(lock_core::spawn(finished)) }).await.unwrap();
    assert!(is_busy(make_duplicate(fixture)).await);
    drop(finish);
    assert_already_done(make_duplicate(fixture)).await;
}

pub async fn names_with_the_same_hash_tag_have_separate_markers(fixture: &Fixture<'_>) {
    let name = &fixture.name;
    let names =
        [name.clone(), format!("{{{name}}}"), format!("{{{name}}}:{}", name.len()), format!("{name}{{ 锁")];
    let fixtures = names.map(|name| fixture.with_name(name));
    for fixture in &fixtures {
        make_request(fixture).run(async {}).await.unwrap();
    }
    for fixture in &fixtures {
        assert_already_done(make_duplicate(fixture)).await;
    }
}

pub async fn a_resent_record_is_a_success(fixture: &Fixture<'_>) {
    for fault in [Fault::LoseReply, Fault::LoseRequest] {
        let fixture = fixture.with_name(format!("{}:{fault:?}", fixture.name));
        let fault_handle = make_request(&fixture).run(async { fixture.inject_fault(fault) }).await.unwrap();
        assert!(fault_handle.is_triggered());
        assert_already_done(make_duplicate(&fixture).wait(Duration::ZERO)).await;
    }
}
