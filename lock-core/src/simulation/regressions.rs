//! The bugs that the simulation has found, as sequences of events. A seed would stop reproducing its
//! bug as soon as the simulation changed.

use std::assert_matches;
use std::sync::Arc;
use std::time::Duration;

use super::scheduler::START_TIME;
use crate::protocol::{ClientId, Command, Envelope, Key, LockKind, LockParams, Operation, Reply, RequestId};
use crate::state_machine::{
    AcquireError, Action, Config, Event, LockStateMachine, LossPolicy, Origin, ReleaseReason, RequestSpec,
    WaitPolicy,
};

const WAIT: Duration = Duration::from_secs(1);

struct Fixture {
    state_machine: LockStateMachine,
    origin: Origin,
    actions: Vec<Action>,
}

impl Fixture {
    fn new() -> Self {
        let client_id = Arc::new(ClientId::from_seed(0));
        let config = Config { client_id, command_timeout: WAIT, has_expiry: true, has_other_clients: true };
        Self {
            state_machine: LockStateMachine::new(config, 0),
            origin: Origin { now: START_TIME, executor: None },
            actions: Vec::new(),
        }
    }

    fn submit_request(&mut self, kind: LockKind) -> RequestId {
        let spec = RequestSpec {
            key: &Arc::new(Key::new("", "a".into()).unwrap()),
            params: LockParams { kind, fenced: false, lease_ms: 10_000, min_hold_ms: 0, once_ms: 0 },
            wait_policy: WaitPolicy::Timeout(WAIT),
        };
        self.state_machine.submit_request(self.origin, &spec, &mut self.actions)
    }

    fn send_event(&mut self, event: Event) {
        self.state_machine.handle_event(self.origin, event, &mut self.actions);
    }

    fn take_last_command(&mut self) -> Option<Envelope> {
        self.actions.drain(..).rev().find_map(|action| match action {
            Action::Send(envelope) => Some(envelope),
            _ => None,
        })
    }

    fn reply_to_last_command(&mut self, reply: Reply) {
        let envelope = self.take_last_command().expect("no command was sent");
        self.send_event(Event::Reply(envelope, reply));
    }

    fn get_timeout_cause(&self, id: RequestId) -> Option<AcquireError> {
        self.state_machine.get_timeout_cause(START_TIME + WAIT, id)
    }
}

#[test]
fn wait_spent_behind_a_cancelled_waiter_times_out_as_busy() {
    let mut fixture = Fixture::new();
    let first_waiter = fixture.submit_request(LockKind::Plain);
    fixture.reply_to_last_command(Reply::Busy(Some(WAIT * 10)));
    let second_waiter = fixture.submit_request(LockKind::Plain);
    fixture.send_event(Event::Detach(first_waiter));

    assert_matches!(fixture.get_timeout_cause(second_waiter), Some(AcquireError::Busy { .. }));
}

#[test]
fn write_acquire_that_executes_after_a_downgraded_hold_is_rolled_back() {
    let mut fixture = Fixture::new();
    let holder = fixture.submit_request(LockKind::Write);
    let late_acquire = fixture.take_last_command().unwrap();
    // The first acquire times out, and the second is granted.
    while !fixture.actions.iter().any(|action| matches!(action, Action::Send(_))) {
        fixture.origin.now = fixture.state_machine.get_next_deadline().unwrap();
        fixture.send_event(Event::Timeout);
    }
    fixture.reply_to_last_command(Reply::Ok);
    fixture.send_event(Event::Claim(holder, LossPolicy::CancelBody));
    fixture.send_event(Event::Downgrade(holder));
    fixture.reply_to_last_command(Reply::Ok);
    fixture.send_event(Event::Release(holder, ReleaseReason::Completed));
    while let Some(release) = fixture.take_last_command() {
        fixture.send_event(Event::Reply(release, Reply::Ok));
    }

    fixture.send_event(Event::Reply(late_acquire, Reply::Ok));
    assert_matches!(
        fixture.take_last_command().unwrap().command,
        Command { operation: Operation::Release { .. }, kind: LockKind::Write, .. }
    );
}
