//! The task that writes a client's records, and looks for deadlocks and overdue waits. It exists only while
//! there are long calls.

use std::sync::{Arc, Weak};
use std::time::Duration;

use futures_util::future::join_all;

use super::Driver;
use crate::deadlock::{Detector, VictimPolicy};
use crate::runtime::sleep_until;
use crate::telemetry::emit_event;
use crate::time::Timestamp;

/// A cycle is resolved at most four rounds after its last wait has become long: one until that wait is
/// recorded, and up to three to confirm the cycle.
pub(super) const ROUND_INTERVAL: Duration = Duration::from_millis(400);

pub(super) fn spawn_task(driver: &Arc<Driver>) {
    if let Some(runtime) = driver.get_task_runtime() {
        runtime.spawn(run_rounds(Arc::downgrade(driver)));
    }
}

async fn run_rounds(driver: Weak<Driver>) {
    let mut detector = Detector::new(VictimPolicy::AbortableOnly);
    while let Some(driver) = driver.upgrade() {
        let next_round_at = Timestamp::tokio_now() + ROUND_INTERVAL;
        let round = driver.run_transaction(None, |transaction| {
            let state = &mut *transaction.state;
            let updates = state.long_calls.collect_updates(transaction.origin.now);
            state.is_recorder_running = !state.long_calls.is_empty();
            let warning = state.wait_monitor.check_waits(transaction.origin.now, &state.long_calls);
            state.is_recorder_running.then_some((updates, warning))
        });
        let Some((updates, warning)) = round else { return };
        if let Some(warning) = warning {
            emit_event(move || warning.log_warning());
        }
        join_all(updates.into_iter().map(|update| driver.write_records(update))).await;
        driver.resolve_stored_deadlocks(&mut detector).await;
        drop(driver);
        sleep_until(next_round_at).await;
    }
}
