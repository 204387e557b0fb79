//! Which node owns which slots. Outside a cluster, one node owns them all.

use std::collections::HashMap;
use std::ops::RangeInclusive;
use std::sync::Arc;

use super::config::{Address, Topology};
use super::context::BackendContext;
use super::node::Node;
use super::server::Server;
use super::server_state::Inheritance;
use crate::protocol::{CommandError, FailureKind};

pub(super) const ALL_SLOTS: RangeInclusive<u16> = 0..=u16::MAX;

/// A range of slots, and the primary that serves it.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(super) struct Shard {
    pub(super) slots: RangeInclusive<u16>,
    pub(super) primary: Address,
    pub(super) replica_count: usize,
}

pub(super) struct SlotMap {
    context: Arc<BackendContext>,
    /// In order of slots.
    slot_ranges: Vec<(RangeInclusive<u16>, Arc<Node>)>,
    nodes: HashMap<Address, Arc<Node>>,
    /// Why the last topology refresh failed.
    last_error: Option<CommandError>,
}

impl SlotMap {
    pub(super) fn new(context: &Arc<BackendContext>) -> Self {
        let mut slot_ranges = Vec::new();
        if context.config.topology == Topology::Standalone {
            slot_ranges.push((ALL_SLOTS, Node::new(Server::new(context, context.config.info.clone()))));
        }
        Self { context: context.clone(), slot_ranges, nodes: HashMap::new(), last_error: None }
    }

    pub(super) fn get_node_for_slot(&self, slot: u16) -> Result<Arc<Node>, CommandError> {
        let index = self.slot_ranges.partition_point(|(slots, _)| *slots.end() < slot);
        match (self.slot_ranges.get(index), &self.last_error) {
            (Some((slots, node)), _) if slots.contains(&slot) => Ok(node.clone()),
            (_, Some(error)) => Err(error.clone()),
            _ => Err(CommandError::new(FailureKind::NotExecuted, "no primary is known")),
        }
    }

    pub(super) fn get_or_add_node(&mut self, address: Address) -> Arc<Node> {
        let make_node = |address: &Address| {
            Node::new(Server::new(&self.context, self.context.config.get_connection_info(address)))
        };
        self.nodes.entry(address).or_insert_with_key(make_node).clone()
    }

    pub(super) fn list_primaries(&self) -> Vec<Arc<Node>> {
        let mut nodes: Vec<_> = self.slot_ranges.iter().map(|(_, node)| node.clone()).collect();
        nodes.sort_by_key(Arc::as_ptr);
        nodes.dedup_by_key(|node| Arc::as_ptr(node));
        nodes
    }

    pub(super) fn record_error(&mut self, error: CommandError) {
        self.last_error = Some(error);
    }

    /// Routes by `shards`, which are in order of slots. Returns whether a primary was replaced.
    ///
    /// Nodes that own no slot are dropped, which closes their connections.
    pub(super) fn replace_shards(&mut self, shards: &[Shard]) -> bool {
        let new_ranges =
            shards.iter().map(|shard| (shard.slots.clone(), self.get_or_add_node(shard.primary.clone())));
        let new_ranges = new_ranges.collect();
        let old_ranges = std::mem::replace(&mut self.slot_ranges, new_ranges);
        self.last_error = None;

        let mut owners = HashMap::new();
        for shard in shards {
            owners.entry(&shard.primary).or_insert(shard);
        }
        let mut has_retired_node = false;
        for (_, node) in self.nodes.extract_if(|address, _| !owners.contains_key(address)).collect::<Vec<_>>()
        {
            self.pass_on_inheritance(&node, &old_ranges);
            has_retired_node = true;
        }
        for (address, shard) in owners {
            let server = &self.get_or_add_node(address.clone()).server;
            server.update_state(|state| state.assign_shard(*shard.slots.start(), shard.replica_count));
        }
        has_retired_node
    }

    /// Retires `node`. Its successors are the new primaries among the owners of its slots: one that
    /// was a primary before has received them by migration, which loses nothing.
    fn pass_on_inheritance(&self, node: &Arc<Node>, old_ranges: &[(RangeInclusive<u16>, Arc<Node>)]) {
        let Inheritance { histories, mut releases } = node.server.update_state(|state| state.retire());
        let was_primary = |candidate| old_ranges.iter().any(|(_, owner)| Arc::ptr_eq(owner, candidate));
        let former_slots =
            old_ranges.iter().filter(|(_, owner)| Arc::ptr_eq(owner, node)).map(|(slots, _)| slots);
        for former in former_slots {
            for (slots, successor) in &self.slot_ranges {
                let overlaps = slots.start() <= former.end() && former.start() <= slots.end();
                if overlaps && !histories.is_empty() && !was_primary(successor) {
                    let inheritance =
                        Inheritance { histories: histories.clone(), releases: std::mem::take(&mut releases) };
                    successor.server.update_state(|state| state.inherit(inheritance));
                    successor.start_monitor();
                    successor.server.monitor_wakeup.notify_one();
                }
            }
        }
    }
}
