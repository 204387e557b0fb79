//! A worker process: many callers on one client, which record every call in the journal.
//!
//! Commands arrive on stdin. After `block`, the next fenced body on a hot name prints `blocked` and
//! waits for `unblock` before its write to the store, so that a signal is certain to hit a holder.
//! When stdin closes, the worker finishes its calls and prints its client's `Activity`.

use std::path::PathBuf;
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering::SeqCst};
use std::sync::{Arc, Barrier};
use std::thread;
use std::time::{Duration, Instant};

use fastrand::Rng;
use futures_util::FutureExt;
use lock_core::{Activity, Client, Hold, LockError};
use lock_testkit::{ClientHost, TEST_TIMEOUT};
use serde::{Deserialize, Serialize};
use tokio::runtime::Handle;
use tokio::sync::oneshot;
use tokio::task::JoinSet;
use tokio::time::{sleep, timeout};

use crate::journal::{BodyExit, CallId, CallStart, Event, Journal, Micros, Outcome};
use crate::journal::{StoreWrite, WorkerId, read_clock, to_micros};
use crate::workload::{CallPlan, CallStyle, LEASE, NamePool, ONCE_PERIOD, STEP_INTERVAL};

/// The environment variable that makes the test binary a worker. It holds a [`WorkerConfig`].
pub const CONFIG_VARIABLE: &str = "CHAOS_WORKER";
pub const BLOCK_COMMAND: &str = "block";
pub const BLOCKED_REPLY: &str = "blocked";
pub const UNBLOCK_COMMAND: &str = "unblock";

const SHORT_CALLER_COUNT: usize = 16;
const LONG_CALLER_COUNT: usize = 8;
/// All callers of all workers start a burst of calls at each multiple of this interval. That creates
/// contention without saturating the CPU, which would pause processes without a record.
const BURST_INTERVAL: Micros =
    to_micros(Duration::from_millis(if cfg!(debug_assertions) { 500 } else { 70 }));
const UNLIMITED_WAIT: Duration = Duration::from_hours(24);
const MEMORY_SAMPLE_INTERVAL: Duration = Duration::from_millis(250);

#[derive(Serialize, Deserialize)]
pub struct WorkerConfig {
    pub id: WorkerId,
    pub seed: u64,
    pub url: String,
    pub sentinel_password: String,
    pub journal_path: PathBuf,
    pub locking: Locking,
}

#[derive(Clone, Copy, Serialize, Deserialize)]
pub enum Locking {
    Correct,
    /// A deliberate bug, which the checker must detect.
    ReleaseBeforeBody,
}

struct Worker {
    config: WorkerConfig,
    client: Client,
    journal: Journal,
    call_count: AtomicU64,
    is_block_requested: AtomicBool,
    unblock_barrier: Barrier,
    is_stopping: AtomicBool,
}

#[tokio::main(worker_threads = 2)]
pub async fn run_worker(config_json: &str) {
    let config: WorkerConfig = serde_json::from_str(config_json).expect("invalid worker configuration");
    let mut rng = Rng::with_seed(config.seed);
    // The password only tells the proxies which host this worker is on.
    let builder =
        Client::builder(&config.url).sentinel_credentials(Some(ClientHost::USER), &config.sentinel_password);
    let worker = Arc::new(Worker {
        // A worker can start during an outage.
        client: builder.connect_lazy().unwrap(),
        journal: Journal::open(&config.journal_path),
        config,
        call_count: AtomicU64::new(0),
        is_block_requested: AtomicBool::new(false),
        unblock_barrier: Barrier::new(2),
        is_stopping: AtomicBool::new(false),
    });
    let mut tasks = JoinSet::new();
    for _ in 0..SHORT_CALLER_COUNT {
        tasks.spawn(worker.clone().run_caller(CallPlan::draw_short_call, rng.fork()));
    }
    for _ in 0..LONG_CALLER_COUNT {
        tasks.spawn(worker.clone().run_caller(CallPlan::draw_long_call, rng.fork()));
    }
    tasks.spawn(worker.clone().run_candidate(rng.fork()));
    tasks.spawn(worker.clone().sample_memory());
    worker.handle_commands();
    tasks.join_all().await;

    let deadline = Instant::now() + TEST_TIMEOUT / 2;
    while worker.client.activity() != Activity::default() && Instant::now() < deadline {
        sleep(STEP_INTERVAL).await;
    }
    println!("{:?}", worker.client.activity());
}

