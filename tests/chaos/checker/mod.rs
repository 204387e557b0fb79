//! Verifies a history against the guarantees.

mod availability;
mod exemption;
pub mod fencing;
mod once;
mod overlap;
pub mod tests;

use std::collections::{BTreeMap, HashSet};
use std::time::Duration;

use crate::fault::Fault;
use crate::history::{Call, History};
use crate::journal::{Interval, Micros, Outcome, to_micros};
use crate::worker_pool::PERSISTENT_WORKER;
use crate::workload::{LEASE, LockSpec};
use availability::FaultStats;
use overlap::ConflictClass;

/// How long a call may exceed its `wait`. It allows for a loaded machine, and is well below the command
/// timeout, which a call that ignored its deadline would add.
const WAIT_TOLERANCE: Micros = to_micros(Duration::from_secs(1));
/// The client's default, which limits the single attempt of a call with `wait = 0`.
const COMMAND_TIMEOUT: Micros = to_micros(Duration::from_secs(2));
const MAX_MEMORY_GROWTH_BYTES: usize = 4 << 20;
/// The number of fault steps that the description of a conflict includes.
const CONTEXT_STEP_COUNT: usize = 5;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Violation {
    Overlap,
    MinHoldIgnored,
    SuccessRepeated,
    SkippedWithoutSuccess,
    StaleWriteAccepted,
    ValidWriteRejected,
    LossNotReported,
    WaitExceeded,
    UnexpectedError,
    NeverReturned,
    Leak,
    MemoryGrowth,
    NotExercised,
}

/// The violations and measurements of one run.
#[derive(Default)]
pub struct Findings {
    /// A description of each occurrence.
    pub violations: BTreeMap<Violation, Vec<String>>,
    pub faults: BTreeMap<Fault, FaultStats>,
    pub hold_count: usize,
    pub paused_overlap_count: usize,
    pub lost_min_hold_count: usize,
    pub skipped_duplicate_count: usize,
    pub exempt_repetition_count: usize,
    pub term_count: usize,
    /// Holders that were paused for longer than their lease.
    pub expired_holder_count: usize,
    pub rejected_write_count: usize,
    pub max_wait_overrun: Micros,
    pub memory_growth_bytes: usize,
}

pub fn check_history(history: &History) -> Findings {
    let mut findings = Findings { faults: availability::measure_faults(history), ..Findings::default() };
    findings.check_calls(history);
    findings.check_conflicts(history);
    findings.check_pauses(history);
    findings.check_fencing(history);
    findings.check_once(history);
    findings.check_waits(history);
    findings.check_memory(history);
    findings
}

impl Findings {
    pub fn add_violation(&mut self, violation: Violation, description: String) {
        self.violations.entry(violation).or_default().push(description);
    }

    pub fn count_violations(&self, violation: Violation) -> usize {
        self.violations.get(&violation).map_or(0, Vec::len)
    }

    fn add_call_violation(&mut self, violation: Violation, call: &Call) {
        self.add_violation(violation, format!("{call:?}"));
    }

    fn check_calls(&mut self, history: &History) {
        let mut granted_options = HashSet::new();
        for call in history.calls.values() {
            if call.entry_time.is_some() {
                self.hold_count += 1;
                self.term_count += usize::from(call.start.spec.is_election);
                granted_options.extend(call.start.spec.list_option_names());
            }
            match call.result {
                Some((_, Outcome::UnexpectedError(_))) => {
                    self.add_call_violation(Violation::UnexpectedError, call)
                }
                None if !history.kill_times.contains_key(&call.id.0) => {
                    self.add_call_violation(Violation::NeverReturned, call)
                }
                _ => {}
            }
        }
        for option in LockSpec::list_all_option_names().filter(|option| !granted_options.contains(option)) {
            self.add_violation(Violation::NotExercised, format!("no grant with `{option}`"));
        }
    }

    fn check_conflicts(&mut self, history: &History) {
        for conflict in overlap::find_conflicts(history) {
            let format_conflict = || {
                let steps = format_preceding_steps(history, conflict.time);
                format!("{} at {}, after {steps}: {:?}", conflict.name, conflict.time, conflict.calls)
            };
            match conflict.class {
                ConflictClass::Overlap => self.add_violation(Violation::Overlap, format_conflict()),
                ConflictClass::MinHoldIgnored => {
                    self.add_violation(Violation::MinHoldIgnored, format_conflict())
                }
                ConflictClass::PausedHolder => self.paused_overlap_count += 1,
                ConflictClass::MinHoldLost => self.lost_min_hold_count += 1,
            }
        }
    }

