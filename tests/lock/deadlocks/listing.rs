//! `Client::find_deadlocks`.

use super::*;

async fn assert_cycle_is_listed(url: &str) {
    let namespace = format!("{}:", make_unique_name());
    let client = make_builder(url).namespace(namespace).deadlock_detection(false).connect().await.unwrap();
    let make_request = |name| Kind::Plain.make_request(&client, name);
    let (first, second) = ("a b\n%", "{x");
    assert_eq!(client.find_deadlocks().await.unwrap(), []);
    let make_pair = |outer, inner| (make_request(outer), make_request(inner));
    let calls =
        spawn_nested_calls([make_pair(first, second), make_pair(second, first), make_pair("c", first)]).await;

    let mut deadlocks = Vec::new();
    wait_until("the cycle is listed", async || {
        deadlocks = client.find_deadlocks().await.unwrap();
        !deadlocks.is_empty()
    })
    .await;
    let [Deadlock { waits, .. }] = &deadlocks[..] else { panic!("expected one cycle, got {deadlocks:?}") };
    let mut names: Vec<_> = waits.iter().map(|wait| wait.name.as_str()).collect();
    names.sort_unstable();
    assert_eq!(names, [first, second]);
    assert!(!deadlocks[0].to_string().contains('\n'));
    assert!(calls.iter().all(|call| !call.is_finished()), "a wait was aborted");

    assert!(client.force_unlock_owner(&waits[0].name, &waits[0].holder).await.unwrap());
    let errors: Vec<_> = join_calls(calls).await.into_iter().filter_map(Result::err).collect();
    assert_matches!(errors[..], [LockError::Lost { .. }]);
    assert_eq!(client.find_deadlocks().await.unwrap(), []);
}

#[tokio::test]
async fn a_cycle_is_listed_until_one_of_its_holds_is_forced_open() {
    let topologies = [Topology::Standalone, Topology::Sentinel, Topology::Cluster];
    let urls = topologies.map(|topology| topology.get_shared().get_url());
    join_all(urls.iter().map(String::as_str).chain(["memory://"]).map(assert_cycle_is_listed)).await;
}
