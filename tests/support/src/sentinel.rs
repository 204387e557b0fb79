//! A primary and its replicas under three sentinels.

use std::collections::HashMap;

use crate::deployment::format_url;
use crate::server::ADMIN_USER;
use crate::wait::{wait_for_value, wait_until_blocking};
use crate::{Deployment, Server, Setup};

const SENTINEL_COUNT: usize = 3;

type Fields = HashMap<String, String>;

/// A Sentinel group with a `down-after-milliseconds` of 1500.
pub struct Sentinel {
    sentinels: Vec<Server>,
    nodes: Vec<Server>,
}

impl Sentinel {
    /// The master name in the sentinels' configuration.
    pub const SERVICE: &str = "locks";

    /// Starts a group with one replica. Use [`Setup`] for other configurations.
    pub fn start() -> Self {
        Setup::new().with_replicas(1).start_sentinel()
    }

    pub(crate) fn launch(setup: &Setup) -> Self {
        let nodes = setup.start_replication_group();
        let (service, port) = (Self::SERVICE, nodes[0].get_port());
        let make_config = |sentinel: &Server| {
            let password = sentinel.get_host_id().get_password();
            let mut config = format!(
                "sentinel monitor {service} 127.0.0.1 {port} 2
             sentinel auth-user {service} {ADMIN_USER}
             sentinel auth-pass {service} {password}
             sentinel down-after-milliseconds {service} 1500
             sentinel failover-timeout {service} 4000"
            );
            if setup.has_partitions {
                config += &format!(
                    "
                 sentinel announce-ip 127.0.0.1
                 sentinel announce-port {}
                 sentinel sentinel-user {ADMIN_USER}
                 sentinel sentinel-pass {password}",
                    sentinel.get_port()
                );
            }
            config
        };
        let sentinels = (0..SENTINEL_COUNT).map(|_| Server::start_sentinel(setup, make_config)).collect();
        let group = Self { sentinels, nodes };
        group.wait_for_convergence();
        group
    }

    pub fn get_sentinels(&self) -> &[Server] {
        &self.sentinels
    }

    /// Returns the running primary that all running sentinels name. Waits for one during a failover.
    pub fn get_primary(&self) -> &Server {
        wait_for_value("the sentinels agree on a running primary", || {
            let views: Vec<_> = self.iter_running_sentinels().map(get_primary_state).collect();
            let is_named =
                |node: &&Server| views.iter().all(|view| view["port"] == node.get_port().to_string());
            self.nodes.iter().find(is_named).filter(|node| node.is_primary())
        })
    }

    /// Waits until a majority of the sentinels name a primary other than `old_primary`, and returns it.
    /// Unlike [`get_primary`](Self::get_primary), it works during a partition.
    pub fn wait_for_successor(&self, old_primary: &Server) -> &Server {
        wait_for_value("a majority of the sentinels name a new primary", || {
            let states: Vec<_> = self.iter_running_sentinels().map(get_primary_state).collect();
            self.nodes.iter().filter(|node| node.get_port() != old_primary.get_port()).find(|node| {
                let port = node.get_port().to_string();
                states.iter().filter(|state| state["port"] == port).count() > SENTINEL_COUNT / 2
            })
        })
    }

    /// Returns every node except the primary.
    pub fn get_replicas(&self) -> Vec<&Server> {
        let primary = self.get_primary().get_port();
        self.nodes.iter().filter(|node| node.get_port() != primary).collect()
    }

    /// Promotes a replica by `SENTINEL FAILOVER` and returns it. As in production, the old primary
    /// keeps accepting writes for several seconds.
    pub fn run_failover(&self) -> &Server {
        let old = self.get_primary().get_port();
        wait_for_value("a replica is promoted", || {
            let primary = self.get_primary();
            if primary.get_port() != old {
                return Some(primary);
            }
            // The command fails while a failover is in progress or no replica is eligible.
            let sentinel = self.iter_running_sentinels().next()?;
            if sentinel.try_query::<()>(&["SENTINEL", "FAILOVER", Self::SERVICE]).is_ok() {
                wait_until_blocking("the failover ends", || {
                    !get_primary_state(sentinel)["flags"].contains("failover")
                });
            }
            None
        })
    }

    /// Waits until every running node replicates the primary and the sentinels could fail over.
    pub fn wait_for_convergence(&self) {
        wait_until_blocking("the Sentinel group converges", || {
            let replicas = self.nodes.iter().filter(|node| node.is_running()).count() - 1;
            self.get_primary().count_online_replicas() >= replicas
                && self.iter_running_sentinels().all(|sentinel| {
                    let view = get_primary_state(sentinel);
                    view["flags"] == "master"
                        && view["num-other-sentinels"] == (SENTINEL_COUNT - 1).to_string()
                        && count_eligible_replicas(sentinel) >= replicas
                })
        });
    }

    fn iter_running_sentinels(&self) -> impl Iterator<Item = &Server> {
        self.sentinels.iter().filter(|sentinel| sentinel.is_running())
    }
}

fn get_primary_state(sentinel: &Server) -> Fields {
    sentinel.query(&["SENTINEL", "MASTER", Sentinel::SERVICE])
}

fn count_eligible_replicas(sentinel: &Server) -> usize {
    let replicas: Vec<Fields> = sentinel.query(&["SENTINEL", "REPLICAS", Sentinel::SERVICE]);
    let is_eligible = |view: &&Fields| view["flags"] == "slave" && view["master-link-status"] == "ok";
    replicas.iter().filter(is_eligible).count()
}

impl Deployment for Sentinel {
    fn get_url(&self) -> String {
        format!("{}/{}", format_url("sentinel", &self.sentinels), Self::SERVICE)
    }

    fn get_nodes(&self) -> &[Server] {
        &self.nodes
    }

    fn get_sentinels(&self) -> &[Server] {
        &self.sentinels
    }

    fn get_primary_for(&self, _key: &str) -> &Server {
        self.get_primary()
    }
}
