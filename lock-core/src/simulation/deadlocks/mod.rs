//! Checks deadlock detection for false and for missing reports. Detection spans the call layer and the
//! driver, so this runs whole clients, on tokio's paused clock and with a simulated [`backend`].

mod backend;
mod oracle;

use std::panic::{AssertUnwindSafe, catch_unwind};
use std::pin::pin;
use std::sync::{Arc, Mutex};
use std::time::Duration;

use fastrand::Rng;
use futures_util::FutureExt;
use futures_util::future::{BoxFuture, join_all};
use tokio::time::{sleep, timeout};

use self::backend::{Link, SharedServer};
use self::oracle::{Claim, Oracle, Statistics};
use super::scenario::{choose, generate_duration, is_chosen};
use super::{SEEDS_VARIABLE, read_seeds};
use crate::protocol::LockKind;
use crate::runtime::sleep_until;
use crate::time::Timestamp;
use crate::{Client, LockError};

const DEFAULT_SEED_COUNT: u64 = 150;
const CALLS_PER_TASK: usize = 4;
const MAX_NESTING_DEPTH: usize = 3;
/// Long enough for a wait to get a record, and often to end while its cycle is being confirmed.
const MAX_FINITE_WAIT: Duration = Duration::from_secs(3);
/// A run that takes longer has a deadlock that was not resolved.
const RUN_TIMEOUT: Duration = Duration::from_secs(1800);
/// A multiple of the grids that timers are rounded to. Runs start on it, so that a seed replays.
const TIMER_GRID_PERIOD: Duration = Duration::from_secs(10);
const MAX_CRASH_TIME: Duration = Duration::from_secs(15);
/// The kinds in which one lock is requested.
const LOCK_TYPES: [&[LockKind]; 5] = {
    use LockKind::{Fair, Permits, Plain, Read, Write};
    [&[Plain], &[Plain], &[Fair], &[Read, Read, Write], &[Permits(2)]]
};

#[derive(Debug)]
struct Scenario {
    locks: Vec<&'static [LockKind]>,
    finite_wait_percent: u8,
    /// The percentage of commands and of replies that are delayed, and of those that are dropped.
    fault_percent: u8,
    has_crashes: bool,
    oracle: Mutex<Oracle>,
}

/// One task of one client, which makes nested calls on locks in a random order.
struct Caller {
    client: Client,
    index: usize,
    rng: Rng,
    scenario: Arc<Scenario>,
}

impl Caller {
    async fn run_calls(mut self) {
        for _ in 0..CALLS_PER_TASK {
            let mut lock_indexes = Vec::from_iter(0..self.scenario.locks.len());
            self.rng.shuffle(&mut lock_indexes);
            lock_indexes.truncate(self.rng.usize(1..=MAX_NESTING_DEPTH));
            self.run_nested_calls(&lock_indexes).await;
        }
    }

    fn run_nested_calls<'a>(&'a mut self, lock_indexes: &'a [usize]) -> BoxFuture<'a, ()> {
        async move {
            let max_work_duration = choose(&mut self.rng, &[50, 1000, 1000, 6000]);
            sleep(generate_duration(&mut self.rng, Duration::from_millis(max_work_duration))).await;
            let Some((&lock_index, inner_indexes)) = lock_indexes.split_first() else { return };

            let (scenario, index) = (self.scenario.clone(), self.index);
            let kind = choose(&mut self.rng, scenario.locks[lock_index]);
            let request = self.client.lock(lock_index);
            let request = match kind {
                LockKind::Plain => request,
                LockKind::Fair => request.fair(),
                LockKind::Read => request.read(),
                LockKind::Write => request.write(),
                LockKind::Permits(limit) => request.permits(limit),
            };
            let request = match is_chosen(&mut self.rng, scenario.finite_wait_percent) {
                true => request.wait(generate_duration(&mut self.rng, MAX_FINITE_WAIT)),
                false => request.wait_forever(),
            };

            let get_oracle = || scenario.oracle.lock().unwrap();
            let claim = Claim { lock_index, kind };
            get_oracle().start_wait(index, claim);
            let _on_exit = scopeguard::guard((), |()| get_oracle().end_call(index, claim));
            let body = async {
                get_oracle().start_hold(index, claim);
                let _on_exit = scopeguard::guard((), |()| get_oracle().end_call(index, claim));
                self.run_nested_calls(inner_indexes).await;
            };
            if let Err(LockError::Busy { deadlock: Some(deadlock), .. }) = request.run(body).await {
                let verdict = get_oracle().check_report(index);
                verdict.unwrap_or_else(|violation| panic!("{violation}: {deadlock}"));
            }
        }
        .boxed()
    }
}

