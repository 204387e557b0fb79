//! A proxy that parses commands, and emulates a hosted service or a sharding proxy over real servers.

mod behaviour;
mod resp;
mod session;

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering::SeqCst};

pub use behaviour::{Behaviour, InfoSource, Routing};

use super::listener::Listener;
use crate::{Deployment, Server, Setup};

/// Independent servers behind one `redis://` address. Each command goes to the server of its first key,
/// through that server's own [`Proxy`](super::Proxy) if it has one.
pub struct Service {
    listener: Listener,
    shared: Arc<Shared>,
    nodes: Vec<Server>,
}

struct Shared {
    behaviour: Behaviour,
    upstream_ports: Vec<u16>,
    checks_slots: AtomicBool,
    accepted_count: AtomicUsize,
    cross_slot_count: AtomicUsize,
}

impl Service {
    pub(crate) fn launch(setup: &Setup, behaviour: Behaviour) -> Self {
        let nodes: Vec<_> = (0..behaviour.shard_count).map(|_| setup.start_standalone()).collect();
        let shared = Arc::new(Shared {
            behaviour,
            upstream_ports: nodes.iter().map(Server::get_port).collect(),
            checks_slots: AtomicBool::new(true),
            accepted_count: AtomicUsize::new(0),
            cross_slot_count: AtomicUsize::new(0),
        });
        let listener = Listener::start({
            let shared = shared.clone();
            move |client| drop(tokio::spawn(session::run_session(client, shared.clone())))
        });
        Self { listener, shared, nodes }
    }

    pub fn get_port(&self) -> u16 {
        self.listener.get_port()
    }

    /// Suspends or resumes [`Behaviour::cross_slot_error`].
    pub fn set_slot_check(&self, is_enabled: bool) {
        self.shared.checks_slots.store(is_enabled, SeqCst);
    }

    /// Returns the number of commands that were refused because their keys have several slots.
    pub fn get_cross_slot_count(&self) -> usize {
        self.shared.cross_slot_count.load(SeqCst)
    }

    /// Returns the total number of accepted connections.
    pub fn get_accepted_count(&self) -> usize {
        self.shared.accepted_count.load(SeqCst)
    }
}

impl Deployment for Service {
    fn get_url(&self) -> String {
        self.listener.get_url()
    }

    fn get_nodes(&self) -> &[Server] {
        &self.nodes
    }

    /// A script stores its other keys on the server of its first, whatever their own routes.
    fn get_primary_for(&self, key: &str) -> &Server {
        let holder = self.nodes.iter().find(|node| node.query(&["EXISTS", key]));
        holder.unwrap_or(&self.nodes[self.shared.behaviour.get_shard_index(key.as_bytes())])
    }
}
