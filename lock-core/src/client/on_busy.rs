//! A request with a value to return when its own lock is busy.

use std::fmt;

use futures_util::FutureExt;
use futures_util::future::Either;

use super::request::Request;
use super::started_call::{StartedCall, flatten_outcome};
use crate::error::LockError;

/// A [`Request`] with a fallback for a busy lock, from [`Request::on_busy`].
///
/// Each method has the errors and the cancel safety of the [`Request`] method with the same name, except
/// that the request's own [`Busy`](LockError::Busy) goes to the fallback.
#[must_use = "a request takes no lock until it is run"]
pub struct OnBusy<B> {
    request: Request,
    fallback: B,
}

impl Request {
    /// If **this request's own** lock is busy, calls `fallback` with the [`Busy`](LockError::Busy) error,
    /// and returns its output instead of the body's. The body has not started then. Other errors, and a
    /// `Busy` that the body returns from a nested call, are returned as usual.
    ///
    /// Set the other options first. `fallback` is async, except with the `_blocking` methods.
    ///
    /// ```
    /// # #[tokio::main(flavor = "current_thread")]
    /// # async fn main() -> Result<(), lock_core::LockError> {
    /// # let client = lock_core::Client::memory();
    /// let _other_holder = client.simulate_busy("report").await?;
    /// let request = client.lock("report").wait(std::time::Duration::ZERO);
    /// let outcome = request.on_busy(async |_| "skipped").run(async { "sent" }).await?;
    /// assert_eq!(outcome, "skipped");
    /// # Ok(())
    /// # }
    /// ```
    pub fn on_busy<B: FnOnce(LockError) -> R, R>(self, fallback: B) -> OnBusy<B> {
        OnBusy { request: self, fallback }
    }
}

impl<B: FnOnce(LockError) -> R, R: Future> OnBusy<B> {
    /// See [`Request::run`].
    pub fn run(
        self,
        body: impl Future<Output = R::Output>,
    ) -> impl Future<Output = Result<R::Output, LockError>> {
        self.reject_result_output().run_or_fall_back(|call| call.run(body, |_| false))
    }

    /// See [`Request::try_run`]. The fallback returns a `Result` too.
    pub fn try_run<T, E: From<LockError>>(
        self,
        body: impl Future<Output = Result<T, E>>,
    ) -> impl Future<Output = Result<T, E>>
    where
        R: Future<Output = Result<T, E>>,
    {
        self.run_or_fall_back(|call| call.run(body, Result::is_err)).map(flatten_outcome)
    }

    /// See [`Request::run_to_end`].
    pub fn run_to_end(
        self,
        body: impl Future<Output = R::Output> + Send + 'static,
    ) -> impl Future<Output = Result<R::Output, LockError>>
    where
        R::Output: Send + 'static,
    {
        self.reject_result_output().run_or_fall_back(|call| call.run_to_end(body, |_| false))
    }

    /// See [`Request::try_run_to_end`]. The fallback returns a `Result` too.
    pub fn try_run_to_end<T: Send + 'static, E: From<LockError> + Send + 'static>(
        self,
        body: impl Future<Output = Result<T, E>> + Send + 'static,
    ) -> impl Future<Output = Result<T, E>>
    where
        R: Future<Output = Result<T, E>>,
    {
        self.run_or_fall_back(|call| call.run_to_end(body, Result::is_err)).map(flatten_outcome)
    }

    fn reject_result_output(self) -> Self {
        Self { request: self.request.reject_result_output::<R::Output>(), ..self }
    }

    fn run_or_fall_back<F: Future<Output = Result<R::Output, LockError>>>(
        self,
        run: impl FnOnce(StartedCall) -> F,
    ) -> impl Future<Output = F::Output> {
        let Self { request, fallback } = self;
        request.start_call().then(|started| match started {
            Ok(call) => Either::Left(run(call)),
            Err(error) => Either::Right(async {
                match error {
                    LockError::Busy { .. } => Ok(fallback(error).await),
                    _ => Err(error),
                }
            }),
        })
    }
}

impl<B: FnOnce(LockError) -> R, R> OnBusy<B> {
    /// See [`Request::run_blocking`].
    pub fn run_blocking(self, body: impl FnOnce() -> R) -> Result<R, LockError> {
        Self { request: self.request.reject_result_output::<R>(), ..self }.call_or_fall_back(body, |_| false)
    }

    fn call_or_fall_back(self, body: impl FnOnce() -> R, is_failure: fn(&R) -> bool) -> Result<R, LockError> {
        match self.request.start_call_blocking() {
            Err(error @ LockError::Busy { .. }) => Ok((self.fallback)(error)),
            started => started?.run_blocking(body, is_failure),
        }
    }
}

impl<B: FnOnce(LockError) -> Result<T, E>, T, E: From<LockError>> OnBusy<B> {
    /// See [`Request::try_run_blocking`]. The fallback returns a `Result` too.
    pub fn try_run_blocking(self, body: impl FnOnce() -> Result<T, E>) -> Result<T, E> {
        flatten_outcome(self.call_or_fall_back(body, Result::is_err))
    }
}

impl<B> fmt::Debug for OnBusy<B> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("OnBusy").field("request", &self.request).finish_non_exhaustive()
    }
}
