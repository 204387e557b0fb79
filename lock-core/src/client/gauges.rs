//! Samples the gauges, so that a call pays nothing for them. They cover all Redis clients of the process.

use std::sync::Once;
use std::time::Duration;

use super::process::list_drivers;
use crate::runtime::get_background_runtime;
use crate::telemetry::{GaugeSample, emit_event};

const SAMPLE_INTERVAL: Duration = Duration::from_secs(1);

/// Starts the sampling task, unless it is running.
pub(super) fn start_sampling() {
    static STARTED: Once = Once::new();
    let Ok(background) = get_background_runtime() else { return };
    STARTED.call_once(|| {
        background.spawn(async {
            loop {
                tokio::time::sleep(SAMPLE_INTERVAL).await;
                let sample = take_sample();
                // A recorder is the user's code, and may block.
                emit_event(move || sample.record_gauges());
            }
        });
    });
}

fn take_sample() -> GaugeSample {
    let mut sample = GaugeSample::default();
    for driver in list_drivers() {
        let activity = driver.get_activity();
        sample.held_count += activity.held;
        sample.waiting_count += activity.waiting;
        if activity.held > 0 {
            sample.oldest_hold = sample.oldest_hold.max(driver.get_oldest_hold_duration());
        }
    }
    sample
}
