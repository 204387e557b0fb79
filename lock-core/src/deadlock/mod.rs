//! Finds cycles of waits in the holder and waiter records. It does no I/O and reads no clock.
//!
//! A wait *blocks* a hold if the hold cannot be released before the wait ends: the wait is inside the
//! hold's body, or belongs to the same `keys` call. A wait is *deadlocked* if its grant needs the
//! release of a hold that a deadlocked wait blocks. A holder without a record is assumed to release.

mod detector;
mod graph;
mod report;
mod snapshot;
#[cfg(test)]
mod tests;

pub(crate) use detector::Detector;
pub(crate) use graph::{Cycle, VictimPolicy, find_cycles};
pub use report::{Deadlock, DeadlockWait};
pub(crate) use snapshot::{LockSnapshot, Snapshot};
