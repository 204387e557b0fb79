//! Polls this crate's futures on a thread that blocks, inside a tokio runtime or outside one.
//!
//! The thread's own runtime, if it has one, cannot run meanwhile. So commands use the background
//! thread, timeouts use the thread's park timeout, and tokio's cooperative budget is off.

use std::cell::Cell;
use std::pin::pin;
use std::sync::Arc;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::{Acquire, Release};
use std::task::{Context, Poll, Wake, Waker};
use std::thread::{self, Thread};
use std::time::Instant;

use tokio::task::coop::unconstrained;

use crate::time::{Timestamp, replace_min_tokio_time};

thread_local! {
    /// During a poll by [`block_on`], when to poll again without a wake-up. On tokio's clock.
    static POLL_DEADLINE: Cell<Option<Timestamp>> = const { Cell::new(None) };
    /// Kept between calls, so that a call does not allocate.
    static IDLE_SIGNAL: Cell<Option<Arc<Signal>>> = const { Cell::new(None) };
}

/// Blocks the thread until `future` completes. `future` must not contain a body, since that could
/// use a runtime of its own.
pub(crate) fn block_on<F: Future>(future: F) -> F::Output {
    // With an exhausted budget, tokio defers a wake-up until the blocked task yields.
    let mut future = pin!(unconstrained(future));
    let signal = IDLE_SIGNAL.try_with(Cell::take).ok().flatten().unwrap_or_else(Signal::new);
    let waker = Waker::from(signal.clone());
    let outer_state = (POLL_DEADLINE.get(), replace_min_tokio_time(Timestamp::MIN));
    let _restore = scopeguard::guard(outer_state, |(poll_deadline, min_tokio_time)| {
        POLL_DEADLINE.set(poll_deadline);
        replace_min_tokio_time(min_tokio_time);
    });
    loop {
        POLL_DEADLINE.set(Some(Timestamp::MAX));
        if let Poll::Ready(output) = future.as_mut().poll(&mut Context::from_waker(&waker)) {
            let _ = IDLE_SIGNAL.try_with(|idle_signal| idle_signal.set(Some(signal)));
            return output;
        }
        signal.wait_until(POLL_DEADLINE.get().unwrap_or(Timestamp::MAX));
    }
}

/// Whether [`block_on`] is polling a future on this thread.
pub(crate) fn is_blocked_thread() -> bool {
    POLL_DEADLINE.get().is_some()
}

/// The timer of a blocked thread. `deadline` is on tokio's clock.
pub(crate) fn poll_deadline(deadline: Timestamp) -> Poll<()> {
    if deadline <= Timestamp::tokio_now() {
        return Poll::Ready(());
    }
    request_poll_at(deadline);
    Poll::Pending
}

/// Makes [`block_on`] poll again by `deadline`. Has no effect on a thread that is not blocked.
pub(crate) fn request_poll_at(deadline: Timestamp) {
    POLL_DEADLINE.set(POLL_DEADLINE.get().map(|earlier| earlier.min(deadline)));
}

struct Signal {
    thread: Thread,
    /// The thread's park token is not enough, since code that parks during a poll would consume it.
    is_notified: AtomicBool,
}

impl Signal {
    fn new() -> Arc<Self> {
        Arc::new(Self { thread: thread::current(), is_notified: AtomicBool::new(false) })
    }

    /// Parks the thread until it is notified, or until `deadline` on tokio's clock.
    fn wait_until(&self, deadline: Timestamp) {
        let mut now = Timestamp::tokio_now();
        while !self.is_notified.swap(false, Acquire) && now < deadline {
            let parked_at = Instant::now();
            thread::park_timeout(deadline - now);
            now = now + parked_at.elapsed();
            // A paused clock cannot advance while its thread is blocked, and the timeout must still end.
            replace_min_tokio_time(now);
        }
    }
}

impl Wake for Signal {
    fn wake(self: Arc<Self>) {
        if !self.is_notified.swap(true, Release) {
            self.thread.unpark();
        }
    }
}
