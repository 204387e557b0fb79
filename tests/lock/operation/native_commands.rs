//! An uncontended plain lock uses `RESTORE` and `HDEL`, and the scripts serve whatever those cannot.

use crate::harness::*;

fn count_script_calls(server: &Server) -> u64 {
    server.get_call_count("evalsha") + server.get_call_count("eval")
}

#[tokio::test]
async fn restore_stores_what_the_script_stores() {
    let server = Server::start();
    let client = connect_client(&server).await;
    let guard = client.lock("name").lease(LONG_LEASE).acquire().await.unwrap();
    assert_eq!(server.get_call_count("restore"), 1);
    assert_eq!(server.get_call_count("hset"), 0);

    let status = client.status("name").await.unwrap().unwrap();
    let fields: Vec<(String, String)> = server.query(&["HGETALL", "name"]);
    assert_eq!(fields, [(status.holders[0].owner.clone(), "1".to_owned())]);
    let ttl = ms(server.query(&["PTTL", "name"]));
    assert!(LONG_LEASE / 2 < ttl && ttl <= LONG_LEASE, "the TTL is {ttl:?}");
    guard.release().await.unwrap();
    assert_eq!(server.query::<u32>(&["EXISTS", "name"]), 0);
}

#[tokio::test]
async fn a_denied_restore_is_not_repeated() {
    let server = Server::start();
    let url = create_acl_user(&server, &["+@all -@dangerous +info ~* &*"]);
    let client = Client::connect(&url).await.unwrap();
    for _ in 0..20 {
        client.lock(make_unique_name()).run(async {}).await.unwrap();
    }
    let stats: String = server.query(&["INFO", "commandstats"]);
    let restore_stats = stats.lines().find(|line| line.starts_with("cmdstat_restore:")).unwrap();
    assert!(restore_stats.contains("rejected_calls=1,"), "{restore_stats}");
}

#[tokio::test]
async fn calls_on_a_busy_lock_rarely_cost_a_second_round_trip() {
    const CALL_COUNT: u64 = 100;
    let server = Server::start();
    let _guard = connect_client(&server).await.lock("name").lease(LONG_LEASE).acquire().await.unwrap();
    let client = connect_client(&server).await;
    for _ in 0..CALL_COUNT {
        assert_matches!(
            client.lock("name").wait(ms(0)).run(must_not_run()).await,
            Err(LockError::Busy { .. })
        );
    }
    assert!(count_script_calls(&server) >= CALL_COUNT);
    assert!(server.get_call_count("restore") <= CALL_COUNT / 10);
}
