//! Spans, events and metrics. Metrics are labelled by function or by election, never by lock name.

use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::sync::mpsc::{SyncSender, sync_channel};
use std::time::Duration;
use std::{io, thread};

use once_cell::sync::OnceCell;
use tracing::{Span, debug_span};

#[cfg(feature = "metrics")]
use crate::time::Timestamp;
use crate::{Cause, LockError, LossReason, runtime};

const EVENT_QUEUE_CAPACITY: usize = 1024;

type QueuedEvent = Box<dyn FnOnce() + Send>;

static DROPPED_EVENT_COUNT: AtomicU64 = AtomicU64::new(0);

/// Runs `event`, which calls a `tracing` macro, where a blocked subscriber cannot stop renewals.
///
/// On the background thread it is queued for a logging thread, or dropped and counted if the queue
/// is full. On any other thread it runs at once.
pub(crate) fn emit_event(event: impl FnOnce() + Send + 'static) {
    static QUEUE: OnceCell<SyncSender<QueuedEvent>> = OnceCell::new();
    if !runtime::is_background_thread() {
        return event();
    }
    let queue = QUEUE.get_or_try_init(spawn_logging_thread);
    if !queue.is_ok_and(|queue| queue.try_send(Box::new(event)).is_ok()) {
        DROPPED_EVENT_COUNT.fetch_add(1, Relaxed);
    }
}

fn spawn_logging_thread() -> io::Result<SyncSender<QueuedEvent>> {
    let (sender, receiver) = sync_channel::<QueuedEvent>(EVENT_QUEUE_CAPACITY);
    thread::Builder::new().name("redission-log".into()).spawn(move || {
        for event in receiver {
            // A subscriber that panics loses only this event.
            let _ = catch_unwind(AssertUnwindSafe(|| {
                event();
                let dropped_count = DROPPED_EVENT_COUNT.swap(0, Relaxed);
                if dropped_count > 0 {
                    tracing::warn!(
                        dropped_count,
                        "log events were dropped because the subscriber was too slow"
                    );
                }
            }));
        }
    })?;
    Ok(sender)
}

pub(crate) fn make_wait_span(function: &'static str, lock: &str) -> Span {
    debug_span!("lock.wait", function, lock)
}

pub(crate) fn make_hold_span(function: &'static str, lock: &str, token: Option<u64>) -> Span {
    debug_span!("lock.hold", function, lock, token)
}

pub(crate) fn log_loss(lock: &str, reason: LossReason) {
    tracing::warn!(lock, %reason, "a lock was lost");
}

/// Adds `change` to the number of terms that this process is leading in `election`.
#[cfg_attr(not(feature = "metrics"), expect(unused_variables))]
pub(crate) fn count_leaders(election: &str, change: f64) {
    #[cfg(feature = "metrics")]
    metrics::gauge!("redission_lock_leader", "election" => election.to_owned()).increment(change);
}

pub(crate) fn report_no_leader(election: &str, duration: Duration, cause: Option<&Cause>) {
    tracing::warn!(
        election,
        ?duration,
        cause = cause.map(tracing::field::display),
        "the election has no leader"
    );
    #[cfg(feature = "metrics")]
    metrics::counter!("redission_lock_no_leader_total", "election" => election.to_owned()).increment(1);
}

/// The values of the gauges at one time.
#[cfg(feature = "metrics")]
#[derive(Default)]
pub(crate) struct GaugeSample {
    pub(crate) held_count: usize,
    pub(crate) waiting_count: usize,
    pub(crate) oldest_hold: Duration,
}

#[cfg(feature = "metrics")]
impl GaugeSample {
    pub(crate) fn record_gauges(&self) {
        metrics::gauge!("redission_lock_held").set(self.held_count as f64);
        metrics::gauge!("redission_lock_waiting").set(self.waiting_count as f64);
        metrics::gauge!("redission_lock_oldest_hold_seconds").set(self.oldest_hold);
    }
}

/// Measures one call, and records it when dropped.
#[cfg(feature = "metrics")]
pub(crate) struct CallMetrics {
    function: &'static str,
    outcome: &'static str,
    stage: (&'static str, Timestamp),
}

#[cfg(feature = "metrics")]
impl CallMetrics {
    pub(crate) fn start(function: &'static str) -> Self {
        Self {
            function,
            outcome: "cancelled",
            stage: ("redission_lock_wait_seconds", Timestamp::tokio_now()),
        }
    }

    pub(crate) fn record_acquisition(&mut self) {
        self.stage = ("redission_lock_hold_seconds", self.end_stage());
    }

    pub(crate) fn set_outcome(&mut self, error: Option<&LockError>) {
        self.outcome = match error {
            None => "ok",
            Some(LockError::Busy { .. }) => "busy",
            Some(LockError::Unavailable { .. }) => "unavailable",
            Some(LockError::AlreadyDone { .. }) => "already_done",
            Some(LockError::Lost { .. }) => "lost",
            Some(_) => "error",
        };
    }

    fn end_stage(&self) -> Timestamp {
        let ((histogram, started_at), now) = (self.stage, Timestamp::tokio_now());
        metrics::histogram!(histogram, "function" => self.function).record(now - started_at);
        now
    }
}

#[cfg(feature = "metrics")]
impl Drop for CallMetrics {
    fn drop(&mut self) {
        self.end_stage();
        let (function, outcome) = (self.function, self.outcome);
        metrics::counter!("redission_lock_calls_total", "function" => function, "outcome" => outcome)
            .increment(1);
    }
}

/// Without the feature, it adds nothing to the size of a guard.
#[cfg(not(feature = "metrics"))]
pub(crate) struct CallMetrics;

#[cfg(not(feature = "metrics"))]
impl CallMetrics {
    pub(crate) fn start(_function: &'static str) -> Self {
        Self
    }

    pub(crate) fn record_acquisition(&mut self) {}

    pub(crate) fn set_outcome(&mut self, _error: Option<&LockError>) {}
}
