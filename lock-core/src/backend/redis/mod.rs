//! Routes commands to the right primary, in batches, and returns replies, messages and invalidations.
//!
//! Nothing here retries a command that may have executed: every [`Envelope`] gets exactly one [`Reply`].
//! A grant or a renewal that could give a lock two holders, by the rules in [`primary`], becomes an error.

// Settings and connections.
mod capabilities;
mod config;
mod connection;
mod context;
mod credentials;
mod errors;
mod socket;
#[cfg(feature = "tls")]
mod tls;
mod url;

// Routing.
mod node;
mod slot_map;
#[cfg_attr(not(all(feature = "sentinel", feature = "cluster")), allow(dead_code))]
mod topology;

// Sending commands and receiving messages.
mod batch;
mod connection_task;
mod native;
mod pubsub_connection;
mod redirect;
mod replies;
mod scripts;
mod subscriber;
mod transport;

// Exclusion through server faults.
mod marker;
mod monitor;
mod primary;
mod prober;
mod safety_checks;
mod server;
mod server_info;
mod server_state;
mod tracking;

// For operators.
mod diagnosis;
mod scan;

use std::collections::BTreeMap;
use std::sync::atomic::AtomicBool;
use std::sync::{Arc, Mutex, Weak};

use futures_util::FutureExt;
use futures_util::future::{BoxFuture, join_all, try_join_all};
use tokio::runtime::Handle;
use tokio_util::task::AbortOnDropHandle;

pub use capabilities::{Capabilities, InfoScope, Keyspace, PubSub};
pub use config::ReplicaAck;
pub(crate) use config::{RedisConfig, Settings};
pub use credentials::Credentials;
pub(crate) use url::BackendConfig;

use self::config::Topology;
use self::context::BackendContext;
use self::credentials::CredentialsSource;
use self::node::Node;
use self::redirect::PendingCommand;
use self::slot_map::SlotMap;
use self::topology::TopologyHandle;
use super::report::Finding;
use super::{Backend, Sink, SubscriptionGuard};
use crate::protocol::{
    ClientId, CommandError, Envelope, ExecutorId, FailureKind, Key, NamePattern, Reply, SubscriptionSpec,
};
use crate::runtime::lock_ignoring_poison;

pub(crate) struct RedisBackend {
    context: Arc<BackendContext>,
    slot_map: Mutex<SlotMap>,
    /// The only entry of `slot_map` for a standalone server, which spares each command that mutex.
    standalone_node: Option<Arc<Node>>,
    /// `None` for a standalone server.
    topology: Option<TopologyHandle>,
}

impl RedisBackend {
    pub(crate) fn new(
        mut config: RedisConfig,
        settings: Settings,
        client_id: Arc<ClientId>,
        background: &'static Handle,
        sink: Weak<dyn Sink>,
    ) -> Arc<Self> {
        let provider = settings.credentials_provider.clone();
        config.credentials =
            provider.map(|provider| CredentialsSource::new(provider, settings.command_timeout, background));
        let backend = Arc::new_cyclic(|backend| {
            let context = Arc::new(BackendContext {
                config,
                settings,
                client_id,
                background,
                sink,
                backend: backend.clone(),
                has_warned_of_eviction: AtomicBool::new(false),
                has_activity: AtomicBool::new(false),
            });
            let topology =
                (context.config.topology != Topology::Standalone).then(|| TopologyHandle::start(&context));
            let slot_map = SlotMap::new(&context);
            let standalone_node = slot_map.get_node_for_slot(0).ok();
            Self { slot_map: Mutex::new(slot_map), standalone_node, topology, context }
        });
        backend.request_topology_refresh();
        backend
    }

    fn submit(&self, envelope: Envelope, executor: Option<ExecutorId>) {
        self.context.record_activity();
        let command = PendingCommand::new(envelope, executor);
        if let Some(node) = &self.standalone_node {
            return node.submit(command);
        }
        let node = lock_ignoring_poison(&self.slot_map).get_node_for_slot(command.envelope.key.get_slot());
        match node {
            Ok(node) => node.submit(command),
            Err(error) => {
                self.request_topology_refresh();
                // Not on this stack, since the reply may lead straight to the next command.
                let context = self.context.clone();
                self.context.background.spawn(async move { context.fail_commands([command], &error) });
            }
        }
    }

    fn request_topology_refresh(&self) {
        if let Some(topology) = &self.topology {
            topology.request_refresh();
        }
    }

    async fn discover_primaries(&self) -> Result<Vec<Arc<Node>>, CommandError> {
        if let Some(source) = &self.context.config.credentials {
            source.wait_for_first_credentials().await?;
        }
        if let Some(topology) = &self.topology {
            topology.refresh().await?;
        }
        Ok(lock_ignoring_poison(&self.slot_map).list_primaries())
    }
}

/// Runs `task` on `runtime`, since the caller may have none. Dropping the result aborts it.
fn run_on_runtime<T: Send + 'static>(
    runtime: &Handle,
    task: impl Future<Output = Result<T, CommandError>> + Send + 'static,
) -> BoxFuture<'static, Result<T, CommandError>> {
    let convert_error =
        |error: tokio::task::JoinError| CommandError::new(FailureKind::NotExecuted, error.to_string());
    AbortOnDropHandle::new(runtime.spawn(task)).map(move |outcome| outcome.map_err(convert_error)?).boxed()
}

impl Backend for RedisBackend {
    fn send(&self, envelope: Envelope, executor: Option<ExecutorId>) -> Option<(Envelope, Reply)> {
        self.submit(envelope, executor);
        None
    }

    fn subscribe(&self, spec: SubscriptionSpec) -> Option<SubscriptionGuard> {
        let node = lock_ignoring_poison(&self.slot_map).get_node_for_slot(spec.key.get_slot()).ok()?;
        Some(Box::new(node.subscribe(spec)))
    }

    fn check_primaries(self: Arc<Self>) -> BoxFuture<'static, Vec<Result<(), CommandError>>> {
        let checks = run_on_runtime(self.context.background, async move {
            let primaries = self.discover_primaries().await?;
            Ok(join_all(primaries.iter().map(|node| node.check_health())).await)
        });
        checks.map(|outcome| outcome.unwrap_or_else(|error| vec![Err(error)])).boxed()
    }

    fn get_capabilities(
        self: Arc<Self>,
    ) -> BoxFuture<'static, Result<BTreeMap<String, Capabilities>, CommandError>> {
        run_on_runtime(self.context.background, async move {
            let primaries = self.discover_primaries().await?;
            let queries = primaries.iter().map(async |node| {
                Ok((node.server.info.addr().to_string(), tracking::query_capabilities(&node.server).await?))
            });
            Ok(try_join_all(queries).await?.into_iter().collect())
        })
    }

    fn find_lock_names(
        self: Arc<Self>,
        pattern: NamePattern,
    ) -> BoxFuture<'static, Result<Vec<String>, CommandError>> {
        run_on_runtime(self.context.background, async move {
            let primaries = self.discover_primaries().await?;
            let scans = primaries.iter().map(|node| scan::find_lock_names(&node.server, &pattern));
            Ok(try_join_all(scans).await?.concat())
        })
    }

    fn check_deployment(self: Arc<Self>, probe_key: Arc<Key>) -> BoxFuture<'static, Vec<Finding>> {
        let checks = run_on_runtime(self.context.background, async move {
            diagnosis::check_deployment(&self, &probe_key).await
        });
        checks.map(|outcome| outcome.unwrap_or_else(|error| vec![diagnosis::report_failure(&error)])).boxed()
    }

    fn is_cluster(&self) -> bool {
        self.context.is_cluster()
    }
}
