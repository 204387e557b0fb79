use std::sync::atomic::AtomicU64;

use crate::harness::*;

super::on_each_backend!(Kind::Fenced => each_holder_gets_a_greater_token, tokens_increase_with_every_exclusive_kind);

async fn acquire_token(request: Request) -> u64 {
    request.run(async { lock_core::current().unwrap().token().unwrap() }).await.unwrap()
}

fn get_counter_key(fixture: &Fixture) -> String {
    format!("redisson_lock_token:{{{}}}", fixture.name)
}

async fn each_holder_gets_a_greater_token(fixture: &Fixture<'_>) {
    let last = AtomicU64::new(0);
    let callers =
        [&fixture.client, &fixture.client, &fixture.client, &fixture.other_client].map(async |client| {
            for _ in 0..25 {
                let body = async {
                    let token = lock_core::current().unwrap().token().unwrap();
                    assert!(last.swap(token, SeqCst) < token);
                };
                Kind::Fenced.make_request(client, &fixture.name).run(body).await.unwrap();
            }
        });
    join_all(callers).await;
}

async fn tokens_increase_with_every_exclusive_kind(fixture: &Fixture<'_>) {
    let mut last = 0;
    for request in [
        fixture.make_request(),
        fixture.make_request().fair(),
        fixture.make_request().write(),
        fixture.make_request().min_hold(ms(1)),
    ] {
        let next = acquire_token(request).await;
        assert!(next > last);
        last = next;
    }
}

#[tokio::test]
async fn tokens_still_increase_after_the_counter_is_lost() {
    let server = Server::start();
    let fixture = Fixture::new(&server, Kind::Fenced).await;
    let before = acquire_token(fixture.make_request()).await;
    server.restart();
    assert!(acquire_token(fixture.make_request().lease(SHORT_LEASE)).await > before);
}

#[tokio::test]
async fn a_counter_ahead_of_the_clock_increments_by_one() {
    let fixture = Fixture::new(get_shared_server(), Kind::Fenced).await;
    // More digits than a Lua number keeps.
    let ahead = (1_u64 << 62) + 1;
    get_shared_server().run_command(&["SET", &get_counter_key(&fixture), &ahead.to_string()]);
    assert_eq!(acquire_token(fixture.make_request()).await, ahead + 1);
    assert_eq!(acquire_token(fixture.make_request()).await, ahead + 2);
    assert_eq!(get_shared_server().query::<i64>(&["PTTL", &get_counter_key(&fixture)]), -1);
}

#[tokio::test]
async fn other_data_in_place_of_the_counter_is_an_error_that_leaves_no_lock() {
    let fixture = Fixture::new(get_shared_server(), Kind::Fenced).await;
    get_shared_server().run_command(&["SET", &get_counter_key(&fixture), "text"]);
    assert_matches!(fixture.make_request().run(must_not_run()).await, Err(LockError::NotALock { .. }));
    assert_eq!(get_shared_server().query::<String>(&["GET", &get_counter_key(&fixture)]), "text");
    fixture.assert_no_leaks().await;
}
