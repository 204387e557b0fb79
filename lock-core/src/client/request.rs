//! The request builder.

use std::any::type_name;
use std::fmt::Display;
use std::time::Duration;

use futures_util::{FutureExt, TryFutureExt};
use tracing::Instrument;

use super::names::Names;
use super::started_call::{StartedCall, flatten_outcome};
use super::{Client, default_client};
use crate::call::{AcquiredLocks, Acquisition, Guard, OnLost, OneOrMany, Options, mark_if_nested};
use crate::driver::{LossPolicy, ReleaseMode};
use crate::error::LockError;
use crate::protocol::LockKind;
use crate::telemetry::{self, CallMetrics};

/// A lock and the options to acquire it with. Nothing happens before [`run`](Self::run),
/// [`try_run`](Self::try_run) or [`acquire`](Self::acquire), which also report a bad option.
///
/// ```
/// # #[tokio::main(flavor = "current_thread")]
/// # async fn main() -> Result<(), lock_core::LockError> {
/// # let client = lock_core::Client::memory();
/// use std::time::Duration;
///
/// let sum = client.lock("order:7").wait(Duration::from_millis(500)).run(async { 1 + 1 }).await?;
/// # assert_eq!(sum, 2);
/// # Ok(())
/// # }
/// ```
#[derive(Clone, Debug)]
#[must_use = "a request takes no lock until it is run or acquired"]
pub struct Request {
    client: Option<Client>,
    names: Names,
    options: Options,
}

impl Request {
    pub(super) fn for_name(client: Option<Client>, name: impl Display) -> Self {
        Self { client, names: Names::from_name(&name), options: Options::DEFAULT }
    }

    pub(super) fn for_names(client: Option<Client>, names: impl IntoIterator<Item: Display>) -> Self {
        Self { client, names: Names::from_names(names), options: Options::DEFAULT }
    }

    /// The longest wait for the lock, connecting and retries included. Zero tries once, and allows
    /// that attempt the client's command timeout. The default is the client's
    /// [`default_wait`](crate::ClientBuilder::default_wait), or 5 s.
    pub fn wait(mut self, wait: Duration) -> Self {
        self.options.wait = Some(wait);
        self
    }

    /// Waits without limit, through outages too.
    pub fn wait_forever(self) -> Self {
        self.wait(Duration::MAX)
    }

    /// How long the lock outlives a holder that died: 100 ms to 30 days. It is renewed for as long as the
    /// lock is held. The default is the client's [`default_lease`](crate::ClientBuilder::default_lease), or 10 s.
    pub fn lease(mut self, lease: Duration) -> Self {
        self.options.lease = Some(lease);
        self
    }

    /// The longest time to hold the lock. A body is then dropped, whatever [`on_lost`](Self::on_lost)
    /// is, and its lock released. A [`Guard`] reports a loss, and is no longer renewed.
    pub fn max_hold(mut self, limit: Duration) -> Self {
        self.options.max_hold = Some(limit);
        self
    }

    /// Keeps the lock held until this long after it was acquired, even after a return or a crash.
    /// The call does not wait for that. Makes [`wait`](Self::wait) default to zero.
    pub fn min_hold(mut self, time: Duration) -> Self {
        self.options.min_hold = time;
        self
    }

    /// After a body has succeeded, further calls with `once` on this name return
    /// [`AlreadyDone`](LockError::AlreadyDone) for `period`, which is 30 days at most. After an error, a
    /// panic, a cancellation or a crash, the next call runs. A concurrent duplicate waits for the outcome.
    ///
    /// With [`try_run`](Self::try_run), success is an `Ok`. With [`run`](Self::run) it is any return, so a
    /// body that returns a `Result` is [`Invalid`](LockError::Invalid) there. So is
    /// [`acquire`](Self::acquire), because a guard has no outcome.
    ///
    /// ```
    /// # #[tokio::main(flavor = "current_thread")]
    /// # async fn main() -> Result<(), lock_core::LockError> {
    /// # let client = lock_core::Client::memory();
    /// let request = client.lock("event:7").once(std::time::Duration::from_hours(24));
    /// request.clone().run(async {}).await?;
    /// assert!(matches!(request.run(async {}).await, Err(lock_core::LockError::AlreadyDone { .. })));
    /// # Ok(())
    /// # }
    /// ```
    pub fn once(mut self, period: Duration) -> Self {
        self.options.once = Some(period);
        self
    }

    /// What happens to the body if the lock is lost. By default it is dropped.
    pub fn on_lost(mut self, on_lost: OnLost) -> Self {
        self.options.on_lost = on_lost;
        self
    }

