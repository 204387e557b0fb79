//! What the backend's tasks share. It keeps no client alive.

use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::sync::{Arc, Weak};

use redis::ConnectionInfo;
use tokio::runtime::Handle;

use super::RedisBackend;
use super::config::{Address, RedisConfig, ReplicaAck, Settings, Topology};
use super::node::Node;
use super::primary::LoggedRelease;
use super::redirect::PendingCommand;
use super::server_info::ServerInfo;
use crate::backend::Sink;
use crate::protocol::{
    ClientId, CommandError, Envelope, FailureKind, Invalidation, IoRuntime, Operation, Reply, ReplyTo,
    TrafficClass,
};
use crate::runtime::lock_ignoring_poison;
use crate::telemetry::emit_event;
use crate::time::Timestamp;

pub(super) struct BackendContext {
    pub(super) config: RedisConfig,
    pub(super) settings: Settings,
    pub(super) client_id: Arc<ClientId>,
    pub(super) background: &'static Handle,
    pub(super) sink: Weak<dyn Sink>,
    pub(super) backend: Weak<RedisBackend>,
    pub(super) has_warned_of_eviction: AtomicBool,
    /// Whether a command was sent since the last periodic topology refresh.
    pub(super) has_activity: AtomicBool,
}

impl BackendContext {
    pub(super) fn is_cluster(&self) -> bool {
        self.config.topology == Topology::Cluster
    }

    /// Where a failover is to be expected, `Auto` cannot do without knowing the replicas.
    pub(super) fn requires_info(&self) -> bool {
        self.config.topology != Topology::Standalone && self.settings.replica_ack == ReplicaAck::Auto
    }

    /// Returns `None` once the client has been dropped.
    pub(super) fn get_backend(&self) -> Option<Arc<RedisBackend>> {
        self.backend.upgrade()
    }

    pub(super) fn get_node(&self, address: Address) -> Option<Arc<Node>> {
        Some(lock_ignoring_poison(&self.get_backend()?.slot_map).get_or_add_node(address))
    }

    pub(super) fn request_topology_refresh(&self) {
        if let Some(backend) = self.get_backend() {
            backend.request_topology_refresh();
        }
    }

    pub(super) fn record_activity(&self) {
        // The load keeps the cache line shared between threads.
        if !self.has_activity.load(Relaxed) {
            self.has_activity.store(true, Relaxed);
        }
    }

    pub(super) fn take_activity(&self) -> bool {
        self.has_activity.swap(false, Relaxed)
    }

    /// Empties `replies`.
    pub(super) fn deliver(&self, replies: &mut Vec<(Envelope, Reply)>) {
        if !replies.is_empty()
            && let Some(sink) = self.sink.upgrade()
        {
            sink.handle_replies(replies);
        }
        replies.clear();
    }

    /// Empties `written`.
    pub(super) fn report_writes(&self, written: &mut Vec<ReplyTo>) {
        if let Some(sink) = self.sink.upgrade() {
            sink.handle_writes(written);
        }
        written.clear();
    }

    pub(super) fn fail_commands(
        &self,
        commands: impl IntoIterator<Item = PendingCommand>,
        error: &CommandError,
    ) {
        self.deliver(
            &mut commands.into_iter().map(|command| command.finish(Reply::Failed(error.clone()))).collect(),
        );
    }

    /// Removes the acquires whose requests have given up, so that none executes after its rollback.
    pub(super) fn fail_abandoned_acquires(&self, commands: &mut Vec<PendingCommand>) {
        let Some(sink) = self.sink.upgrade() else { return };
        let is_abandoned = |PendingCommand { envelope, .. }: &mut PendingCommand| {
            matches!(envelope.command.operation, Operation::Acquire { .. })
                && sink.is_abandoned(&envelope.reply_to)
        };
        let abandoned: Vec<_> = commands.extract_if(.., is_abandoned).collect();
        if !abandoned.is_empty() {
            let error =
                CommandError::new(FailureKind::NotExecuted, "the acquire was abandoned before it was sent");
            self.fail_commands(abandoned, &error);
        }
    }

    pub(super) fn has_holds(&self) -> bool {
        self.sink.upgrade().is_some_and(Sink::has_holds)
    }

    pub(super) fn invalidate(&self, invalidation: Invalidation) {
        if let Some(sink) = self.sink.upgrade() {
            sink.handle_invalidation(invalidation);
        }
    }

    /// Sends each release once more. Its owner is unique, so it cannot touch a later hold.
    pub(super) fn repeat_releases(&self, releases: Vec<LoggedRelease>) {
        let Some(backend) = self.get_backend() else { return };
        let now = Timestamp::now();
        for LoggedRelease { key, command } in releases {
            backend.submit(
                Envelope {
                    key,
                    command,
                    reply_to: ReplyTo::Discard,
                    issued_at: now,
                    send_deadline: now + self.settings.command_timeout,
                    traffic_class: TrafficClass::NoReplicaWait,
                    io_runtime: IoRuntime::Background,
                    reports_write: false,
                },
                None,
            );
        }
    }

    pub(super) fn warn_of_eviction_policy(&self, server: &ConnectionInfo, info: &ServerInfo) {
        if let Some(policy) = info.get_eviction_policy()
            && !self.has_warned_of_eviction.swap(true, Relaxed)
        {
            let (server, policy) = (server.addr().to_string(), policy.to_owned());
            emit_event(move || {
                tracing::warn!(%server, policy, "Redis can evict held locks; set maxmemory-policy to noeviction");
            });
        }
    }
}
