//! The default client, which the attribute uses unless it names another.

use std::env;
use std::fmt::Display;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::SeqCst};

use once_cell::sync::OnceCell;

use super::{Client, Request};
use crate::error::LockError;

static GLOBAL_CLIENT: OnceCell<GlobalClient> = OnceCell::new();

/// Set when a client other than the one that `REDIS_URL` describes has failed to connect. It may have
/// been meant as the default, and a fallback would then lock other keys or on another server.
static IS_FALLBACK_DISABLED: AtomicBool = AtomicBool::new(false);

tokio::task_local! {
    /// `None` in a task that inherited no scope.
    pub(super) static SCOPED_CLIENT: Option<Client>;
}

struct GlobalClient {
    client: Client,
    url: Option<String>,
}

/// Connects, and makes that client the default for the whole process.
///
/// Calling it again with the same URL returns the same client, so every test may call it.
///
/// # Errors
/// As for [`Client::connect`], or [`Invalid`](LockError::Invalid) if another default is in place.
///
/// # Cancel safety
/// If the future is dropped, nothing is installed.
pub async fn init(url: &str) -> Result<Client, LockError> {
    let url = url.trim();
    let global = match GLOBAL_CLIENT.get() {
        Some(global) => global,
        None => {
            let client = Client::connect(url).await?;
            GLOBAL_CLIENT.get_or_init(|| GlobalClient { client, url: Some(url.to_owned()) })
        }
    };
    let is_same = global.url.as_ref().is_some_and(|global_url| is_same_url(global_url, url));
    is_same.then(|| global.client.clone()).ok_or_else(make_already_installed_error)
}

/// The client of the enclosing [`Client::scope`]; else the one from [`init`] or
/// [`Client::install`]; else one made from the environment variable `REDIS_URL`.
///
/// # Errors
/// [`NotConfigured`](LockError::NotConfigured) if there is none: it never falls back to localhost
/// or to memory, nor to `REDIS_URL` once a client with another URL or with its own settings has failed
/// to connect. [`Invalid`](LockError::Invalid) if `REDIS_URL` is malformed.
pub fn default_client() -> Result<Client, LockError> {
    match get_scoped_client() {
        Some(client) => Ok(client),
        None => Ok(GLOBAL_CLIENT.get_or_try_init(create_from_environment)?.client.clone()),
    }
}

pub(super) fn get_scoped_client() -> Option<Client> {
    SCOPED_CLIENT.try_get().ok().flatten()
}

/// Records that a client failed to connect. `plain_url` is its URL if all its settings are defaults.
pub(super) fn record_connect_failure(plain_url: Option<&str>) {
    if !plain_url.is_some_and(|url| is_same_url(url, &read_environment_url())) {
        IS_FALLBACK_DISABLED.store(true, SeqCst);
    }
}

fn create_from_environment() -> Result<GlobalClient, LockError> {
    let url = read_environment_url();
    if url.is_empty() || IS_FALLBACK_DISABLED.load(SeqCst) {
        return Err(LockError::NotConfigured);
    }
    let client = Client::builder(&url).build().map_err(|error| match error {
        LockError::Invalid { reason } => LockError::invalid(format!("in REDIS_URL, {reason}")),
        error => error,
    })?;
    Ok(GlobalClient { client, url: Some(url) })
}

fn read_environment_url() -> String {
    env::var_os("REDIS_URL").unwrap_or_default().to_string_lossy().trim().to_owned()
}

fn is_same_url(left: &str, right: &str) -> bool {
    left.trim().trim_end_matches('/') == right.trim().trim_end_matches('/')
}

/// [`Client::lock`] on the default client, which is looked up when the request runs.
pub fn lock(name: impl Display) -> Request {
    Request::for_name(None, name)
}

/// [`Client::lock_all`] on the default client, which is looked up when the request runs.
pub fn lock_all(names: impl IntoIterator<Item: Display>) -> Request {
    Request::for_names(None, names)
}

impl Client {
    /// Makes this client the default for the whole process.
    ///
    /// # Errors
    /// [`Invalid`](LockError::Invalid) if another default is in place.
    pub fn install(&self) -> Result<(), LockError> {
        let global = GLOBAL_CLIENT.get_or_init(|| GlobalClient { client: self.clone(), url: None });
        Arc::ptr_eq(&global.client.0, &self.0).then_some(()).ok_or_else(make_already_installed_error)
    }

    /// Makes this client the default inside `future`, so that parallel tests need not share one.
    /// Tasks from [`spawn`](crate::spawn) and [`spawn_blocking`](crate::spawn_blocking) inherit the
    /// scope, and a task from `tokio::spawn` needs its own.
    ///
    /// # Cancel safety
    /// That of `future`.
    pub fn scope<F: Future>(&self, future: F) -> impl Future<Output = F::Output> + use<F> {
        SCOPED_CLIENT.scope(Some(self.clone()), future)
    }
}

/// Replacing it would leave two callers of one function on different servers.
fn make_already_installed_error() -> LockError {
    LockError::invalid(
        "another default client is in place; call `init` or `install` once, before the first lock, \
         and use `Client::scope` or `client = ...` for a second client",
    )
}
