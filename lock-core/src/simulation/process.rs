//! One client process: a state machine with the work of its driver, which is to feed it events and
//! to carry out its actions.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use super::caller::{Call, CallerInput};
use super::clock::DriftingClock;
use super::network::Connection;
use super::scenario::{Fault, generate_duration, is_chosen};
use super::scheduler::{ProcessIndex, START_TIME, Task};
use super::server::ServerInput;
use super::world::Environment;
use crate::backend::memory::store::Message;
use crate::protocol::{
    ClientId, Envelope, ExecutorId, Invalidation, Notification, Reply, RequestId, SubscriptionId,
    SubscriptionSpec, SubscriptionState,
};
use crate::state_machine::{Action, Activity, Config, Event, LockStateMachine, Origin, RequestSpec};
use crate::time::Timestamp;

/// As tokio's timers, one fires up to this much late.
const TIMER_RESOLUTION: Duration = Duration::from_millis(1);
/// More timers than this at one instant are a livelock.
const MAX_TIMERS_PER_INSTANT: u32 = 10_000;

#[derive(Debug)]
pub(super) enum ProcessInput {
    StartCall,
    Caller(RequestId, CallerInput),
    Reply(Envelope, Reply),
    Message(Message),
    SubscriptionChanged(SubscriptionId, SubscriptionState),
    Invalidation(Invalidation),
    /// The timer that was armed for this local time.
    Timer(Timestamp),
    Shutdown,
}

pub(super) struct Process {
    pub(super) index: ProcessIndex,
    pub(super) client_id: Arc<ClientId>,
    pub(super) clock: DriftingClock,
    pub(super) state_machine: LockStateMachine,
    pub(super) calls: BTreeMap<RequestId, Call>,
    pub(super) started_call_count: usize,
    pub(super) is_crashed: bool,
    paused_until: Timestamp,
    /// In local time.
    armed_deadline: Option<Timestamp>,
    subscriptions: BTreeMap<SubscriptionId, SubscriptionSpec>,
}

impl Process {
    pub(super) fn start(env: &mut Environment, index: ProcessIndex, client_id: Arc<ClientId>) -> Self {
        let config = Config {
            client_id: client_id.clone(),
            command_timeout: env.scenario.command_timeout,
            has_expiry: !env.scenario.is_in_memory,
            has_other_clients: !env.scenario.is_in_memory,
        };
        let process = Self {
            index,
            client_id,
            clock: DriftingClock::generate(&mut env.rng),
            state_machine: LockStateMachine::new(config, env.rng.u64(..)),
            calls: BTreeMap::new(),
            started_call_count: 0,
            is_crashed: false,
            paused_until: Timestamp::MIN,
            armed_deadline: None,
            subscriptions: BTreeMap::new(),
        };
        for _ in 0..env.scenario.callers_per_process {
            process.schedule_next_call(env);
        }
        process
    }

    pub(super) fn pause_until(&mut self, time: Timestamp) {
        self.paused_until = self.paused_until.max(time);
    }

    pub(super) fn handle_input(&mut self, env: &mut Environment, input: ProcessInput) {
        if self.is_crashed {
            return;
        }
        if env.network.scheduler.now < self.paused_until {
            return env.network.scheduler.schedule_at(self.paused_until, Task::Process(self.index, input));
        }
        match input {
            ProcessInput::Reply(_, Reply::Queued(_)) if self.is_dead_waiter(env) => {
                self.is_crashed = true;
                return env.checker.record_crash(env.network.scheduler.now, self.index);
            }
            ProcessInput::StartCall => self.start_call(env),
            ProcessInput::Caller(id, input) => self.handle_caller_input(env, id, input),
            ProcessInput::Reply(envelope, reply) => self.send_event(env, None, Event::Reply(envelope, reply)),
            ProcessInput::Message(message) => self.handle_message(env, &message),
            ProcessInput::SubscriptionChanged(id, state) => {
                self.send_event(env, None, Event::SubscriptionChanged(id, state));
            }
            ProcessInput::Invalidation(invalidation) => {
                self.send_event(env, None, Event::Invalidation(invalidation))
            }
            ProcessInput::Timer(deadline) if self.armed_deadline == Some(deadline) => self.fire_timers(env),
            ProcessInput::Timer(_) => return,
            ProcessInput::Shutdown => self.send_event(env, None, Event::Shutdown),
        }
        self.arm_timer(env);
        // A pause at a random time would rarely begin with a command in flight.
        if env.network.is_injected(Fault::Pause) && is_chosen(&mut env.rng, 10) {
            self.pause_until(env.network.scheduler.now + env.scenario.generate_delay(&mut env.rng));
        }
        if self.state_machine.get_activity().releasing == 0 {
            let is_lock_in_use = |lock_index| self.calls.values().any(|call| call.lock_index == lock_index);
            env.checker.check_leaks(env.network.scheduler.now, &env.server, self.index, is_lock_in_use);
        }
    }

