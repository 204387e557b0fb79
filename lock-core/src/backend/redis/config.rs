//! A client's settings, and the addresses of its servers.

use std::ops::RangeInclusive;
use std::str::FromStr;
use std::sync::Arc;
use std::time::Duration;

use redis::{ConnectionAddr, ConnectionInfo};

use super::credentials::{CredentialsProvider, CredentialsSource};
#[cfg(feature = "tls")]
use super::tls::TlsConfig;
use crate::error::LockError;

const TIMEOUT_RANGE: RangeInclusive<Duration> = Duration::from_millis(1)..=Duration::from_hours(1);

/// How many replicas must have a grant or a renewal before it counts.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub enum ReplicaAck {
    /// Every replica that is in sync. While one is not, grants and renewals count only as long as the
    /// sentinels, the cluster or the URL's host name confirm the primary.
    #[default]
    Auto,
    /// None. A failover can then lose a lock that was just granted.
    Off,
    /// This many, with no confirmation. With fewer online, no lock is granted. With more, a partition
    /// can leave two primaries that both grant.
    AtLeast(u32),
}

/// Parses `auto`, `off`, or the number for [`AtLeast`](Self::AtLeast).
impl FromStr for ReplicaAck {
    type Err = LockError;

    fn from_str(text: &str) -> Result<Self, LockError> {
        match text.to_ascii_lowercase().as_str() {
            "auto" => Ok(Self::Auto),
            "off" => Ok(Self::Off),
            count => count
                .parse()
                .map(Self::AtLeast)
                .map_err(|_| LockError::invalid("expected auto, off or a number")),
        }
    }
}

#[derive(Clone)]
pub(crate) struct Settings {
    pub(crate) command_timeout: Duration,
    pub(crate) replica_ack: ReplicaAck,
    pub(crate) replica_timeout: Duration,
    pub(crate) max_recovery_period: Duration,
    pub(crate) allow_eviction: bool,
    pub(crate) detects_deadlocks: bool,
    pub(crate) credentials_provider: Option<CredentialsProvider>,
    pub(crate) sentinel_user: Option<String>,
    pub(crate) sentinel_password: Option<String>,
}

impl Default for Settings {
    fn default() -> Self {
        Self {
            command_timeout: Duration::from_secs(2),
            replica_ack: ReplicaAck::Auto,
            replica_timeout: Duration::from_secs(1),
            max_recovery_period: Duration::from_secs(30),
            allow_eviction: false,
            detects_deadlocks: true,
            credentials_provider: None,
            sentinel_user: None,
            sentinel_password: None,
        }
    }
}

impl Settings {
    pub(crate) fn check(&self) -> Result<(), LockError> {
        for (name, timeout) in
            [("command_timeout", self.command_timeout), ("replica_timeout", self.replica_timeout)]
        {
            if !TIMEOUT_RANGE.contains(&timeout) {
                return Err(LockError::invalid(format!(
                    "`{name}` must be from 1 ms to 1 hour, got {timeout:?}"
                )));
            }
        }
        if self.sentinel_user.is_some() && self.sentinel_password.is_none() {
            return Err(LockError::invalid("`sentinel_user` requires `sentinel_password`"));
        }
        Ok(())
    }
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub(super) enum Topology {
    Standalone,
    Sentinel { master: String },
    Cluster,
}

pub(super) type Address = (String, u16);

/// The host that a cluster reports for a node that is to be reached by a host name and announces none.
pub(super) const UNKNOWN_ENDPOINT: &str = "?";

#[derive(Clone)]
pub(crate) struct RedisConfig {
    pub(super) topology: Topology,
    /// The only server or, with another address, any data node.
    pub(super) info: ConnectionInfo,
    /// The sentinels, or the cluster nodes to query first.
    pub(super) seeds: Vec<Address>,
    /// Overrides the credentials in `info`.
    pub(super) credentials: Option<Arc<CredentialsSource>>,
    /// `None` without TLS, and where `info` has TLS settings that only the `redis` crate can read.
    #[cfg(feature = "tls")]
    pub(super) tls: Option<TlsConfig>,
}

impl RedisConfig {
    pub(super) fn new(topology: Topology, info: ConnectionInfo, seeds: Vec<Address>) -> Self {
        Self {
            #[cfg(feature = "tls")]
            tls: matches!(info.addr(), ConnectionAddr::TcpTls { insecure: false, tls_params: None, .. })
                .then(|| TlsConfig::new(&seeds)),
            credentials: None,
            topology,
            info,
            seeds,
        }
    }

    pub(crate) fn standalone(info: ConnectionInfo) -> Self {
        Self::new(Topology::Standalone, info, Vec::new())
    }

    /// Whether this crate makes the TLS connections, and not the `redis` crate.
    pub(super) fn has_own_tls(&self) -> bool {
        cfg_select! {
            feature = "tls" => self.tls.is_some(),
            _ => false,
        }
    }

    pub(super) fn get_connection_info(&self, address: &Address) -> ConnectionInfo {
        let mut addr = self.info.addr().clone();
        if let ConnectionAddr::Tcp(host, port) | ConnectionAddr::TcpTls { host, port, .. } = &mut addr {
            host.clone_from(&address.0);
            *port = address.1;
        }
        self.info.clone().set_addr(addr)
    }

    #[cfg(feature = "tls")]
    pub(crate) fn with_certificates(self, certificates: redis::TlsCertificates) -> Result<Self, LockError> {
        if certificates.root_cert.is_none() && certificates.client_tls.is_none() {
            return Ok(self);
        }
        let ConnectionAddr::TcpTls { insecure, .. } = self.info.addr() else {
            return Err(LockError::invalid("`tls_ca` and `tls_identity` need a rediss:// URL"));
        };
        if *insecure {
            let client = redis::Client::build_with_tls(self.info, certificates)
                .map_err(|error| LockError::invalid(format!("the TLS settings cannot be used: {error}")))?;
            return Ok(Self { info: client.get_connection_info().clone(), ..self });
        }
        Ok(Self { tls: Some(TlsConfig::new(&self.seeds).with_certificates(&certificates)?), ..self })
    }

    pub(crate) fn with_server_name(self, name: Option<&str>) -> Result<Self, LockError> {
        match (name, self) {
            (None, config) => Ok(config),
            #[cfg(feature = "tls")]
            (Some(name), mut config) if config.has_own_tls() => {
                config.tls = config.tls.map(|tls| tls.with_server_name(name)).transpose()?;
                Ok(config)
            }
            (Some(_), _) => Err(LockError::invalid(
                "`tls_server_name` needs a rediss:// URL without #insecure; with a `redis` client that has \
                 certificates of its own, also pass them to `tls_ca` and `tls_identity`",
            )),
        }
    }
}
