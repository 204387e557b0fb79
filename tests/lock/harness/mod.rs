//! Shared test helpers. Each test module starts with `use crate::harness::*`.
//!
//! No test depends on the machine's speed. To show that a lock was released, a test gives it a
//! lease longer than the test's timeout, and checks that another client acquires it.

mod acl;
mod bodies;
mod candidate;
mod fixture;
mod kind;
mod process;
mod topology;

pub use std::assert_matches;
pub use std::future::pending;
pub use std::sync::Arc;
pub use std::sync::atomic::Ordering::SeqCst;
pub use std::sync::atomic::{AtomicBool, AtomicU32};
pub use std::time::{Duration, Instant};

pub use acl::{REDIS_6_0_COMMAND, SHARDED_COMMANDS, add_credentials, create_acl_user};
pub use bodies::{
    ExclusionChecker, RunningCall, abort_task, cancel_after_polls, must_not_run, run_on_drop,
    wait_until_renewed,
};
pub use candidate::{Candidate, wait_for_leader};
pub use fixture::{Fixture, make_unique_name, run_for_each_kind, run_for_each_kind_in_memory};
pub use futures_util::FutureExt;
pub use futures_util::future::join_all;
pub use kind::Kind;
pub use lock_core::{Client, LockError, LossReason, OnLost, Request};
pub use lock_testkit::{Deployment, Fault, Server, Setup, TEST_TIMEOUT, await_with_timeout, wait_until};
pub use process::{Child, get_child_role, run_in_child_process, send_to_parent};
pub use tokio::time::sleep;
pub use tokio::{join, spawn};
pub use topology::{
    CERTIFICATES, SHARDING_PROXY, Topology, connect_client, get_shared_server, list_proxies, make_builder,
    require_one_replica, setup_without_failover, shorten_recovery_period, start_primary_with_replica,
};

/// A lease longer than any test.
pub const LONG_LEASE: Duration = Duration::from_secs(600);
/// A lease whose expiry a test can wait for.
pub const SHORT_LEASE: Duration = Duration::from_secs(1);
/// A `wait` that only a failing test exhausts. Below the 30 s that a read lock stores at most.
pub const LONG_WAIT_TIMEOUT: Duration = Duration::from_secs(25);
/// How late a deadline may be met on a loaded machine.
pub const DEADLINE_TOLERANCE: Duration = Duration::from_millis(1500);

pub const fn ms(millis: u64) -> Duration {
    Duration::from_millis(millis)
}

pub fn build_runtime() -> tokio::runtime::Runtime {
    tokio::runtime::Builder::new_current_thread().enable_all().build().unwrap()
}

/// Blocks the caller while a future runs on a thread and a runtime of its own.
pub fn run_on_new_runtime<F: Future<Output: Send>>(make_future: impl FnOnce() -> F + Send) -> F::Output {
    std::thread::scope(|scope| scope.spawn(|| build_runtime().block_on(make_future())).join().unwrap())
}

pub async fn measure_duration<F: Future>(future: F) -> (F::Output, Duration) {
    let start = Instant::now();
    (future.await, start.elapsed())
}

/// Asserts that a notification triggers an event, and not a timer, which takes most of a
/// second. `round` returns the latency, and is repeated to tolerate a loaded machine.
pub async fn assert_low_latency(description: &str, mut round: impl AsyncFnMut() -> Duration) {
    for _ in 0..10 {
        if round().await < ms(250) {
            return;
        }
    }
    panic!("{description} exceeded 250 ms in all 10 rounds");
}

/// Returns whether a single attempt by a new owner fails with `Busy`.
pub async fn is_busy(request: Request) -> bool {
    match spawn(request.wait(Duration::ZERO).run(async {})).await.unwrap() {
        Ok(()) => false,
        Err(LockError::Busy { .. }) => true,
        Err(error) => panic!("an attempt failed: {error}"),
    }
}

pub async fn wait_until_idle(client: &Client) {
    wait_until("the client is idle", async || client.activity() == Default::default()).await;
}

pub async fn wait_until_waiter_count(client: &Client, count: usize) {
    wait_until("the callers wait", async || client.activity().waiting == count).await;
}

/// Returns the `Display` and `Debug` output of `error` and each of its sources.
pub fn format_error_chain(error: &(dyn std::error::Error + 'static)) -> String {
    let chain = std::iter::successors(Some(error), |error| error.source());
    chain.map(|error| format!("{error} {error:?}")).collect::<Vec<_>>().join("\n")
}

#[track_caller]
pub fn assert_error_contains(error: &LockError, expected_text: &str) {
    assert!(error.to_string().contains(expected_text), "{expected_text:?} is missing from: {error}");
}
