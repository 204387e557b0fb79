//! A cluster of three shards.

use crate::binary::is_redis_6_0;
use crate::deployment::format_url;
use crate::server::ADMIN_USER;
use crate::wait::{wait_for_value, wait_until_blocking};
use crate::{Deployment, Server, Setup};

const SHARD_COUNT: usize = 3;
const SLOT_COUNT: usize = 16_384;

/// A cluster with a node timeout of 2 s. A failed shard does not stop the other shards.
pub struct Cluster {
    nodes: Vec<Server>,
}

impl Cluster {
    /// Starts a cluster without replicas. Use [`Setup`] for other configurations.
    pub fn start() -> Self {
        Setup::new().start_cluster()
    }

    pub(crate) fn launch(setup: &Setup) -> Self {
        let count = SHARD_COUNT * (1 + setup.replicas);
        let nodes: Vec<_> = (0..count).map(|_| Server::start_data_node(setup, make_node_config)).collect();
        // The gossip interval is proportional to the node timeout.
        let timeout: (String, String) = nodes[0].query(&["CONFIG", "GET", "cluster-node-timeout"]);
        let set_timeout = |nodes: &[Server], millis: &str| {
            nodes.iter().for_each(|node| node.run_command(&["CONFIG", "SET", &timeout.0, millis]));
        };
        set_timeout(&nodes, "2000");
        let (primaries, replicas) = nodes.split_at(SHARD_COUNT);
        for (shard, primary) in primaries.iter().enumerate() {
            let slots: Vec<_> =
                (shard * SLOT_COUNT / SHARD_COUNT..(shard + 1) * SLOT_COUNT / SHARD_COUNT).collect();
            let mut connection = primary.open_connection().expect("the node has started");
            let added = redis::cmd("CLUSTER").arg("ADDSLOTS").arg(slots).exec(&mut connection);
            added.expect("cannot assign slots");
        }
        for (index, node) in nodes.iter().enumerate() {
            node.run_command(&["CLUSTER", "SET-CONFIG-EPOCH", &(index + 1).to_string()]);
            for peer in &nodes[..index] {
                let (port, bus) = (peer.get_port().to_string(), peer.get_bus_port().to_string());
                node.run_command(&["CLUSTER", "MEET", "127.0.0.1", &port, &bus]);
            }
        }
        for (replica, primary) in replicas.iter().zip(primaries.iter().cycle()) {
            wait_until_blocking("the replica has met its primary", || {
                replica.try_query::<()>(&["CLUSTER", "REPLICATE", &get_node_id(primary)]).is_ok()
            });
        }
        let cluster = Self { nodes };
        cluster.wait_for_convergence();
        set_timeout(&cluster.nodes, &timeout.1);
        cluster
    }

    pub fn get_slot(&self, key: &str) -> u16 {
        let node = self.iter_running_nodes().next().expect("no node is running");
        node.query(&["CLUSTER", "KEYSLOT", key])
    }

    /// Returns the running replicas of `primary`.
    pub fn get_replicas_of(&self, primary: &Server) -> Vec<&Server> {
        let port = Some(primary.get_port().to_string());
        self.iter_running_nodes().filter(|node| node.get_info_field("master_port") == port).collect()
    }

    /// Promotes a replica of the shard of `key` by `CLUSTER FAILOVER`, and returns it.
    pub fn run_failover(&self, key: &str) -> &Server {
        let replica =
            self.get_replicas_of(self.get_primary_for(key)).pop().expect("the shard has no replica");
        // After an election that timed out, a replica starts no other for four node timeouts.
        let mut commands = [&["CLUSTER", "FAILOVER"][..]; 2].into_iter();
        wait_until_blocking("the replica is promoted", || {
            // An attempt times out after 5 s. Repeating the command earlier would restart it.
            let _ = replica.try_query::<()>(commands.next().unwrap_or(&["CLUSTER", "FAILOVER", "TAKEOVER"]));
            (0..600).any(|_| {
                std::thread::sleep(std::time::Duration::from_millis(10));
                replica.is_primary()
            })
        });
        self.wait_for_epoch_agreement();
        self.get_primary_for(key)
    }

    /// Waits until a node other than `old_primary` claims the slot of `key`, and returns it. Unlike
    /// [`get_primary_for`](Deployment::get_primary_for), it works during a partition.
    pub fn wait_for_successor(&self, old_primary: &Server, key: &str) -> &Server {
        let slot = self.get_slot(key);
        wait_for_value("a new primary claims the slot", || {
            self.iter_running_nodes()
                .find(|node| node.get_port() != old_primary.get_port() && claims_slot(node, slot))
        })
    }

    /// Moves the slot of `key`, with its keys, to another primary, and returns that primary.
    pub fn move_slot(&self, key: &str) -> &Server {
        self.begin_migration(key).finish()
    }

