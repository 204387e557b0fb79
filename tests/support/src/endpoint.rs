//! A primary and its replicas behind one `redis://` address, as a managed service provides them.

use std::sync::atomic::{AtomicUsize, Ordering::SeqCst};

use crate::{Deployment, Proxy, Server, Setup};

/// A replication group whose address stands for a DNS name. Nothing fails over automatically: a
/// test calls [`Server::promote`], [`move_to`](Self::move_to) and [`Server::replicate_from`].
pub struct Endpoint {
    nodes: Vec<Server>,
    resolver: Proxy,
    primary_index: AtomicUsize,
}

impl Endpoint {
    pub(crate) fn launch(setup: &Setup) -> Self {
        let nodes = setup.start_replication_group();
        let resolver = Proxy::start(nodes[0].get_port());
        Self { nodes, resolver, primary_index: AtomicUsize::new(0) }
    }

    /// Returns the node that new connections reach.
    pub fn get_primary(&self) -> &Server {
        &self.nodes[self.primary_index.load(SeqCst)]
    }

    /// Returns every other node.
    pub fn get_replicas(&self) -> Vec<&Server> {
        let primary_port = self.get_primary().get_port();
        self.nodes.iter().filter(|node| node.get_port() != primary_port).collect()
    }

    /// Routes new connections to `node`. Open connections stay with their node.
    pub fn move_to(&self, node: &Server) {
        let index = self.nodes.iter().position(|candidate| candidate.get_port() == node.get_port());
        self.primary_index.store(index.expect("`node` is not in this group"), SeqCst);
        self.resolver.set_upstream_port(node.get_port());
    }
}

impl Deployment for Endpoint {
    fn get_url(&self) -> String {
        self.resolver.get_url()
    }

    fn get_nodes(&self) -> &[Server] {
        &self.nodes
    }

    fn get_primary_for(&self, _key: &str) -> &Server {
        self.get_primary()
    }
}
