//! Spans, events and metrics. Some come from the library's own thread, so each test installs a
//! global collector in a process of its own.

use std::collections::BTreeMap;
use std::io;

use metrics_util::debugging::{DebugValue, DebuggingRecorder};
use tempfile::NamedTempFile;
use tracing::Level;
use tracing_subscriber::fmt::format::FmtSpan;

use crate::harness::*;

struct Log(NamedTempFile);

impl Log {
    fn install(level: Level) -> Self {
        let file = NamedTempFile::new().unwrap();
        let subscriber = tracing_subscriber::fmt().with_max_level(level).with_span_events(FmtSpan::CLOSE);
        subscriber.with_writer(file.reopen().unwrap()).init();
        Self(file)
    }

    /// Returns the number of lines that contain every item of `expected_text`.
    fn count_lines(&self, expected_text: &[&str]) -> usize {
        let text = std::fs::read_to_string(&self.0).unwrap();
        text.lines().filter(|line| expected_text.iter().all(|word| line.contains(word))).count()
    }
}

async fn run_with_log(level: Level, test: impl AsyncFnOnce(&Log)) {
    run_in_child_process(|| None, async { test(&Log::install(level)).await }).await;
}

#[tokio::test]
async fn waiting_and_holding_are_spans() {
    run_with_log(Level::DEBUG, async |log| {
        let client = Client::memory();
        let body = async { tracing::info!("from the body") };
        client.lock("account:7").label("withdraw").run(body).await.unwrap();
        for span in ["lock.wait", "lock.hold"] {
            assert_eq!(log.count_lines(&["DEBUG", span, "account:7", "withdraw", "close"]), 1, "{span}");
        }
        assert_eq!(log.count_lines(&["lock.hold", "from the body"]), 1);
        assert_eq!(log.count_lines(&["lock.wait", "from the body"]), 0);
    })
    .await;
}

#[tokio::test]
async fn ordinary_use_logs_nothing_above_debug() {
    run_with_log(Level::INFO, async |log| {
        let server = Server::start();
        let fixtures = Fixture::for_all_kinds(&server).await;
        join_all(fixtures.iter().map(Fixture::assert_woken_by_release)).await;
        assert_eq!(log.count_lines(&[]), 0);
    })
    .await;
}

