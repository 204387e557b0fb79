//! `memory://`, as users' own tests use it.

use tokio::time::Instant;

use crate::harness::*;

const HOUR: Duration = Duration::from_secs(3600);

#[tokio::test]
async fn each_client_has_its_own_store_and_clones_share_it() {
    let client = Client::connect("memory://").await.unwrap();
    let _guard = client.lock("name").acquire().await.unwrap();
    assert!(is_busy(client.clone().lock("name")).await);
    assert!(!is_busy(Client::memory().lock("name")).await);
    client.health().await.unwrap();
}

#[tokio::test(start_paused = true)]
async fn waits_and_holds_follow_a_paused_clock() {
    for kind in Kind::ALL {
        let (fixture, start) = (Fixture::in_memory(kind), Instant::now());
        let holder = spawn(fixture.make_request().lease(SHORT_LEASE).run(sleep(2 * HOUR)));
        sleep(ms(1)).await;
        assert_matches!(
            fixture.make_conflicting_request().wait(HOUR).run(must_not_run()).await,
            Err(LockError::Busy { .. })
        );
        assert_eq!(start.elapsed().as_secs(), HOUR.as_secs(), "{kind:?}");

        fixture.make_conflicting_request().wait_forever().run(async {}).await.unwrap();
        assert_eq!(start.elapsed().as_secs(), 2 * HOUR.as_secs(), "{kind:?}");
        holder.await.unwrap().unwrap();
    }
}

#[tokio::test(start_paused = true)]
async fn the_default_wait_is_five_seconds() {
    let (client, start) = (Client::memory(), Instant::now());
    let _busy = client.simulate_busy("name").await.unwrap();
    assert_matches!(client.lock("name").run(must_not_run()).await, Err(LockError::Busy { .. }));
    assert_eq!(start.elapsed().as_secs(), 5);
}

#[tokio::test(start_paused = true)]
async fn max_hold_and_min_hold_follow_a_paused_clock() {
    let (client, start) = (Client::memory(), Instant::now());
    let stopped = client.lock("name").max_hold(HOUR).run(pending::<()>()).await;
    assert_matches!(stopped, Err(LockError::Lost { reason: LossReason::MaxHold, .. }));
    assert_eq!(start.elapsed().as_secs(), HOUR.as_secs());

    client.lock("name").min_hold(HOUR).run(async {}).await.unwrap();
    sleep(HOUR - SHORT_LEASE).await;
    assert!(is_busy(client.lock("name")).await);
    client.lock("name").wait_forever().run(async {}).await.unwrap();
    assert_eq!(start.elapsed().as_secs(), 2 * HOUR.as_secs());
}

#[test]
fn simulate_busy_blocks_every_kind_until_its_guard_is_dropped() {
    run_for_each_kind_in_memory(async |fixture| {
        let simulated_holder = fixture.client.simulate_busy(&fixture.name).await.unwrap();
        assert!(is_busy(fixture.make_request()).await);
        let waiter = fixture.spawn_waiter(&fixture.client, fixture.make_request()).await;
        drop(simulated_holder);
        waiter.await.unwrap().unwrap();
    });
}

#[test]
fn a_simulated_loss_stops_a_holder_of_every_kind() {
    run_for_each_kind_in_memory(async |fixture| {
        assert!(!fixture.client.simulate_loss(&fixture.name).unwrap());
        let running = RunningCall::start(fixture.make_request()).await;
        assert!(fixture.client.simulate_loss(&fixture.name).unwrap());
        assert_matches!(running.wait_until_stopped().await, LockError::Lost { reason: LossReason::Gone, .. });
        fixture.wait_until_unlocked().await;
    });
}

#[tokio::test]
async fn nothing_is_simulated_on_a_real_server() {
    let client = connect_client(get_shared_server()).await;
    assert_matches!(client.simulate_busy("name").await, Err(LockError::Invalid { .. }));
    assert_matches!(client.simulate_loss("name"), Err(LockError::Invalid { .. }));
}

#[tokio::test(start_paused = true)]
async fn a_caller_that_only_locks_in_a_loop_lets_other_tasks_run() {
    let client = Client::memory();
    let other = spawn(async {});
    for _ in 0..10_000 {
        client.lock("name").run(async {}).await.unwrap();
    }
    assert!(other.is_finished());
}

#[tokio::test(start_paused = true)]
async fn a_hold_and_its_waiter_survive_a_clock_jump_longer_than_the_lease() {
    for kind in Kind::ALL {
        let fixture = Fixture::in_memory(kind);
        let running = RunningCall::start(fixture.make_request().lease(SHORT_LEASE)).await;
        let request = fixture.make_conflicting_request().wait_forever();
        let waiter = fixture.spawn_waiter(&fixture.other_client, request).await;
        tokio::time::advance(HOUR).await;
        fixture.assert_locked().await;
        running.finish().await.unwrap();

        let released_at = Instant::now();
        waiter.await.unwrap().unwrap();
        assert_eq!(released_at.elapsed(), Duration::ZERO, "{kind:?}");
    }
}

#[tokio::test]
async fn a_call_on_a_free_lock_completes_at_its_first_poll() {
    for kind in Kind::ALL {
        assert_matches!(Fixture::in_memory(kind).make_request().run(async {}).now_or_never(), Some(Ok(())));
    }
}

#[tokio::test(start_paused = true)]
async fn a_guard_that_exceeds_max_hold_frees_its_lock() {
    let client = Client::memory();
    let started_at = Instant::now();
    let guard = client.lock("name").max_hold(HOUR).acquire().await.unwrap();
    client.lock("name").wait(2 * HOUR).run(async {}).await.unwrap();
    assert_eq!(started_at.elapsed().as_secs(), HOUR.as_secs());
    assert_eq!(guard.loss(), Some(LossReason::MaxHold));
}
