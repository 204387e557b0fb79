//! Finds bodies that repeated a success of `once`, and calls that were skipped without one.

use std::collections::HashMap;

use super::exemption::is_explained_by_data_loss;
use crate::history::{Call, History};
use crate::journal::{Micros, Outcome, to_micros};
use crate::workload::{LEASE, ONCE_PERIOD};

#[derive(Default)]
pub struct OnceResults<'a> {
    pub skipped_count: usize,
    /// Repetitions of a success whose marker was never confirmed, or may have been lost with the data.
    pub exempt_repetition_count: usize,
    /// Each with the success that it repeated.
    pub repetitions: Vec<(&'a Call, &'a Call)>,
    pub skipped_without_success: Vec<&'a Call>,
}

pub fn check_once_calls(history: &History) -> OnceResults<'_> {
    let mut calls_by_name: HashMap<&str, Vec<&Call>> = HashMap::new();
    for call in history.calls.values().filter(|call| call.start.spec.has_once) {
        calls_by_name.entry(&call.start.spec.names[0]).or_default().push(call);
    }
    let mut results = OnceResults::default();
    for calls in calls_by_name.values() {
        for &call in calls {
            if let Some((return_time, Outcome::AlreadyDone)) = call.result {
                results.skipped_count += 1;
                if !calls.iter().any(|other| may_have_succeeded_before(other, return_time)) {
                    results.skipped_without_success.push(call);
                }
            }
            let Some(entry_time) = call.entry_time else { continue };
            for &success in calls.iter().filter(|other| is_within_period(other, entry_time)) {
                if is_confirmed(success) && !is_explained_by_data_loss(history, success, entry_time) {
                    results.repetitions.push((call, success));
                } else {
                    results.exempt_repetition_count += 1;
                }
            }
        }
    }
    results
}

fn may_have_succeeded_before(call: &Call, time: Micros) -> bool {
    call.exit.is_some_and(|exit| exit.time <= time) && !matches!(call.result, Some((_, Outcome::Failed)))
}

fn is_within_period(call: &Call, time: Micros) -> bool {
    call.has_succeeded()
        && call.exit.is_some_and(|exit| (exit.time + 1..exit.time + to_micros(ONCE_PERIOD)).contains(&time))
}

/// A call waits a whole lease for its marker before it returns without a confirmation.
fn is_confirmed(call: &Call) -> bool {
    let times = call.exit.zip(call.result.as_ref());
    times.is_some_and(|(exit, (return_time, _))| return_time - exit.time < to_micros(LEASE))
}
