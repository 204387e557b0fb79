//! Blocking calls in each place that a thread can be in, and the client's blocking methods.

use std::cell::RefCell;
use std::sync::mpsc;
use std::thread;

use lock_testkit::Proxy;
use tokio::runtime::Builder;
use tokio::task::{LocalSet, coop};

use crate::harness::*;

/// Fails if `test` deadlocks.
fn run_with_timeout(test: impl FnOnce() + Send + 'static) {
    let (sender, receiver) = mpsc::channel::<()>();
    let thread = thread::spawn(move || {
        let _sender = sender;
        test();
    });
    assert_eq!(receiver.recv_timeout(TEST_TIMEOUT), Err(mpsc::RecvTimeoutError::Disconnected), "deadlock");
    thread.join().unwrap();
}

/// Connects, locks and times out, on a server and in memory.
fn use_blocking_api() {
    for url in [&Topology::Standalone.get_shared().get_url(), "memory://"] {
        let (client, name) = (Client::connect_blocking(url).unwrap(), make_unique_name());
        let guard = client.lock(&name).acquire_blocking().unwrap();
        assert!(client.status_blocking(&name).unwrap().is_some());
        for request in [client.lock(&name), client.lock_all([&name, &make_unique_name()])] {
            assert_matches!(request.wait(ms(100)).run_blocking(|| ()), Err(LockError::Busy { .. }));
        }
        guard.release_blocking().unwrap();
        assert_eq!(client.lock(&name).run_blocking(|| 7).unwrap(), 7);
        client.shutdown_blocking();
    }
}

#[test]
fn blocking_calls_work_everywhere_in_a_runtime() {
    run_with_timeout(|| {
        for mut builder in [Builder::new_current_thread(), Builder::new_multi_thread()] {
            // Without timers and I/O, since a blocking call must not use them.
            builder.worker_threads(1).build().unwrap().block_on(async {
                use_blocking_api();
                spawn(async { use_blocking_api() }).await.unwrap();
                tokio::task::spawn_blocking(use_blocking_api).await.unwrap();
                let local_task = async { tokio::task::spawn_local(async { use_blocking_api() }).await };
                LocalSet::new().run_until(local_task).await.unwrap();
            });
        }
    });
}

#[test]
fn a_blocking_call_works_after_the_task_has_used_its_budget() {
    run_with_timeout(|| {
        let task = async {
            while coop::has_budget_remaining() {
                coop::consume_budget().await;
            }
            use_blocking_api();
        };
        build_runtime().block_on(async { spawn(task).await.unwrap() });
    });
}

#[test]
fn a_blocking_wait_ends_on_a_paused_clock() {
    run_with_timeout(|| {
        Builder::new_current_thread().enable_time().start_paused(true).build().unwrap().block_on(async {
            use_blocking_api();

            let client = Client::memory();
            let run_job = || client.lock("job").min_hold(LONG_LEASE).run_blocking(|| ());
            run_job().unwrap();
            assert_matches!(run_job(), Err(LockError::Busy { .. }));
            tokio::time::advance(LONG_LEASE).await;
            run_job().unwrap();

            client.lock("short").min_hold(ms(50)).run(async {}).await.unwrap();
            client.lock("short").wait_forever().run_blocking(|| ()).unwrap();
        });
    });
}

/// In a child, because tokio's clock panics in such a destructor once any test has paused it.
#[tokio::test]
async fn a_blocking_call_works_in_a_thread_local_destructor() {
    struct UseOnDrop;
    impl Drop for UseOnDrop {
        fn drop(&mut self) {
            use_blocking_api();
        }
    }
    thread_local!(static VALUE: RefCell<Option<UseOnDrop>> = const { RefCell::new(None) });
    let run_thread = || {
        // Registered first, so that the thread-locals of the library and of tokio are destroyed before it.
        VALUE.set(Some(UseOnDrop));
        use_blocking_api();
    };
    run_in_child_process(|| None, async { thread::spawn(run_thread).join().unwrap() }).await;
}

