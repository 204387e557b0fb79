use FailureKind::{Denied, Indeterminate, NotExecuted};

use super::*;

/// Fails the release in flight with each of `failures`, then replies `NotHeld`.
fn finish_release(fixture: &mut Fixture, id: RequestId, failures: &[FailureKind]) -> ReleaseOutcome {
    for &kind in failures {
        fixture.reply_to_next_command(make_failure(kind));
    }
    assert_matches!(fixture.reply_to_next_command(Reply::NotHeld), Operation::Release { .. });
    match fixture.machine.get_status(id) {
        RequestStatus::Released(outcome) => outcome,
        status => panic!("expected Released, got {status:?}"),
    }
}

#[test]
fn not_held_is_a_loss_unless_an_earlier_attempt_may_have_executed() {
    let cases: [(&[_], _); 4] = [
        (&[], ReleaseOutcome::NotHeld),
        (&[NotExecuted, NotExecuted], ReleaseOutcome::NotHeld),
        (&[Indeterminate], ReleaseOutcome::Released),
        (&[Indeterminate, NotExecuted], ReleaseOutcome::Released),
    ];
    for (failures, expected) in cases {
        let mut fixture = Fixture::new();
        let id = fixture.acquire_lock(PLAIN);
        fixture.release_lock(id);
        assert_eq!(finish_release(&mut fixture, id, failures), expected, "{failures:?}");
    }
}

#[test]
fn not_held_is_a_loss_after_an_invalidation_of_all_keys_during_the_release() {
    let mut fixture = Fixture::new();
    let id = fixture.acquire_lock(PLAIN);
    fixture.release_lock(id);
    fixture.handle_event(Event::Invalidation(Invalidation::All));
    assert_eq!(finish_release(&mut fixture, id, &[Indeterminate, Indeterminate]), ReleaseOutcome::NotHeld);
}

#[test]
fn key_invalidation_counts_only_before_the_release_and_until_a_verify_succeeds() {
    // Each case is a sequence of steps: invalidate the key, verify successfully, or release.
    for (steps, expected) in [
        (&["invalidate", "release"][..], ReleaseOutcome::NotHeld),
        (&["invalidate", "verify", "release"], ReleaseOutcome::Released),
        (&["release", "invalidate"], ReleaseOutcome::Released),
    ] {
        let mut fixture = Fixture::new();
        let id = fixture.acquire_lock(PLAIN);
        for step in ["verify"].iter().chain(steps) {
            match *step {
                "invalidate" => fixture.invalidate_key(),
                "verify" => assert_eq!(fixture.reply_to_next_command(Reply::Ok), Operation::Verify),
                _ => fixture.release_lock(id),
            }
        }
        assert_eq!(finish_release(&mut fixture, id, &[Indeterminate]), expected, "{steps:?}");
    }
}

#[test]
fn caller_proceeds_after_three_failures_and_the_release_is_retried() {
    let mut fixture = Fixture::new();
    let id = fixture.acquire_lock(PLAIN);
    fixture.release_lock(id);
    for _ in 0..3 {
        assert_matches!(fixture.machine.get_status(id), RequestStatus::Releasing);
        fixture.reply_to_next_command(make_failure(NotExecuted));
    }
    assert_matches!(fixture.machine.get_status(id), RequestStatus::Released(ReleaseOutcome::Released));
    fixture.handle_event(Event::Detach(id));
    assert_matches!(fixture.reply_to_next_command(Reply::Ok), Operation::Release { .. });
    assert_eq!(fixture.machine.get_activity(), Activity::default());
}

#[test]
fn rollback_that_finds_no_hold_logs_no_loss() {
    let mut fixture = Fixture::new();
    let id = fixture.submit_request(LockParams { kind: LockKind::Fair, ..PLAIN }, WAIT_FOREVER);
    fixture.reply_to_next_command(Reply::Busy(None));
    fixture.handle_event(Event::Release(id, ReleaseReason::Rollback));
    assert_eq!(finish_release(&mut fixture, id, &[]), ReleaseOutcome::Released);
    assert_matches!(fixture.log_events[..], []);
}

#[test]
fn rollback_is_repeated_after_a_late_grant_and_only_then_reported() {
    let mut fixture = Fixture::new();
    let id = fixture.submit_request(PLAIN, WAIT_FOREVER);
    let acquire = fixture.wait_for_command();
    assert!(!fixture.machine.is_acquire_abandoned(acquire.reply_to));
    fixture.handle_event(Event::Release(id, ReleaseReason::Rollback));
    assert!(fixture.machine.is_acquire_abandoned(acquire.reply_to));

    fixture.reply_to_next_command(Reply::NotHeld);
    fixture.handle_event(Event::Reply(acquire, Reply::Ok));
    assert_matches!(fixture.machine.get_status(id), RequestStatus::Releasing);
    assert_matches!(fixture.reply_to_next_command(Reply::Ok), Operation::Release { .. });
    assert_matches!(fixture.machine.get_status(id), RequestStatus::Released(ReleaseOutcome::Released));
}

#[test]
fn denied_releases_are_logged_at_a_limited_rate() {
    let mut fixture = Fixture::new();
    for _ in 0..15 {
        let id = fixture.acquire_lock(PLAIN);
        fixture.release_lock(id);
        fixture.reply_to_next_command(make_failure(Denied));
        fixture.handle_event(Event::Detach(id));
        fixture.advance_time(from_millis(1000));
    }
    assert_matches!(fixture.log_events[..], [LogEvent::ReleaseFailed(..), LogEvent::ReleaseFailed(..)]);
}
