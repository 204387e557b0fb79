//! The deployments under test.

use std::sync::{LazyLock, OnceLock};

use lock_core::{ClientBuilder, ReplicaAck};
use lock_testkit::{Behaviour, Certificates, InfoSource, Proxy, Routing, Sentinel, wait_until_blocking};

use super::*;

pub static CERTIFICATES: LazyLock<Certificates> = LazyLock::new(Certificates::generate);

/// Runs a script on the shard of its first key, ignores hash tags, and speaks only RESP2.
pub const SHARDING_PROXY: Behaviour = Behaviour {
    shard_count: 2,
    routing: Routing::WholeKey,
    refused_commands: &["CLIENT", "HELLO", "INFO", "WAIT"],
    refusal_error: "unsupported command",
    ..Behaviour::TRANSPARENT
};

/// Refuses several slots with `ERR`, and reports an old version and a replica for which it has no `WAIT`.
const SLOT_PROXY: Behaviour = Behaviour {
    shard_count: 2,
    cross_slot_error: Some("ERR 'EVALSHA' command keys must in same slot"),
    info_source: InfoSource::Proxy(
        "redis_version:4.0.0\r\nredis_mode:standalone\r\nrole:master\r\nconnected_slaves:1\r\n\
         slave0:ip=127.0.0.1,port=1,state=online,offset=0,lag=0\r\n",
    ),
    refused_commands: &["RESTORE", "WAIT"],
    ..Behaviour::TRANSPARENT
};

#[derive(Clone, Copy)]
pub enum Topology {
    Standalone,
    Tls,
    Sentinel,
    Cluster,
    /// [`SHARDING_PROXY`].
    ShardingProxy,
    /// [`SLOT_PROXY`].
    SlotProxy,
    /// A cluster with replicas that lacks `WAIT` and classic pub/sub, also in scripts. It needs Redis 7.
    ServerlessCluster,
}

impl Topology {
    /// Starts dedicated servers behind proxies.
    pub fn start(self) -> Box<dyn Deployment> {
        let setup = setup_without_failover().with_proxies();
        match self {
            Self::Standalone => Box::new(setup.start_standalone()),
            Self::Tls => Box::new(setup.with_tls(&CERTIFICATES).start_standalone()),
            Self::Sentinel => Box::new(setup.with_replicas(1).start_sentinel()),
            Self::Cluster => Box::new(setup.with_replicas(1).start_cluster()),
            Self::ShardingProxy => Box::new(setup.start_service(SHARDING_PROXY)),
            Self::SlotProxy => Box::new(setup.start_service(SLOT_PROXY)),
            Self::ServerlessCluster => {
                let setup = setup.without_commands(&["PUBLISH", "SUBSCRIBE", "UNSUBSCRIBE", "WAIT"]);
                Box::new(setup.with_replicas(1).start_cluster())
            }
        }
    }

    /// Returns the servers shared by all tests that affect only their own names.
    pub fn get_shared(self) -> &'static dyn Deployment {
        static SHARED: [OnceLock<Box<dyn Deployment>>; 7] = [const { OnceLock::new() }; _];
        SHARED[self as usize].get_or_init(|| self.start()).as_ref()
    }
}

/// Returns the shared standalone server.
pub fn get_shared_server() -> &'static Server {
    &Topology::Standalone.get_shared().get_nodes()[0]
}

pub fn start_primary_with_replica() -> (Server, Server) {
    let (primary, replica) = (Server::start(), Server::start());
    replica.replicate_from(&primary);
    wait_until_blocking("the replica is online", || primary.count_online_replicas() == 1);
    (primary, replica)
}

/// Returns settings for servers that do not fail over, however loaded the machine.
pub fn setup_without_failover() -> Setup {
    Setup::new()
        .with_config("cluster-node-timeout 60000")
        .with_sentinel_config(format!("sentinel down-after-milliseconds {} 60000", Sentinel::SERVICE))
}

pub fn list_proxies(deployment: &dyn Deployment) -> impl Iterator<Item = &Proxy> {
    deployment.get_nodes().iter().map(Server::get_proxy)
}

/// Returns a builder that trusts the tests' certificate authority.
pub fn make_builder(url: &str) -> ClientBuilder {
    let builder = Client::builder(url);
    if url.starts_with("rediss") { builder.tls_ca(CERTIFICATES.ca.clone()) } else { builder }
}

/// For a test that restarts a server and is not about the recovery period.
pub fn shorten_recovery_period(builder: ClientBuilder) -> ClientBuilder {
    builder.max_recovery_period(SHORT_LEASE)
}

/// For a test of a replica that `ReplicaAck::Auto` would stop waiting for.
pub fn require_one_replica(builder: ClientBuilder) -> ClientBuilder {
    builder.replica_ack(ReplicaAck::AtLeast(1))
}

pub async fn connect_client(deployment: &dyn Deployment) -> Client {
    make_builder(&deployment.get_url()).connect().await.unwrap()
}
