use std::io::{self, stdin};

use futures_util::stream::{self, StreamExt};
use lock_testkit::Partition;

use super::*;

const PERIOD: Duration = Duration::from_hours(24);

fn make_request(client: &Client, name: impl std::fmt::Display) -> Request {
    client.lock(name).once(PERIOD).lease(LONG_LEASE).wait(LONG_WAIT_TIMEOUT)
}

async fn assert_already_done(client: &Client, name: &str) {
    assert_matches!(make_request(client, name).run(must_not_run()).await, Err(LockError::AlreadyDone { .. }));
}

/// Repeats a delivery, as a message broker would, until it succeeds or is a duplicate.
async fn deliver_event(client: Client, event: usize, mut rng: fastrand::Rng) {
    loop {
        let (started, start) = tokio::sync::oneshot::channel();
        let draw = rng.u8(..10);
        let call = spawn(make_request(&client, format!("event:{event}")).try_run(async move {
            tokio::task::yield_now().await;
            match draw {
                0..3 => return Err(io::Error::from(io::ErrorKind::TimedOut)),
                3 => std::panic::resume_unwind(Box::new(())),
                4 => started.send(()).map(|()| pending::<()>()).unwrap().await,
                _ => send_to_parent(event),
            }
            Ok(())
        }));
        if start.await.is_ok() {
            call.abort();
        }
        match call.await.map(|outcome| outcome.map_err(|error| (error.kind(), error))) {
            Ok(Ok(()) | Err((io::ErrorKind::AlreadyExists, _))) => return,
            Ok(Err((io::ErrorKind::TimedOut, _))) | Err(_) => send_to_parent("failed"),
            Ok(Err((_, error))) => panic!("event {event}: {error}"),
        }
    }
}

/// Half of the bodies return an error, panic or are cancelled, and all connections are closed ten times.
#[tokio::test(flavor = "multi_thread", worker_threads = 2)]
async fn events_delivered_five_times_to_four_processes_each_succeed_exactly_once() {
    const EVENT_COUNT: usize = 1000;
    const DELIVERY_COUNT: usize = 5;
    const PROCESS_COUNT: usize = 4;

    if let Some(role) = get_child_role() {
        let (process, client) = (role.parse::<usize>().unwrap(), lock_core::default_client().unwrap());
        let mut rng = fastrand::Rng::with_seed(process as u64);
        send_to_parent("ready");
        stdin().lines().next();
        let deliveries = (process..EVENT_COUNT * DELIVERY_COUNT).step_by(PROCESS_COUNT);
        let deliver = |index| deliver_event(client.clone(), index / DELIVERY_COUNT, rng.fork());
        stream::iter(deliveries).for_each_concurrent(50, deliver).await;
        return send_to_parent("finished");
    }
    let server = Setup::new().with_proxies().start_standalone();
    let mut children: Vec<_> = (0..PROCESS_COUNT)
        .map(|process| Child::spawn(&process.to_string(), Some(&server.get_url())))
        .collect();
    for child in &mut children {
        assert_eq!(child.read_message().await, "ready");
    }
    let success_counts = [const { AtomicU32::new(0) }; EVENT_COUNT];
    let failure_count = AtomicU32::new(0);
    join_all(children.iter_mut().map(async |child| {
        child.0.send_line("start");
        loop {
            match &*child.read_message().await {
                "finished" => return,
                "failed" => _ = failure_count.fetch_add(1, SeqCst),
                event => {
                    success_counts[event.parse::<usize>().unwrap()].fetch_add(1, SeqCst);
                    if event.ends_with("50") {
                        server.get_proxy().close_connections();
                    }
                }
            }
        }
    }))
    .await;
    assert_eq!(success_counts.map(AtomicU32::into_inner), [1; EVENT_COUNT]);
    assert!(failure_count.load(SeqCst) > 500, "only {failure_count:?} failures were injected");
    assert_eq!(server.list_keys("redission_lock_done:*").len(), EVENT_COUNT);
    println!("{failure_count:?} injected failures");
}

/// The effect of the first body stands, so it happens twice.
#[tokio::test]
async fn a_crash_before_the_record_lets_the_next_call_run() {
    if let Some(name) = get_child_role() {
        let body = async { send_to_parent("effect") }.then(|()| pending::<()>());
        return lock_core::lock(name).once(PERIOD).lease(SHORT_LEASE).run(body).await.unwrap();
    }
    let server = Server::start();
    let mut child = Child::spawn("event", Some(&server.get_url()));
    assert_eq!(child.read_message().await, "effect");
    child.0.kill();
    let client = connect_client(&server).await;
    make_request(&client, "event").run(async {}).await.unwrap();
    assert_already_done(&client, "event").await;
}

