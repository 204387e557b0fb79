//! The callers of a process. Each waits for a lock, runs a body, releases, and starts again.

use std::num::NonZeroU64;
use std::time::Duration;

use super::checker::{Hold, UNBOUNDED_WAIT};
use super::process::{Process, ProcessInput};
use super::scenario::{Fault, LockConfig, choose, generate_duration, is_chosen};
use super::scheduler::{START_TIME, Task};
use super::world::Environment;
use crate::error::LossReason;
use crate::protocol::{ExecutorId, LockKind, LockParams, RequestId};
use crate::state_machine::{Event, LossPolicy, ReleaseReason, RequestSpec, RequestStatus, WaitPolicy};
use crate::time::Timestamp;

const EXECUTORS: [Option<NonZeroU64>; 4] = [NonZeroU64::new(1), NonZeroU64::new(1), NonZeroU64::new(2), None];

#[derive(Clone, Copy, Debug)]
pub(super) enum CallerInput {
    Poll,
    WaitTimeout,
    /// The caller's future is dropped.
    Cancel,
    ChangeHoldCount(i32),
    Downgrade,
    FinishBody,
}

#[derive(Clone, Copy, Debug)]
pub(super) struct Call {
    pub(super) lock_index: usize,
    pub(super) params: LockParams,
    pub(super) wait_policy: WaitPolicy,
    /// In the server's time.
    pub(super) started_at: Timestamp,
    loss_policy: LossPolicy,
    executor: Option<ExecutorId>,
    stage: Stage,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum Stage {
    Waiting,
    Running,
    Releasing { since: Timestamp },
}

impl Process {
    pub(super) fn schedule_next_call(&self, env: &mut Environment) {
        let delay = match env.scenario.load {
            Some(_) => Duration::ZERO,
            None => env.scenario.generate_work_duration(&mut env.rng),
        };
        env.network.scheduler.schedule_after(delay, Task::Process(self.index, ProcessInput::StartCall));
    }

    pub(super) fn start_call(&mut self, env: &mut Environment) {
        let (scenario, now) = (env.scenario, env.network.scheduler.now);
        if now > START_TIME + scenario.duration
            || self.started_call_count == scenario.calls_per_caller * scenario.callers_per_process
        {
            return;
        }
        self.started_call_count += 1;
        let call = generate_call(env);
        let key = &scenario.locks[call.lock_index].key;
        let spec = RequestSpec { key, params: call.params, wait_policy: call.wait_policy };
        let id = self.submit_request(env, call.executor, &spec);
        self.calls.insert(id, call);
        env.checker.record_call((self.index, id), call);

        let timeout = match call.wait_policy {
            WaitPolicy::Timeout(wait) => wait,
            WaitPolicy::TryOnce | WaitPolicy::Probe => scenario.command_timeout,
        };
        self.schedule_input(env, timeout, id, CallerInput::WaitTimeout);
        if scenario.load.is_none() && is_chosen(&mut env.rng, 15) {
            let delay = scenario.generate_work_duration(&mut env.rng);
            self.schedule_input(env, delay, id, CallerInput::Cancel);
        }
        self.handle_caller_input(env, id, CallerInput::Poll);
    }

