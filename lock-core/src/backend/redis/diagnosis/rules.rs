//! Turns what a server reports into findings. No I/O.

use std::time::Duration;

use crate::backend::redis::config::{RedisConfig, ReplicaAck, Settings, Topology};
use crate::backend::redis::server_info::ServerInfo;
use crate::backend::report::{Finding, Topic};

/// With fewer, the primaries that survive one failure are no majority.
const MIN_CLUSTER_PRIMARIES: usize = 3;
/// A holder needs about two round trips to learn of a loss, which should take less than 100 ms.
const MAX_ROUND_TRIP: Duration = Duration::from_millis(25);

pub(super) fn check_topology(config: &RedisConfig, primary_count: usize) -> Finding {
    match &config.topology {
        Topology::Standalone => Topic::Topology.report_ok("one primary, at the URL's address"),
        Topology::Sentinel { .. } if config.seeds.len() == 1 => Topic::Topology.report_warning(
            "the URL lists one sentinel, so no client can start while that one is down",
            "list every sentinel in the URL",
        ),
        Topology::Sentinel { master } => {
            Topic::Topology.report_ok(format!("Sentinel, with the master {master:?}"))
        }
        Topology::Cluster if primary_count < MIN_CLUSTER_PRIMARIES => Topic::Topology.report_warning(
            format!("the cluster's primary count is {primary_count}, so no majority survives a failure"),
            format!("run at least {MIN_CLUSTER_PRIMARIES} primaries"),
        ),
        Topology::Cluster => Topic::Topology.report_ok(format!("Cluster, with {primary_count} primaries")),
    }
}

pub(super) fn check_product(info: &ServerInfo) -> Finding {
    if let Some(version) = info.get_text("garnet_version") {
        return Topic::Topology.report_warning(
            format!("Garnet {version} can grant a lock twice unless its scripts are transactions"),
            "run it with `--lua-transaction-mode`, which the client cannot verify",
        );
    }
    // Valkey reports a fixed `redis_version` too.
    let (product, version) = match info.get_text("valkey_version") {
        Some(version) => ("Valkey", version),
        None => ("Redis", info.get_text("redis_version").unwrap_or("of an unknown version")),
    };
    Topic::Topology.report_ok(format!("a primary that runs {product} {version}"))
}

pub(super) fn check_replicas(
    config: &RedisConfig,
    settings: &Settings,
    info: &ServerInfo,
    is_replica_missing: bool,
) -> Finding {
    const USE_AUTO: &str = "leave `replica_ack` at `Auto`";
    let replication = info.get_replication().unwrap_or_default();
    let (online_count, connected_count) = (replication.replica_offsets.len(), replication.connected_count);
    match settings.replica_ack {
        ReplicaAck::AtLeast(required_count) if online_count < required_count as usize => Topic::Replicas
            .report_error(
                format!("no lock is granted: `replica_ack` is {required_count}, with {online_count} online"),
                format!("add replicas, or {USE_AUTO}"),
            ),
        ReplicaAck::Off | ReplicaAck::AtLeast(0) if connected_count > 0 => Topic::Replicas
            .report_error("grants wait for no replica, so a failover can give a lock two holders", USE_AUTO),
        ReplicaAck::AtLeast(required_count) if connected_count > 0 => Topic::Replicas.report_warning(
            format!(
                "grants wait for {required_count} of {connected_count} replicas and skip the confirmation \
                 of the primary, so a partition can give a lock two holders"
            ),
            USE_AUTO,
        ),
        _ if is_replica_missing || online_count < connected_count => Topic::Replicas.report_warning(
            format!(
                "a replica is missing or lags ({online_count} in sync), so grants depend on a confirmation \
                 of the primary"
            ),
            "restore the replica; under Sentinel, run SENTINEL RESET if it was removed",
        ),
        _ if online_count > 0 => {
            Topic::Replicas.report_ok(format!("grants wait for every replica ({online_count} in sync)"))
        }
        _ if config.topology == Topology::Standalone => {
            Topic::Replicas.report_ok("no replica; locks are unavailable while this server is down")
        }
        _ => Topic::Replicas.report_warning("no replica, so this primary cannot fail over", "add a replica"),
    }
}

pub(super) fn check_eviction(settings: &Settings, info: &ServerInfo) -> Finding {
    const USE_NOEVICTION: &str = "set `maxmemory-policy noeviction`, on a server that is not a cache";
    match (info.get_eviction_policy(), info.is_near_memory_limit()) {
        (None, false) => Topic::Eviction.report_ok("the server evicts no keys"),
        (None, true) => Topic::Eviction.report_warning(
            "the server evicts no keys, but is near `maxmemory`, at which grants fail",
            "raise `maxmemory`, or remove data",
        ),
        (Some(policy), _) if settings.allow_eviction => Topic::Eviction.report_error(
            format!("`allow_eviction` is set and the policy {policy} can evict a held lock"),
            USE_NOEVICTION,
        ),
        (Some(policy), true) => Topic::Eviction.report_error(
            format!("no lock is granted: the server is near `maxmemory`, with the policy {policy}"),
            USE_NOEVICTION,
        ),
        (Some(policy), false) => Topic::Eviction.report_warning(
            format!("the policy {policy} can evict a held lock, so grants will stop near `maxmemory`"),
            USE_NOEVICTION,
        ),
    }
}

/// `fsync_policy` is the value of `appendfsync`, if it can be read.
pub(super) fn check_persistence(info: &ServerInfo, fsync_policy: Option<&str>) -> Finding {
    match (info.get_text("aof_enabled") == Some("1"), fsync_policy) {
        (false, _) => Topic::Persistence.report_warning(
            "`appendonly` is off, so a restart stops holders and can forget `min_hold` and `once`",
            "set `appendonly yes` and `appendfsync always`",
        ),
        (true, Some("always")) => Topic::Persistence.report_ok("locks survive a restart"),
        (true, Some(policy)) => Topic::Persistence.report_warning(
            format!("`appendfsync` is {policy}, so a power failure can lose the latest locks"),
            "set `appendfsync always`",
        ),
        (true, None) => Topic::Persistence.report_ok("`appendonly` is on; `appendfsync` cannot be read"),
    }
}

pub(super) fn check_latency(round_trip: Duration) -> Finding {
    let message = format!("a round trip takes {round_trip:.1?}");
    if round_trip <= MAX_ROUND_TRIP {
        return Topic::Latency.report_ok(message);
    }
    Topic::Latency.report_warning(
        message + ", and a locked call needs two",
        "run the clients nearer to the server, and look for slow commands with SLOWLOG GET",
    )
}
