use super::*;

#[test]
fn failing_acquires_are_logged_after_a_delay_and_at_a_limited_rate() {
    let mut fixture = Fixture::new();
    fixture.submit_request(PLAIN, WAIT_FOREVER);
    for (seconds, expected_count) in [(1, 0), (5, 1), (15, 2)] {
        while fixture.origin.now - START < Duration::from_secs(seconds) {
            fixture.reply_to_next_command(make_failure(FailureKind::NotExecuted));
        }
        assert_eq!(fixture.log_events.len(), expected_count, "after {seconds} s");
    }
}

#[test]
fn busy_outcome_has_the_remaining_time_of_the_last_busy_reply() {
    let mut fixture = Fixture::new();
    let waiter = fixture.submit_request(PLAIN, WAIT_FOREVER);
    fixture.reply_to_next_command(Reply::Busy(Some(from_millis(999))));
    fixture.advance_time(from_millis(10));
    let rejected = fixture.submit_request(PLAIN, WaitPolicy::TryOnce);
    let expected = Some(from_millis(990));
    assert_matches!(
        fixture.machine.get_status(rejected),
        RequestStatus::Rejected(AcquireError::Busy { retry_after }) if retry_after == expected
    );
    assert_matches!(
        fixture.machine.get_timeout_cause(fixture.origin.now, waiter),
        Some(AcquireError::Busy { retry_after }) if retry_after == expected
    );
}

#[test]
fn stalled_executor_loses_its_grant_and_its_waiters_to_another_executor() {
    let mut fixture = Fixture::new();
    fixture.switch_executor(1);
    let stalled_ids = [(); 3].map(|()| fixture.submit_request(PLAIN, WAIT_FOREVER));
    assert_eq!(fixture.wait_for_command().io_runtime, IoRuntime::Caller);
    fixture.switch_executor(2);
    let other = fixture.submit_request(PLAIN, WAIT_FOREVER);
    fixture.switch_executor(0);

    while matches!(fixture.machine.get_status(other), RequestStatus::Waiting) {
        fixture.reply_to_next_command(Reply::Ok);
    }
    assert_eq!(fixture.origin.now - START, from_millis(1000));
    for id in stalled_ids {
        assert_matches!(fixture.machine.get_status(id), RequestStatus::Rejected(AcquireError::GrantExpired));
    }
}

#[test]
fn stalled_executor_keeps_its_grant_while_only_its_own_requests_wait() {
    let mut fixture = Fixture::new();
    fixture.switch_executor(1);
    let granted = fixture.submit_request(PLAIN, WAIT_FOREVER);
    fixture.submit_request(PLAIN, WAIT_FOREVER);
    fixture.reply_to_next_command(Reply::Ok);
    fixture.advance_time(from_millis(5000));
    fixture.claim_grant(granted);
}

#[test]
fn grant_is_not_claimed_after_its_validity() {
    let mut fixture = Fixture::new();
    let id = fixture.submit_request(PLAIN, WAIT_FOREVER);
    fixture.reply_to_next_command(Reply::Ok);
    // As in a suspend, no timer fires.
    fixture.origin.now = START + PLAIN.get_lease();
    fixture.handle_event(Event::Claim(id, LossPolicy::CancelBody));
    assert_matches!(fixture.machine.get_status(id), RequestStatus::Rejected(AcquireError::GrantExpired));
}