    /// When the call returns after its body. By default it waits until Redis has confirmed the release.
    pub fn release(mut self, mode: ReleaseMode) -> Self {
        self.options.release_mode = mode;
        self
    }

    /// The shared side of a read-write lock.
    pub fn read(self) -> Self {
        self.set_kind(LockKind::Read)
    }

    /// The exclusive side of a read-write lock. While it waits, new readers wait too.
    pub fn write(self) -> Self {
        self.set_kind(LockKind::Write)
    }

    /// First come, first served, across processes.
    pub fn fair(self) -> Self {
        self.set_kind(LockKind::Fair)
    }

    /// At most this many holders at once.
    pub fn permits(self, count: u32) -> Self {
        self.set_kind(LockKind::Permits(count))
    }

    /// Gives each holder a [`token`](crate::Hold::token) greater than any before it.
    pub fn fenced(mut self) -> Self {
        self.options.fenced = true;
        self
    }

    /// The `function` field of this call's spans and metrics. The attribute sets it.
    pub fn label(mut self, function: &'static str) -> Self {
        self.options.label = function;
        self
    }

    /// Makes a request with `once` invalid if `T` is a `Result`, whose `Err` would be recorded as a success.
    /// Stable Rust cannot specialize on `T`, so this compares its name.
    pub(super) fn reject_result_output<T>(self) -> Self {
        if self.options.once.is_none() || !type_name::<T>().starts_with("core::result::Result<") {
            return self;
        }
        self.reject_once(
            "with `once`, a body that returns a `Result` requires the `try_` form of this method",
        )
    }

    fn reject_once(mut self, reason: &'static str) -> Self {
        if self.options.once.is_some() {
            self.names = Names::Invalid(reason);
        }
        self
    }

    pub(super) fn get_client(&self) -> Option<&Client> {
        self.client.as_ref()
    }

    pub(super) fn has_max_hold(&self) -> bool {
        self.options.max_hold.is_some()
    }

    fn set_kind(mut self, kind: LockKind) -> Self {
        match (self.options.kind, kind) {
            (LockKind::Plain, _) | (LockKind::Permits(_), LockKind::Permits(_)) => self.options.kind = kind,
            (earlier, _) if earlier != kind => self.options.conflicting_kind = Some(kind),
            _ => {}
        }
        self
    }

    /// Acquires the lock and returns its guard. Nothing stops the code that follows if the lock is
    /// lost, so prefer [`run`](Self::run) or [`Guard::run`].
    ///
    /// # Errors
    /// [`Busy`](LockError::Busy) when `wait` has elapsed, and any other [`LockError`] but `Lost`.
    ///
    /// # Cancel safety
    /// Dropping the future leaves the wait queue, and releases anything that was granted.
    pub fn acquire(self) -> impl Future<Output = Result<Guard, LockError>> {
        let loss_policy = LossPolicy::NotifyOnly { max_hold: self.options.max_hold };
        self.reject_once("`once` records the outcome of a body, and a guard has none; use `run` or `try_run`")
            .acquire_locks(loss_policy)
            .map_ok(|call| Guard::new(call.locks, Some(call.metrics)))
    }

    /// Acquires the lock, runs `body` under it, and releases it before returning.
    ///
    /// # Errors
    /// As for [`acquire`](Self::acquire), and then `body` has not started. [`Lost`](LockError::Lost)
    /// if the hold ended before the release. For a body that returns a `Result`, use
    /// [`try_run`](Self::try_run), which never replaces the body's own error.
    ///
    /// # Cancel safety
    /// Dropping the future drops `body` at its current `await`, and then releases the lock. To let it
    /// complete, use [`run_to_end`](Self::run_to_end).
    pub fn run<F: Future>(self, body: F) -> impl Future<Output = Result<F::Output, LockError>> {
        self.reject_result_output::<F::Output>().supervise(body, |_| false)
    }

    /// [`run`](Self::run) for a body that can fail.
    ///
    /// # Errors
    /// The body's error if it has one, or else any [`LockError`], converted.
    ///
    /// # Cancel safety
    /// As for [`run`](Self::run).
    pub fn try_run<T, E: From<LockError>>(
        self,
        body: impl Future<Output = Result<T, E>>,
    ) -> impl Future<Output = Result<T, E>> {
        self.supervise(body, Result::is_err).map(flatten_outcome)
    }

