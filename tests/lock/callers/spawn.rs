//! `lock_core::spawn` and `spawn_blocking`.

use lock_core::current;

use super::*;

#[tokio::test]
async fn a_cancelled_call_loses_no_update_of_its_blocking_task() {
    let fixture = Fixture::new(get_shared_server(), Kind::Plain).await;
    let balance = Arc::new(AtomicU32::new(0));
    let deposit = |pause: Option<Pause>| {
        let balance = balance.clone();
        let update = move || {
            let value = balance.load(SeqCst);
            if let Some(pause) = pause {
                pause.wait_blocking();
            }
            balance.store(value + 1, SeqCst);
        };
        async { lock_core::spawn_blocking(update).await.unwrap() }
    };
    let (pause, mut paused) = make_pause();
    let first = spawn(fixture.make_request().run(deposit(Some(pause))));
    paused.wait_until_reached().await;
    abort_task(first).await;
    wait_until("no release is pending", async || fixture.client.activity().releasing == 0).await;

    let second = spawn(fixture.make_conflicting_request().run(deposit(None)));
    let is_waiting = async || second.is_finished() || fixture.has_subscribed_waiter(&fixture.other_client);
    wait_until("the second call waits or ends", is_waiting).await;
    paused.resume();
    second.await.unwrap().unwrap();
    assert_eq!(balance.load(SeqCst), 2);
}

#[test]
fn the_lock_is_released_when_the_call_and_all_its_tasks_have_ended() {
    run_on_each_backend(async |fixture| {
        let ((first_pause, mut first), (second_pause, mut second)) = (make_pause(), make_pause());
        let body = async {
            let grandchild = || (lock_core::spawn_blocking(|| second_pause.wait_blocking()),);
            (lock_core::spawn(first_pause.wait()), lock_core::spawn(async { grandchild() }))
        };
        let (first_task, parent_task) = fixture.make_request().run(body).await.unwrap();
        let (second_task,) = parent_task.await.unwrap();
        join!(first.wait_until_reached(), second.wait_until_reached());
        fixture.assert_locked().await;

        first.resume();
        first_task.await.unwrap();
        sleep(2 * Kind::MIN_HOLD).await;
        fixture.assert_locked().await;
        second.resume();
        second_task.await.unwrap();
        fixture.wait_until_unlocked().await;
    });
}

#[test]
fn a_call_that_joins_its_tasks_releases_before_it_returns() {
    run_on_each_backend(async |fixture| {
        let body = async {
            lock_core::spawn(async {}).await.unwrap();
            lock_core::spawn_blocking(|| ()).await.unwrap();
            assert!(lock_core::spawn(async { panic!("expected") }).await.unwrap_err().is_panic());
        };
        fixture.make_request().run(body).await.unwrap();
        fixture.assert_unlocked().await;
    });
}

#[tokio::test]
async fn tasks_inherit_the_token_and_the_scoped_client() {
    let client = Client::memory();
    let inspect = || (current().unwrap().token(), lock_core::default_client().unwrap().activity().held);
    let body = async {
        let expected = (current().unwrap().token(), 1);
        assert!(expected.0.is_some());
        assert_eq!(lock_core::spawn(async move { inspect() }).await.unwrap(), expected);
        assert_eq!(lock_core::spawn_blocking(inspect).await.unwrap(), expected);
        assert!(spawn(async { current() }).await.unwrap().is_none());
    };
    client.scope(lock_core::lock("name").fenced().run(body)).await.unwrap();
    assert!(lock_core::spawn(async { current() }).await.unwrap().is_none());
    assert!(lock_core::spawn_blocking(current).await.unwrap().is_none());
}

#[tokio::test(flavor = "multi_thread", worker_threads = 2)]
async fn sibling_tasks_reenter_one_at_a_time() {
    let fixture = Fixture::new(get_shared_server(), Kind::Plain).await;
    let checker = ExclusionChecker::default();
    let reenter = || fixture.make_request().run(checker.clone().hold_briefly(Kind::Plain));
    let body = async {
        let runtime = tokio::runtime::Handle::current();
        let blocking_call = reenter();
        let mut tasks: Vec<_> = (0..20).map(|_| lock_core::spawn(reenter())).collect();
        tasks.push(lock_core::spawn_blocking(move || runtime.block_on(blocking_call)));
        reenter().await.unwrap();
        for outcome in join_all(tasks).await {
            outcome.unwrap().unwrap();
        }
    };
    fixture.make_request().run(body).await.unwrap();
    fixture.assert_unlocked().await;
}

