//! What a client knows about one address: which instance answers there, and what that inherits.

use super::capabilities::Capabilities;
use super::config::Settings;
use super::primary::{History, LoggedRelease, Primary};
use super::server_info::{ReplicationInfo, ServerInfo};
use crate::backend::report::Finding;
use crate::time::Timestamp;

/// Numbers the periods in which an address leads to one primary. A connection serves in one epoch only.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(super) struct Epoch(u64);

/// Why a connection's replies no longer count. The text follows the server's address.
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
pub(super) enum StaleConnection {
    #[error("is a read-only replica (READONLY); locks need the primary")]
    Replica,
    #[error("has been replaced as the primary, or has closed this client's connections")]
    Replaced,
}

/// What the former owners of a server's slots pass on.
#[derive(Default)]
pub(super) struct Inheritance {
    pub(super) histories: Vec<History>,
    /// To be repeated on the successor.
    pub(super) releases: Vec<LoggedRelease>,
}

/// Which process a handshake has reached: its `run_id`, or `None` if it refuses `INFO`.
pub(super) type InstanceId = Option<String>;

pub(super) struct ServerState {
    epoch: Epoch,
    pub(super) capabilities: Capabilities,
    /// The process that `capabilities` describes, and when. It is `None` before the first handshake.
    probed_instance: Option<(InstanceId, Epoch)>,
    /// `None` before the first handshake, and after retirement.
    primary: Option<Primary>,
    is_retired: bool,
    inheritance: Inheritance,
    listed_replica_count: usize,
    /// The lowest cluster slot that the server owns.
    first_slot: Option<u16>,
    /// The end of the longest lease that the server has granted or renewed for this client.
    holds_until: Timestamp,
    /// When the monitor should have completed its next poll.
    poll_deadline: Timestamp,
    /// When the server should next have replied to the monitor or refused its connection.
    silence_deadline: Timestamp,
}

impl ServerState {
    pub(super) fn new() -> Self {
        Self {
            epoch: Epoch::default(),
            capabilities: Capabilities::UNPROBED,
            probed_instance: None,
            primary: None,
            is_retired: false,
            inheritance: Inheritance::default(),
            listed_replica_count: 0,
            first_slot: None,
            holds_until: Timestamp::MIN,
            poll_deadline: Timestamp::MAX,
            silence_deadline: Timestamp::MAX,
        }
    }

    pub(super) fn get_epoch(&self) -> Epoch {
        self.epoch
    }

    /// Returns `None` unless `instance` has been probed in this epoch. The route to it may change between two.
    pub(super) fn find_capabilities(&self, instance: &InstanceId) -> Option<Capabilities> {
        let (probed_instance, epoch) = self.probed_instance.as_ref()?;
        (probed_instance == instance && *epoch == self.epoch).then_some(self.capabilities)
    }

    /// Takes in the capabilities of a connection that was opened in `epoch`, unless `instance` has current
    /// ones, to which replies may have added.
    pub(super) fn observe_probe(&mut self, instance: InstanceId, epoch: Epoch, probed: Capabilities) {
        if self.find_capabilities(&instance).is_none() {
            // Only the connections that use these find out about them.
            let Capabilities { has_resp3, has_tracking, .. } = self.capabilities;
            self.capabilities = Capabilities { has_resp3, has_tracking, ..probed };
            self.probed_instance = Some((instance, epoch));
        }
        if let Some(primary) = &mut self.primary {
            primary.set_wait_support(self.capabilities.has_wait);
        }
    }

    /// Describes the capabilities of the probed process, if there is one.
    pub(super) fn list_findings(&self) -> Vec<Finding> {
        let has_replicas = self.primary.as_ref().is_some_and(Primary::is_replicated);
        self.probed_instance.iter().flat_map(|_| self.capabilities.list_findings(has_replicas)).collect()
    }

    pub(super) fn get_first_slot(&self) -> Option<u16> {
        self.first_slot
    }

    pub(super) fn may_have_holds(&self, now: Timestamp) -> bool {
        now < self.holds_until
    }

    pub(super) fn record_hold(&mut self, until: Timestamp) {
        self.holds_until = self.holds_until.max(until);
    }

    pub(super) fn set_poll_deadline(&mut self, deadline: Timestamp) {
        self.poll_deadline = deadline;
        self.silence_deadline = deadline;
    }