    /// [`run`](Self::run) for a body that must complete even if its caller is dropped, as an HTTP handler
    /// is when its client disconnects. This is the attribute's `on_cancel = "finish"`.
    ///
    /// `body` runs in a task from [`spawn`](crate::spawn), so it sees no task-local values other than the
    /// scoped client. A loss or `max_hold` still stops it, and so does the shutdown of the runtime:
    /// [`Client::shutdown`] waits for it. Its panic is resumed in the caller.
    ///
    /// ```
    /// # #[tokio::main(flavor = "current_thread")]
    /// # async fn main() -> Result<(), lock_core::LockError> {
    /// # let client = lock_core::Client::memory();
    /// # async fn charge_card() {}
    /// # async fn record_payment() {}
    /// let payment = async {
    ///     charge_card().await;
    ///     record_payment().await;
    /// };
    /// client.lock("order:7").run_to_end(payment).await?;
    /// # Ok(())
    /// # }
    /// ```
    ///
    /// # Errors
    /// As for [`run`](Self::run), and [`Invalid`](LockError::Invalid) outside a tokio runtime.
    ///
    /// # Cancel safety
    /// Dropping the future while it waits for the lock is as for [`acquire`](Self::acquire). After that,
    /// `body` completes under the lock and its output is discarded.
    #[doc(alias = "on_cancel")]
    pub fn run_to_end<F>(self, body: F) -> impl Future<Output = Result<F::Output, LockError>>
    where
        F: Future<Output: Send> + Send + 'static,
    {
        self.reject_result_output::<F::Output>()
            .start_call()
            .and_then(|call| call.run_to_end(body, |_| false))
    }

    /// [`run_to_end`](Self::run_to_end) for a body that can fail.
    ///
    /// # Errors
    /// The body's error if it has one, or else any [`LockError`], converted.
    ///
    /// # Cancel safety
    /// As for [`run_to_end`](Self::run_to_end).
    pub fn try_run_to_end<T: Send + 'static, E: From<LockError> + Send + 'static>(
        self,
        body: impl Future<Output = Result<T, E>> + Send + 'static,
    ) -> impl Future<Output = Result<T, E>> {
        self.start_call().and_then(|call| call.run_to_end(body, Result::is_err)).map(flatten_outcome)
    }

    /// Both phases of a call. Combinators store `body` once, where an `async fn` would store it twice.
    fn supervise<F: Future>(
        self,
        body: F,
        is_failure: fn(&F::Output) -> bool,
    ) -> impl Future<Output = Result<F::Output, LockError>> {
        self.start_call().and_then(move |call| call.run(body, is_failure))
    }

    /// The first phase of a call: acquires the locks for a body. An error is always this call's own.
    #[doc(hidden)]
    pub fn start_call(self) -> impl Future<Output = Result<StartedCall, LockError>> {
        let loss_policy = match self.options.on_lost {
            OnLost::Cancel => LossPolicy::CancelBody,
            OnLost::Finish => LossPolicy::NotifyOnly { max_hold: None },
        };
        self.acquire_locks(loss_policy)
    }

    #[expect(clippy::manual_async_fn, reason = "an `async fn` would store `self` twice")]
    fn acquire_locks(
        mut self,
        loss_policy: LossPolicy,
    ) -> impl Future<Output = Result<StartedCall, LockError>> {
        async move {
            let mut metrics = CallMetrics::start(self.options.label);
            match self.try_acquire_locks(loss_policy).await {
                Ok((client, locks)) => {
                    metrics.record_acquisition();
                    Ok(StartedCall { locks, metrics, client })
                }
                Err(error) => {
                    metrics.set_outcome(Some(&error));
                    Err(mark_if_nested(error))
                }
            }
        }
    }

    async fn try_acquire_locks(
        &mut self,
        loss_policy: LossPolicy,
    ) -> Result<(Client, AcquiredLocks), LockError> {
        let client = self.client.take().map_or_else(default_client, Ok)?;
        let params = self.options.build_params(&client.0.defaults, matches!(self.names, Names::Many(_)))?;
        let keys = self.names.take_keys(&client)?;
        let acquisition =
            Acquisition::new(client.get_driver(), params, loss_policy, &self.options, &client.0.defaults);
        let acquire = async {
            // A loop of calls that never wait must still let other tasks run.
            tokio::task::coop::consume_budget().await;
            match &keys {
                OneOrMany::One(key) => acquisition.acquire_single(key).await.map(OneOrMany::One),
                OneOrMany::Many(keys) => {
                    Box::pin(acquisition.acquire_multi(keys)).await.map(|refs| OneOrMany::Many(refs.into()))
                }
            }
        };
        let refs =
            acquire.instrument(telemetry::make_wait_span(self.options.label, keys[0].get_name())).await?;
        Ok((client, AcquiredLocks::new(refs, &self.options)))
    }
}
