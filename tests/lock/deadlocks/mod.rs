//! Deadlock detection, `find_deadlocks`, and the holder and waiter records that they read.

mod cycles;
mod listing;
mod long_waits;
mod processes;
mod records;

use lock_core::Deadlock;
use tokio::sync::Barrier;
use tokio::task::JoinHandle;

use crate::harness::*;

/// The documented limit.
const DETECTION_TIME: Duration = Duration::from_secs(3);

type Call = JoinHandle<Result<(), LockError>>;

/// Spawns a call for each pair of requests. When all hold their first lock, each requests its second.
async fn spawn_nested_calls<const N: usize>(pairs: [(Request, Request); N]) -> [Call; N] {
    let barrier = Arc::new(Barrier::new(N + 1));
    let calls = pairs.map(|(outer, inner)| {
        let barrier = barrier.clone();
        spawn(outer.try_run(async move {
            barrier.wait().await;
            inner.run(async {}).await
        }))
    });
    await_with_timeout("the outer locks to be held", barrier.wait()).await;
    calls
}

/// Returns the calls that acquire two names in opposite orders, one call on each of the fixture's clients.
async fn spawn_opposite_calls(fixture: &Fixture<'_>) -> [Call; 2] {
    let (second_name, conflicting_kind) =
        (format!("{}-second", fixture.name), fixture.kind.get_conflicting_kind());
    let make_pair = |client, outer_name, inner_name| {
        (
            fixture.kind.make_request(client, outer_name),
            conflicting_kind.make_request(client, inner_name).label("inner"),
        )
    };
    let (first, second) = (fixture.name.as_str(), second_name.as_str());
    spawn_nested_calls([
        make_pair(&fixture.client, first, second),
        make_pair(&fixture.other_client, second, first),
    ])
    .await
}

async fn join_calls(calls: impl IntoIterator<Item = Call>) -> Vec<Result<(), LockError>> {
    await_with_timeout("the calls to return", join_all(calls)).await.into_iter().map(Result::unwrap).collect()
}

/// Asserts that one call was aborted in time and that the others succeeded. Returns its error and its cycle.
#[track_caller]
fn assert_one_victim(outcomes: Vec<Result<(), LockError>>) -> (LockError, Deadlock) {
    let errors: Vec<_> = outcomes.into_iter().filter_map(Result::err).collect();
    let [error @ LockError::Busy { deadlock: Some(deadlock), name, waited, .. }] = &errors[..] else {
        panic!("expected exactly one victim, got {errors:?}");
    };
    assert!(*waited < DETECTION_TIME + DEADLINE_TOLERANCE, "{error}");
    assert_eq!(deadlock.waits[0].name, *name);
    assert_error_contains(error, &deadlock.to_string());
    (error.clone(), Deadlock::clone(deadlock))
}

/// Two clients that represent processes, and names that no other test uses.
struct ClientPair {
    clients: [Client; 2],
    prefix: String,
}

impl ClientPair {
    fn make_request(&self, client_index: usize, name: &str) -> Request {
        Kind::Plain.make_request(&self.clients[client_index], &self.format_name(name))
    }

    fn make_keys_request(&self, client_index: usize, names: [&str; 2]) -> Request {
        self.clients[client_index].lock_all(names.map(|name| self.format_name(name))).wait(LONG_WAIT_TIMEOUT)
    }

    fn format_name(&self, name: &str) -> String {
        format!("{}:{name}", self.prefix)
    }
}

/// Runs `test` concurrently with two clients of Redis, with one such client, and in memory.
async fn run_on_each_backend(test: impl AsyncFn(&ClientPair)) {
    let connect = async || connect_client(get_shared_server()).await;
    let (client, memory_client) = (connect().await, Client::memory());
    let client_pairs = [
        [connect().await, connect().await],
        [client.clone(), client],
        [memory_client.clone(), memory_client],
    ];
    join_all(
        client_pairs.map(async |clients| test(&ClientPair { clients, prefix: make_unique_name() }).await),
    )
    .await;
}
