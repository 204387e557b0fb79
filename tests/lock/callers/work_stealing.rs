//! A rayon worker runs unrelated jobs on top of a locked body that waits. They are other owners.

use std::sync::mpsc;
use std::thread;

use rayon::prelude::*;
use rayon::{ThreadPool, ThreadPoolBuilder};

use crate::harness::*;

fn build_pool(thread_count: usize) -> ThreadPool {
    ThreadPoolBuilder::new().num_threads(thread_count).build().unwrap()
}

/// Call this on a worker of a pool with two threads. Waits in `join` until this worker has stolen and
/// run `job`, which is submitted from outside the pool.
fn steal_job<T: Send>(pool: &ThreadPool, job: impl FnOnce() -> T + Send) -> T {
    let worker = thread::current().id();
    let (started_sender, started_receiver) = mpsc::channel();
    let wait_for_other_worker = move || started_receiver.recv_timeout(TEST_TIMEOUT).unwrap();
    let occupy_other_worker = move || {
        started_sender.send(()).unwrap();
        let submit_job = || {
            pool.install(|| {
                assert_eq!(thread::current().id(), worker);
                job()
            })
        };
        thread::scope(|scope| scope.spawn(submit_job).join().unwrap())
    };
    rayon::join(wait_for_other_worker, occupy_other_worker).1
}

fn get_lock_name() -> Option<String> {
    lock_core::current().map(|hold| hold.name().to_owned())
}

#[test]
fn a_stolen_job_is_not_the_holder() {
    let (client, pool) = (Client::memory(), build_pool(2));
    for kind in Kind::ALL {
        let name = make_unique_name();
        let stolen_job = || {
            assert_eq!(get_lock_name(), None);
            let request = kind.get_conflicting_kind().make_request(&client, &name).wait_forever();
            let error = request.run_blocking(|| ()).expect_err("a second holder");
            assert!(matches!(error, LockError::Busy { .. }) && !error.is_retryable(), "{error:?}");
        };
        let body = || {
            steal_job(&pool, stolen_job);
            // The body is the holder again once the stolen job has ended.
            kind.make_request(&client, &name).wait(Duration::ZERO).run_blocking(get_lock_name).unwrap()
        };
        let nested_name = pool.install(|| kind.make_request(&client, &name).run_blocking(body)).unwrap();
        assert_eq!(nested_name, Some(name));
    }
}

#[test]
fn a_job_stolen_under_a_guard_or_an_async_body_is_not_the_holder() {
    let (client, pool) = (Client::memory(), build_pool(2));
    let body = || {
        let outcome = steal_job(&pool, || client.lock("account").run_blocking(|| ()));
        assert_matches!(outcome, Err(LockError::Busy { .. }));
        assert_eq!(get_lock_name().as_deref(), Some("account"));
    };
    pool.install(|| {
        client.lock("account").acquire_blocking().unwrap().run_blocking(body).unwrap();
        build_runtime().block_on(client.lock("account").run(async { body() })).unwrap();
    });
}

#[test]
fn a_stolen_job_reenters_only_its_own_locks() {
    let (client, pool) = (Client::memory(), build_pool(2));
    let try_lock = |name| client.lock(name).wait(Duration::ZERO).run_blocking(get_lock_name);
    let stolen_body = || {
        assert_eq!(try_lock("own").unwrap().as_deref(), Some("own"));
        assert_matches!(try_lock("interrupted"), Err(LockError::Busy { .. }));
    };
    let stolen_job = || {
        let _other_holder = client.simulate_busy_blocking("busy").unwrap();
        assert!(try_lock("busy").unwrap_err().is_retryable());
        client.lock("own").run_blocking(stolen_body).unwrap();
    };
    pool.install(|| client.lock("interrupted").run_blocking(|| steal_job(&pool, stolen_job))).unwrap();
}

#[test]
fn a_stolen_job_gets_its_own_share_of_a_shared_lock() {
    let (client, pool) = (Client::memory(), build_pool(2));
    for request in [client.lock("readers").read(), client.lock("permits").permits(2)] {
        let count_holders = || client.activity().held;
        let stolen_job = || request.clone().run_blocking(count_holders).unwrap();
        assert_eq!(
            pool.install(|| request.clone().run_blocking(|| steal_job(&pool, stolen_job))).unwrap(),
            2
        );
    }
}

#[test]
fn a_job_that_runs_in_yield_now_is_not_the_holder() {
    let (client, pool) = (Client::memory(), build_pool(1));
    let (sender, receiver) = mpsc::channel();
    let request = client.lock("account");
    pool.spawn(move || {
        let earlier_request = request.clone();
        rayon::spawn(move || sender.send(earlier_request.run_blocking(|| ())).unwrap());
        request.run_blocking(rayon::yield_now).unwrap();
    });
    assert_matches!(receiver.recv_timeout(TEST_TIMEOUT).unwrap(), Err(LockError::Busy { .. }));
}

#[test]
fn parallel_calls_whose_bodies_use_the_pool_make_progress() {
    const KEY_COUNT: usize = 3;
    let client = Client::connect_blocking(&Topology::Standalone.get_shared().get_url()).unwrap();
    let locks: [_; KEY_COUNT] = std::array::from_fn(|_| (make_unique_name(), ExclusionChecker::default()));
    let call = |index: usize| {
        let (name, checker) = &locks[index % KEY_COUNT];
        let outcome = client.lock(name).wait(ms(20)).run_blocking(|| {
            let _entry = checker.enter(1);
            (0..8).into_par_iter().for_each(|_| thread::sleep(Duration::from_micros(200)));
        });
        assert_matches!(outcome, Ok(()) | Err(LockError::Busy { .. } | LockError::Unavailable { .. }));
        outcome.is_ok()
    };
    let success_count =
        build_pool(4).install(|| (0..200).into_par_iter().filter(|index| call(*index)).count());
    assert!(success_count >= KEY_COUNT, "{success_count} calls succeeded");
}
