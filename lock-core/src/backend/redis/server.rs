//! One primary's address: its handshake, and the state that its connections share.

use std::fmt::Display;
use std::pin::pin;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::sync::{Arc, Mutex};

use redis::{AsyncConnectionConfig, Cmd, ConnectionInfo, RedisError, Value, from_redis_value};
use tokio::sync::Notify;

use super::capabilities::{Capabilities, probe_capabilities};
use super::config::Topology;
use super::connection::{RawConnection, SendCommand, open_connection, with_timeout};
use super::context::BackendContext;
use super::errors::is_unsupported_command;
use super::primary::{Confirmation, START_DELAY};
use super::server_info::ServerInfo;
use super::server_state::{Epoch, ServerState, StaleConnection};
use super::socket::Socket;
use super::transport::{SendPipeline, Transport};
use super::url;
use crate::backend::report::Severity;
use crate::protocol::{CommandError, FailureKind};
use crate::runtime::lock_ignoring_poison;
use crate::telemetry::emit_event;
use crate::time::Timestamp;

/// A connection that has passed the handshake.
#[derive(Clone)]
pub(super) struct Connection<C = RawConnection> {
    pub(super) inner: C,
    pub(super) epoch: Epoch,
}

impl<C: Into<Transport>> Connection<C> {
    pub(super) fn into_transport(self) -> (Transport, Epoch) {
        (self.inner.into(), self.epoch)
    }
}

pub(super) struct Server {
    pub(super) context: Arc<BackendContext>,
    pub(super) info: ConnectionInfo,
    /// The monitor's connection, or why there is none.
    monitor_connection: Mutex<Result<Connection, CommandError>>,
    /// Makes the monitor poll before its interval has passed.
    pub(super) monitor_wakeup: Notify,
    /// Makes the prober ask for a confirmation, if the primary needs one.
    pub(super) prober_wakeup: Notify,
    state: Mutex<ServerState>,
    /// Signals a new epoch, and the end of the start delay.
    state_changed: Notify,
    /// Mirrors `state`, so that routing a command takes no further mutex.
    waits_for_replicas: AtomicBool,
}

impl Server {
    pub(super) fn new(context: &Arc<BackendContext>, info: ConnectionInfo) -> Arc<Self> {
        let not_connected = format!("{} is not connected yet", info.addr());
        Arc::new(Self {
            context: context.clone(),
            info,
            monitor_connection: Mutex::new(Err(CommandError::new(FailureKind::NotExecuted, not_connected))),
            monitor_wakeup: Notify::new(),
            prober_wakeup: Notify::new(),
            state: Mutex::new(ServerState::new()),
            state_changed: Notify::new(),
            waits_for_replicas: AtomicBool::new(false),
        })
    }

    pub(super) fn get_monitor_connection(&self) -> Result<Connection, CommandError> {
        lock_ignoring_poison(&self.monitor_connection).clone()
    }

    pub(super) fn set_monitor_connection(&self, connection: Result<Connection, CommandError>) {
        *lock_ignoring_poison(&self.monitor_connection) = connection;
    }

    pub(super) fn waits_for_replicas(&self) -> bool {
        self.waits_for_replicas.load(Relaxed)
    }

    /// Runs `update` under the state's mutex, and then wakes the tasks that its changes concern.
    pub(super) fn update_state<T>(&self, update: impl FnOnce(&mut ServerState) -> T) -> T {
        let is_started = |state: &mut ServerState| {
            state.get_current_primary().is_some_and(|primary| primary.get_start_deadline().is_some())
        };
        let mut state = lock_ignoring_poison(&self.state);
        let previous = (state.get_epoch(), is_started(&mut state));
        let output = update(&mut state);
        let has_changed = previous != (state.get_epoch(), is_started(&mut state));
        let ack_count = state.get_current_primary().map_or(0, |primary| primary.get_required_ack_count());
        self.waits_for_replicas.store(ack_count > 0, Relaxed);
        drop(state);

        if has_changed {
            self.state_changed.notify_waiters();
            self.monitor_wakeup.notify_one();
        }
        output
    }

