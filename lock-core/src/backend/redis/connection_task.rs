//! One connection and the task that feeds it. Pending commands are sent together, with no timer.

use std::collections::VecDeque;
use std::future::poll_fn;
use std::pin::pin;
use std::sync::Arc;
use std::task::Context;
use std::time::Duration;

use redis::Cmd;
use tokio::sync::mpsc::{UnboundedReceiver, UnboundedSender, unbounded_channel};
use tokio::task::yield_now;
use tokio::time::sleep;

use super::batch::{Batch, BatchWriter, ReplyHandler};
use super::connection::{IDLE_THRESHOLD, get_max_probe_timeout};
use super::redirect::PendingCommand;
use super::safety_checks::SafetyChecks;
use super::server::Server;
use super::server_state::{Epoch, StaleConnection};
use super::socket::Socket;
use super::tracking::{OwnWrites, connect_with_tracking};
use super::transport::Transport;
use crate::protocol::{CommandError, FailureKind, Invalidation, ReplyTo, TrafficClass};
use crate::time::Timestamp;

/// Enough to keep the server busy while replies are handled.
const MAX_IN_FLIGHT_BATCHES: usize = 4;
const MAX_BATCH_SIZE: usize = 128;
/// Up to this many commands are sent as they arrive. Waiting to batch them would cost more than it saves.
const MAX_UNBATCHED_LOAD: usize = 4;
/// Up to this many commands share one batch. More are split in half, so that the server works on one
/// half while the callers of the other run.
const MAX_UNSPLIT_LOAD: usize = 8;
/// A `WAIT` costs the same whatever it covers, and blocks the batches behind it.
const MAX_REPLICATED_BATCH_SIZE: usize = 512;
const RECONNECT_DELAY: Duration = Duration::from_millis(10);
/// How long a task uses the monitor's connection before it tries again to open its own.
const FALLBACK_PERIOD: Duration = Duration::from_secs(1);
/// An idle connection has as long to reply as it took to open, and at least this long.
const MIN_PROBE_TIMEOUT: Duration = Duration::from_millis(100);

pub(super) struct ConnectionTask {
    server: Arc<Server>,
    traffic_class: TrafficClass,
    receiver: UnboundedReceiver<PendingCommand>,
    pending: Vec<PendingCommand>,
    in_flight: VecDeque<Batch>,
    /// Completed batches, whose buffers are reused.
    spare_batches: Vec<Batch>,
    /// The commands in flight whose write is still to be reported.
    unreported_writes: Vec<ReplyTo>,
    command_buffer: Cmd,
    reply_handler: ReplyHandler,
    /// How long the last connection attempt took.
    connect_duration: Duration,
}

impl ConnectionTask {
    pub(super) fn new(
        server: Arc<Server>,
        traffic_class: TrafficClass,
        first_command: PendingCommand,
    ) -> (UnboundedSender<PendingCommand>, Self) {
        let (sender, receiver) = unbounded_channel();
        (
            sender,
            Self {
                server,
                traffic_class,
                receiver,
                pending: vec![first_command],
                in_flight: VecDeque::new(),
                spare_batches: Vec::new(),
                unreported_writes: Vec::new(),
                command_buffer: Cmd::new(),
                reply_handler: ReplyHandler::default(),
                connect_duration: Duration::ZERO,
            },
        )
    }

    /// Runs until the node is dropped and every command has its reply.
    pub(super) async fn run(mut self) {
        while !self.pending.is_empty() || self.receiver.recv_many(&mut self.pending, 1).await > 0 {
            let started_at = Timestamp::now();
            let connected = tokio::select! {
                biased;
                connected = self.connect() => connected,
                // The attempt may be hanging on an instance that has been replaced.
                () = self.server.wait_until_epoch_ends(self.server.get_epoch()) => continue,
            };
            self.connect_duration = Timestamp::now() - started_at;
            let outcome = match connected {
                Ok(connection) => self.serve_own_connection(connection).await,
                Err(error) => self.serve_monitor_connection(error).await,
            };
            if let Err(error) = outcome {
                self.fail_in_flight(&error);
                self.server.context.request_topology_refresh();
            }
        }
    }

    async fn connect(&self) -> Result<(Transport, Epoch), CommandError> {
        let server = &self.server;
        Ok(if self.traffic_class == TrafficClass::Renewal {
            connect_with_tracking(server, OwnWrites::Ignored, &Arc::default()).await?.into_transport()
        } else if Socket::is_supported(&server.context.config, &server.info) {
            server.connect_socket().await?.into_transport()
        } else {
            server.connect().await?.into_transport()
        })
    }

