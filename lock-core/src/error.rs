//! The errors that callers see.

use std::error::Error;
use std::sync::Arc;
use std::time::Duration;
use std::{fmt, io};

use crate::deadlock::Deadlock;

/// Why a call did not run, or did not finish, under its lock.
///
/// Only with [`Lost`](Self::Lost) can that call's body have started. But a body can pass on the error
/// of a nested call after it has done part of its work, so decide whether to repeat a call with
/// [`is_retryable`](Self::is_retryable), never from the variant.
#[derive(Clone, Debug, thiserror::Error)]
#[non_exhaustive]
pub enum LockError {
    /// Another owner held the lock for the whole `wait`, or the wait was aborted to resolve a deadlock.
    #[error("lock {name:?} is busy (waited {waited:.0?}); {}", explain_busy(deadlock.as_deref(), *is_retryable))]
    #[non_exhaustive]
    Busy {
        /// The lock's name.
        name: String,
        /// How long the call waited.
        waited: Duration,
        /// When the lock is next expected to be free, if known: the time until it expires. A holder can
        /// release it sooner, or renew it.
        retry_after: Option<Duration>,
        /// The cycle of waits, if this one was aborted to resolve it.
        deadlock: Option<Box<Deadlock>>,
        #[doc(hidden)]
        is_retryable: bool,
    },

    /// A call with `once` on this name has succeeded within its period, so the body did not run.
    #[error("the work under lock {name:?} has already succeeded, and `once` skipped this duplicate call")]
    #[non_exhaustive]
    AlreadyDone {
        /// The lock's name. A body can pass on this error from a nested call on another name.
        name: String,
        /// The time until a call on this name runs again, unless the marker's TTL was removed.
        expires_in: Option<Duration>,
    },

    /// Redis could not be reached in time, or refused the command.
    #[error("Redis is unavailable{}: {cause}{}", ForLock(name), cause.get_default_remedy())]
    #[non_exhaustive]
    Unavailable {
        /// The lock's name, if the call was about one.
        name: Option<String>,
        /// The last failure. The message includes it, so it is not also this error's `source`.
        cause: Cause,
        #[doc(hidden)]
        is_retryable: bool,
    },

    /// The hold ended too early.
    #[error(
        "lock {name:?} was lost: {reason}; the body {}, so check its effects before trying again",
        if *finished { "completed, but mutual exclusion was not guaranteed" } else { "was stopped" }
    )]
    #[non_exhaustive]
    Lost {
        /// The lock's name.
        name: String,
        /// What ended the hold.
        reason: LossReason,
        /// Whether the body ran to its end.
        finished: bool,
    },

    /// A name, an option or a URL cannot be used.
    #[error("invalid lock settings: {reason}")]
    #[non_exhaustive]
    Invalid {
        /// What is wrong, and what to write.
        reason: String,
    },

    /// There is no default client.
    #[error(
        "no lock client is configured; call `lock_core::init(url)` at start-up, or set REDIS_URL. \
         REDIS_URL is ignored once a client with other settings has failed to connect; to start while \
         Redis is down, use `ClientBuilder::connect_lazy` and `Client::install`"
    )]
    NotConfigured,

    /// The call chain already holds this lock, in a way that does not cover the request.
    #[error(
        "lock {name:?} is held by this call chain as {held}, which cannot serve as {wanted}; \
         request that in the outer call"
    )]
    #[non_exhaustive]
    Nested {
        /// The lock's name.
        name: String,
        /// What the outer call holds.
        held: &'static str,
        /// What the inner call requested.
        wanted: &'static str,
    },

    /// The lock's key holds other data, which was left as it is.
    #[error(
        "the key of lock {name:?} holds {found}; if another lock library such as ShedLock wrote it, the \
         lock is held, and renaming it would let both run; rename it only if the key is application data"
    )]
    #[non_exhaustive]
    NotALock {
        /// The lock's name.
        name: String,
        /// A description of the data in the key.
        found: String,
    },

    /// The client was shut down.
    #[error("lock {name:?} was refused because its client is shut down; use another client")]
    #[non_exhaustive]
    Closed {
        /// The lock's name.
        name: String,
    },
}

/// What ended a hold.
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
#[non_exhaustive]
pub enum LossReason {
    /// Redis no longer has it: it was deleted, evicted or forced open, or a failover dropped it.
    #[error("Redis no longer has it")]
    Gone,
    /// No renewal succeeded in time, so the lease may end at any moment.
    #[error("its lease could not be renewed in time")]
    Expired,
    /// It lasted as long as `max_hold` allows.
    #[error("it reached `max_hold`")]
    MaxHold,
    /// It was released. Only a [`Hold`](crate::Hold) that outlives its call sees this.
    #[error("it was released")]
    Released,
}

