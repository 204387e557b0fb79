//! Mutual exclusion and availability through server faults, with default client settings.
//!
//! Tests that block on the test kit use a multi-threaded runtime, so that spawned bodies keep running.

mod capacity;
mod eviction;
mod failover;
mod loss_detection;
mod moved_endpoint;
mod overhead;
mod partition;
mod replicas;
mod restart;
mod restricted_access;
mod workload;

use lock_testkit::wait_until_blocking;

use crate::harness::*;

/// A lease that a test can wait for, and that a loaded machine can renew during a fault.
const MEDIUM_LEASE: Duration = Duration::from_secs(3);
/// Part of the cause of `Unavailable` while the server may have lost locks.
const RECOVERY_PERIOD: &str = "recovery period";

/// Makes a single attempt, whose recovery period would be the maximum, 30 s.
async fn try_lock_once(client: &Client, name: &str) -> Result<(), LockError> {
    client.lock(name).lease(LONG_LEASE).wait(Duration::ZERO).run(async {}).await
}

/// Repeats single attempts until one is `Unavailable` with `cause`.
async fn wait_until_unavailable(client: &Client, name: &str, cause: &str) {
    wait_until(&format!("an attempt fails with {cause:?}"), async || {
        let outcome = try_lock_once(client, name).await;
        matches!(outcome, Err(error @ LockError::Unavailable { .. }) if error.to_string().contains(cause))
    })
    .await;
}

/// Repeats single attempts until one is granted, and asserts that none fails for a recovery period.
async fn assert_no_recovery_period(client: &Client, name: &str) {
    wait_until("an attempt is granted", async || {
        let outcome = try_lock_once(client, name).await;
        outcome.inspect_err(|error| assert!(!error.to_string().contains(RECOVERY_PERIOD), "{error}")).is_ok()
    })
    .await;
}

/// Asserts that `name` is granted again, but not within the request's lease of `fault_time`.
async fn assert_recovery_period(client: &Client, name: &str, fault_time: Instant) {
    let request = client.lock(name).lease(MEDIUM_LEASE).wait(LONG_WAIT_TIMEOUT);
    let elapsed = request.run(async { fault_time.elapsed() }).await.unwrap();
    assert!(elapsed >= MEDIUM_LEASE, "granted {elapsed:?} after the fault, with lease={MEDIUM_LEASE:?}");

    let error = try_lock_once(client, name).await.expect_err("a longer lease has a longer recovery period");
    assert_matches!(error, LockError::Unavailable { .. });
    assert_error_contains(&error, RECOVERY_PERIOD);
}

/// Blocks the thread, so that the calling body cannot be stopped, until the server's only client has
/// noticed a disconnect. Before that, it cannot tell a loss from a release whose reply was lost.
fn block_until_client_reconnects(server: &Server) {
    wait_until_blocking("the client reconnects", || {
        server.query::<String>(&["CLIENT", "LIST"]).contains("user=default")
    });
}

fn has_key(server: &Server, key: &str) -> bool {
    server.query(&["EXISTS", key])
}

fn get_info_number(server: &Server, field: &str) -> u64 {
    server.get_info_field(field).unwrap().parse().unwrap()
}

/// Waits until every replica has acknowledged a write, so that a new client finds them all in sync.
async fn wait_until_replicas_acknowledge(primary: &Server, replica_count: usize) {
    let mut connection = primary.open_connection().unwrap();
    wait_until("the replicas acknowledge a write", async || {
        let mut pipeline = redis::pipe();
        pipeline.set("unused", "").ignore().cmd("WAIT").arg(replica_count).arg(100);
        pipeline.query::<(usize,)>(&mut connection).unwrap().0 == replica_count
    })
    .await;
}
