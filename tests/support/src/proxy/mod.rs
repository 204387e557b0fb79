//! A TCP proxy that injects faults.

mod fault;
mod listener;
mod relay;
mod service;
mod source;

use std::sync::atomic::{AtomicU16, AtomicUsize, Ordering::SeqCst};
use std::sync::{Arc, Mutex};
use std::time::Duration;

use tokio::sync::watch;

use fault::PendingFault;
pub use fault::{Fault, FaultHandle};
use listener::Listener;
pub use service::{Behaviour, InfoSource, Routing, Service};
pub(crate) use source::SourceFilter;

/// Relays connections to a loopback port.
pub struct Proxy {
    listener: Listener,
    shared: Arc<Shared>,
}

#[derive(Default)]
struct Shared {
    upstream: AtomicU16,
    network: watch::Sender<Network>,
    pending_faults: Mutex<Vec<PendingFault>>,
    accepted: AtomicUsize,
    open: AtomicUsize,
}

/// Connections are numbered in the order they were accepted.
#[derive(Default)]
struct Network {
    is_refusing: bool,
    blackhole: bool,
    delay: Duration,
    closed_below: usize,
    blackholed_below: usize,
    source_filter: SourceFilter,
}

impl Proxy {
    pub fn start(upstream: u16) -> Self {
        let shared = Arc::new(Shared { upstream: upstream.into(), ..Shared::default() });
        let listener = Listener::start({
            let shared = shared.clone();
            move |client| relay::accept_connection(client, &shared)
        });
        Self { listener, shared }
    }

    pub fn get_port(&self) -> u16 {
        self.listener.get_port()
    }

    pub fn get_url(&self) -> String {
        self.listener.get_url()
    }

    /// Routes new connections to the port `upstream`, like a DNS change. Open connections are unaffected.
    pub fn set_upstream_port(&self, upstream: u16) {
        self.shared.upstream.store(upstream, SeqCst);
    }

    /// Closes the open connections. New connections are unaffected.
    pub fn close_connections(&self) {
        self.update_network(|network| network.closed_below = self.get_accepted_count());
    }

    /// Closes the open connections, and each new one at once, until [`clear_faults`](Self::clear_faults).
    pub fn refuse_connections(&self) {
        self.update_network(|network| network.is_refusing = true);
        self.close_connections();
    }

    /// Accepts connections and forwards nothing. As with TCP, the bytes sent meanwhile arrive after
    /// [`clear_faults`](Self::clear_faults), unless the connection was closed first.
    pub fn blackhole_traffic(&self) {
        self.update_network(|network| network.blackhole = true);
    }

    /// Permanently stops forwarding on the open connections without closing them, like a firewall that has
    /// dropped their state. New connections are unaffected.
    pub fn blackhole_open_connections(&self) {
        self.update_network(|network| network.blackholed_below = self.get_accepted_count());
    }

    /// Adds `delay` in each direction, until [`clear_faults`](Self::clear_faults).
    pub fn set_delay(&self, delay: Duration) {
        self.update_network(|network| network.delay = delay);
    }

    /// Ends `refuse_connections`, `blackhole_traffic` and `set_delay`.
    pub fn clear_faults(&self) {
        self.update_network(|network| {
            network.is_refusing = false;
            network.blackhole = false;
            network.delay = Duration::ZERO;
        });
    }

    /// Applies `fault` to the next request that contains `text`, unless the handle is dropped first.
    ///
    /// A server's first reply to a script may be NOSCRIPT, so run the script once beforehand.
    pub fn inject_fault(&self, text: &str, fault: Fault) -> FaultHandle {
        let (pending_fault, handle) = fault::create_fault(text, fault);
        self.shared.pending_faults.lock().unwrap().push(pending_fault);
        handle
    }

    /// Returns the total number of accepted connections.
    pub fn get_accepted_count(&self) -> usize {
        self.shared.accepted.load(SeqCst)
    }

    /// Returns the number of open connections.
    pub fn get_open_count(&self) -> usize {
        self.shared.open.load(SeqCst)
    }

    pub(crate) fn set_source_filter(&self, filter: SourceFilter) {
        self.update_network(|network| network.source_filter = filter);
    }

    fn update_network(&self, change: impl FnOnce(&mut Network)) {
        self.shared.network.send_modify(change);
    }
}