impl Worker {
    fn handle_commands(&self) {
        for command in std::io::stdin().lines().map_while(Result::ok) {
            match command.as_str() {
                BLOCK_COMMAND => self.is_block_requested.store(true, SeqCst),
                UNBLOCK_COMMAND => _ = self.unblock_barrier.wait(),
                _ => panic!("unknown command {command:?}"),
            }
        }
        self.is_stopping.store(true, SeqCst);
    }

    async fn sample_memory(self: Arc<Self>) {
        while !self.is_stopping.load(SeqCst) {
            let stats = memory_stats::memory_stats().expect("cannot measure memory");
            self.journal.record_event(&Event::MemoryMeasured(self.config.id, stats.physical_mem));
            sleep(MEMORY_SAMPLE_INTERVAL).await;
        }
    }

    async fn run_caller(self: Arc<Self>, draw_plan: fn(&mut Rng) -> CallPlan, mut rng: Rng) {
        while !self.is_stopping.load(SeqCst) {
            let ends_burst = rng.bool();
            if self.record_call(&draw_plan(&mut rng)).await != Outcome::Ok || ends_burst {
                sleep(Duration::from_micros(BURST_INTERVAL - read_clock() % BURST_INTERVAL)).await;
            }
        }
    }

    /// Records each term as a call, which ends when the next term starts or the campaign returns.
    async fn run_candidate(self: Arc<Self>, mut rng: Rng) {
        while !self.is_stopping.load(SeqCst) {
            let (plan, campaign_time) = (CallPlan::draw_term(&mut rng), read_clock());
            let election = self.client.create_election(&plan.spec.names[0]).lease(LEASE);
            let (worker, plan, mut term_id) = (&self, &plan, None);
            let lead = |_| {
                let id = self.record_start(plan, campaign_time, UNLIMITED_WAIT);
                if let Some(previous_id) = term_id.replace(id) {
                    self.record_return(previous_id, Outcome::Lost);
                }
                async move {
                    worker.run_body(id, plan, &lock_core::current().expect("the leader has no hold")).await
                }
            };
            let outcome = election.run_as_leader(lead).await.map_or_else(classify_error, |_| Outcome::Ok);
            let id = term_id.unwrap_or_else(|| self.record_start(plan, campaign_time, UNLIMITED_WAIT));
            self.record_return(id, outcome);
        }
    }

    fn record_start(&self, plan: &CallPlan, time: Micros, wait: Duration) -> CallId {
        let id = CallId(self.config.id, self.call_count.fetch_add(1, SeqCst));
        let start = CallStart { time, wait: to_micros(wait), spec: plan.spec.clone() };
        self.journal.record_event(&Event::Called(id, start));
        id
    }

    fn record_return(&self, id: CallId, outcome: Outcome) {
        self.journal.record_event(&Event::Returned(id, read_clock(), outcome));
    }

    async fn record_call(self: &Arc<Self>, plan: &CallPlan) -> Outcome {
        let id = self.record_start(plan, read_clock(), plan.wait);
        let cancel_timeout = plan.cancel_timeout.unwrap_or(Duration::MAX);
        let outcome = match timeout(cancel_timeout, self.run_under_lock(id, plan)).await {
            Ok(Ok(())) if plan.is_failing => Outcome::Failed,
            Ok(Ok(())) => Outcome::Ok,
            Ok(Err(error)) => classify_error(error),
            Err(_) => Outcome::Cancelled,
        };
        self.record_return(id, outcome.clone());
        outcome
    }

