//! Locks between OS processes, some of which are killed.

use std::io::stdin;

use redis::AsyncTypedCommands;

use crate::harness::*;

/// Spawns a process that acquires the fixture's lock with `SHORT_LEASE` and never releases it.
fn spawn_contender(fixture: &Fixture) -> Child {
    Child::spawn(&format!("{:?} {}", fixture.kind, fixture.name), Some(&fixture.get_deployment().get_url()))
}

async fn run_contender(role: &str) {
    let (kind, name) = role.split_once(' ').unwrap();
    let kind = Kind::ALL.into_iter().find(|known| format!("{known:?}") == kind).unwrap();
    let request = kind.make_request(&lock_core::default_client().unwrap(), name).lease(SHORT_LEASE);
    let body = async {
        send_to_parent(format!("holding {}", lock_core::current().unwrap().token().unwrap_or(0)));
        sleep(SHORT_LEASE / 2).await;
        if lock_core::current().unwrap().loss().is_some() {
            send_to_parent("the body continued after its loss");
        }
        pending::<()>().await;
    };
    send_to_parent(format!("{:?}", request.run(body).await));
}

async fn spawn_holder(fixture: &Fixture<'_>) -> Child {
    let mut child = spawn_contender(fixture);
    assert!(child.read_message().await.starts_with("holding"));
    child
}

/// The annotation that this library follows unlocks first and runs the method afterwards.
#[tokio::test]
async fn the_articles_bug_unlocking_before_the_body_runs() {
    if let Some(name) = get_child_role() {
        for _ in stdin().lines() {
            send_to_parent(is_busy(lock_core::lock(&name)).await);
        }
        return;
    }
    let fixture = Fixture::new(get_shared_server(), Kind::Plain).await;
    let mut other = Child::spawn(&fixture.name, Some(&get_shared_server().get_url()));
    let mut is_busy_for_child = async || {
        other.0.send_line("try");
        other.read_message().await == "true"
    };
    assert!(fixture.make_request().run(is_busy_for_child()).await.unwrap());
    assert!(!is_busy_for_child().await);
}

#[tokio::test(flavor = "multi_thread", worker_threads = 2)]
async fn processes_on_one_counter_lose_no_update_and_none_starves() {
    const PROCESS_COUNT: u32 = 4;
    const FINAL_COUNT: u32 = 4000;

    async fn increment_until_final_count(name: String) -> u32 {
        let redis = redis::Client::open(std::env::var("REDIS_URL").unwrap()).unwrap();
        let config =
            redis::AsyncConnectionConfig::new().set_connection_timeout(None).set_response_timeout(None);
        let mut redis = redis.get_multiplexed_async_connection_with_config(&config).await.unwrap();
        let mut increment = async || {
            let value: u32 = redis.get("counter").await.unwrap().unwrap().parse().unwrap();
            value < FINAL_COUNT && redis.set("counter", value + 1).await.is_ok()
        };
        let mut increment_count = 0;
        while lock_core::lock(&name).wait(LONG_WAIT_TIMEOUT).run(increment()).await.unwrap() {
            increment_count += 1;
        }
        increment_count
    }

    if let Some(name) = get_child_role() {
        let callers = (0..4).map(|_| increment_until_final_count(name.clone()));
        return send_to_parent(join_all(callers).await.into_iter().sum::<u32>());
    }
    let server = Server::start();
    server.run_command(&["SET", "counter", "0"]);
    let fixture = Fixture::new(&server, Kind::Plain).await;
    let start_guard = fixture.make_request().acquire().await.unwrap();
    let mut children: Vec<_> =
        (0..PROCESS_COUNT).map(|_| Child::spawn(&fixture.name, Some(&server.get_url()))).collect();
    let channel = format!("redisson_lock__channel:{{{}}}", fixture.name);
    let count_subscribers = || server.query::<(String, u32)>(&["PUBSUB", "NUMSUB", &channel]).1;
    wait_until("all processes wait", async || count_subscribers() == PROCESS_COUNT).await;
    start_guard.release().await.unwrap();

    let increment_counts =
        join_all(children.iter_mut().map(async |child| child.read_message().await.parse().unwrap())).await;
    assert_eq!(increment_counts.iter().sum::<u32>(), FINAL_COUNT, "updates were lost");
    assert!(
        increment_counts.iter().all(|count| *count >= FINAL_COUNT / 20),
        "a process starved: {increment_counts:?}"
    );
}

