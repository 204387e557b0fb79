//! The server: the in-memory store, with pub/sub, key tracking and failover.

use std::collections::BTreeSet;
use std::sync::Arc;

use super::network::{Connection, Network};
use super::process::ProcessInput;
use super::scenario::Fault;
use super::scheduler::{ProcessIndex, Task};
use crate::backend::memory::store::{Outcome, Store};
use crate::protocol::{
    ClientId, Command, Envelope, FailureKind, Invalidation, Key, LockKind, Operation, Owner, Reply,
    SubscriberCount, SubscriptionId, SubscriptionState, TrafficClass,
};
use crate::time::Timestamp;

const WATCH_CONNECTION: Connection = Connection::Commands(TrafficClass::Renewal);

#[derive(Debug)]
pub(super) enum ServerInput {
    Execute(Envelope),
    ExecuteWithoutReply(Envelope),
    Subscribe(SubscriptionId, String),
    Unsubscribe(SubscriptionId),
}

#[derive(Default)]
pub(super) struct Server {
    pub(super) store: Store,
    /// By process.
    pub(super) client_ids: Vec<Arc<ClientId>>,
    /// The time of the latest failover that may have lost acknowledged writes.
    pub(super) data_lost_at: Option<Timestamp>,
    subscriptions: Vec<Subscription>,
    /// The keys whose next change is reported, and to whom.
    tracked_keys: BTreeSet<(Arc<str>, ProcessIndex)>,
    failover: Option<Failover>,
}

struct Subscription {
    process: ProcessIndex,
    id: SubscriptionId,
    channel: String,
}

/// Replication has stopped, and the replica is about to be promoted.
struct Failover {
    replica: Store,
    /// Whether grants and renewals succeed although the replica lacks them.
    is_lossy: bool,
    /// The backend repeats these on the new primary.
    unreplicated_releases: Vec<(ProcessIndex, Envelope)>,
}

impl Server {
    pub(super) fn handle_input(&mut self, network: &mut Network, process: ProcessIndex, input: ServerInput) {
        match input {
            ServerInput::Execute(envelope) => match self.execute_envelope(network, process, &envelope) {
                Ok(reply) => network.send_reply(process, envelope, reply),
                Err(failure_kind) => network.fail_command(process, envelope, failure_kind),
            },
            ServerInput::ExecuteWithoutReply(envelope) => {
                _ = self.execute_envelope(network, process, &envelope)
            }
            ServerInput::Subscribe(id, channel) => {
                let state = if network.is_partitioned(process) {
                    SubscriptionState::Closed
                } else if network.scenario.has_fault(Fault::DeniedChannels) {
                    SubscriptionState::Denied
                } else {
                    self.subscriptions.push(Subscription { process, id, channel });
                    SubscriptionState::Active
                };
                send_to_process(
                    network,
                    process,
                    Connection::PubSub,
                    ProcessInput::SubscriptionChanged(id, state),
                );
            }
            ServerInput::Unsubscribe(id) => {
                self.subscriptions
                    .retain(|subscription| (subscription.process, subscription.id) != (process, id));
            }
        }
    }

    fn execute_envelope(
        &mut self,
        network: &mut Network,
        process: ProcessIndex,
        envelope: &Envelope,
    ) -> Result<Reply, FailureKind> {
        let operation = envelope.command.operation;
        if let (Operation::Acquire { lease, .. }, Some(data_lost_at)) = (operation, self.data_lost_at)
            && network.scheduler.now < data_lost_at + lease
        {
            return Err(FailureKind::NotExecuted);
        }
        let reply = self.execute_command(network, process, &envelope.key, &envelope.command);
        if operation == Operation::Verify {
            self.tracked_keys.insert((envelope.key.get_redis_key().into(), process));
        }
        if let Some(failover) = &mut self.failover {
            if matches!(operation, Operation::Release { .. }) {
                failover.unreplicated_releases.push((process, envelope.clone()));
            }
            // WAIT reports that the replica lacks the write.
            if !failover.is_lossy
                && matches!(
                    operation,
                    Operation::Acquire { .. }
                        | Operation::Renew { .. }
                        | Operation::Downgrade { .. }
                        | Operation::Complete { .. }
                )
                && matches!(reply, Reply::Ok | Reply::Fenced(_) | Reply::Released(_))
            {
                return Err(FailureKind::Indeterminate);
            }
        }
        Ok(reply)
    }

