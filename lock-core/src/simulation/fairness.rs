//! Fairness between processes with equal demand. The checker's other properties apply to these runs too.

use std::sync::Arc;
use std::time::Duration;

use fastrand::Rng;

use super::checker::{Shares, Statistics};
use super::scenario::{LockConfig, Scenario, SteadyLoad, choose, generate_duration};
use super::world::run_scenario;
use crate::protocol::LockKind::{Permits, Plain, Read, Write};
use crate::protocol::{Key, LockKind};

const SEED_COUNT: u64 = 48;
const MAX_ROUND_TRIP: Duration = from_millis(20);
const MAX_SHARE_RATIO: f64 = 1.5;
const MAX_ATTEMPTS_PER_HOLD: f64 = 4.0;
const MAX_WAITED_ROUNDS: usize = 2;

const fn from_millis(millis: u64) -> Duration {
    Duration::from_millis(millis)
}

fn make_scenario(
    kinds: &'static [LockKind],
    callers_per_process: usize,
    duration: Duration,
    load: SteadyLoad,
) -> Scenario {
    let key = Arc::new(Key::new("", "a".into()).unwrap());
    Scenario {
        is_in_memory: false,
        process_count: load.round_trips.len(),
        callers_per_process,
        calls_per_caller: 1_000_000,
        locks: vec![LockConfig { key, kinds, min_hold: Duration::ZERO, once: Duration::ZERO }],
        lease: Duration::from_secs(10),
        latency: Duration::from_micros(50),
        command_timeout: Duration::from_secs(2),
        duration,
        long_body_percent: 0,
        faults: Vec::new(),
        fault_rate_percent: 0,
        load: Some(load),
    }
}

fn make_load(hold: Duration, round_trips: Vec<Duration>) -> SteadyLoad {
    SteadyLoad { hold, fenced: false, round_trips, has_dead_waiter: false }
}

fn measure_shares(scenario: &Scenario, seed: u64) -> Shares {
    run_scenario(scenario, Rng::with_seed(seed), &mut Statistics::default(), None)
}

fn get_share_ratio(scenario: &Scenario, shares: &Shares) -> f64 {
    let hold_counts =
        (0..scenario.process_count).map(|process| shares.hold_counts.get(&process).copied().unwrap_or(0));
    f64::from(hold_counts.clone().max().unwrap()) / f64::from(hold_counts.min().unwrap())
}

fn get_attempts_per_hold(shares: &Shares) -> f64 {
    f64::from(shares.attempt_count) / f64::from(shares.hold_counts.values().sum::<u32>())
}

/// Returns the most turns that one process had between two turns of another, after every process's first.
fn get_max_waited_rounds(scenario: &Scenario, shares: &Shares) -> usize {
    let count_turns = |turns: &[usize], process| turns.iter().filter(|other| **other == process).count();
    let processes = || 0..scenario.process_count;
    let waits = processes().flat_map(|waiter| shares.turns.split(move |process| *process == waiter).skip(1));
    waits.flat_map(|turns| processes().map(move |process| count_turns(turns, process))).max().unwrap_or(0)
}

#[track_caller]
fn assert_fair(scenario: &Scenario, seed: u64) {
    let shares = measure_shares(scenario, seed);
    let (ratio, attempts, rounds) = (
        get_share_ratio(scenario, &shares),
        get_attempts_per_hold(&shares),
        get_max_waited_rounds(scenario, &shares),
    );
    let context = format!("seed {seed}: {:?} in {scenario:?}", shares.hold_counts);
    assert!(ratio <= MAX_SHARE_RATIO, "fairness: shares differ {ratio:.2}-fold, {context}");
    assert!(attempts <= MAX_ATTEMPTS_PER_HOLD, "fairness: {attempts:.2} attempts per hold, {context}");
    // A process with several permits alternates with others within one slice.
    let is_exclusive = !scenario.locks[0].kinds.iter().any(|kind| kind.is_shared());
    assert!(!is_exclusive || rounds <= MAX_WAITED_ROUNDS, "fairness: a wait of {rounds} rounds, {context}");
}

#[test]
fn shares_are_equal_for_every_seed() {
    let kind_sets: [&[LockKind]; 6] =
        [&[Plain], &[Plain], &[Write], &[Read, Write], &[Permits(1)], &[Permits(3)]];
    for seed in 0..SEED_COUNT {
        let rng = &mut Rng::with_seed(seed);
        let kind_set_index = seed as usize % kind_sets.len();
        let kinds = kind_sets[kind_set_index];
        let hold = from_millis(choose(rng, &[3, 10, 30]));
        let fenced = kind_set_index == 0;
        let caller_count = choose(rng, &[1, 2, 6]);
        let capacity = if let [Permits(limit)] = kinds { *limit } else { 1 };
        let turn_count = rng.u32(4..=6);
        let max_round_trip = match (fenced, caller_count, capacity) {
            // A slice is a share of time, and each token spends a round trip of it.
            (true, 2.., _) if hold < MAX_ROUND_TRIP => hold / 4,
            // A process that cannot rejoin the queue within a round has a lower demand.
            (_, 1, 1) => MAX_ROUND_TRIP.min(hold * turn_count / 3),
            (_, _, 2..) => MAX_ROUND_TRIP.min(hold * turn_count / 6),
            _ => MAX_ROUND_TRIP,
        };
        let generate_round_trip = |_| {
            let limit = choose(rng, &[Duration::ZERO, max_round_trip / 4, max_round_trip]);
            generate_duration(rng, limit)
        };
        let load = SteadyLoad {
            fenced,
            ..make_load(hold, (0..turn_count * capacity).map(generate_round_trip).collect())
        };
        assert_fair(
            &make_scenario(kinds, caller_count, (hold + max_round_trip) * turn_count * 30, load),
            seed,
        );
    }
}

#[test]
fn distant_process_gets_an_equal_share() {
    for (round_trip, caller_count) in [(5, 1), (5, 4), (20, 4)] {
        let round_trips = [0, 0, 0, round_trip].map(from_millis).into();
        let load = make_load(from_millis(10), round_trips);
        assert_fair(&make_scenario(&[Plain], caller_count, Duration::from_secs(3), load), 0);
    }
}

#[test]
fn permits_are_shared_equally_among_20_processes() {
    let load = make_load(from_millis(50), vec![Duration::ZERO; 20]);
    assert_fair(&make_scenario(&[Permits(3)], 2, Duration::from_secs(10), load), 0);
}

#[test]
fn attempts_per_hold_are_bounded_at_40_processes() {
    for hold_ms in [2, 50] {
        let load = make_load(from_millis(hold_ms), vec![Duration::ZERO; 40]);
        assert_fair(&make_scenario(&[Plain], 1, from_millis(hold_ms * 400), load), 0);
    }
}

/// The checker limits how long the lock stays free.
#[test]
fn dead_waiter_delays_the_others_by_one_reservation() {
    for kinds in [&[Plain][..], &[Read, Write], &[Permits(1)]] {
        let load =
            SteadyLoad { has_dead_waiter: true, ..make_load(from_millis(10), vec![Duration::ZERO; 4]) };
        let shares = measure_shares(&make_scenario(kinds, 1, Duration::from_secs(2), load), 0);
        assert!(
            shares.hold_counts[&0] * 3 < shares.hold_counts[&1] * 2,
            "process 0 has not crashed: {shares:?}"
        );
    }
}
