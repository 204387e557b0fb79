//! Tasks that inherit the holds and the scoped client of the code that spawns them.

use std::future::pending;

use futures_util::FutureExt;
use tokio::sync::oneshot;
use tokio::task::{AbortHandle, JoinHandle};

use super::Client;
use super::default::{SCOPED_CLIENT, get_scoped_client};
use crate::call::{AcquiredLocks, capture_frames, supervise_task, with_frames};

/// Like `tokio::spawn`, but the task is part of the locked body that spawns it.
///
/// - The locks of all enclosing calls are released only when those calls and all such tasks have ended.
///   A call does not wait for its tasks, and cancelling it does not abort them.
/// - [`current`](crate::current), the fencing token and the client of [`Client::scope`] are inherited.
/// - A call on one of those locks re-enters. Such calls from the body and from its tasks run one at a
///   time, each within its `wait`, unless the hold is a read lock.
/// - Whatever stops the body, which is a loss or `max_hold`, aborts the task. Its `JoinHandle` then
///   returns a cancelled `JoinError`.
///
/// Outside a locked body, only the scoped client is inherited.
///
/// ```
/// # #[tokio::main(flavor = "current_thread")]
/// # async fn main() -> Result<(), Box<dyn std::error::Error>> {
/// # let client = lock_core::Client::memory();
/// let body = async { lock_core::spawn(async { lock_core::current()?.token() }).await };
/// let token = client.lock("order:7").fenced().run(body).await??;
/// assert!(token.is_some());
/// # Ok(())
/// # }
/// ```
///
/// # Panics
/// Outside a tokio runtime, as `tokio::spawn` does.
///
/// # Cancel safety
/// Dropping the `JoinHandle` detaches the task, which keeps the locks until it ends.
#[track_caller]
pub fn spawn<F>(future: F) -> JoinHandle<F::Output>
where
    F: Future<Output: Send> + Send + 'static,
{
    spawn_in_context(TaskContext::capture(), future)
}

/// Like [`spawn`], but the end of a leader's term does not abort the task.
pub(super) fn spawn_to_end<F>(future: F) -> JoinHandle<F::Output>
where
    F: Future<Output: Send> + Send + 'static,
{
    let mut context = TaskContext::capture();
    context.chain.iter_mut().for_each(AcquiredLocks::ignore_term_end);
    spawn_in_context(context, future)
}

#[track_caller]
fn spawn_in_context<F>(TaskContext { chain, scoped_client }: TaskContext, future: F) -> JoinHandle<F::Output>
where
    F: Future<Output: Send> + Send + 'static,
{
    let (abort_sender, abort_receiver) = oneshot::channel::<AbortHandle>();
    let supervised = supervise_task(SCOPED_CLIENT.scope(scoped_client, future), chain);
    let task = tokio::spawn(supervised.then(async |(outcome, chain)| {
        drop(chain);
        if let Ok(output) = outcome {
            return output;
        }
        // There is no output to return, so the task aborts itself.
        if let Ok(abort_handle) = abort_receiver.await {
            abort_handle.abort();
        }
        pending().await
    }));
    let _ = abort_sender.send(task.abort_handle());
    task
}

/// Like `tokio::task::spawn_blocking`, but `function` is part of the locked body that spawns it.
///
/// It inherits what [`spawn`] describes, and keeps the locks until it returns, even if the call is
/// cancelled or exceeds `max_hold`. It cannot be stopped: after a loss it continues, possibly
/// concurrently with another holder. Check [`current`](crate::current) before each write, or use `fenced`.
///
/// ```
/// # #[tokio::main(flavor = "current_thread")]
/// # async fn main() -> Result<(), Box<dyn std::error::Error>> {
/// # let client = lock_core::Client::memory();
/// # fn update_balance() {}
/// let body = async { lock_core::spawn_blocking(update_balance).await };
/// client.lock("account:7").run(body).await??;
/// # Ok(())
/// # }
/// ```
///
/// # Panics
/// Outside a tokio runtime, as tokio's does.
///
/// # Cancel safety
/// Dropping the `JoinHandle` detaches the task, which keeps the locks until it ends.
#[track_caller]
pub fn spawn_blocking<F, R>(function: F) -> JoinHandle<R>
where
    F: FnOnce() -> R + Send + 'static,
    R: Send + 'static,
{
    let context = TaskContext::capture();
    tokio::task::spawn_blocking(move || {
        // Captures drop in the order of their first use, and `function` must drop before the locks.
        let _ = &function;
        context.enter(function)
    })
}

/// What a task inherits. It keeps the enclosing calls' locks held until it is dropped. Not public API.
pub struct TaskContext {
    chain: Vec<AcquiredLocks>,
    scoped_client: Option<Client>,
}

impl TaskContext {
    /// Captures the context of the running code. Outside a locked body it has no locks.
    #[must_use]
    pub fn capture() -> Self {
        Self { chain: capture_frames(), scoped_client: get_scoped_client() }
    }

    /// Calls `function` as if from the place where the context was captured.
    pub fn enter<R>(&self, function: impl FnOnce() -> R) -> R {
        SCOPED_CLIENT.sync_scope(self.scoped_client.clone(), || with_frames(&self.chain, function))
    }
}
