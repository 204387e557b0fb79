//! Polls a body under its locks, and drops it on a loss or at `max_hold`.
//!
//! This is a hand-written future because an `async fn` stores an argument twice, which would double
//! the size of the body at each level of nesting.

use std::future::pending;
use std::pin::Pin;
use std::slice;
use std::task::{Context, Poll};

use futures_util::future::select_all;
use pin_project_lite::pin_project;
use scopeguard::ScopeGuard;

use super::hold::{Hold, make_lost_error};
use super::locks::AcquiredLocks;
use super::options::OnLost;
use super::reentrancy;
use crate::error::{LockError, LossReason};
use crate::runtime::sleep_until;
use crate::telemetry;

/// Runs the body of the call that acquired `locks`. When the future completes, `body` has been
/// dropped, and `locks` is returned for the release.
pub(crate) fn supervise_body<F: Future>(
    body: F,
    locks: AcquiredLocks,
) -> impl Future<Output = (Result<F::Output, LockError>, [AcquiredLocks; 1])> {
    let stop_signal = wait_for_stop(locks.hold.clone(), locks.on_lost);
    Supervisor { body: Some(body), stop_signal, chain: Some([locks]), has_started: false }
}

/// Calls a blocking body under `locks`. It cannot be stopped, so only its start is checked.
pub(crate) fn call_blocking_body<T>(body: impl FnOnce() -> T, locks: &AcquiredLocks) -> Result<T, LockError> {
    match get_stop_error(&locks.hold, OnLost::Cancel) {
        Some(error) => Err(error),
        None => Ok(reentrancy::with_frames(slice::from_ref(locks), body)),
    }
}

/// Runs a task that continues the bodies of `chain`, and that stops when any of them must stop.
pub(crate) fn supervise_task<F: Future>(
    task: F,
    chain: Vec<AcquiredLocks>,
) -> impl Future<Output = (Result<F::Output, LockError>, Vec<AcquiredLocks>)> {
    let signals: Vec<_> =
        chain.iter().map(|locks| Box::pin(wait_for_stop(locks.hold.clone(), locks.on_lost))).collect();
    let stop_signal =
        async { if signals.is_empty() { pending().await } else { select_all(signals).await.0 } };
    Supervisor { body: Some(task), stop_signal, chain: Some(chain), has_started: true }
}

pin_project! {
    struct Supervisor<F, S, C>
    where
        C: AsRef<[AcquiredLocks]>,
    {
        #[pin]
        body: Option<F>,
        #[pin]
        stop_signal: S,
        chain: Option<C>,
        has_started: bool,
    }

    impl<F, S, C> PinnedDrop for Supervisor<F, S, C>
    where
        C: AsRef<[AcquiredLocks]>,
    {
        fn drop(this: Pin<&mut Self>) {
            let this = this.project();
            if let Some(chain) = this.chain {
                drop_unfinished_body(this.body, chain.as_ref());
            }
        }
    }
}

/// The body's destructors are part of it: their nested calls re-enter, and their tasks keep the locks.
fn drop_unfinished_body<F>(mut body: Pin<&mut Option<F>>, chain: &[AcquiredLocks]) {
    reentrancy::with_frames(chain, || body.set(None));
}

impl<F, S, C> Future for Supervisor<F, S, C>
where
    F: Future,
    S: Future<Output = LockError>,
    C: AsRef<[AcquiredLocks]>,
{
    type Output = (Result<F::Output, LockError>, C);

    fn poll(self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<Self::Output> {
        const COMPLETED: &str = "a locked call was polled after completion";
        let this = self.project();
        // Unless the body is pending, it is dropped here and before `chain`, also if it panics.
        let chain = this.chain.take().expect(COMPLETED);
        let mut body = scopeguard::guard(this.body, |mut body| body.set(None));
        let has_started = std::mem::replace(this.has_started, true);

        // Checked before every poll, since a paused process resumes before any timer has fired.
        // Even with `OnLost::Finish`, a body does not start after a loss.
        let stop_error = chain.as_ref().iter().find_map(|locks| {
            get_stop_error(&locks.hold, if has_started { locks.on_lost } else { OnLost::Cancel })
        });
        let poll_body = || body.as_mut().as_pin_mut().expect(COMPLETED).poll(cx);
        let polled = match stop_error {
            Some(error) => Poll::Ready(Err(error)),
            None => match reentrancy::with_frames(chain.as_ref(), poll_body) {
                Poll::Ready(output) => Poll::Ready(Ok(output)),
                Poll::Pending => this.stop_signal.poll(cx).map(Err),
            },
        };
        let Poll::Ready(outcome) = polled else {
            ScopeGuard::into_inner(body);
            *this.chain = Some(chain);
            return Poll::Pending;
        };
        // The driver logs every other loss.
        if let Err(LockError::Lost { name, reason: LossReason::MaxHold, .. }) = &outcome {
            telemetry::log_loss(name, LossReason::MaxHold);
        }
        if outcome.is_err() {
            drop_unfinished_body(body.as_mut(), chain.as_ref());
        }
        drop(body);
        Poll::Ready((outcome, chain))
    }
}

/// Returns `Lost` if a body under `hold` must stop now.
fn get_stop_error(hold: &Hold, on_lost: OnLost) -> Option<LockError> {
    match on_lost {
        OnLost::Cancel => hold.find_lost_lease().map(|(lease, reason)| make_lost_error(lease, reason, false)),
        OnLost::Finish => hold.is_max_hold_exceeded().then(|| make_max_hold_error(hold)),
    }
}

async fn wait_for_stop(hold: Hold, on_lost: OnLost) -> LockError {
    match on_lost {
        OnLost::Cancel => drop(hold.lost().await),
        OnLost::Finish => sleep_until(hold.max_hold_deadline).await,
    }
    get_stop_error(&hold, on_lost).unwrap_or_else(|| make_max_hold_error(&hold))
}

fn make_max_hold_error(hold: &Hold) -> LockError {
    make_lost_error(&hold.leases[0], LossReason::MaxHold, false)
}
