//! A client's settings.

use std::error::Error;
use std::fmt;
use std::sync::Arc;
use std::time::Duration;

use futures_util::{FutureExt, TryFutureExt};
use scopeguard::ScopeGuard;

use super::default::record_connect_failure;
use super::settings::ClientSettings;
use super::{BackendKind, Client, process};
use crate::backend::redis::{BackendConfig, Credentials, ReplicaAck};
use crate::call::mark_if_nested;
use crate::driver::Driver;
use crate::error::LockError;

/// Settings for a [`Client`], from [`Client::builder`] or [`Client::from_redis`].
///
/// A method overrides the URL's query parameter of the same name.
#[derive(Clone)]
#[must_use = "a builder does nothing until it connects"]
pub struct ClientBuilder {
    config: Result<BackendConfig, LockError>,
    settings: ClientSettings,
    #[cfg(feature = "tls")]
    certificates: redis::TlsCertificates,
}

impl ClientBuilder {
    pub(super) fn new(config: Result<BackendConfig, LockError>, settings: ClientSettings) -> Self {
        Self {
            config,
            settings,
            #[cfg(feature = "tls")]
            certificates: redis::TlsCertificates { client_tls: None, root_cert: None },
        }
    }

    /// A prefix for every name, as written: `"shop:"` turns `x` into `shop:x`.
    pub fn namespace(mut self, prefix: impl Into<String>) -> Self {
        self.settings.namespace = prefix.into();
        self
    }

    /// The [`wait`](crate::Request::wait) of a call that sets neither `wait` nor `min_hold`. The default is
    /// 5 s, and `Duration::MAX` waits forever.
    pub fn default_wait(mut self, wait: Duration) -> Self {
        self.settings.defaults.wait = wait;
        self
    }

    /// The [`lease`](crate::Request::lease) of a call or an election that sets none. The default is 10 s.
    pub fn default_lease(mut self, lease: Duration) -> Self {
        self.settings.defaults.lease = lease;
        self
    }

    /// How long a connection attempt or a command may go unanswered before it is tried again.
    /// The default is 2 s.
    pub fn command_timeout(mut self, timeout: Duration) -> Self {
        self.settings.backend.command_timeout = timeout;
        self
    }

    /// How many replicas must have a grant before its body starts, and a renewal before it counts.
    pub fn replica_ack(mut self, ack: ReplicaAck) -> Self {
        self.settings.backend.replica_ack = ack;
        self
    }

    /// How long one attempt waits for the replicas. The default is 1 s.
    pub fn replica_timeout(mut self, timeout: Duration) -> Self {
        self.settings.backend.replica_timeout = timeout;
        self
    }

    /// The longest time without grants after the server may have lost locks, as in a restart. A request
    /// waits for its own lease, counted from the fault, up to this limit. The default is 30 s.
    ///
    /// With a limit below the longest lease, a holder that cannot reach Redis may overlap with the next.
    pub fn max_recovery_period(mut self, limit: Duration) -> Self {
        self.settings.backend.max_recovery_period = limit;
        self
    }

    /// Grants locks even while the server evicts keys, although it may evict a held lock. By default
    /// such a server grants nothing.
    pub fn allow_eviction(mut self, is_allowed: bool) -> Self {
        self.settings.backend.allow_eviction = is_allowed;
        self
    }

    /// Whether a wait of this client can be aborted with [`Busy`](LockError::Busy) to resolve a deadlock.
    /// The default is `true`. With `false`, the victim is a waiter of another client if there is one, and
    /// otherwise the cycle lasts until a `wait` ends, and [`Client::find_deadlocks`] lists it.
    pub fn deadlock_detection(mut self, is_enabled: bool) -> Self {
        self.settings.backend.detects_deadlocks = is_enabled;
        self
    }

