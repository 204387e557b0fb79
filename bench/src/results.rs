//! Samples, grouped by scenario and implementation.

use std::time::Duration;

use anyhow::Result;

use crate::scenarios::Scenario;
use crate::statistics::compute_median;
use crate::workload::{Implementation, Library};

/// One round of one implementation in one scenario. Times are in microseconds.
pub struct Sample {
    /// Cycles per second.
    pub rate: f64,
    pub p50: f64,
    pub p99: f64,
    /// CPU time per cycle, summed over all data nodes.
    pub redis_cpu: f64,
    pub p99_wait: Option<f64>,
    pub max_wait: Option<f64>,
    /// The smallest fraction of the cycles that one process completed. `None` with a single process.
    pub min_process_share: Option<f64>,
    /// Round trips per cycle. Measured only for a single caller behind the proxy.
    pub round_trips: Option<f64>,
    /// Context switches of the clients per cycle. Not measured in a JVM.
    pub context_switches: Option<f64>,
    /// Allocations per cycle, which only the counting worker reports.
    pub allocations: f64,
}

/// All rounds of one implementation in one scenario.
pub struct Series {
    pub implementation: Implementation,
    pub samples: Vec<Sample>,
    pub failures: Vec<anyhow::Error>,
    /// Per cycle, from a sample of its own.
    pub allocations: Option<f64>,
}

pub struct ScenarioResult {
    pub scenario: Scenario,
    pub series: Vec<Series>,
    /// The PING round-trip time of a standalone server, through the proxy if there is one.
    pub ping_time: Option<Duration>,
}

impl Series {
    pub fn record_sample(&mut self, outcome: Result<Sample>) {
        match outcome {
            Ok(sample) => self.samples.push(sample),
            Err(error) => self.failures.push(error),
        }
    }

    pub fn get_median(&self, get_metric: impl Fn(&Sample) -> Option<f64>) -> Option<f64> {
        compute_median(self.samples.iter().filter_map(get_metric).collect())
    }

    pub fn get_median_rate(&self) -> f64 {
        self.get_median(|sample| Some(sample.rate)).unwrap_or(0.0)
    }

    /// Returns the rates of the slowest and the fastest round.
    pub fn get_rate_range(&self) -> (f64, f64) {
        let rates = self.samples.iter().map(|sample| sample.rate);
        (rates.clone().fold(f64::INFINITY, f64::min), rates.fold(0.0, f64::max))
    }
}

impl ScenarioResult {
    pub fn new(scenario: Scenario) -> Self {
        let make_series = |&implementation| Series {
            implementation,
            samples: Vec::new(),
            failures: Vec::new(),
            allocations: None,
        };
        Self { series: scenario.implementations.iter().map(make_series).collect(), scenario, ping_time: None }
    }

    /// Returns the series with the highest median rate among `libraries`, or `None` if none has a sample.
    pub fn find_fastest(&self, libraries: &[Library]) -> Option<&Series> {
        self.series
            .iter()
            .filter(|series| {
                libraries.contains(&series.implementation.get_library()) && !series.samples.is_empty()
            })
            .max_by(|a, b| a.get_median_rate().total_cmp(&b.get_median_rate()))
    }

    /// Returns the series of the attribute, or that of `Guard` if the attribute did not run.
    pub fn get_lock_core_series(&self) -> Option<&Series> {
        Library::LOCK_CORE.iter().find_map(|&library| self.find_fastest(&[library]))
    }

    /// Returns the ratio of lock-core's rate to the fastest peer's, and that peer.
    pub fn compare_with_peers(&self) -> Option<(f64, Library)> {
        let (lock_core, peer) = (self.get_lock_core_series()?, self.find_fastest(Library::PEERS)?);
        Some((lock_core.get_median_rate() / peer.get_median_rate(), peer.implementation.get_library()))
    }

    pub fn has_lock_core_failures(&self) -> bool {
        self.series.iter().any(|series| {
            Library::LOCK_CORE.contains(&series.implementation.get_library()) && !series.failures.is_empty()
        })
    }

    /// Yields the fastest series of each library that ran.
    pub fn iter_fastest_per_library(&self) -> impl Iterator<Item = &Series> {
        [Library::Blocking]
            .into_iter()
            .chain(Library::ALL)
            .filter_map(|library| self.find_fastest(&[library]))
    }
}
