//! The interface that all topologies share.

use crate::Server;

/// A standalone server, a Sentinel group or a cluster.
pub trait Deployment: Send + Sync {
    /// Returns the URL for a lock client, without credentials.
    fn get_url(&self) -> String;

    /// Returns every data node, running or not.
    fn get_nodes(&self) -> &[Server];

    /// Returns the running primary that serves `key`. Waits for one during a failover.
    fn get_primary_for(&self, key: &str) -> &Server;

    /// Returns the sentinels, running or not. Only a Sentinel group has any.
    fn get_sentinels(&self) -> &[Server] {
        &[]
    }

    /// Returns the running nodes that report the primary role.
    fn get_primaries(&self) -> Vec<&Server> {
        self.get_nodes().iter().filter(|node| node.is_primary()).collect()
    }

    /// Returns the keys that match the glob `pattern`, on all primaries. Holder and waiter records are
    /// omitted: any call has them if the machine is slow, and they are removed some time after it ends.
    fn list_keys(&self, pattern: &str) -> Vec<String> {
        let on = |node: &Server| node.query::<Vec<String>>(&["KEYS", pattern]);
        self.get_primaries()
            .into_iter()
            .flat_map(on)
            .filter(|key| !key.starts_with("redission_lock_calls:"))
            .collect()
    }

    /// Returns the subscribed classic and sharded channels that match the glob `pattern`, on all running nodes.
    fn list_channels(&self, pattern: &str) -> Vec<String> {
        let mut channels = Vec::new();
        for node in self.get_nodes().iter().filter(|node| node.is_running()) {
            channels.extend(node.query::<Vec<String>>(&["PUBSUB", "CHANNELS", pattern]));
            // Redis 6.2 has no sharded channels.
            let sharded = node.try_query::<Vec<String>>(&["PUBSUB", "SHARDCHANNELS", pattern]);
            channels.extend(sharded.unwrap_or_default());
        }
        channels
    }
}

/// Returns `scheme://a,b,c`, where `topology` is what follows the `+` in the scheme.
pub(crate) fn format_url(topology: &str, servers: &[Server]) -> String {
    let addresses: Vec<_> = servers.iter().map(Server::get_address).collect();
    format!("{}+{topology}://{}", servers[0].get_scheme(), addresses.join(","))
}
