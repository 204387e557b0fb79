//! The probes of `once` and of leader election.

use std::future::pending;
use std::ops::Range;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, bail};
use futures_util::{FutureExt, StreamExt, TryStreamExt, stream};
use lock_core::{Client, LockError, redission_lock};
use tokio::sync::mpsc::unbounded_channel;
use tokio::task::JoinSet;

use super::{CONCURRENCY, Cost, ProbeFixture, read_resident_bytes};
use crate::deployment::DeploymentKind;
use crate::format::{MICROS_PER_SECOND, format_count, format_micros};
use crate::statistics::compute_quantile;

const SEQUENTIAL_EVENT_COUNT: usize = 10_000;
const MARKER_COUNT: usize = 1_000_000;
const HAND_OVER_COUNT: usize = 200;
const CANDIDATE_COUNT: usize = 4;
/// Lets the last leader campaign again, so that every candidate is waiting at each hand-over.
const TERM_DURATION: Duration = Duration::from_millis(10);

#[redission_lock(key = "event:{id}", once = "1h", client = client)]
async fn handle_event(client: &Client, id: usize) {}

/// Fails unless the outcome matches `is_duplicate`.
async fn deliver_event(client: &Client, id: usize, is_duplicate: bool) -> Result<()> {
    match (handle_event(client, id).await, is_duplicate) {
        (Ok(()), false) | (Err(LockError::AlreadyDone { .. }), true) => Ok(()),
        (outcome, _) => bail!("event {id} with is_duplicate={is_duplicate} returned {outcome:?}"),
    }
}

pub(super) fn measure_once(fixture: &ProbeFixture) -> Result<Vec<Cost>> {
    let delayed_fixture = ProbeFixture::new(DeploymentKind::Delayed)?;
    let count_round_trips = |id, is_duplicate| {
        delayed_fixture.count_round_trips_of(deliver_event(&delayed_fixture.client, id, is_duplicate))
    };
    // The first call opens a connection and loads the scripts.
    count_round_trips(0, false)?;
    let (first_count, duplicate_count) = (count_round_trips(1, false)?, count_round_trips(1, true)?);

    let sequential_events = MARKER_COUNT..MARKER_COUNT + SEQUENTIAL_EVENT_COUNT;
    let sequential = measure_event_rates(fixture, sequential_events, 1)?;
    let baseline_bytes = read_resident_bytes()?;
    let concurrent = measure_event_rates(fixture, 0..MARKER_COUNT, CONCURRENCY)?;
    let growth_kib = read_resident_bytes()?.saturating_sub(baseline_bytes) / 1024;
    Ok(vec![
        Cost {
            workload: "`once`, 1 caller".into(),
            measured: format!(
                "{sequential}; {first_count} round trips, and {duplicate_count} for a duplicate"
            ),
        },
        Cost {
            workload: format!("`once`, {CONCURRENCY} callers, {} events", format_count(MARKER_COUNT as f64)),
            measured: format!("{concurrent}; the client grew by {growth_kib} KiB"),
        },
    ])
}

/// Delivers all `events`, and then all of them again. Returns a description of the two rates.
fn measure_event_rates(fixture: &ProbeFixture, events: Range<usize>, concurrency: usize) -> Result<String> {
    let measure_rate = |is_duplicate| {
        let (client, ids, start) = (fixture.client.clone(), stream::iter(events.clone()), Instant::now());
        let deliveries = async move {
            ids.map(Ok)
                .try_for_each_concurrent(concurrency, |id| deliver_event(&client, id, is_duplicate))
                .await
        };
        fixture.runtime.block_on(fixture.runtime.spawn(deliveries))??;
        anyhow::Ok(format_count(events.len() as f64 / start.elapsed().as_secs_f64()))
    };
    Ok(format!("{} successes or {} duplicates per second", measure_rate(false)?, measure_rate(true)?))
}

pub(super) fn measure_election(fixture: &ProbeFixture) -> Result<Vec<Cost>> {
    let url = fixture.deployment.endpoint.get_url();
    let measure = |caller_count| {
        let measured = fixture.runtime.block_on(measure_hand_overs(&url, caller_count))?;
        let workload =
            format!("A resignation among {CANDIDATE_COUNT} candidates, beside {caller_count} callers");
        Ok(Cost { workload, measured })
    };
    [0, CONCURRENCY].into_iter().map(measure).collect()
}

/// Each candidate has a client of its own, and the clients share `caller_count` busy callers of other locks.
async fn measure_hand_overs(url: &str, caller_count: usize) -> Result<String> {
    let name = format!("election:{caller_count}");
    let (sender, mut terms) = unbounded_channel();
    let mut tasks = JoinSet::<Result<(), LockError>>::new();
    for index in 0..CANDIDATE_COUNT {
        let (client, sender) = (Client::connect(url).await?, sender.clone());
        for caller in (index..caller_count).step_by(CANDIDATE_COUNT) {
            let calls =
                stream::repeat(client.lock(format!("caller:{caller}"))).then(|request| request.run(async {}));
            tasks.spawn(calls.try_collect());
        }
        let election = client.create_election(&name);
        tasks.spawn(async move {
            let lead = |token| {
                let _ = sender.send((election.clone(), token, Instant::now()));
                pending::<()>()
            };
            loop {
                election.run_as_leader(lead).await?;
            }
        });
    }

    let mut leader_watch = Client::connect(url).await?.create_election(&name).watch_leader();
    let (mut leader, ..) = terms.recv().await.context("no candidate was elected")?;
    let (mut term_delays, mut observer_delays) = (Vec::new(), Vec::new());
    for _ in 0..HAND_OVER_COUNT {
        tokio::time::sleep(TERM_DURATION).await;
        let start = Instant::now();
        let (successor, token, elected_at) =
            tokio::join!(leader.resign(), terms.recv()).1.context("no successor was elected")?;
        while leader_watch.wait_for_change().await?.is_none_or(|leader| leader.token != token) {}
        observer_delays.push(start.elapsed().as_secs_f32());
        term_delays.push((elected_at - start).as_secs_f32());
        leader = successor;
    }
    if let Some(Some(outcome)) = tasks.join_next().now_or_never() {
        bail!("a caller or a candidate ended with {outcome:?}");
    }
    Ok(format!(
        "the next leader runs after {}; an observer has it after {}",
        format_quantiles(&mut term_delays),
        format_quantiles(&mut observer_delays)
    ))
}

fn format_quantiles(seconds: &mut [f32]) -> String {
    let [median, maximum] = [0.5, 1.0].map(|fraction| {
        format_micros(compute_quantile(seconds, fraction).unwrap_or_default() * MICROS_PER_SECOND)
    });
    format!("{median} (at most {maximum})")
}