    async fn serve_own_connection(&mut self, connection: (Transport, Epoch)) -> Result<(), CommandError> {
        let reconnect_at = Timestamp::now() + connection.0.get_max_age();
        let outcome = self.serve(connection, reconnect_at).await;
        if self.traffic_class == TrafficClass::Renewal {
            // Tracking ends with the connection.
            self.server.context.invalidate(Invalidation::All);
        }
        outcome
    }

    /// A server at `maxclients`, which refuses a new connection with `error`, must not cost a held lock.
    async fn serve_monitor_connection(&mut self, error: CommandError) -> Result<(), CommandError> {
        if let Ok(connection) = self.server.get_monitor_connection()
            && connection.epoch == self.server.get_epoch()
        {
            return self.serve(connection.into_transport(), Timestamp::now() + FALLBACK_PERIOD).await;
        }
        self.fail_unsent(&error);
        sleep(RECONNECT_DELAY).await;
        Err(error)
    }

    /// Returns `Ok`, with no batch in flight, when the node is dropped or the connection is to be replaced.
    async fn serve(
        &mut self,
        (mut transport, epoch): (Transport, Epoch),
        reconnect_at: Timestamp,
    ) -> Result<(), CommandError> {
        self.reply_handler.values.clear();
        self.unreported_writes.clear();
        // One timer that is moved when it fires costs less than one for each batch.
        let mut watchdog = pin!(sleep(reconnect_at - Timestamp::now()));
        let mut watchdog_deadline = reconnect_at;
        let mut last_used_at = Timestamp::now();
        let mut has_concurrent_callers = false;
        let mut is_open = true;
        let mut is_draining = false;

        while !self.in_flight.is_empty() || (!is_draining && (is_open || !self.pending.is_empty())) {
            let (max_in_flight, batch_size) = self.get_capacity();
            let has_capacity = !is_draining && self.in_flight.len() < max_in_flight;
            if has_capacity && !self.pending.is_empty() {
                let now = Timestamp::now();
                let idle_time = now - std::mem::replace(&mut last_used_at, now);
                if now < reconnect_at && self.needs_probe(idle_time) {
                    is_draining = !transport.is_responsive(self.get_probe_timeout()).await;
                    last_used_at = Timestamp::now();
                    continue;
                }
                is_draining =
                    now >= reconnect_at || self.send_batch(&mut transport, epoch, batch_size, now).is_err();
                if let Some(batch) =
                    self.in_flight.back().filter(|batch| batch.get_deadline() < watchdog_deadline)
                {
                    watchdog_deadline = batch.get_deadline();
                    watchdog.set(sleep(watchdog_deadline - now));
                }
                continue;
            }

            let value_count = self.in_flight.front().map(Batch::get_value_count);
            let poll_batch = |cx: &mut Context| {
                if !self.unreported_writes.is_empty() && transport.poll_written(cx)?.is_ready() {
                    self.server.context.report_writes(&mut self.unreported_writes);
                }
                transport.poll_batch(cx, value_count, &mut self.reply_handler.values)
            };
            tokio::select! {
                biased;
                received = poll_fn(poll_batch) => {
                    received.map_err(|error| self.server.wrap_error(FailureKind::Indeterminate, error))?;
                    has_concurrent_callers = self.get_load() > MAX_UNBATCHED_LOAD;
                    self.complete_oldest_batch(epoch)?;
                }
                count = self.receiver.recv_many(&mut self.pending, batch_size), if has_capacity && is_open => {
                    is_open = count > 0;
                    if count < batch_size && has_concurrent_callers {
                        // Let the callers that are ready to run add their commands.
                        yield_now().await;
                    }
                }
                () = &mut watchdog, if watchdog_deadline < Timestamp::MAX => {
                    is_draining |= Timestamp::now() >= reconnect_at;
                    let close_at = if is_draining { Timestamp::MAX } else { reconnect_at };
                    watchdog_deadline = self.check_deadline()?.min(close_at);
                    watchdog.set(sleep(watchdog_deadline - Timestamp::now()));
                }
            }
        }
        Ok(())
    }

    /// A command on a connection that a NAT has dropped would take the whole command timeout to fail, which
    /// is all the time that `wait = 0` has. Renewals have shorter timeouts, and are repeated.
    fn needs_probe(&self, idle_time: Duration) -> bool {
        idle_time >= IDLE_THRESHOLD
            && self.in_flight.is_empty()
            && self.traffic_class != TrafficClass::Renewal
    }

    fn get_probe_timeout(&self) -> Duration {
        let max_timeout = get_max_probe_timeout(self.server.context.settings.command_timeout);
        self.connect_duration.max(MIN_PROBE_TIMEOUT).min(max_timeout)
    }

