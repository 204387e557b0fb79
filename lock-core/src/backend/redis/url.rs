//! Parses a URL. No message here repeats any part of one, since it may hold a password.

use percent_encoding::percent_decode_str;
use redis::{ConnectionAddr, ConnectionInfo, IntoConnectionInfo};

use super::config::{Address, RedisConfig, Topology};
use crate::error::LockError;

const SENTINEL_URL_EXAMPLE: &str = "redis+sentinel://host1:26379,host2:26379/master-name";
const CLUSTER_URL_EXAMPLE: &str = "redis+cluster://host1:6379,host2:6379";

#[derive(Clone)]
pub(crate) enum BackendConfig {
    Memory,
    Redis(Box<RedisConfig>),
}

impl BackendConfig {
    pub(crate) fn parse(url: &str) -> Result<Self, LockError> {
        if url.trim().starts_with(['"', '\'']) {
            return Err(LockError::invalid(
                "the Redis URL starts with a quotation mark; remove the quotes around it",
            ));
        }
        let Some((scheme, rest)) = url.trim().split_once(':').filter(|(_, rest)| rest.starts_with('/'))
        else {
            return Err(LockError::invalid("the Redis URL has no scheme; write redis://host:6379"));
        };
        let scheme = scheme.to_ascii_lowercase();
        let (base, topology) = scheme.split_once('+').unwrap_or((&scheme, ""));
        if matches!(base, "rediss" | "valkeys") {
            require_feature("tls", cfg!(feature = "tls"))?;
        }
        let config = match (base, topology) {
            ("memory", "") if rest.trim_start_matches('/').split('?').next() == Some("") => {
                return Ok(Self::Memory);
            }
            ("memory", "") => return Err(LockError::invalid("only query parameters may follow memory://")),
            ("redis" | "rediss" | "valkey" | "valkeys", "sentinel") => parse_sentinel_url(base, rest)?,
            ("redis" | "rediss" | "valkey" | "valkeys", "cluster") => parse_cluster_url(base, rest)?,
            ("redis" | "rediss" | "valkey" | "valkeys" | "unix", "" | "unix") => {
                RedisConfig::standalone(parse_connection_info(&format!("{scheme}:{rest}"))?)
            }
            _ => {
                return Err(LockError::invalid(
                    "the URL's scheme is unknown; write redis://, rediss://, redis+sentinel://, \
                     redis+cluster://, unix:// or memory://",
                ));
            }
        };
        Ok(Self::Redis(Box::new(config)))
    }

    pub(crate) fn has_host(&self) -> bool {
        matches!(self, Self::Redis(config) if get_address(&config.info).is_some())
    }
}

/// Returns the form of URL for a server that runs in `mode`.
pub(super) fn get_url_example(mode: &str) -> String {
    match mode {
        "sentinel" => format!("{SENTINEL_URL_EXAMPLE}, with the cargo feature `sentinel`"),
        "cluster" => format!("{CLUSTER_URL_EXAMPLE}, with the cargo feature `cluster`"),
        _ => "redis://host:6379".to_owned(),
    }
}

fn parse_sentinel_url(scheme: &str, rest: &str) -> Result<RedisConfig, LockError> {
    require_feature("sentinel", cfg!(feature = "sentinel"))?;
    let parts = UrlParts::split(scheme, rest);
    let (master, database) = parts.path.split_once('/').unwrap_or((parts.path, ""));
    if master.is_empty() {
        return Err(LockError::invalid(format!("the URL names no master; write {SENTINEL_URL_EXAMPLE}")));
    }
    let master = percent_decode_str(master).decode_utf8_lossy().into_owned();
    parts.build_config(Topology::Sentinel { master }, 26379, database)
}

fn parse_cluster_url(scheme: &str, rest: &str) -> Result<RedisConfig, LockError> {
    require_feature("cluster", cfg!(feature = "cluster"))?;
    let parts = UrlParts::split(scheme, rest);
    parts.build_config(Topology::Cluster, 6379, parts.path)
}

/// A URL with several hosts. The `redis` crate reads each as a URL of its own.
struct UrlParts<'a> {
    scheme: &'a str,
    credentials: &'a str,
    hosts: &'a str,
    path: &'a str,
    options: &'a str,
}

impl<'a> UrlParts<'a> {
    fn split(scheme: &'a str, rest: &'a str) -> Self {
        let rest = rest.trim_start_matches('/');
        let (credentials, rest) = rest.split_at(rest.rfind('@').map_or(0, |index| index + 1));
        let (rest, options) = rest.split_at(rest.find(['?', '#']).unwrap_or(rest.len()));
        let (hosts, path) = rest.split_once('/').unwrap_or((rest, ""));
        Self { scheme, credentials, hosts, path: path.trim_matches('/'), options }
    }

    fn build_config(
        &self,
        topology: Topology,
        default_port: u16,
        database: &str,
    ) -> Result<RedisConfig, LockError> {
        let Self { scheme, credentials, options, .. } = self;
        let hosts = self.hosts.split(',').map(str::trim).filter(|host| !host.is_empty());
        let infos = hosts.map(|host| {
            let has_port = host.rsplit(']').next().is_some_and(|tail| tail.contains(':'));
            let port = if has_port { String::new() } else { format!(":{default_port}") };
            parse_connection_info(&format!("{scheme}://{credentials}{host}{port}/{database}{options}"))
        });
        let mut infos = infos.collect::<Result<Vec<_>, _>>()?;
        let seeds = infos.iter().filter_map(get_address).collect();
        let info = infos.pop().ok_or_else(|| LockError::invalid("the URL names no host"))?;
        Ok(RedisConfig::new(topology, info, seeds))
    }
}

pub(super) fn get_address(info: &ConnectionInfo) -> Option<Address> {
    match info.addr() {
        ConnectionAddr::Tcp(host, port) | ConnectionAddr::TcpTls { host, port, .. } => {
            Some((host.clone(), *port))
        }
        _ => None,
    }
}

fn parse_connection_info(url: &str) -> Result<ConnectionInfo, LockError> {
    url.into_connection_info().map_err(|error| {
        LockError::invalid(format!(
            "the Redis URL cannot be used ({error}); write redis://user:password@host:6379/0, with the \
             password percent-encoded, or for several hosts {CLUSTER_URL_EXAMPLE} or {SENTINEL_URL_EXAMPLE}"
        ))
    })
}

fn require_feature(feature: &str, is_enabled: bool) -> Result<(), LockError> {
    is_enabled.then_some(()).ok_or_else(|| {
        LockError::invalid(format!(
            "this URL needs a cargo feature; add features = [\"{feature}\"] to lock-core"
        ))
    })
}
