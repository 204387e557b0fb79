//! A deterministic simulation of several clients and a server. `docs/simulation.md` describes it.
//!
//! One seed decides the [`scenario`], and the [`scheduler`] runs it in virtual time. Each [`process`]
//! drives a real state machine for its [`caller`]s, and reaches the [`server`] through the
//! [`network`]. The [`checker`] panics at the first violation.

mod caller;
mod checker;
mod clock;
mod deadlocks;
mod fairness;
mod network;
mod process;
mod regressions;
mod scenario;
mod scheduler;
mod server;
mod world;

use std::ops::Range;
use std::panic::{AssertUnwindSafe, catch_unwind};

use self::checker::Statistics;
use self::world::run_seed;

/// Holds one seed, whose trace is then printed, or a range such as `0..100000`.
const SEEDS_VARIABLE: &str = "LOCK_SIMULATION_SEEDS";
const DEFAULT_SEEDS: Range<u64> = 0..6000;

fn read_seeds(default_seeds: Range<u64>) -> Range<u64> {
    let Ok(text) = std::env::var(SEEDS_VARIABLE) else { return default_seeds };
    let parse_seed = |seed: &str| -> u64 {
        seed.parse().unwrap_or_else(|_| panic!("{SEEDS_VARIABLE} must be like `7` or `0..100`, got `{text}`"))
    };
    let seeds = match text.split_once("..") {
        Some((start, end)) => parse_seed(start)..parse_seed(end),
        None => parse_seed(&text)..parse_seed(&text) + 1,
    };
    assert!(!seeds.is_empty(), "{SEEDS_VARIABLE} is the empty range `{text}`");
    seeds
}

fn record_trace(seed: u64) -> Vec<String> {
    let mut trace = Vec::new();
    run_seed(seed, &mut Statistics::default(), Some(&mut |line| trace.push(line)));
    trace
}

#[test]
fn guarantees_hold_for_every_seed() {
    let seeds = read_seeds(DEFAULT_SEEDS);
    let is_traced = seeds.end - seeds.start == 1;
    let mut statistics = Statistics::default();
    for seed in seeds.clone() {
        let mut print_line = |line| println!("{line}");
        let trace = is_traced.then_some(&mut print_line as &mut dyn FnMut(String));
        if catch_unwind(AssertUnwindSafe(|| run_seed(seed, &mut statistics, trace))).is_err() {
            panic!(
                "seed {seed} failed. Replay: {SEEDS_VARIABLE}={seed} cargo test -p lock-core --lib every_seed"
            );
        }
    }
    println!("seeds {seeds:?}: {statistics:#?}");
    if seeds == DEFAULT_SEEDS {
        statistics.assert_all_nonzero();
    }
}

#[test]
fn seed_determines_the_trace() {
    for seed in 0..20 {
        assert!(record_trace(seed) == record_trace(seed), "two runs of seed {seed} differ");
    }
    assert!(record_trace(0) != record_trace(1), "seeds 0 and 1 have the same trace");
}
