//! The events of a journal, grouped by call.

use std::collections::HashMap;

use crate::fault::Fault;
use crate::journal::{BodyExit, CallId, CallStart, Event, Interval, Micros, Outcome, StoreWrite, WorkerId};
use crate::worker_pool::WORKER_COUNT;

#[derive(Debug)]
pub struct Call {
    pub id: CallId,
    pub start: CallStart,
    pub entry_time: Option<Micros>,
    pub exit: Option<BodyExit>,
    pub result: Option<(Micros, Outcome)>,
}

impl Call {
    pub fn has_succeeded(&self) -> bool {
        matches!(self.result, Some((_, Outcome::Ok)))
    }

    /// Returns whether the call ended with `Lost`, or with its body's error, or was cancelled by its caller.
    pub fn is_lost_failed_or_cancelled(&self) -> bool {
        matches!(self.result, Some((_, Outcome::Lost | Outcome::Failed | Outcome::Cancelled)))
    }
}

#[derive(Default)]
pub struct History {
    pub calls: HashMap<CallId, Call>,
    pub hold_count: u64,
    /// For each host of the worker pool, the number of grants by the primary that faults target.
    pub target_hold_counts: [u64; WORKER_COUNT as usize],
    /// In the order in which they reached the store.
    pub writes: Vec<(CallId, StoreWrite)>,
    pub memory_samples: HashMap<WorkerId, Vec<usize>>,
    pub kill_times: HashMap<WorkerId, Micros>,
    pub data_losses: Vec<Interval>,
    pub faults: Vec<(Fault, Interval)>,
    pub fault_steps: Vec<(Micros, String)>,
    hosts: HashMap<WorkerId, u8>,
    pauses: HashMap<WorkerId, Vec<Interval>>,
}

impl History {
    pub fn add_event(&mut self, event: Event) {
        match event {
            Event::Called(id, start) => {
                self.calls.insert(id, Call { id, start, entry_time: None, exit: None, result: None });
            }
            Event::Entered(id, time) => self.add_entry(id, time),
            Event::Wrote(id, write) => self.writes.push((id, write)),
            Event::Exited(id, exit) => self.get_call_mut(id).exit = Some(exit),
            Event::Returned(id, time, outcome) => self.get_call_mut(id).result = Some((time, outcome)),
            Event::MemoryMeasured(worker, bytes) => {
                self.memory_samples.entry(worker).or_default().push(bytes)
            }
            Event::Spawned(worker, host) => _ = self.hosts.insert(worker, host),
            Event::Paused(worker, pause) => self.pauses.entry(worker).or_default().push(pause),
            Event::Killed(worker, time) => _ = self.kill_times.insert(worker, time),
            Event::FaultStep(time, description) => self.fault_steps.push((time, description)),
            Event::DataLost(interval) => self.data_losses.push(interval),
            Event::FaultEnded(fault, interval) => self.faults.push((fault, interval)),
        }
    }

    /// Returns the pauses of the process that made `call`.
    pub fn get_pauses(&self, call: &Call) -> &[Interval] {
        self.pauses.get(&call.id.0).map_or(&[], Vec::as_slice)
    }

    /// Returns the interval in which the body of `call` ran, or `None` if it never started.
    pub fn get_body_interval(&self, call: &Call) -> Option<Interval> {
        let last_step_end = call.exit.map(|exit| exit.last_step_end);
        let end = last_step_end.or_else(|| self.kill_times.get(&call.id.0).copied());
        Some(Interval { start: call.entry_time?, end: end.unwrap_or(Micros::MAX) })
    }

    fn add_entry(&mut self, id: CallId, time: Micros) {
        self.hold_count += 1;
        let call = self.get_call_mut(id);
        call.entry_time = Some(time);
        if call.start.spec.uses_target_primary()
            && let Some(&host) = self.hosts.get(&id.0)
            && let Some(count) = self.target_hold_counts.get_mut(usize::from(host))
        {
            *count += 1;
        }
    }

    fn get_call_mut(&mut self, id: CallId) -> &mut Call {
        self.calls.get_mut(&id).unwrap_or_else(|| panic!("{id:?} has no `Called` event"))
    }
}
