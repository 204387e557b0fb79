//! `list_locks`: patterns, namespaces, other data and failures.

use crate::harness::*;

const REDISSON_OWNER: &str = "0b7e3a52-6f0c-4f0e-9d53-1c2b3a4d5e6f:17";

async fn list_names(client: &Client, pattern: &str) -> Vec<String> {
    client.list_locks(pattern).await.unwrap().into_iter().map(|status| status.name).collect()
}

#[tokio::test]
async fn a_pattern_has_two_wildcards_and_the_namespace_has_none() {
    let server = Server::start();
    for url in [server.get_url(), "memory://".to_owned()] {
        let connect = async |namespace| Client::builder(&url).namespace(namespace).connect().await.unwrap();
        let (client, other_client) = join!(connect("[a]*?\\:"), connect("axx:"));
        let _guards = join!(
            client.lock_all(["job:1", "job:é", "job:12", "job:*", "job:[1]"]).acquire(),
            client.lock("pool").permits(2).acquire(),
            other_client.lock("job:other").acquire(),
            other_client.lock("pool:other").permits(2).acquire(),
        );
        for (pattern, expected_names) in [
            ("*", &["job:*", "job:1", "job:12", "job:[1]", "job:é", "pool"][..]),
            ("job:?", &["job:*", "job:1", "job:é"]),
            ("job:\\*", &["job:*"]),
            ("job:[1]", &["job:[1]"]),
            ("*o*l", &["pool"]),
            ("job", &[]),
        ] {
            assert_eq!(list_names(&client, pattern).await, expected_names, "{pattern} on {url}");
        }
        for pattern in ["", "job\\", "job\\x"] {
            let error = client.list_locks(pattern).await.unwrap_err();
            assert_matches!(error, LockError::Invalid { .. });
            assert_error_contains(&error, "`pattern`");
        }
    }
}

#[tokio::test]
async fn other_data_is_skipped_on_every_page() {
    let server = Server::start();
    let populate = "for i = 1, 3000 do redis.call('hset', 'user:' .. i, 'name', i); redis.call('set', i, i) end \
        redis.call('hset', '\\255', ARGV[1], 1)";
    server.run_command(&["EVAL", populate, "0", REDISSON_OWNER]);
    for command in [
        &["HSET", "settings", "mode", "read"][..],
        &["HSET", "sessions", "0b7e3a52-6f0c-4f0e-9d53-1c2b3a4d5e6f", "1"],
        &["HSET", "owners", REDISSON_OWNER, "not a count"],
        &["HSET", "", REDISSON_OWNER, "1"],
        &["ZADD", "{user:1}:timeout", "1", "member"],
        &["ZADD", "{missing}:timeout", "1", "member"],
        &["HSET", "redisson", REDISSON_OWNER, "1"],
    ] {
        server.run_command(command);
    }
    let client = connect_client(&server).await;
    let mut expected_names: Vec<_> = (0..200).map(|index| format!("lock:{index:03}")).collect();
    let _guard = client.lock_all(&expected_names).acquire().await.unwrap();
    // It has a record that looks like a lock.
    let mut candidate = Candidate::spawn(client.create_election("scheduler"), &ExclusionChecker::default());
    candidate.wait_for_term().await;
    wait_until("the leader is announced", async || !server.list_keys("*_leader:*").is_empty()).await;

    expected_names.extend(["redisson", "scheduler"].map(String::from));
    assert_eq!(list_names(&client, "*").await, expected_names);
    assert!(server.get_call_count("scan") > 6, "the scan was not incremental");
}

#[tokio::test]
async fn keys_that_the_acl_denies_are_skipped_and_a_denied_scan_is_an_error() {
    let server = Server::start();
    for key in ["lock:1", "private"] {
        server.run_command(&["HSET", key, REDISSON_OWNER, "1"]);
    }
    server.run_command(&["ZADD", "{other}:timeout", "1", "member"]);
    let client = Client::connect(&create_acl_user(&server, &["+@all ~lock:* ~{lock:*"])).await.unwrap();
    assert_eq!(list_names(&client, "*").await, ["lock:1"]);

    server.run_command(&["ACL", "SETUSER", "locker", "-scan"]);
    let error = client.list_locks("*").await.unwrap_err();
    assert_error_contains(&error, "scan");
    assert!(!error.is_retryable());
}

#[tokio::test]
async fn a_listing_fails_if_any_shard_is_down() {
    let cluster = setup_without_failover().start_cluster();
    let client = connect_client(&cluster).await;
    assert_eq!(list_names(&client, "*").await, [""; 0]);
    cluster.get_primary_for("name").kill();
    assert_matches!(client.list_locks("*").await, Err(LockError::Unavailable { .. }));

    let client = Client::memory();
    client.simulate_unavailable(true).unwrap();
    assert_matches!(client.list_locks("*").await, Err(LockError::Unavailable { .. }));
}

#[test]
fn the_blocking_forms_need_no_runtime() {
    let client = Client::connect_blocking(&get_shared_server().get_url()).unwrap();
    let name = make_unique_name();
    let guard = client.lock(&name).acquire_blocking().unwrap();
    let locks = client.list_locks_blocking(&name).unwrap();
    assert!(client.force_unlock_owner_blocking(&name, &locks[0].holders[0].owner).unwrap());
    assert_matches!(guard.release_blocking(), Err(LockError::Lost { .. }));
    assert!(client.check_deployment_blocking("lock:").unwrap().get_severity() < lock_core::Severity::Error);
}
