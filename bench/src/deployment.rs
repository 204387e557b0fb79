//! The servers of a scenario, and their metrics.

use std::time::Duration;

use anyhow::{Context, Result};
use lock_testkit::{Cluster, Sentinel, Server};
use redis::InfoDict;

use crate::proxy::{Proxy, measure_ping_time};
use crate::workload::{COUNTER_KEY, Endpoint, Topology};

#[derive(Clone, Copy, PartialEq)]
pub enum DeploymentKind {
    Standalone,
    /// Standalone, behind the [`Proxy`].
    Delayed,
    /// A primary, one replica and three sentinels.
    Sentinel,
    /// Three primaries and no replicas.
    Cluster,
}

pub struct Deployment {
    pub endpoint: Endpoint,
    /// The PING round-trip time of a standalone server, through the proxy if there is one.
    pub ping_time: Option<Duration>,
    proxy: Option<Proxy>,
    servers: Box<dyn lock_testkit::Deployment>,
}

/// Cumulative counters, summed over all data nodes.
#[derive(Default)]
pub struct ServerMetrics {
    pub cpu_seconds: f64,
    pub script_call_count: u64,
    /// A renewal calls PEXPIRE once per lock.
    pub pexpire_call_count: u64,
    /// The value of [`COUNTER_KEY`].
    pub counter: usize,
    pub round_trip_count: Option<u64>,
}

impl Deployment {
    pub fn start(deployment_kind: DeploymentKind) -> Result<Self> {
        let make_endpoint = |topology, servers: &[Server]| Endpoint {
            topology,
            addresses: servers.iter().map(Server::get_address).collect(),
            service: Sentinel::SERVICE.into(),
        };
        let make_direct = |endpoint, servers| Self { endpoint, ping_time: None, proxy: None, servers };
        Ok(match deployment_kind {
            DeploymentKind::Standalone | DeploymentKind::Delayed => {
                let server = Server::start();
                let proxy = (deployment_kind == DeploymentKind::Delayed)
                    .then(|| Proxy::start(&server.get_address()))
                    .transpose()?;
                let address = proxy.as_ref().map_or(server.get_address(), |proxy| proxy.address.clone());
                let ping_time = Some(measure_ping_time(&address)?);
                Self {
                    endpoint: Endpoint::new_standalone(address),
                    ping_time,
                    proxy,
                    servers: Box::new(server),
                }
            }
            DeploymentKind::Sentinel => {
                let group = Sentinel::start();
                make_direct(make_endpoint(Topology::Sentinel, group.get_sentinels()), Box::new(group))
            }
            DeploymentKind::Cluster => {
                let cluster = Cluster::start();
                make_direct(
                    make_endpoint(Topology::Cluster, lock_testkit::Deployment::get_nodes(&cluster)),
                    Box::new(cluster),
                )
            }
        })
    }

    pub fn flush(&self) -> Result<()> {
        for server in self.servers.get_primaries() {
            server.try_query::<()>(&["FLUSHALL"])?;
        }
        Ok(())
    }

    pub fn read_metrics(&self) -> Result<ServerMetrics> {
        let counter: Option<usize> =
            self.servers.get_primary_for(COUNTER_KEY).try_query(&["GET", COUNTER_KEY])?;
        let mut metrics = ServerMetrics {
            counter: counter.unwrap_or(0),
            round_trip_count: self.proxy.as_ref().map(Proxy::get_round_trip_count),
            ..ServerMetrics::default()
        };
        for server in self.servers.get_nodes() {
            let cpu: InfoDict = server.try_query(&["INFO", "cpu"])?;
            for field in ["used_cpu_user", "used_cpu_sys"] {
                metrics.cpu_seconds +=
                    cpu.get::<f64>(field).with_context(|| format!("INFO cpu has no field {field}"))?;
            }
            metrics.script_call_count += server.get_call_count("eval") + server.get_call_count("evalsha");
            metrics.pexpire_call_count += server.get_call_count("pexpire");
        }
        Ok(metrics)
    }
}
