//! The records in Redis, and servers that refuse them.

use super::*;

fn format_records_key(name: &str) -> String {
    format!("redission_lock_calls:{{{name}}}:{}", name.len())
}

/// Returns the holder and waiter records of all clients.
pub(super) fn read_lines(server: &Server, name: &str) -> Vec<String> {
    let values: Vec<String> = server.query(&["HVALS", &format_records_key(name)]);
    values.iter().flat_map(|value| value.lines().skip(1)).map(str::to_owned).collect()
}

#[tokio::test]
async fn long_calls_have_records_that_expire_and_that_end_with_them() {
    let server = get_shared_server();
    let fixture = Fixture::new(server, Kind::Plain).await;
    let records_key = format_records_key(&fixture.name);
    server.run_command(&["HSET", &records_key, "crashed client", "1 2 3\nwaiter a b 1 plain 1"]);
    let running = RunningCall::start(fixture.make_request().label("first function")).await;
    let waiter = spawn(fixture.make_conflicting_request().label("second").run(async {}));

    let has_record = |kind, function| {
        read_lines(server, &fixture.name).iter().any(|line| line.starts_with(kind) && line.contains(function))
    };
    wait_until("both calls are recorded", async || {
        has_record("holder", " first%20function ") && has_record("waiter", " second ")
    })
    .await;
    assert_eq!(read_lines(server, &fixture.name).len(), 2, "the expired field remains");
    assert!(server.query::<i64>(&["PTTL", &records_key]) > 0);
    assert_eq!(server.query::<u32>(&["HLEN", &fixture.name]), 1);

    running.finish().await.unwrap();
    waiter.await.unwrap().unwrap();
    let is_removed = async || server.query::<u32>(&["EXISTS", &records_key]) == 0;
    let (_, elapsed) = measure_duration(wait_until("the records are removed", is_removed)).await;
    assert!(elapsed < Duration::from_secs(10), "the records were left to expire");
}

#[tokio::test]
async fn short_calls_write_no_record() {
    let server = Server::start();
    let fixture = Fixture::new(&server, Kind::Plain).await;
    // Of the commands here, only the first write of a lock's records reads a whole hash.
    let count_first_writes = || server.get_call_count("hgetall");
    let run_call = async || fixture.make_request().run(sleep(ms(100))).await.unwrap();

    // On a loaded machine a call can last long enough to be recorded, so the series is repeated.
    wait_until("a series of calls writes no record", async || {
        let previous_count = count_first_writes();
        for _ in 0..6 {
            join!(run_call(), run_call());
        }
        count_first_writes() == previous_count
    })
    .await;

    let previous_count = count_first_writes();
    let _guard = fixture.make_request().acquire().await.unwrap();
    wait_until("a long hold is recorded", async || count_first_writes() > previous_count).await;
}

/// Asserts that a long hold and a nested long wait on it work as if there were no records.
async fn assert_long_calls_work(
    fixture: &Fixture<'_>,
    refuse_records: impl FnOnce(),
    restore: impl FnOnce(),
) {
    let running = RunningCall::start(fixture.make_request()).await;
    let outer = fixture.with_name(format!("{}-outer", fixture.name));
    let calls =
        spawn_nested_calls([(outer.make_conflicting_request(), fixture.make_conflicting_request())]).await;
    refuse_records();
    sleep(DETECTION_TIME).await;
    restore();
    running.finish().await.unwrap();
    assert_matches!(join_calls(calls).await[..], [Ok(())]);
}

#[tokio::test]
async fn an_acl_that_denies_records_does_not_affect_locks() {
    let server = Server::start();
    let url = create_acl_user(
        &server,
        &[
            "+@all allchannels ~name-* ~redission_lock_clients:* ~redission_lock_entries:* ~redission_lock_pause:*",
        ],
    );
    let fixture = Fixture::with_url(&url, &server, Kind::Plain).await;
    assert_long_calls_work(&fixture, || (), || ()).await;
    assert_eq!(read_lines(&server, &fixture.name), [""; 0]);
}

#[tokio::test]
async fn a_full_server_that_refuses_records_does_not_affect_locks() {
    let server = Server::start();
    let fixture = Fixture::new(&server, Kind::Plain).await;
    let set_max_memory = |bytes| server.run_command(&["CONFIG", "SET", "maxmemory", bytes]);
    assert_long_calls_work(&fixture, || set_max_memory("1"), || set_max_memory("0")).await;
}

#[tokio::test]
async fn other_data_in_the_records_key_is_kept_and_does_not_affect_locks() {
    let server = get_shared_server();
    let fixture = Fixture::new(server, Kind::Plain).await;
    let records_key = format_records_key(&fixture.name);
    server.run_command(&["SET", &records_key, "data"]);
    assert_long_calls_work(&fixture, || (), || ()).await;
    assert_eq!(server.query::<String>(&["GETDEL", &records_key]), "data");
}
