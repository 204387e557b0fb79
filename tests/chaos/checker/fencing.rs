//! A store that checks fencing tokens: it rejects a write whose token is below the highest so far.
//!
//! The journal orders the writes of all processes, so the store is replayed from it. The clock, not the
//! tokens under test, decides whether a write is stale.

use std::collections::HashMap;

use super::exemption::is_explained_by_pause;
use crate::history::{Call, History};

#[derive(Default)]
pub struct FencingResults<'a> {
    /// Rejected writes of paused holders.
    pub rejected_count: usize,
    /// Calls with a write that was accepted after a later holder's, or with another holder's token.
    pub accepted_stale: Vec<&'a Call>,
    /// Calls with a write that was rejected although they held the lock: the tokens decreased.
    pub rejected_valid: Vec<&'a Call>,
}

impl FencingResults<'_> {
    /// Returns the number of writes that followed a later holder's, whether accepted or rejected.
    pub fn count_late_writes(&self) -> usize {
        self.rejected_count + self.accepted_stale.len()
    }
}

pub fn replay_writes(history: &History) -> FencingResults<'_> {
    let mut results = FencingResults::default();
    let mut last_writes: HashMap<&str, (u64, &Call)> = HashMap::new();
    for (id, write) in &history.writes {
        let call = &history.calls[id];
        let last_write = last_writes.entry(&call.start.spec.names[0]).or_insert((write.token, call));
        let (last_token, last_writer) = *last_write;
        if write.token >= last_token {
            if last_writer.id != call.id
                && (write.token == last_token || call.entry_time < last_writer.entry_time)
            {
                results.accepted_stale.push(call);
            }
            *last_write = (write.token, call);
        } else if is_explained_by_pause(history, call, write.time) {
            results.rejected_count += 1;
        } else {
            results.rejected_valid.push(call);
        }
    }
    results
}