    /// A prompt failure shows that the server is down, not partitioned. After a late one, only a poll does.
    pub(super) fn record_monitor_failure(&mut self, now: Timestamp, next_deadline: Timestamp) {
        if now <= self.silence_deadline {
            self.silence_deadline = next_deadline;
        }
    }

    pub(super) fn is_poll_overdue(&self, now: Timestamp) -> bool {
        now > self.poll_deadline
    }

    pub(super) fn get_current_primary(&mut self) -> Option<&mut Primary> {
        self.primary.as_mut()
    }

    /// Returns the primary, if a connection of `epoch` still leads to it.
    pub(super) fn get_primary(&mut self, epoch: Epoch) -> Result<&mut Primary, StaleConnection> {
        self.primary.as_mut().filter(|_| epoch == self.epoch).ok_or(StaleConnection::Replaced)
    }

    /// Makes every connection of `epoch` stale.
    pub(super) fn end_epoch(&mut self, epoch: Epoch) {
        if epoch == self.epoch {
            self.epoch.0 += 1;
        }
    }

    /// Takes in the `INFO` of a connection that was opened in `epoch`, and returns the epoch that it serves in.
    pub(super) fn observe_handshake(
        &mut self,
        settings: &Settings,
        epoch: Epoch,
        now: Timestamp,
        info: &ServerInfo,
    ) -> Result<Epoch, StaleConnection> {
        if self.is_retired {
            return Err(StaleConnection::Replaced);
        }
        let replication = info.get_replication();
        match &mut self.primary {
            Some(primary) if primary.is_instance_of(info, replication.as_ref()) => return Ok(self.epoch),
            // A slow handshake may have reached the instance before the current one.
            Some(_) if epoch != self.epoch => return Err(StaleConnection::Replaced),
            Some(primary) => {
                // Behind a partition, it was confirmed to its clients for as long as the address led to it.
                if now > self.silence_deadline {
                    primary.record_unseen_writes();
                }
                self.depose_primary();
            }
            None => {}
        }
        self.primary = Some(Primary::new(now, settings, info, self.listed_replica_count));
        self.apply_histories();
        Ok(self.epoch)
    }

    /// Takes in an `INFO` that was sent at `sent_at` on a connection of `epoch`.
    pub(super) fn observe_info(
        &mut self,
        epoch: Epoch,
        (sent_at, now): (Timestamp, Timestamp),
        info: &ServerInfo,
    ) -> Result<Option<ReplicationInfo>, StaleConnection> {
        let primary = self.get_primary(epoch)?;
        let replication = info.get_replication();
        if info.is_replica() || !primary.is_source_of(info, replication.as_ref()) {
            self.end_epoch(epoch);
            return Err(if info.is_replica() { StaleConnection::Replica } else { StaleConnection::Replaced });
        }
        primary.observe_memory(now, info);
        if let Some(replication) = &replication {
            primary.observe_replication(sent_at, now, replication);
        }
        Ok(replication)
    }

    pub(super) fn assign_shard(&mut self, first_slot: u16, replica_count: usize) {
        let had_slots = self.first_slot.replace(first_slot).is_some();
        self.listed_replica_count = replica_count;
        if let Some(primary) = &mut self.primary {
            primary.set_listed_replica_count(replica_count);
            if !had_slots {
                primary.reset_marker();
            }
        }
    }

    /// From now on nothing counts on this server.
    pub(super) fn retire(&mut self) -> Inheritance {
        self.is_retired = true;
        self.depose_primary();
        std::mem::take(&mut self.inheritance)
    }

    pub(super) fn inherit(&mut self, inheritance: Inheritance) {
        self.inheritance.histories.extend(inheritance.histories);
        self.inheritance.releases.extend(inheritance.releases);
        self.apply_histories();
    }

    pub(super) fn take_inherited_releases(&mut self) -> Vec<LoggedRelease> {
        std::mem::take(&mut self.inheritance.releases)
    }

    fn depose_primary(&mut self) {
        self.end_epoch(self.epoch);
        if let Some(primary) = self.primary.take() {
            let (history, releases) = primary.into_history();
            self.inheritance.histories.push(history);
            self.inheritance.releases.extend(releases);
        }
    }

    fn apply_histories(&mut self) {
        if let Some(primary) = &mut self.primary {
            for history in self.inheritance.histories.drain(..) {
                primary.inherit_history(&history);
            }
        }
    }
}
