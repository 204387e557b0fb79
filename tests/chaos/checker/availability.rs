//! Measures the longest time without grants for each kind of fault.

use std::collections::BTreeMap;

use crate::fault::Fault;
use crate::history::History;
use crate::journal::{Interval, Micros};

#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct FaultStats {
    pub count: usize,
    /// The longest interval between two grants by the targeted primary, to any worker. It is `None`
    /// for a worker fault if every injection coincided with a server fault.
    pub max_grant_gap: Option<Micros>,
}

pub fn measure_faults(history: &History) -> BTreeMap<Fault, FaultStats> {
    let target_calls = history.calls.values().filter(|call| call.start.spec.uses_target_primary());
    let mut grant_times: Vec<_> = target_calls.filter_map(|call| call.entry_time).collect();
    grant_times.sort_unstable();
    let coincides_with_server_fault = |gap: &Interval| {
        history
            .faults
            .iter()
            .any(|(fault, interval)| matches!(fault, Fault::Server(_)) && interval.intersect(*gap).is_some())
    };

    let mut stats_by_fault: BTreeMap<_, FaultStats> = BTreeMap::new();
    for &(fault, interval) in &history.faults {
        let first_index = grant_times.partition_point(|&time| time < interval.start).saturating_sub(1);
        let max_gap = grant_times[first_index..]
            .array_windows()
            .map(|&[start, end]| Interval { start, end })
            .take_while(|gap| gap.start < interval.end)
            .filter(|gap| matches!(fault, Fault::Server(_)) || !coincides_with_server_fault(gap))
            .map(Interval::get_duration)
            .max();
        let stats = stats_by_fault.entry(fault).or_default();
        stats.count += 1;
        stats.max_grant_gap = stats.max_grant_gap.max(max_gap);
    }
    stats_by_fault
}
