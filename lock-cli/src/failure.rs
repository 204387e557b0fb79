//! Exit statuses other than 0. Those from 69 to 76 have the values of `sysexits.h`.

use std::fmt::Display;
use std::process::ExitCode;

use lock_core::LockError;

use crate::output;

/// An exit status, and the message to print before exiting with it.
pub struct Failure {
    status: u8,
    message: Option<String>,
}

impl Failure {
    /// There was nothing to unlock, there is a deadlock, or a check has failed.
    pub const NEGATIVE_RESULT: u8 = 1;
    pub const USAGE: u8 = 2;
    pub const UNAVAILABLE: u8 = 69;
    pub const OS_ERROR: u8 = 71;
    pub const BUSY: u8 = 75;
    pub const LOST: u8 = 76;
    pub const NOT_EXECUTABLE: u8 = 126;
    pub const NOT_FOUND: u8 = 127;

    pub fn new(status: u8, message: impl Display) -> Self {
        Self { status, message: Some(message.to_string()) }
    }

    pub fn from_status(status: u8) -> Self {
        Self { status, message: None }
    }

    pub fn from_usage(message: impl Display) -> Self {
        Self::new(Self::USAGE, message)
    }

    pub fn from_os_error(operation: &str, error: impl Display) -> Self {
        Self::new(Self::OS_ERROR, format!("cannot {operation}: {error}"))
    }

    pub fn report_error(self) -> ExitCode {
        if let Some(message) = self.message {
            output::print_diagnostic(&message);
        }
        ExitCode::from(self.status)
    }
}

impl From<LockError> for Failure {
    fn from(error: LockError) -> Self {
        let status = match error {
            LockError::Invalid { .. } | LockError::NotALock { .. } => Self::USAGE,
            LockError::Busy { .. } => Self::BUSY,
            LockError::Lost { .. } => Self::LOST,
            _ => Self::UNAVAILABLE,
        };
        Self::new(status, error)
    }
}
