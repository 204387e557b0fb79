//! Credentials that expire: calls the user's provider, and re-authenticates open connections.

use std::error::Error;
use std::fmt;
use std::sync::{Arc, Mutex};
use std::time::{Duration, SystemTime};

use futures_util::FutureExt;
use futures_util::future::{BoxFuture, Shared};
use redis::aio::MultiplexedConnection;
use redis::{ConnectionInfo, Value};
use tokio::runtime::Handle;
use tokio::sync::Semaphore;
use tokio::time::{sleep, timeout};

use crate::error::Cause;
use crate::protocol::{CommandError, FailureKind};
use crate::runtime::lock_ignoring_poison;
use crate::telemetry::emit_event;
use crate::time::Timestamp;

const MIN_REFRESH_DELAY: Duration = Duration::from_millis(250);
/// Also the delay for credentials without an expiry. It is well below the 15 minutes of an AWS IAM token.
const MAX_REFRESH_DELAY: Duration = Duration::from_mins(5);
/// For this long after a failure, the provider is not called again.
const FAILURE_BACKOFF: Duration = Duration::from_millis(500);
/// How long a new connection waits for a call of the provider if it has an earlier result to fall back on.
const FALLBACK_DELAY: Duration = Duration::from_millis(250);
/// The timeout of one call of the provider, in command timeouts.
const CALL_TIMEOUT_FACTOR: u32 = 5;
/// A provider that blocks its thread cannot be cancelled, so this bounds the threads that it can occupy.
const MAX_BLOCKED_CALLS: usize = 4;

/// A user name and a password or token, as returned by a
/// [`credentials_provider`](crate::ClientBuilder::credentials_provider). `Debug` omits the password.
#[derive(Clone)]
pub struct Credentials {
    user: Option<String>,
    password: String,
    expiry: Timestamp,
}

impl Credentials {
    /// For the ACL user `user`.
    pub fn new(user: impl Into<String>, password: impl Into<String>) -> Self {
        Self { user: Some(user.into()), ..Self::from_password(password) }
    }

    /// For the URL's user, or the default user if the URL names none.
    pub fn from_password(password: impl Into<String>) -> Self {
        Self { user: None, password: password.into(), expiry: Timestamp::MAX }
    }

    /// Sets how long the password is valid, counted from now.
    #[must_use]
    pub fn expires_in(self, lifetime: Duration) -> Self {
        Self { expiry: Timestamp::now() + lifetime, ..self }
    }

    /// Sets when the password expires.
    #[must_use]
    pub fn expires_at(self, time: SystemTime) -> Self {
        self.expires_in(time.duration_since(SystemTime::now()).unwrap_or_default())
    }

    pub(super) fn apply_to(&self, info: &ConnectionInfo) -> ConnectionInfo {
        let mut settings = info.redis_settings().clone().set_password(&self.password);
        if let Some(user) = &self.user {
            settings = settings.set_username(user);
        }
        info.clone().set_redis_settings(settings)
    }

    /// Returns half of the remaining lifetime, which leaves time for further attempts.
    pub(super) fn get_refresh_delay(&self) -> Duration {
        ((self.expiry - Timestamp::now()) / 2).clamp(MIN_REFRESH_DELAY, MAX_REFRESH_DELAY)
    }
}

impl fmt::Debug for Credentials {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Credentials").field("user", &self.user).finish_non_exhaustive()
    }
}

pub(crate) type ProviderError = Box<dyn Error + Send + Sync>;
pub(crate) type CredentialsProvider =
    Arc<dyn Fn() -> BoxFuture<'static, Result<Credentials, ProviderError>> + Send + Sync>;

type CallResult = Result<Credentials, CommandError>;

/// One client's calls of its provider. Concurrent requests share a call.
pub(super) struct CredentialsSource {
    provider: CredentialsProvider,
    command_timeout: Duration,
    background: &'static Handle,
    thread_permits: Arc<Semaphore>,
    state: Mutex<SourceState>,
}

#[derive(Default)]
struct SourceState {
    running_call: Option<ProviderCall>,
    latest_credentials: Option<Credentials>,
    /// The error of the last call and its time, if that call failed.
    failure: Option<(CommandError, Timestamp)>,
}

#[derive(Clone)]
struct ProviderCall {
    started_at: Timestamp,
    result: Shared<BoxFuture<'static, CallResult>>,
}

impl CredentialsSource {
    pub(super) fn new(
        provider: CredentialsProvider,
        command_timeout: Duration,
        background: &'static Handle,
    ) -> Arc<Self> {
        let thread_permits = Arc::new(Semaphore::new(MAX_BLOCKED_CALLS));
        Arc::new(Self { provider, command_timeout, background, thread_permits, state: Mutex::default() })
    }

    /// A provider's first call can take longer than a handshake may.
    pub(super) async fn wait_for_first_credentials(self: &Arc<Self>) -> Result<(), CommandError> {
        let has_credentials = lock_ignoring_poison(&self.state).latest_credentials.is_some();
        if has_credentials { Ok(()) } else { self.fetch_credentials().await.map(drop) }
    }

    /// Waits for a whole call of the provider.
    async fn fetch_credentials(self: &Arc<Self>) -> CallResult {
        self.join_call()?.result.await
    }

