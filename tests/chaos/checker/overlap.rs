//! Finds bodies that started while conflicting calls held the same name.

use std::collections::HashMap;

use super::exemption::{is_explained_by_data_loss, is_explained_by_pause};
use crate::history::{Call, History};
use crate::journal::{Interval, Micros, to_micros};
use crate::workload::{Kind, MIN_HOLD, PERMITS};

pub struct Conflict<'a> {
    pub name: &'a str,
    /// When the last of `calls` entered its body.
    pub time: Micros,
    pub calls: Vec<&'a Call>,
    pub class: ConflictClass,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum ConflictClass {
    /// Bodies ran concurrently, and no pause explains it.
    Overlap,
    PausedHolder,
    /// A body started within the `min_hold` of a call whose body had ended.
    MinHoldIgnored,
    /// The same, after the server may have lost that call's key.
    MinHoldLost,
}

pub fn find_conflicts(history: &History) -> Vec<Conflict<'_>> {
    let mut bodies_by_name: HashMap<&str, Vec<_>> = HashMap::new();
    for call in history.calls.values() {
        if let Some(body) = history.get_body_interval(call) {
            for name in &call.start.spec.names {
                bodies_by_name.entry(name).or_default().push((body, call));
            }
        }
    }

    let mut conflicts = Vec::new();
    for (name, mut bodies) in bodies_by_name {
        bodies.sort_by_key(|&(body, _)| body);
        let mut holders: Vec<(Interval, &Call)> = Vec::new();
        for (body, call) in bodies {
            let time = body.start;
            holders.retain(|&(body, call)| body.end.max(get_min_hold_end(call)) > time);
            holders.push((body, call));
            if let Some(class) = classify_holders(history, &holders, time) {
                conflicts.push(Conflict {
                    name,
                    time,
                    class,
                    calls: holders.iter().map(|&(_, call)| call).collect(),
                });
            }
        }
    }
    conflicts.sort_by_key(|conflict| conflict.time);
    conflicts
}

/// Returns a lower bound for the end of the `min_hold` of `call`, or 0 if it has none.
fn get_min_hold_end(call: &Call) -> Micros {
    if call.start.spec.has_min_hold { call.start.time + to_micros(MIN_HOLD) } else { 0 }
}

/// Returns `None` if `holders` are compatible at `time`. An exemption applies only if the holders that
/// it does not cover are compatible with each other.
fn classify_holders(history: &History, holders: &[(Interval, &Call)], time: Micros) -> Option<ConflictClass> {
    if are_compatible(holders) {
        return None;
    }
    let mut remaining = holders.to_vec();
    remaining.retain(|(_, call)| !is_explained_by_pause(history, call, time));
    if are_compatible(&remaining) {
        return Some(ConflictClass::PausedHolder);
    }
    let is_running = |body: &Interval| body.start == time || body.end > time;
    remaining.retain(|(body, call)| is_running(body) || !is_explained_by_data_loss(history, call, time));
    if are_compatible(&remaining) {
        return Some(ConflictClass::MinHoldLost);
    }
    remaining.retain(|(body, _)| is_running(body));
    Some(if are_compatible(&remaining) { ConflictClass::MinHoldIgnored } else { ConflictClass::Overlap })
}

fn are_compatible(holders: &[(Interval, &Call)]) -> bool {
    let have_kind = |kind| holders.iter().all(|(_, call)| call.start.spec.kind == kind);
    holders.len() <= 1
        || have_kind(Kind::Read)
        || (have_kind(Kind::Permits) && holders.len() <= PERMITS as usize)
}
