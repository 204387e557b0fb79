//! Formats the results as the Markdown tables of docs/chaos.md.

use std::collections::BTreeSet;
use std::path::PathBuf;
use std::time::Duration;

use crate::checker::{Findings, Violation};
use crate::deployment::Topology;
use crate::fault::Fault;

/// The number of occurrences of each violation that a failure message describes.
const MAX_DESCRIBED_COUNT: usize = 3;

/// The result of one run on one deployment.
pub struct Report {
    pub topology: Topology,
    pub seed: u64,
    pub duration: Duration,
    pub journal_path: PathBuf,
    pub findings: Findings,
}

impl Report {
    pub fn format_violations(&self) -> String {
        let mut text = format!("seed {}, journal {}\n", self.seed, self.journal_path.display());
        for (violation, descriptions) in &self.findings.violations {
            for description in descriptions.iter().take(MAX_DESCRIBED_COUNT) {
                text += &format!("{violation:?} (1 of {}): {description}\n", descriptions.len());
            }
        }
        text
    }

    pub fn remove_journal(&self) {
        std::fs::remove_file(&self.journal_path).expect("cannot remove the journal");
    }
}

/// How the last column of a row combines the deployments' values.
#[derive(Clone, Copy)]
enum Aggregate {
    Sum,
    Max,
}

/// Formats one column for each of `reports`.
pub fn format_tables(reports: &[Report]) -> String {
    format!("{}\n{}", format_figure_table(reports), format_fault_table(reports))
}

fn format_figure_table(reports: &[Report]) -> String {
    let format_figure = |label: &str, aggregate, get_value: &dyn Fn(&Report) -> usize| {
        let mut values: Vec<_> = reports.iter().map(get_value).collect();
        values.push(match aggregate {
            Aggregate::Sum => values.iter().sum(),
            Aggregate::Max => values.iter().copied().max().unwrap_or(0),
        });
        format_row([label.to_owned()].into_iter().chain(values.into_iter().map(format_count)))
    };
    let format_sum = |label, get_value: fn(&Findings) -> usize| {
        format_figure(label, Aggregate::Sum, &|report| get_value(&report.findings))
    };
    let format_violations = |label, violation| {
        format_figure(label, Aggregate::Sum, &|report| report.findings.count_violations(violation))
    };
    [
        format_header(&[""], reports, &["All"]),
        format_sum("Holds", |findings| findings.hold_count),
        format_sum("Faults", |findings| findings.faults.values().map(|stats| stats.count).sum()),
        format_violations("**Overlaps without a paused process**", Violation::Overlap),
        format_sum("Overlaps with a paused process", |findings| findings.paused_overlap_count),
        format_sum("Holders paused past their lease", |findings| findings.expired_holder_count),
        format_violations("Of those, calls that returned `Ok`", Violation::LossNotReported),
        format_sum("Stale writes rejected by the store", |findings| findings.rejected_write_count),
        format_violations("Stale writes accepted", Violation::StaleWriteAccepted),
        format_sum("`min_hold` remainders lost with the data", |findings| findings.lost_min_hold_count),
        format_sum("Terms of the election", |findings| findings.term_count),
        format_sum("Duplicates that `once` skipped", |findings| findings.skipped_duplicate_count),
        format_violations("**Confirmed successes repeated without a data loss**", Violation::SuccessRepeated),
        format_sum("Other successes repeated", |findings| findings.exempt_repetition_count),
        format_violations("Leaked keys, subscriptions and requests", Violation::Leak),
        format_figure("Longest overrun of `wait`, ms", Aggregate::Max, &|report| {
            report.findings.max_wait_overrun as usize / 1000
        }),
        format_figure("Memory growth, KiB", Aggregate::Max, &|report| {
            report.findings.memory_growth_bytes >> 10
        }),
        format_figure("Duration, s", Aggregate::Max, &|report| report.duration.as_secs() as usize),
    ]
    .concat()
}

/// Each cell is the longest time without grants. It is empty if the fault does not apply or has no sample.
fn format_fault_table(reports: &[Report]) -> String {
    let faults: BTreeSet<Fault> =
        reports.iter().flat_map(|report| report.findings.faults.keys().copied()).collect();
    let mut table = format_header(&["Longest time without grants", "Faults"], reports, &[]);
    for fault in faults {
        let all_stats =
            reports.iter().map(|report| report.findings.faults.get(&fault).copied().unwrap_or_default());
        let count = all_stats.clone().map(|stats| stats.count).sum();
        let gaps = all_stats.map(|stats| {
            stats
                .max_grant_gap
                .map_or(String::new(), |gap| format!("{:.1} s", Duration::from_micros(gap).as_secs_f64()))
        });
        table +=
            &format_row([format!("`{}`", fault.get_name()), format_count(count)].into_iter().chain(gaps));
    }
    table
}

fn format_header(leading_labels: &[&str], reports: &[Report], trailing_labels: &[&str]) -> String {
    let mut labels: Vec<_> = leading_labels.iter().map(ToString::to_string).collect();
    labels.extend(reports.iter().map(|report| report.topology.get_label()));
    labels.extend(trailing_labels.iter().map(ToString::to_string));
    let separator = format!("{}|\n", "|---".repeat(labels.len()));
    format_row(labels.into_iter()) + &separator
}

fn format_row(cells: impl Iterator<Item = String>) -> String {
    format!("| {} |\n", cells.collect::<Vec<_>>().join(" | "))
}

/// Formats `count` with thousands separators.
fn format_count(count: usize) -> String {
    match count {
        0..1000 => count.to_string(),
        _ => format!("{},{:03}", format_count(count / 1000), count % 1000),
    }
}