#[tokio::test]
async fn a_deadlock_is_one_warning_with_its_cycle() {
    run_with_log(Level::WARN, async |log| {
        let client = Client::memory();
        let run_call = async |outer, inner| {
            let inner_call = client.lock(inner).label("transfer").wait_forever().run(async {});
            client.lock(outer).try_run(tokio::task::yield_now().then(|()| inner_call)).await
        };
        let (first, second) = join!(run_call("a", "b"), run_call("b", "a"));
        assert_ne!(first.is_ok(), second.is_ok());
        assert_eq!(log.count_lines(&["WARN", "deadlock", "transfer", r#"for "a""#, r#"for "b""#]), 1);
    })
    .await;
}

#[tokio::test]
async fn renewal_errors_and_loss_are_warnings_without_the_password() {
    run_with_log(Level::TRACE, async |log| {
        let server = Setup::new().with_config("requirepass hunter2").with_proxies().start_standalone();
        let client = Client::connect(&format!("redis://:hunter2@{}", server.get_address())).await.unwrap();
        let running =
            RunningCall::start(client.lock("account:7").lease(SHORT_LEASE).on_lost(OnLost::Finish)).await;
        server.get_proxy().refuse_connections();
        await_with_timeout("the loss", running.hold.lost()).await;
        running.finish().await.unwrap();

        wait_until("the loss is logged", async || log.count_lines(&["WARN", "lost", "account:7"]) == 1).await;
        let renewal_warning_count =
            log.count_lines(&["WARN", "renew"]) - log.count_lines(&["WARN", "renew", "lost"]);
        assert!(
            (1..=5).contains(&renewal_warning_count),
            "{renewal_warning_count} warnings about one outage"
        );
        assert_eq!(log.count_lines(&["hunter2"]), 0);
    })
    .await;
}

#[tokio::test]
async fn an_eviction_policy_that_can_evict_locks_is_warned_of_once() {
    run_with_log(Level::WARN, async |log| {
        for (memory, policy, expected_count) in
            [("64mb", "noeviction", 0), ("0", "allkeys-lru", 0), ("64mb", "volatile-ttl", 1)]
        {
            let setup = setup_without_failover()
                .with_config(format!("maxmemory {memory}\nmaxmemory-policy {policy}"))
                .with_proxies();
            let cluster = setup.start_cluster();
            let client = connect_client(&cluster).await;
            for _ in 0..2 {
                client.lock_all(0..20).wait(LONG_WAIT_TIMEOUT).run(async {}).await.unwrap();
                list_proxies(&cluster).for_each(|proxy| proxy.close_connections());
            }
            assert_eq!(log.count_lines(&["WARN", policy]), expected_count, "{policy}");
        }
    })
    .await;
}

#[tokio::test]
async fn metrics_count_each_outcome_by_function_and_never_by_name() {
    let test = async {
        let recorder = DebuggingRecorder::new();
        let snapshotter = recorder.snapshotter();
        recorder.install().unwrap();

        let (client, stopped_server) = (Client::memory(), Server::start());
        stopped_server.kill();
        let unreachable = Client::builder(&stopped_server.get_url()).connect_lazy().unwrap();
        let lock = |client: &Client| client.lock("account:7").label("withdraw").wait(ms(20));
        let refused = lock(&client).run(must_not_run());
        lock(&client).run(async { spawn(refused).await }).await.unwrap().unwrap().unwrap_err();
        lock(&client).try_run(async { Ok::<_, io::Error>(()) }).await.unwrap();
        lock(&client).max_hold(ms(1)).run(pending::<()>()).await.unwrap_err();
        RunningCall::start(lock(&client)).await.abort().await;
        lock(&client).lease(Duration::ZERO).run(must_not_run()).await.unwrap_err();
        lock(&unreachable).run(must_not_run()).await.unwrap_err();

        let (mut outcomes, mut seconds) = (BTreeMap::new(), BTreeMap::new());
        for (key, _, _, value) in snapshotter.snapshot().into_vec() {
            if let DebugValue::Gauge(_) = value {
                continue;
            }
            let mut labels: BTreeMap<_, _> =
                key.key().labels().map(|label| (label.key(), label.value())).collect();
            assert_eq!(labels.remove("function"), Some("withdraw"));
            match (key.key().name(), labels.remove("outcome"), value) {
                ("redission_lock_calls_total", Some(outcome), DebugValue::Counter(count)) => {
                    outcomes.insert(outcome.to_owned(), count);
                }
                (name, None, DebugValue::Histogram(samples)) => {
                    drop(seconds.insert(name.to_owned(), samples))
                }
                other => panic!("{other:?}"),
            }
            assert!(labels.is_empty(), "{labels:?}");
        }
        let expected =
            [("ok", 2), ("busy", 1), ("lost", 1), ("cancelled", 1), ("error", 1), ("unavailable", 1)];
        assert_eq!(outcomes, expected.map(|(outcome, count)| (outcome.to_owned(), count)).into());
        assert_eq!(seconds["redission_lock_hold_seconds"].len(), 4);
        // The busy call waited 20 ms, and the first call held for as long.
        for name in ["redission_lock_wait_seconds", "redission_lock_hold_seconds"] {
            assert!(seconds[name].iter().any(|sample| (0.02..60.0).contains(&sample.0)), "{name}");
        }
    };
    run_in_child_process(|| None, test).await;
}

#[tokio::test]
async fn gauges_sum_the_holds_and_waiters_of_all_clients() {
    let test = async {
        let recorder = DebuggingRecorder::new();
        let snapshotter = recorder.snapshotter();
        recorder.install().unwrap();
        // A snapshot may reset the values, so the caller polls until one follows a sample.
        let take_gauges = || {
            let metrics = snapshotter.snapshot().into_vec();
            ["held", "waiting", "oldest_hold_seconds"].map(|suffix| {
                metrics.iter().find_map(|(key, _, _, value)| match value {
                    DebugValue::Gauge(value) if key.key().name() == format!("redission_lock_{suffix}") => {
                        Some(value.0)
                    }
                    _ => None,
                })
            })
        };
        let server = Server::start();
        let (client, other_client) = join!(connect_client(&server), connect_client(&server));
        let _oldest_guard = client.lock("oldest").acquire().await.unwrap();
        sleep(SHORT_LEASE).await;
        let newest_requested_at = Instant::now();
        let guard = other_client.lock("newest").acquire().await.unwrap();
        let waiter = spawn(other_client.lock("oldest").wait_forever().run(must_not_run()));
        wait_until("the gauges show both clients", async || {
            matches!(take_gauges(), [Some(2.0), Some(1.0), Some(age)] if age > newest_requested_at.elapsed().as_secs_f64())
        })
        .await;

        abort_task(waiter).await;
        guard.release().await.unwrap();
        wait_until("the gauges fall", async || matches!(take_gauges(), [Some(1.0), Some(0.0), Some(1.0..)]))
            .await;
    };
    run_in_child_process(|| None, test).await;
}

#[tokio::test]
async fn a_multi_key_call_that_times_out_logs_no_loss() {
    run_with_log(Level::WARN, async |log| {
        let server = Server::start();
        let (client, other_client) = join!(connect_client(&server), connect_client(&server));
        for (select_kind, select_conflicting_kind) in
            [(Request::fair as fn(_) -> _, Request::fair as fn(_) -> _), (Request::write, Request::read)]
        {
            let guard = select_conflicting_kind(other_client.lock("second")).acquire().await.unwrap();
            let request = select_kind(client.lock_all(["first", "second"])).wait(SHORT_LEASE);
            assert_matches!(request.run(must_not_run()).await, Err(LockError::Busy { .. }));
            guard.release().await.unwrap();
        }
        wait_until_idle(&client).await;

        // Events are logged in order, so any false warning precedes this true one.
        let guard = client.lock("deleted").acquire().await.unwrap();
        server.run_command(&["DEL", "deleted"]);
        await_with_timeout("the loss", guard.lost()).await;
        wait_until("the loss is logged", async || log.count_lines(&["lost", "deleted"]) == 1).await;
        assert_eq!(log.count_lines(&["lost"]), 1);
    })
    .await;
}

#[tokio::test]
async fn waiting_forever_for_an_unreachable_server_is_a_warning() {
    run_with_log(Level::WARN, async |log| {
        let server = Server::start();
        server.kill();
        let client = Client::builder(&server.get_url()).connect_lazy().unwrap();
        let _waiter = spawn(client.lock("account:7").wait_forever().run(must_not_run()));
        let expected_text = ["WARN", "acquires are failing", "account:7", &server.get_address()];
        wait_until("the failure is logged", async || log.count_lines(&expected_text) == 1).await;
    })
    .await;
}

#[tokio::test]
async fn a_long_wait_is_a_warning_once_a_minute_unless_it_is_a_candidates() {
    run_with_log(Level::WARN, async |log| {
        let server = Server::start();
        let client = connect_client(&server).await;
        let _guard = client.lock_all(["account:7", "scheduler"]).lease(LONG_LEASE).acquire().await.unwrap();
        let other_client = connect_client(&server).await;
        let _candidate =
            Candidate::spawn(other_client.create_election("scheduler"), &ExclusionChecker::default());
        // The round that writes a record has checked the waits.
        let wait_until_recorded = async |name, expected_count| {
            wait_until("the waits are recorded", async || {
                let waiters = client.status(name).await.unwrap().unwrap().waiters;
                waiters.iter().filter(|waiter| waiter.waited_for.is_some()).count() == expected_count
            })
            .await;
        };
        wait_until_recorded("scheduler", 1).await;
        let request = other_client.lock("account:7").label("withdraw").wait_forever();
        let _waiters = [(); 2].map(|()| spawn(request.clone().run(must_not_run())));
        wait_until_recorded("account:7", 2).await;
        assert_eq!(log.count_lines(&["for a long time"]), 0);

        let expected_text = ["WARN", "for a long time", "account:7", "withdraw", "waiter_count"];
        lock_core::__simulate_suspend(Duration::from_secs(30));
        wait_until("the wait is logged", async || log.count_lines(&expected_text) == 1).await;
        let _later_waiter = spawn(request.run(must_not_run()));
        wait_until_recorded("account:7", 3).await;
        assert_eq!(log.count_lines(&["for a long time"]), 1);

        lock_core::__simulate_suspend(Duration::from_secs(60));
        wait_until("the wait is logged again", async || log.count_lines(&expected_text) == 2).await;
        assert_eq!(log.count_lines(&["for a long time", "scheduler"]), 0);
    })
    .await;
}

#[tokio::test]
async fn a_denied_release_is_a_warning() {
    run_with_log(Level::WARN, async |log| {
        let server = Server::start();
        let guard = connect_client(&server).await.lock("account:7").acquire().await.unwrap();
        server.run_command(&["ACL", "SETUSER", "default", "-hdel"]);
        guard.release().await.unwrap();
        let expected_text = ["WARN", "release failed", "account:7"];
        wait_until("the failure is logged", async || log.count_lines(&expected_text) == 1).await;
    })
    .await;
}

#[tokio::test]
async fn a_loss_that_a_background_release_finds_is_a_warning() {
    run_with_log(Level::WARN, async |log| {
        let server = Server::start();
        // Without tracking, only the release's reply shows the loss.
        let client = Client::connect(&create_acl_user(&server, &["+@all -client ~* &*"])).await.unwrap();
        let request = client.lock("account:7").lease(LONG_LEASE).release(lock_core::ReleaseMode::Background);
        let guard = request.acquire().await.unwrap();
        wait_until("the hold is verified", async || server.get_call_count("hrandfield") > 0).await;
        server.run_command(&["DEL", "account:7"]);
        guard.release().await.unwrap();
        wait_until("the loss is logged", async || log.count_lines(&["WARN", "was lost", "account:7"]) == 1)
            .await;
    })
    .await;
}

#[tokio::test]
async fn an_election_without_a_leader_shows_in_the_log_and_the_metrics() {
    run_with_log(Level::WARN, async |log| {
        let recorder = DebuggingRecorder::new();
        let snapshotter = recorder.snapshotter();
        recorder.install().unwrap();
        // A snapshot may reset the values, so this returns the changes since the last one.
        let take_metrics = || {
            let metrics = snapshotter.snapshot().into_vec().into_iter();
            let values = metrics.filter_map(|(key, _, _, value)| match (key.key().name(), value) {
                ("redission_lock_leader", DebugValue::Gauge(value)) => Some(("leader", value.0)),
                ("redission_lock_no_leader_total", DebugValue::Counter(count)) => {
                    Some(("no_leader", count as f64))
                }
                _ => None,
            });
            values.collect::<BTreeMap<_, _>>()
        };
        tokio::time::pause();
        let client = Client::memory();
        client.simulate_unavailable(true).unwrap();
        let mut candidate =
            Candidate::spawn(client.create_election("scheduler"), &ExclusionChecker::default());
        sleep(Duration::from_secs(45)).await;
        assert_eq!(log.count_lines(&["WARN", "no leader", "scheduler", "simulate_unavailable"]), 2);
        assert_eq!(take_metrics(), [("leader", 0.0), ("no_leader", 2.0)].into());

        client.simulate_unavailable(false).unwrap();
        candidate.wait_for_term().await;
        let _follower = Candidate::spawn(client.create_election("scheduler"), &ExclusionChecker::default());
        sleep(Duration::from_secs(45)).await;
        assert_eq!(log.count_lines(&["no leader"]), 2);
        assert_eq!(take_metrics()["leader"], 1.0);
    })
    .await;
}

#[tokio::test]
async fn an_unconfirmed_success_marker_is_a_warning() {
    run_with_log(Level::WARN, async |log| {
        let server = Server::start();
        let request = connect_client(&server).await.lock("event:7").once(LONG_LEASE).lease(SHORT_LEASE);
        request.run(async { server.kill() }).await.unwrap();
        let expected_text = ["WARN", "a duplicate call may run", "event:7"];
        wait_until("the failure is logged", async || log.count_lines(&expected_text) == 1).await;
    })
    .await;
}
