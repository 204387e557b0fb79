//! The one pub/sub connection to a server, shared by all waiters of a client.
//!
//! Nothing is resubscribed here. When the connection fails, each subscription is reported as closed.
//! Its waiter retries the lock, and subscribes again on whichever server then owns the key.

use std::collections::{BTreeSet, HashMap};
use std::convert::Infallible;
use std::sync::{Arc, Mutex};
use std::time::Duration;

use futures_util::future::OptionFuture;
use redis::{PushInfo, PushKind, Value, from_redis_value_ref};
use tokio::sync::mpsc::{UnboundedReceiver, UnboundedSender, unbounded_channel};
use tokio::sync::{Notify, oneshot};
use tokio::time::sleep;

use super::capabilities::{CLASSIC_CHANNELS, ChannelCommands, SHARDED_CHANNELS};
use super::connection::with_timeout;
use super::errors::is_unsupported_command;
use super::pubsub_connection::PubSubConnection;
use super::server::Server;
use crate::protocol::{
    CommandError, FailureKind, Notification, SubscriptionId, SubscriptionSpec, SubscriptionState,
};
use crate::runtime::lock_ignoring_poison;
use crate::telemetry::emit_event;
use crate::time::Timestamp;

const PING_INTERVAL: Duration = Duration::from_secs(2);
const RECONNECT_DELAY: Duration = Duration::from_millis(100);
/// After this many sessions in a row have ended within a [`PING_INTERVAL`], the next waits for one.
const MAX_SHORT_SESSIONS: u32 = 10;
const MAX_CHANGES_PER_PIPELINE: usize = 512;
/// The capacity that the channel map keeps while it is empty.
const IDLE_CHANNEL_CAPACITY: usize = 16;

/// Unsubscribes when dropped.
pub(super) struct Subscription {
    id: SubscriptionId,
    channel: String,
    sender: UnboundedSender<Change>,
}

impl Drop for Subscription {
    fn drop(&mut self) {
        let _ = self.sender.send(Change::Remove { id: self.id, channel: std::mem::take(&mut self.channel) });
    }
}

enum Change {
    Add(SubscriptionSpec),
    Remove { id: SubscriptionId, channel: String },
}

/// The handle of the connection's task.
pub(super) struct Subscriber {
    sender: UnboundedSender<Change>,
    _stop_on_drop: oneshot::Sender<Infallible>,
}

impl Subscriber {
    pub(super) fn start(server: Arc<Server>) -> Self {
        let (sender, receiver) = unbounded_channel();
        let (_stop_on_drop, stop) = oneshot::channel();
        server.context.background.spawn(run_sessions(server, receiver, stop));
        Self { sender, _stop_on_drop }
    }

    pub(super) fn subscribe(&self, spec: SubscriptionSpec) -> Subscription {
        let subscription =
            Subscription { id: spec.id, channel: spec.channel.clone(), sender: self.sender.clone() };
        let _ = self.sender.send(Change::Add(spec));
        subscription
    }
}

async fn run_sessions(
    server: Arc<Server>,
    mut receiver: UnboundedReceiver<Change>,
    mut stop: oneshot::Receiver<Infallible>,
) {
    let mut short_session_count: u32 = 0;
    while !stop.is_terminated() {
        let started_at = Timestamp::now();
        let mut cause = "the connection was closed".to_owned();
        let session = Arc::new(Session {
            server: server.clone(),
            channels: Mutex::default(),
            disconnected: Notify::new(),
        });
        tokio::select! {
            _ = &mut stop => {
                // Subscriptions that were never sent must be reported as closed too.
                receiver.close();
                session.apply_changes(std::iter::from_fn(|| receiver.try_recv().ok()));
            }
            () = session.disconnected.notified() => {}
            () = server.wait_until_epoch_ends(server.get_epoch()) => {}
            outcome = session.serve_changes(&mut receiver) => if let Err(error) = outcome {
                cause = error.cause.to_string();
            },
        }
        session.close_subscriptions();

        let was_short = Timestamp::now() - started_at < PING_INTERVAL;
        short_session_count = if was_short { short_session_count.saturating_add(1) } else { 0 };
        if short_session_count == MAX_SHORT_SESSIONS {
            let server = server.info.addr().to_string();
            emit_event(move || tracing::warn!(%server, cause, "subscriptions keep failing, so waiters poll"));
        }
        sleep(if short_session_count < MAX_SHORT_SESSIONS { RECONNECT_DELAY } else { PING_INTERVAL }).await;
    }
}

