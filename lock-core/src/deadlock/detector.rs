//! Confirms cycles over several snapshots.
//!
//! One snapshot can show a cycle that never existed, because records outlive their waits. A client
//! increments a lock's revision only when the store has confirmed a write. So a record whose revision
//! has grown by two since a *baseline* snapshot was collected after that snapshot had read it. Waits with
//! such records, if they began before the baseline did, were all in progress at its start.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use super::{Cycle, Snapshot, VictimPolicy, find_cycles};
use crate::protocol::WaiterRecord;

const CONFIRMING_REVISION_COUNT: u64 = 2;
/// A failed read hides a cycle, so its baseline is kept for this many snapshots that lack it.
const MAX_MISS_COUNT: u32 = 16;

pub(crate) struct Detector {
    policy: VictimPolicy,
    suspicions: Vec<Suspicion>,
}

/// The victims of the cycles that first appeared in one snapshot.
struct Suspicion {
    victim_ids: BTreeSet<String>,
    /// The revision of each wait in that snapshot, by id.
    baseline: BTreeMap<String, u64>,
    /// The number of snapshots since the last one that showed any of these cycles.
    miss_count: u32,
}

/// The cycles in one snapshot.
pub(crate) struct Detection {
    pub(crate) confirmed_cycles: Vec<Cycle>,
    pub(crate) unconfirmed_count: usize,
}

impl Detector {
    pub(crate) fn new(policy: VictimPolicy) -> Self {
        Self { policy, suspicions: Vec::new() }
    }

    /// Considers only the cycles whose victim's id passes `is_relevant`. Reading `snapshot` took `read_duration`.
    pub(crate) fn handle_snapshot(
        &mut self,
        snapshot: &Snapshot,
        read_duration: Duration,
        is_relevant: impl Fn(&str) -> bool,
    ) -> Detection {
        let mut victim_ids = list_victims(snapshot, self.policy, |_| true);
        victim_ids.retain(|id| is_relevant(id));
        let mut new_victim_ids = victim_ids.clone();
        let mut confirmed_cycles = Vec::new();
        self.suspicions.retain_mut(|suspicion| {
            if suspicion.victim_ids.is_disjoint(&victim_ids) {
                suspicion.miss_count += 1;
                return suspicion.miss_count <= MAX_MISS_COUNT;
            }
            suspicion.miss_count = 0;
            // A victim whose cycle now needs a wait that the baseline lacks gets a new baseline.
            let supported_ids =
                list_victims(snapshot, self.policy, |record| suspicion.baseline.contains_key(&record.id));
            suspicion.victim_ids.retain(|id| supported_ids.contains(id) && new_victim_ids.remove(id));
            let cycles = find_cycles(snapshot, self.policy, |record| suspicion.is_confirmed(record));
            confirmed_cycles
                .extend(cycles.into_iter().filter(|cycle| suspicion.victim_ids.contains(&cycle.victim_id)));
            !suspicion.victim_ids.is_empty()
        });
        if !new_victim_ids.is_empty() {
            self.suspicions.push(Suspicion::new(new_victim_ids, snapshot, read_duration));
        }
        Detection { unconfirmed_count: victim_ids.len() - confirmed_cycles.len(), confirmed_cycles }
    }
}

impl Suspicion {
    fn new(victim_ids: BTreeSet<String>, snapshot: &Snapshot, read_duration: Duration) -> Self {
        let baseline = snapshot
            .values()
            .flat_map(|lock| &lock.waiters)
            .filter(|record| record.waited_for >= read_duration)
            .map(|record| (record.id.clone(), record.revision))
            .collect();
        Self { victim_ids, baseline, miss_count: 0 }
    }

    fn is_confirmed(&self, record: &WaiterRecord) -> bool {
        let first_revision = self.baseline.get(&record.id);
        first_revision
            .is_some_and(|&first| record.revision.saturating_sub(first) >= CONFIRMING_REVISION_COUNT)
    }
}

fn list_victims(
    snapshot: &Snapshot,
    policy: VictimPolicy,
    is_included: impl Fn(&WaiterRecord) -> bool,
) -> BTreeSet<String> {
    find_cycles(snapshot, policy, is_included).into_iter().map(|cycle| cycle.victim_id).collect()
}
