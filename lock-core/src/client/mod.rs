//! The client, and its operations other than acquiring locks.

mod blocking;
mod builder;
mod deadlocks;
mod default;
mod election;
#[cfg(feature = "metrics")]
mod gauges;
mod inspection;
mod names;
mod on_busy;
mod process;
mod request;
mod settings;
mod spawn;
mod started_call;
mod status;

use std::collections::BTreeMap;
use std::fmt::{self, Display};
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::SeqCst};
use std::time::Duration;

use futures_util::FutureExt;
use tokio::sync::watch;

pub use blocking::init_blocking;
pub use builder::ClientBuilder;
pub use default::{default_client, init, lock, lock_all};
pub use election::{Election, Leader, LeaderWatch};
pub use on_busy::OnBusy;
pub use request::Request;
pub use spawn::{TaskContext, spawn, spawn_blocking};
pub use started_call::StartedCall;
pub use status::{Holder, HolderState, Status, StatusKind, Waiter};

use self::settings::ClientSettings;
use crate::backend::redis::{BackendConfig, Capabilities, RedisConfig};
use crate::call::{CallDefaults, Guard, is_inside_body, mark_if_nested};
use crate::driver::Driver;
use crate::error::LockError;
use crate::protocol::Key;
use crate::state_machine::Activity;

/// Acquires locks on one Redis deployment. Make one for each process: clones are cheap and share its
/// connections and queues. It serves any number of tokio runtimes, concurrently or in sequence.
///
/// When the process exits, it waits up to 2 s for pending releases. It does not work in a process that was
/// forked after the first Redis client was created: calls there return [`Invalid`](LockError::Invalid).
///
/// ```
/// use lock_core::{Client, LockError};
///
/// # #[tokio::main(flavor = "current_thread")]
/// # async fn main() -> Result<(), LockError> {
/// let client = Client::connect("memory://").await?; // In production: "redis://host:6379".
///
/// // `run` wraps the body's output in a `Result`.
/// let total = client.lock("order:7").run(async { 30 + 12 }).await?;
/// assert_eq!(total, 42);
///
/// // `try_run` converts a lock error to the body's own error type.
/// let outcome = client.lock("order:7").try_run(async { Err::<(), _>(std::io::Error::other("declined")) }).await;
/// assert_eq!(outcome.unwrap_err().to_string(), "declined");
///
/// // From here on, `#[redission_lock]` uses this client.
/// client.install()?;
/// # Ok(())
/// # }
/// ```
#[derive(Clone)]
pub struct Client(Arc<Inner>);

struct Inner {
    driver: Arc<Driver>,
    backend_kind: BackendKind,
    namespace: String,
    defaults: CallDefaults,
    /// Has one receiver for each `run_to_end` body that is running, so that `shutdown` can wait for them.
    is_shutting_down: watch::Sender<bool>,
}

enum BackendKind {
    Redis,
    Memory { is_unavailable: Arc<AtomicBool> },
}

impl Client {
    /// Connects with the settings in the query parameters of `url`, and defaults for the others.
    ///
    /// | URL | Deployment |
    /// |---|---|
    /// | `redis://[user:pass@]host[:port][/db]`, `unix:///path[?db=1]` | one server |
    /// | `redis+sentinel://[user:pass@]h1:p1,h2:p2/master[/db]` | Sentinel |
    /// | `redis+cluster://[user:pass@]h1:p1,h2:p2` | Cluster |
    /// | `rediss://`, `rediss+sentinel://`, `rediss+cluster://` | the same over TLS |
    /// | `memory://` | see [`memory`](Self::memory) |
    ///
    /// A parameter has the name of its [`ClientBuilder`] method: `redis://host?namespace=shop:&default_wait=2s`.
    ///
    /// # Errors
    /// As for [`ClientBuilder::connect`].
    ///
    /// # Cancel safety
    /// As for [`ClientBuilder::connect`].
    pub async fn connect(url: &str) -> Result<Self, LockError> {
        Self::builder(url).connect_and_check(Some(url)).await
    }

