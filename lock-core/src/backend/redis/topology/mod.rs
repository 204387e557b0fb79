//! Keeps the slot map and the primaries' confirmations current, by querying sentinels or cluster nodes.

#[cfg(feature = "cluster")]
mod cluster;
mod pool;
#[cfg(feature = "sentinel")]
mod sentinel;
mod view;

use std::sync::Arc;
use std::time::Duration;

use futures_util::stream::FuturesUnordered;
use futures_util::{StreamExt, TryFutureExt};
use tokio::sync::{mpsc, oneshot};
use tokio::time::{Instant, sleep, timeout, timeout_at};

use self::pool::DiscoveryPool;
use self::view::{TopologyView, VoteResult, count_votes, is_majority};
use super::RedisBackend;
use super::config::{Address, Topology};
use super::connection::with_timeout;
use super::context::BackendContext;
use super::primary::Confirmation;
use super::slot_map::{Shard, SlotMap};
use crate::protocol::{CommandError, FailureKind, Invalidation};
use crate::runtime::lock_ignoring_poison;
use crate::time::Timestamp;

const REFRESH_INTERVAL: Duration = Duration::from_secs(1);
const MIN_REFRESH_INTERVAL: Duration = Duration::from_millis(20);
/// How many requests one refresh can answer.
const MAX_PENDING_REQUESTS: usize = 64;
/// How long a refresh waits for further replies once it has enough.
const SLOW_NODE_TIMEOUT: Duration = Duration::from_millis(100);
/// How long after the first reply a refresh waits for a majority, if a primary needs confirmation.
const MAJORITY_TIMEOUT: Duration = Duration::from_secs(1);
/// How many cluster nodes a refresh queries, in rotation, if no primary needs confirmation.
const SAMPLE_SIZE: usize = 3;

type RefreshRequest = Option<oneshot::Sender<Result<(), CommandError>>>;

/// The refresher stops when this is dropped.
pub(super) struct TopologyHandle(mpsc::Sender<RefreshRequest>);

impl TopologyHandle {
    pub(super) fn start(context: &Arc<BackendContext>) -> Self {
        let (sender, receiver) = mpsc::channel(MAX_PENDING_REQUESTS);
        let refresher = TopologyRefresher {
            pool: DiscoveryPool::new(context.clone()),
            shards: Vec::new(),
            peers: Vec::new(),
            epoch: 0,
            sample_start: 0,
        };
        context.background.spawn(refresher.run(receiver));
        Self(sender)
    }

    /// Requests a refresh without waiting for it.
    pub(super) fn request_refresh(&self) {
        if self.0.capacity() == MAX_PENDING_REQUESTS {
            let _ = self.0.try_send(None);
        }
    }

    pub(super) async fn refresh(&self) -> Result<(), CommandError> {
        let (sender, outcome) = oneshot::channel();
        let _ = self.0.send(Some(sender)).await;
        let stopped = |_| Err(CommandError::new(FailureKind::NotExecuted, "topology discovery has stopped"));
        outcome.await.unwrap_or_else(stopped)
    }
}

struct TopologyRefresher {
    pool: DiscoveryPool,
    /// These three are from the view in force.
    shards: Vec<Shard>,
    peers: Vec<Address>,
    epoch: u64,
    sample_start: usize,
}

impl TopologyRefresher {
    async fn run(mut self, mut receiver: mpsc::Receiver<RefreshRequest>) {
        loop {
            let mut requests = Vec::new();
            match timeout(REFRESH_INTERVAL, receiver.recv_many(&mut requests, MAX_PENDING_REQUESTS)).await {
                Ok(0) => return,
                // A deposed cluster node redirects at once, so an idle client need not look for one.
                Err(_) if self.pool.context.is_cluster() && !self.pool.context.take_activity() => continue,
                _ => {}
            }
            let outcome = self.refresh().await;
            for sender in requests.into_iter().flatten() {
                let _ = sender.send(outcome.clone());
            }
            sleep(MIN_REFRESH_INTERVAL).await;
        }
    }