    /// Marks the slot of `key` as migrating to another primary. No key has moved yet.
    pub fn begin_migration(&self, key: &str) -> Migration<'_> {
        let source = self.get_primary_for(key);
        let mut others = self.get_primaries();
        others.retain(|node| node.get_port() != source.get_port());
        let slot = self.get_slot(key);
        let target = others[usize::from(slot) % others.len()];
        let slot = slot.to_string();
        target.run_command(&["CLUSTER", "SETSLOT", &slot, "IMPORTING", &get_node_id(source)]);
        source.run_command(&["CLUSTER", "SETSLOT", &slot, "MIGRATING", &get_node_id(target)]);
        Migration { cluster: self, slot, source, target }
    }

    /// Waits until all running nodes agree on every node's role and slots, and replicas have caught up.
    pub fn wait_for_convergence(&self) {
        wait_until_blocking("the cluster converges", || {
            let layouts: Vec<_> = self.iter_running_nodes().map(get_layout).collect();
            layouts.iter().all(|layout| layout.len() == self.nodes.len() && *layout == layouts[0])
                && self
                    .iter_running_nodes()
                    .all(|node| node.query::<String>(&["CLUSTER", "INFO"]).contains("cluster_state:ok"))
        });
        self.iter_running_nodes().filter(|node| !node.is_primary()).for_each(Server::wait_for_sync);
    }

    /// A new slot owner increments its epoch. If the next owner has not seen that, their epochs
    /// could collide.
    fn wait_for_epoch_agreement(&self) {
        wait_until_blocking("the nodes agree on the epoch", || {
            let epochs: Vec<_> = self.iter_running_nodes().map(get_current_epoch).collect();
            epochs.iter().all(|other| *other == epochs[0])
        });
    }

    fn iter_running_nodes(&self) -> impl Iterator<Item = &Server> {
        self.nodes.iter().filter(|node| node.is_running())
    }
}

/// A slot migration in progress.
#[must_use = "the slot stays in migration until `finish`"]
pub struct Migration<'a> {
    cluster: &'a Cluster,
    slot: String,
    source: &'a Server,
    target: &'a Server,
}

impl<'a> Migration<'a> {
    /// Moves the keys that the slot has now. The old primary then replies with ASK for them.
    pub fn move_keys(&self) {
        loop {
            let keys: Vec<String> = self.source.query(&["CLUSTER", "GETKEYSINSLOT", &self.slot, "100"]);
            if keys.is_empty() {
                return;
            }
            self.move_selected_keys(&keys);
        }
    }

    /// Moves only `keys`. The slot's other keys stay on the source node.
    pub fn move_selected_keys(&self, keys: &[String]) {
        let port = self.target.get_direct_port().to_string();
        let mut command =
            vec!["MIGRATE", "127.0.0.1", &port, "", "0", "30000", "AUTH2", ADMIN_USER, ADMIN_USER, "KEYS"];
        command.extend(keys.iter().map(String::as_str));
        self.source.run_command(&command);
    }

    /// Moves the remaining keys, reassigns the slot and returns its new primary.
    pub fn finish(self) -> &'a Server {
        self.move_keys();
        let owner = get_node_id(self.target);
        for node in [self.target, self.source].into_iter().chain(self.cluster.get_primaries()) {
            node.run_command(&["CLUSTER", "SETSLOT", &self.slot, "NODE", &owner]);
        }
        self.cluster.wait_for_epoch_agreement();
        self.target
    }
}

fn make_node_config(node: &Server) -> String {
    let replica_migration = if is_redis_6_0() { "" } else { "cluster-allow-replica-migration no" };
    format!(
        "cluster-enabled yes
         cluster-node-timeout 2000
         cluster-require-full-coverage no
         cluster-replica-validity-factor 0
         {replica_migration}
         cluster-announce-ip 127.0.0.1
         cluster-announce-port {}
         cluster-announce-bus-port {}",
        node.get_port(),
        node.get_bus_port()
    )
}

fn get_node_id(node: &Server) -> String {
    node.query(&["CLUSTER", "MYID"])
}

fn get_current_epoch(node: &Server) -> Option<u64> {
    node.query::<redis::InfoDict>(&["CLUSTER", "INFO"]).get("cluster_current_epoch")
}

/// A line of `CLUSTER NODES`, without the fields that depend on the reporting node.
#[derive(PartialEq, Eq, PartialOrd, Ord)]
struct NodeRecord {
    id: String,
    primary: String,
    slots: Vec<(u16, u16)>,
}

fn get_layout(node: &Server) -> Vec<NodeRecord> {
    let lines: String = node.try_query(&["CLUSTER", "NODES"]).unwrap_or_default();
    let mut members: Vec<_> = lines.lines().map(parse_node_record).collect();
    members.sort();
    members
}

fn parse_node_record(line: &str) -> NodeRecord {
    let fields: Vec<_> = line.split(' ').collect();
    let range = |text: &&str| {
        let (first, last) = text.split_once('-').unwrap_or((text, text));
        Some((first.parse().ok()?, last.parse().ok()?))
    };
    NodeRecord {
        id: fields[0].to_owned(),
        primary: fields[3].to_owned(),
        slots: fields[8..].iter().filter_map(range).collect(),
    }
}

fn claims_slot(node: &Server, slot: u16) -> bool {
    let id = get_node_id(node);
    let own = get_layout(node).into_iter().filter(|member| member.id == id);
    own.flat_map(|member| member.slots).any(|(first, last)| (first..=last).contains(&slot))
}

impl Deployment for Cluster {
    fn get_url(&self) -> String {
        format_url("cluster", &self.nodes[..SHARD_COUNT])
    }

    fn get_nodes(&self) -> &[Server] {
        &self.nodes
    }

    fn get_primary_for(&self, key: &str) -> &Server {
        let slot = self.get_slot(key);
        wait_for_value("one running node claims the slot", || {
            let mut slot_owners = self.iter_running_nodes().filter(|node| claims_slot(node, slot));
            slot_owners.next().filter(|_| slot_owners.next().is_none())
        })
    }
}
