//! The record of a run: one file that every process appends to, with a line of JSON for each event.

use std::fs::File;
use std::io::{BufRead, BufReader, Write};
use std::path::Path;
use std::time::Duration;

use rustix::time::{ClockId, clock_gettime};
use serde::{Deserialize, Serialize};

use crate::fault::Fault;
use crate::workload::LockSpec;

/// A duration, or a time on the machine's monotonic clock, which all processes share.
pub type Micros = u64;

pub fn read_clock() -> Micros {
    let time = clock_gettime(ClockId::Monotonic);
    to_micros(time.try_into().expect("the monotonic clock is negative"))
}

pub const fn to_micros(duration: Duration) -> Micros {
    duration.as_micros() as Micros
}

/// Identifies a worker process within a run. The replacement of a killed worker gets a new ID.
pub type WorkerId = u32;

/// A worker, and the sequence number of one of its calls.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct CallId(pub WorkerId, pub u64);

#[derive(Serialize, Deserialize)]
pub enum Event {
    Called(CallId, CallStart),
    Entered(CallId, Micros),
    Wrote(CallId, StoreWrite),
    Exited(CallId, BodyExit),
    Returned(CallId, Micros, Outcome),
    /// Resident memory, in bytes.
    MemoryMeasured(WorkerId, usize),
    /// The index of the worker's host.
    Spawned(WorkerId, u8),
    Paused(WorkerId, Interval),
    Killed(WorkerId, Micros),
    /// The start of a fault, or one of its steps. It is only used to explain a violation.
    FaultStep(Micros, String),
    /// The deployment may have lost keys in this interval.
    DataLost(Interval),
    /// The interval lasts from the injection until every worker gets grants again.
    FaultEnded(Fault, Interval),
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct CallStart {
    pub time: Micros,
    pub wait: Micros,
    pub spec: LockSpec,
}

#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub struct StoreWrite {
    pub time: Micros,
    pub token: u64,
}

/// A body runs in steps, from one `await` to the next.
#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub struct BodyExit {
    /// `None` if the body had only one step.
    pub previous_step_end: Option<Micros>,
    pub last_step_end: Micros,
    /// When the body completed or was dropped.
    pub time: Micros,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Outcome {
    Ok,
    Busy,
    AlreadyDone,
    /// The body returned an error.
    Failed,
    /// The error message.
    Unavailable(String),
    Lost,
    Cancelled,
    UnexpectedError(String),
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct Interval {
    pub start: Micros,
    pub end: Micros,
}

impl Interval {
    pub fn get_duration(self) -> Micros {
        self.end - self.start
    }

    /// Returns the intersection of the two closed intervals, or `None` if it is empty.
    pub fn intersect(self, other: Self) -> Option<Self> {
        let (start, end) = (self.start.max(other.start), self.end.min(other.end));
        (start <= end).then_some(Self { start, end })
    }
}

pub struct Journal(File);

impl Journal {
    pub fn open(path: &Path) -> Self {
        let file = File::options().create(true).append(true).open(path);
        Self(file.expect("cannot open the journal"))
    }

    /// Uses one unbuffered write, so that SIGKILL loses no earlier event. The leading newline
    /// separates this line from one that SIGKILL truncated.
    pub fn record_event(&self, event: &Event) {
        let line = format!("\n{}\n", serde_json::to_string(event).unwrap());
        (&self.0).write_all(line.as_bytes()).expect("cannot write to the journal");
    }

    pub fn record_step(&self, description: &str) {
        self.record_event(&Event::FaultStep(read_clock(), description.to_owned()));
    }
}

/// Reads a journal while it grows.
pub struct JournalReader {
    file: BufReader<File>,
    line: Vec<u8>,
    pub truncated_line_count: usize,
}

impl JournalReader {
    pub fn open(path: &Path) -> Self {
        let file = BufReader::new(File::open(path).expect("cannot open the journal"));
        Self { file, line: Vec::new(), truncated_line_count: 0 }
    }

    /// Returns `None` at the current end of the file.
    pub fn read_event(&mut self) -> Option<Event> {
        loop {
            self.file.read_until(b'\n', &mut self.line).expect("cannot read the journal");
            let text = self.line.strip_suffix(b"\n")?;
            let result = (!text.is_empty()).then(|| serde_json::from_slice(text));
            self.line.clear();
            match result {
                Some(Ok(event)) => return Some(event),
                Some(Err(_)) => self.truncated_line_count += 1,
                None => {}
            }
        }
    }
}