    async fn refresh(&mut self) -> Result<(), CommandError> {
        let requested_at = Timestamp::now();
        let needs_majority =
            self.pool.context.get_backend().is_some_and(|backend| needs_confirmation(&backend));
        let addresses = self.choose_nodes(needs_majority);
        let replies = self.query_nodes(&addresses, needs_majority).await;

        let Some(backend) = self.pool.context.get_backend() else { return Ok(()) };
        let mut slot_map = lock_ignoring_poison(&backend.slot_map);
        let replies = replies.inspect_err(|error| slot_map.record_error(error.clone()))?;
        let (repliers, views): (Vec<_>, Vec<_>) = replies.into_iter().unzip();
        let Some(newest) = views.iter().max_by_key(|view| view.epoch) else { return Ok(()) };
        // An older view is out of date, unless every node has it: then the deployment was rebuilt. The nodes
        // of the previous deployment never reply, and the new ones do not list them.
        let seeds = &self.pool.context.config.seeds;
        let is_member = |address: &&Address| seeds.contains(address) || newest.peers.contains(address);
        let is_unanimous = addresses.iter().filter(is_member).all(|address| repliers.contains(&address));
        if newest.epoch < self.epoch && !is_unanimous {
            return Ok(());
        }
        self.epoch = newest.epoch;
        self.shards.clone_from(&newest.shards);
        self.peers.clone_from(&newest.peers);
        // A sentinel does not list itself.
        self.peers.extend(
            views.iter().filter(|_| !backend.context.is_cluster()).flat_map(|view| view.peers.clone()),
        );

        let has_replaced_primary = slot_map.replace_shards(&self.shards);
        self.apply_votes(&mut slot_map, &views, requested_at);
        drop(slot_map);
        if has_replaced_primary {
            self.pool.context.invalidate(Invalidation::All);
        }
        Ok(())
    }

    fn apply_votes(&self, slot_map: &mut SlotMap, views: &[TopologyView], requested_at: Timestamp) {
        for shard in &self.shards {
            let server = &slot_map.get_or_add_node(shard.primary.clone()).server;
            server.update_state(|state| {
                let Some(primary) =
                    state.get_current_primary().filter(|primary| primary.needs_confirmation())
                else {
                    return;
                };
                match count_votes(views, &self.shards, shard) {
                    VoteResult::Confirmed { is_conclusive } => {
                        primary.set_confirmation(Some(Confirmation { requested_at, is_conclusive }));
                    }
                    VoteResult::FailoverInProgress => primary.set_confirmation(None),
                    VoteResult::Undecided => {}
                }
            });
        }
    }

    /// Returns every sentinel; of a cluster, a sample, and every primary if their votes are needed.
    fn choose_nodes(&mut self, needs_majority: bool) -> Vec<Address> {
        let mut addresses = [&self.pool.context.config.seeds[..], &self.peers].concat();
        addresses.sort();
        addresses.dedup();
        if self.pool.context.is_cluster() && !self.peers.is_empty() {
            self.sample_start = (self.sample_start + SAMPLE_SIZE) % addresses.len();
            addresses.rotate_left(self.sample_start);
            addresses.truncate(SAMPLE_SIZE);
            if needs_majority {
                addresses.extend(self.shards.iter().map(|shard| shard.primary.clone()));
                addresses.sort();
                addresses.dedup();
            }
        }
        self.pool.close_excess_connections(&addresses);
        addresses
    }

    /// Returns at least one address with its view, or else the most informative error.
    async fn query_nodes<'a>(
        &self,
        addresses: &'a [Address],
        needs_majority: bool,
    ) -> Result<Vec<(&'a Address, TopologyView)>, CommandError> {
        let mut replies = FuturesUnordered::new();
        for address in addresses {
            replies.push(self.query_view(address).map_ok(move |view| (address, view)));
        }
        let mut error = CommandError::new(FailureKind::NotExecuted, "no server could be queried");
        let mut views = Vec::new();
        while views.is_empty() {
            match replies.next().await {
                Some(Ok(view)) => views.push(view),
                // A refusal says more than an unreachable server does.
                Some(Err(next_error)) if error.kind.is_transient() => error = next_error,
                Some(Err(_)) => {}
                None => return Err(error),
            }
        }

        let mut deadline = Instant::now() + MAJORITY_TIMEOUT;
        loop {
            if !needs_majority || is_majority(views.len(), addresses.len()) {
                deadline = deadline.min(Instant::now() + SLOW_NODE_TIMEOUT);
            }
            match timeout_at(deadline, replies.next()).await {
                Ok(Some(reply)) => views.extend(reply),
                Ok(None) | Err(_) => return Ok(views),
            }
        }
    }

    async fn query_view(&self, address: &Address) -> Result<TopologyView, CommandError> {
        let context = &self.pool.context;
        let query = async {
            match &context.config.topology {
                #[cfg(feature = "sentinel")]
                Topology::Sentinel { master } => sentinel::query_view(&self.pool, address, master).await,
                #[cfg(feature = "cluster")]
                Topology::Cluster => cluster::query_view(&self.pool, address).await,
                topology => {
                    let topology: &Topology = topology;
                    let message = format!("{topology:?} has no topology discovery");
                    Err(CommandError::new(FailureKind::Misconfigured, message))
                }
            }
        };
        with_timeout(context.settings.command_timeout, &context.config.get_connection_info(address), query)
            .await
    }
}

fn needs_confirmation(backend: &RedisBackend) -> bool {
    let primaries = lock_ignoring_poison(&backend.slot_map).list_primaries();
    primaries.iter().any(|node| {
        node.server.update_state(|state| {
            state.get_current_primary().is_some_and(|primary| primary.needs_confirmation())
        })
    })
}
