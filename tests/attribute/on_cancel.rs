//! `on_cancel` selects whether a started body outlives its caller.

use std::assert_matches;
use std::pin::pin;
use std::sync::Arc;

use futures_util::future::select;
use futures_util::poll;
use lock_core::{LockError, redission_lock};
use lock_testkit::wait_until;
use tokio::sync::oneshot;

use crate::{get_lock_name, is_locked, run_with_memory_client};

/// The channels of a body: it reports its start, waits to be resumed, and reports its lock's name.
struct BodyChannels {
    started: oneshot::Sender<()>,
    resume: oneshot::Receiver<()>,
    finished: oneshot::Sender<String>,
}

impl BodyChannels {
    async fn run_body(self) {
        self.started.send(()).unwrap();
        self.resume.await.unwrap();
        self.finished.send(get_lock_name()).unwrap();
    }
}

/// Drops the call once its body has started. Returns the body's `resume` and `finished` channels.
async fn cancel_started_call<F: Future>(
    function: impl FnOnce(BodyChannels) -> F,
) -> (oneshot::Sender<()>, oneshot::Receiver<String>) {
    let (started, started_receiver) = oneshot::channel();
    let (resume_sender, resume) = oneshot::channel();
    let (finished, finished_receiver) = oneshot::channel();
    let call = pin!(function(BodyChannels { started, resume, finished }));
    select(call, started_receiver).await;
    (resume_sender, finished_receiver)
}

#[redission_lock(key = "k", on_cancel = "finish")]
async fn finish_body(channels: BodyChannels) {
    channels.run_body().await;
}

#[tokio::test]
async fn finish_runs_the_body_to_its_end_under_the_lock() {
    run_with_memory_client(async |client| {
        let (resume, finished) = cancel_started_call(finish_body).await;
        assert!(is_locked(client, "k").await);
        resume.send(()).unwrap();
        assert_eq!(finished.await.unwrap(), "k");
        wait_until("the lock is released", async || !is_locked(client, "k").await).await;
    })
    .await;
}

#[tokio::test]
async fn cancel_drops_the_body() {
    #[redission_lock(key = "k", on_cancel = "cancel")]
    async fn cancel_body(channels: BodyChannels) {
        channels.run_body().await;
    }

    run_with_memory_client(async |client| {
        let (resume, _) = cancel_started_call(cancel_body).await;
        assert!(resume.is_closed());
        wait_until("the lock is released", async || !is_locked(client, "k").await).await;
    })
    .await;
}

#[tokio::test]
async fn finish_does_not_outlive_a_lost_lock() {
    run_with_memory_client(async |client| {
        let (mut resume, _) = cancel_started_call(finish_body).await;
        assert!(client.simulate_loss("k").unwrap());
        lock_testkit::await_with_timeout("the body is dropped", resume.closed()).await;
    })
    .await;
}

#[tokio::test]
async fn finish_does_not_start_the_body_of_a_cancelled_waiter() {
    #[redission_lock(key = "k", wait = "forever", on_cancel = "finish")]
    async fn report_start(started: oneshot::Sender<()>) {
        started.send(()).unwrap();
    }

    run_with_memory_client(async |client| {
        let other_holder = client.simulate_busy("k").await.unwrap();
        let (started, started_receiver) = oneshot::channel();
        assert!(poll!(Box::pin(report_start(started))).is_pending());
        other_holder.release().await.unwrap();
        assert!(started_receiver.await.is_err());
    })
    .await;
}

#[tokio::test]
async fn finish_returns_the_output_reenters_and_accepts_owned_arguments() {
    struct Service;
    impl Service {
        #[redission_lock(param = 1, on_cancel = "finish")]
        async fn parse_outer(
            self: Arc<Self>,
            text: &'static str,
            trim: fn(&str) -> &str,
        ) -> anyhow::Result<u8> {
            Ok(parse_inner(text).await?.max(trim(text).parse()?))
        }
    }
    #[redission_lock(param = 1, wait = 0)]
    async fn parse_inner(text: &str) -> Result<u8, LockError> {
        Ok(1)
    }

    run_with_memory_client(async |client| {
        assert_eq!(Arc::new(Service).parse_outer(" 7", str::trim).await.unwrap(), 7);
        let error = Arc::new(Service).parse_outer("x", str::trim).await.unwrap_err();
        assert_matches!(error.downcast::<std::num::ParseIntError>(), Ok(_));
        assert!(!is_locked(client, "lock:x").await);
    })
    .await;
}
