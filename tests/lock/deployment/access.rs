//! Users, passwords, sockets and databases.

use std::collections::HashMap;

use crate::harness::*;

/// The minimal commands for every kind on a standalone server or under Sentinel.
pub const COMMANDS: &str = "+eval +evalsha +subscribe +unsubscribe +publish +pubsub +ping +info +wait +time +client|tracking \
    +exists +type +del +copy +pttl +pexpire +pexpireat +persist +get +set +incr \
    +hset +hget +hdel +hexists +hkeys +hgetall +hrandfield +lindex +lpush +rpush +lrem \
    +zadd +zrem +zcard +zscore +zrange +zrevrange +zrangebyscore +zremrangebyscore";
pub const CLUSTER_COMMANDS: &str = "+cluster|info +cluster|slots +asking";
/// The tests' locks all start with `name-`.
pub const KEYS: &str = "~name-* ~{name-* ~redisson_*:{name-* ~redission_*:{name-* ~redission_recovery:*";
pub const CHANNELS: &str = "&redisson_*";

async fn run_for_each_kind_with_url(url: &str, deployment: &dyn Deployment, test: impl AsyncFn(&Fixture)) {
    let kinds = Kind::ALL.map(async |kind| {
        let fixture = Fixture::with_url(url, deployment, kind).await;
        test(&fixture).await;
        fixture.assert_no_leaks().await;
    });
    join_all(kinds).await;
}

async fn exercise_once_and_election(url: &str) {
    let client = Client::connect(url).await.unwrap();
    let request = client.lock(make_unique_name()).once(LONG_LEASE);
    request.clone().run(async {}).await.unwrap();
    assert_matches!(request.run(must_not_run()).await, Err(LockError::AlreadyDone { .. }));

    let election = client.create_election(make_unique_name()).lease(LONG_LEASE).value("address");
    let mut leader_watch = election.watch_leader();
    let mut candidate = Candidate::spawn(election, &ExclusionChecker::default());
    join!(candidate.wait_for_term(), wait_for_leader(&mut leader_watch, Some("address")));
    join!(candidate.resign(), wait_for_leader(&mut leader_watch, None));
}

async fn assert_minimal_acl_suffices(topology: Topology, extra_rules: &[&str]) {
    let deployment = topology.start();
    let url = create_acl_user(&*deployment, &[&[COMMANDS, KEYS, CHANNELS], extra_rules].concat());
    run_for_each_kind_with_url(&url, &*deployment, async |fixture| {
        fixture.exercise_all_scripts().await;
        fixture.assert_woken_by_release().await;
    })
    .await;
    exercise_once_and_election(&url).await;
    for node in deployment.get_nodes() {
        let log: Vec<HashMap<String, redis::Value>> = node.query(&["ACL", "LOG"]);
        let mut denied: Vec<_> = log.iter().map(|entry| format!("{:?}", entry["object"])).collect();
        // The redis crate sends CLIENT SETINFO, and ignores its error. Redis 6.2 logs no subcommand.
        denied.retain(|command| !command.contains("client") || command.contains("tracking"));
        // RESTORE is optional.
        denied.retain(|command| !command.contains("restore"));
        assert_eq!(denied, [""; 0]);
    }
}

#[tokio::test]
async fn the_minimal_acl_permits_every_kind_on_a_standalone_server() {
    assert_minimal_acl_suffices(Topology::Standalone, &[]).await;
}

#[tokio::test]
async fn the_minimal_acl_permits_every_kind_under_sentinel() {
    assert_minimal_acl_suffices(Topology::Sentinel, &[]).await;
}

#[tokio::test]
async fn the_minimal_acl_permits_every_kind_on_a_cluster() {
    assert_minimal_acl_suffices(Topology::Cluster, &[CLUSTER_COMMANDS, SHARDED_COMMANDS]).await;
}

