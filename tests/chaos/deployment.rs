//! The deployments under test, and the operations that differ between them.

use std::thread::sleep;
use std::time::Duration;

use lock_testkit::{ClientHost, Cluster, Deployment, Endpoint, Sentinel, Server, Setup, wait_until_blocking};

use crate::workload::TARGET_TAG;

/// How long a primary must be unreachable before a replica is elected. It exceeds the duration of
/// the network faults, so that they cause no failover.
const FAILURE_TIMEOUT: Duration = Duration::from_secs(4);
/// The time between a failure and the failover of a `redis://` endpoint.
const ENDPOINT_FAILURE_TIMEOUT: Duration = Duration::from_secs(2);
pub const MAX_MEMORY_BYTES: usize = 32 << 20;

/// The prefixes of keys that may remain after a run: fencing counters, recovery markers, and the record of a
/// leader whose withdrawal was lost.
const PERSISTENT_KEY_PREFIXES: [&str; 3] =
    ["redisson_lock_token:", "redission_recovery:", "redission_lock_leader:"];

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum Topology {
    Standalone,
    Endpoint { replica_count: usize },
    Sentinel { replica_count: usize },
    Cluster { replica_count: usize },
}

impl Topology {
    pub const ALL: [Self; 5] = [
        Self::Standalone,
        Self::Endpoint { replica_count: 2 },
        Self::Sentinel { replica_count: 1 },
        Self::Sentinel { replica_count: 3 },
        Self::Cluster { replica_count: 2 },
    ];

    /// Returns a heading such as `Sentinel 1+3`, for a primary and three replicas.
    pub fn get_label(self) -> String {
        match self {
            Self::Standalone => "Standalone".to_owned(),
            Self::Endpoint { replica_count } => format!("Endpoint 1+{replica_count}"),
            Self::Sentinel { replica_count } => format!("Sentinel 1+{replica_count}"),
            Self::Cluster { replica_count } => format!("Cluster 1+{replica_count}"),
        }
    }

    /// Returns the label in a form for test and file names, such as `sentinel_3`.
    pub fn get_id(self) -> String {
        self.get_label().to_lowercase().replace(" 1+", "_")
    }
}

pub enum Servers {
    Standalone(Box<Server>),
    Endpoint(Endpoint),
    Sentinel(Sentinel),
    Cluster(Cluster),
}

impl Servers {
    pub fn start(topology: Topology) -> Self {
        // `volatile-ttl` evicts locks before any key with a longer TTL.
        let setup = Setup::new()
            .with_partitions()
            .with_config(format!("maxmemory {MAX_MEMORY_BYTES}"))
            .with_config("maxmemory-policy volatile-ttl");
        let timeout_ms = FAILURE_TIMEOUT.as_millis();
        match topology {
            Topology::Standalone => Self::Standalone(setup.start_standalone().into()),
            Topology::Endpoint { replica_count } => {
                Self::Endpoint(setup.with_replicas(replica_count).start_endpoint())
            }
            Topology::Sentinel { replica_count } => {
                let config = format!("sentinel down-after-milliseconds {} {timeout_ms}", Sentinel::SERVICE);
                Self::Sentinel(
                    setup.with_replicas(replica_count).with_sentinel_config(config).start_sentinel(),
                )
            }
            Topology::Cluster { replica_count } => {
                let config = format!("cluster-node-timeout {timeout_ms}");
                Self::Cluster(setup.with_replicas(replica_count).with_config(config).start_cluster())
            }
        }
    }

    pub fn get_deployment(&self) -> &dyn Deployment {
        match self {
            Self::Standalone(server) => server.as_ref(),
            Self::Endpoint(endpoint) => endpoint,
            Self::Sentinel(group) => group,
            Self::Cluster(cluster) => cluster,
        }
    }

