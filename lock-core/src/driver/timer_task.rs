//! The one task that sleeps until the state machine's next deadline. It exists only while there is one.

use std::sync::{Arc, Weak};

use super::Driver;
use crate::runtime::{lock_ignoring_poison, timeout_at};
use crate::time::{Clock, Timestamp};

/// After this many timers, other threads get the mutex and the timers' commands are sent.
const MAX_TIMERS_PER_TRANSACTION: usize = 1024;

#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum TimerTaskState {
    Stopped,
    /// It will read the next deadline before it sleeps.
    Scheduled,
    Sleeping {
        until: Timestamp,
    },
}

pub(super) enum TimerCommand {
    Spawn,
    Reschedule,
}

impl TimerTaskState {
    /// Returns what the task needs in order to meet `deadline`.
    pub(super) fn update_deadline(
        &mut self,
        deadline: Option<Timestamp>,
        clock: Clock,
    ) -> Option<TimerCommand> {
        let deadline = deadline.unwrap_or(Timestamp::MAX);
        let command = match *self {
            Self::Stopped if deadline != Timestamp::MAX => TimerCommand::Spawn,
            Self::Sleeping { until } if deadline < until => TimerCommand::Reschedule,
            // A paused clock would advance to a timer that is no longer needed.
            Self::Sleeping { until } if deadline > until && clock.is_pausable() => TimerCommand::Reschedule,
            _ => return None,
        };
        *self = Self::Scheduled;
        Some(command)
    }
}

pub(super) fn apply_command(driver: &Arc<Driver>, command: TimerCommand) {
    match command {
        TimerCommand::Spawn => spawn_task(driver),
        TimerCommand::Reschedule => driver.timer_changed.notify_one(),
    }
}

fn spawn_task(driver: &Arc<Driver>) {
    let mut task = TimerTask { driver: Arc::downgrade(driver), is_finished: false };
    let timer_changed = driver.timer_changed.clone();
    let clock = driver.clock;
    let Some(runtime) = driver.get_task_runtime() else { return };
    runtime.spawn(async move {
        while let Some(deadline) = task.fire_due_timers() {
            let delay = (deadline - clock.now()).min(clock.get_max_sleep());
            if delay.is_zero() {
                tokio::task::yield_now().await;
            } else {
                timeout_at(Timestamp::tokio_now() + delay, timer_changed.notified()).await;
            }
        }
    });
}

struct TimerTask {
    driver: Weak<Driver>,
    is_finished: bool,
}

impl TimerTask {
    /// Returns the next deadline, or `None` if the task must end.
    fn fire_due_timers(&mut self) -> Option<Timestamp> {
        let deadline = self.driver.upgrade().and_then(|driver| {
            driver.run_transaction(None, |transaction| {
                transaction.fire_due_timers(MAX_TIMERS_PER_TRANSACTION);
                let deadline = transaction.get_machine().get_next_deadline();
                let state =
                    deadline.map_or(TimerTaskState::Stopped, |until| TimerTaskState::Sleeping { until });
                transaction.set_timer_task_state(state);
                deadline
            })
        });
        self.is_finished = deadline.is_none();
        deadline
    }
}

/// On a pausable clock the task runs on a caller's runtime, which may shut down first. The remaining
/// waiters are then woken, and their next poll spawns another task.
impl Drop for TimerTask {
    fn drop(&mut self) {
        let Some(driver) = self.driver.upgrade().filter(|_| !self.is_finished) else { return };
        let mut state = lock_ignoring_poison(&driver.state);
        state.timer_task = TimerTaskState::Stopped;
        let wakers = state.callers.take_all_wakers();
        drop(state);
        for waker in wakers {
            waker.wake();
        }
    }
}