#[tokio::test(flavor = "multi_thread", worker_threads = 2)]
async fn a_record_that_no_replica_has_is_repeated_on_the_new_primary() {
    let group = Setup::new().with_replicas(2).with_partitions().start_sentinel();
    let client = require_one_replica(make_builder(&group.get_url())).connect().await.unwrap();
    let running = RunningCall::start(make_request(&client, "event")).await;
    let primary = group.get_primary();
    let stall = Partition::stall_replication(primary, &group.get_replicas());
    let call = spawn(running.finish());
    wait_until("the primary has the marker", async || !group.list_keys("*done*").is_empty()).await;
    primary.kill();
    // The proxies would deliver what they have buffered.
    list_proxies(&group).for_each(lock_testkit::Proxy::close_connections);
    let new_primary = group.wait_for_successor(primary);
    drop(stall);
    call.await.unwrap().unwrap();
    assert_eq!(new_primary.list_keys("*event*"), ["redission_lock_done:{event}:5"]);
}

#[tokio::test]
async fn a_record_is_retried_after_its_call_has_returned() {
    let server = Setup::new().with_proxies().start_standalone();
    let client = connect_client(&server).await;
    let body = async { server.get_proxy().refuse_connections() };
    let request = make_request(&client, "event").lease(SHORT_LEASE);
    let (outcome, elapsed) = measure_duration(request.run(body)).await;
    outcome.unwrap();
    assert!(elapsed >= SHORT_LEASE, "the call waited only {elapsed:?} for its record");
    server.get_proxy().clear_faults();
    wait_until_idle(&client).await;
    assert_already_done(&client, "event").await;
}

#[tokio::test]
async fn a_success_is_recorded_on_a_full_server() {
    let server = Server::start();
    let client = connect_client(&server).await;
    let body = async { server.run_command(&["CONFIG", "SET", "maxmemory", "1"]) };
    make_request(&client, "event").run(body).await.unwrap();
    assert_eq!(server.list_keys("*{event}*"), ["redission_lock_done:{event}:5"]);
}

#[tokio::test]
async fn local_duplicates_share_one_reply() {
    let server = Server::start();
    let client = connect_client(&server).await;
    make_request(&client, "event").run(async {}).await.unwrap();
    server.run_command(&["CONFIG", "RESETSTAT"]);
    join_all((0..20).map(|_| assert_already_done(&client, "event"))).await;
    assert_eq!(server.get_call_count("pttl"), 1);
}

#[tokio::test]
async fn markers_cost_the_client_no_memory() {
    const MARKER_COUNT: usize = 20_000;
    let test = async {
        let server = Server::start();
        let client = connect_client(&server).await;
        let measure_after_calls = async |events: std::ops::Range<usize>| {
            let call = |event| make_request(&client, event).run(async {}).map(Result::unwrap);
            stream::iter(events).for_each_concurrent(100, call).await;
            wait_until_idle(&client).await;
            memory_stats::memory_stats().unwrap().physical_mem
        };
        let initial_bytes = measure_after_calls(MARKER_COUNT..MARKER_COUNT + 3000).await;
        let growth_bytes = measure_after_calls(0..MARKER_COUNT).await.saturating_sub(initial_bytes);
        // The smallest record of a name, its `String`, would take more.
        assert!(growth_bytes < 32 * MARKER_COUNT, "the process grew by {growth_bytes} bytes");
    };
    run_in_child_process(|| None, test).await;
}

#[tokio::test]
async fn a_form_that_cannot_tell_success_from_failure_is_invalid() {
    let client = Client::memory();
    let request = make_request(&client, "event");
    assert_error_contains(&request.clone().acquire().await.unwrap_err(), "a guard has none");
    let make_body = || must_not_run().map(io::Result::Ok);
    let with_fallback = || request.clone().on_busy(async |_| Ok(()));
    let outcomes = [
        request.clone().run(make_body()).await,
        request.clone().run_to_end(make_body()).await,
        with_fallback().run(make_body()).await,
        with_fallback().run_to_end(make_body()).await,
    ];
    for outcome in outcomes {
        assert_error_contains(&outcome.unwrap_err(), "requires the `try_` form");
    }
}
