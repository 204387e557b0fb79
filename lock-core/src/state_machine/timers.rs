//! The timers of requests, and the queue that orders all deadlines.

use std::collections::BTreeSet;

use super::lock_state::LockId;
use crate::protocol::RequestId;
use crate::time::Timestamp;

/// The timers of a request. If several are due, they fire in this order.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Timer {
    /// No renewal has succeeded in time.
    LeaseExpiry,
    /// A guard has reached `max_hold`.
    MaxHold,
    /// The caller has not claimed its grant.
    ClaimTimeout,
    /// An acquire has no reply.
    AcquireTimeout,
    /// The caller's executor should have made progress by now.
    Stall,
    /// The backoff after a failed acquire has ended.
    AcquireRetry,
    /// A waiter retries without a notification.
    Poll,
    /// A renewal is due, or the one in flight has no reply.
    Renewal,
    /// A `Verify` is due, or the one in flight has no reply.
    Verify,
    /// A hold has become long enough for a record.
    LongHold,
    /// A release has no reply.
    ReleaseTimeout,
    /// The backoff after a failed release has ended.
    ReleaseRetry,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum TimerOwner {
    Request(RequestId),
    /// Fires when an idle lock no longer needs its state.
    Lock(LockId),
}

/// An owner's one entry in the [`TimerQueue`]. It may fire early, because it is never moved to a
/// later time: most deadlines are replaced long before they are due.
#[derive(Debug)]
pub(super) struct LazyTimer {
    /// `Timestamp::MAX` if it is not armed.
    armed_deadline: Timestamp,
}

impl LazyTimer {
    pub(super) const DISARMED: Self = Self { armed_deadline: Timestamp::MAX };

    /// Records that [`TimerQueue::pop_due`] has returned this timer's owner.
    pub(super) fn mark_fired(&mut self) {
        *self = Self::DISARMED;
    }

    pub(super) fn get_armed_deadline(&self) -> Timestamp {
        self.armed_deadline
    }
}

#[derive(Default)]
pub(super) struct TimerQueue(BTreeSet<(Timestamp, TimerOwner)>);

impl TimerQueue {
    /// Makes `timer` fire no later than `deadline`.
    pub(super) fn arm(&mut self, timer: &mut LazyTimer, owner: TimerOwner, deadline: Timestamp) {
        if deadline < timer.armed_deadline {
            self.disarm(timer, owner);
            timer.armed_deadline = deadline;
            self.0.insert((deadline, owner));
        }
    }

    pub(super) fn disarm(&mut self, timer: &mut LazyTimer, owner: TimerOwner) {
        if timer.armed_deadline != Timestamp::MAX {
            self.0.remove(&(timer.armed_deadline, owner));
            *timer = LazyTimer::DISARMED;
        }
    }

    pub(super) fn get_next_deadline(&self) -> Option<Timestamp> {
        self.0.first().map(|(deadline, _)| *deadline)
    }

    pub(super) fn pop_due(&mut self, now: Timestamp) -> Option<TimerOwner> {
        if self.get_next_deadline()? > now {
            return None;
        }
        self.0.pop_first().map(|(_, owner)| owner)
    }

    #[cfg(test)]
    pub(super) fn iter(&self) -> impl Iterator<Item = (Timestamp, TimerOwner)> {
        self.0.iter().copied()
    }
}
