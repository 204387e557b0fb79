//! One run on one deployment.

use std::path::Path;
use std::sync::{Mutex, MutexGuard};
use std::thread;
use std::time::{Duration, Instant};

use fastrand::Rng;
use lock_testkit::wait_until_blocking;

use crate::checker::{self, Violation, fencing};
use crate::deployment::{Servers, Topology};
use crate::fault::{Fault, FaultInjector, WorkerFault, make_schedule, select_faults};
use crate::history::History;
use crate::journal::{Event, Interval, Journal, JournalReader, read_clock};
use crate::report::Report;
use crate::server_faults::ServerFaultInjector;
use crate::worker::Locking;
use crate::worker_pool::{PERSISTENT_WORKER, WorkerLauncher, WorkerPool};

/// After each fault, every worker must get this many grants from the targeted primary.
const RECOVERY_HOLD_COUNT: u64 = 10;
const WORKER_FAULT_PERCENT: u64 = 40;
const MAX_STALE_WRITE_ATTEMPTS: usize = 100;
/// The time allowed for the leases and queue entries of killed workers to expire.
const CLEANUP_TIMEOUT: Duration = Duration::from_secs(10);
const POLL_INTERVAL: Duration = Duration::from_millis(50);

/// A run ends once it has reached both counts, and has injected every kind of fault.
pub struct Settings {
    pub topology: Topology,
    pub locking: Locking,
    pub seed: u64,
    pub min_hold_count: u64,
    pub min_fault_count: u64,
}

pub fn run_deployment(settings: &Settings) -> Report {
    let Settings { topology, locking, seed, min_hold_count, min_fault_count } = *settings;
    let start = Instant::now();
    let file_name = format!("chaos-{}-{}.jsonl", topology.get_id(), read_clock());
    let journal_path = Path::new(env!("CARGO_TARGET_TMPDIR")).join(file_name);
    let journal = &Journal::open(&journal_path);
    let servers = &Servers::start(topology);
    // Each deployment gets its own sequence, so that a brief run covers more variants of each fault.
    let topology_index = Topology::ALL.iter().position(|other| *other == topology).unwrap_or(0);
    let mut rng = Rng::with_seed(Rng::with_seed(seed).u64(..) ^ topology_index as u64);
    let launcher = &WorkerLauncher {
        servers,
        journal,
        journal_path: journal_path.clone(),
        locking,
        seed: rng.u64(..),
        next_id: PERSISTENT_WORKER.into(),
    };
    let mut pool = WorkerPool::start(launcher);
    let mut injector = ServerFaultInjector { servers, journal, launcher };
    let scheduler = Scheduler {
        min_hold_count,
        journal,
        journal_path: &journal_path,
        reader: Mutex::new(JournalReader::open(&journal_path)),
        history: Mutex::default(),
    };
    scheduler.wait_for_grants("the start");

    // The two series run concurrently, so that faults also coincide.
    let worker_fault_count = min_fault_count * WORKER_FAULT_PERCENT / 100;
    let (worker_rng, server_rng) = (rng.fork(), rng.fork());
    thread::scope(|scope| {
        scope.spawn(|| scheduler.inject_faults(&mut pool, worker_fault_count, worker_rng));
        scheduler.inject_faults(&mut injector, min_fault_count - worker_fault_count, server_rng);
    });
    scheduler.wait_for_hold_count(min_hold_count);
    if let Locking::Correct = locking {
        scheduler.provoke_stale_write(&mut pool, &mut rng);
    }

    let mut leaks = pool.stop_workers();
    leaks.extend(wait_for_cleanup(servers));
    let history = scheduler.read_history();
    let truncated_count = scheduler.reader.lock().unwrap().truncated_line_count;
    assert!(truncated_count <= history.kill_times.len(), "the journal has {truncated_count} invalid lines");
    let mut findings = checker::check_history(&history);
    for leak in leaks {
        findings.add_violation(Violation::Leak, leak);
    }
    Report { topology, seed, duration: start.elapsed(), journal_path: journal_path.clone(), findings }
}

/// Returns the keys and subscriptions that remain after `CLEANUP_TIMEOUT`.
fn wait_for_cleanup(servers: &Servers) -> Vec<String> {
    let deadline = Instant::now() + CLEANUP_TIMEOUT;
    loop {
        let leaks = servers.list_leaks();
        if leaks.is_empty() || Instant::now() > deadline {
            return leaks;
        }
        thread::sleep(POLL_INTERVAL);
    }
}

/// Paces faults by the progress that the journal shows.
struct Scheduler<'a> {
    min_hold_count: u64,
    journal: &'a Journal,
    journal_path: &'a Path,
    reader: Mutex<JournalReader>,
    history: Mutex<History>,
}

impl Scheduler<'_> {
    /// Distributes at least `min_count` faults evenly over `min_hold_count` holds.
    fn inject_faults(&self, injector: &mut impl FaultInjector, min_count: u64, mut rng: Rng) {
        let schedule = make_schedule(&select_faults(injector.list_faults()), min_count as usize, &mut rng);
        for (index, &fault) in schedule.iter().enumerate() {
            self.wait_for_hold_count(self.min_hold_count * index as u64 / schedule.len() as u64);
            self.inject_fault(injector, fault, rng.fork());
        }
    }

    /// A pause tests fencing only if another holder of the same name writes during it.
    fn provoke_stale_write(&self, pool: &mut WorkerPool, rng: &mut Rng) {
        for _ in 0..MAX_STALE_WRITE_ATTEMPTS {
            if fencing::replay_writes(&self.read_history()).count_late_writes() > 0 {
                return;
            }
            self.inject_fault(pool, WorkerFault::PauseHolder, rng.fork());
        }
        panic!("no stale write reached the store in {MAX_STALE_WRITE_ATTEMPTS} pauses");
    }

    /// `rng` is used for this fault only, so that a retry does not change later faults.
    fn inject_fault<I: FaultInjector>(&self, injector: &mut I, fault: I::Fault, mut rng: Rng) {
        injector.wait_until_ready(fault);
        let kind: Fault = fault.into();
        let name = kind.get_name();
        let start = read_clock();
        self.journal.record_step(&name);
        wait_until_blocking(&format!("a request triggers {name}"), || injector.inject_fault(fault, &mut rng));
        self.wait_for_grants(&name);
        self.journal.record_event(&Event::FaultEnded(kind, Interval { start, end: read_clock() }));
    }

    /// Waits until the worker on each host has had `RECOVERY_HOLD_COUNT` more grants.
    fn wait_for_grants(&self, cause: &str) {
        let initial_counts = self.read_history().target_hold_counts;
        for (host, initial_count) in initial_counts.into_iter().enumerate() {
            let path = self.journal_path.display();
            wait_until_blocking(&format!("host {host} gets grants after {cause} (journal: {path})"), || {
                self.read_history().target_hold_counts[host] >= initial_count + RECOVERY_HOLD_COUNT
            });
        }
    }

    fn wait_for_hold_count(&self, expected_count: u64) {
        while self.read_history().hold_count < expected_count {
            self.wait_for_grants("the previous fault");
        }
    }

    /// Returns the history, updated to the end of the journal.
    fn read_history(&self) -> MutexGuard<'_, History> {
        let mut history = self.history.lock().unwrap();
        let mut reader = self.reader.lock().unwrap();
        while let Some(event) = reader.read_event() {
            history.add_event(event);
        }
        history
    }
}