    pub(super) fn handle_caller_input(&mut self, env: &mut Environment, id: RequestId, input: CallerInput) {
        let Some(&call) = self.calls.get(&id) else { return };
        let now = env.network.scheduler.now;
        match (input, call.stage, self.state_machine.get_status(id)) {
            (CallerInput::Cancel, ..) => self.end_call(env, id),
            (_, Stage::Waiting, RequestStatus::Granted) => self.handle_grant(env, id, call),
            (_, Stage::Waiting, RequestStatus::Rejected(error)) => {
                env.checker.check_rejection(now, &call, &error, self.state_machine.is_closed());
                self.end_call(env, id);
            }
            (CallerInput::WaitTimeout, Stage::Waiting, _) => {
                let cause = self.state_machine.get_timeout_cause(self.get_local_time(env), id);
                env.checker.check_wait_timeout(now, &call, cause);
                self.end_call(env, id);
            }
            (CallerInput::ChangeHoldCount(change), Stage::Running, _) => {
                env.checker.record_hold_count_change((self.index, id), change);
                self.send_event(env, call.executor, Event::ChangeHoldCount(id, change));
            }
            (CallerInput::Downgrade, Stage::Running, RequestStatus::Held { .. }) => {
                self.send_event(env, call.executor, Event::Downgrade(id));
                if let RequestStatus::Held { valid_until, .. } = self.state_machine.get_status(id) {
                    env.checker.downgrade_hold((self.index, id), self.clock.to_server_time(valid_until));
                }
            }
            (CallerInput::FinishBody, Stage::Running, _) => {
                if call.params.get_once().is_some() && is_chosen(&mut env.rng, 50) {
                    env.checker.record_success(now, &call, (self.index, id));
                    self.send_event(env, call.executor, Event::RecordSuccess(id));
                }
                self.release_lock(env, id, ReleaseReason::Completed)
            }
            (CallerInput::Poll, Stage::Releasing { since }, RequestStatus::Released(outcome)) => {
                env.checker.record_return(now, &call, (self.index, id));
                env.checker.check_release(now - since, &call, outcome);
                self.end_call(env, id);
            }
            _ => {}
        }
    }

    fn handle_grant(&mut self, env: &mut Environment, id: RequestId, call: Call) {
        // A call for several keys reserves each grant, and rolls it back if a later key is busy.
        if env.scenario.has_fault(Fault::SlowCaller) && is_chosen(&mut env.rng, 30) {
            self.send_event(env, call.executor, Event::Reserve(id));
            return self.schedule_input(env, env.scenario.lease / 6, id, CallerInput::Poll);
        }
        if env.scenario.load.is_none() && is_chosen(&mut env.rng, 3) {
            return self.release_lock(env, id, ReleaseReason::Rollback);
        }
        self.send_event(env, call.executor, Event::Claim(id, call.loss_policy));
        match self.state_machine.get_status(id) {
            RequestStatus::Held { token, valid_until } => self.start_body(env, id, call, token, valid_until),
            RequestStatus::Rejected(_) => self.handle_caller_input(env, id, CallerInput::Poll),
            status => panic!("the status after a claim is {status:?}"),
        }
    }

    fn start_body(
        &mut self,
        env: &mut Environment,
        id: RequestId,
        call: Call,
        token: Option<u64>,
        valid_until: Timestamp,
    ) {
        self.calls.insert(id, Call { stage: Stage::Running, ..call });
        let holders = self.state_machine.list_holders(&env.scenario.locks[call.lock_index].key);
        let (_, owner_number) = holders.into_iter().find(|(holder, _)| *holder == id).expect("not a holder");
        let valid_until = self.clock.to_server_time(valid_until);
        let hold = Hold::new(
            call,
            self.client_id.format_owner(owner_number),
            env.network.scheduler.now,
            valid_until,
        );
        env.checker.start_hold(&env.server, (self.index, id), hold, token);

        if let Some(load) = &env.scenario.load {
            return self.schedule_input(env, load.hold, id, CallerInput::FinishBody);
        }
        let duration = env.scenario.generate_work_duration(&mut env.rng);
        let has_readers = env.scenario.locks[call.lock_index].kinds.contains(&LockKind::Read);
        if call.params.kind == LockKind::Write
            && has_readers
            && call.params.get_once().is_none()
            && is_chosen(&mut env.rng, 40)
        {
            let delay = generate_duration(&mut env.rng, duration);
            self.schedule_input(env, delay, id, CallerInput::Downgrade);
        } else if !matches!(call.params.kind, LockKind::Permits(_)) && is_chosen(&mut env.rng, 10) {
            let reentry_delay = generate_duration(&mut env.rng, duration);
            let exit_delay = reentry_delay + generate_duration(&mut env.rng, duration - reentry_delay);
            self.schedule_input(env, reentry_delay, id, CallerInput::ChangeHoldCount(1));
            self.schedule_input(env, exit_delay, id, CallerInput::ChangeHoldCount(-1));
        }
        self.schedule_input(env, duration, id, CallerInput::FinishBody);
    }

