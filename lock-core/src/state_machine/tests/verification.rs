use super::*;

/// Returns a hold whose first `Verify` has succeeded.
fn acquire_tracked_lock(fixture: &mut Fixture) -> RequestId {
    let id = fixture.acquire_lock(PLAIN);
    assert_eq!(fixture.reply_to_next_command(Reply::Ok), Operation::Verify);
    id
}

#[test]
fn short_hold_neither_verifies_nor_moves_its_timer() {
    let mut fixture = Fixture::new();
    let id = fixture.submit_request(PLAIN, WAIT_FOREVER);
    let deadline = fixture.machine.get_next_deadline();
    fixture.advance_time(from_millis(1));
    fixture.reply_to_next_command(Reply::Ok);
    fixture.claim_grant(id);
    fixture.advance_time(from_millis(20));
    fixture.release_lock(id);
    assert_eq!(fixture.machine.get_next_deadline(), deadline);
    assert_matches!(fixture.reply_to_next_command(Reply::Ok), Operation::Release { .. });
}

#[test]
fn verify_does_not_extend_the_lease() {
    let mut fixture = Fixture::new();
    let id = fixture.acquire_lock(PLAIN);
    let status = format!("{:?}", fixture.machine.get_status(id));
    assert_eq!(fixture.reply_to_next_command(Reply::Ok), Operation::Verify);
    assert!((from_millis(25)..=from_millis(50)).contains(&(fixture.origin.now - START)));
    assert_eq!(format!("{:?}", fixture.machine.get_status(id)), status);
}

#[test]
fn invalidation_leads_to_a_loss_at_once() {
    let mut fixture = Fixture::new();
    let id = acquire_tracked_lock(&mut fixture);
    fixture.advance_time(from_millis(1000));
    let invalidated_at = fixture.origin.now;
    fixture.invalidate_key();
    assert_eq!(fixture.reply_to_next_command(Reply::NotHeld), Operation::Verify);
    assert_eq!(fixture.origin.now, invalidated_at);
    assert_matches!(fixture.machine.get_status(id), RequestStatus::Lost);
    assert_matches!(fixture.log_events[..], [LogEvent::Lost(_, LossReason::Gone)]);
}

#[test]
fn invalidation_during_a_verify_needs_another_after_the_minimum_interval() {
    let mut fixture = Fixture::new();
    fixture.acquire_lock(PLAIN);
    let first = fixture.wait_for_command();
    let first_sent_at = first.issued_at;
    fixture.invalidate_key();
    fixture.handle_event(Event::Reply(first, Reply::Ok));
    assert_eq!(fixture.reply_to_next_command(Reply::Ok), Operation::Verify);
    assert_eq!(fixture.origin.now - first_sent_at, from_millis(40));
    assert_matches!(fixture.reply_to_next_command(Reply::Ok), Operation::Renew { .. });
}

#[test]
fn failed_verify_is_retried_at_least_once_a_second() {
    let mut fixture = Fixture::new();
    fixture.acquire_lock(PLAIN);
    let mut interval = Duration::ZERO;
    for _ in 0..10 {
        let failed_at = fixture.origin.now;
        assert_eq!(fixture.reply_to_next_command(make_failure(FailureKind::NotExecuted)), Operation::Verify);
        interval = fixture.origin.now - failed_at;
        assert!(interval <= from_millis(1000), "{interval:?}");
    }
    assert!(interval >= from_millis(500), "{interval:?}");
}

#[test]
fn unclaimed_grant_is_verified() {
    let mut fixture = Fixture::new();
    let id = fixture.submit_request(PLAIN, WAIT_FOREVER);
    fixture.reply_to_next_command(Reply::Ok);
    assert_eq!(fixture.reply_to_next_command(Reply::NotHeld), Operation::Verify);
    assert_matches!(fixture.machine.get_status(id), RequestStatus::Rejected(AcquireError::GrantExpired));
}

#[test]
fn successor_of_a_handoff_is_verified_when_its_predecessor_would_have_been() {
    let mut fixture = Fixture::new();
    let holder = fixture.acquire_lock(PLAIN);
    let successor = fixture.submit_request(PLAIN, WAIT_FOREVER);
    fixture.advance_time(from_millis(3));
    fixture.release_lock(holder);
    fixture.claim_grant(successor);
    assert_eq!(fixture.reply_to_next_command(Reply::NotHeld), Operation::Verify);
    assert_eq!(fixture.origin.now, START + from_millis(50));
    assert_matches!(fixture.machine.get_status(successor), RequestStatus::Lost);
}

#[test]
fn invalidated_hold_is_not_handed_off() {
    let mut fixture = Fixture::new();
    let holder = fixture.acquire_lock(PLAIN);
    let successor = fixture.submit_request(PLAIN, WAIT_FOREVER);
    fixture.handle_event(Event::Invalidation(Invalidation::All));
    fixture.reply_to_next_command(make_failure(FailureKind::NotExecuted));
    fixture.release_lock(holder);
    assert_matches!(fixture.machine.get_status(successor), RequestStatus::Waiting);
    assert_matches!(fixture.reply_to_next_command(Reply::NotHeld), Operation::Release { .. });
    assert_matches!(fixture.machine.get_status(holder), RequestStatus::Released(ReleaseOutcome::NotHeld));
}