    async fn run_under_lock(self: &Arc<Self>, id: CallId, plan: &CallPlan) -> Result<(), LockError> {
        let make_request = || plan.make_request(&self.client);
        let body = async {
            let hold = lock_core::current().expect("the body has no hold");
            self.run_body(id, plan, &hold).await;
        };
        match (self.config.locking, plan.style) {
            (Locking::Correct, _) if plan.spec.has_once => {
                // `Err(None)` is the body's own error.
                let fallible_body = body.map(|()| if plan.is_failing { Err(None) } else { Ok(()) });
                let outcome = make_request().once(ONCE_PERIOD).try_run(fallible_body).await;
                outcome.err().flatten().map_or(Ok(()), Err)
            }
            (Locking::Correct, CallStyle::Run) => make_request().run(body).await,
            (Locking::Correct, CallStyle::Nested) => make_request().try_run(make_request().run(body)).await,
            (Locking::Correct, CallStyle::Guard) => {
                let guard = make_request().acquire().await?;
                guard.run(body).await?;
                guard.release().await
            }
            (Locking::Correct, CallStyle::Blocking) => {
                let (worker, plan, runtime) = (self.clone(), plan.clone(), Handle::current());
                let (sender, receiver) = oneshot::channel();
                thread::spawn(move || sender.send(worker.call_blocking(id, &plan, &runtime)));
                receiver.await.expect("the blocking call panicked")
            }
            (Locking::ReleaseBeforeBody, _) => {
                let guard = make_request().acquire().await?;
                let hold = Hold::clone(&guard);
                guard.release().await?;
                self.run_body(id, plan, &hold).await;
                Ok(())
            }
        }
    }

    /// Nothing stops a blocking body, so it ends itself when its hold reports a loss.
    fn call_blocking(&self, id: CallId, plan: &CallPlan, runtime: &Handle) -> Result<(), LockError> {
        plan.make_request(&self.client).run_blocking(|| {
            let hold = lock_core::current().expect("the body has no hold");
            runtime.block_on(async {
                tokio::select! {
                    biased;
                    _ = hold.lost() => {}
                    () = self.run_body(id, plan, &hold) => {}
                }
            });
        })
    }

    async fn run_body(&self, id: CallId, plan: &CallPlan, hold: &Hold) {
        let mut recorder = BodyRecorder::record_entry(&self.journal, id);
        let deadline = Instant::now() + plan.body_duration;
        loop {
            if plan.spec.is_fenced {
                self.write_to_store(id, plan, hold);
            }
            recorder.end_step();
            match deadline.checked_duration_since(Instant::now()) {
                Some(remaining) => sleep(remaining.min(STEP_INTERVAL)).await,
                None => return,
            }
        }
    }

    fn write_to_store(&self, id: CallId, plan: &CallPlan, hold: &Hold) {
        let token = hold.token().expect("the fenced hold has no token");
        if plan.pool == NamePool::Hot && self.is_block_requested.swap(false, SeqCst) {
            println!("{BLOCKED_REPLY}");
            self.unblock_barrier.wait();
        }
        self.journal.record_event(&Event::Wrote(id, StoreWrite { time: read_clock(), token }));
    }
}

fn classify_error(error: LockError) -> Outcome {
    match error {
        LockError::Busy { .. } => Outcome::Busy,
        LockError::AlreadyDone { .. } => Outcome::AlreadyDone,
        LockError::Unavailable { .. } => Outcome::Unavailable(format_error(error)),
        LockError::Lost { .. } => Outcome::Lost,
        _ => Outcome::UnexpectedError(format_error(error)),
    }
}

/// Formats `error` with its sources.
fn format_error(error: LockError) -> String {
    format!("{:#}", anyhow::Error::new(error))
}

/// Records the entry of a body and, when it is dropped, the exit.
struct BodyRecorder<'a> {
    journal: &'a Journal,
    id: CallId,
    previous_step_end: Option<Micros>,
    last_step_end: Option<Micros>,
}

impl<'a> BodyRecorder<'a> {
    fn record_entry(journal: &'a Journal, id: CallId) -> Self {
        journal.record_event(&Event::Entered(id, read_clock()));
        Self { journal, id, previous_step_end: None, last_step_end: None }
    }

    fn end_step(&mut self) {
        self.previous_step_end = self.last_step_end.replace(read_clock());
    }
}

impl Drop for BodyRecorder<'_> {
    fn drop(&mut self) {
        let time = read_clock();
        let last_step_end = self.last_step_end.unwrap_or(time);
        let exit = BodyExit { previous_step_end: self.previous_step_end, last_step_end, time };
        self.journal.record_event(&Event::Exited(self.id, exit));
    }
}
