//! Queries one cluster node for the owners of the slots.

use std::collections::HashMap;

use redis::{Value, from_redis_value_ref};

use super::pool::{DiscoveryPool, Login};
use super::view::{TopologyView, Voter};
use crate::backend::redis::config::{Address, UNKNOWN_ENDPOINT};
use crate::backend::redis::server_info::ServerInfo;
use crate::backend::redis::slot_map::Shard;
use crate::protocol::{CommandError, FailureKind};

pub(super) async fn query_view(
    pool: &DiscoveryPool,
    address: &Address,
) -> Result<TopologyView, CommandError> {
    let mut pipeline = redis::pipe();
    pipeline.cmd("CLUSTER").arg("INFO").cmd("CLUSTER").arg("SLOTS");
    let info = pool.context.config.get_connection_info(address);
    let (state, ranges): (String, Vec<Vec<Value>>) =
        pool.query(address, &info, Login::DataNode, "cluster", &pipeline).await?;

    let (mut shards, mut peers) = (Vec::new(), Vec::new());
    for range in &ranges {
        if let [Value::Int(first), Value::Int(last), primary, replicas @ ..] = &range[..]
            && let (Ok(first), Ok(last)) = (u16::try_from(*first), u16::try_from(*last))
        {
            // A view without this shard would have too few primaries for a majority.
            let primary = parse_address(primary, address).ok_or_else(|| {
                let message = format!(
                    "{} reports no endpoint and no IP address for the owner of slot {first}; set \
                     `cluster-announce-hostname` or `cluster-announce-ip` on every node",
                    info.addr()
                );
                CommandError::new(FailureKind::NotExecuted, message)
            })?;
            peers.push(primary.clone());
            peers.extend(replicas.iter().filter_map(|replica| parse_address(replica, address)));
            shards.push(Shard { slots: first..=last, primary, replica_count: replicas.len() });
        }
    }
    if shards.is_empty() {
        let message = format!("{} knows no owner of any slot", info.addr());
        return Err(CommandError::new(FailureKind::NotExecuted, message));
    }
    shards.sort_by_key(|shard| *shard.slots.start());

    let state = ServerInfo::from(state.as_str());
    let is_cluster_ok = state.get_text("cluster_state") == Some("ok");
    Ok(TopologyView {
        epoch: state.get_number("cluster_current_epoch").unwrap_or(0),
        shards,
        peers,
        voter: Voter::ClusterNode { address: address.clone(), is_cluster_ok },
    })
}

/// A node without a host is on the host of the node that was queried. One with an unknown endpoint may be
/// on any host, and has its IP address in its metadata.
fn parse_address(node: &Value, queried: &Address) -> Option<Address> {
    let [host, port, details @ ..] = node.as_sequence()? else { return None };
    let host = match from_redis_value_ref::<String>(host).unwrap_or_default() {
        host if host.is_empty() => queried.0.clone(),
        host if host == UNKNOWN_ENDPOINT => {
            let mut metadata: HashMap<String, String> = from_redis_value_ref(details.get(1)?).ok()?;
            metadata.remove("ip").filter(|ip| !ip.is_empty())?
        }
        host => host,
    };
    Some((host, from_redis_value_ref(port).ok()?))
}

#[cfg(test)]
mod tests {
    use super::*;

    fn parse_host(endpoint: &str, metadata: &str) -> Option<String> {
        let reply = format!("*4\r\n{endpoint}\r\n:7000\r\n+id\r\n{metadata}\r\n");
        let node = redis::parse_redis_value(reply.as_bytes()).unwrap();
        parse_address(&node, &("queried".to_owned(), 6379)).map(|(host, _)| host)
    }

    #[test]
    fn only_an_empty_endpoint_stands_for_the_queried_host() {
        let metadata = "*2\r\n+ip\r\n+10.0.0.7";
        assert_eq!(parse_host("$-1", metadata).unwrap(), "queried");
        assert_eq!(parse_host("+", metadata).unwrap(), "queried");
        assert_eq!(parse_host("+node", metadata).unwrap(), "node");
        assert_eq!(parse_host("+?", metadata).unwrap(), "10.0.0.7");
        assert_eq!(parse_host("+?", "*0"), None);
    }
}
