//! The task that watches one primary, on a connection that stays open.
//!
//! It polls `INFO`, keeps the recovery marker current, and repeats the releases that the primary's predecessor
//! did not replicate. Its connection also serves the tasks that cannot open their own.

use std::sync::Arc;
use std::time::Duration;

use redis::{Value, from_redis_value};
use tokio::sync::Notify;
use tokio::time::{sleep, timeout};

use super::marker::{
    decode_marker, encode_marker_update, is_marker_refusal, is_slot_migrating, make_marker_key,
};
use super::primary::Primary;
use super::prober::PROBE_INTERVAL;
use super::server::{Connection, Server};
use super::server_info::ServerInfo;
use super::server_state::StaleConnection;
use super::tracking::{OwnWrites, connect_with_tracking};
use crate::protocol::{CommandError, FailureKind, Invalidation};
use crate::time::Timestamp;

pub(super) const POLL_INTERVAL: Duration = Duration::from_secs(1);
/// With replicas and holds, a failover and a stalled replica must be noticed well within the start delay.
const FAST_POLL_INTERVAL: Duration = Duration::from_millis(100);
/// Bounds the load that wake-ups cause, and the time that a holder takes to notice a restart.
const MIN_POLL_INTERVAL: Duration = Duration::from_millis(20);
/// Without holds. A client that has seen a restart must record it within the start delay.
const IDLE_RECONNECT_INTERVAL: Duration = Duration::from_millis(200);

pub(super) async fn run_monitor(server: &Arc<Server>) -> ! {
    loop {
        let disconnected = Arc::new(Notify::new());
        let connected = tokio::select! {
            connected = connect_with_tracking(server, OwnWrites::Reported, &disconnected) => connected,
            // Another handshake has found a new instance, so this one may be hanging on the old.
            () = server.wait_until_epoch_ends(server.get_epoch()) => continue,
        };
        let error = match connected {
            Ok(connection) => monitor_until_failure(server, connection, &disconnected).await,
            Err(error) => error,
        };
        server.set_monitor_connection(Err(error));
        server.context.request_topology_refresh();

        let now = Timestamp::now();
        let may_have_holds = server.update_state(|state| {
            state.record_monitor_failure(now, now + IDLE_RECONNECT_INTERVAL + PROBE_INTERVAL);
            state.may_have_holds(now)
        });
        let interval = if may_have_holds { Duration::ZERO } else { IDLE_RECONNECT_INTERVAL };
        wait_for_wakeup(&server.monitor_wakeup, interval).await;
    }
}

async fn monitor_until_failure(
    server: &Server,
    connection: Connection,
    disconnected: &Notify,
) -> CommandError {
    let epoch = connection.epoch;
    server.set_monitor_connection(Ok(connection.clone()));
    server.context.invalidate(Invalidation::All);

    let mut session = Session { server, connection, memory_polled_at: Timestamp::now(), was_refused: false };
    let error = tokio::select! {
        Err(error) = session.run() => error,
        () = disconnected.notified() => server.make_error(FailureKind::NotExecuted, "closed the connection"),
        () = server.wait_until_epoch_ends(epoch) => {
            server.make_error(FailureKind::NotExecuted, StaleConnection::Replaced)
        }
    };
    // Whatever broke this connection has probably broken the others.
    server.update_state(|state| state.end_epoch(epoch));
    server.context.invalidate(Invalidation::All);
    error
}

/// Returns whether `wakeup` was notified before `interval` had passed.
pub(super) async fn wait_for_wakeup(wakeup: &Notify, interval: Duration) -> bool {
    sleep(MIN_POLL_INTERVAL).await;
    timeout(interval.saturating_sub(MIN_POLL_INTERVAL), wakeup.notified()).await.is_ok()
}

/// The monitor's work on one connection.
struct Session<'a> {
    server: &'a Server,
    connection: Connection,
    memory_polled_at: Timestamp,
    /// Whether the server refused the last marker update, and so probably the holders' checks too.
    was_refused: bool,
}