#[test]
fn a_loss_aborts_an_async_task_that_outlives_its_call() {
    run_on_each_backend(async |fixture| {
        let (pause, mut paused) = make_pause();
        let request = fixture.make_request().lease(3 * SHORT_LEASE);
        let (task,) = request.run(async { (lock_core::spawn(pause.wait()),) }).await.unwrap();
        paused.wait_until_reached().await;
        fixture.force_unlock().await;
        assert!(await_with_timeout("the task to be aborted", task).await.unwrap_err().is_cancelled());
    });
}

#[tokio::test]
async fn the_loss_of_an_outer_lock_aborts_the_task_of_an_inner_call() {
    let client = Client::memory();
    let inner = client.lock("inner").run(async { (lock_core::spawn(must_not_run()),) });
    let (task,) = client.lock("outer").try_run(inner).await.unwrap();
    client.simulate_loss("outer").unwrap();
    assert!(task.await.unwrap_err().is_cancelled());
    wait_until_idle(&client).await;
}

#[tokio::test]
async fn with_on_lost_finish_a_task_continues_after_a_loss() {
    let client = Client::memory();
    let body = async { (lock_core::spawn(async { current().unwrap().lost().await }),) };
    let (task,) = client.lock("name").on_lost(OnLost::Finish).run(body).await.unwrap();
    client.simulate_loss("name").unwrap();
    assert_eq!(task.await.unwrap(), LossReason::Gone);
}

#[tokio::test]
async fn after_a_loss_local_callers_wait_for_a_blocking_task() {
    let fixture = Fixture::new(get_shared_server(), Kind::Plain).await;
    let (pause, mut paused) = make_pause();
    let body = async { lock_core::spawn_blocking(|| pause.wait_blocking()).await.unwrap() };
    let call = spawn(fixture.make_request().lease(3 * SHORT_LEASE).run(body));
    paused.wait_until_reached().await;
    fixture.force_unlock().await;
    assert_matches!(call.await.unwrap(), Err(LockError::Lost { finished: false, .. }));

    assert!(is_busy(fixture.make_request()).await);
    paused.resume();
    fixture.make_request().run(async {}).await.unwrap();
}

#[tokio::test]
async fn a_blocking_task_keeps_the_election_after_the_term_has_ended() {
    let fixture = Fixture::new(get_shared_server(), Kind::Plain).await;
    let lease = 2 * SHORT_LEASE;
    let (pause, mut paused) = make_pause();
    let mut work = Some(|| {
        let reason = current().unwrap().lost_blocking();
        pause.wait_blocking();
        reason
    });
    let election = fixture.client.create_election(&fixture.name).lease(lease);
    let lead = |_| std::future::ready(Some(lock_core::spawn_blocking(work.take().unwrap())));
    let task = election.run_as_leader(lead).await.unwrap().flatten().unwrap();
    paused.wait_until_reached().await;

    let successor = fixture.make_conflicting_request().wait(2 * lease);
    assert_matches!(successor.run(must_not_run()).await, Err(LockError::Busy { .. }));
    paused.resume();
    assert_eq!(task.await.unwrap(), LossReason::Released);
    fixture.wait_until_unlocked().await;
}

#[tokio::test]
async fn a_task_from_the_destructor_of_a_stopped_body_keeps_the_lock() {
    for max_hold in [None, Some(ms(50))] {
        let client = Client::memory();
        let (pause, mut paused) = make_pause();
        let (started, start) = oneshot::channel();
        let body = async {
            let _rollback = run_on_drop(|| drop(lock_core::spawn_blocking(|| pause.wait_blocking())));
            started.send(()).unwrap();
            pending::<()>().await;
        };
        let request = client.lock("name");
        match max_hold {
            Some(limit) => assert!(request.max_hold(limit).run(body).await.is_err()),
            None => drop(futures_util::future::select(Box::pin(request.run(body)), start).await),
        }
        paused.wait_until_reached().await;
        assert!(is_busy(client.lock("name")).await, "released during the rollback, with {max_hold:?}");
        paused.resume();
        wait_until_idle(&client).await;
    }
}

#[test]
fn a_blocking_task_that_never_starts_drops_its_captures_under_the_lock() {
    let runtime = tokio::runtime::Builder::new_current_thread().enable_all().max_blocking_threads(1).build();
    runtime.unwrap().block_on(async {
        let client = Client::memory();
        let (pause, mut paused) = make_pause();
        let _occupant = tokio::task::spawn_blocking(|| pause.wait_blocking());
        paused.wait_until_reached().await;

        let (sender, loss) = oneshot::channel();
        let body = async {
            let hold = current().unwrap();
            let capture = run_on_drop(move || sender.send(hold.loss()).unwrap());
            (lock_core::spawn_blocking(|| drop(capture)),)
        };
        let (task,) = client.lock("name").run(body).await.unwrap();
        task.abort();
        paused.resume();
        assert!(task.await.unwrap_err().is_cancelled());
        assert_eq!(loss.await, Ok(None));
    });
}
