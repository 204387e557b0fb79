//! Network partitions on loopback.
//!
//! Every connection passes through a proxy, which identifies the source host from the connection's
//! first requests: see [`HostId`].

use crate::proxy::SourceFilter;
use crate::{Deployment, Proxy, Server};

const PASSWORD_PREFIX: &str = "testkit-host-";
/// Passwords have a fixed length, so that the ID can be parsed without parsing RESP.
const ID_DIGIT_COUNT: usize = 5;
const BUS_SIGNATURE: &[u8] = b"RCmb";
/// The offset of the sender's announced port in a cluster bus message.
const BUS_PORT_OFFSET: usize = 10;

/// A simulated machine: a server's announced port, or a client's index.
///
/// Replicas, sentinels and clients send it as their password, since the users that they log in as
/// accept any password. Cluster bus messages have it in their header.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct HostId(pub u16);

impl HostId {
    pub fn get_password(self) -> String {
        format!("{PASSWORD_PREFIX}{:0ID_DIGIT_COUNT$}", self.0)
    }

    /// Returns the host that sent `request`, or `None` if `request` does not identify it.
    pub fn parse(request: &[u8]) -> Option<Self> {
        if request.starts_with(BUS_SIGNATURE) {
            let port = request.get(BUS_PORT_OFFSET..)?.first_chunk()?;
            return Some(Self(u16::from_be_bytes(*port)));
        }
        let text = String::from_utf8_lossy(request);
        let (_, suffix) = text.split_once(PASSWORD_PREFIX)?;
        suffix.get(..ID_DIGIT_COUNT)?.parse().ok().map(Self)
    }
}

/// A simulated client machine, by index. A [`Partition`] can put it on the isolated side.
///
/// A client runs on it if it connects to [`get_url`](Self::get_url) and, under Sentinel, logs in to
/// the sentinels as [`USER`](Self::USER) with [`get_password`](Self::get_password). Other clients
/// are never on the isolated side.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct ClientHost(pub u8);

impl ClientHost {
    pub const USER: &str = "default";

    pub fn get_password(self) -> String {
        self.get_host_id().get_password()
    }

    /// Adds this host's credentials to `url`.
    pub fn get_url(self, url: &str) -> String {
        url.replacen("://", &format!("://{}:{}@", Self::USER, self.get_password()), 1)
    }

    fn get_host_id(self) -> HostId {
        HostId(self.0.into())
    }
}

/// Blocks traffic between hosts until it is dropped. Connections stay open and, as with TCP, the
/// bytes sent meanwhile are delivered afterwards.
///
/// A deployment can have one at a time, and needs
/// [`Setup::with_partitions`](crate::Setup::with_partitions).
#[must_use = "dropping a partition ends it"]
pub struct Partition<'a> {
    proxies: Vec<&'a Proxy>,
}

impl<'a> Partition<'a> {
    /// Separates `servers` (data nodes and sentinels) and `clients` from all other hosts. Each side
    /// stays connected internally.
    pub fn isolate(deployment: &'a dyn Deployment, servers: &[&Server], clients: &[ClientHost]) -> Self {
        let server_ids = servers.iter().map(|server| server.get_host_id());
        let isolated_ids: Vec<_> = server_ids.chain(clients.iter().map(|host| host.get_host_id())).collect();
        let mut proxies = Vec::new();
        for server in deployment.get_nodes().iter().chain(deployment.get_sentinels()) {
            let filter = if isolated_ids.contains(&server.get_host_id()) {
                SourceFilter::AllowOnly(isolated_ids.clone())
            } else {
                SourceFilter::Block(isolated_ids.clone())
            };
            for proxy in server.iter_partition_proxies() {
                proxy.set_source_filter(filter.clone());
                proxies.push(proxy);
            }
        }
        Self { proxies }
    }

    /// Blocks only the replication streams from `primary` to `replicas`. Clients, sentinels and the
    /// cluster bus still reach every node.
    pub fn stall_replication(primary: &'a Server, replicas: &[&Server]) -> Self {
        let proxy = primary.get_proxy();
        proxy
            .set_source_filter(SourceFilter::Block(replicas.iter().map(|node| node.get_host_id()).collect()));
        Self { proxies: vec![proxy] }
    }
}

impl Drop for Partition<'_> {
    fn drop(&mut self) {
        for proxy in &self.proxies {
            proxy.set_source_filter(SourceFilter::default());
        }
    }
}
