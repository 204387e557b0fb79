//! The connections to one server: one for each runtime and traffic class, a monitor and a subscriber.

use std::sync::{Arc, Mutex};

use once_cell::sync::OnceCell;
use tokio::runtime::Handle;
use tokio::sync::mpsc::{UnboundedSender, error::SendError};
use tokio_util::task::AbortOnDropHandle;

use super::connection_task::ConnectionTask;
use super::monitor::run_monitor;
use super::prober::run_prober;
use super::redirect::PendingCommand;
use super::server::Server;
use super::subscriber::{Subscriber, Subscription};
use crate::protocol::{CommandError, ExecutorId, SubscriptionSpec, TrafficClass};
use crate::runtime::lock_ignoring_poison;

pub(super) struct Node {
    pub(super) server: Arc<Server>,
    queues: Mutex<Vec<CommandQueue>>,
    monitor: OnceCell<AbortOnDropHandle<(!, !)>>,
    subscriber: OnceCell<Subscriber>,
}

/// Feeds one [`ConnectionTask`].
struct CommandQueue {
    /// `None` for the background runtime.
    executor: Option<ExecutorId>,
    traffic_class: TrafficClass,
    sender: UnboundedSender<PendingCommand>,
}

impl Node {
    pub(super) fn new(server: Arc<Server>) -> Arc<Self> {
        Arc::new(Self {
            server,
            queues: Mutex::default(),
            monitor: OnceCell::new(),
            subscriber: OnceCell::new(),
        })
    }

    pub(super) fn submit(&self, mut command: PendingCommand) {
        let executor = command.executor;
        let traffic_class = match command.envelope.traffic_class {
            TrafficClass::NoReplicaWait if !self.server.waits_for_replicas() => TrafficClass::Acquire,
            traffic_class => traffic_class,
        };

        let mut queues = lock_ignoring_poison(&self.queues);
        let queue =
            queues.iter().find(|queue| queue.executor == executor && queue.traffic_class == traffic_class);
        if let Some(queue) = queue {
            match queue.sender.send(command) {
                Ok(()) => return,
                Err(SendError(unsent)) => command = unsent,
            }
        }
        let (sender, task) = ConnectionTask::new(self.server.clone(), traffic_class, command);
        queues.retain(|queue| !queue.sender.is_closed());
        queues.push(CommandQueue { executor, traffic_class, sender });
        // A runtime that is shutting down drops the task at once, which fails its commands.
        drop(queues);
        self.start_monitor();
        let caller_runtime = executor.and_then(|_| Handle::try_current().ok());
        caller_runtime.as_ref().unwrap_or(self.server.context.background).spawn(task.run());
    }

    pub(super) fn subscribe(&self, spec: SubscriptionSpec) -> Subscription {
        self.subscriber.get_or_init(|| Subscriber::start(self.server.clone())).subscribe(spec)
    }

    pub(super) fn start_monitor(&self) {
        self.monitor.get_or_init(|| {
            let server = self.server.clone();
            let task = async move { tokio::join!(run_monitor(&server), run_prober(&server)) };
            AbortOnDropHandle::new(self.server.context.background.spawn(task))
        });
    }

    /// Checks the server on a new connection, and waits out its start delay.
    pub(super) async fn check_health(&self) -> Result<(), CommandError> {
        self.start_monitor();
        self.server.connect().await?;
        self.server.wait_until_started().await;
        Ok(())
    }
}
