//! Classifies the errors that Redis returns.

use std::fmt;

use redis::{ErrorKind, RedisError, ServerError};

use crate::error::Cause;
use crate::protocol::{CommandError, FailureKind};

impl CommandError {
    /// An error from `server`, which is `kind` unless it is a denial.
    pub(crate) fn from_redis(kind: FailureKind, server: &impl fmt::Display, error: RedisError) -> Self {
        let (kind, message) = match (error.kind(), error.code()) {
            (ErrorKind::AuthenticationFailed, _) | (_, Some("NOAUTH" | "WRONGPASS")) => {
                (FailureKind::Denied, format!("{server} requires a valid user name and password ({error})"))
            }
            (_, Some("NOPERM")) => (FailureKind::Denied, format!("{server}: {error}; widen the user's ACL")),
            _ => (kind, format!("{server}: {error}")),
        };
        Self { kind, cause: Cause::new(message, Some(Box::new(error))) }
    }

    /// An error raised inside a script. Only its text shows the kind, and that differs between servers.
    pub(crate) fn in_script(text: String) -> Self {
        let contains_any = |patterns: &[&str]| patterns.iter().any(|pattern| text.contains(pattern));
        if contains_any(&["WRONGTYPE", "not an integer"]) {
            Self::new(FailureKind::WrongType, "other data, there or in a companion key")
        } else if contains_any(&["NOPERM", "ACL failure", "The user executing the script"]) {
            Self::new(FailureKind::Denied, format!("{text}; widen the user's ACL"))
        } else {
            Self::new(FailureKind::Indeterminate, text)
        }
    }
}

/// Whether the server refuses commands for the time being, and not for lack of a right or a feature.
pub(super) fn is_temporary_refusal(error: &ServerError) -> bool {
    matches!(error.code(), "BUSY" | "LOADING" | "CLUSTERDOWN" | "MOVED")
}

/// Whether a `NOPERM` error is about the command, and not about a key or a channel. Only its text shows that.
pub(super) fn is_command_denial(error: &ServerError) -> bool {
    error.details().is_some_and(|details| details.contains("permissions to run"))
}

/// Whether the server or its proxy lacks the command. Only the text shows that, and it differs between them.
/// Any other error may be temporary, so it must not turn off a command such as `WAIT`.
pub(super) fn is_unsupported_command(error: &ServerError) -> bool {
    const PATTERNS: [&str; 5] = ["unknown command", "unsupported", "not support", "not allowed", "disabled"];
    let text = format!("{} {}", error.code(), error.details().unwrap_or_default()).to_lowercase();
    error.code() != "NOPERM" && PATTERNS.iter().any(|pattern| text.contains(pattern))
}

/// Whether a command did not run because its keys have several slots. Some proxies use the code `ERR`.
pub(super) fn is_cross_slot_refusal(error: &RedisError) -> bool {
    let detail = error.detail().unwrap_or_default().to_lowercase();
    match error.code() {
        Some("ERR") => detail.contains("same slot") || detail.contains("crossslot"),
        code => code == Some("CROSSSLOT"),
    }
}
