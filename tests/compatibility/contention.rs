//! Two processes of each version lock one name continuously, and the journal of their bodies is checked.

use std::time::Duration;

use futures_util::future::join_all;
use lock_testkit::{Server, wait_until};

use crate::process::{Process, Version, make_unique_name};
use crate::worker::{COUNTER_KEY, Event, JOURNAL_KEY, Kind, Operation};

/// The version and caller count of each process. Several callers use local hand-off, which is the worst case
/// for the other processes.
const WORKERS: [(Version, usize); 4] =
    [(Version::Previous, 4), (Version::Previous, 1), (Version::Current, 4), (Version::Current, 1)];
const MIN_DURATION: Duration = Duration::from_secs(1);
/// The measurement lasts until every process has had this many holds.
const MIN_HOLD_COUNT: usize = 10;
/// Of all holds, for each version.
const MIN_SHARE: f64 = 0.05;

pub async fn no_lost_updates_and_no_starvation(url: &str, kinds: (Kind, Kind)) {
    let (store, name) = (Server::start(), make_unique_name());
    let mut processes =
        join_all(WORKERS.map(|(version, _)| Process::start(version, url, &name, version.select_kind(kinds))))
            .await;
    for (worker_index, (process, (_, caller_count))) in processes.iter_mut().zip(WORKERS).enumerate() {
        let operation =
            Operation::StartCallers { worker_index, caller_count, store_url: store.get_direct_url() };
        process.run_operation(operation, "started").await;
    }

    let hold_counts = measure_hold_counts(&store).await;
    join_all(processes.iter_mut().map(|process| process.run_operation(Operation::StopCallers, "stopped")))
        .await;

    let journal = read_journal(&store, 0);
    assert_exclusion(&journal);
    assert_no_lost_update(&journal, store.query::<Option<usize>>(&["GET", COUNTER_KEY]).unwrap_or(0));
    assert_tokens_increase(&journal);
    assert_shares(hold_counts);
}

fn read_journal(store: &Server, start_index: usize) -> Vec<Event> {
    let entries: Vec<String> = store.query(&["LRANGE", JOURNAL_KEY, &start_index.to_string(), "-1"]);
    entries.iter().map(|entry| serde_json::from_str(entry).unwrap()).collect()
}

/// Returns each worker's number of holds during a period in which all of them compete.
async fn measure_hold_counts(store: &Server) -> [usize; WORKERS.len()] {
    let mut next_index: usize = store.query(&["LLEN", JOURNAL_KEY]);
    let mut hold_counts = [0; WORKERS.len()];
    tokio::time::sleep(MIN_DURATION).await;
    wait_until("every process has had MIN_HOLD_COUNT holds", async || {
        for event in read_journal(store, next_index) {
            next_index += 1;
            if let Event::Enter { worker_index, .. } = event {
                hold_counts[worker_index] += 1;
            }
        }
        hold_counts.iter().all(|&hold_count| hold_count >= MIN_HOLD_COUNT)
    })
    .await;
    hold_counts
}

fn assert_exclusion(journal: &[Event]) {
    let mut held_kinds = Vec::new();
    for (index, event) in journal.iter().enumerate() {
        match *event {
            Event::Enter { kind, .. } => held_kinds.push(kind),
            Event::Exit { kind } => {
                held_kinds.swap_remove(held_kinds.iter().position(|&held_kind| held_kind == kind).unwrap());
            }
        }
        let is_allowed = held_kinds.iter().all(|kind| held_kinds.len() <= kind.get_max_holder_count());
        assert!(is_allowed, "conflicting holders at journal index {index}: {held_kinds:?}");
    }
}

fn assert_no_lost_update(journal: &[Event], counter: usize) {
    let is_increment =
        |event: &&Event| matches!(event, Event::Exit { kind } if kind.get_max_holder_count() == 1);
    assert_eq!(counter, journal.iter().filter(is_increment).count(), "updates were lost");
}

fn assert_tokens_increase(journal: &[Event]) {
    let mut last_token = None;
    for event in journal {
        if let Event::Enter { kind: Kind::Fenced, token, .. } = *event {
            assert!(token > last_token, "token {token:?} follows {last_token:?}");
            last_token = token;
        }
    }
}

fn assert_shares(hold_counts: [usize; WORKERS.len()]) {
    let is_previous = |index: &usize| WORKERS[*index].0 == Version::Previous;
    let previous_count: usize = (0..WORKERS.len()).filter(is_previous).map(|index| hold_counts[index]).sum();
    let previous_share = previous_count as f64 / hold_counts.iter().sum::<usize>() as f64;
    print!("holds {hold_counts:?}, {:.0}% by 0.1.0 ... ", 100.0 * previous_share);
    assert!(
        (MIN_SHARE..=1.0 - MIN_SHARE).contains(&previous_share),
        "the share of a version is below {MIN_SHARE}: previous_share={previous_share}"
    );
}
