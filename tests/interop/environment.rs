//! The Redisson version and topology of a test. Tests share servers and a JVM, and use distinct lock names.

use std::fmt;
use std::sync::LazyLock;
use std::sync::atomic::{AtomicU32, Ordering::Relaxed};
use std::time::Duration;

use lock_core::Client;
use lock_testkit::{Cluster, Deployment, Sentinel, Server, Setup, wait_until};

use crate::java::{Session, Version};

/// Longer than the default, because the tests overload the machine.
const COMMAND_TIMEOUT: Duration = Duration::from_secs(10);

static STANDALONE: LazyLock<Server> = LazyLock::new(Server::start);
static SENTINEL: LazyLock<Sentinel> = LazyLock::new(|| {
    // Prevents a failover when the machine is overloaded.
    let down_after_config = format!("sentinel down-after-milliseconds {} 60000", Sentinel::SERVICE);
    Setup::new().with_replicas(1).with_sentinel_config(down_after_config).start_sentinel()
});
static CLUSTER: LazyLock<Cluster> =
    LazyLock::new(|| Setup::new().with_config("cluster-node-timeout 15000").start_cluster());

#[derive(Clone, Copy)]
pub enum Topology {
    Standalone,
    Sentinel,
    /// Redisson uses SPUBLISH and SSUBSCRIBE, as it does by default on Redis 7.
    ClusterSharded,
    /// Redisson uses PUBLISH and SUBSCRIBE.
    ClusterClassic,
}

impl Topology {
    pub const ALL: [Self; 4] = [Self::Standalone, Self::Sentinel, Self::ClusterSharded, Self::ClusterClassic];

    pub fn as_str(self) -> &'static str {
        match self {
            Self::Standalone => "standalone",
            Self::Sentinel => "sentinel",
            Self::ClusterSharded => "cluster_sharded",
            Self::ClusterClassic => "cluster_classic",
        }
    }

    pub fn is_cluster(self) -> bool {
        matches!(self, Self::ClusterSharded | Self::ClusterClassic)
    }

    /// Returns the servers whose addresses a client is configured with.
    pub fn get_seed_servers(self) -> &'static [Server] {
        match self {
            Self::Sentinel => SENTINEL.get_sentinels(),
            _ => self.get_deployment().get_nodes(),
        }
    }

    fn get_deployment(self) -> &'static dyn Deployment {
        match self {
            Self::Standalone => &*STANDALONE,
            Self::Sentinel => &*SENTINEL,
            Self::ClusterSharded | Self::ClusterClassic => &*CLUSTER,
        }
    }
}

#[derive(Clone, Copy)]
pub struct TestEnvironment {
    pub version: Version,
    pub topology: Topology,
}

impl TestEnvironment {
    pub fn get_deployment(self) -> &'static dyn Deployment {
        self.topology.get_deployment()
    }

    pub async fn connect_client(self) -> Client {
        self.connect_client_with_namespace("").await
    }

    pub async fn connect_client_with_namespace(self, namespace: &str) -> Client {
        let builder = Client::builder(&self.get_deployment().get_url()).namespace(namespace);
        builder.command_timeout(COMMAND_TIMEOUT).connect().await.unwrap()
    }

    /// Starts a thread in the shared JVM.
    pub async fn open_java_session(self) -> Session {
        self.version.get_shared_jvm().open_session(self.topology, "").await
    }

    /// Waits until a channel whose name contains `name` has a subscriber.
    pub async fn wait_for_subscriber(self, name: &str) {
        let pattern = format!("*{name}*");
        wait_until("a waiter subscribes", async || !self.get_deployment().list_channels(&pattern).is_empty())
            .await;
    }

    /// Waits until each Java waiter for a lock whose name contains `name` is parked. Redisson's handler of a write
    /// release wakes only parked threads, and the others then sleep until the lease that they last read expires.
    pub async fn wait_until_java_waiters_park(self, name: &str) {
        let mut session = self.open_java_session().await;
        wait_until("all Java waiters are parked", async || session.call(&["areWaitersParked", name]).await)
            .await;
    }

    /// Waits until the queue of the fair lock `name` has `length` entries.
    pub async fn wait_for_queue_length(self, name: &str, length: usize) {
        let primary = self.get_deployment().get_primary_for(name);
        let queue = format!("redisson_lock_queue:{{{name}}}");
        wait_until("the queue has the expected length", async || {
            primary.query::<usize>(&["LLEN", &queue]) == length
        })
        .await;
    }
}

impl fmt::Display for TestEnvironment {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}::{}", self.version.as_str(), self.topology.as_str())
    }
}

/// Returns a name that is not a substring of any other returned name.
pub fn make_unique_name() -> String {
    static NEXT: AtomicU32 = AtomicU32::new(0);
    format!("name-{:06}", NEXT.fetch_add(1, Relaxed))
}
