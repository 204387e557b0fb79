//! What callers do with a locked call: cancel it, nest it, spawn from it, retry it and exit during it.

mod blocking;
mod default_client;
mod downgrade;
mod errors;
mod future_size;
mod keys;
mod max_hold;
mod on_busy;
mod process_exit;
mod run_to_end;
mod simulated_outage;
mod spawn;
mod work_stealing;

use std::sync::mpsc;

use tokio::sync::oneshot;

use crate::harness::*;

/// The test's end of a [`Pause`].
struct PauseHandle {
    reached: oneshot::Receiver<()>,
    resume: oneshot::Sender<()>,
    resume_blocking: mpsc::Sender<()>,
}

/// A point at which a body or a task waits until the test resumes it.
struct Pause {
    reached: oneshot::Sender<()>,
    resume: oneshot::Receiver<()>,
    resume_blocking: mpsc::Receiver<()>,
}

fn make_pause() -> (Pause, PauseHandle) {
    let (reached, resume, resume_blocking) = (oneshot::channel(), oneshot::channel(), mpsc::channel());
    (
        Pause { reached: reached.0, resume: resume.1, resume_blocking: resume_blocking.1 },
        PauseHandle { reached: reached.1, resume: resume.0, resume_blocking: resume_blocking.0 },
    )
}

impl Pause {
    async fn wait(self) {
        let _ = self.reached.send(());
        let _ = self.resume.await;
    }

    fn wait_blocking(self) {
        let _ = self.reached.send(());
        let _ = self.resume_blocking.recv();
    }
}

impl PauseHandle {
    async fn wait_until_reached(&mut self) {
        await_with_timeout("the pause to be reached", &mut self.reached).await.unwrap();
    }

    /// Waits until the future that is paused has been dropped.
    async fn wait_until_dropped(&mut self) {
        await_with_timeout("the paused future to be dropped", self.resume.closed()).await;
    }

    fn resume(self) {
        drop((self.resume, self.resume_blocking));
    }
}

/// Runs `test` for every lock kind, on a standalone server and in memory.
fn run_on_each_backend(test: impl AsyncFn(&Fixture) + Sync) {
    run_for_each_kind(get_shared_server(), &test);
    run_for_each_kind_in_memory(&test);
}