    pub(super) fn get_capabilities(&self) -> Capabilities {
        lock_ignoring_poison(&self.state).capabilities
    }

    /// Like [`update_state`](Self::update_state), and logs each limitation that `update` adds.
    pub(super) fn update_capabilities<T>(&self, update: impl FnOnce(&mut ServerState) -> T) -> T {
        let (previous, output, current) =
            self.update_state(|state| (state.list_findings(), update(state), state.list_findings()));
        for finding in current.into_iter().filter(|finding| !previous.contains(finding)) {
            let server = self.info.addr().to_string();
            emit_event(move || match finding.severity {
                Severity::Error => tracing::warn!(%server, remedy = finding.remedy, "{}", finding.message),
                Severity::Warning => tracing::info!(%server, remedy = finding.remedy, "{}", finding.message),
                Severity::Ok => {}
            });
        }
        output
    }

    pub(super) fn get_epoch(&self) -> Epoch {
        lock_ignoring_poison(&self.state).get_epoch()
    }

    pub(super) async fn wait_until_epoch_ends(&self, epoch: Epoch) {
        self.wait_for_state(|state| (state.get_epoch() != epoch).then_some(())).await;
    }

    /// Waits out the start delay of a new instance, so that a first call with a short `wait` succeeds.
    pub(super) async fn wait_until_started(&self) {
        let started = async {
            let deadline =
                self.wait_for_state(|state| state.get_current_primary()?.get_start_deadline()).await;
            tokio::time::sleep(deadline - Timestamp::now()).await;
        };
        // After the timeout, calls report why the server grants nothing.
        let _ = tokio::time::timeout(START_DELAY + self.context.settings.command_timeout, started).await;
    }

    async fn wait_for_state<T>(&self, get_value: impl Fn(&mut ServerState) -> Option<T>) -> T {
        loop {
            let changed = pin!(self.state_changed.notified());
            let value = get_value(&mut lock_ignoring_poison(&self.state));
            match value {
                Some(value) => return value,
                None => changed.await,
            }
        }
    }

    pub(super) async fn connect(&self) -> Result<Connection, CommandError> {
        self.connect_with(&self.info, AsyncConnectionConfig::new()).await
    }

    pub(super) async fn connect_with(
        &self,
        info: &ConnectionInfo,
        config: AsyncConnectionConfig,
    ) -> Result<Connection, CommandError> {
        self.run_handshake(open_connection(&self.context.config, info, config)).await
    }

    pub(super) async fn connect_socket(&self) -> Result<Connection<Socket>, CommandError> {
        self.run_handshake(Socket::open(&self.context.config, &self.info)).await
    }

    /// Awaits `open`, checks that the server is a primary of the URL's topology, and identifies the instance.
    /// It also probes the instance, unless that has been done in this epoch.
    async fn run_handshake<C: SendCommand + SendPipeline>(
        &self,
        open: impl Future<Output = Result<C, CommandError>>,
    ) -> Result<Connection<C>, CommandError> {
        let settings = &self.context.settings;
        let (epoch, requested_at) = (self.get_epoch(), Timestamp::now());
        let handshake = async {
            let mut inner = open.await?;
            let server_info = self.query_info(&mut inner).await?;
            let instance =
                server_info.as_ref().map(|info| info.get_text("run_id").unwrap_or_default().into());
            let known_capabilities = lock_ignoring_poison(&self.state).find_capabilities(&instance);
            let capabilities = match known_capabilities {
                Some(capabilities) => capabilities,
                None => probe_capabilities(self, &mut inner, server_info.as_ref()).await?,
            };
            Ok((inner, server_info, instance, capabilities))
        };
        let (inner, server_info, instance, capabilities) =
            with_timeout(settings.command_timeout, &self.info, handshake).await?;

        let server_info = server_info.filter(|_| capabilities.has_info()).unwrap_or_default();
        let observed = self.update_capabilities(|state| {
            let opened_in = epoch;
            let epoch = state.observe_handshake(settings, opened_in, Timestamp::now(), &server_info)?;
            state.observe_probe(instance, opened_in, capabilities);
            // Outside Sentinel and Cluster, the primary is whatever the URL's name leads to.
            if self.context.config.topology == Topology::Standalone {
                let confirmation = Confirmation { requested_at, is_conclusive: true };
                state.get_primary(epoch)?.set_confirmation(Some(confirmation));
            }
            Ok(epoch)
        });
        let epoch =
            observed.map_err(|stale: StaleConnection| self.make_error(FailureKind::NotExecuted, stale))?;
        Ok(Connection { inner, epoch })
    }

