//! `status`, `force_unlock`, `health` and `activity`.

use lock_core::{HolderState, StatusKind};

use crate::harness::*;

async fn assert_status_describes_the_holder(fixture: &Fixture<'_>) {
    assert!(fixture.other_client.status(&fixture.name).await.unwrap().is_none());
    let guard = fixture.make_request().lease(20 * SHORT_LEASE).acquire().await.unwrap();
    let status = fixture.other_client.status(&fixture.name).await.unwrap().unwrap();
    let kind = match fixture.kind {
        Kind::Read => StatusKind::Read,
        Kind::Write => StatusKind::Write,
        Kind::Permits => StatusKind::Permits,
        _ => StatusKind::Exclusive,
    };
    assert_eq!(status.kind, kind);
    assert!((10 * SHORT_LEASE..=20 * SHORT_LEASE).contains(&status.time_left.unwrap()));
    let [holder] = &status.holders[..] else { panic!("{status:?}") };
    assert_eq!((holder.process, holder.count), (Some(std::process::id()), 1));
    assert!(holder.host.as_ref().is_some_and(|host| !host.is_empty() && holder.owner.contains(host)));

    guard.release().await.unwrap();
    wait_until("the lock is free", async || fixture.client.status(&fixture.name).await.unwrap().is_none())
        .await;
    fixture.assert_no_leaks().await;
    assert!(!fixture.other_client.force_unlock(&fixture.name).await.unwrap());
}

#[test]
fn status_describes_a_holder_of_every_kind() {
    run_for_each_kind(get_shared_server(), assert_status_describes_the_holder);
    run_for_each_kind(Topology::Cluster.get_shared(), assert_status_describes_the_holder);
    run_for_each_kind_in_memory(assert_status_describes_the_holder);
}

#[tokio::test]
async fn a_redisson_holder_has_no_host_or_process_and_force_unlock_removes_it() {
    let fixture = Fixture::new(get_shared_server(), Kind::Plain).await;
    let owner = "0b7e3a52-6f0c-4f0e-9d53-1c2b3a4d5e6f:17";
    get_shared_server().run_command(&["HSET", &fixture.name, owner, "3"]);
    let status = fixture.client.status(&fixture.name).await.unwrap().unwrap();
    let [holder] = &status.holders[..] else { panic!("{status:?}") };
    assert_eq!((&*holder.owner, &holder.host, holder.process, holder.count), (owner, &None, None, 3));
    assert_eq!(status.time_left, None);

    let waiter = fixture.spawn_conflicting_waiter().await;
    fixture.force_unlock().await;
    waiter.await.unwrap().unwrap();
}

#[tokio::test]
async fn waiters_without_a_record_come_from_the_queues() {
    let (fixture, server) = (Fixture::new(get_shared_server(), Kind::Plain).await, get_shared_server());
    let (name, uuid) = (&fixture.name, "0b7e3a52-6f0c-4f0e-9d53-1c2b3a4d5e6f");
    server.run_command(&["HSET", name, &format!("{uuid}@reserved/1:0"), "1"]);
    server.run_command(&["ZADD", &format!("redisson_lock_timeout:{{{name}}}"), "1", &format!("{uuid}:17")]);
    let clients_key = format!("redission_lock_clients:{{{name}}}:{}", name.len());
    server.run_command(&["ZADD", &clients_key, "1", &format!("{uuid}@queued/2:0")]);

    let status = fixture.client.status(name).await.unwrap().unwrap();
    assert_eq!(status.holders[0].state, HolderState::Reserved);
    let waiters: Vec<_> = status
        .waiters
        .iter()
        .map(|waiter| (&*waiter.client, waiter.host.as_deref(), waiter.process))
        .collect();
    assert_eq!(waiters, [(uuid, None, None), (uuid, Some("queued"), Some(2))]);
    fixture.delete_keys();
}

#[tokio::test]
async fn force_unlock_removes_every_holder_of_a_shared_lock() {
    let fixture = Fixture::new(get_shared_server(), Kind::Plain).await;
    for shared in [Request::read, |request: Request| request.permits(5)] {
        let guards = join_all([(); 5].map(|()| shared(fixture.make_request()).acquire())).await;
        assert_eq!(fixture.get_hold_counts().await, [1; 5]);
        fixture.force_unlock().await;
        assert_eq!(fixture.list_keys(), [""; 0]);
        for guard in guards {
            assert_matches!(guard.unwrap().release().await, Err(LockError::Lost { .. }));
        }
    }
}

/// A permit's time slice can begin long after its grant. The paused clock keeps the slice from ending.
#[tokio::test(start_paused = true)]
async fn a_long_hold_does_not_pass_its_owner_id_to_a_local_waiter() {
    let client = Client::memory();
    let make_request = || client.lock("pool").permits(2);
    let long_hold = make_request().acquire().await.unwrap();
    let owner = client.status("pool").await.unwrap().unwrap().holders.remove(0).owner;
    sleep(ms(50)).await;
    // The first of these shortens the next slice by its overrun.
    for _ in 0..2 {
        make_request().run(async {}).await.unwrap();
    }
    let _short_hold = make_request().acquire().await.unwrap();
    let (successor, released) = join!(biased; make_request().acquire(), long_hold.release());
    released.unwrap();

    assert!(!client.force_unlock_owner("pool", &owner).await.unwrap());
    successor.unwrap().release().await.unwrap();
}

#[tokio::test]
async fn health_follows_the_server() {
    let server = Server::start();
    let client = connect_client(&server).await;
    client.health().await.unwrap();
    for inject_fault in [Server::kill, Server::pause] {
        inject_fault(&server);
        assert_matches!(
            await_with_timeout("the check", client.health()).await,
            Err(LockError::Unavailable { .. })
        );
        server.restart();
        wait_until("the client is healthy", async || client.health().await.is_ok()).await;
    }
}

#[tokio::test]
async fn a_replica_is_not_healthy_because_it_can_grant_nothing() {
    let (primary, server) = (Server::start(), Server::start());
    let client = connect_client(&server).await;
    server.replicate_from(&primary);
    assert!(client.health().await.is_err());
}

#[tokio::test]
async fn activity_counts_what_the_client_is_doing() {
    let fixture = Fixture::new(get_shared_server(), Kind::Plain).await;
    let guard = fixture.make_request().acquire().await.unwrap();
    let waiter = fixture.spawn_conflicting_waiter().await;
    let (holding, waiting) = (fixture.client.activity(), fixture.other_client.activity());
    assert_eq!((holding.names, holding.held, holding.waiting), (1, 1, 0));
    assert_eq!((waiting.names, waiting.held, waiting.waiting, waiting.subscriptions), (1, 0, 1, 2));

    abort_task(waiter).await;
    wait_until_idle(&fixture.other_client).await;
    let fault_handle = fixture.inject_fault(Fault::HoldRequest);
    drop(guard);
    fault_handle.wait_until_triggered().await;
    assert_eq!(fixture.client.activity().releasing, 1);
}

#[tokio::test]
async fn shutdown_times_out_on_an_undeliverable_release() {
    let server = Setup::new().with_proxies().start_standalone();
    let client = make_builder(&server.get_url()).connect().await.unwrap();
    let guard = client.lock("name").lease(LONG_LEASE).acquire().await.unwrap();
    server.get_proxy().blackhole_traffic();
    drop(guard);
    await_with_timeout("the shutdown", client.shutdown()).await;
    assert_eq!(server.list_keys("*"), ["name"]);
}
