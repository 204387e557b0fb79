//! The second phase of a call: running the body and releasing the locks.

use std::panic::resume_unwind;

use futures_util::FutureExt;
use futures_util::future::Either;
use tokio::runtime::Handle;
use tokio::sync::watch;
use tracing::Instrument;

use super::Client;
use super::spawn::spawn_to_end;
use crate::blocking::block_on;
use crate::call::{AcquiredLocks, OnLost, call_blocking_body, is_inside_body, supervise_body};
use crate::driver::{ReleaseMode, ReleaseReason};
use crate::error::{LockError, LossReason};
use crate::shared_runtime::block_on_io;
use crate::telemetry::CallMetrics;

/// A call that has acquired its locks and has not started its body. Not public API.
#[must_use = "the locks are released as soon as this is dropped"]
pub struct StartedCall {
    pub(super) locks: AcquiredLocks,
    pub(super) metrics: CallMetrics,
    pub(super) client: Client,
}

impl StartedCall {
    /// Runs `body`, drops it and releases the locks. An output for which `is_failure` returns `true` is
    /// returned even if a lock was lost, and is not recorded by `once`.
    pub fn run<F: Future>(
        self,
        body: F,
        is_failure: fn(&F::Output) -> bool,
    ) -> impl Future<Output = Result<F::Output, LockError>> {
        let Self { locks, metrics, .. } = self;
        supervise_body(body, locks)
            .then(move |(outcome, [locks])| finish_call(locks, metrics, outcome, is_failure))
    }

    /// [`run`](Self::run) for a body that blocks.
    pub fn run_blocking<T>(
        self,
        body: impl FnOnce() -> T,
        is_failure: fn(&T) -> bool,
    ) -> Result<T, LockError> {
        let Self { locks, metrics, client } = self;
        let outcome = call_blocking_body(body, &locks);
        // The reply to a background release arrives after this thread has stopped reading.
        let reads_reply = locks.release_mode == ReleaseMode::Wait && client.can_use_shared_runtime();
        let release = finish_call(locks, metrics, outcome, is_failure);
        if reads_reply { block_on_io(release) } else { block_on(release) }
    }

    /// Spawns [`run`](Self::run) at once, and returns a future of its outcome.
    pub fn run_to_end<F>(
        mut self,
        body: F,
        is_failure: fn(&F::Output) -> bool,
    ) -> impl Future<Output = Result<F::Output, LockError>>
    where
        F: Future<Output: Send> + Send + 'static,
    {
        let registration = match self.register_task() {
            Ok(registration) => registration,
            Err(error) => {
                drop(body);
                return Either::Left(self.reject(error));
            }
        };
        let hold = self.locks.hold.clone();
        self.locks.ignore_term_end();
        let call = self.run(body, is_failure).inspect(move |_| drop(registration));
        let task = spawn_to_end(call.in_current_span());
        Either::Right(task.map(move |joined| {
            joined.unwrap_or_else(|error| match error.try_into_panic() {
                Ok(payload) => resume_unwind(payload),
                // The runtime shut down, or an enclosing call lost its lock.
                Err(_) => Err(LockError::Lost {
                    name: hold.name().to_owned(),
                    reason: hold.loss().unwrap_or(LossReason::Released),
                    finished: false,
                }),
            })
        }))
    }

    /// Returns a value whose drop [`Client::shutdown`] waits for.
    fn register_task(&self) -> Result<watch::Receiver<bool>, LockError> {
        if Handle::try_current().is_err() {
            return Err(LockError::invalid(
                "`on_cancel = \"finish\"` and `run_to_end` require a tokio runtime",
            ));
        }
        let registration = self.client.0.is_shutting_down.subscribe();
        // A body that is being waited for may still make nested calls.
        if *registration.borrow() && !is_inside_body() {
            return Err(LockError::Closed { name: self.locks.hold.name().to_owned() });
        }
        Ok(registration)
    }

    /// Releases the locks without applying `min_hold`, since no body has run.
    async fn reject<T>(mut self, error: LockError) -> Result<T, LockError> {
        self.metrics.set_outcome(Some(&error));
        let _ = self.locks.release_all(ReleaseReason::Rollback).await;
        Err(error)
    }
}

/// Releases the locks of a call whose body has ended with `outcome`, and returns the call's result.
fn finish_call<T>(
    locks: AcquiredLocks,
    mut metrics: CallMetrics,
    outcome: Result<T, LockError>,
    is_failure: fn(&T) -> bool,
) -> impl Future<Output = Result<T, LockError>> {
    let on_lost = locks.on_lost;
    if outcome.as_ref().is_ok_and(|output| !is_failure(output)) {
        locks.record_success();
    }
    locks.release_all(ReleaseReason::Completed).map(move |released| {
        metrics.set_outcome(outcome.as_ref().err().or(released.as_ref().err()));
        let output = outcome?;
        match released {
            Err(lost) if on_lost == OnLost::Cancel && !is_failure(&output) => Err(lost),
            _ => Ok(output),
        }
    })
}

/// Converts a lock error to the error type of the body.
pub(super) fn flatten_outcome<T, E: From<LockError>>(
    outcome: Result<Result<T, E>, LockError>,
) -> Result<T, E> {
    outcome?
}
