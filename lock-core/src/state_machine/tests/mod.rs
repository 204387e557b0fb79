//! Scripted tests of the state machine: each test plays the store and the callers, one event at a time.

mod downgrade;
mod release;
mod verification;
mod waiting;

use std::assert_matches;
use std::collections::VecDeque;
use std::num::NonZeroU64;
use std::sync::Arc;
use std::time::Duration;

use super::*;
use crate::error::LossReason;
use crate::protocol::{ClientId, CommandError, FailureKind, IoRuntime, LockKind};

const START: Timestamp = Timestamp::from_bits(0);
const COMMAND_TIMEOUT: Duration = Duration::from_secs(2);
const PLAIN: LockParams =
    LockParams { kind: LockKind::Plain, fenced: false, lease_ms: 600_000, min_hold_ms: 0, once_ms: 0 };
const WAIT_FOREVER: WaitPolicy = WaitPolicy::Timeout(Duration::MAX);

const fn from_millis(millis: u64) -> Duration {
    Duration::from_millis(millis)
}

fn make_failure(kind: FailureKind) -> Reply {
    Reply::Failed(CommandError::new(kind, "injected failure"))
}

/// One client with one key.
struct Fixture {
    machine: LockStateMachine,
    key: Arc<Key>,
    origin: Origin,
    sent_commands: VecDeque<Envelope>,
    log_events: Vec<LogEvent>,
}

impl Fixture {
    fn new() -> Self {
        let config = Config {
            client_id: Arc::new(ClientId::from_seed(1)),
            command_timeout: COMMAND_TIMEOUT,
            has_expiry: true,
            has_other_clients: true,
        };
        Self {
            machine: LockStateMachine::new(config, 1),
            key: Arc::new(Key::from_redis_key("name".to_owned())),
            origin: Origin { now: START, executor: None },
            sent_commands: VecDeque::new(),
            log_events: Vec::new(),
        }
    }

    /// Later events occur on this executor. Number 0 is the background thread.
    fn switch_executor(&mut self, number: u64) {
        self.origin.executor = NonZeroU64::new(number).map(ExecutorId);
    }

    fn submit_request(&mut self, params: LockParams, wait_policy: WaitPolicy) -> RequestId {
        let mut actions = Vec::new();
        let spec = RequestSpec { key: &self.key, params, wait_policy };
        let id = self.machine.submit_request(self.origin, &spec, &mut actions);
        self.record_actions(actions);
        id
    }

    fn handle_event(&mut self, event: Event) {
        let mut actions = Vec::new();
        self.machine.handle_event(self.origin, event, &mut actions);
        self.record_actions(actions);
    }

    fn record_actions(&mut self, actions: Vec<Action>) {
        self.machine.assert_invariants();
        for action in actions {
            match action {
                Action::Send(envelope) => self.sent_commands.push_back(envelope),
                Action::Log(event) => self.log_events.push(event),
                _ => {}
            }
        }
    }

    /// Fires each timer at its deadline.
    fn advance_time(&mut self, duration: Duration) {
        let end = self.origin.now + duration;
        while let Some(deadline) = self.machine.get_next_deadline().filter(|deadline| *deadline <= end) {
            self.origin.now = self.origin.now.max(deadline);
            self.handle_event(Event::Timeout);
        }
        self.origin.now = end;
    }

    /// Returns the oldest unanswered command, and advances the time until there is one.
    fn wait_for_command(&mut self) -> Envelope {
        loop {
            if let Some(envelope) = self.sent_commands.pop_front() {
                return envelope;
            }
            let deadline = self.machine.get_next_deadline().expect("no command will be sent");
            self.advance_time(deadline - self.origin.now);
        }
    }

    /// Returns the operation that `reply` has answered.
    fn reply_to_next_command(&mut self, reply: Reply) -> Operation {
        let envelope = self.wait_for_command();
        let operation = envelope.command.operation;
        self.handle_event(Event::Reply(envelope, reply));
        operation
    }

    fn acquire_lock(&mut self, params: LockParams) -> RequestId {
        let id = self.submit_request(params, WAIT_FOREVER);
        self.reply_to_next_command(Reply::Ok);
        self.claim_grant(id);
        id
    }

    fn claim_grant(&mut self, id: RequestId) {
        self.handle_event(Event::Claim(id, LossPolicy::CancelBody));
        assert_matches!(self.machine.get_status(id), RequestStatus::Held { .. });
    }

    fn invalidate_key(&mut self) {
        self.handle_event(Event::Invalidation(Invalidation::Key(self.key.get_redis_key().to_owned())));
    }

    fn release_lock(&mut self, id: RequestId) {
        self.handle_event(Event::Release(id, ReleaseReason::Completed));
    }
}

/// A held lock has one of each, and should cost about 1 KiB with its key, guard and lease.
#[test]
fn request_and_lock_state_stay_small() {
    let sizes = (size_of::<Request>(), size_of::<LockState>());
    println!("{sizes:?}");
    assert!(sizes.0 + sizes.1 <= 576, "{sizes:?}");
}
