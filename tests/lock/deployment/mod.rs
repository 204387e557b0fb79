//! Topologies, connection settings and server states.

mod access;
mod check;
mod cluster;
mod credentials;
mod idle_connections;
mod replicas;
mod sentinel;
mod server_states;
mod settings;
mod tls;
mod urls;

use crate::harness::*;

/// Asserts that a holder and a waiter of every kind are unaffected by `inject_fault`.
async fn assert_holders_and_waiters_survive(
    deployment: &dyn Deployment,
    inject_fault: impl AsyncFnOnce(&[Fixture]),
) {
    let fixtures = Fixture::for_all_kinds(deployment).await;
    let lease = 24 * SHORT_LEASE;
    let holders =
        join_all(fixtures.iter().map(|fixture| RunningCall::start(fixture.make_request().lease(lease))))
            .await;
    let waiters = fixtures.iter().map(|fixture| {
        fixture.spawn_waiter(&fixture.other_client, fixture.make_conflicting_request().wait_forever())
    });
    let waiters = join_all(waiters).await;

    inject_fault(&fixtures).await;
    join_all(holders.iter().map(|running| wait_until_renewed(&running.hold))).await;

    assert!(waiters.iter().all(|waiter| !waiter.is_finished()));
    for (running, waiter) in holders.into_iter().zip(waiters) {
        running.finish().await.unwrap();
        await_with_timeout("the waiter", waiter).await.unwrap().unwrap();
    }
    join_all(fixtures.iter().map(Fixture::assert_woken_by_release)).await;
    join_all(fixtures.iter().map(Fixture::assert_no_leaks)).await;
}
