//! Leader election: a plain fenced lock, and a record in which its holder publishes a value.

mod campaign;
mod leader_watch;

use std::fmt::{self, Display};
use std::sync::Arc;
use std::time::Duration;

use tokio::sync::watch;

pub use leader_watch::LeaderWatch;

use super::names::Names;
use super::{Client, Holder};
use crate::call::mark_if_nested;
use crate::error::LockError;
use crate::protocol::{CommandError, Key, LeaderStatus};
use crate::runtime::timeout_at;
use crate::time::Timestamp;

const MAX_VALUE_BYTES: usize = 64 * 1024;

/// One candidate in, or observer of, the election of a leader among processes. Clones are the same candidate.
///
/// ```
/// # #[tokio::main(flavor = "current_thread")]
/// # async fn main() -> Result<(), lock_core::LockError> {
/// # let client = lock_core::Client::memory();
/// let election = client.create_election("scheduler").value("10.0.0.7:8080");
/// let lead = async |token: u64| {
///     // One process runs this at a time. Send `token` with every write.
///     election.get_leader().await
/// };
/// let leader = election.run_as_leader(lead).await?.expect("nothing has called `resign`")?;
/// assert_eq!(leader.unwrap().value, "10.0.0.7:8080");
/// # Ok(())
/// # }
/// ```
#[derive(Clone)]
#[must_use = "an election does nothing until `run_as_leader` or another method is called"]
pub struct Election {
    client: Client,
    name: Names,
    lease: Duration,
    candidate: watch::Sender<CandidateState>,
}

/// What the clones of an [`Election`] share.
#[derive(Default)]
struct CandidateState {
    value: String,
    /// Counts the changes of `value`.
    revision: u64,
    /// The fencing token of the current term, from its grant to its end.
    term_token: Option<u64>,
    /// The latest revision that the store has confirmed in the current term.
    published_revision: Option<u64>,
    resignation_count: u64,
    /// For each running `run_as_leader`, the `resignation_count` at its start.
    campaigns: Vec<u64>,
}

/// The leader of an [`Election`], at the time that it was read.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Leader {
    /// What it has published, such as its address. Empty by default.
    pub value: String,
    /// Its fencing token, which is greater than that of any earlier leader.
    pub token: u64,
    /// Its owner id, host and process.
    pub holder: Holder,
}

impl From<LeaderStatus> for Leader {
    fn from(LeaderStatus { owner, announcement, .. }: LeaderStatus) -> Self {
        Self { value: announcement.value, token: announcement.token, holder: Holder::from_field(&owner, 1) }
    }
}

impl Client {
    /// An election whose leader holds the [`fenced`](crate::Request::fenced) lock `name`, so
    /// [`force_unlock`](Self::force_unlock) deposes it.
    pub fn create_election(&self, name: impl Display) -> Election {
        Election {
            client: self.clone(),
            name: Names::from_name(&name),
            lease: self.0.defaults.lease,
            candidate: watch::Sender::default(),
        }
    }
}

impl Election {
    /// How long a leader that died is not replaced. See [`Request::lease`](crate::Request::lease).
    pub fn lease(mut self, lease: Duration) -> Self {
        self.lease = lease;
        self
    }

    /// The value that this candidate publishes when it is elected, 64 KiB at most.
    pub fn value(self, value: impl Into<String>) -> Self {
        self.set_value(value.into());
        self
    }

    /// Replaces this candidate's [`value`](Self::value). If it is the leader, waits until Redis has the value
    /// and the observers are notified, and returns `true`. Otherwise its next term publishes the value.
    ///
    /// # Errors
    /// [`Invalid`](LockError::Invalid) for a value over 64 KiB. [`Unavailable`](LockError::Unavailable) after
    /// the command timeout, and then the leader keeps trying.
    ///
    /// # Cancel safety
    /// If the future has been polled, the value is published anyway.
    pub async fn publish_value(&self, value: impl Into<String>) -> Result<bool, LockError> {
        let (key, value) = (self.make_key()?, value.into());
        check_value(&value)?;
        let revision = Some(self.set_value(value));
        let mut candidate = self.candidate.subscribe();
        let published =
            candidate.wait_for(|state| state.term_token.is_none() || state.published_revision >= revision);
        let timeout = self.client.get_driver().get_command_timeout();
        match timeout_at(Timestamp::tokio_now() + timeout, published).await {
            Some(state) => Ok(state.is_ok_and(|state| state.term_token.is_some())),
            None => Err(convert_error(&key, CommandError::from_timeout(timeout))),
        }
    }

    /// Ends each running [`run_as_leader`](Self::run_as_leader) of this candidate, and waits until they have
    /// dropped their futures and released the lock. A later call campaigns as usual.
    ///
    /// # Cancel safety
    /// If the future has been polled, the resignation is not undone.
    pub async fn resign(&self) {
        let mut count = 0;
        self.candidate.send_modify(|state| {
            state.resignation_count += 1;
            count = state.resignation_count;
        });
        let mut candidate = self.candidate.subscribe();
        let _ = candidate.wait_for(|state| state.campaigns.iter().all(|start| *start >= count)).await;
    }

    /// Returns the current leader, in any process, or `None` if there is none.
    ///
    /// # Errors
    /// [`Unavailable`](LockError::Unavailable) after the command timeout.
    ///
    /// # Cancel safety
    /// Dropping the future has no effect.
    pub async fn get_leader(&self) -> Result<Option<Leader>, LockError> {
        let key = self.make_key()?;
        let status = self.client.get_driver().read_leader(&key).await;
        Ok(status.map_err(|error| convert_error(&key, error))?.map(Leader::from))
    }

    /// Returns an observer of the leader and its value. It need not be a candidate.
    pub fn watch_leader(&self) -> LeaderWatch {
        LeaderWatch::new(self.clone())
    }

    /// Returns the new revision.
    fn set_value(&self, value: String) -> u64 {
        let mut revision = 0;
        self.candidate.send_modify(|state| {
            state.value = value;
            state.revision += 1;
            revision = state.revision;
        });
        revision
    }

    fn make_key(&self) -> Result<Arc<Key>, LockError> {
        Ok(self.name.clone().take_keys(&self.client)?[0].clone())
    }
}

fn check_value(value: &str) -> Result<(), LockError> {
    if value.len() > MAX_VALUE_BYTES {
        let length = value.len();
        return Err(LockError::invalid(format!(
            "an election's value has {length} bytes; the limit is 64 KiB"
        )));
    }
    Ok(())
}

fn convert_error(key: &Key, error: CommandError) -> LockError {
    mark_if_nested(error.into_error(Some(key.get_name())))
}

impl fmt::Debug for Election {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Election")
            .field("name", &self.name)
            .field("lease", &self.lease)
            .finish_non_exhaustive()
    }
}