/// The lifetime of one connection.
struct Session {
    server: Arc<Server>,
    channels: Mutex<HashMap<String, Channel>>,
    disconnected: Notify,
}

#[derive(Clone, Default)]
struct Channel {
    subscription_ids: Vec<SubscriptionId>,
    /// Whether SSUBSCRIBE has succeeded for it.
    is_sharded: bool,
}

/// The net effect of a batch of changes.
#[derive(Default)]
struct ChannelChanges {
    to_subscribe: BTreeSet<String>,
    /// Each with whether it is sharded.
    to_unsubscribe: Vec<(String, bool)>,
}

impl Session {
    async fn serve_changes(
        self: &Arc<Self>,
        receiver: &mut UnboundedReceiver<Change>,
    ) -> Result<(), CommandError> {
        let mut changes = Vec::new();
        let mut connection: Option<PubSubConnection> = None;
        loop {
            let has_channels = !lock_ignoring_poison(&self.channels).is_empty();
            tokio::select! {
                change_count = receiver.recv_many(&mut changes, MAX_CHANGES_PER_PIPELINE) => if change_count == 0 {
                    return Ok(());
                },
                () = sleep(PING_INTERVAL), if has_channels => {}
                Some(error) = OptionFuture::from(connection.as_mut().map(PubSubConnection::receive_pushes)) => {
                    return Err(self.server.wrap_error(FailureKind::NotExecuted, error));
                }
            }
            let channel_changes = self.apply_changes(changes.drain(..));
            if connection.is_none() && channel_changes.to_subscribe.is_empty() {
                continue;
            }
            let channel_kinds = self.server.get_capabilities().list_channel_kinds();
            if channel_kinds.is_empty() || !PubSubConnection::is_supported(&self.server) {
                for name in &channel_changes.to_subscribe {
                    self.update_channel(name, SubscriptionState::Denied, false);
                }
                continue;
            }
            let exchange = async {
                let connection = match &mut connection {
                    Some(connection) => connection,
                    None => connection.insert(self.open_connection().await?),
                };
                self.send_changes(connection, channel_kinds, channel_changes).await
            };
            with_timeout(self.server.context.settings.command_timeout, &self.server.info, exchange).await?;
        }
    }

    async fn open_connection(self: &Arc<Self>) -> Result<PubSubConnection, CommandError> {
        let session = Arc::downgrade(self);
        let handle_push = move |push| {
            if let Some(session) = session.upgrade() {
                session.handle_push(&push);
            }
        };
        PubSubConnection::open(&self.server, handle_push).await
    }

    fn apply_changes(&self, changes: impl Iterator<Item = Change>) -> ChannelChanges {
        let channels = &mut *lock_ignoring_poison(&self.channels);
        let ChannelChanges { mut to_subscribe, mut to_unsubscribe } = ChannelChanges::default();
        for change in changes {
            match change {
                Change::Add(spec) => {
                    to_subscribe.insert(spec.channel.clone());
                    channels.entry(spec.channel).or_default().subscription_ids.push(spec.id);
                }
                Change::Remove { id, channel: name } => {
                    let Some(channel) = channels.get_mut(&name) else { continue };
                    channel.subscription_ids.retain(|other| *other != id);
                    if channel.subscription_ids.is_empty() {
                        let is_sharded = channel.is_sharded;
                        to_subscribe.remove(&name);
                        channels.remove(&name);
                        to_unsubscribe.push((name, is_sharded));
                    }
                }
            }
        }
        // A channel that was removed and added again stays subscribed.
        for (name, is_sharded) in to_unsubscribe.extract_if(.., |(name, _)| to_subscribe.contains(name)) {
            channels.entry(name).or_default().is_sharded |= is_sharded;
        }
        if channels.is_empty() {
            channels.shrink_to(IDLE_CHANNEL_CAPACITY);
        }
        ChannelChanges { to_subscribe, to_unsubscribe }
    }

