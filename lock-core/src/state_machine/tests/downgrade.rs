//! Commands that race with a downgrade.

use super::*;

const WRITE: LockParams = LockParams { kind: LockKind::Write, ..PLAIN };

#[test]
fn a_command_that_a_downgrade_overtakes_is_not_a_loss() {
    for is_verify in [true, false] {
        for is_downgrade_confirmed in [true, false] {
            let mut fixture = Fixture::new();
            let id = fixture.acquire_lock(WRITE);
            if !is_verify {
                // Sends a renewal at once.
                fixture.handle_event(Event::ChangeHoldCount(id, 0));
            }
            let overtaken = fixture.wait_for_command();
            assert_eq!(overtaken.command.operation == Operation::Verify, is_verify);
            fixture.handle_event(Event::Downgrade(id));
            if is_downgrade_confirmed {
                assert_matches!(fixture.reply_to_next_command(Reply::Ok), Operation::Downgrade { .. });
            }
            fixture.handle_event(Event::Reply(overtaken, Reply::NotHeld));
            assert_matches!(fixture.machine.get_status(id), RequestStatus::Held { .. });
        }
    }
}

#[test]
fn a_later_verification_checks_the_read_hold() {
    let mut fixture = Fixture::new();
    let id = fixture.acquire_lock(WRITE);
    fixture.handle_event(Event::Downgrade(id));
    fixture.reply_to_next_command(Reply::Ok);
    let verify = fixture.wait_for_command();
    assert_eq!((verify.command.operation, verify.command.kind), (Operation::Verify, LockKind::Read));
    fixture.handle_event(Event::Reply(verify, Reply::NotHeld));
    assert_matches!(fixture.machine.get_status(id), RequestStatus::Lost);
}

#[test]
fn validity_is_that_of_a_read_hold_as_soon_as_the_downgrade_is_sent() {
    let mut fixture = Fixture::new();
    let id = fixture.acquire_lock(WRITE);
    fixture.handle_event(Event::Downgrade(id));
    let limit = START + LockKind::Read.get_policy().max_effective_lease;
    assert_matches!(fixture.machine.get_status(id), RequestStatus::Held { valid_until, .. } if valid_until < limit);
}
