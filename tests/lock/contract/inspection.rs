//! Listing locks, their status, and releasing one named hold.

use lock_core::{HolderState, Status};

use crate::harness::*;

pub async fn get_status(fixture: &Fixture<'_>) -> Status {
    fixture.other_client.status(&fixture.name).await.unwrap().expect("the lock is free")
}

async fn list_names(client: &Client, pattern: &str) -> Vec<String> {
    client.list_locks(pattern).await.unwrap().into_iter().map(|status| status.name).collect()
}

pub async fn a_listing_has_each_held_lock_once(fixture: &Fixture<'_>) {
    // These have every form of hash tag, and are spread over the shards.
    let templates = ["#", "#:1", "#:2", "#:3", "{#}:4", "#a{b", "#a}b", "#a{}b", "#:timeout", "#订单*?[a]\\"];
    let fixtures = templates.map(|template| fixture.with_name(template.replace('#', &fixture.name)));
    let guards = join_all(fixtures.iter().map(|fixture| fixture.make_request().acquire())).await;
    let mut expected_names: Vec<_> =
        fixtures.iter().flat_map(|fixture| fixture.kind.get_lock_names(&fixture.name)).collect();
    expected_names.sort();

    let pattern = format!("*{}*", fixture.name);
    assert_eq!(list_names(&fixture.other_client, &pattern).await, expected_names);
    let [listed] = &fixture.other_client.list_locks(&fixture.name).await.unwrap()[..] else {
        panic!("a pattern without wildcards must match one lock")
    };
    let status = get_status(fixture).await;
    assert_eq!((listed.kind, &listed.holders[0].owner), (status.kind, &status.holders[0].owner));

    for guard in guards {
        guard.unwrap().release().await.unwrap();
    }
    wait_until("no lock is listed", async || list_names(&fixture.client, &pattern).await.is_empty()).await;
}

pub async fn status_shows_the_function_and_duration_of_long_calls(fixture: &Fixture<'_>) {
    let started_at = Instant::now();
    let running = RunningCall::start(fixture.make_request().label("close account")).await;
    let waiter = spawn(fixture.make_conflicting_request().label("withdraw").run(async {}));
    wait_until("both calls are recorded", async || {
        let status = get_status(fixture).await;
        status.holders[0].held_for.is_some()
            && status.waiters.iter().any(|waiter| waiter.waited_for.is_some())
    })
    .await;

    let status = get_status(fixture).await;
    let ([holder], [listed_waiter]) = (&status.holders[..], &status.waiters[..]) else {
        panic!("{status:?}")
    };
    assert_eq!(holder.function.as_deref(), Some("close account"));
    assert_eq!(listed_waiter.function.as_deref(), Some("withdraw"));
    assert_eq!((&listed_waiter.host, listed_waiter.process), (&holder.host, Some(std::process::id())));
    assert_eq!(holder.owner.starts_with(&listed_waiter.client), !fixture.has_server());
    for duration in [holder.held_for, listed_waiter.waited_for] {
        assert!(
            (ms(500)..started_at.elapsed() + DEADLINE_TOLERANCE).contains(&duration.unwrap()),
            "{status:?}"
        );
    }
    running.finish().await.unwrap();
    waiter.await.unwrap().unwrap();
}

pub async fn force_unlock_owner_stops_the_holder_and_spares_its_successor(fixture: &Fixture<'_>) {
    let running = RunningCall::start(fixture.make_request()).await;
    let owner = get_status(fixture).await.holders.remove(0).owner;
    let force_unlock =
        async |owner| fixture.other_client.force_unlock_owner(&fixture.name, owner).await.unwrap();
    for other_owner in ["", "*", &owner[..owner.len() - 1]] {
        assert!(!force_unlock(other_owner).await, "{other_owner:?}");
    }
    fixture.assert_locked().await;

    let successor = spawn(fixture.make_conflicting_request().acquire());
    wait_until("the successor waits", async || fixture.has_subscribed_waiter(&fixture.other_client)).await;
    assert!(force_unlock(&owner).await);
    assert_matches!(running.wait_until_stopped().await, LockError::Lost { .. });
    let guard = successor.await.unwrap().unwrap();
    assert!(!force_unlock(&owner).await);
    guard.release().await.unwrap();
}

pub async fn force_unlock_owner_spares_the_other_holders(fixture: &Fixture<'_>) {
    for make_shared in [Request::read, |request: Request| request.permits(2)] {
        let first = make_shared(fixture.make_request()).acquire().await.unwrap();
        let owner = get_status(fixture).await.holders.remove(0).owner;
        let second = make_shared(fixture.make_request()).acquire().await.unwrap();
        assert!(fixture.other_client.force_unlock_owner(&fixture.name, &owner).await.unwrap());
        await_with_timeout("the loss", first.lost()).await;
        assert_eq!(fixture.get_hold_counts().await, [1]);
        second.release().await.unwrap();
        drop(first);
        fixture.assert_no_leaks().await;
    }
}

pub async fn status_shows_a_min_hold_remainder(fixture: &Fixture<'_>) {
    if fixture.kind == Kind::Read {
        return assert_matches!(
            fixture.make_request().min_hold(LONG_LEASE).run(must_not_run()).await,
            Err(LockError::Invalid { .. })
        );
    }
    let guard = fixture.make_request().min_hold(LONG_LEASE).acquire().await.unwrap();
    let status = get_status(fixture).await;
    assert_eq!((status.is_min_hold_remainder(), status.holders[0].state), (false, HolderState::Active));
    guard.release().await.unwrap();
    let status = get_status(fixture).await;
    assert_eq!((status.is_min_hold_remainder(), status.holders[0].state), (true, HolderState::MinHold));

    for name in fixture.kind.get_lock_names(&fixture.name) {
        assert!(fixture.other_client.force_unlock(&name).await.unwrap());
    }
    let guard = fixture.make_conflicting_request().acquire().await.unwrap();
    assert!(!get_status(fixture).await.is_min_hold_remainder(), "the marker applied to a later hold");
    guard.release().await.unwrap();
}
