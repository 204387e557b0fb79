//! Proxies that spread keys over independent servers, or refuse keys of several slots.

use super::*;

const LOCK_COUNT: usize = 20;
const TWO_SHARDS: Behaviour = Behaviour { shard_count: 2, ..Behaviour::TRANSPARENT };
const CROSS_SLOT_ERRORS: [&str; 3] = [
    "CROSSSLOT Keys in request don't hash to the same slot",
    "ERR CROSSSLOT Keys in request don't hash to the same slot",
    "ERR 'EVALSHA' command keys must in same slot",
];

/// Acquires locks concurrently, so that they could share a script call, and then tries each one alone.
async fn assert_concurrent_grants_exclude(fixture: &Fixture<'_>) {
    let fixtures: Vec<_> = (0..LOCK_COUNT).map(|_| fixture.with_name(make_unique_name())).collect();
    let guards = join_all(fixtures.iter().map(|fixture| fixture.make_request().acquire())).await;
    let guards: Vec<_> = guards.into_iter().map(Result::unwrap).collect();
    let mut double_grant_count = 0;
    for fixture in &fixtures {
        double_grant_count += usize::from(!is_busy(fixture.make_conflicting_request()).await);
    }
    assert_eq!(double_grant_count, 0, "{:?} locks were granted twice", fixture.kind);
    for outcome in join_all(guards.into_iter().map(|guard| guard.release())).await {
        outcome.unwrap();
    }
}

#[tokio::test]
async fn no_lock_is_granted_twice_whatever_answers_info() {
    let own_info = InfoSource::Proxy("redis_version:7.0.0\r\nrun_id:proxy\r\nrole:master\r\n");
    let cases = [
        (SHARDING_PROXY, InfoScope::Refused),
        (TWO_SHARDS, InfoScope::OneShard),
        (Behaviour { routing: Routing::WholeKey, ..TWO_SHARDS }, InfoScope::OneShard),
        (Behaviour { info_source: InfoSource::AnyShard, ..TWO_SHARDS }, InfoScope::OneShard),
        (Behaviour { info_source: own_info, ..TWO_SHARDS }, InfoScope::Complete),
    ];
    for (behaviour, info_scope) in cases {
        let service = start_service(behaviour);
        let fixtures = Fixture::for_all_kinds(&service).await;
        join_all(fixtures.iter().map(assert_concurrent_grants_exclude)).await;
        let capabilities = get_capabilities(&fixtures[0].client).await;
        assert_eq!((capabilities.keyspace, capabilities.info_scope), (Keyspace::Sharded, info_scope));
    }
}

#[tokio::test]
async fn no_lock_is_granted_twice_if_scripts_cannot_identify_their_shard() {
    let behaviour = Behaviour { info_source: InfoSource::Proxy("run_id:proxy\r\n"), ..TWO_SHARDS };
    let service = Setup::new().without_commands(&["INFO"]).start_service(behaviour);
    let fixture = Fixture::new(&service, Kind::Fenced).await;
    assert_concurrent_grants_exclude(&fixture).await;
    assert_eq!(get_capabilities(&fixture.client).await.keyspace, Keyspace::Unverified);
}

#[tokio::test]
async fn a_proxy_that_forwards_info_to_one_shard_is_reported_and_not_listed() {
    let service = start_service(TWO_SHARDS);
    let client = connect_client(&service).await;
    assert_capability_finding(&client, Severity::Error, "only one of the servers").await;
    assert_error_contains(&client.list_locks("*").await.unwrap_err(), "SCAN would miss locks");
}

#[tokio::test]
async fn a_slot_check_is_found_at_connect_and_refuses_no_call() {
    for error in CROSS_SLOT_ERRORS {
        let service = start_service(Behaviour { cross_slot_error: Some(error), ..Behaviour::TRANSPARENT });
        let fixtures = Fixture::for_all_kinds(&service).await;
        let refusal_count = service.get_cross_slot_count();
        join_all(fixtures.iter().map(assert_concurrent_grants_exclude)).await;
        assert_eq!(service.get_cross_slot_count(), refusal_count, "{error}");
        assert_eq!(get_capabilities(&fixtures[0].client).await.keyspace, Keyspace::Sharded);
    }
}

#[tokio::test]
async fn a_slot_check_that_begins_later_is_learned_once() {
    for error in CROSS_SLOT_ERRORS {
        let service = start_service(Behaviour { cross_slot_error: Some(error), ..Behaviour::TRANSPARENT });
        service.set_slot_check(false);
        let fixture = Fixture::new(&service, Kind::Fenced).await;
        assert_eq!(get_capabilities(&fixture.client).await.keyspace, Keyspace::Single);

        service.set_slot_check(true);
        assert_concurrent_grants_exclude(&fixture).await;
        assert_eq!(get_capabilities(&fixture.client).await.keyspace, Keyspace::Sharded, "{error}");
        let refusal_count = service.get_cross_slot_count();
        assert_concurrent_grants_exclude(&fixture).await;
        assert_eq!(service.get_cross_slot_count(), refusal_count, "{error}");
    }
}

#[tokio::test]
async fn a_name_whose_keys_have_several_slots_is_a_clear_error() {
    let client = connect_client(Topology::SlotProxy.get_shared()).await;
    let name = format!("{}a{{b", make_unique_name());
    let error = client.lock(name).fenced().wait(LONG_WAIT_TIMEOUT).run(must_not_run()).await.unwrap_err();
    assert_matches!(error, LockError::Invalid { .. });
    assert_error_contains(&error, "hash tag");
}

#[tokio::test]
async fn the_locks_of_all_shards_are_listed_if_the_proxy_merges_scan() {
    let fixture = Fixture::new(Topology::SlotProxy.get_shared(), Kind::Plain).await;
    let names = (0..LOCK_COUNT).map(|index| format!("{}/{index}", fixture.name));
    let _guard = fixture.client.lock_all(names).lease(LONG_LEASE).acquire().await.unwrap();
    let statuses = fixture.other_client.list_locks(&format!("{}/*", fixture.name)).await.unwrap();
    assert_eq!(statuses.len(), LOCK_COUNT);
}