    pub(super) fn extend_lease(&self, env: &mut Environment, id: RequestId, valid_until: Timestamp) {
        let valid_until = self.clock.to_server_time(valid_until);
        env.checker.extend_hold(env.network.scheduler.now, &env.server, (self.index, id), valid_until);
    }

    pub(super) fn end_lease(&self, env: &mut Environment, id: RequestId, reason: LossReason) {
        let Some(call) = self.calls.get(&id).filter(|call| call.stage == Stage::Running) else { return };
        env.checker.record_loss(env.network.scheduler.now, &env.server, (self.index, id), reason);
        if matches!(call.loss_policy, LossPolicy::CancelBody) {
            self.wake_caller(env, id, CallerInput::FinishBody);
        }
    }

    fn release_lock(&mut self, env: &mut Environment, id: RequestId, reason: ReleaseReason) {
        let now = env.network.scheduler.now;
        env.checker.end_hold(now, &env.server, (self.index, id));
        let call = Call { stage: Stage::Releasing { since: now }, ..self.calls[&id] };
        self.calls.insert(id, call);
        self.send_event(env, call.executor, Event::Release(id, reason));
        // As for `ReleaseMode::Background`, which does not apply to a success marker.
        if reason == ReleaseReason::Completed
            && call.params.get_once().is_none()
            && is_chosen(&mut env.rng, 25)
        {
            self.send_event(env, call.executor, Event::ReleaseWritten(id));
        }
        self.handle_caller_input(env, id, CallerInput::Poll);
    }

    fn end_call(&mut self, env: &mut Environment, id: RequestId) {
        env.checker.end_hold(env.network.scheduler.now, &env.server, (self.index, id));
        let executor = self.calls.remove(&id).and_then(|call| call.executor);
        self.send_event(env, executor, Event::Detach(id));
        self.schedule_next_call(env);
    }

    pub(super) fn wake_caller(&self, env: &mut Environment, id: RequestId, input: CallerInput) {
        let delay = match env.scenario.has_fault(Fault::SlowCaller) && is_chosen(&mut env.rng, 15) {
            true => env.scenario.generate_delay(&mut env.rng),
            false => generate_duration(&mut env.rng, env.scenario.latency),
        };
        self.schedule_input(env, delay, id, input);
    }

    fn schedule_input(&self, env: &mut Environment, delay: Duration, id: RequestId, input: CallerInput) {
        env.network
            .scheduler
            .schedule_after(delay, Task::Process(self.index, ProcessInput::Caller(id, input)));
    }
}

fn generate_call(env: &mut Environment) -> Call {
    let (scenario, rng) = (env.scenario, &mut env.rng);
    if let Some(load) = &scenario.load {
        let LockConfig { kinds, min_hold, .. } = scenario.locks[0];
        let params = LockParams {
            kind: choose(rng, kinds),
            fenced: load.fenced,
            lease_ms: scenario.lease.as_millis() as u32,
            min_hold_ms: min_hold.as_millis() as u32,
            once_ms: 0,
        };
        return Call {
            lock_index: 0,
            params,
            wait_policy: WaitPolicy::Timeout(UNBOUNDED_WAIT),
            started_at: env.network.scheduler.now,
            loss_policy: LossPolicy::CancelBody,
            executor: None,
            stage: Stage::Waiting,
        };
    }
    let lock_index = rng.u32(..scenario.locks.len() as u32) as usize;
    let wait_policy = match rng.u8(..10) {
        0 => WaitPolicy::TryOnce,
        1 => WaitPolicy::Probe,
        2..5 => WaitPolicy::Timeout(scenario.generate_delay(rng)),
        _ => WaitPolicy::Timeout(UNBOUNDED_WAIT),
    };
    let loss_policy = match rng.u8(..10) {
        0 => LossPolicy::NotifyOnly { max_hold: None },
        1 => LossPolicy::NotifyOnly { max_hold: Some(scenario.latency + scenario.generate_delay(rng)) },
        _ => LossPolicy::CancelBody,
    };
    Call {
        lock_index,
        params: scenario.generate_params(rng, lock_index),
        wait_policy,
        started_at: env.network.scheduler.now,
        loss_policy,
        executor: choose(rng, &EXECUTORS).map(ExecutorId),
        stage: Stage::Waiting,
    }
}
