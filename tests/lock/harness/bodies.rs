//! Bodies and calls to run under a lock.

use std::future::poll_fn;
use std::sync::Mutex;
use std::task::Poll;

use lock_core::Hold;
use tokio::sync::oneshot;
use tokio::task::JoinHandle;

use super::*;

pub async fn must_not_run() {
    panic!("the body ran without the lock");
}

/// Calls `action` when the returned value is dropped.
pub fn run_on_drop(action: impl FnOnce()) -> impl Sized {
    scopeguard::guard((), |()| action())
}

/// Aborts a task that has not ended, and waits until its future is dropped.
pub async fn abort_task<T: std::fmt::Debug>(task: JoinHandle<T>) {
    task.abort();
    assert!(task.await.unwrap_err().is_cancelled());
}

/// Drops `future` at its first wake-up after `polls` polls.
pub async fn cancel_after_polls<F: Future>(mut polls: u32, future: F) -> Option<F::Output> {
    let mut future = Box::pin(future);
    poll_fn(move |context| {
        let Some(remaining_polls) = polls.checked_sub(1) else { return Poll::Ready(None) };
        polls = remaining_polls;
        future.as_mut().poll(context).map(Some)
    })
    .await
}

/// Waits for the next successful renewal of `hold`, and panics if the lock is lost first.
pub async fn wait_until_renewed(hold: &Hold) {
    let mut previous_time_left = hold.time_left();
    wait_until("the lease is renewed", async || {
        assert_eq!(hold.loss(), None);
        std::mem::replace(&mut previous_time_left, hold.time_left()) < previous_time_left
    })
    .await;
}

/// A spawned call whose body runs until [`finish`](Self::finish).
pub struct RunningCall {
    pub hold: Hold,
    finish: oneshot::Sender<()>,
    call: JoinHandle<Result<(), LockError>>,
}

impl RunningCall {
    pub async fn start(request: Request) -> Self {
        let (started, start) = oneshot::channel();
        let (finish, finished) = oneshot::channel();
        let call = spawn(request.run(async {
            let _ = started.send(lock_core::current().unwrap());
            let _ = finished.await;
        }));
        match start.await {
            Ok(hold) => Self { hold, finish, call },
            Err(_) => panic!("the body did not start: {:?}", call.await),
        }
    }

    pub fn is_dropped(&self) -> bool {
        self.finish.is_closed()
    }

    pub async fn finish(self) -> Result<(), LockError> {
        drop(self.finish);
        await_with_timeout("the call to return", self.call).await.unwrap()
    }

    /// Waits until the library drops the body, and returns the call's error.
    pub async fn wait_until_stopped(self) -> LockError {
        await_with_timeout("the body to be stopped", self.call).await.unwrap().unwrap_err()
    }

    pub async fn abort(self) {
        abort_task(self.call).await;
    }
}

/// Tracks the running bodies of one lock, and panics if they violate mutual exclusion.
#[derive(Clone, Default)]
pub struct ExclusionChecker(Arc<Mutex<Vec<usize>>>);

impl ExclusionChecker {
    /// Registers a body until the result is dropped. At most `capacity` may run, including this one.
    pub fn enter(&self, capacity: usize) -> impl Send + use<> {
        let capacities = {
            let mut capacities = self.0.lock().unwrap();
            capacities.push(capacity);
            capacities.clone()
        };
        assert!(
            capacities.iter().all(|capacity| capacities.len() <= *capacity),
            "bodies overlap, with capacities {capacities:?}"
        );
        let checker = self.clone();
        run_on_drop(move || {
            let mut capacities = checker.0.lock().unwrap();
            let index = capacities.iter().position(|other| *other == capacity).unwrap();
            capacities.swap_remove(index);
        })
    }

    /// Registers a holder of `kind` for 1 ms.
    pub async fn hold_briefly(self, kind: Kind) {
        let _entry = self.enter(if kind == Kind::Read { usize::MAX } else { 1 });
        sleep(ms(1)).await;
    }
}
