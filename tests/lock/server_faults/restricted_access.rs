//! Users and servers that lack the commands for detecting faults.

use lock_core::ClientBuilder;

use super::*;

/// The rules that version 0.1.0 documents. Do not add to them: users' servers still have these.
const VERSION_0_1_RULES: &str = "&redisson_* ~lock:* ~{lock:* ~redisson_*:{lock:* ~redission_*:{lock:* \
    +eval +evalsha +subscribe +unsubscribe +publish +pubsub +ping +info +wait +time \
    +exists +type +del +copy +pttl +pexpire +pexpireat +persist +get +set +incr \
    +hset +hget +hdel +hexists +hkeys +hgetall +hrandfield +lindex +lpush +rpush +lrem \
    +zadd +zrem +zcard +zscore +zrange +zrevrange +zrangebyscore +zremrangebyscore";
const VERSION_0_1_CLUSTER_RULES: &str = "+cluster|info +cluster|slots +asking";
const VERSION_0_1_SENTINEL_RULES: [&str; 3] =
    ["+sentinel|get-master-addr-by-name", "+sentinel|masters", "+sentinel|ckquorum"];

const NAME: &str = "lock:name";

/// Asserts that every kind works, and that a renewal detects a loss.
async fn assert_every_kind_works(deployment: &dyn Deployment, make_builder: impl Fn() -> ClientBuilder) {
    let kinds = Kind::ALL.map(async |kind| {
        let fixture = Fixture::with_builder(&make_builder, deployment, kind).await;
        let fixture = fixture.with_name(format!("lock:{}", fixture.name));
        fixture.exercise_all_scripts().await;

        let running = RunningCall::start(fixture.make_request().lease(SHORT_LEASE)).await;
        fixture.force_unlock().await;
        assert_matches!(running.wait_until_stopped().await, LockError::Lost { reason: LossReason::Gone, .. });
    });
    join_all(kinds).await;
}

#[tokio::test(flavor = "multi_thread", worker_threads = 2)]
async fn the_acl_of_version_0_1_works_through_a_restart() {
    let user = format!("user default off\nuser locker on >s3cret resetchannels {VERSION_0_1_RULES}");
    let server = Setup::new().with_config(user).start_standalone();
    let url = add_credentials(&server.get_url(), "locker:s3cret");
    let connect = async || Client::connect(&url).await.unwrap();
    assert_every_kind_works(&server, || make_builder(&url)).await;

    let running = RunningCall::start(connect().await.lock(NAME).lease(LONG_LEASE)).await;
    let fault_time = Instant::now();
    server.restart();
    assert_recovery_period(&connect().await, NAME, fault_time).await;
    assert_matches!(running.wait_until_stopped().await, LockError::Lost { reason: LossReason::Gone, .. });
}

/// The old primary does not replicate from the new one at once, so grants need a confirmation.
#[tokio::test(flavor = "multi_thread", worker_threads = 2)]
async fn the_acl_of_version_0_1_works_through_a_sentinel_failover() {
    let group = setup_without_failover().with_replicas(1).start_sentinel();
    let url = create_acl_user(&group, &[VERSION_0_1_RULES]);
    for sentinel in group.get_sentinels() {
        sentinel.run_command(
            &[&["ACL", "SETUSER", "locker", "on", ">s3cret"], &VERSION_0_1_SENTINEL_RULES[..]].concat(),
        );
    }
    let make_builder = || make_builder(&url).sentinel_credentials(Some("locker"), "s3cret");
    assert_every_kind_works(&group, make_builder).await;

    let (client, old_primary) = (make_builder().connect().await.unwrap(), group.get_primary());
    group.run_failover();
    old_primary.kill();
    assert_no_recovery_period(&client, NAME).await;
}

#[tokio::test(flavor = "multi_thread", worker_threads = 2)]
async fn the_acl_of_version_0_1_works_on_a_cluster_that_loses_a_replica() {
    let cluster = setup_without_failover().with_replicas(1).start_cluster();
    let url = create_acl_user(&cluster, &[VERSION_0_1_RULES, VERSION_0_1_CLUSTER_RULES, SHARDED_COMMANDS]);
    assert_every_kind_works(&cluster, || make_builder(&url)).await;

    let client = Client::connect(&url).await.unwrap();
    cluster.get_replicas_of(cluster.get_primary_for(NAME))[0].kill();
    assert_no_recovery_period(&client, NAME).await;
}

#[tokio::test]
async fn a_server_that_refuses_hello_works() {
    let server = Setup::new().without_commands(&["HELLO"]).start_standalone();
    assert_every_kind_works(&server, || make_builder(&server.get_url())).await;
}

#[tokio::test]
async fn a_server_that_refuses_info_works() {
    let server = Setup::new().without_commands(&["INFO"]).start_standalone();
    assert_every_kind_works(&server, || make_builder(&server.get_url())).await;
}
