//! A server at its connection or memory limit keeps renewing held locks.

use super::*;

#[tokio::test]
async fn locks_are_kept_when_maxclients_is_reached_after_connecting() {
    let server = Server::start();
    let fixtures = Fixture::for_all_kinds(&server).await;
    server.run_command(&["CONFIG", "SET", "maxclients", "1"]);
    let calls =
        fixtures.iter().map(|fixture| fixture.make_request().lease(SHORT_LEASE).run(sleep(2 * SHORT_LEASE)));
    for (fixture, outcome) in fixtures.iter().zip(join_all(calls).await) {
        assert_matches!(outcome, Ok(()), "{:?}", fixture.kind);
        assert!(!has_key(&server, &fixture.name));
    }
}

#[tokio::test]
async fn reentered_guards_are_kept_on_a_full_server() {
    let server = Server::start();
    let mut fixtures = Fixture::for_all_kinds(&server).await;
    fixtures.retain(|fixture| fixture.kind != Kind::Permits);
    let guards = join_all(fixtures.iter().map(async |fixture| {
        let guard = fixture.make_request().lease(SHORT_LEASE).acquire().await.unwrap();
        (guard.reenter().await.unwrap(), guard)
    }))
    .await;

    server.run_command(&["CONFIG", "SET", "maxmemory", "1"]);
    sleep(SHORT_LEASE * 3 / 2).await;
    for (fixture, (inner, outer)) in fixtures.iter().zip(guards) {
        assert_eq!(fixture.get_hold_counts().await, [2], "{:?}", fixture.kind);
        assert_matches!(
            (inner.release().await, outer.release().await),
            (Ok(()), Ok(())),
            "{:?}",
            fixture.kind
        );
        assert_eq!(fixture.list_keys(), [""; 0]);
    }
}
