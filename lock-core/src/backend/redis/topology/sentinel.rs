//! Queries one sentinel for the primary and for the other sentinels.

use std::collections::HashMap;
use std::str::FromStr;

use redis::{ConnectionInfo, RedisConnectionInfo, RedisResult};

use super::pool::{DiscoveryPool, Login};
use super::view::{SentinelVoter, TopologyView, Voter, is_majority};
use crate::backend::redis::config::Address;
use crate::backend::redis::slot_map::{ALL_SLOTS, Shard};
use crate::protocol::{CommandError, FailureKind};

/// Sentinels ping each other once a second.
const MAX_PEER_SILENCE_MS: u64 = 1300;

type Fields = HashMap<String, String>;
type Replies = (Option<Address>, Vec<Fields>, RedisResult<Vec<Fields>>, RedisResult<String>);

pub(super) async fn query_view(
    pool: &DiscoveryPool,
    address: &Address,
    master_name: &str,
) -> Result<TopologyView, CommandError> {
    let info = pool.context.config.get_connection_info(address);
    let (primary, masters, peers, quorum) = query_sentinel(pool, address, &info, master_name).await?;

    let master = masters.iter().find(|master| master.get("name").is_some_and(|name| name == master_name));
    let Some((primary, master)) = primary.zip(master) else {
        let known_names: Vec<_> = masters.iter().filter_map(|master| master.get("name")).collect();
        let message =
            format!("the sentinel at {} knows no master {master_name:?}, only {known_names:?}", info.addr());
        return Err(CommandError::new(FailureKind::Misconfigured, message));
    };

    let group_size = 1 + parse_field(master, "num-other-sentinels").unwrap_or(0_usize);
    let (identity, reaches_majority) = match &peers {
        Ok(peers) => (identify_by_peers(peers), is_majority(1 + count_responsive_peers(peers), group_size)),
        // `ckquorum` lags by `down-after-milliseconds`, so it serves only where nothing else can.
        Err(_) => (info.addr().to_string(), quorum.is_ok() && pool.context.config.seeds.len() < group_size),
    };
    // During a failover the leader names the promoted replica, while `master` describes the old primary.
    let monitored_primary = parse_address(master);
    let has_promoted = monitored_primary.as_ref() != Some(&primary);
    let flags = master.get("flags").map_or("", String::as_str);
    let voter = SentinelVoter {
        identity,
        group_size,
        reaches_majority,
        failover_from: monitored_primary.filter(|_| flags.contains("failover_in_progress")),
        trusts_primary: flags == "master" || (has_promoted && flags.contains("failover_in_progress")),
    };
    let replica_count = parse_field(master, "num-slaves").unwrap_or(0);
    Ok(TopologyView {
        epoch: parse_field(master, "config-epoch").unwrap_or(0),
        shards: vec![Shard { slots: ALL_SLOTS, primary, replica_count }],
        peers: peers.unwrap_or_default().iter().filter_map(parse_address).collect(),
        voter: Voter::Sentinel(voter),
    })
}

async fn query_sentinel(
    pool: &DiscoveryPool,
    address: &Address,
    info: &ConnectionInfo,
    master_name: &str,
) -> Result<Replies, CommandError> {
    let mut pipeline = redis::pipe();
    pipeline.cmd("SENTINEL").arg("get-master-addr-by-name").arg(master_name);
    pipeline.cmd("SENTINEL").arg("masters");
    pipeline.cmd("SENTINEL").arg("sentinels").arg(master_name);
    pipeline.cmd("SENTINEL").arg("ckquorum").arg(master_name).ignore_errors();
    let query_as = async |login: Login, settings: RedisConnectionInfo| {
        let info = info.clone().set_redis_settings(settings.set_db(0));
        pool.query::<Replies>(address, &info, login, "sentinel", &pipeline).await
    };

    let (anonymous, settings) = (RedisConnectionInfo::default(), &pool.context.settings);
    let replies = match (&settings.sentinel_user, &settings.sentinel_password) {
        (Some(user), Some(password)) => {
            query_as(Login::Explicit, anonymous.set_username(user).set_password(password)).await
        }
        (None, Some(password)) => query_as(Login::Explicit, anonymous.set_password(password)).await,
        // Sentinels usually have no password, or that of the data nodes.
        (_, None) => match query_as(Login::Explicit, anonymous).await {
            Err(error) if error.kind == FailureKind::Denied => {
                query_as(Login::DataNode, info.redis_settings().clone()).await
            }
            replies => replies,
        },
    };
    replies.map_err(|error| match error.kind {
        FailureKind::Denied => {
            let message = format!("the sentinel {}; set `sentinel_credentials`", error.cause);
            CommandError::new(FailureKind::Denied, message)
        }
        _ => error,
    })
}

/// A sentinel lists every sentinel but itself, so the list identifies it under any address.
fn identify_by_peers(peers: &[Fields]) -> String {
    let mut run_ids: Vec<_> = peers.iter().filter_map(|peer| peer.get("runid")).map(String::as_str).collect();
    run_ids.sort_unstable();
    run_ids.join(",")
}

fn count_responsive_peers(peers: &[Fields]) -> usize {
    let silences = peers.iter().filter_map(|peer| parse_field::<u64>(peer, "last-ok-ping-reply"));
    silences.filter(|&silence_ms| silence_ms <= MAX_PEER_SILENCE_MS).count()
}

fn parse_address(fields: &Fields) -> Option<Address> {
    Some((fields.get("ip")?.clone(), parse_field(fields, "port")?))
}

fn parse_field<T: FromStr>(fields: &Fields, name: &str) -> Option<T> {
    fields.get(name)?.parse().ok()
}