    fn check_pauses(&mut self, history: &History) {
        for call in history.calls.values().filter(|call| call.result.is_some()) {
            let expires_lease = |pause: &Interval| {
                pause.get_duration() > to_micros(LEASE)
                    && call.entry_time.is_some_and(|time| time < pause.start)
                    && call.exit.is_some_and(|exit| exit.time > pause.end)
            };
            if history.get_pauses(call).iter().any(expires_lease) {
                self.expired_holder_count += 1;
                if !call.is_lost_failed_or_cancelled() {
                    self.add_call_violation(Violation::LossNotReported, call);
                }
            }
        }
        if self.expired_holder_count == 0 {
            self.add_violation(Violation::NotExercised, "no holder was paused past its lease".to_owned());
        }
    }

    fn check_fencing(&mut self, history: &History) {
        let results = fencing::replay_writes(history);
        self.rejected_write_count = results.rejected_count;
        for call in results.accepted_stale {
            self.add_call_violation(Violation::StaleWriteAccepted, call);
        }
        for call in results.rejected_valid {
            self.add_call_violation(Violation::ValidWriteRejected, call);
        }
    }

    fn check_once(&mut self, history: &History) {
        let results = once::check_once_calls(history);
        self.skipped_duplicate_count = results.skipped_count;
        self.exempt_repetition_count = results.exempt_repetition_count;
        for (call, success) in results.repetitions {
            let steps = format_preceding_steps(history, call.entry_time.unwrap_or(0));
            self.add_violation(
                Violation::SuccessRepeated,
                format!("{call:?} repeated {success:?}, after {steps}"),
            );
        }
        for call in results.skipped_without_success {
            self.add_call_violation(Violation::SkippedWithoutSuccess, call);
        }
        if results.skipped_count == 0 {
            self.add_violation(Violation::NotExercised, "`once` skipped no duplicate".to_owned());
        }
    }

    fn check_waits(&mut self, history: &History) {
        for call in history.calls.values() {
            let overrun = get_wait_overrun(history, call).unwrap_or(0);
            self.max_wait_overrun = self.max_wait_overrun.max(overrun);
            if overrun > WAIT_TOLERANCE {
                self.add_call_violation(Violation::WaitExceeded, call);
            }
        }
    }

    /// Ignores the first third of the run, in which buffers and tables reach their working size.
    fn check_memory(&mut self, history: &History) {
        let Some(samples @ [.., final_bytes]) =
            history.memory_samples.get(&PERSISTENT_WORKER).map(Vec::as_slice)
        else {
            return self.add_violation(Violation::NotExercised, "no memory sample".to_owned());
        };
        let baseline_bytes = samples[samples.len() / 3];
        self.memory_growth_bytes = final_bytes.saturating_sub(baseline_bytes);
        if self.memory_growth_bytes > MAX_MEMORY_GROWTH_BYTES {
            self.add_violation(
                Violation::MemoryGrowth,
                format!("from {baseline_bytes} to {final_bytes} bytes"),
            );
        }
    }
}

/// Returns how long `call` waited beyond its `wait`, excluding pauses of its process.
fn get_wait_overrun(history: &History, call: &Call) -> Option<Micros> {
    let end = call.entry_time.or(call.result.as_ref().map(|&(time, _)| time))?;
    let interval = Interval { start: call.start.time, end };
    let pauses = history.get_pauses(call).iter().filter_map(|pause| pause.intersect(interval));
    let paused_duration: Micros = pauses.map(Interval::get_duration).sum();
    let timeout = match call.start.wait {
        0 => COMMAND_TIMEOUT,
        wait => wait,
    };
    interval.get_duration().checked_sub(paused_duration + timeout)
}

fn format_preceding_steps(history: &History, time: Micros) -> String {
    let steps = history.fault_steps.iter().rev().filter(|(step_time, _)| *step_time <= time);
    let format_step = |(step_time, description): &(Micros, String)| {
        format!("{description} ({} ms earlier)", (time - step_time) / 1000)
    };
    steps.take(CONTEXT_STEP_COUNT).map(format_step).collect::<Vec<_>>().join(", ")
}
