//! `default_wait`, `default_lease`, and settings as URL query parameters.

use lock_core::redission_lock;

use crate::harness::*;

#[redission_lock(key = "name")]
async fn get_time_left() -> Result<Duration, LockError> {
    Ok(lock_core::current().unwrap().time_left())
}

#[tokio::test(start_paused = true)]
async fn default_wait_applies_where_wait_and_min_hold_are_omitted() {
    let client = Client::connect("memory://?default_wait=1m").await.unwrap();
    let _guard = client.simulate_busy("name").await.unwrap();
    let measure_wait = async |request: Request| {
        let started_at = tokio::time::Instant::now();
        assert_matches!(request.run(must_not_run()).await, Err(LockError::Busy { .. }));
        started_at.elapsed().as_secs()
    };
    assert_eq!(measure_wait(client.lock("name")).await, 60);
    assert_eq!(measure_wait(client.lock("name").wait(Duration::from_secs(7))).await, 7);
    assert_eq!(measure_wait(client.lock("name").min_hold(LONG_LEASE)).await, 0);
    let outcome = client.scope(get_time_left()).await;
    assert_matches!(outcome, Err(LockError::Busy { waited, .. }) if waited.as_secs() == 60);
}

#[tokio::test]
async fn default_lease_applies_where_lease_is_omitted() {
    let builder = Client::builder(&get_shared_server().get_url()).namespace(make_unique_name());
    let client = builder.default_lease(LONG_LEASE).connect().await.unwrap();
    let read_time_left = async || lock_core::current().unwrap().time_left();
    let election = client.create_election("election");
    for time_left in [
        client.scope(get_time_left()).await.unwrap(),
        client.lock("name").run(read_time_left()).await.unwrap(),
        election.run_as_leader(|_| read_time_left()).await.unwrap().unwrap(),
    ] {
        assert!(time_left > LONG_LEASE / 2, "{time_left:?}");
    }
    let time_left = client.lock("name").lease(LONG_LEASE / 10).run(read_time_left()).await.unwrap();
    assert!(time_left <= LONG_LEASE / 10, "{time_left:?}");
}

#[tokio::test]
async fn parameters_work_on_every_scheme() {
    let unix_url = format!("unix://{}", get_shared_server().get_socket_path().display());
    let deployments = [Topology::Standalone, Topology::Tls, Topology::Sentinel, Topology::Cluster];
    let targets = deployments.map(Topology::get_shared).map(|deployment| (deployment.get_url(), deployment));
    for (url, deployment) in targets.into_iter().chain([(unix_url, get_shared_server() as _)]) {
        let builder = make_builder(&format!("{url}?namespace=shop@eu%2F1:&protocol=resp3&replica_ack=off"));
        let (client, name) = (builder.connect().await.unwrap(), make_unique_name());
        let keys = client.lock(&name).run(async { deployment.list_keys(&format!("*{name}")) }).await;
        assert_eq!(keys.unwrap(), [format!("shop@eu/1:{name}")], "{url}");
    }
}

#[tokio::test]
async fn the_parameters_of_the_redis_crate_still_work() {
    let server = Server::start();
    create_acl_user(&server, &["~* +@all"]);
    let path = server.get_socket_path();
    let url = format!("unix://{}?db=2&namespace=shop:&user=locker&pass=s3cret&protocol=2", path.display());
    let _guard = Client::connect(&url).await.unwrap().lock("name").acquire().await.unwrap();
    assert!(server.get_info_field("db2").is_some());
}

#[test]
fn a_builder_method_overrides_its_parameter() {
    let builder = Client::builder("memory://?namespace=first&default_lease=1ms").namespace("second");
    let client = builder.default_lease(LONG_LEASE).connect_lazy().unwrap();
    assert!(format!("{client:?}").contains("second"));
}

#[test]
fn an_invalid_parameter_is_named_and_no_password_is_repeated() {
    for (query, expected_text) in [
        ("timeout=5", "\"timeout\" is unknown; the parameters are namespace, default_wait, default_lease"),
        ("password=hunter2", "\"password\" is unknown"),
        ("pass=first&hunter2", "a URL parameter is unknown"),
        ("hunter2@host", "a URL parameter is unknown"),
        ("namespace=a&namespace=b", "`namespace` is repeated"),
        ("pass=hunter2&pass=hunter2", "`pass` is repeated"),
        ("namespace", "`namespace` has an invalid value"),
        ("namespace=%FF", "UTF-8"),
        ("namespace=a#hunter2", "%23"),
        ("default_wait=-1", "`default_wait` has an invalid value; expected seconds"),
        ("default_wait=hunter2", "`default_wait` has an invalid value"),
        ("default_lease=forever", "`default_lease` has an invalid value"),
        ("default_lease=10ms", "`default_lease` is 10ms; it must be from 100 ms"),
        ("command_timeout=0", "`command_timeout` must be from 1 ms"),
        ("replica_ack=all", "expected auto, off or a number"),
        ("allow_eviction=yes", "expected true or false"),
        ("sentinel_user=locks", "requires `sentinel_password`"),
    ] {
        for url in
            ["memory://", "unix:///socket", "redis://:hunter2@localhost", "redis+sentinel://localhost/main"]
        {
            let error = Client::builder(&format!("{url}?{query}")).connect_lazy().expect_err(query);
            assert_matches!(error, LockError::Invalid { .. });
            assert_error_contains(&error, expected_text);
            assert!(!format_error_chain(&error).contains("hunter2"), "{error}");
        }
    }
}