    /// Returns the URL for a worker on `host`. Under Sentinel, hosts 1 and 2 list only one sentinel.
    pub fn get_url(&self, host: ClientHost) -> String {
        let url = match (self, host) {
            (Self::Sentinel(group), ClientHost(index @ (1 | 2))) => {
                let address = group.get_sentinels()[usize::from(index)].get_address();
                format!("redis+sentinel://{address}/{}", Sentinel::SERVICE)
            }
            _ => self.get_deployment().get_url(),
        };
        host.get_url(&url)
    }

    /// Returns the primary that server faults target.
    pub fn get_target_primary(&self) -> &Server {
        self.get_deployment().get_primary_for(TARGET_TAG)
    }

    pub fn get_replicas_of(&self, primary: &Server) -> Vec<&Server> {
        match self {
            Self::Standalone(_) => Vec::new(),
            Self::Endpoint(endpoint) => endpoint.get_replicas(),
            Self::Sentinel(group) => group.get_replicas(),
            Self::Cluster(cluster) => cluster.get_replicas_of(primary),
        }
    }

    /// Waits for the automatic failover of `primary` to one of `candidates`.
    pub fn wait_for_failover(&self, primary: &Server, candidates: &[&Server]) {
        match self {
            Self::Standalone(_) => unreachable!("a standalone server has no replica"),
            Self::Endpoint(_) => {
                sleep(ENDPOINT_FAILURE_TIMEOUT);
                let get_offset =
                    |node: &&&Server| node.get_info_field("slave_repl_offset")?.parse::<u64>().ok();
                self.force_failover(primary, candidates.iter().max_by_key(get_offset).expect("no candidate"));
            }
            Self::Sentinel(group) => _ = group.wait_for_successor(primary),
            Self::Cluster(cluster) => _ = cluster.wait_for_successor(primary, TARGET_TAG),
        }
    }

    /// Promotes `replica` without the cooperation of `primary`. Sentinel selects a replica itself.
    pub fn force_failover(&self, primary: &Server, replica: &Server) {
        match self {
            Self::Standalone(_) => unreachable!("a standalone server has no replica"),
            Self::Endpoint(endpoint) => {
                replica.promote();
                endpoint.move_to(replica);
            }
            Self::Sentinel(group) => {
                let sentinel = &group.get_sentinels()[0];
                wait_until_blocking("the sentinel names a new primary", || {
                    let (_, port): (String, u16) =
                        sentinel.query(&["SENTINEL", "GET-MASTER-ADDR-BY-NAME", Sentinel::SERVICE]);
                    if port == primary.get_port() {
                        // The command fails while a failover is in progress or no replica is eligible.
                        let _ = sentinel.try_query::<()>(&["SENTINEL", "FAILOVER", Sentinel::SERVICE]);
                    }
                    port != primary.get_port()
                });
            }
            Self::Cluster(_) => replica.run_command(&["CLUSTER", "FAILOVER", "TAKEOVER"]),
        }
    }

    /// Makes all other nodes replicate the new primary. Sentinel alone would take over 10 s.
    pub fn reconfigure_replicas(&self) {
        if let Self::Cluster(cluster) = self {
            return cluster.wait_for_convergence();
        }
        let primary = self.get_target_primary();
        for replica in self.get_replicas_of(primary) {
            replica.replicate_from(primary);
        }
    }

    /// Waits until a failover or a slot migration is possible.
    pub fn wait_for_convergence(&self) {
        match self {
            Self::Standalone(_) | Self::Endpoint(_) => self.reconfigure_replicas(),
            Self::Sentinel(group) => group.wait_for_convergence(),
            Self::Cluster(cluster) => cluster.wait_for_convergence(),
        }
    }

    /// Returns the keys and subscriptions that must not exist once all workers have exited.
    pub fn list_leaks(&self) -> Vec<String> {
        let mut leaks = self.get_deployment().list_keys("*");
        leaks.retain(|key| !PERSISTENT_KEY_PREFIXES.iter().any(|prefix| key.starts_with(prefix)));
        leaks.extend(self.get_deployment().list_channels("redis*"));
        leaks
    }
}