    /// Returns the credentials for a new connection, well within the timeout of its handshake. If the
    /// provider fails or is slow, they are the latest that have not expired.
    pub(super) async fn get_credentials(self: &Arc<Self>) -> CallResult {
        let fallback = self.get_fallback();
        let max_wait = match fallback {
            Some(_) => FALLBACK_DELAY.min(self.command_timeout / 4),
            None => self.command_timeout / 2,
        };
        let result = match self.join_call() {
            Ok(call) => timeout((call.started_at + max_wait) - Timestamp::now(), call.result).await.ok(),
            Err(error) => Some(Err(error)),
        };
        match (result, fallback) {
            (Some(Ok(credentials)), _) | (_, Some(Ok(credentials))) => Ok(credentials),
            (Some(Err(error)), _) | (_, Some(Err(error))) => Err(error),
            (None, None) => Err(make_timeout_error(max_wait)),
        }
    }

    /// Sends `AUTH` on `connection` before `credentials`, and each of their successors, expire. Returns when
    /// the connection has closed. A failure leaves the connection authenticated as it was.
    pub(super) async fn keep_authenticated(
        self: Arc<Self>,
        mut connection: MultiplexedConnection,
        info: ConnectionInfo,
        mut credentials: Credentials,
    ) {
        let mut has_warned = false;
        loop {
            sleep(credentials.get_refresh_delay()).await;
            let Ok(next_credentials) = self.fetch_credentials().await else { continue };
            let user = next_credentials.user.as_deref().or(info.redis_settings().username());
            let mut command = redis::cmd("AUTH");
            command.arg(user).arg(&next_credentials.password);
            match connection.send_packed_command(&command).await {
                Ok(Value::ServerError(_)) if has_warned => {}
                Ok(Value::ServerError(error)) => {
                    has_warned = true;
                    // The rest of the reply may repeat the arguments.
                    let (server, code) = (info.addr().to_string(), error.code().to_owned());
                    emit_event(move || {
                        tracing::warn!(%server, code, "Redis rejected the credentials of `credentials_provider`");
                    });
                }
                Ok(_) => (credentials, has_warned) = (next_credentials, false),
                Err(_) => return,
            }
        }
    }

    /// Returns the latest credentials unless they have expired, or else the error of the last call.
    fn get_fallback(&self) -> Option<CallResult> {
        let state = lock_ignoring_poison(&self.state);
        let credentials = state.latest_credentials.clone().filter(|latest| Timestamp::now() < latest.expiry);
        credentials.map(Ok).or_else(|| state.failure.clone().map(|(error, _)| Err(error)))
    }

    /// Returns the running call, after starting one if necessary. Fails during the backoff.
    fn join_call(self: &Arc<Self>) -> Result<ProviderCall, CommandError> {
        let now = Timestamp::now();
        let mut state = lock_ignoring_poison(&self.state);
        if let Some((error, failed_at)) = &state.failure
            && now < *failed_at + FAILURE_BACKOFF
        {
            return Err(error.clone());
        }
        let start_call = || {
            // A task of its own, since the call must outlive a connection attempt that stops waiting.
            let task = self.background.spawn(self.clone().run_call());
            let result = task.map(|joined| joined.unwrap_or_else(|_| Err(make_error("was cancelled"))));
            ProviderCall { started_at: now, result: result.boxed().shared() }
        };
        Ok(state.running_call.get_or_insert_with(start_call).clone())
    }

    async fn run_call(self: Arc<Self>) -> CallResult {
        let result = self.call_provider().await;
        let mut state = lock_ignoring_poison(&self.state);
        state.running_call = None;
        let previous_failure = state.failure.take();
        match &result {
            Ok(credentials) => state.latest_credentials = Some(credentials.clone()),
            Err(error) => {
                state.failure = Some((error.clone(), Timestamp::now()));
                if previous_failure.is_none() {
                    let cause = error.cause.clone();
                    emit_event(move || tracing::warn!(%cause, "cannot refresh the credentials"));
                }
            }
        }
        result
    }

    /// Polls the provider on another thread, so that one that blocks delays no renewal.
    async fn call_provider(&self) -> CallResult {
        let call_timeout = CALL_TIMEOUT_FACTOR * self.command_timeout;
        let permit = self.thread_permits.clone().try_acquire_owned();
        let permit = permit.map_err(|_| make_timeout_error(call_timeout))?;
        let (provider, runtime) = (self.provider.clone(), self.background);
        let thread = runtime.spawn_blocking(move || {
            let _permit = permit;
            runtime.block_on(async { timeout(call_timeout, provider()).await })
        });
        match timeout(call_timeout, thread).await {
            Ok(Ok(Ok(Ok(credentials)))) => Ok(credentials),
            Ok(Ok(Ok(Err(error)))) => {
                let cause = Cause::new(format_problem(format_args!("failed: {error}")), Some(error));
                Err(CommandError { kind: FailureKind::NotExecuted, cause })
            }
            // The panic's message is left to the panic hook, since it may contain a secret.
            Ok(Err(_)) => Err(make_error("panicked")),
            Ok(Ok(Err(_))) | Err(_) => Err(make_timeout_error(call_timeout)),
        }
    }
}

fn make_timeout_error(timeout: Duration) -> CommandError {
    make_error(format_args!("did not return within {timeout:?}"))
}

fn make_error(problem: impl fmt::Display) -> CommandError {
    CommandError::new(FailureKind::NotExecuted, format_problem(problem))
}

fn format_problem(problem: impl fmt::Display) -> String {
    format!("`credentials_provider` {problem}; check the service that issues the credentials")
}
