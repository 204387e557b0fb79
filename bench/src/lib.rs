//! The benchmark. This process starts servers and workers, collects samples and writes the report. The
//! implementations run in the workers, each of which is this program with `--worker`, or a JVM.
//!
//! Each module imports only from later lines of this list:
//!
//! - `options`
//! - `runner`, `probes`, `build_cost`
//! - `report`, `worker`, `worker_process`
//! - `results`
//! - `scenarios`
//! - `deployment`
//! - `proxy`
//! - `workload`, `statistics`, `format`, `system`

mod build_cost;
mod deployment;
mod format;
mod options;
mod probes;
mod proxy;
mod report;
mod results;
mod runner;
mod scenarios;
mod statistics;
mod system;
mod worker;
mod worker_process;
mod workload;

use std::time::{Duration, Instant};

use anyhow::{Result, ensure};
use clap::Parser;

use options::Options;
use report::{chart, docs, tables};
use results::ScenarioResult;
use runner::Runner;
use scenarios::Table;
pub use worker::serve_jobs;

pub fn run_command_line() -> Result<()> {
    let options = Options::parse();
    if options.worker {
        serve_jobs(|| 0)?;
    } else if let Some(probe) = options.probe {
        println!("{}", serde_json::to_string(&probe.run(Duration::from_secs_f64(options.lease))?)?);
    } else if options.needs_java {
        println!("{}", options.is_java_required());
    } else if options.list {
        for (section, scenarios) in options::list_scenario_ids() {
            println!("{section:<11} {}", scenarios.join(" "));
        }
    } else {
        options.validate_selection()?;
        run_benchmark(&options)?;
    }
    Ok(())
}

fn run_benchmark(options: &Options) -> Result<()> {
    let sections = options.select_sections();
    let is_java_required = options.is_java_required();
    if is_java_required {
        worker_process::build_java_worker()?;
    }
    let start = Instant::now();
    let publish = |region: &str, content: &str| {
        println!("{content}");
        if options.write { docs::write_region(region, content) } else { Ok(()) }
    };
    publish("hardware", &report::describe_environment(is_java_required)?)?;

    let round_count = options.round_count.into();
    let mut runner = Runner::new(round_count, options.jvm_warm_up);
    let mut all_results = Vec::new();
    for section in &sections {
        let results = runner.run_section(section)?;
        println!("{}", tables::render_details(&results, round_count, section.seconds));
        match section.table {
            Table::CallerCounts => {
                publish(section.id, &tables::render_rates(&results))?;
                publish("counts", &tables::render_counts(&results))?;
                if options.write {
                    docs::write_chart(&chart::render_svg(&results))?;
                }
            }
            Table::Ratios => publish(section.id, &tables::render_ratios(&results))?,
            Table::Blocking => publish(section.id, &tables::render_blocking(&results))?,
            Table::Kinds => publish(section.id, &tables::render_kinds(&results))?,
        }
        all_results.extend(results);
    }
    drop(runner);

    let mut costs = Vec::new();
    for probe in options.select_probes() {
        eprintln!("{}", probe.get_id());
        costs.extend(probe.run_in_new_process(options.lease)?);
    }
    if !costs.is_empty() {
        let rows = costs.into_iter().map(|cost| vec![cost.workload, cost.measured]).collect();
        publish(options::PROBES_SECTION, &tables::render_table(&["Workload", "Cost"], rows))?;
    }
    if options.is_selected(options::BUILD_SECTION) {
        eprintln!("{}", options::BUILD_SECTION);
        publish(options::BUILD_SECTION, &build_cost::measure_build_cost()?)?;
    }
    eprintln!("done in {:.0?}", start.elapsed());
    ensure!(
        !all_results.iter().any(ScenarioResult::has_lock_core_failures),
        "lock-core failed in some samples"
    );
    Ok(())
}
