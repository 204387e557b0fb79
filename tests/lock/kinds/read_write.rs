use crate::harness::*;

super::on_each_backend!(Kind::Read =>
    readers_hold_concurrently,
    a_writer_blocks_readers_and_its_release_admits_all,
    a_waiting_writer_blocks_new_readers_until_it_is_cancelled,
    overlapping_readers_do_not_starve_a_writer,
    a_reader_reenters_past_a_waiting_writer,
);

fn make_read_request(client: &Client, fixture: &Fixture) -> Request {
    Kind::Read.make_request(client, &fixture.name)
}

async fn readers_hold_concurrently(fixture: &Fixture<'_>) {
    let readers = [
        &fixture.client,
        &fixture.client,
        &fixture.other_client,
        &fixture.other_client,
        &fixture.other_client,
        &fixture.client,
    ];
    let guards = join_all(readers.map(|client| make_read_request(client, fixture).acquire())).await;
    for guard in guards {
        fixture.assert_locked().await;
        guard.unwrap().release().await.unwrap();
    }
    fixture.assert_unlocked().await;
}

async fn a_writer_blocks_readers_and_its_release_admits_all(fixture: &Fixture<'_>) {
    let writer = fixture.make_conflicting_request().acquire().await.unwrap();
    assert!(is_busy(fixture.make_request()).await);
    let readers = [(); 5].map(|()| spawn(fixture.make_request().acquire()));
    wait_until_waiter_count(&fixture.client, readers.len()).await;
    writer.release().await.unwrap();
    assert!(join_all(readers).await.iter().all(|guard| matches!(guard, Ok(Ok(_)))));
}

async fn a_waiting_writer_blocks_new_readers_until_it_is_cancelled(fixture: &Fixture<'_>) {
    let _reader = fixture.make_request().acquire().await.unwrap();
    let writer = fixture.spawn_conflicting_waiter().await;
    assert!(is_busy(make_read_request(&fixture.client, fixture)).await);
    assert!(is_busy(make_read_request(&fixture.other_client, fixture)).await);

    abort_task(writer).await;
    wait_until("the writer's intent key is deleted", async || fixture.other_client.activity().releasing == 0)
        .await;
    assert!(!is_busy(fixture.make_request()).await);
}

async fn overlapping_readers_do_not_starve_a_writer(fixture: &Fixture<'_>) {
    let (checker, is_written) = (ExclusionChecker::default(), AtomicBool::new(false));
    // The readers overlap, so the lock is never free by chance.
    let readers = [37, 41, 43, 47, 53, 59].map(async |hold_millis| {
        while !is_written.load(SeqCst) {
            let body = async {
                let _entry = checker.enter(usize::MAX);
                sleep(ms(hold_millis)).await;
            };
            fixture.make_request().run(body).await.unwrap();
        }
    });
    let writer = async {
        sleep(ms(100)).await;
        fixture.make_conflicting_request().run(checker.clone().hold_briefly(Kind::Write)).await.unwrap();
        is_written.store(true, SeqCst);
    };
    join!(join_all(readers), writer);
}

async fn a_reader_reenters_past_a_waiting_writer(fixture: &Fixture<'_>) {
    let body = async {
        let writer = spawn(fixture.make_conflicting_request().run(async {}));
        wait_until_waiter_count(&fixture.other_client, 1).await;
        fixture.make_request().wait(Duration::ZERO).run(async {}).await.unwrap();
        (writer,)
    };
    fixture.make_request().run(body).await.unwrap().0.await.unwrap().unwrap();
}

#[tokio::test]
async fn no_reader_shortens_anothers_hold() {
    let fixture = Fixture::new(get_shared_server(), Kind::Read).await;
    let long = fixture.make_request().acquire().await.unwrap();
    let short =
        make_read_request(&fixture.other_client, &fixture).lease(SHORT_LEASE).acquire().await.unwrap();
    assert!(fixture.get_ttl().await > 10 * SHORT_LEASE, "by acquiring");
    sleep(SHORT_LEASE).await;
    assert!(fixture.get_ttl().await > 10 * SHORT_LEASE, "by renewing");
    short.release().await.unwrap();
    assert!(fixture.get_ttl().await > 10 * SHORT_LEASE, "by releasing");
    long.release().await.unwrap();
}

#[tokio::test]
async fn releasing_the_longest_read_hold_shortens_the_ttl() {
    let fixture = Fixture::new(get_shared_server(), Kind::Read).await;
    let _short =
        make_read_request(&fixture.other_client, &fixture).lease(SHORT_LEASE).acquire().await.unwrap();
    fixture.make_request().run(async {}).await.unwrap();
    assert!(fixture.get_ttl().await <= SHORT_LEASE);
    fixture.assert_locked().await;
}

/// Redisson's rule gives both names the same auxiliary keys.
#[tokio::test]
async fn a_reader_outlives_one_on_the_same_name_in_braces() {
    let fixture = Fixture::new(get_shared_server(), Kind::Read).await;
    let reader = fixture.make_request().acquire().await.unwrap();
    fixture.with_name(format!("{{{}}}", fixture.name)).make_request().run(async {}).await.unwrap();
    fixture.assert_locked().await;
    reader.release().await.unwrap();
}
