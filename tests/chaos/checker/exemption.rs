//! The conditions under which a finding is counted but is not a violation. Each is narrow, so that a
//! bug near a fault is still a violation.

use crate::history::{Call, History};
use crate::journal::{Interval, Micros};

/// Returns whether a pause explains why `call` had lost its lock at `time`.
///
/// A step in progress cannot be cancelled. No further step may follow, and the call must not succeed.
pub fn is_explained_by_pause(history: &History, call: &Call, time: Micros) -> bool {
    let Some(exit) = call.exit else {
        return false;
    };
    let last_step = exit.previous_step_end.unwrap_or(call.start.time)..exit.last_step_end;
    let interrupts_last_step = |pause: &Interval| time > pause.start && last_step.contains(&pause.end);
    !call.has_succeeded() && history.get_pauses(call).iter().any(interrupts_last_step)
}

/// Returns whether the server may have lost the key of `call` between the call's start and `time`.
///
/// This applies only to the remainder of a `min_hold` or to a marker of `once`, when no body is running under the lock.
pub fn is_explained_by_data_loss(history: &History, call: &Call, time: Micros) -> bool {
    let interval = Interval { start: call.start.time, end: time };
    history.data_losses.iter().any(|loss| loss.intersect(interval).is_some())
}