/// Why a command failed. Its `source` is the `redis` crate's error, if there was one.
#[derive(Clone)]
pub struct Cause(Arc<(String, Option<Box<dyn Error + Send + Sync>>)>);

impl Cause {
    pub(crate) fn new(message: String, source: Option<Box<dyn Error + Send + Sync>>) -> Self {
        Self(Arc::new((message, source)))
    }

    /// Returns nothing if the message has a remedy of its own, which follows a semicolon.
    fn get_default_remedy(&self) -> &'static str {
        if self.0.0.contains("; ") { "" } else { "; check the server and the URL" }
    }
}

impl fmt::Display for Cause {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.0.0)
    }
}

impl fmt::Debug for Cause {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.0.0.fmt(f)
    }
}

impl Error for Cause {
    fn source(&self) -> Option<&(dyn Error + 'static)> {
        self.0.1.as_deref().map(|error| error as _)
    }
}

impl LockError {
    /// Returns `true` if waiting can help and no locked body has started, so that the caller can safely
    /// make the same call again.
    ///
    /// That is the case for [`Busy`](Self::Busy) and [`Unavailable`](Self::Unavailable), unless
    /// - Redis rejected the credentials or the ACL denied the command, or
    /// - the error was raised inside a locked body, whose work may be half done. That includes the body's
    ///   tasks from [`spawn`](crate::spawn) and [`spawn_blocking`](crate::spawn_blocking).
    ///
    /// A task from `tokio::spawn`, and code under a [`Guard`](crate::Guard) that is not in
    /// [`Guard::run`](crate::Guard::run), are not inside a locked body.
    ///
    /// ```
    /// # #[tokio::main(flavor = "current_thread")]
    /// # async fn main() -> Result<(), lock_core::LockError> {
    /// # let client = lock_core::Client::memory();
    /// let _other_holder = client.simulate_busy("ledger").await?;
    /// let write_ledger = || client.lock("ledger").wait(std::time::Duration::ZERO).run(async {});
    /// assert!(write_ledger().await.unwrap_err().is_retryable());
    ///
    /// let payment = client.lock("card:7").try_run(async {
    ///     // The card is charged here.
    ///     write_ledger().await
    /// });
    /// assert!(!payment.await.unwrap_err().is_retryable());
    /// # Ok(())
    /// # }
    /// ```
    #[must_use]
    pub fn is_retryable(&self) -> bool {
        matches!(self, Self::Busy { is_retryable: true, .. } | Self::Unavailable { is_retryable: true, .. })
    }

    pub(crate) fn into_non_retryable(mut self) -> Self {
        if let Self::Busy { is_retryable, .. } | Self::Unavailable { is_retryable, .. } = &mut self {
            *is_retryable = false;
        }
        self
    }

    pub(crate) fn invalid(reason: impl Into<String>) -> Self {
        Self::Invalid { reason: reason.into() }
    }
}

impl From<LockError> for io::Error {
    fn from(error: LockError) -> Self {
        let kind = match error {
            LockError::Busy { is_retryable: true, .. } => io::ErrorKind::ResourceBusy,
            LockError::Invalid { .. } | LockError::NotALock { .. } => io::ErrorKind::InvalidInput,
            LockError::AlreadyDone { .. } => io::ErrorKind::AlreadyExists,
            LockError::Nested { .. } => io::ErrorKind::Deadlock,
            _ => io::ErrorKind::Other,
        };
        Self::new(kind, error)
    }
}

fn explain_busy(deadlock: Option<&Deadlock>, is_retryable: bool) -> impl fmt::Display {
    fmt::from_fn(move |f| {
        if let Some(deadlock) = deadlock {
            write!(f, "the wait was aborted to resolve a deadlock ({deadlock}); ")?;
            f.write_str("acquire these locks in one order, or together with `keys`; ")?;
        }
        f.write_str(match (is_retryable, deadlock) {
            (true, None) => "try again later, or allow a longer `wait`",
            (true, Some(_)) => "the call can be repeated",
            (false, _) => {
                "it was requested inside a locked body, or by a rayon job that interrupted one, so check that \
                 body's effects before trying again"
            }
        })
    })
}

struct ForLock<'a>(&'a Option<String>);

impl fmt::Display for ForLock<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self.0 {
            Some(name) => write!(f, " for lock {name:?}"),
            None => Ok(()),
        }
    }
}
