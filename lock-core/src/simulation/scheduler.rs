//! Virtual time, and the tasks that are due in it.

use std::collections::BTreeMap;
use std::fmt;
use std::time::Duration;

use super::process::ProcessInput;
use super::scenario::Fault;
use super::server::ServerInput;
use crate::protocol::Envelope;
use crate::time::Timestamp;

pub(super) const START_TIME: Timestamp = Timestamp::from_bits(0);

/// An index into the list of processes. A process that replaces a crashed one gets a new index.
pub(super) type ProcessIndex = usize;

#[derive(Debug)]
pub(super) enum Task {
    Process(ProcessIndex, ProcessInput),
    /// An input to the server, and the process that sent it.
    Server(ProcessIndex, ServerInput),
    InjectFault(Fault),
    FinishFailover,
}

/// A line of the trace.
impl fmt::Display for Task {
    fn fmt(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        let format_command = |Envelope { key, command, reply_to, .. }: &Envelope| {
            format!(
                "{} {:?} {:?} {:?} {reply_to:?}",
                key.get_name(),
                command.kind,
                command.owner,
                command.operation
            )
        };
        match self {
            Self::Server(process, ServerInput::Execute(envelope)) => {
                write!(formatter, "Server({process}, Execute({}))", format_command(envelope))
            }
            Self::Process(process, ProcessInput::Reply(envelope, reply)) => {
                write!(formatter, "Process({process}, Reply({reply:?} to {}))", format_command(envelope))
            }
            task => write!(formatter, "{task:?}"),
        }
    }
}

pub(super) struct Scheduler {
    /// The server's time.
    pub(super) now: Timestamp,
    /// By due time and sequence number, so tasks that are due together run in the order of scheduling.
    tasks: BTreeMap<(Timestamp, u64), Box<Task>>,
    sequence_number: u64,
}

impl Scheduler {
    pub(super) fn new() -> Self {
        Self { now: START_TIME, tasks: BTreeMap::new(), sequence_number: 0 }
    }

    pub(super) fn schedule_at(&mut self, time: Timestamp, task: Task) {
        self.sequence_number += 1;
        self.tasks.insert((time.max(self.now), self.sequence_number), Box::new(task));
    }

    pub(super) fn schedule_after(&mut self, delay: Duration, task: Task) {
        self.schedule_at(self.now + delay, task);
    }

    /// Advances the time to the next task, and returns it.
    pub(super) fn pop_task(&mut self) -> Option<Task> {
        let ((time, _), task) = self.tasks.pop_first()?;
        self.now = time;
        Some(*task)
    }
}