    /// A client for tests, with no server. Its locks exclude only callers of this client and its
    /// clones, and follow tokio's clock, paused or not.
    #[must_use]
    pub fn memory() -> Self {
        Self::new_in_memory(ClientSettings::default())
    }

    /// For settings that are not in `url`. A method of the builder overrides the parameter of the same name.
    pub fn builder(url: &str) -> ClientBuilder {
        let mut settings = ClientSettings::default();
        ClientBuilder::new(settings.apply_url(url), settings)
    }

    /// Uses the address, credentials and TLS settings of a `redis` client, on connections of its own.
    pub fn from_redis(client: &redis::Client) -> ClientBuilder {
        let redis_config = RedisConfig::standalone(client.get_connection_info().clone());
        ClientBuilder::new(Ok(BackendConfig::Redis(Box::new(redis_config))), ClientSettings::default())
    }

    fn new_in_memory(settings: ClientSettings) -> Self {
        let is_unavailable = Arc::<AtomicBool>::default();
        Self::new(
            Driver::with_memory(is_unavailable.clone(), settings.backend.detects_deadlocks),
            BackendKind::Memory { is_unavailable },
            settings,
        )
    }

    #[cfg(test)]
    pub(crate) fn from_driver(driver: Arc<Driver>) -> Self {
        Self::new(driver, BackendKind::Redis, ClientSettings::default())
    }

    fn new(driver: Arc<Driver>, backend_kind: BackendKind, settings: ClientSettings) -> Self {
        let ClientSettings { namespace, defaults, .. } = settings;
        Self(Arc::new(Inner {
            driver,
            backend_kind,
            namespace,
            defaults,
            is_shutting_down: watch::Sender::new(false),
        }))
    }

    /// A request for the lock whose Redis key is `name`, after the client's namespace.
    pub fn lock(&self, name: impl Display) -> Request {
        Request::for_name(Some(self.clone()), name)
    }

    /// A request for up to 1,000 distinct locks, all or none. Order and duplicates do not matter.
    pub fn lock_all(&self, names: impl IntoIterator<Item: Display>) -> Request {
        Request::for_names(Some(self.clone()), names)
    }

    /// Checks, on new connections, that every primary answers and accepts this client.
    ///
    /// # Errors
    /// [`Unavailable`](LockError::Unavailable) with the cause, or [`Invalid`](LockError::Invalid) for a
    /// server that lacks the [capabilities](Self::get_capabilities) to hold a lock safely.
    ///
    /// # Cancel safety
    /// Dropping the future has no effect.
    pub async fn health(&self) -> Result<(), LockError> {
        self.check_not_forked()?;
        self.check_primaries().await.into_iter().collect::<Result<(), _>>().map_err(mark_if_nested)
    }

    /// Connects to every primary as [`health`](Self::health) does, and returns what each can do, by its
    /// address. The map is empty for `memory://`.
    ///
    /// # Errors
    /// As for [`health`](Self::health).
    ///
    /// # Cancel safety
    /// Dropping the future has no effect.
    pub async fn get_capabilities(&self) -> Result<BTreeMap<String, Capabilities>, LockError> {
        self.check_not_forked()?;
        let capabilities = self.get_driver().get_backend().clone().get_capabilities().await;
        capabilities.map_err(inspection::convert_error(None))
    }

    /// Waits for the running bodies of [`run_to_end`](Request::run_to_end) and `on_cancel = "finish"`,
    /// and starts no more of those. Then rejects all new calls and waiters with
    /// [`Closed`](LockError::Closed), and waits for pending releases, for two command timeouts at most.
    ///
    /// Other bodies keep their locks and are not waited for, and no body is if this is called inside one.
    /// Pending releases are also sent when the process exits, so releasing does not need this call.
    ///
    /// # Cancel safety
    /// The shutdown is not undone, and releases continue in the background.
    pub async fn shutdown(&self) {
        self.close_and_drain(true).await;
    }

    async fn close_and_drain(&self, waits_for_bodies: bool) {
        self.0.is_shutting_down.send_replace(true);
        if waits_for_bodies && !is_inside_body() {
            self.0.is_shutting_down.closed().await;
        }
        self.get_driver().shutdown().await;
    }

