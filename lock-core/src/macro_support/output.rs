//! The return-type rule: how a [`LockError`] becomes the function's output.

use std::ops::Deref;

use futures_util::FutureExt;

use crate::LockError;

#[diagnostic::on_unimplemented(
    message = "the name of `{Self}` ends in `Result`, but it is not a `Result`",
    label = "a `LockError` cannot be returned as this type",
    note = "return `Result<{Self}, LockError>`, or add `or_else = |error| ...` to the attribute"
)]
pub trait IsResult {
    type Error;
    fn from_error(error: Self::Error) -> Self;
}

#[diagnostic::do_not_recommend]
impl<T, E> IsResult for Result<T, E> {
    type Error = E;

    fn from_error(error: E) -> Self {
        Err(error)
    }
}

#[diagnostic::on_unimplemented(
    message = "a `LockError` cannot be converted to `{Self}`",
    label = "the call returns this type if it does not acquire the lock",
    note = "implement `From<LockError>` for `{Self}`, or add `or_else = |error| ...` to the attribute"
)]
pub trait FromLockError {
    fn from_lock_error(error: LockError) -> Self;
}

#[diagnostic::do_not_recommend]
impl<E: From<LockError>> FromLockError for E {
    fn from_lock_error(error: LockError) -> Self {
        error.into()
    }
}

pub fn get_error_converter<R: IsResult<Error: FromLockError>>() -> fn(LockError) -> R {
    |error| R::from_error(FromLockError::from_lock_error(error))
}

/// Returns the output of `call`, or its error as converted by `convert_error`.
pub fn unwrap_output<T>(
    call: impl Future<Output = Result<T, LockError>>,
    convert_error: impl FnOnce(LockError) -> T,
) -> impl Future<Output = T> {
    call.map(|result| result.unwrap_or_else(convert_error))
}

/// Logs every error but `Busy` and `AlreadyDone` first, because a `fallback` that discards it would hide an outage.
pub fn apply_or_else<T>(error: LockError, function: &str, fallback: impl FnOnce(LockError) -> T) -> T {
    if !matches!(error, LockError::Busy { .. } | LockError::AlreadyDone { .. }) {
        tracing::warn!(function, %error, "lock error passed to `or_else`");
    }
    fallback(error)
}

/// A body's output of any type. `is_failure` resolves to this type's method for a `Result`, and to
/// that of `NonResult` otherwise.
pub struct Output<'a, T>(pub &'a T);

impl<T, E> Output<'_, Result<T, E>> {
    pub fn is_failure(&self) -> bool {
        self.0.is_err()
    }
}

impl<T> Deref for Output<'_, T> {
    type Target = NonResult;

    fn deref(&self) -> &NonResult {
        &NonResult
    }
}

pub struct NonResult;

impl NonResult {
    pub fn is_failure(&self) -> bool {
        false
    }
}