    /// Gets the credentials from `provider` instead of the URL, for tokens that expire, such as those of
    /// AWS IAM and Microsoft Entra ID.
    ///
    /// `provider` is called for each new connection, so it should cache a token that is expensive to get. It
    /// is called again after half of a token's remaining lifetime, or after 5 minutes if that is sooner, and
    /// open connections are then re-authenticated or replaced.
    ///
    /// It runs on a thread of this crate, in a tokio runtime, for five command timeouts at most. While it
    /// fails, hangs or panics, open connections stay in use, and new ones use the last token until that expires.
    /// The text of its error becomes part of [`Unavailable`](LockError::Unavailable).
    ///
    /// ```no_run
    /// # async fn create_token() -> std::io::Result<String> { Ok(String::new()) }
    /// # async fn connect() -> Result<(), lock_core::LockError> {
    /// use std::time::Duration;
    /// use lock_core::{Client, Credentials};
    ///
    /// let client = Client::builder("rediss://cache.example.com")
    ///     .credentials_provider(|| async {
    ///         let token = create_token().await?;
    ///         Ok::<_, std::io::Error>(Credentials::new("locks", token).expires_in(Duration::from_mins(15)))
    ///     })
    ///     .connect()
    ///     .await?;
    /// # Ok(())
    /// # }
    /// ```
    pub fn credentials_provider<F, E>(mut self, provider: impl Fn() -> F + Send + Sync + 'static) -> Self
    where
        F: Future<Output = Result<Credentials, E>> + Send + 'static,
        E: Into<Box<dyn Error + Send + Sync>> + 'static,
    {
        self.settings.backend.credentials_provider =
            Some(Arc::new(move || provider().map_err(E::into).boxed()));
        self
    }

    /// For sentinels whose credentials differ from those in the URL, which are the data nodes'.
    #[cfg(feature = "sentinel")]
    pub fn sentinel_credentials(mut self, user: Option<&str>, password: &str) -> Self {
        self.settings.backend.sentinel_user = user.map(str::to_owned);
        self.settings.backend.sentinel_password = Some(password.to_owned());
        self
    }

    /// Trusts these PEM certificates instead of the system's.
    #[cfg(feature = "tls")]
    pub fn tls_ca(mut self, pem: impl Into<Vec<u8>>) -> Self {
        self.certificates.root_cert = Some(pem.into());
        self
    }

    /// Presents this PEM certificate chain and key to the servers.
    #[cfg(feature = "tls")]
    pub fn tls_identity(mut self, certificate: impl Into<Vec<u8>>, key: impl Into<Vec<u8>>) -> Self {
        let identity = redis::ClientTlsConfig { client_cert: certificate.into(), client_key: key.into() };
        self.certificates.client_tls = Some(identity);
        self
    }

    /// Verifies every server's certificate against `name`, and sends it as SNI.
    ///
    /// By default a certificate must match the host that is connected to. That of a node which is announced
    /// by its IP address may match a host name of the URL instead.
    #[cfg(feature = "tls")]
    pub fn tls_server_name(mut self, name: impl Into<String>) -> Self {
        self.settings.tls_server_name = Some(name.into());
        self
    }

    /// Builds the client and checks that Redis accepts it. One live shard of a cluster is enough.
    ///
    /// # Errors
    /// [`Invalid`](LockError::Invalid) for a setting or URL that is malformed or does not fit the
    /// server. [`Unavailable`](LockError::Unavailable) if Redis does not answer or refuses the password.
    ///
    /// After a failure, the default client is no longer made from `REDIS_URL`, which would lack these
    /// settings. To start while Redis is down, use [`connect_lazy`](Self::connect_lazy).
    ///
    /// # Cancel safety
    /// Dropping the future after its first poll counts as a failure.
    pub async fn connect(self) -> Result<Client, LockError> {
        self.connect_and_check(None).await
    }

    /// `plain_url` is the URL if all settings are defaults.
    pub(super) async fn connect_and_check(self, plain_url: Option<&str>) -> Result<Client, LockError> {
        let on_failure = scopeguard::guard(plain_url, record_connect_failure);
        let client = self.build()?;
        let outcomes = client.check_primaries().await;
        outcomes.into_iter().reduce(Result::or).unwrap_or(Ok(())).map_err(mark_if_nested)?;
        ScopeGuard::into_inner(on_failure);
        Ok(client)
    }

    /// Builds the client without waiting for Redis. The first call connects, within its `wait`.
    ///
    /// # Errors
    /// [`Invalid`](LockError::Invalid) for a malformed setting or URL, and in a process that was forked
    /// after its parent had created a Redis client.
    pub fn connect_lazy(self) -> Result<Client, LockError> {
        self.build().inspect_err(|_| record_connect_failure(None))
    }

    pub(super) fn build(self) -> Result<Client, LockError> {
        let config = self.config?;
        self.settings.check()?;
        let BackendConfig::Redis(redis_config) = config else {
            return Ok(Client::new_in_memory(self.settings));
        };
        #[cfg(feature = "tls")]
        let redis_config = Box::new(redis_config.with_certificates(self.certificates)?);
        let redis_config = redis_config.with_server_name(self.settings.tls_server_name.as_deref())?;
        process::check_not_forked()?;
        let driver = Driver::with_redis(redis_config, self.settings.backend.clone())
            .map_err(|failure| failure.into_error(None))?;
        process::register_driver(&driver);
        Ok(Client::new(driver, BackendKind::Redis, self.settings))
    }
}

impl fmt::Debug for ClientBuilder {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("ClientBuilder").field("namespace", &self.settings.namespace).finish_non_exhaustive()
    }
}
