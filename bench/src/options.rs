//! Command-line options and scenario selection.

use std::ops::RangeInclusive;

use anyhow::{Result, ensure};
use clap::{Parser, ValueEnum};

use crate::probes::Probe;
use crate::scenarios::{Section, list_sections};
use crate::workload::{Implementation, Library};

pub const PROBES_SECTION: &str = "costs";
pub const BUILD_SECTION: &str = "build";
const SECONDS_RANGE: RangeInclusive<f64> = 0.01..=3600.0;

/// Benchmarks lock-core against rslock, redissun and Redisson, on servers that it starts itself.
///
/// Tables go to standard output and progress to standard error.
#[derive(Parser)]
#[command(name = "scripts/bench")]
pub struct Options {
    /// Scenarios or whole sections to run [default: all]
    pub scenarios: Vec<String>,
    /// Print the names of the sections and their scenarios
    #[arg(long)]
    pub list: bool,
    /// Comma-separated implementations to run [default: all]. Only Redisson starts a JVM
    #[arg(short = 'c', long, value_delimiter = ',')]
    pub implementations: Vec<Implementation>,
    /// Number of samples of each implementation in each scenario
    #[arg(short, long = "rounds", default_value_t = 3, value_parser = clap::value_parser!(u16).range(1..))]
    pub round_count: u16,
    /// Duration of one sample [default: 0.3 to 0.8, by section]
    #[arg(short, long, value_parser = parse_seconds)]
    pub seconds: Option<f64>,
    /// Seconds of warm-up load for each JVM before its first scenario
    #[arg(long, default_value_t = 12.0, value_parser = parse_seconds)]
    pub jvm_warm_up: f64,
    /// Lease of the `costs` section in seconds, which determines that section's duration
    #[arg(long, default_value_t = 10.0, value_parser = parse_seconds)]
    pub lease: f64,
    /// Write the tables and the chart into the docs. Accepts whole sections only
    #[arg(long, conflicts_with = "implementations")]
    pub write: bool,
    /// Print whether the selection requires Java. Used by `scripts/bench`
    #[arg(long, hide = true)]
    pub needs_java: bool,
    #[arg(long, hide = true)]
    pub worker: bool,
    #[arg(long, hide = true)]
    pub probe: Option<Probe>,
}

impl Options {
    pub fn validate_selection(&self) -> Result<()> {
        let scenario_ids = list_scenario_ids();
        for name in &self.scenarios {
            let is_section = scenario_ids.iter().any(|(section, _)| section == name);
            let is_scenario = scenario_ids.iter().any(|(_, scenarios)| scenarios.contains(name));
            ensure!(is_section || is_scenario, "unknown scenario or section `{name}`; see --list");
            ensure!(is_section || !self.write, "--write accepts only sections, got scenario `{name}`");
        }
        Ok(())
    }

    pub fn select_sections(&self) -> Vec<Section> {
        let mut sections = list_sections();
        for section in &mut sections {
            section.seconds = self.seconds.unwrap_or(section.seconds);
            section.scenarios.retain_mut(|scenario| {
                scenario.implementations.retain(|implementation| {
                    self.implementations.is_empty() || self.implementations.contains(implementation)
                });
                !scenario.implementations.is_empty()
                    && (self.is_selected(section.id) || self.is_selected(&scenario.id))
            });
        }
        sections.retain(|section| !section.scenarios.is_empty());
        sections
    }

    pub fn is_java_required(&self) -> bool {
        let scenarios = self.select_sections().into_iter().flat_map(|section| section.scenarios);
        !self.list
            && scenarios
                .flat_map(|scenario| scenario.implementations)
                .any(|implementation| implementation.get_library() == Library::Redisson)
    }

    pub fn select_probes(&self) -> Vec<Probe> {
        let probes = Probe::value_variants().iter().copied();
        probes.filter(|probe| self.is_selected(PROBES_SECTION) || self.is_selected(&probe.get_id())).collect()
    }

    pub fn is_selected(&self, name: &str) -> bool {
        self.scenarios.is_empty() || self.scenarios.iter().any(|scenario| scenario == name)
    }
}

/// Returns the id of each section with the ids of its scenarios.
pub fn list_scenario_ids() -> Vec<(&'static str, Vec<String>)> {
    let mut ids = Vec::new();
    for section in list_sections() {
        ids.push((section.id, section.scenarios.into_iter().map(|scenario| scenario.id).collect()));
    }
    ids.push((PROBES_SECTION, Probe::value_variants().iter().map(|probe| probe.get_id()).collect()));
    ids.push((BUILD_SECTION, Vec::new()));
    ids
}

fn parse_seconds(text: &str) -> Result<f64> {
    let seconds = text.parse()?;
    ensure!(
        SECONDS_RANGE.contains(&seconds),
        "expected {} to {} seconds, got {seconds}",
        SECONDS_RANGE.start(),
        SECONDS_RANGE.end()
    );
    Ok(seconds)
}
