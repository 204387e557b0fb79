//! Runs the rounds of a section, one sample at a time.

use std::slice;

use anyhow::{Context, Result, ensure};

use crate::deployment::{Deployment, DeploymentKind};
use crate::format::{MICROS_PER_SECOND, format_count, format_micros};
use crate::results::{Sample, ScenarioResult, Series};
use crate::scenarios::{Scenario, Section, Table};
use crate::statistics::compute_quantile;
use crate::worker_process::WorkerProcess;
use crate::workload::{Body, Implementation, Job, Kind, Library, NamePattern, WorkerResult, Workload};

/// Unrecorded load before each sample, which opens connections and loads scripts.
const WARM_UP_SECONDS: f64 = 0.05;
const ALLOCATION_SAMPLE_SECONDS: f64 = 0.2;
const JVM_WARM_UP_CALLER_COUNT: usize = 16;

pub struct Runner {
    round_count: usize,
    jvm_warm_up_seconds: f64,
    /// JVMs are reused to keep their JIT-compiled code. Rust workers are spawned for each sample.
    jvms: Vec<WorkerProcess>,
}

impl Runner {
    pub fn new(round_count: usize, jvm_warm_up_seconds: f64) -> Self {
        Self { round_count, jvm_warm_up_seconds, jvms: Vec::new() }
    }

    pub fn run_section(&mut self, section: &Section) -> Result<Vec<ScenarioResult>> {
        let mut results: Vec<_> = section.scenarios.iter().cloned().map(ScenarioResult::new).collect();
        for group in results.chunk_by_mut(|a, b| a.scenario.deployment_kind == b.scenario.deployment_kind) {
            let deployment = Deployment::start(group[0].scenario.deployment_kind)?;
            for round in 0..self.round_count {
                for result in group.iter_mut() {
                    self.run_round(&deployment, result, round, section.seconds);
                }
            }
            for result in group {
                if section.table == Table::CallerCounts {
                    count_allocations(&deployment, result)?;
                }
                result.ping_time = deployment.ping_time;
            }
            for jvm in &mut self.jvms {
                jvm.disconnect()?;
            }
        }
        Ok(results)
    }

    /// Samples each implementation once, in an order that rotates with `round`.
    fn run_round(
        &mut self,
        deployment: &Deployment,
        result: &mut ScenarioResult,
        round: usize,
        seconds: f64,
    ) {
        let ScenarioResult { scenario, series, .. } = result;
        let (first, rest) = series.split_at_mut(round % scenario.implementations.len());
        for series in rest.iter_mut().chain(first) {
            let implementation = series.implementation;
            let job = Job {
                implementation,
                endpoint: deployment.endpoint.clone(),
                workload: scenario.workload,
                seconds,
            };
            let outcome = self.take_sample(deployment, scenario, &job, round);
            let summary = match &outcome {
                Ok(sample) => format!(
                    "{:>10}/s  p99 {:>9}  Redis {:>9}",
                    format_count(sample.rate),
                    format_micros(sample.p99),
                    format_micros(sample.redis_cpu)
                ),
                Err(error) => format!("FAILED: {error:#}"),
            };
            eprintln!(
                "{:<22} round {}  {:<20} {summary}",
                scenario.id,
                round + 1,
                implementation.get_label()
            );
            series.record_sample(outcome);
        }
    }

    fn take_sample(
        &mut self,
        deployment: &Deployment,
        scenario: &Scenario,
        job: &Job,
        round: usize,
    ) -> Result<Sample> {
        if job.implementation.get_library() != Library::Redisson {
            let mut workers = (0..scenario.process_count)
                .map(|_| WorkerProcess::spawn_rust())
                .collect::<Result<Vec<_>>>()?;
            return measure_sample(deployment, &mut workers, job, WARM_UP_SECONDS);
        }
        while self.jvms.len() < scenario.process_count {
            self.add_jvm()?;
        }
        // A new scenario runs code that the JVM has not compiled yet.
        let warm_up = if round == 0 { job.seconds } else { WARM_UP_SECONDS };
        let outcome = measure_sample(deployment, &mut self.jvms[..scenario.process_count], job, warm_up);
        if outcome.is_err() {
            self.jvms.clear();
        }
        outcome
    }