/// In a child, because only a lone blocking call does its own I/O.
#[tokio::test]
async fn a_lone_blocking_call_survives_faults_of_its_own_connection() {
    let test = async {
        let deployment = Topology::Standalone.get_shared();
        let fixture = Fixture::new(deployment, Kind::Plain).await;
        let call = |wait| {
            let request = fixture.make_request().wait(wait);
            thread::spawn(|| request.run_blocking(|| ())).join().unwrap()
        };
        for fault in [Fault::HoldReply, Fault::HoldRequest] {
            call(LONG_WAIT_TIMEOUT).unwrap();
            let fault_handle = fixture.inject_fault(fault);
            assert_matches!(call(ms(100)), Err(LockError::Unavailable { .. }));
            fault_handle.wait_until_triggered().await;
            // Time for the rollback to overtake the acquire, whose reply arrives when no call is running.
            sleep(ms(100)).await;
            drop(fault_handle);
            sleep(ms(100)).await;
            fixture.assert_no_leaks().await;
        }
        list_proxies(deployment).for_each(Proxy::close_connections);
        call(LONG_WAIT_TIMEOUT).unwrap();
        fixture.assert_no_leaks().await;
    };
    run_in_child_process(|| None, test).await;
}

#[test]
fn shutdown_blocking_waits_for_bodies_only_outside_a_runtime() {
    run_with_timeout(|| {
        build_runtime().block_on(async {
            let client = Client::memory();
            let (pause, mut pause_handle) = super::make_pause();
            let call = spawn(client.lock("job").run_to_end(pause.wait()));
            pause_handle.wait_until_reached().await;
            client.shutdown_blocking();
            assert_matches!(client.lock("other").run_blocking(|| ()), Err(LockError::Closed { .. }));

            let shutdown = thread::spawn(move || {
                client.shutdown_blocking();
                client.activity().held
            });
            sleep(ms(50)).await;
            pause_handle.resume();
            call.await.unwrap().unwrap();
            assert_eq!(shutdown.join().unwrap(), 0);
        });
    });
}

#[test]
fn a_guard_reenters_and_downgrades_without_a_runtime() {
    let client = make_builder(&Topology::Standalone.get_shared().get_url()).connect_blocking().unwrap();
    let name = make_unique_name();
    client.health_blocking().unwrap();
    let writer = client.lock(&name).write().acquire_blocking().unwrap();
    let second_guard = writer.reenter_blocking().unwrap();
    assert_eq!(client.status_blocking(&name).unwrap().unwrap().holders[0].count, 2);
    second_guard.release_blocking().unwrap();

    let reader = writer.downgrade_blocking().unwrap();
    client.lock(&name).read().wait(Duration::ZERO).run_blocking(|| ()).unwrap();
    reader.release_blocking().unwrap();
    assert!(client.status_blocking(&name).unwrap().is_none());
}

#[test]
fn on_busy_replaces_only_the_blocking_calls_own_busy_error() {
    let client = Client::memory();
    let _other_holder = client.simulate_busy_blocking("busy").unwrap();
    let make_request = |name| client.lock(name).wait(Duration::ZERO);
    assert_eq!(make_request("busy").on_busy(|_| "skipped").run_blocking(|| "ran").unwrap(), "skipped");
    assert_eq!(make_request("free").on_busy(|_| "skipped").run_blocking(|| "ran").unwrap(), "ran");

    let nested_call = || make_request("busy").run_blocking(|| "ran");
    let error = make_request("free").on_busy(|_| Ok("skipped")).try_run_blocking(nested_call).unwrap_err();
    assert!(matches!(error, LockError::Busy { .. }) && !error.is_retryable(), "{error:?}");
}

#[test]
fn max_hold_is_rejected_for_a_blocking_body() {
    let outcome = Client::memory().lock("job").max_hold(LONG_LEASE).run_blocking(|| ());
    assert_error_contains(&outcome.unwrap_err(), "a blocking body cannot be stopped");
}

#[test]
fn a_blocking_call_reports_an_outage() {
    let client = Client::memory();
    client.simulate_unavailable(true).unwrap();
    let outcome = client.lock("job").wait(ms(20)).run_blocking(|| ());
    assert_matches!(outcome, Err(LockError::Unavailable { .. }));
    assert_matches!(client.health_blocking(), Err(LockError::Unavailable { .. }));
}
