//! Where locks are stored: the boundary between the driver and Redis or memory.

pub(crate) mod memory;
pub(crate) mod redis;
pub(crate) mod report;

use std::collections::BTreeMap;
use std::sync::Arc;

use futures_util::FutureExt;
use futures_util::future::BoxFuture;

use self::redis::Capabilities;
use self::report::Finding;
use crate::protocol::{
    CommandError, Envelope, ExecutorId, Invalidation, Key, NamePattern, Notification, Reply, ReplyTo,
    SubscriptionId, SubscriptionSpec, SubscriptionState,
};

/// Executes commands and delivers pub/sub messages. No method blocks.
///
/// A backend never repeats a command that may have executed. It gives each [`Envelope`] exactly one
/// [`Reply`], and the state machine decides what follows.
pub(crate) trait Backend: Send + Sync {
    /// Returns the reply if it is available at once. Otherwise it goes to the [`Sink`] later.
    /// `executor` is the current thread's.
    fn send(&self, envelope: Envelope, executor: Option<ExecutorId>) -> Option<(Envelope, Reply)>;

    /// Reports every change of the subscription's state to the [`Sink`]. Returns `None` if no server
    /// is known for the key.
    fn subscribe(&self, spec: SubscriptionSpec) -> Option<SubscriptionGuard>;

    /// Checks each primary on a new connection, and returns one result for each.
    fn check_primaries(self: Arc<Self>) -> BoxFuture<'static, Vec<Result<(), CommandError>>>;

    /// Returns what each primary can do, by its address. A backend without servers has no entries.
    fn get_capabilities(
        self: Arc<Self>,
    ) -> BoxFuture<'static, Result<BTreeMap<String, Capabilities>, CommandError>> {
        std::future::ready(Ok(BTreeMap::new())).boxed()
    }

    /// Returns the names that match `pattern` and may be held locks, in any order and possibly repeated.
    fn find_lock_names(
        self: Arc<Self>,
        pattern: NamePattern,
    ) -> BoxFuture<'static, Result<Vec<String>, CommandError>>;

    /// Checks the servers and the settings. It may write `probe_key`, which nothing else must use.
    fn check_deployment(self: Arc<Self>, probe_key: Arc<Key>) -> BoxFuture<'static, Vec<Finding>>;

    /// Whether keys must be assigned to cluster slots.
    #[cfg_attr(not(feature = "cluster"), allow(dead_code))]
    fn is_cluster(&self) -> bool;
}

/// Unsubscribes when dropped.
pub(crate) type SubscriptionGuard = Box<dyn Send>;

/// Receives a backend's output. A method may call the backend again, so call it with no mutex locked.
pub(crate) trait Sink: Send + Sync {
    /// Empties `replies`.
    fn handle_replies(self: Arc<Self>, replies: &mut Vec<(Envelope, Reply)>);

    /// The commands with these addresses, which set [`Envelope::reports_write`], have been written.
    fn handle_writes(self: Arc<Self>, written: &[ReplyTo]);

    fn handle_invalidation(self: Arc<Self>, invalidation: Invalidation);

    fn handle_notification(self: Arc<Self>, id: SubscriptionId, notification: Notification);

    fn handle_subscription_change(self: Arc<Self>, id: SubscriptionId, state: SubscriptionState);

    /// Whether the acquire with this `reply_to` was cancelled or has timed out, and so need not be sent.
    fn is_abandoned(&self, reply_to: &ReplyTo) -> bool;

    /// Whether any lock is held at present.
    fn has_holds(self: Arc<Self>) -> bool;
}
