use crate::harness::*;

super::on_each_backend!(Kind::Plain =>
    opposite_orders_do_not_deadlock,
    a_repeated_name_is_one_lock,
    a_busy_or_cancelled_call_leaves_no_name_locked,
    a_waiting_call_holds_no_later_name,
    a_thousand_names_are_acquired_together,
    multiple_names_work_with_every_kind,
    a_nested_call_acquires_only_the_names_not_yet_held,
);

fn make_multi_request<const N: usize>(client: &Client, fixture: &Fixture, suffixes: [char; N]) -> Request {
    client
        .lock_all(suffixes.map(|suffix| format!("{}/{suffix}", fixture.name)))
        .lease(LONG_LEASE)
        .wait(LONG_WAIT_TIMEOUT)
}

async fn opposite_orders_do_not_deadlock(fixture: &Fixture<'_>) {
    let checker = ExclusionChecker::default();
    let contenders =
        [(&fixture.client, ['a', 'b']), (&fixture.other_client, ['b', 'a']), (&fixture.client, ['b', 'a'])];
    let callers = contenders.map(async |(client, names)| {
        for _ in 0..25 {
            make_multi_request(client, fixture, names)
                .run(checker.clone().hold_briefly(Kind::Keys))
                .await
                .unwrap();
        }
    });
    join_all(callers).await;
}

async fn a_repeated_name_is_one_lock(fixture: &Fixture<'_>) {
    let guard = make_multi_request(&fixture.client, fixture, ['a', 'a']).acquire().await.unwrap();
    assert_eq!(fixture.with_name(format!("{}/a", fixture.name)).get_hold_counts().await, [1]);
    guard.release().await.unwrap();
}

async fn a_busy_or_cancelled_call_leaves_no_name_locked(fixture: &Fixture<'_>) {
    for (locked, others) in [('a', ['b', 'c']), ('b', ['a', 'c']), ('c', ['a', 'b'])] {
        let other_guard =
            make_multi_request(&fixture.other_client, fixture, [locked]).acquire().await.unwrap();
        let request = || make_multi_request(&fixture.client, fixture, ['a', 'b', 'c']);
        let refused = request().wait(Duration::ZERO).run(must_not_run()).await;
        assert_matches!(refused, Err(LockError::Busy { name, .. }) if name.ends_with(locked));
        make_multi_request(&fixture.other_client, fixture, others).run(async {}).await.unwrap();

        abort_task(fixture.spawn_waiter(&fixture.client, request()).await).await;
        make_multi_request(&fixture.other_client, fixture, others).run(async {}).await.unwrap();
        other_guard.release().await.unwrap();
    }
}

async fn a_waiting_call_holds_no_later_name(fixture: &Fixture<'_>) {
    let mut blocking_guards = Vec::new();
    for name in ['b', 'd', 'f', 'h'] {
        blocking_guards
            .push(make_multi_request(&fixture.other_client, fixture, [name]).acquire().await.unwrap());
    }
    let request = make_multi_request(&fixture.client, fixture, ['a', 'b', 'c', 'd', 'e', 'f', 'g', 'h', 'i']);
    let waiter = spawn(request.run(async {}));
    for (reached, blocking_guard) in ['a', 'c', 'e', 'g'].into_iter().zip(blocking_guards) {
        let name = format!("{}/{reached}", fixture.name);
        wait_until("the call holds the preceding name", async || {
            fixture.other_client.status(&name).await.unwrap().is_some()
        })
        .await;
        make_multi_request(&fixture.other_client, fixture, ['i']).run(async {}).await.unwrap();
        blocking_guard.release().await.unwrap();
    }
    waiter.await.unwrap().unwrap();
}

async fn a_thousand_names_are_acquired_together(fixture: &Fixture<'_>) {
    let names = || (0..1000).map(|index| format!("{}/{index}", fixture.name));
    let guard =
        fixture.client.lock_all(names()).lease(LONG_LEASE).wait(LONG_WAIT_TIMEOUT).acquire().await.unwrap();
    let statuses =
        join_all(names().map(async |name| fixture.other_client.status(&name).await.unwrap())).await;
    assert!(statuses.iter().all(Option::is_some));
    guard.release().await.unwrap();
}

async fn multiple_names_work_with_every_kind(fixture: &Fixture<'_>) {
    let kinds = [
        (Request::read as fn(Request) -> Request, Kind::Write),
        (Request::write, Kind::Read),
        (Request::fair, Kind::Fair),
        (|request| request.permits(1), Kind::Permits),
    ];
    for (kind, conflicting_kind) in kinds {
        let guard = kind(make_multi_request(&fixture.client, fixture, ['a', 'b'])).acquire().await.unwrap();
        for suffix in ['a', 'b'] {
            assert!(
                is_busy(
                    conflicting_kind
                        .make_request(&fixture.other_client, &format!("{}/{suffix}", fixture.name))
                )
                .await
            );
        }
        guard.release().await.unwrap();
    }
}

async fn a_nested_call_acquires_only_the_names_not_yet_held(fixture: &Fixture<'_>) {
    let locked = async || {
        join_all(
            ['a', 'b', 'c'].map(|name| is_busy(make_multi_request(&fixture.other_client, fixture, [name]))),
        )
        .await
    };
    let body = async {
        assert_eq!(
            make_multi_request(&fixture.client, fixture, ['b', 'c']).run(locked()).await.unwrap(),
            [true, true, true]
        );
        assert_eq!(locked().await, [true, true, false]);
    };
    make_multi_request(&fixture.client, fixture, ['a', 'b']).run(body).await.unwrap();
}

#[tokio::test]
async fn a_name_lost_while_another_is_awaited_keeps_the_body_from_running_without_it() {
    let fixture = Fixture::new(get_shared_server(), Kind::Plain).await;
    let second = make_multi_request(&fixture.other_client, &fixture, ['b']).acquire().await.unwrap();
    let waiter = fixture
        .spawn_waiter(
            &fixture.client,
            make_multi_request(&fixture.client, &fixture, ['a', 'b'])
                .lease(SHORT_LEASE)
                .wait(3 * SHORT_LEASE),
        )
        .await;
    fixture.other_client.force_unlock(&format!("{}/a", fixture.name)).await.unwrap();
    let _first = make_multi_request(&fixture.other_client, &fixture, ['a']).acquire().await.unwrap();
    sleep(SHORT_LEASE).await;
    second.release().await.unwrap();
    assert_matches!(
        waiter.await.unwrap(),
        Err(LockError::Busy { .. } | LockError::Lost { finished: false, .. })
    );
}

#[tokio::test]
async fn a_timeout_after_contention_on_one_name_is_busy_while_the_next_has_no_reply() {
    let mut fixture = Fixture::new(get_shared_server(), Kind::Plain).await;
    fixture.client = make_builder(&get_shared_server().get_url())
        .command_timeout(LONG_WAIT_TIMEOUT)
        .connect()
        .await
        .unwrap();
    let first = make_multi_request(&fixture.other_client, &fixture, ['a']).acquire().await.unwrap();
    let waiter = fixture
        .spawn_waiter(
            &fixture.client,
            make_multi_request(&fixture.client, &fixture, ['a', 'b']).wait(2 * SHORT_LEASE),
        )
        .await;
    wait_until("the second name is rolled back", async || fixture.client.activity().releasing == 0).await;
    let _fault_handle = fixture.with_name(format!("{}/b", fixture.name)).inject_fault(Fault::HoldRequest);
    first.release().await.unwrap();
    assert_matches!(waiter.await.unwrap(), Err(LockError::Busy { .. }));
}
