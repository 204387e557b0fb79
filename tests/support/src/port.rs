//! Loopback ports that stay reserved across a server restart.

use std::net::{Ipv4Addr, SocketAddr, UdpSocket};
use std::ops::Range;
use std::sync::LazyLock;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};

use tokio::net::TcpSocket;

/// These ports and their cluster bus ports are below the ephemeral port range.
const CANDIDATE_PORTS: Range<u16> = 11_000..21_000;
const BUS_OFFSET: u16 = 10_000;

/// A TCP port that is reserved against other tests in all processes.
pub(crate) struct Port {
    pub number: u16,
    /// Binding the UDP port of the same number is the reservation. It ends with this process.
    _reservation: UdpSocket,
}

impl Port {
    pub fn reserve() -> Self {
        CANDIDATE_PORTS
            .map(|_| take_next_number())
            .find_map(Self::try_reserve)
            .expect("no free loopback port")
    }

    /// Returns the cluster bus port of a node that listens on this port.
    pub fn get_bus_port(&self) -> u16 {
        self.number + BUS_OFFSET
    }

    fn try_reserve(number: u16) -> Option<Self> {
        let _reservation = UdpSocket::bind(get_loopback_address(number)).ok()?;
        let port = Self { number, _reservation };
        (is_free(number) && is_free(port.get_bus_port())).then_some(port)
    }
}

/// Counts up from a random start, so that a process reuses a port as late as possible. A client that is
/// still retrying a release would take another test's server for its own, restarted, and begin a recovery
/// period there.
fn take_next_number() -> u16 {
    static NEXT_INDEX: LazyLock<AtomicUsize> =
        LazyLock::new(|| fastrand::usize(..CANDIDATE_PORTS.len()).into());
    CANDIDATE_PORTS.start + (NEXT_INDEX.fetch_add(1, Relaxed) % CANDIDATE_PORTS.len()) as u16
}

pub(crate) fn get_loopback_address(port: u16) -> SocketAddr {
    (Ipv4Addr::LOCALHOST, port).into()
}

/// Binds without listening, so that a socket inherited by a concurrent fork cannot block the server.
fn is_free(port: u16) -> bool {
    let bound = TcpSocket::new_v4().and_then(|socket| {
        socket.set_reuseaddr(true)?;
        socket.bind(get_loopback_address(port))
    });
    bound.is_ok()
}
