//! Several keys with `wait = 0`, and the limits of the list.

use std::iter::repeat;

use super::*;

const CLIENT_COUNT: usize = 10;

/// Each client requests the names that `get_names` returns for its index. Every two lists must overlap.
async fn assert_one_winner(topology: Topology, round_count: usize, get_names: impl Fn(usize) -> Vec<String>) {
    let url = topology.get_shared().get_url();
    let connect = |_| make_builder(&url).command_timeout(LONG_WAIT_TIMEOUT).connect();
    let clients: Vec<_> = join_all((0..CLIENT_COUNT).map(connect)).await.into_iter().flatten().collect();
    assert_eq!(clients.len(), CLIENT_COUNT);
    for round in 0..round_count {
        let prefix = make_unique_name();
        let attempts = clients.iter().enumerate().map(|(index, client)| {
            let names = get_names(index).into_iter().map(|name| format!("{prefix}/{name}"));
            spawn(client.lock_all(names).lease(LONG_LEASE).wait(Duration::ZERO).acquire())
        });
        let mut guards = Vec::new();
        for outcome in join_all(attempts).await {
            match outcome.unwrap() {
                Ok(guard) => guards.push(guard),
                Err(error) => assert_matches!(error, LockError::Busy { .. }),
            }
        }
        assert_eq!(guards.len(), 1, "the number of winners in round {round}");
        guards.remove(0).release().await.unwrap();
    }
}

fn make_shared_names(count: usize) -> Vec<String> {
    (0..count).map(|index| format!("shared-{index}")).collect()
}

#[tokio::test(flavor = "multi_thread", worker_threads = 2)]
async fn simultaneous_calls_on_the_same_names_have_one_winner() {
    for topology in [Topology::Standalone, Topology::Sentinel, Topology::Cluster] {
        for (name_count, round_count) in [(3, 20), (65, 10), (1000, 1)] {
            assert_one_winner(topology, round_count, |_| make_shared_names(name_count)).await;
        }
    }
}

#[tokio::test(flavor = "multi_thread", worker_threads = 2)]
async fn simultaneous_calls_on_overlapping_names_have_one_winner() {
    for (topology, name_count) in [(Topology::Standalone, 65), (Topology::Cluster, 3)] {
        // The name that sorts first is not contended.
        let get_names = |index| [vec![format!("own-{index}")], make_shared_names(name_count)].concat();
        assert_one_winner(topology, 20, get_names).await;
    }
}

#[tokio::test]
async fn many_names_over_a_slow_link_are_acquired_within_the_command_timeout() {
    let server = Setup::new().with_proxies().start_standalone();
    let client = make_builder(&server.get_url()).command_timeout(8 * SHORT_LEASE).connect().await.unwrap();
    server.get_proxy().set_delay(ms(20));
    client.lock_all(0..1000).lease(LONG_LEASE).wait(Duration::ZERO).run(async {}).await.unwrap();
}

#[tokio::test]
async fn only_distinct_names_count_towards_the_limit() {
    let client = Client::memory();
    let guard = client.lock_all((0..1001).map(|index| index % 10)).acquire().await.unwrap();
    assert_eq!(client.activity().held, 10);
    guard.release().await.unwrap();
    client.lock_all((0..1000).chain(0..1000)).run(async {}).await.unwrap();
}

#[tokio::test]
async fn an_endless_list_of_names_is_invalid() {
    let client = Client::memory();
    for (request, limit) in
        [(client.lock_all(0..), "1,000 distinct"), (client.lock_all(repeat(7)), "100,000")]
    {
        assert_error_contains(&request.run(must_not_run()).await.unwrap_err(), limit);
    }
}
