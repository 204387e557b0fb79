//! What has been read of the locks that may be part of a cycle.

use std::collections::BTreeMap;

use crate::protocol::{HolderRecord, LockKind, LockRecords, LockStatus, WaiterRecord};

/// By Redis key. The locks are read at different times, and a record can outlive its call.
pub(crate) type Snapshot = BTreeMap<String, LockSnapshot>;

#[derive(Debug)]
pub(crate) struct LockSnapshot {
    pub(super) is_in_read_mode: bool,
    /// Includes the holders without a record, such as Redisson's and those that `min_hold` retains.
    pub(super) holder_count: usize,
    /// The current holders that some wait blocks.
    pub(super) blocked_holders: Vec<HolderRecord>,
    pub(super) waiters: Vec<WaiterRecord>,
}

impl LockSnapshot {
    pub(crate) fn new(status: &LockStatus, records: LockRecords) -> Self {
        let LockRecords { holders, waiters } = records;
        let mut records_by_owner: BTreeMap<_, _> = holders
            .into_iter()
            .filter(HolderRecord::is_blocked)
            .map(|holder| (holder.owner.clone().into_bytes(), holder))
            .collect();
        let owners = status.holders.iter().map(|(field, _)| field.strip_suffix(b":write").unwrap_or(field));
        Self {
            is_in_read_mode: status.kind == LockKind::Read,
            holder_count: status.holders.len(),
            blocked_holders: owners.filter_map(|owner| records_by_owner.remove(owner)).collect(),
            waiters,
        }
    }

    /// Lists the Redis keys for which the calls of this lock's holders wait.
    pub(crate) fn list_awaited_keys(&self) -> impl Iterator<Item = &str> {
        let waits = self.blocked_holders.iter().flat_map(|holder| &holder.blocking_waits);
        waits.map(|wait| wait.redis_key.as_str())
    }
}
