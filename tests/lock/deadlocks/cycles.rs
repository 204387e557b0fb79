//! Each shape of deadlock has exactly one victim.

use super::*;

async fn assert_opposite_orders_have_one_victim(fixture: &Fixture<'_>) {
    let (error, deadlock) = assert_one_victim(join_calls(spawn_opposite_calls(fixture).await).await);
    assert!(!error.is_retryable(), "the outer body has started");
    let mut names: Vec<_> = deadlock.waits.iter().map(|wait| wait.name.clone()).collect();
    names.sort();
    assert_eq!(names, [fixture.name.clone(), format!("{}-second", fixture.name)]);
    for wait in &deadlock.waits {
        assert_eq!((wait.function.as_deref(), wait.process), (Some("inner"), std::process::id()));
    }
}

#[test]
fn opposite_orders_have_one_victim_for_every_kind_and_topology() {
    std::thread::scope(|scope| {
        for topology in [Topology::Standalone, Topology::Sentinel, Topology::Cluster] {
            scope.spawn(move || {
                run_for_each_kind(topology.get_shared(), assert_opposite_orders_have_one_victim)
            });
        }
        run_for_each_kind_in_memory(assert_opposite_orders_have_one_victim);
    });
}

#[tokio::test(start_paused = true)]
async fn the_latest_wait_is_the_victim_on_a_paused_clock() {
    let client = Client::memory();
    let run_call = async |outer, inner, delay| {
        let body = sleep(delay).then(|()| client.lock(inner).wait_forever().run(async {}));
        client.lock(outer).try_run(body).await
    };
    let outcomes = join!(run_call("a", "b", ms(60_000)), run_call("b", "a", ms(1)));
    assert_matches!(outcomes, (Err(LockError::Busy { deadlock: Some(_), .. }), Ok(())));
}

#[tokio::test]
async fn a_cycle_of_three_spares_the_other_waiters() {
    run_on_each_backend(async |pair| {
        let make_pair =
            |index, outer, inner| (pair.make_request(index, outer), pair.make_request(index, inner));
        let pairs =
            [make_pair(0, "a", "b"), make_pair(1, "b", "c"), make_pair(0, "c", "a"), make_pair(1, "d", "a")];
        let (_, deadlock) = assert_one_victim(join_calls(spawn_nested_calls(pairs).await).await);
        assert_eq!(deadlock.waits.len(), 3);
    })
    .await;
}

#[tokio::test]
async fn the_earlier_keys_of_a_waiting_call_are_part_of_a_cycle() {
    run_on_each_backend(async |pair| {
        let guard = pair.make_request(0, "b").acquire().await.unwrap();
        let keys_call = spawn(pair.make_keys_request(1, ["a", "b"]).run(async {}));
        wait_until("the first key is granted", async || {
            pair.clients[0].status(&pair.format_name("a")).await.unwrap().is_some()
        })
        .await;
        let outcome = guard.run(pair.make_request(0, "a").run(async {})).await.unwrap();
        drop(guard);
        assert_one_victim(vec![outcome, keys_call.await.unwrap()]);
    })
    .await;
}

#[tokio::test]
async fn a_reader_behind_a_waiting_writer_is_part_of_a_cycle() {
    run_on_each_backend(async |pair| {
        let reader = pair.make_request(0, "a").read().acquire().await.unwrap();
        let writer = spawn(pair.make_request(1, "a").write().run(async {}));
        wait_until("the writer keeps readers out", async || is_busy(pair.make_request(0, "a").read()).await)
            .await;
        let [call] =
            spawn_nested_calls([(pair.make_request(1, "b"), pair.make_request(1, "a").read())]).await;
        let outcome = reader.run(pair.make_request(0, "b").run(async {})).await.unwrap();
        drop(reader);
        assert_one_victim(vec![outcome, call.await.unwrap()]);
        writer.await.unwrap().unwrap();
    })
    .await;
}

#[tokio::test]
async fn a_semaphore_whose_permits_are_all_blocked_is_part_of_a_cycle() {
    run_on_each_backend(async |pair| {
        let make_permit_request = |index| pair.make_request(index, "a").permits(2);
        let guard = pair.make_request(0, "b").acquire().await.unwrap();
        let calls = spawn_nested_calls(
            [0, 1].map(|index| (make_permit_request(index), pair.make_request(index, "b"))),
        )
        .await;
        let outcome = guard.run(make_permit_request(0).run(async {})).await.unwrap();
        drop(guard);
        assert_one_victim([join_calls(calls).await, vec![outcome]].concat());
    })
    .await;
}

#[tokio::test]
async fn a_task_that_inherits_a_hold_is_part_of_a_cycle() {
    run_on_each_backend(async |pair| {
        let guard = pair.make_request(0, "a").acquire().await.unwrap();
        let [call] = spawn_nested_calls([(pair.make_request(1, "b"), pair.make_request(1, "a"))]).await;
        let mut task = None;
        guard
            .run(async { task = Some(lock_core::spawn(pair.make_request(0, "b").run(async {}))) })
            .await
            .unwrap();
        drop(guard);
        assert_one_victim(join_calls([call, task.unwrap()]).await);
    })
    .await;
}

#[tokio::test]
async fn blocking_calls_are_part_of_a_cycle() {
    run_on_each_backend(async |pair| {
        let barrier = Arc::new(std::sync::Barrier::new(2));
        let calls = [(0, "a", "b"), (1, "b", "a")].map(|(index, outer, inner)| {
            let (outer, inner, barrier) =
                (pair.make_request(index, outer), pair.make_request(index, inner), barrier.clone());
            tokio::task::spawn_blocking(move || {
                outer.try_run_blocking(|| {
                    barrier.wait();
                    inner.run_blocking(|| ())
                })
            })
        });
        assert_one_victim(join_calls(calls).await);
    })
    .await;
}

#[tokio::test]
async fn a_call_that_waits_for_its_own_hold_through_another_client_is_a_cycle() {
    let fixture = Fixture::new(get_shared_server(), Kind::Plain).await;
    let calls = spawn_nested_calls([(fixture.make_request(), fixture.make_conflicting_request())]).await;
    assert_eq!(assert_one_victim(join_calls(calls).await).1.waits.len(), 1);
}

#[tokio::test]
async fn a_client_with_detection_off_is_never_the_victim() {
    let mut fixture = Fixture::new(get_shared_server(), Kind::Plain).await;
    fixture.other_client =
        make_builder(&get_shared_server().get_url()).deadlock_detection(false).connect().await.unwrap();
    let outcomes = join_calls(spawn_opposite_calls(&fixture).await).await;
    assert_matches!(outcomes[..], [Err(LockError::Busy { deadlock: Some(_), .. }), Ok(())]);
}
