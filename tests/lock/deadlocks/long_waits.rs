//! Waits that resemble a cycle, and that end by themselves.

use super::*;

/// Asserts that `calls` still wait after any deadlock would have been resolved, and succeed after `unblock`.
async fn assert_no_victim<const N: usize>(calls: [Call; N], unblock: impl FnOnce()) {
    sleep(DETECTION_TIME).await;
    let is_waiting = calls.iter().all(|call| !call.is_finished());
    unblock();
    let outcomes = join_calls(calls).await;
    assert!(is_waiting && outcomes.iter().all(Result::is_ok), "{outcomes:?}");
}

#[tokio::test]
async fn a_semaphore_with_another_running_holder_is_not_deadlocked() {
    run_on_each_backend(async |pair| {
        let make_permit_request = |index| pair.make_request(index, "a").permits(2);
        let running = RunningCall::start(make_permit_request(0)).await;
        let pairs = [
            (make_permit_request(0), pair.make_request(0, "b")),
            (pair.make_request(1, "b"), make_permit_request(1)),
        ];
        assert_no_victim(spawn_nested_calls(pairs).await, || drop(running)).await;
    })
    .await;
}

#[tokio::test]
async fn a_permit_that_min_hold_retains_is_not_deadlocked() {
    run_on_each_backend(async |pair| {
        let make_permit_request = |index| pair.make_request(index, "a").permits(2);
        make_permit_request(0).min_hold(DETECTION_TIME).run(async {}).await.unwrap();
        let pairs = [
            (make_permit_request(0), pair.make_request(0, "b")),
            (pair.make_request(1, "b"), make_permit_request(1)),
        ];
        assert_matches!(join_calls(spawn_nested_calls(pairs).await).await[..], [Ok(()), Ok(())]);
    })
    .await;
}

#[tokio::test]
async fn a_hold_in_another_branch_of_the_waiting_task_is_not_deadlocked() {
    run_on_each_backend(async |pair| {
        let guard = pair.make_request(0, "a").acquire().await.unwrap();
        let [call] = spawn_nested_calls([(pair.make_request(1, "b"), pair.make_request(1, "a"))]).await;
        let holding_branch = async move { guard.run(sleep(DETECTION_TIME)).await };
        let outcomes = join!(holding_branch, pair.make_request(0, "b").run(async {}), call);
        assert_matches!(outcomes, (Ok(()), Ok(()), Ok(Ok(()))));
    })
    .await;
}

#[tokio::test]
async fn a_guard_that_another_task_releases_is_not_deadlocked() {
    run_on_each_backend(async |pair| {
        let guard = pair.make_request(0, "a").acquire().await.unwrap();
        let [call] = spawn_nested_calls([(pair.make_request(1, "b"), pair.make_request(1, "a"))]).await;
        let unblocking_task = spawn(assert_no_victim([call], || drop(guard)));
        pair.make_request(0, "b").run(async {}).await.unwrap();
        unblocking_task.await.unwrap();
    })
    .await;
}

#[tokio::test]
async fn a_task_that_inherits_no_hold_is_not_deadlocked() {
    run_on_each_backend(async |pair| {
        let guard = pair.make_request(0, "a").acquire().await.unwrap();
        let [call] = spawn_nested_calls([(pair.make_request(1, "b"), pair.make_request(1, "a"))]).await;
        let mut task = None;
        let body = async {
            task = Some(spawn(pair.make_request(0, "b").run(async {})));
            sleep(DETECTION_TIME).await;
        };
        guard.run(body).await.unwrap();
        drop(guard);
        assert_matches!(join_calls([call, task.unwrap()]).await[..], [Ok(()), Ok(())]);
    })
    .await;
}

#[tokio::test]
async fn a_long_wait_that_has_moved_to_another_task_is_not_deadlocked() {
    run_on_each_backend(async |pair| {
        let guard = pair.make_request(0, "a").acquire().await.unwrap();
        let other_guard = pair.make_request(1, "b").acquire().await.unwrap();
        let mut wait = Box::pin(pair.make_request(0, "b").run(async {}));
        guard.run(tokio::time::timeout(ms(1200), &mut wait)).await.unwrap().unwrap_err();
        let inner = pair.make_request(1, "a");
        let calls = [spawn(wait), spawn(async move { other_guard.run(inner.run(async {})).await? })];
        assert_no_victim(calls, || drop(guard)).await;
    })
    .await;
}

#[tokio::test]
async fn a_hold_with_no_record_is_not_deadlocked() {
    let server = get_shared_server();
    let fixture = Fixture::new(server, Kind::Plain).await;
    server.run_command(&["HSET", &fixture.name, "0f8fad5b-d9cb-469f-a165-70867728950e:1", "1"]);
    let outer = fixture.with_name(make_unique_name());
    let calls = spawn_nested_calls([(outer.make_request(), fixture.make_request())]).await;
    assert_no_victim(calls, || server.run_command(&["DEL", &fixture.name])).await;
}
