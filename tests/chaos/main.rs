//! Worker processes take locks of every kind while faults are injected into the workers, the network
//! and Redis. They record their calls in a journal outside Redis, which the checker then verifies.
//!
//! The run is brief unless `CHAOS_HOLDS` and `CHAOS_FAULTS` are set: see `scripts/chaos`.

mod checker;
mod deployment;
mod fault;
mod history;
mod journal;
mod report;
mod run;
mod server_faults;
mod worker;
mod worker_pool;
mod workload;

use std::env;
use std::sync::Mutex;

use libtest_mimic::{Arguments, Failed, Trial};

use checker::Violation;
use deployment::Topology;
use report::Report;
use run::Settings;
use worker::Locking;

const DEFAULT_SEED: u64 = 1;
const DEFAULT_HOLD_COUNT: u64 = 10_000;

/// The reports of the finished runs, which become the columns of the printed tables.
static REPORTS: Mutex<Vec<Report>> = Mutex::new(Vec::new());

fn main() {
    if let Ok(config) = env::var(worker::CONFIG_VARIABLE) {
        return worker::run_worker(&config);
    }
    let mut trials = Vec::from(Topology::ALL.map(|topology| {
        Trial::test(format!("maintains_exclusion::{}", topology.get_id()), move || check_exclusion(topology))
    }));
    trials.push(Trial::test("checker::detects_release_before_the_body", check_early_release_is_detected));
    trials.extend(checker::tests::list_trials());
    let mut arguments = Arguments::from_args();
    // A run mostly waits for timeouts, so the deployments run concurrently.
    arguments.test_threads.get_or_insert(Topology::ALL.len());
    let conclusion = libtest_mimic::run(&arguments, trials);

    let mut reports = REPORTS.lock().unwrap();
    if !reports.is_empty() {
        reports.sort_by_key(|report| report.topology);
        println!("{}", report::format_tables(&reports));
    }
    conclusion.exit();
}

fn check_exclusion(topology: Topology) -> Result<(), Failed> {
    let divide_total = |total: u64| total.div_ceil(Topology::ALL.len() as u64);
    let report = run::run_deployment(&Settings {
        topology,
        locking: Locking::Correct,
        seed: read_setting("CHAOS_SEED", DEFAULT_SEED),
        min_hold_count: divide_total(read_setting("CHAOS_HOLDS", DEFAULT_HOLD_COUNT)),
        min_fault_count: divide_total(read_setting("CHAOS_FAULTS", 0)),
    });
    let result = if report.findings.violations.is_empty() {
        report.remove_journal();
        Ok(())
    } else {
        Err(report.format_violations().into())
    };
    REPORTS.lock().unwrap().push(report);
    result
}

/// Faults are injected here too, to show that the exemptions do not hide a real bug.
fn check_early_release_is_detected() -> Result<(), Failed> {
    let report = run::run_deployment(&Settings {
        topology: Topology::Standalone,
        locking: Locking::ReleaseBeforeBody,
        seed: DEFAULT_SEED,
        min_hold_count: 0,
        min_fault_count: 0,
    });
    report.remove_journal();
    assert_ne!(report.findings.count_violations(Violation::Overlap), 0, "the checker found no overlap");
    Ok(())
}

fn read_setting(variable: &str, default: u64) -> u64 {
    env::var(variable).map_or(default, |text| {
        text.parse().unwrap_or_else(|_| panic!("{variable} must be an unsigned integer, got {text:?}"))
    })
}
