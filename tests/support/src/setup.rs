//! The builder of deployments.

use crate::{Behaviour, Certificates, Cluster, Endpoint, Sentinel, Server, Service};

/// Settings for the servers of one deployment.
#[derive(Clone, Default)]
#[must_use]
pub struct Setup {
    pub(crate) config: Vec<String>,
    pub(crate) sentinel_config: Vec<String>,
    pub(crate) replicas: usize,
    pub(crate) has_proxies: bool,
    pub(crate) has_partitions: bool,
    pub(crate) tls: Option<Certificates>,
}

impl Setup {
    pub fn new() -> Self {
        Self::default()
    }

    /// Adds a line of `redis.conf` to every data node. It overrides the defaults.
    pub fn with_config(mut self, line: impl Into<String>) -> Self {
        self.config.push(line.into());
        self
    }

    /// Removes `commands` from every data node, for scripts too.
    pub fn without_commands(self, commands: &[&str]) -> Self {
        commands
            .iter()
            .fold(self, |setup, command| setup.with_config(format!("rename-command {command} \"\"")))
    }

    /// Adds a line of `sentinel.conf` to every sentinel. It overrides the defaults.
    pub fn with_sentinel_config(mut self, line: impl Into<String>) -> Self {
        self.sentinel_config.push(line.into());
        self
    }

    /// Sets the number of replicas per primary, except on a standalone server. The default is 0.
    pub fn with_replicas(mut self, count: usize) -> Self {
        self.replicas = count;
        self
    }

    /// Puts a [`Proxy`](crate::Proxy) in front of every data node, which announces the proxy's port
    /// as its own. Replicas and sentinels then go through it too; the cluster bus does not.
    pub fn with_proxies(mut self) -> Self {
        self.has_proxies = true;
        self
    }

    /// [`with_proxies`](Self::with_proxies), and proxies in front of the sentinels and the cluster bus
    /// too, as a [`Partition`](crate::Partition) requires. It does not work with TLS.
    pub fn with_partitions(mut self) -> Self {
        self.has_partitions = true;
        self.with_proxies()
    }

    /// Serves TLS only. `.with_config("tls-auth-clients yes")` requires a client certificate too.
    pub fn with_tls(mut self, certificates: &Certificates) -> Self {
        self.tls = Some(certificates.clone());
        self
    }

    pub fn start_standalone(&self) -> Server {
        Server::start_data_node(self, |_| String::new())
    }

    /// Starts a primary and its replicas behind one address.
    pub fn start_endpoint(&self) -> Endpoint {
        Endpoint::launch(self)
    }

    /// Starts independent servers behind a proxy with `behaviour`.
    pub fn start_service(&self, behaviour: Behaviour) -> Service {
        Service::launch(self, behaviour)
    }

    /// Starts a primary, its replicas and three sentinels.
    pub fn start_sentinel(&self) -> Sentinel {
        Sentinel::launch(self)
    }

    /// Starts three primaries and their replicas.
    pub fn start_cluster(&self) -> Cluster {
        Cluster::launch(self)
    }

    /// Starts a primary, which is the first element, and its replicas.
    pub(crate) fn start_replication_group(&self) -> Vec<Server> {
        let nodes: Vec<_> = (0..=self.replicas).map(|_| self.start_standalone()).collect();
        for replica in &nodes[1..] {
            replica.replicate_from(&nodes[0]);
        }
        nodes
    }
}
