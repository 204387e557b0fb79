//! A holder learns of a loss without a renewal, and its call never returns `Ok`.

use super::*;

/// After this long a hold has started tracking its key, so that only an invalidation reports a loss.
const TRACKING_DELAY: Duration = ms(120);

/// Asserts that `remove_lock` stops the holders of all `fixtures`, whose renewals are minutes away.
async fn assert_loss_is_pushed(fixtures: &[Fixture<'_>], remove_lock: impl AsyncFn(&Fixture)) {
    let round = async || {
        let holders =
            join_all(fixtures.iter().map(|fixture| RunningCall::start(fixture.make_request()))).await;
        sleep(TRACKING_DELAY).await;
        join_all(fixtures.iter().map(|fixture| remove_lock(fixture))).await;
        let (errors, elapsed) =
            measure_duration(join_all(holders.into_iter().map(RunningCall::wait_until_stopped))).await;
        for error in errors {
            assert_matches!(error, LockError::Lost { reason: LossReason::Gone, finished: false, .. });
        }
        elapsed
    };
    assert_low_latency("stopping the bodies", round).await;
}

async fn assert_loss_is_pushed_on_every_topology(remove_lock: impl AsyncFn(&Fixture)) {
    for topology in [Topology::Standalone, Topology::Tls, Topology::Sentinel, Topology::Cluster] {
        let fixtures = Fixture::for_all_kinds(topology.get_shared()).await;
        assert_loss_is_pushed(&fixtures, &remove_lock).await;
    }
}

#[tokio::test]
async fn del_stops_the_body() {
    assert_loss_is_pushed_on_every_topology(async |fixture| fixture.delete_keys()).await;
}

#[tokio::test]
async fn force_unlock_stops_the_body() {
    assert_loss_is_pushed_on_every_topology(async |fixture| fixture.force_unlock().await).await;
}

#[tokio::test]
async fn flushall_stops_the_body() {
    let server = Server::start();
    let fixtures = Fixture::for_all_kinds(&server).await;
    assert_loss_is_pushed(&fixtures, async |_| server.run_command(&["FLUSHALL"])).await;
}

/// As after a forward step of the server's clock.
#[tokio::test]
async fn early_expiry_stops_the_body() {
    let server = Setup::new().with_config("hz 100").start_standalone();
    let fixtures = Fixture::for_all_kinds(&server).await;
    let expire_keys = async |fixture: &Fixture| {
        for key in fixture.list_keys() {
            server.run_command(&["PEXPIRE", &key, "60"]);
        }
    };
    assert_loss_is_pushed(&fixtures, expire_keys).await;
}

#[tokio::test]
async fn tracking_resumes_after_a_reconnect() {
    let server = Server::start();
    let fixtures = Fixture::for_all_kinds(&server).await;
    let reconnect_then_delete = async |fixture: &Fixture| {
        server.run_command(&["CLIENT", "KILL", "USER", "default"]);
        sleep(3 * TRACKING_DELAY).await;
        fixture.delete_keys();
    };
    assert_loss_is_pushed(&fixtures, reconnect_then_delete).await;
}

/// Redis reports only the first change of a tracked key, and a renewal is such a change.
#[tokio::test]
async fn tracking_resumes_after_a_renewal() {
    let fixture = Fixture::new(get_shared_server(), Kind::Plain).await;
    let round = async || {
        let running = RunningCall::start(fixture.make_request().lease(MEDIUM_LEASE)).await;
        wait_until_renewed(&running.hold).await;
        sleep(TRACKING_DELAY).await;
        fixture.delete_keys();
        measure_duration(running.wait_until_stopped()).await.1
    };
    assert_low_latency("stopping the body", round).await;
}

#[tokio::test]
async fn a_loss_reaches_the_local_successor_of_a_holder() {
    let fixture = Fixture::new(get_shared_server(), Kind::Plain).await;
    let predecessor = RunningCall::start(fixture.make_request()).await;
    let successor = spawn(RunningCall::start(fixture.make_request()));
    sleep(TRACKING_DELAY).await;
    predecessor.finish().await.unwrap();
    let successor = successor.await.unwrap();
    sleep(TRACKING_DELAY).await;
    fixture.delete_keys();
    assert_matches!(successor.wait_until_stopped().await, LockError::Lost { reason: LossReason::Gone, .. });
}

#[tokio::test]
async fn a_body_that_returns_after_del_and_client_kill_gets_lost() {
    let server = Server::start();
    for kind in Kind::ALL {
        let client = connect_client(&server).await;
        let body = async {
            server.run_command(&["DEL", "name", "{name}:timeout"]);
            server.run_command(&["CLIENT", "KILL", "USER", "default"]);
            block_until_client_reconnects(&server);
        };
        let outcome = kind.make_request(&client, "name").run(body).await;
        assert_matches!(outcome, Err(LockError::Lost { finished: true, .. }), "{kind:?}");
        wait_until_idle(&client).await;
        server.run_command(&["FLUSHALL"]);
    }
}