    fn add_jvm(&mut self) -> Result<()> {
        eprintln!("warming up a JVM for {} s", self.jvm_warm_up_seconds);
        let deployment = Deployment::start(DeploymentKind::Standalone)?;
        let mut jvm = WorkerProcess::spawn_java()?;
        let loads = [(NamePattern::PerCaller, Body::Empty), (NamePattern::Shared, Body::Update)];
        let implementations = [Implementation::RedissonAsync, Implementation::RedissonSync];
        let seconds = self.jvm_warm_up_seconds / (loads.len() * implementations.len()) as f64;
        for (name_pattern, body) in loads {
            for implementation in implementations {
                let job = Job {
                    implementation,
                    endpoint: deployment.endpoint.clone(),
                    workload: Workload::new(Kind::Plain, JVM_WARM_UP_CALLER_COUNT, name_pattern, body),
                    seconds,
                };
                WorkerProcess::run_all(slice::from_mut(&mut jvm), &job)?;
            }
        }
        jvm.disconnect()?;
        self.jvms.push(jvm);
        Ok(())
    }
}

fn count_allocations(deployment: &Deployment, result: &mut ScenarioResult) -> Result<()> {
    let is_rust = |series: &&mut Series| series.implementation.get_library() != Library::Redisson;
    for series in result.series.iter_mut().filter(is_rust) {
        let job = Job {
            implementation: series.implementation,
            endpoint: deployment.endpoint.clone(),
            workload: result.scenario.workload,
            seconds: ALLOCATION_SAMPLE_SECONDS,
        };
        let workers = &mut [WorkerProcess::spawn_counting()?];
        series.allocations = Some(measure_sample(deployment, workers, &job, WARM_UP_SECONDS)?.allocations);
    }
    Ok(())
}

fn measure_sample(
    deployment: &Deployment,
    workers: &mut [WorkerProcess],
    job: &Job,
    warm_up_seconds: f64,
) -> Result<Sample> {
    let workload = job.workload;
    deployment.flush()?;
    WorkerProcess::run_all(workers, &Job { seconds: warm_up_seconds, ..job.clone() })?;

    let before = deployment.read_metrics()?;
    let worker_results = WorkerProcess::run_all(workers, job)?;
    let after = deployment.read_metrics()?;

    let merge_samples = |get_samples: fn(&WorkerResult) -> &[f32]| {
        worker_results.iter().flat_map(get_samples).copied().collect::<Vec<_>>()
    };
    let mut latencies = merge_samples(|result| &result.latencies);
    let mut waits = merge_samples(|result| &result.waits);
    let cycle_count = latencies.len() as f64;
    if workload.body == Body::Update && workload.kind.get_max_holders() == 1 {
        let update_count = after.counter - before.counter;
        ensure!(
            update_count == latencies.len(),
            "lost updates: the counter increased by {update_count} in {cycle_count} cycles"
        );
    }

    let cycle_counts = worker_results.iter().map(|worker_result| worker_result.on_time_cycle_count as f64);
    let total_cycle_count: f64 = cycle_counts.clone().sum();
    let rate = match workload.name_pattern {
        // Excludes the time after the deadline, during which a polling peer sleeps while the lock is free.
        NamePattern::Shared => total_cycle_count / job.seconds,
        // Includes that time: thousands of callers complete in batches, and a cut-off would count whole
        // batches or none.
        NamePattern::PerCaller | NamePattern::PerCall => worker_results
            .iter()
            .map(|worker_result| worker_result.latencies.len() as f64 / worker_result.seconds)
            .sum(),
    };
    let round_trips = match (before.round_trip_count, after.round_trip_count) {
        (Some(before), Some(after)) if workload.caller_count == 1 => {
            Some((after - before) as f64 / cycle_count)
        }
        _ => None,
    };
    let switch_count: Option<u64> = worker_results.iter().map(|result| result.context_switch_count).sum();
    let allocation_count: u64 = worker_results.iter().map(|result| result.allocation_count).sum();
    Ok(Sample {
        rate,
        p50: compute_quantile(&mut latencies, 0.5).context("no cycle completed")?,
        p99: compute_quantile(&mut latencies, 0.99).context("no cycle completed")?,
        redis_cpu: (after.cpu_seconds - before.cpu_seconds) * MICROS_PER_SECOND / cycle_count,
        p99_wait: compute_quantile(&mut waits, 0.99),
        max_wait: compute_quantile(&mut waits, 1.0),
        min_process_share: (workers.len() > 1)
            .then(|| cycle_counts.fold(f64::INFINITY, f64::min) / total_cycle_count),
        round_trips,
        context_switches: switch_count.map(|count| count as f64 / cycle_count),
        allocations: allocation_count as f64 / cycle_count,
    })
}