impl Session<'_> {
    async fn run(&mut self) -> Result<!, CommandError> {
        let mut was_woken = false;
        loop {
            while self.update_primary(|primary| primary.get_marker_deadline())? <= Timestamp::now() {
                self.synchronize_marker().await?;
                if self.was_refused {
                    break;
                }
            }
            if !self.was_refused {
                let releases = self.server.update_state(|state| state.take_inherited_releases());
                self.server.context.repeat_releases(releases);
            }
            self.poll_info(was_woken).await?;

            let interval = self.get_poll_interval()?;
            self.expect_poll_after(interval);
            was_woken = wait_for_wakeup(&self.server.monitor_wakeup, interval).await;
            self.expect_poll_after(Duration::ZERO);
        }
    }

    fn expect_poll_after(&self, delay: Duration) {
        let deadline = Timestamp::now() + delay + PROBE_INTERVAL;
        self.server.update_state(|state| state.set_poll_deadline(deadline));
    }

    fn get_poll_interval(&self) -> Result<Duration, CommandError> {
        if self.was_refused {
            return Ok(FAST_POLL_INTERVAL);
        }
        let now = Timestamp::now();
        let is_active = self.server.update_state(|state| state.may_have_holds(now));
        self.update_primary(|primary| {
            let interval =
                if is_active && primary.is_replicated() { FAST_POLL_INTERVAL } else { POLL_INTERVAL };
            interval.min(primary.get_marker_deadline() - now)
        })
    }

    /// Fails once the connection's epoch has ended.
    fn update_primary<T>(&self, update: impl FnOnce(&mut Primary) -> T) -> Result<T, CommandError> {
        let output = self.server.update_state(|state| state.get_primary(self.connection.epoch).map(update));
        output.map_err(|stale| self.server.make_error(FailureKind::NotExecuted, stale))
    }

    async fn synchronize_marker(&mut self) -> Result<(), CommandError> {
        let mut update = self.update_primary(|primary| primary.make_marker_update())?;
        let is_cluster = self.server.context.is_cluster();
        let first_slot = self.server.update_state(|state| state.get_first_slot()).filter(|_| is_cluster);
        let key = make_marker_key(first_slot).await;
        let sent_at = Timestamp::now();
        let reply = if is_cluster && first_slot.is_none() {
            // A node without slots has no marker. It is read when the node is assigned some.
            Value::Nil
        } else {
            let command = encode_marker_update(&key, &update, sent_at);
            self.server.send_command(&mut self.connection, &command).await?
        };

        if let Value::ServerError(error) = &reply
            && is_marker_refusal(error)
        {
            self.was_refused = true;
            self.server.context.request_topology_refresh();
            let cause = error.to_string();
            return self.update_primary(|primary| primary.postpone_start(Timestamp::now(), cause));
        }
        if is_slot_migrating(&reply) {
            // A migration can last indefinitely, so it does not delay the start. A fault is reported again.
            self.was_refused = update.fault_at.take().is_some();
        } else if std::mem::take(&mut self.was_refused) {
            self.server.context.invalidate(Invalidation::All);
        }
        // A client that may not use the marker goes by what it has seen itself.
        let marker = decode_marker(reply, Timestamp::now()).unwrap_or_default();
        self.update_primary(|primary| primary.apply_marker(sent_at, &update, marker))
    }

    async fn poll_info(&mut self, was_woken: bool) -> Result<(), CommandError> {
        if !self.server.get_capabilities().has_info() {
            return self.server.send_command(&mut self.connection, &redis::cmd("PING")).await.map(drop);
        }
        self.poll_section("replication").await?;
        if was_woken || Timestamp::now() - self.memory_polled_at >= POLL_INTERVAL - FAST_POLL_INTERVAL {
            self.memory_polled_at = Timestamp::now();
            self.poll_section("memory").await?;
            if self.update_primary(|primary| primary.tracks_eviction())? {
                self.poll_section("stats").await?;
            }
        }
        Ok(())
    }

    async fn poll_section(&mut self, section: &str) -> Result<(), CommandError> {
        let sent_at = Timestamp::now();
        let reply = self.server.send_command(&mut self.connection, redis::cmd("INFO").arg(section)).await?;
        // A busy server refuses, and is polled again.
        let Ok(text) = from_redis_value::<String>(reply) else { return Ok(()) };
        let info = ServerInfo::from(text.as_str());
        let observed = self.server.update_state(|state| {
            state.observe_info(self.connection.epoch, (sent_at, Timestamp::now()), &info)
        });
        observed.map(drop).map_err(|stale| self.server.make_error(FailureKind::NotExecuted, stale))
    }
}