    /// Sends the changes and a PING in one pipeline.
    async fn send_changes(
        &self,
        connection: &mut PubSubConnection,
        channel_kinds: &[ChannelCommands],
        changes: ChannelChanges,
    ) -> Result<(), CommandError> {
        let mut pipeline = redis::pipe();
        for name in &changes.to_subscribe {
            for kind in channel_kinds {
                pipeline.cmd(kind.subscribe).arg(name);
            }
        }
        if channel_kinds.contains(&CLASSIC_CHANNELS) {
            for (name, _) in &changes.to_unsubscribe {
                pipeline.cmd("UNSUBSCRIBE").arg(name);
            }
        }
        // The reply to SUNSUBSCRIBE is treated as a push. If an error arrives instead,
        // all later replies are off by one, which the PING detects.
        let reply_count = pipeline.len() + 1;
        for (name, _) in changes.to_unsubscribe.iter().filter(|(_, is_sharded)| *is_sharded) {
            pipeline.cmd("SUNSUBSCRIBE").arg(name);
        }
        let may_desynchronize = pipeline.len() >= reply_count;
        pipeline.cmd("PING");

        let replies = connection.send_pipeline(&pipeline, reply_count).await;
        let replies = replies.map_err(|error| self.server.wrap_error(FailureKind::NotExecuted, error))?;
        if may_desynchronize && matches!(replies.last(), Some(Value::ServerError(_))) {
            return Err(self.server.make_error(FailureKind::NotExecuted, "refused SUNSUBSCRIBE"));
        }
        for (name, replies) in changes.to_subscribe.iter().zip(replies.chunks(channel_kinds.len())) {
            let state = match replies {
                [Value::ServerError(error), ..]
                    if error.code() == "NOPERM" || is_unsupported_command(error) =>
                {
                    SubscriptionState::Denied
                }
                [.., Value::ServerError(error)] if error.code() == "MOVED" => SubscriptionState::Closed,
                [Value::ServerError(error), ..] => {
                    return Err(self.server.wrap_error(FailureKind::NotExecuted, error.clone().into()));
                }
                _ => SubscriptionState::Active,
            };
            let is_sharded = channel_kinds.ends_with(&[SHARDED_CHANNELS])
                && !matches!(replies, [.., Value::ServerError(_)]);
            self.update_channel(name, state, is_sharded);
        }
        Ok(())
    }

    fn update_channel(&self, name: &str, state: SubscriptionState, is_sharded: bool) {
        let ids = lock_ignoring_poison(&self.channels).get_mut(name).map(|channel| {
            channel.is_sharded = is_sharded;
            channel.subscription_ids.clone()
        });
        self.report_state(&ids.unwrap_or_default(), state);
    }

    fn handle_push(&self, push: &PushInfo) {
        let get_text =
            |index: usize| push.data.get(index).and_then(|value| from_redis_value_ref::<String>(value).ok());
        let find_channel = |name| lock_ignoring_poison(&self.channels).get(&name).cloned();
        let channel = get_text(0).and_then(find_channel).unwrap_or_default();
        match push.kind {
            PushKind::Disconnection => self.disconnected.notify_one(),
            // The slot has moved.
            PushKind::SUnsubscribe => {
                self.report_state(&channel.subscription_ids, SubscriptionState::Closed);
            }
            PushKind::Message | PushKind::SMessage => {
                let notification =
                    Notification::decode(&get_text(1).unwrap_or_default(), &self.server.context.client_id);
                if let Some((notification, sink)) = notification.zip(self.server.context.sink.upgrade()) {
                    for id in channel.subscription_ids {
                        sink.clone().handle_notification(id, notification);
                    }
                }
            }
            _ => {}
        }
    }

    fn close_subscriptions(&self) {
        let channels = std::mem::take(&mut *lock_ignoring_poison(&self.channels));
        for channel in channels.values() {
            self.report_state(&channel.subscription_ids, SubscriptionState::Closed);
        }
    }

    fn report_state(&self, ids: &[SubscriptionId], state: SubscriptionState) {
        let Some(sink) = self.server.context.sink.upgrade() else { return };
        for &id in ids {
            sink.clone().handle_subscription_change(id, state);
        }
    }
}
