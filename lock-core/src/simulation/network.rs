//! Carries commands, replies and messages, and injects the faults that affect them.
//!
//! It also stands in for the Redis backend, so every command gets exactly one reply.

use std::time::Duration;

use fastrand::Rng;

use super::process::ProcessInput;
use super::scenario::{Fault, Scenario, choose, generate_duration, is_chosen};
use super::scheduler::{ProcessIndex, START_TIME, Scheduler, Task};
use super::server::ServerInput;
use crate::protocol::{CommandError, Envelope, FailureKind, Reply, TrafficClass};
use crate::time::Timestamp;

/// One for each traffic class, and one for pub/sub.
const CONNECTIONS_PER_PROCESS: usize = 5;

#[derive(Clone, Copy)]
pub(super) enum Connection {
    Commands(TrafficClass),
    PubSub,
}

pub(super) struct Network<'a> {
    pub(super) scheduler: Scheduler,
    pub(super) scenario: &'a Scenario,
    rng: Rng,
    /// By process.
    links: Vec<Link>,
}

struct Link {
    /// Constant, so each connection keeps its order unless a fault delays a command or a reply.
    latencies: [Duration; CONNECTIONS_PER_PROCESS],
    partitioned_until: Timestamp,
}

impl<'a> Network<'a> {
    pub(super) fn new(scenario: &'a Scenario, rng: Rng) -> Self {
        Self { scheduler: Scheduler::new(), scenario, rng, links: Vec::new() }
    }

    pub(super) fn add_link(&mut self) {
        let latency = if self.scenario.is_in_memory { Duration::ZERO } else { self.scenario.latency };
        let distance =
            self.scenario.load.as_ref().map_or(Duration::ZERO, |load| load.round_trips[self.links.len()] / 2);
        let latencies =
            std::array::from_fn(|_| distance + latency + generate_duration(&mut self.rng, latency));
        self.links.push(Link { latencies, partitioned_until: Timestamp::MIN });
    }

    pub(super) fn partition_process(&mut self, process: ProcessIndex, until: Timestamp) {
        self.links[process].partitioned_until = until;
    }

    pub(super) fn is_partitioned(&self, process: ProcessIndex) -> bool {
        self.scheduler.now < self.links[process].partitioned_until
    }

    /// Returns whether a copy of the command may execute after its reply has been delivered.
    pub(super) fn send_command(&mut self, process: ProcessIndex, envelope: Envelope) -> bool {
        if self.is_partitioned(process) || self.is_injected(Fault::Drop) {
            let failure_kind = choose(&mut self.rng, &[FailureKind::NotExecuted, FailureKind::Indeterminate]);
            self.fail_command(process, envelope, failure_kind);
            return false;
        }
        let delay = self.generate_transit_time(process, envelope.traffic_class);
        let is_duplicated = self.is_injected(Fault::Duplicate);
        if is_duplicated {
            let copy = Task::Server(process, ServerInput::ExecuteWithoutReply(envelope.clone()));
            self.scheduler.schedule_after(delay + self.scenario.generate_delay(&mut self.rng), copy);
        }
        if is_duplicated && self.rng.bool() {
            self.fail_command(process, envelope, FailureKind::Indeterminate);
        } else {
            self.scheduler.schedule_after(delay, Task::Server(process, ServerInput::Execute(envelope)));
        }
        is_duplicated
    }

    pub(super) fn send_reply(&mut self, process: ProcessIndex, envelope: Envelope, reply: Reply) {
        if self.is_partitioned(process) || self.is_injected(Fault::Drop) {
            return self.fail_command(process, envelope, FailureKind::Indeterminate);
        }
        let delay = self.generate_transit_time(process, envelope.traffic_class);
        self.scheduler.schedule_after(delay, Task::Process(process, ProcessInput::Reply(envelope, reply)));
    }

    /// The failure is reported at once, as after a connection reset, or after the command's timeout.
    pub(super) fn fail_command(&mut self, process: ProcessIndex, envelope: Envelope, kind: FailureKind) {
        let timeout = envelope.send_deadline - envelope.issued_at;
        let delay = if is_chosen(&mut self.rng, 30) { timeout } else { self.scenario.latency };
        let reply = Reply::Failed(CommandError::new(kind, "simulated failure"));
        self.scheduler.schedule_after(delay, Task::Process(process, ProcessInput::Reply(envelope, reply)));
    }

    /// Delivers `task` in order and without faults.
    pub(super) fn send_in_order(&mut self, process: ProcessIndex, connection: Connection, task: Task) {
        self.scheduler.schedule_after(self.get_latency(process, connection), task);
    }

    fn get_latency(&self, process: ProcessIndex, connection: Connection) -> Duration {
        let index = match connection {
            Connection::Commands(traffic_class) => traffic_class as usize,
            Connection::PubSub => CONNECTIONS_PER_PROCESS - 1,
        };
        self.links[process].latencies[index]
    }

    fn generate_transit_time(&mut self, process: ProcessIndex, traffic_class: TrafficClass) -> Duration {
        let latency = self.get_latency(process, Connection::Commands(traffic_class));
        match self.is_injected(Fault::Delay) {
            true => latency + self.scenario.generate_delay(&mut self.rng),
            false => latency,
        }
    }

    /// Decides whether `fault` affects the current command or event.
    pub(super) fn is_injected(&mut self, fault: Fault) -> bool {
        self.scenario.has_fault(fault)
            && self.scheduler.now < START_TIME + self.scenario.duration
            && is_chosen(&mut self.rng, self.scenario.fault_rate_percent)
    }
}
