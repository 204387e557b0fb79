//! Listing deadlocks.

use super::Client;
use super::inspection::convert_error;
use crate::blocking::block_on;
use crate::deadlock::Deadlock;
use crate::error::LockError;
use crate::protocol::NamePattern;

impl Client {
    /// Returns the current cycles of waiting calls, in any process, without aborting any wait.
    ///
    /// Detection resolves a cycle within 3 s, so one that lasts is between clients that have turned
    /// [`deadlock_detection`](crate::ClientBuilder::deadlock_detection) off. This scans every primary, which
    /// requires `SCAN`, and takes about a second more to confirm what it finds.
    ///
    /// # Errors
    /// [`Unavailable`](LockError::Unavailable) if a primary does not reply, or refuses a command.
    ///
    /// # Cancel safety
    /// Dropping the future has no effect.
    pub async fn find_deadlocks(&self) -> Result<Vec<Deadlock>, LockError> {
        self.check_not_forked()?;
        let (driver, namespace) = (self.get_driver(), self.0.namespace.as_str());
        // Every lock in a cycle is held.
        let names = driver.get_backend().clone().find_lock_names(NamePattern::new(namespace, "*")?).await;
        let redis_keys =
            names.map_err(convert_error(None))?.iter().map(|name| [namespace, name].concat()).collect();
        let deadlocks = driver.find_deadlocks(redis_keys).await.map_err(convert_error(None))?;
        Ok(deadlocks.into_iter().map(|deadlock| deadlock.strip_namespace(namespace)).collect())
    }

    /// [`find_deadlocks`](Self::find_deadlocks) for code that blocks.
    ///
    /// # Errors
    /// As for [`find_deadlocks`](Self::find_deadlocks).
    pub fn find_deadlocks_blocking(&self) -> Result<Vec<Deadlock>, LockError> {
        block_on(self.find_deadlocks())
    }
}