    /// Whether this process must crash as soon as it is in the client queue.
    fn is_dead_waiter(&self, env: &Environment) -> bool {
        self.index == 0
            && env.scenario.load.as_ref().is_some_and(|load| load.has_dead_waiter)
            && env.network.scheduler.now > START_TIME + env.scenario.duration / 2
    }

    pub(super) fn get_local_time(&self, env: &Environment) -> Timestamp {
        self.clock.to_local_time(env.network.scheduler.now)
    }

    pub(super) fn submit_request(
        &mut self,
        env: &mut Environment,
        executor: Option<ExecutorId>,
        spec: &RequestSpec,
    ) -> RequestId {
        let mut actions = Vec::new();
        let id = self.state_machine.submit_request(
            Origin { now: self.get_local_time(env), executor },
            spec,
            &mut actions,
        );
        self.apply_actions(env, actions);
        id
    }

    pub(super) fn send_event(&mut self, env: &mut Environment, executor: Option<ExecutorId>, event: Event) {
        let mut actions = Vec::new();
        self.state_machine.handle_event(
            Origin { now: self.get_local_time(env), executor },
            event,
            &mut actions,
        );
        self.apply_actions(env, actions);
    }

    fn apply_actions(&mut self, env: &mut Environment, actions: Vec<Action>) {
        self.state_machine.assert_invariants();
        let now = env.network.scheduler.now;
        for action in actions {
            match action {
                Action::Send(envelope) => {
                    let is_duplicated = env.network.send_command(self.index, envelope.clone());
                    env.checker.record_command(now, self.index, &envelope, is_duplicated);
                }
                Action::Subscribe(spec) => {
                    self.send_pub_sub(env, ServerInput::Subscribe(spec.id, spec.channel.clone()));
                    self.subscriptions.insert(spec.id, spec);
                }
                Action::Unsubscribe(id) => {
                    self.send_pub_sub(env, ServerInput::Unsubscribe(id));
                    self.subscriptions.remove(&id);
                }
                Action::Wake(id) => self.wake_caller(env, id, CallerInput::Poll),
                Action::ExtendLease(id, valid_until) => self.extend_lease(env, id, valid_until),
                Action::EndLease(id, reason) => self.end_lease(env, id, reason),
                Action::ConfirmHoldCount(id) => {
                    env.checker.check_hold_count(now, &env.server, (self.index, id))
                }
                Action::RecordHold(_) => {}
                Action::Log(event) => env.checker.check_warning(&event),
            }
        }
    }

    fn send_pub_sub(&self, env: &mut Environment, input: ServerInput) {
        env.network.send_in_order(self.index, Connection::PubSub, Task::Server(self.index, input));
    }

    fn handle_message(&mut self, env: &mut Environment, message: &Message) {
        let specs = self.subscriptions.values().filter(|spec| spec.channel == message.channel);
        let ids: Vec<_> = specs.map(|spec| spec.id).collect();
        let Some(notification) = Notification::decode(&message.payload, &self.client_id) else { return };
        for id in ids {
            self.send_event(env, None, Event::Notification(id, notification));
        }
    }

    fn fire_timers(&mut self, env: &mut Environment) {
        self.armed_deadline = None;
        let now = self.get_local_time(env);
        for _ in 0..MAX_TIMERS_PER_INSTANT {
            if self.state_machine.get_next_deadline().is_none_or(|deadline| deadline > now) {
                return;
            }
            self.send_event(env, None, Event::Timeout);
        }
        panic!("progress: timers keep firing without time passing");
    }

    fn arm_timer(&mut self, env: &mut Environment) {
        let Some(deadline) = self.state_machine.get_next_deadline() else { return };
        if self.armed_deadline.is_none_or(|armed_deadline| deadline < armed_deadline) {
            self.armed_deadline = Some(deadline);
            let time =
                self.clock.to_server_time(deadline) + generate_duration(&mut env.rng, TIMER_RESOLUTION);
            env.network.scheduler.schedule_at(time, Task::Process(self.index, ProcessInput::Timer(deadline)));
        }
    }

    /// Checks the state at the end of a run.
    pub(super) fn assert_idle(&self) {
        assert!(self.calls.is_empty(), "progress: calls have not returned: {:?}", self.calls);
        assert_eq!(self.state_machine.get_activity(), Activity::default(), "leak: process {}", self.index);
        assert!(self.subscriptions.is_empty(), "leak: {:?}", self.subscriptions);
    }
}
