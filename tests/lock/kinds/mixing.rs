//! Different kinds on one name.

use crate::harness::Kind::*;
use crate::harness::*;

super::on_each_backend!(Kind::Plain =>
    no_two_kinds_hold_one_name_together,
    a_nested_kind_reenters_or_fails_immediately,
    a_permit_satisfies_only_a_count_at_least_as_large,
);

async fn no_two_kinds_hold_one_name_together(fixture: &Fixture<'_>) {
    for held in Kind::ALL {
        let guard = held.make_request(&fixture.client, &fixture.name).acquire().await.unwrap();
        for requested in Kind::ALL {
            for client in [&fixture.client, &fixture.other_client] {
                let outcome =
                    requested.make_request(client, &fixture.name).wait(Duration::ZERO).run(async {}).await;
                match outcome {
                    Ok(()) => assert_eq!((held, requested), (Read, Read)),
                    Err(LockError::Busy { .. }) => assert_ne!((held, requested), (Read, Read)),
                    // A semaphore is a string in Redis, where the others are hashes.
                    Err(LockError::NotALock { .. }) if (held == Permits) != (requested == Permits) => {}
                    Err(error) => panic!("{requested:?} on {held:?}: {error}"),
                }
            }
        }
        guard.release().await.unwrap();
        fixture.assert_no_leaks().await;
    }
}

async fn a_nested_kind_reenters_or_fails_immediately(fixture: &Fixture<'_>) {
    let kinds = [Plain, Read, Write, Fair, Fenced, Permits, MinHold];
    for outer in kinds {
        let body = async {
            for inner in kinds {
                let satisfies =
                    outer == inner || !matches!((outer, inner), (Read | Permits, _) | (_, Fenced | MinHold));
                match inner.make_request(&fixture.client, &fixture.name).run(async {}).now_or_never() {
                    Some(Ok(())) if satisfies => {}
                    Some(Err(LockError::Nested { name, .. })) if !satisfies => assert_eq!(name, fixture.name),
                    other => panic!("{inner:?} inside {outer:?}: {other:?}"),
                }
            }
        };
        outer.make_request(&fixture.client, &fixture.name).run(body).await.unwrap();
        fixture.assert_no_leaks().await;
    }
}

async fn a_permit_satisfies_only_a_count_at_least_as_large(fixture: &Fixture<'_>) {
    let body = async {
        assert_matches!(fixture.make_request().permits(3).run(async {}).await, Ok(()));
        assert_matches!(
            fixture.make_request().permits(1).run(must_not_run()).await,
            Err(LockError::Nested { .. })
        );
    };
    fixture.make_request().permits(2).run(body).await.unwrap();
}

#[tokio::test]
async fn another_client_is_another_owner_even_inside_the_body() {
    let fixture = Fixture::new(get_shared_server(), Plain).await;
    let inner = fixture.make_conflicting_request().wait(Duration::ZERO).run(must_not_run());
    assert_matches!(fixture.make_request().run(inner).await, Ok(Err(LockError::Busy { .. })));
}

#[tokio::test]
async fn a_redisson_writer_that_ignores_a_plain_lock_stops_its_holder() {
    let fixture = Fixture::new(get_shared_server(), Plain).await;
    let running = RunningCall::start(fixture.make_request().lease(SHORT_LEASE)).await;
    let writer_field = "0b7e3a52-6f0c-4f0e-9d53-1c2b3a4d5e6f:1:write";
    get_shared_server().run_command(&["HSET", &fixture.name, "mode", "write", writer_field, "1"]);
    assert_matches!(running.wait_until_stopped().await, LockError::Lost { reason: LossReason::Gone, .. });
}

#[tokio::test]
async fn a_stale_mode_field_is_deleted_with_the_lock() {
    for kind in [Plain, Fair] {
        let fixture = Fixture::new(get_shared_server(), kind).await;
        let guard = fixture.make_request().acquire().await.unwrap();
        get_shared_server().run_command(&["HSET", &fixture.name, "mode", "read"]);
        drop(guard);
        fixture.assert_no_leaks().await;
    }
}
