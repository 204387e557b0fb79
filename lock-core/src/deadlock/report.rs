//! The description of a deadlock that users see.

use std::fmt;
use std::time::Duration;

/// A cycle of calls, each of which waits for a lock that the next one holds. It displays as one line.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Deadlock {
    /// Each is blocked by a lock of the next one's call, and the last by one of the first's. In
    /// [`Busy`](crate::LockError::Busy), the first is the wait that was aborted.
    pub waits: Vec<DeadlockWait>,
}

/// One waiting call in a [`Deadlock`].
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct DeadlockWait {
    /// The name of the lock that it waits for. A lock in another namespace has its whole Redis key here.
    pub name: String,
    /// The waiter's host name.
    pub host: String,
    /// The waiter's process id.
    pub process: u32,
    /// The waiting function, or the request's [`label`](crate::Request::label).
    pub function: Option<String>,
    /// How long it had waited when the cycle was read.
    pub waited_for: Duration,
    /// The owner id of the hold on `name` that is part of the cycle.
    pub holder: String,
}

impl Deadlock {
    /// Turns the Redis keys that start with `namespace` into names.
    pub(crate) fn strip_namespace(mut self, namespace: &str) -> Self {
        for wait in &mut self.waits {
            if let Some(name) = wait.name.strip_prefix(namespace) {
                wait.name = name.to_owned();
            }
        }
        self
    }
}

impl fmt::Display for Deadlock {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let predecessors = self.waits.last().into_iter().chain(&self.waits);
        for (index, (wait, predecessor)) in self.waits.iter().zip(predecessors).enumerate() {
            write!(
                f,
                "{}{} in process {} on {} waits for {:?} while its call chain holds {:?}",
                if index == 0 { "" } else { "; " },
                wait.function.as_deref().unwrap_or("a call").escape_debug(),
                wait.process,
                wait.host.escape_debug(),
                wait.name,
                predecessor.name,
            )?;
        }
        Ok(())
    }
}
