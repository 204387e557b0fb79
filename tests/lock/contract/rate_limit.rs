//! `permits` with `min_hold` limits the starts in each period.

use crate::harness::*;

const PERMIT_COUNT: usize = 5;

fn make_request(fixture: &Fixture, index: usize, period: Duration) -> Request {
    let client = if index.is_multiple_of(2) { &fixture.client } else { &fixture.other_client };
    client.lock(&fixture.name).permits(PERMIT_COUNT as u32).min_hold(period).lease(LONG_LEASE)
}

async fn get_retry_after(request: Request) -> Duration {
    match request.run(must_not_run()).await {
        Err(LockError::Busy { retry_after: Some(delay), .. }) => delay,
        outcome => panic!("expected `Busy` with `retry_after`, got {outcome:?}"),
    }
}

pub async fn no_period_has_more_starts_than_permits(fixture: &Fixture<'_>) {
    let (period, start) = (ms(200), Instant::now());
    let calls = (0..4 * PERMIT_COUNT).map(|index| {
        make_request(fixture, index, period).wait(LONG_WAIT_TIMEOUT).run(async { start.elapsed() })
    });
    let mut start_times: Vec<_> = join_all(calls).await.into_iter().map(Result::unwrap).collect();
    start_times.sort();
    for (index, start_time) in start_times.iter().enumerate() {
        assert!(*start_time >= period * (index / PERMIT_COUNT) as u32, "{start_times:?}");
    }
}

/// `retry_after` names the end of the oldest permit's period: no earlier, and no later.
pub async fn a_call_after_retry_after_is_granted(fixture: &Fixture<'_>) {
    let period = ms(1500);
    let (first, first_duration) = measure_duration(make_request(fixture, 0, period).run(async {})).await;
    let first_end = first.map(|()| Instant::now()).unwrap();
    // The other permits outlast the test, so only the first can become free.
    for index in 1..PERMIT_COUNT {
        make_request(fixture, index, LONG_LEASE).run(async {}).await.unwrap();
    }
    let sent_at = Instant::now();
    let retry_after = get_retry_after(make_request(fixture, 1, period)).await;
    assert!(sent_at + retry_after <= first_end + period + ms(3), "retry_after={retry_after:?} is too long");
    assert!(
        first_end.elapsed() + first_duration + retry_after >= period,
        "retry_after={retry_after:?} is too short"
    );
    sleep(retry_after).await;
    make_request(fixture, 1, period).run(async {}).await.unwrap();
    fixture.force_unlock().await;
}

/// The permits then have the TTL of the lease, which is ten times the period.
pub async fn retry_after_is_the_period_while_all_bodies_run(fixture: &Fixture<'_>) {
    let (period, start) = (LONG_LEASE / 10, Instant::now());
    let holders =
        join_all((0..PERMIT_COUNT).map(|_| RunningCall::start(make_request(fixture, 0, period)))).await;
    let requests = [make_request(fixture, 0, period), make_request(fixture, 1, period)];
    for request in requests.into_iter().flat_map(|request| [request.clone(), request.wait(ms(300))]) {
        let retry_after = get_retry_after(request).await;
        let elapsed = start.elapsed() + ms(1);
        assert!((period - elapsed..=period + elapsed).contains(&retry_after), "retry_after={retry_after:?}");
    }
    for holder in holders {
        holder.finish().await.unwrap();
    }
    fixture.force_unlock().await;
}
