//! Servers whose `maxmemory-policy` can evict locks.

use super::*;

const POLICY: &str = "volatile-lru";
const MAX_MEMORY: u64 = 64 << 20;
/// The tests fill the server in steps of this size, 1.6% of `MAX_MEMORY`.
const VALUE_SIZE: u64 = 1 << 20;

fn start_evicting_server() -> Server {
    Setup::new().with_config(format!("maxmemory {MAX_MEMORY}\nmaxmemory-policy {POLICY}")).start_standalone()
}

/// Raises the used memory to about 97% of `maxmemory`, with keys that the policy cannot evict.
fn fill_almost_completely(server: &Server) {
    let mut index = 0;
    while get_info_number(server, "used_memory") < MAX_MEMORY * 96 / 100 {
        index += 1;
        // The allocator rounds this up to `VALUE_SIZE`.
        server.run_command(&["SETRANGE", &format!("data-{index}"), &(VALUE_SIZE - 100).to_string(), "x"]);
    }
    assert_eq!(get_info_number(server, "evicted_keys"), 0);
}

/// Evicts every key that has a TTL, and then restores the headroom.
fn evict_all_locks(server: &Server) {
    server.run_command(&["CONFIG", "SET", "maxmemory", "1"]);
    server.run_command(&["CONFIG", "SET", "maxmemory", &MAX_MEMORY.to_string()]);
    assert!(get_info_number(server, "evicted_keys") > 0);
}

#[tokio::test]
async fn a_server_with_headroom_grants_every_kind() {
    let server = start_evicting_server();
    for fixture in Fixture::for_all_kinds(&server).await {
        fixture.make_request().wait(Duration::ZERO).run(async {}).await.unwrap();
    }
}

#[tokio::test]
async fn a_server_that_is_about_to_evict_refuses_new_locks_until_memory_is_freed() {
    let server = start_evicting_server();
    let client = connect_client(&server).await;
    let running = RunningCall::start(client.lock("held").lease(MEDIUM_LEASE)).await;

    fill_almost_completely(&server);
    wait_until_unavailable(&client, "name", POLICY).await;
    assert_error_contains(&try_lock_once(&connect_client(&server).await, "name").await.unwrap_err(), POLICY);
    wait_until_renewed(&running.hold).await;
    running.finish().await.unwrap();

    server.run_command(&["FLUSHALL"]);
    assert_no_recovery_period(&client, "name").await;
}

#[tokio::test]
async fn an_eviction_stops_the_holder_and_starts_a_recovery_period() {
    let server = start_evicting_server();
    let fixture = Fixture::new(&server, Kind::Plain).await;
    let running = RunningCall::start(fixture.make_request()).await;

    let fault_time = Instant::now();
    evict_all_locks(&server);
    assert_error_contains(&try_lock_once(&fixture.other_client, &fixture.name).await.unwrap_err(), POLICY);
    assert_matches!(running.wait_until_stopped().await, LockError::Lost { reason: LossReason::Gone, .. });

    let request = fixture.make_conflicting_request().lease(SHORT_LEASE);
    let elapsed = request.run(async { fault_time.elapsed() }).await.unwrap();
    assert!(elapsed >= SHORT_LEASE, "granted {elapsed:?} after the eviction, with lease={SHORT_LEASE:?}");
}

#[tokio::test]
async fn allow_eviction_grants_locks_on_an_evicting_server() {
    let server = start_evicting_server();
    fill_almost_completely(&server);
    let client = make_builder(&server.get_url()).allow_eviction(true).connect().await.unwrap();
    let running = RunningCall::start(client.lock("held").lease(LONG_LEASE).wait(Duration::ZERO)).await;

    evict_all_locks(&server);
    assert_matches!(running.wait_until_stopped().await, LockError::Lost { reason: LossReason::Gone, .. });
    try_lock_once(&client, "name").await.unwrap();
}

#[tokio::test]
async fn a_semaphore_whose_permits_were_evicted_is_busy_until_they_would_have_expired() {
    let server = Server::start();
    let fixture = Fixture::new(&server, Kind::Permits).await;
    let running = RunningCall::start(fixture.make_request().lease(MEDIUM_LEASE)).await;

    server.run_command(&["DEL", &format!("{{{}}}:timeout", fixture.name)]);
    let refused = fixture.make_conflicting_request().wait(Duration::ZERO).run(must_not_run()).await;
    assert_matches!(refused, Err(LockError::Busy { .. }));
    assert_matches!(running.wait_until_stopped().await, LockError::Lost { .. });
    fixture.make_conflicting_request().wait(LONG_WAIT_TIMEOUT).run(async {}).await.unwrap();
}