    fn execute_command(
        &mut self,
        network: &mut Network,
        process: ProcessIndex,
        key: &Key,
        command: &Command,
    ) -> Reply {
        let count_subscribers = |channel: &str| list_subscribers(&self.subscriptions, channel).len() as u32;
        let Outcome { reply, messages, modified_keys } = self.store.execute(
            network.scenario.get_store_time(network.scheduler.now),
            key,
            &self.client_ids[process],
            command,
            &count_subscribers,
        );
        for (key, process) in self.tracked_keys.extract_if(.., |(key, _)| modified_keys.contains(key)) {
            let input = ProcessInput::Invalidation(Invalidation::Key(key.to_string()));
            send_to_process(network, process, WATCH_CONNECTION, input);
        }
        let has_published = messages.iter().any(|message| !message.payload.contains(' '));
        for message in messages {
            for process in list_subscribers(&self.subscriptions, &message.channel) {
                send_to_process(network, process, Connection::PubSub, ProcessInput::Message(message.clone()));
            }
        }
        match (command.operation, reply) {
            (Operation::Release { .. } | Operation::Retain { .. }, Reply::Ok | Reply::Released(_))
                if network.scenario.has_fault(Fault::DeniedChannels) && has_published =>
            {
                Reply::Released(SubscriberCount::Unknown)
            }
            (_, Reply::Busy(_)) if network.scenario.is_in_memory => Reply::Busy(None),
            (_, reply) => reply,
        }
    }

    /// Closes the subscriptions of `process`, and stops tracking keys for it.
    pub(super) fn disconnect_process(&mut self, network: &mut Network, process: ProcessIndex) {
        for subscription in self.subscriptions.extract_if(.., |subscription| subscription.process == process)
        {
            let input = ProcessInput::SubscriptionChanged(subscription.id, SubscriptionState::Closed);
            send_to_process(network, process, Connection::PubSub, input);
        }
        self.tracked_keys.retain(|(_, tracking_process)| *tracking_process != process);
        send_to_process(network, process, WATCH_CONNECTION, ProcessInput::Invalidation(Invalidation::All));
    }

    /// Returns `false` if a failover is in progress already.
    pub(super) fn start_failover(&mut self, replica: Store, is_lossy: bool) -> bool {
        let is_new = self.failover.is_none();
        self.failover.get_or_insert(Failover { replica, is_lossy, unreplicated_releases: Vec::new() });
        is_new
    }

    pub(super) fn finish_failover(&mut self, network: &mut Network) {
        let failover = self.failover.take().expect("no failover is in progress");
        self.store = failover.replica;
        if failover.is_lossy {
            self.data_lost_at = Some(network.scheduler.now);
        }
        for process in 0..self.client_ids.len() {
            self.disconnect_process(network, process);
        }
        for (process, envelope) in failover.unreplicated_releases {
            self.execute_command(network, process, &envelope.key, &envelope.command);
        }
    }

    /// Releases every hold on `key`, as `Client::force_unlock` does. Returns the owners.
    pub(super) fn force_unlock(&mut self, network: &mut Network, key: &Key) -> Vec<String> {
        let inspect = Command {
            operation: Operation::Inspect,
            kind: LockKind::Plain,
            owner: Owner::Local(0),
            payload: None,
        };
        let Reply::Status(status) = self.execute_command(network, 0, key, &inspect) else {
            return Vec::new();
        };
        // The release of a fair lock wakes the waiters of both kinds.
        let kind = if status.kind == LockKind::Plain { LockKind::Fair } else { status.kind };
        let mut owners = Vec::new();
        for (field, _) in status.holders {
            let owner = String::from_utf8_lossy(&field).trim_end_matches(":write").to_owned();
            let operation = Operation::RELEASE;
            let release =
                Command { operation, kind, owner: Owner::Raw(owner.as_bytes().into()), payload: None };
            self.execute_command(network, 0, key, &release);
            owners.push(owner);
        }
        owners
    }
}

fn list_subscribers(subscriptions: &[Subscription], channel: &str) -> BTreeSet<ProcessIndex> {
    let matching = subscriptions.iter().filter(|subscription| subscription.channel == channel);
    matching.map(|subscription| subscription.process).collect()
}

fn send_to_process(
    network: &mut Network,
    process: ProcessIndex,
    connection: Connection,
    input: ProcessInput,
) {
    network.send_in_order(process, connection, Task::Process(process, input));
}