    /// Fails if the oldest batch has timed out. Otherwise returns when to check again.
    fn check_deadline(&self) -> Result<Timestamp, CommandError> {
        let now = Timestamp::now();
        if self.in_flight.front().is_some_and(|oldest| oldest.get_deadline() <= now) {
            return Err(self
                .server
                .make_error(FailureKind::Indeterminate, "did not reply before the timeout"));
        }
        let deadlines = self.in_flight.iter().map(Batch::get_deadline);
        Ok(deadlines.filter(|deadline| *deadline > now).min().unwrap_or(Timestamp::MAX))
    }

    fn complete_oldest_batch(&mut self, epoch: Epoch) -> Result<(), CommandError> {
        if let Some(mut batch) = self.in_flight.pop_front() {
            self.reply_handler.complete_batch(&self.server, epoch, &mut batch, &mut self.pending)?;
            self.spare_batches.push(batch);
            if self.in_flight.is_empty() {
                self.unreported_writes.clear();
            }
        }
        if let Some(next_batch) = self.in_flight.front_mut() {
            next_batch.reset_deadline();
        }
        Ok(())
    }

    /// Returns the number of queued and in-flight commands.
    fn get_load(&self) -> usize {
        let in_flight_count: usize = self.in_flight.iter().map(|batch| batch.commands.len()).sum();
        self.receiver.len() + self.pending.len() + in_flight_count
    }

    /// Returns how many batches may be in flight, and how many commands each may carry.
    fn get_capacity(&self) -> (usize, usize) {
        if self.server.waits_for_replicas() {
            return (1, MAX_REPLICATED_BATCH_SIZE);
        }
        let batch_size = match self.get_load() {
            load @ ..=MAX_UNBATCHED_LOAD => load.div_ceil(2).max(1),
            load => (load / 2).clamp(MAX_UNSPLIT_LOAD, MAX_BATCH_SIZE),
        };
        (MAX_IN_FLIGHT_BATCHES, batch_size)
    }

    fn fill_pending(&mut self, batch_size: usize) {
        let missing_count = batch_size.saturating_sub(self.pending.len());
        self.pending.extend(std::iter::from_fn(|| self.receiver.try_recv().ok()).take(missing_count));
    }

    /// Takes up to `batch_size` commands, fails those that must not be sent, and sends the others. Returns
    /// `Err` without taking any if the connection is stale.
    fn send_batch(
        &mut self,
        transport: &mut Transport,
        epoch: Epoch,
        batch_size: usize,
        now: Timestamp,
    ) -> Result<(), StaleConnection> {
        self.fill_pending(batch_size);
        let mut batch = self.spare_batches.pop().unwrap_or_default();
        let commands = &mut batch.commands;
        commands.extend(self.pending.drain(..batch_size.min(self.pending.len())));
        let expired: Vec<_> =
            commands.extract_if(.., |command| command.envelope.send_deadline <= now).collect();
        if !expired.is_empty() {
            let error = CommandError::new(
                FailureKind::NotExecuted,
                format!("the command was not sent to {} before its deadline", self.server.info.addr()),
            );
            self.server.context.fail_commands(expired, &error);
        }
        self.server.context.fail_abandoned_acquires(commands);
        let (checks, capabilities) = SafetyChecks::plan(&self.server, epoch, now, commands)
            .inspect_err(|_| drop(self.pending.splice(..0, commands.drain(..))))?;
        if !commands.is_empty() {
            let reported = commands.iter().filter(|command| command.envelope.reports_write);
            self.unreported_writes.extend(reported.map(|command| command.envelope.reply_to));
            self.reply_handler.native_policy.choose_encodings(commands, capabilities);
            batch.encode(
                BatchWriter::new(&self.server.context, capabilities, transport, &mut self.command_buffer),
                checks,
                now,
            );
            self.in_flight.push_back(batch);
        }
        Ok(())
    }

    fn fail_in_flight(&mut self, error: &CommandError) {
        // The monitor reports what breaks all connections only while it has one itself.
        if !self.in_flight.is_empty() && self.server.get_monitor_connection().is_err() {
            self.server.context.invalidate(Invalidation::All);
        }
        self.server.context.fail_commands(self.in_flight.drain(..).flat_map(|batch| batch.commands), error);
    }

    fn fail_unsent(&mut self, error: &CommandError) {
        let queued = std::iter::from_fn(|| self.receiver.try_recv().ok());
        self.server.context.fail_commands(self.pending.drain(..).chain(queued), error);
    }
}

/// A runtime that shuts down drops its tasks.
impl Drop for ConnectionTask {
    fn drop(&mut self) {
        const MESSAGE: &str = "the runtime that was sending the command has shut down";
        self.receiver.close();
        self.fail_in_flight(&CommandError::new(FailureKind::Indeterminate, MESSAGE));
        self.fail_unsent(&CommandError::new(FailureKind::NotExecuted, MESSAGE));
    }
}