    /// Returns `None` if the server refuses `INFO` and the client can do without it.
    async fn query_info(
        &self,
        connection: &mut impl SendCommand,
    ) -> Result<Option<ServerInfo>, CommandError> {
        let reply = connection.send_command(&redis::cmd("INFO")).await;
        let is_refused = matches!(&reply, Ok(Value::ServerError(error))
            if matches!(error.code(), "NOPERM" | "ERR") || is_unsupported_command(error));
        let info = match reply
            .and_then(Value::extract_error)
            .and_then(|value| Ok(from_redis_value::<String>(value)?))
        {
            Ok(text) => ServerInfo::from(text.as_str()),
            Err(error) if is_refused && !self.context.requires_info() => {
                // A proxy whose server is down also answers `ERR`, and so does a server at `maxclients`.
                let is_serving = match connection.send_command(&redis::cmd("PING")).await {
                    Ok(Value::ServerError(error)) => {
                        error.code() == "NOPERM" || is_unsupported_command(&error)
                    }
                    reply => reply.is_ok(),
                };
                return if is_serving {
                    Ok(None)
                } else {
                    Err(self.wrap_error(FailureKind::NotExecuted, error))
                };
            }
            Err(error) => return Err(self.wrap_error(FailureKind::NotExecuted, error)),
        };
        check_mode(&self.info, &info, if self.context.is_cluster() { "cluster" } else { "standalone" })?;
        if info.is_replica() {
            return Err(self.make_error(FailureKind::NotExecuted, StaleConnection::Replica));
        }
        if info.get_text("loading") == Some("1") {
            // The server counts this refusal in `errorstat_LOADING`. That tells clients which connect
            // later that the uptime includes a load, during which no holder could verify its lock.
            let _ = connection.send_command(&redis::cmd("PING")).await;
            return Err(self.make_error(FailureKind::NotExecuted, "is LOADING its data"));
        }
        self.context.warn_of_eviction_policy(&self.info, &info);
        Ok(Some(info))
    }

    /// Sends a command that writes no lock. An error reply is returned as a value.
    pub(super) async fn send_command(
        &self,
        connection: &mut Connection,
        command: &Cmd,
    ) -> Result<Value, CommandError> {
        let exchange = async {
            let reply = connection.inner.send_command(command).await;
            reply.map_err(|error| self.wrap_error(FailureKind::NotExecuted, error))
        };
        with_timeout(self.context.settings.command_timeout, &self.info, exchange).await
    }

    pub(super) fn wrap_error(&self, kind: FailureKind, error: RedisError) -> CommandError {
        CommandError::from_redis(kind, self.info.addr(), error)
    }

    /// `problem` is a predicate, such as "is LOADING its data".
    pub(super) fn make_error(&self, kind: FailureKind, problem: impl Display) -> CommandError {
        CommandError::new(kind, format!("{} {problem}", self.info.addr()))
    }
}

pub(super) fn check_mode(
    server: &ConnectionInfo,
    info: &ServerInfo,
    expected_mode: &str,
) -> Result<(), CommandError> {
    match info.get_mode() {
        Some(mode) if mode != expected_mode => Err(CommandError::new(
            FailureKind::Misconfigured,
            format!("{} runs in {mode} mode; write {}", server.addr(), url::get_url_example(mode)),
        )),
        _ => Ok(()),
    }
}