/// The tests above cannot reach every branch of every script.
#[test]
fn the_minimal_acl_has_every_command_that_the_scripts_call() {
    let scripts =
        std::fs::read_dir(concat!(env!("CARGO_MANIFEST_DIR"), "/lock-core/src/backend/redis/lua")).unwrap();
    let text: String = scripts.map(|file| std::fs::read_to_string(file.unwrap().path()).unwrap()).collect();
    let calls = ["call('", "call_if_supported('"].iter().flat_map(|prefix| text.split(prefix).skip(1));
    let called: Vec<_> = calls.map(|rest| format!("+{}", rest.split('\'').next().unwrap())).collect();
    assert!(called.len() > 50);
    for command in called {
        let mut allowed =
            [COMMANDS, SHARDED_COMMANDS, REDIS_6_0_COMMAND].into_iter().flat_map(str::split_whitespace);
        assert!(allowed.any(|rule| rule == command), "{command} is missing");
    }
}

#[tokio::test]
async fn waiters_poll_without_channel_permissions() {
    for topology in [Topology::Standalone, Topology::Cluster] {
        let deployment = topology.start();
        let url = create_acl_user(&*deployment, &[COMMANDS, CLUSTER_COMMANDS, SHARDED_COMMANDS, KEYS]);
        run_for_each_kind_with_url(&url, &*deployment, async |fixture| fixture.exercise_all_scripts().await)
            .await;
        exercise_once_and_election(&url).await;
    }
}

#[tokio::test]
async fn a_missing_permission_is_an_immediate_error_that_names_the_acl() {
    for denying_rule in ["-evalsha -eval", "-hset", "-pexpire", "resetkeys ~other:*"] {
        let server = Server::start();
        let url = create_acl_user(&server, &[COMMANDS, KEYS, CHANNELS, denying_rule]);
        let fixture = Fixture::with_url(&url, &server, Kind::Plain).await;
        let error =
            await_with_timeout("the denial", fixture.make_request().wait_forever().run(must_not_run()))
                .await
                .unwrap_err();
        assert_error_contains(&error, "ACL");
        fixture.assert_no_leaks().await;
    }
}

#[tokio::test]
async fn a_wrong_or_missing_password_is_a_clear_error_at_connect() {
    for topology in [Topology::Standalone, Topology::Sentinel, Topology::Cluster] {
        let deployment = topology.start();
        create_acl_user(&*deployment, &["+@all ~* &*"]);
        let url = deployment.get_url();
        for url in [add_credentials(&url, "locker:hunter2"), add_credentials(&url, ":hunter2"), url] {
            let error = Client::connect(&url).await.unwrap_err();
            assert_error_contains(&error, "password");
            assert!(!format_error_chain(&error).contains("hunter2"));

            let lazy = Client::builder(&url).connect_lazy().unwrap();
            let error =
                await_with_timeout("the denial", lazy.lock("name").wait_forever().run(must_not_run())).await;
            assert_error_contains(&error.unwrap_err(), "password");
        }
    }
}

#[tokio::test]
async fn a_percent_encoded_password_may_contain_any_character() {
    for topology in [Topology::Standalone, Topology::Sentinel, Topology::Cluster] {
        let deployment = topology.start();
        create_acl_user(&*deployment, &["+@all ~* &* resetpass >p@ss:w/o,r#d%"]);
        let url = add_credentials(&deployment.get_url(), "locker:p%40ss%3Aw%2Fo%2Cr%23d%25");
        Fixture::with_url(&url, &*deployment, Kind::Plain).await.assert_woken_by_release().await;
    }
}

#[tokio::test]
async fn every_kind_works_over_a_unix_socket() {
    let server = Server::start();
    create_acl_user(&server, &[COMMANDS, KEYS, CHANNELS]);
    let url = format!("unix://{}?user=locker&pass=s3cret", server.get_socket_path().display());
    run_for_each_kind_with_url(&url, &server, async |fixture| fixture.exercise_all_scripts().await).await;
}

#[tokio::test]
async fn each_database_has_its_own_locks() {
    let server = Server::start();
    let connect_to_database = async |number| Client::connect(&format!("{}/{number}", server.get_url())).await;
    let (client_3, client_4) = (connect_to_database(3).await.unwrap(), connect_to_database(4).await.unwrap());
    let _guard = client_3.lock("name").acquire().await.unwrap();
    assert!(server.get_info_field("db3").unwrap().starts_with("keys=1,"));
    assert!(is_busy(connect_to_database(3).await.unwrap().lock("name")).await);
    assert!(!is_busy(client_4.lock("name")).await);
    assert_error_contains(&connect_to_database(99).await.unwrap_err(), "DB index");
}
