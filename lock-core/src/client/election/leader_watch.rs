//! Observes an election: it reads the leader's record when it is notified, and when the lease would end.

use std::fmt;
use std::sync::Arc;
use std::time::Duration;

use super::{Election, Leader, convert_error};
use crate::driver::Observer;
use crate::error::{Cause, LockError};
use crate::protocol::{EXPIRY_MARGIN, Key, SubscriptionState, format_leader_channel};
use crate::runtime::timeout_at;
use crate::telemetry;
use crate::time::Timestamp;

/// The longest time between reads while no subscription is active, and the shortest between subscriptions.
const UNSUBSCRIBED_READ_INTERVAL: Duration = Duration::from_millis(250);
/// A hand-over takes less, and is not logged.
const WARNING_DELAY: Duration = Duration::from_secs(1);
const WARNING_INTERVAL: Duration = Duration::from_secs(30);

/// An observer of an election, from [`Election::watch_leader`]. It has no task of its own.
///
/// ```
/// # #[tokio::main(flavor = "current_thread")]
/// # async fn main() -> Result<(), lock_core::LockError> {
/// # let client = lock_core::Client::memory();
/// let mut leaders = client.create_election("scheduler").watch_leader();
/// while let Some(leader) = leaders.wait_for_change().await? {
///     println!("the leader is at {}", leader.value);
/// }
/// println!("there is no leader");
/// # Ok(())
/// # }
/// ```
#[must_use = "a watch does nothing until `wait_for_change` is called"]
pub struct LeaderWatch {
    election: Election,
    /// With the time of its subscription.
    observer: Option<(Observer, Timestamp)>,
    /// What `wait_for_change` has returned last, if it has returned.
    reported: Option<Option<Leader>>,
    /// When the lease of the reported leader ends, unless it has been renewed.
    lease_end: Timestamp,
    read_at: Timestamp,
    vacancy: Option<Vacancy>,
}

/// A period without a known leader.
struct Vacancy {
    started_at: Timestamp,
    warn_at: Timestamp,
}

impl LeaderWatch {
    pub(super) fn new(election: Election) -> Self {
        let (lease_end, read_at) = (Timestamp::MIN, Timestamp::MIN);
        Self { election, observer: None, reported: None, lease_end, read_at, vacancy: None }
    }

    /// Returns the current leader at the first call. Each later call waits until the leader or its value
    /// differs from the last result, so changes in quick succession can be merged.
    ///
    /// `None` means that there is no leader, or that Redis is unreachable and the last leader's lease may have
    /// ended. If that lasts for a second, a warning is logged while this future is being polled.
    ///
    /// # Errors
    /// [`Invalid`](LockError::Invalid), or [`Unavailable`](LockError::Unavailable) if Redis rejects the
    /// credentials or a command. An outage is not an error.
    ///
    /// # Cancel safety
    /// Dropping the future loses no change.
    pub async fn wait_for_change(&mut self) -> Result<Option<Leader>, LockError> {
        let key = self.election.make_key()?;
        loop {
            if let Some((observer, _)) = &mut self.observer
                && self.read_at != Timestamp::MIN
            {
                timeout_at(self.read_at, observer.events.changed()).await;
            }
            // If the future is dropped during the read, the next call must repeat it.
            self.read_at = Timestamp::MIN;
            let leader = self.read_leader(&key).await?;
            if self.reported.as_ref() != Some(&leader) {
                self.reported = Some(leader.clone());
                return Ok(leader);
            }
        }
    }

    /// Also schedules the next read.
    async fn read_leader(&mut self, key: &Arc<Key>) -> Result<Option<Leader>, LockError> {
        let is_subscribed = self.ensure_subscription(key);
        let result = self.election.client.get_driver().read_leader(key).await;
        let now = Timestamp::tokio_now();
        let (leader, failure) = match result {
            Ok(status) => {
                let time_left = status.as_ref().map_or(Some(Duration::ZERO), |status| status.time_left);
                self.lease_end = now + time_left.unwrap_or(self.election.lease) + EXPIRY_MARGIN;
                (status.map(Leader::from), None)
            }
            Err(error) if error.kind.is_transient() => {
                (self.reported.clone().flatten().filter(|_| now < self.lease_end), Some(error.cause))
            }
            Err(error) => return Err(convert_error(key, error)),
        };
        // A leader that dies publishes nothing.
        self.read_at = match leader {
            Some(_) => self.lease_end,
            None => self.report_vacancy(now, key, failure.as_ref()),
        };
        self.vacancy.take_if(|_| leader.is_some());
        if !is_subscribed || failure.is_some() {
            self.read_at = self.read_at.min(now + UNSUBSCRIBED_READ_INTERVAL);
        }
        Ok(leader)
    }

    /// Returns whether the subscription is active. Any later change of that is an event.
    fn ensure_subscription(&mut self, key: &Arc<Key>) -> bool {
        let now = Timestamp::tokio_now();
        self.observer.take_if(|(observer, subscribed_at)| {
            *observer.events.borrow() == SubscriptionState::Closed
                && now - *subscribed_at >= UNSUBSCRIBED_READ_INTERVAL
        });
        let driver = self.election.client.get_driver();
        let (observer, _) = self
            .observer
            .get_or_insert_with(|| (driver.observe_channel(key, format_leader_channel(key)), now));
        *observer.events.borrow_and_update() == SubscriptionState::Active
    }

    /// Logs a warning if one is due. Returns when the next one is.
    fn report_vacancy(&mut self, now: Timestamp, key: &Key, cause: Option<&Cause>) -> Timestamp {
        let vacancy = self.vacancy.get_or_insert(Vacancy { started_at: now, warn_at: now + WARNING_DELAY });
        if vacancy.warn_at <= now {
            vacancy.warn_at = now + WARNING_INTERVAL;
            telemetry::report_no_leader(key.get_name(), now - vacancy.started_at, cause);
        }
        vacancy.warn_at
    }
}

impl fmt::Debug for LeaderWatch {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("LeaderWatch").field("election", &self.election).finish_non_exhaustive()
    }
}