    /// Counts what this client is waiting for, holding and releasing.
    #[must_use]
    pub fn activity(&self) -> Activity {
        self.get_driver().get_activity()
    }

    /// In memory, holds a lock as another process would, until the guard is dropped.
    ///
    /// # Errors
    /// [`Busy`](LockError::Busy) if it is held, and [`Invalid`](LockError::Invalid) on Redis.
    ///
    /// # Cancel safety
    /// Dropping the future has no effect.
    pub async fn simulate_busy(&self, name: &str) -> Result<Guard, LockError> {
        self.get_outage_flag()?;
        self.lock(name).wait(Duration::ZERO).acquire().await
    }

    /// In memory, makes the holders of a lock lose it. Returns whether there were any.
    ///
    /// # Errors
    /// [`Invalid`](LockError::Invalid) on Redis, and during a simulated outage.
    pub fn simulate_loss(&self, name: &str) -> Result<bool, LockError> {
        if self.get_outage_flag()?.load(SeqCst) {
            return Err(LockError::invalid("call `simulate_loss` before `simulate_unavailable(true)`"));
        }
        // The memory backend replies at once, so the future is ready at its first poll.
        self.force_unlock(name).now_or_never().unwrap_or(Ok(false))
    }

    /// In memory, starts or ends a simulated outage. During it, a call that needs a new grant retries for
    /// its `wait` and then returns [`Unavailable`](LockError::Unavailable), as do [`health`](Self::health)
    /// and [`status`](Self::status). Locks that are held stay held, and can be released.
    ///
    /// ```
    /// # #[tokio::main(flavor = "current_thread")]
    /// # async fn main() -> Result<(), lock_core::LockError> {
    /// # use std::time::Duration;
    /// let client = lock_core::Client::memory();
    /// client.simulate_unavailable(true)?;
    /// let outcome = client.lock("job").wait(Duration::from_millis(10)).run(async {}).await;
    /// assert!(matches!(outcome, Err(lock_core::LockError::Unavailable { .. })));
    ///
    /// client.simulate_unavailable(false)?;
    /// client.lock("job").run(async {}).await?;
    /// # Ok(())
    /// # }
    /// ```
    ///
    /// # Errors
    /// [`Invalid`](LockError::Invalid) on Redis.
    pub fn simulate_unavailable(&self, is_unavailable: bool) -> Result<(), LockError> {
        self.get_outage_flag()?.store(is_unavailable, SeqCst);
        Ok(())
    }

    fn get_outage_flag(&self) -> Result<&AtomicBool, LockError> {
        match &self.0.backend_kind {
            BackendKind::Memory { is_unavailable } => Ok(is_unavailable),
            BackendKind::Redis => {
                Err(LockError::invalid("the `simulate_` methods require a memory:// client"))
            }
        }
    }

    fn is_in_memory(&self) -> bool {
        matches!(self.0.backend_kind, BackendKind::Memory { .. })
    }

    fn check_not_forked(&self) -> Result<(), LockError> {
        if self.is_in_memory() { Ok(()) } else { process::check_not_forked() }
    }

    /// Returns one outcome for each primary.
    async fn check_primaries(&self) -> Vec<Result<(), LockError>> {
        let outcomes = self.get_driver().get_backend().clone().check_primaries().await.into_iter();
        outcomes.map(|outcome| outcome.map_err(|failure| failure.into_error(None))).collect()
    }

    fn get_driver(&self) -> &Arc<Driver> {
        &self.0.driver
    }

    fn make_key(&self, name: String) -> Result<Arc<Key>, LockError> {
        self.check_not_forked()?;
        Ok(self.get_driver().assign_slot(Key::new(&self.0.namespace, name)?))
    }
}

impl fmt::Debug for Client {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let mut client = f.debug_struct("Client");
        client.field("in_memory", &self.is_in_memory());
        client.field("namespace", &self.0.namespace).finish_non_exhaustive()
    }
}
