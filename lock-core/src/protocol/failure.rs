//! Why a command failed, and whether it can be retried.

use std::time::Duration;

use crate::error::{Cause, LockError};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum FailureKind {
    /// The command was not executed, and a retry may succeed.
    NotExecuted,
    /// The command may have been executed, and a retry may succeed.
    Indeterminate,
    /// The credentials or the ACL forbid it.
    Denied,
    /// The URL or a setting does not fit the server, or the server cannot hold a lock safely.
    Misconfigured,
    /// The key holds data that is not a lock of this kind.
    WrongType,
}

impl FailureKind {
    pub(crate) fn is_transient(self) -> bool {
        matches!(self, Self::NotExecuted | Self::Indeterminate)
    }
}

#[derive(Clone, Debug)]
pub(crate) struct CommandError {
    pub(crate) kind: FailureKind,
    pub(crate) cause: Cause,
}

impl CommandError {
    pub(crate) fn new(kind: FailureKind, message: impl Into<String>) -> Self {
        Self { kind, cause: Cause::new(message.into(), None) }
    }

    pub(crate) fn from_timeout(timeout: Duration) -> Self {
        Self::new(FailureKind::Indeterminate, format!("no reply within {timeout:?}"))
    }

    pub(crate) fn into_error(self, name: Option<&str>) -> LockError {
        let name = name.map(str::to_owned);
        match self.kind {
            FailureKind::Misconfigured => LockError::invalid(self.cause.to_string()),
            FailureKind::WrongType => {
                LockError::NotALock { name: name.unwrap_or_default(), found: self.cause.to_string() }
            }
            _ => LockError::Unavailable { name, cause: self.cause, is_retryable: self.kind.is_transient() },
        }
    }
}