async fn run_seed(seed: u64) -> Statistics {
    sleep_until((Timestamp::tokio_now() + TIMER_GRID_PERIOD).floor(TIMER_GRID_PERIOD)).await;
    let mut rng = Rng::with_seed(seed);
    fastrand::seed(seed);
    let (finite_wait_percent, fault_percent) = (choose(&mut rng, &[0, 50]), choose(&mut rng, &[0, 0, 3, 15]));
    let has_crashes = is_chosen(&mut rng, 30);
    let scenario = Arc::new(Scenario {
        locks: (0..rng.usize(2..=4)).map(|_| choose(&mut rng, &LOCK_TYPES)).collect(),
        finite_wait_percent,
        fault_percent,
        has_crashes,
        oracle: Mutex::new(Oracle::new(finite_wait_percent == 0 && fault_percent == 0 && !has_crashes)),
    });
    let server = SharedServer::default();
    let processes: Vec<_> =
        (0..rng.usize(1..=4)).map(|_| run_process(&scenario, &server, rng.fork())).collect();
    let processes = pin!(join_all(processes));
    let is_finished = timeout(RUN_TIMEOUT, processes).await.is_ok();
    assert!(is_finished, "progress: a deadlock was not resolved in {scenario:?}");
    scenario.oracle.lock().unwrap().statistics
}

/// Runs the tasks of one client until they end or the process crashes.
async fn run_process(scenario: &Arc<Scenario>, server: &SharedServer, mut rng: Rng) {
    let link = Arc::new(Link::new(server.clone(), scenario.fault_percent, rng.fork()));
    let client = Client::from_driver(link.create_driver());
    let make_caller = |rng: Rng| {
        let index = scenario.oracle.lock().unwrap().add_task();
        Caller { client: client.clone(), index, rng, scenario: scenario.clone() }
    };
    let callers = join_all((0..rng.usize(1..=3)).map(|_| make_caller(rng.fork()).run_calls()));
    let crashes = scenario.has_crashes && rng.bool();
    let lifetime = if crashes { generate_duration(&mut rng, MAX_CRASH_TIME) } else { 2 * RUN_TIMEOUT };
    if timeout(lifetime, callers).await.is_err() {
        link.disconnect();
    }
}

#[test]
fn deadlock_reports_are_true_and_complete() {
    let seeds = read_seeds(0..DEFAULT_SEED_COUNT);
    let mut total = Statistics::default();
    for seed in seeds.clone() {
        let runtime = tokio::runtime::Builder::new_current_thread().enable_time().start_paused(true).build();
        match catch_unwind(AssertUnwindSafe(|| runtime.unwrap().block_on(run_seed(seed)))) {
            Ok(statistics) => total.add(statistics),
            Err(_) => panic!(
                "seed {seed} failed. Replay: {SEEDS_VARIABLE}={seed} cargo test -p lock-core --lib deadlock_reports"
            ),
        }
    }
    println!("seeds {seeds:?}: {total:#?}");
    if seeds == (0..DEFAULT_SEED_COUNT) {
        assert!(total.reports > 0 && total.long_waits_without_deadlock > 0, "{total:?}");
    }
}
