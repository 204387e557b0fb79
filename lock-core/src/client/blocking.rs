//! The blocking forms of the client's and the request's methods. Each polls the async form.

use std::collections::BTreeMap;
use tokio::runtime::Handle;

use super::default::SCOPED_CLIENT;
use super::started_call::{StartedCall, flatten_outcome};
use super::{Client, ClientBuilder, Request, Status, default_client, init};
use crate::backend::redis::Capabilities;
use crate::backend::report::DeploymentReport;
use crate::blocking::block_on;
use crate::call::Guard;
use crate::error::LockError;
use crate::shared_runtime::block_on_io;

/// [`init`] for code that blocks.
///
/// # Errors
/// As for [`init`].
pub fn init_blocking(url: &str) -> Result<Client, LockError> {
    block_on(init(url))
}

impl ClientBuilder {
    /// [`connect`](Self::connect) for code that blocks.
    ///
    /// # Errors
    /// As for [`connect`](Self::connect).
    pub fn connect_blocking(self) -> Result<Client, LockError> {
        block_on(self.connect())
    }
}

/// These methods block their thread. They need no tokio runtime, and also work inside one. Blocking and
/// async code can share a client.
impl Client {
    /// [`connect`](Self::connect) for code that blocks.
    ///
    /// # Errors
    /// As for [`ClientBuilder::connect`].
    pub fn connect_blocking(url: &str) -> Result<Self, LockError> {
        block_on(Self::connect(url))
    }

    /// [`status`](Self::status) for code that blocks.
    ///
    /// # Errors
    /// As for [`status`](Self::status).
    pub fn status_blocking(&self, name: &str) -> Result<Option<Status>, LockError> {
        block_on(self.status(name))
    }

    /// [`force_unlock`](Self::force_unlock) for code that blocks.
    ///
    /// # Errors
    /// As for [`status`](Self::status).
    pub fn force_unlock_blocking(&self, name: &str) -> Result<bool, LockError> {
        block_on(self.force_unlock(name))
    }

    /// [`force_unlock_owner`](Self::force_unlock_owner) for code that blocks.
    ///
    /// # Errors
    /// As for [`status`](Self::status).
    pub fn force_unlock_owner_blocking(&self, name: &str, owner: &str) -> Result<bool, LockError> {
        block_on(self.force_unlock_owner(name, owner))
    }

    /// [`list_locks`](Self::list_locks) for code that blocks.
    ///
    /// # Errors
    /// As for [`list_locks`](Self::list_locks).
    pub fn list_locks_blocking(&self, pattern: &str) -> Result<Vec<Status>, LockError> {
        block_on(self.list_locks(pattern))
    }

    /// [`check_deployment`](Self::check_deployment) for code that blocks.
    ///
    /// # Errors
    /// As for [`check_deployment`](Self::check_deployment).
    pub fn check_deployment_blocking(&self, name_prefix: &str) -> Result<DeploymentReport, LockError> {
        block_on(self.check_deployment(name_prefix))
    }

    /// [`health`](Self::health) for code that blocks.
    ///
    /// # Errors
    /// As for [`health`](Self::health).
    pub fn health_blocking(&self) -> Result<(), LockError> {
        block_on(self.health())
    }

    /// [`get_capabilities`](Self::get_capabilities) for code that blocks.
    ///
    /// # Errors
    /// As for [`health`](Self::health).
    pub fn get_capabilities_blocking(&self) -> Result<BTreeMap<String, Capabilities>, LockError> {
        block_on(self.get_capabilities())
    }

    /// [`shutdown`](Self::shutdown) for code that blocks. Inside a tokio runtime it waits for no body,
    /// since the body may need this thread.
    pub fn shutdown_blocking(&self) {
        block_on(self.close_and_drain(Handle::try_current().is_err()));
    }

    /// [`simulate_busy`](Self::simulate_busy) for code that blocks.
    ///
    /// # Errors
    /// As for [`simulate_busy`](Self::simulate_busy).
    pub fn simulate_busy_blocking(&self, name: &str) -> Result<Guard, LockError> {
        block_on(self.simulate_busy(name))
    }

    /// Makes this client the default on this thread until `function` returns, so that parallel tests need
    /// not share one. Another thread needs its own scope.
    ///
    /// ```
    /// use lock_core::{Client, LockError, redission_lock};
    ///
    /// #[redission_lock(key = "account:{id}", wait = 0)]
    /// fn close_account(id: u64) {}
    ///
    /// let client = Client::memory();
    /// let _other_holder = client.simulate_busy_blocking("account:7")?;
    /// assert!(matches!(client.scope_blocking(|| close_account(7)), Err(LockError::Busy { .. })));
    /// # Ok::<(), LockError>(())
    /// ```
    pub fn scope_blocking<T>(&self, function: impl FnOnce() -> T) -> T {
        SCOPED_CLIENT.sync_scope(Some(self.clone()), function)
    }

    /// A memory client would leave its timer task there, and a forked child would take its parent's events.
    pub(super) fn can_use_shared_runtime(&self) -> bool {
        !self.is_in_memory() && self.check_not_forked().is_ok()
    }
}

/// These methods block their thread. They need no tokio runtime, and also work inside one. See
/// [blocking functions](macro@crate::redission_lock#blocking-functions).
impl Request {
    /// [`acquire`](Self::acquire) for code that blocks. A call on the same lock re-enters only inside
    /// [`Guard::run_blocking`].
    ///
    /// # Errors
    /// As for [`acquire`](Self::acquire).
    pub fn acquire_blocking(self) -> Result<Guard, LockError> {
        block_on(self.acquire())
    }

    /// Acquires the lock, calls `body` on this thread, and releases the lock before returning.
    ///
    /// `body` cannot be stopped. After a loss it continues, possibly concurrently with another holder, and
    /// [`current`](crate::current) shows the loss.
    ///
    /// ```
    /// let client = lock_core::Client::memory();
    /// let sum = client.lock("order:7").run_blocking(|| 1 + 1)?;
    /// # assert_eq!(sum, 2);
    /// # Ok::<(), lock_core::LockError>(())
    /// ```
    ///
    /// # Errors
    /// As for [`run`](Self::run), and [`Invalid`](LockError::Invalid) with [`max_hold`](Self::max_hold).
    pub fn run_blocking<T>(self, body: impl FnOnce() -> T) -> Result<T, LockError> {
        self.reject_result_output::<T>().start_call_blocking()?.run_blocking(body, |_| false)
    }

    /// [`run_blocking`](Self::run_blocking) for a body that can fail.
    ///
    /// # Errors
    /// The body's error if it has one, or else any [`LockError`], converted.
    pub fn try_run_blocking<T, E: From<LockError>>(
        self,
        body: impl FnOnce() -> Result<T, E>,
    ) -> Result<T, E> {
        flatten_outcome(self.start_call_blocking()?.run_blocking(body, Result::is_err))
    }

    /// [`start_call`](Self::start_call) for a body that blocks.
    #[doc(hidden)]
    pub fn start_call_blocking(self) -> Result<StartedCall, LockError> {
        if self.has_max_hold() {
            return Err(LockError::invalid(
                "`max_hold` stops a body, and a blocking body cannot be stopped; remove it, or use \
                 `acquire_blocking`, whose guard is no longer renewed after `max_hold`",
            ));
        }
        // Without a client, the future returns the error.
        match self.get_client().cloned().map_or_else(default_client, Ok) {
            Ok(client) if client.can_use_shared_runtime() => block_on_io(self.start_call()),
            _ => block_on(self.start_call()),
        }
    }
}
