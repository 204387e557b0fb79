//! Polling and awaiting with a timeout.

use std::time::{Duration, Instant};

/// The timeout of every wait in a test. It is long enough for a loaded machine.
pub const TEST_TIMEOUT: Duration = Duration::from_secs(60);

const POLL_INTERVAL: Duration = Duration::from_millis(10);

/// Polls until `condition` holds. Panics, naming `description`, after [`TEST_TIMEOUT`].
pub async fn wait_until(description: &str, mut condition: impl AsyncFnMut() -> bool) {
    let start = Instant::now();
    while !condition().await {
        assert!(
            start.elapsed() < TEST_TIMEOUT,
            "timed out after {TEST_TIMEOUT:?} waiting until {description}"
        );
        tokio::time::sleep(POLL_INTERVAL).await;
    }
}

/// [`wait_until`] for code that may block.
#[track_caller]
pub fn wait_until_blocking(description: &str, mut condition: impl FnMut() -> bool) {
    wait_for_value(description, || condition().then_some(()));
}

/// Awaits `future`. Panics, naming `description`, after [`TEST_TIMEOUT`].
pub async fn await_with_timeout<F: Future>(description: &str, future: F) -> F::Output {
    tokio::time::timeout(TEST_TIMEOUT, future)
        .await
        .unwrap_or_else(|_| panic!("timed out after {TEST_TIMEOUT:?} waiting for {description}"))
}

#[track_caller]
pub(crate) fn wait_for_value<T>(description: &str, mut poll_value: impl FnMut() -> Option<T>) -> T {
    let start = Instant::now();
    loop {
        if let Some(value) = poll_value() {
            return value;
        }
        assert!(
            start.elapsed() < TEST_TIMEOUT,
            "timed out after {TEST_TIMEOUT:?} waiting until {description}"
        );
        // Back off, so that a long wait uses little CPU.
        std::thread::sleep((start.elapsed() / 10).clamp(POLL_INTERVAL, 5 * POLL_INTERVAL));
    }
}