#[tokio::test]
async fn the_lock_of_a_killed_holder_of_any_kind_expires_within_one_lease() {
    if let Some(role) = get_child_role() {
        return run_contender(&role).await;
    }
    let fixtures = Fixture::for_all_kinds(get_shared_server()).await;
    let killed = fixtures.iter().map(async |fixture| {
        let mut child = spawn_holder(fixture).await;
        let status = fixture.other_client.status(&fixture.name).await.unwrap().unwrap();
        assert_eq!(status.holders[0].process, Some(child.0.get_pid()));
        let waiter = fixture.spawn_conflicting_waiter().await;
        child.0.kill();
        let (outcome, elapsed) = measure_duration(waiter).await;
        outcome.unwrap().unwrap();
        assert!(
            elapsed < SHORT_LEASE + DEADLINE_TOLERANCE,
            "a {:?} lock expired after {elapsed:?}",
            fixture.kind
        );
        fixture.assert_no_leaks().await;
    });
    join_all(killed).await;
}

#[tokio::test]
async fn a_paused_holder_gets_lost_on_resume_and_its_token_is_stale() {
    if let Some(role) = get_child_role() {
        return run_contender(&role).await;
    }
    let fixture = Fixture::new(get_shared_server(), Kind::Fenced).await;
    let mut child = spawn_contender(&fixture);
    let stale_token: u64 = child.read_message().await.strip_prefix("holding ").unwrap().parse().unwrap();
    child.0.pause();
    let guard = fixture.make_request().acquire().await.unwrap();
    assert!(guard.token().unwrap() > stale_token);

    child.0.resume();
    let outcome = child.read_message().await;
    assert!(outcome.contains("Lost") && outcome.contains("finished: false"), "{outcome}");
    guard.release().await.unwrap();
}

#[tokio::test]
async fn a_killed_fair_waiter_is_skipped_within_a_lease() {
    if let Some(role) = get_child_role() {
        return run_contender(&role).await;
    }
    let fixture = Fixture::new(get_shared_server(), Kind::Fair).await;
    let guard = fixture.make_request().acquire().await.unwrap();
    let mut first = spawn_contender(&fixture);
    wait_until("the first waiter is enqueued", async || fixture.get_fair_queue().len() == 1).await;
    let second = spawn(fixture.make_conflicting_request().run(async {}));
    wait_until("the second waiter is enqueued", async || fixture.get_fair_queue().len() == 2).await;

    first.0.kill();
    guard.release().await.unwrap();
    let (outcome, elapsed) = measure_duration(second).await;
    outcome.unwrap().unwrap();
    assert!(elapsed < SHORT_LEASE + DEADLINE_TOLERANCE, "the dead waiter blocked the queue for {elapsed:?}");
    fixture.assert_no_leaks().await;
}

#[tokio::test]
async fn the_keys_of_killed_waiters_expire() {
    if let Some(role) = get_child_role() {
        return run_contender(&role).await;
    }
    for (held, requested) in [(Kind::Fair, Kind::Fair), (Kind::Read, Kind::Write)] {
        let mut fixture = Fixture::new(get_shared_server(), held).await;
        let guard = fixture.make_request().acquire().await.unwrap();
        fixture.kind = requested;
        let mut waiter = spawn_contender(&fixture);
        wait_until("the waiter has subscribed", async || !fixture.list_channels().is_empty()).await;
        waiter.0.kill();
        guard.release().await.unwrap();
        fixture.assert_no_leaks().await;
    }
}

#[tokio::test]
async fn a_dead_reader_does_not_block_a_writer_after_the_last_live_reader() {
    if let Some(role) = get_child_role() {
        return run_contender(&role).await;
    }
    let fixture = Fixture::new(get_shared_server(), Kind::Read).await;
    let live = fixture.make_request().acquire().await.unwrap();
    spawn_holder(&fixture).await.0.kill();
    sleep(SHORT_LEASE + ms(100)).await;
    fixture.assert_locked().await;
    live.release().await.unwrap();
    fixture.assert_unlocked().await;
    fixture.assert_no_leaks().await;
}

#[tokio::test]
async fn min_hold_outlasts_a_crash() {
    if let Some(name) = get_child_role() {
        let _guard = lock_core::lock(name)
            .lease(SHORT_LEASE)
            .min_hold(LONG_LEASE)
            .wait(LONG_WAIT_TIMEOUT)
            .acquire()
            .await
            .unwrap();
        // A renewal must not shorten the TTL to the lease.
        sleep(SHORT_LEASE).await;
        send_to_parent("holding");
        return pending().await;
    }
    let fixture = Fixture::new(get_shared_server(), Kind::Plain).await;
    let mut child = Child::spawn(&fixture.name, Some(&get_shared_server().get_url()));
    child.read_message().await;
    child.0.kill();
    assert!(fixture.get_ttl().await > LONG_LEASE - TEST_TIMEOUT);
}
