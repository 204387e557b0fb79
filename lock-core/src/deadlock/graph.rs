//! The wait-for graph of one snapshot, its cycles and their victims.

use std::collections::{BTreeMap, BTreeSet, VecDeque};

use super::{Deadlock, DeadlockWait, LockSnapshot, Snapshot};
use crate::protocol::{ClientId, LockKind, WaiterRecord};

/// Indexes in [`WaitGraph::waits`].
type WaitSet = BTreeSet<usize>;

#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum VictimPolicy {
    /// Omits the cycles in which every client has turned detection off.
    AbortableOnly,
    Any,
}

#[derive(Debug)]
pub(crate) struct Cycle {
    /// The id of the wait whose abort resolves the cycle.
    pub(crate) victim_id: String,
    /// Starts with the victim. Its names are Redis keys.
    pub(crate) deadlock: Deadlock,
}

/// Returns one cycle for each wait that must be aborted, ignoring the waits that fail `is_included`.
///
/// Waits are added in order of priority, and one that completes a deadlock is its victim and is left out.
/// The result for a wait thus depends only on what is reachable from it, so all clients agree on it.
pub(crate) fn find_cycles(
    snapshot: &Snapshot,
    policy: VictimPolicy,
    is_included: impl Fn(&WaiterRecord) -> bool,
) -> Vec<Cycle> {
    let mut graph = WaitGraph::new(snapshot, is_included);
    let mut candidates = Vec::from_iter(graph.select_deadlocked(graph.list_blocking_waits()));
    candidates.sort_by_key(|&index| {
        let record = graph.waits[index].record;
        (record.victim_priority, &record.id)
    });

    let (mut added, mut cycles) = (WaitSet::new(), Vec::new());
    for index in candidates {
        added.insert(index);
        let Wait { record, lock_index } = graph.waits[index];
        let is_abortable = policy == VictimPolicy::Any || record.victim_priority.is_some();
        // The first search only avoids the cost of `select_deadlocked`.
        if is_abortable
            && graph.find_path_to_self(index, &added).is_some()
            && let Some(path) = graph.find_path_to_self(index, &graph.select_deadlocked(added.clone()))
        {
            let waits = path.into_iter().map(|(index, holder)| graph.describe_wait(index, holder)).collect();
            cycles.push(Cycle { victim_id: record.id.clone(), deadlock: Deadlock { waits } });
            added.remove(&index);
            graph.locks[lock_index].waiting_writers.remove(&index);
        }
    }
    cycles
}

struct WaitGraph<'a> {
    locks: Vec<Lock<'a>>,
    waits: Vec<Wait<'a>>,
}

struct Lock<'a> {
    redis_key: &'a str,
    snapshot: &'a LockSnapshot,
    /// The owner id of each blocked holder, and the waits that block it.
    holders: Vec<(&'a str, Vec<usize>)>,
    waiting_writers: WaitSet,
}

#[derive(Clone, Copy)]
struct Wait<'a> {
    record: &'a WaiterRecord,
    lock_index: usize,
}

impl<'a> WaitGraph<'a> {
    fn new(snapshot: &'a Snapshot, is_included: impl Fn(&WaiterRecord) -> bool) -> Self {
        let mut graph = Self { locks: Vec::new(), waits: Vec::new() };
        let mut indexes_by_id = BTreeMap::new();
        for (lock_index, (redis_key, snapshot)) in snapshot.iter().enumerate() {
            let mut waiting_writers = WaitSet::new();
            for record in snapshot.waiters.iter().filter(|record| is_included(record)) {
                if record.kind == LockKind::Write {
                    waiting_writers.insert(graph.waits.len());
                }
                indexes_by_id.insert(&record.id, graph.waits.len());
                graph.waits.push(Wait { record, lock_index });
            }
            graph.locks.push(Lock { redis_key, snapshot, holders: Vec::new(), waiting_writers });
        }
        for lock in &mut graph.locks {
            for holder in &lock.snapshot.blocked_holders {
                let waits = holder.blocking_waits.iter().filter_map(|wait| indexes_by_id.get(&wait.id));
                lock.holders.push((&holder.owner, waits.copied().collect()));
            }
        }
        graph
    }

    /// Only a wait that blocks a hold can be part of a cycle.
    fn list_blocking_waits(&self) -> WaitSet {
        self.locks.iter().flat_map(|lock| &lock.holders).flat_map(|(_, waits)| waits).copied().collect()
    }

    /// Returns the members of `waits` that can never be granted, if all other waits end.
    fn select_deadlocked(&self, mut waits: WaitSet) -> WaitSet {
        loop {
            let count_blocked_holders = |lock: &Lock| {
                lock.holders.iter().filter(|(_, own)| own.iter().any(|index| waits.contains(index))).count()
            };
            let blocked_counts: Vec<_> = self.locks.iter().map(count_blocked_holders).collect();
            let previous_len = waits.len();
            waits.retain(|&index| {
                let Wait { record, lock_index } = self.waits[index];
                self.locks[lock_index].refuses_forever(record.kind, blocked_counts[lock_index])
            });
            if waits.len() == previous_len {
                return waits;
            }
        }
    }

    /// Returns a shortest cycle within `waits` that begins at `start`: each wait, with the owner id of
    /// the holder that leads to the next.
    fn find_path_to_self(&self, start: usize, waits: &WaitSet) -> Option<Vec<(usize, &'a str)>> {
        let mut predecessors = BTreeMap::new();
        let mut visited_locks = BTreeSet::new();
        let mut queue = VecDeque::from([start]);
        while !predecessors.contains_key(&start) {
            let index = queue.pop_front()?;
            let lock_index = self.waits[index].lock_index;
            if !visited_locks.insert(lock_index) {
                continue;
            }
            for (owner, successors) in &self.locks[lock_index].holders {
                for &successor in successors.iter().filter(|successor| waits.contains(successor)) {
                    predecessors.entry(successor).or_insert((index, *owner));
                    queue.push_back(successor);
                }
            }
        }
        let get_previous = |&(index, _): &_| predecessors.get(&index).copied().filter(|_| index != start);
        let mut path = Vec::from_iter(std::iter::successors(predecessors.get(&start).copied(), get_previous));
        path.reverse();
        Some(path)
    }

    fn describe_wait(&self, index: usize, holder: &str) -> DeadlockWait {
        let Wait { record, lock_index } = self.waits[index];
        let (host, process) = ClientId::parse_host_and_pid(&record.id).unwrap_or_default();
        DeadlockWait {
            name: self.locks[lock_index].redis_key.to_owned(),
            host: host.to_owned(),
            process,
            function: Some(record.function.clone()).filter(|function| !function.is_empty()),
            waited_for: record.waited_for,
            holder: holder.to_owned(),
        }
    }
}

impl Lock<'_> {
    /// Whether a request for `kind` is never granted if `blocked_count` of the holders never release.
    fn refuses_forever(&self, kind: LockKind, blocked_count: usize) -> bool {
        match kind {
            _ if blocked_count == 0 => false,
            // The semaphore's total can exceed this request's limit, so any other holder may free a permit.
            LockKind::Permits(limit) => {
                blocked_count == self.snapshot.holder_count && blocked_count >= limit as usize
            }
            // Readers keep out another reader only through a writer that waits for them.
            LockKind::Read if self.snapshot.is_in_read_mode => !self.waiting_writers.is_empty(),
            LockKind::Plain | LockKind::Fair | LockKind::Read | LockKind::Write => true,
        }
    }
}
