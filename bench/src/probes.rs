//! Measures lock-core's costs other than lock cycles. Each probe runs in a new process with a dedicated
//! server, so that the process's memory and CPU time are the client's.

mod jobs;

use std::hint::black_box;
use std::process::Command;
use std::time::{Duration, Instant};
use std::{env, thread};

use anyhow::{Context, Result, ensure};
use clap::ValueEnum;
use cpu_time::ProcessTime;
use futures_util::{StreamExt, TryStreamExt, stream};
use lock_core::{Client, Guard, LockError, redission_lock};
use lock_testkit::wait_until_blocking;
use serde::{Deserialize, Serialize};
use sysinfo::{ProcessRefreshKind, ProcessesToUpdate, System};
use tokio::runtime::Runtime;

use crate::deployment::{Deployment, DeploymentKind};
use crate::format::{MICROS_PER_SECOND, format_count, format_micros};
use crate::system::capture_stdout;

/// The maximum number of acquires or releases in flight in the `held` probe.
const CONCURRENCY: usize = 256;
/// The duration of the `held` probe's holds, in leases.
const HELD_LEASE_COUNT: u32 = 3;
const SMALL_LOCK_COUNT: usize = 10_000;
const LARGE_LOCK_COUNT: usize = 100_000;
/// lock-core renews a lease this many times per lease.
const RENEWALS_PER_LEASE: u32 = 3;

/// One row of the table of costs.
#[derive(Serialize, Deserialize)]
pub struct Cost {
    pub workload: String,
    pub measured: String,
}

#[derive(Clone, Copy, PartialEq, ValueEnum)]
pub enum Probe {
    Reentry,
    Held,
    Overload,
    Waiters,
    Idle,
    Once,
    Election,
}

impl Probe {
    pub fn get_id(self) -> String {
        self.to_possible_value().expect("no probe is hidden").get_name().into()
    }

    pub fn run_in_new_process(self, lease_seconds: f64) -> Result<Vec<Cost>> {
        let arguments = ["--probe", &self.get_id(), "--lease", &lease_seconds.to_string()];
        Ok(serde_json::from_str(&capture_stdout(Command::new(env::current_exe()?).args(arguments))?)?)
    }

    pub fn run(self, lease: Duration) -> Result<Vec<Cost>> {
        let fixture = ProbeFixture::new(DeploymentKind::Standalone)?;
        match self {
            Self::Reentry => measure_reentry(&fixture),
            Self::Held => measure_held_locks(&fixture, lease),
            Self::Overload => Ok(vec![measure_overload(&fixture, lease)?]),
            Self::Waiters => measure_waiters(&fixture, lease),
            Self::Once => jobs::measure_once(&fixture),
            Self::Election => jobs::measure_election(&fixture),
            Self::Idle => {
                fixture.runtime.block_on(run_outer_call(&fixture.client, 0))?;
                Ok(vec![fixture.measure_idle_cpu("An idle client", lease)?])
            }
        }
    }
}

struct ProbeFixture {
    client: Client,
    runtime: Runtime,
    deployment: Deployment,
}

impl ProbeFixture {
    fn new(deployment_kind: DeploymentKind) -> Result<Self> {
        let deployment = Deployment::start(deployment_kind)?;
        let runtime = Runtime::new()?;
        let client = runtime.block_on(Client::connect(&deployment.endpoint.get_url()))?;
        Ok(Self { client, runtime, deployment })
    }

    /// Sleeps for `duration`, and returns the CPU seconds that this process and Redis used meanwhile.
    fn measure_cpu_seconds(&self, duration: Duration) -> Result<(f64, f64)> {
        let redis_start = self.deployment.read_metrics()?.cpu_seconds;
        let client_start = ProcessTime::try_now()?;
        thread::sleep(duration);
        let client_cpu = client_start.try_elapsed()?.as_secs_f64();
        let redis_cpu = self.deployment.read_metrics()?.cpu_seconds - redis_start;
        Ok((client_cpu, redis_cpu))
    }

    fn measure_idle_cpu(&self, workload: &str, lease: Duration) -> Result<Cost> {
        let duration = lease / RENEWALS_PER_LEASE;
        let (client_cpu, redis_cpu) = self.measure_cpu_seconds(duration)?;
        let client_percent = client_cpu / duration.as_secs_f64() * 100.0;
        let redis_percent = redis_cpu / duration.as_secs_f64() * 100.0;
        let measured = format!("{client_percent:.2}% of a core, and {redis_percent:.2}% in Redis");
        Ok(Cost { workload: workload.into(), measured })
    }

    /// Returns the number of round trips of one outer call with `nested_call_count` nested calls.
    fn count_round_trips(&self, nested_call_count: u32) -> Result<u64> {
        self.count_round_trips_of(run_outer_call(&self.client, nested_call_count))
    }

    fn count_round_trips_of<T>(&self, call: impl Future<Output = Result<T>>) -> Result<u64> {
        let read_count =
            || self.deployment.read_metrics()?.round_trip_count.context("the deployment has no proxy");
        let initial_count = read_count()?;
        self.runtime.block_on(call)?;
        Ok(read_count()? - initial_count)
    }
}

/// Returns the total duration of the nested calls.
#[redission_lock(key = "nested", client = client)]
async fn run_outer_call(client: &Client, nested_call_count: u32) -> Result<Duration> {
    let start = Instant::now();
    for call in 0..nested_call_count {
        black_box(run_nested_call(client, call).await?);
    }
    Ok(start.elapsed())
}

#[redission_lock(key = "nested", client = client)]
async fn run_nested_call(client: &Client, value: u32) -> Result<u32> {
    Ok(value)
}

fn measure_reentry(fixture: &ProbeFixture) -> Result<Vec<Cost>> {
    const OUTER_CALL_COUNT: u32 = 2_000;
    const TIMED_NESTED_CALL_COUNT: u32 = 100_000;
    const PROXIED_NESTED_CALL_COUNT: u32 = 1_000;

    let client = fixture.client.clone();
    let task = fixture.runtime.spawn(async move {
        let nested_time = run_outer_call(&client, TIMED_NESTED_CALL_COUNT).await? / TIMED_NESTED_CALL_COUNT;
        let start = Instant::now();
        for _ in 0..OUTER_CALL_COUNT {
            run_outer_call(&client, 0).await?;
        }
        anyhow::Ok((start.elapsed() / OUTER_CALL_COUNT, nested_time))
    });
    let (outer_time, nested_time) = fixture.runtime.block_on(task)??;
    let outer_time = format_micros(outer_time.as_secs_f64() * MICROS_PER_SECOND);
    let nested_time = format_micros(nested_time.as_secs_f64() * MICROS_PER_SECOND);

    let delayed_fixture = ProbeFixture::new(DeploymentKind::Delayed)?;
    // The first call opens a connection and loads the scripts.
    delayed_fixture.count_round_trips(0)?;
    let count_with_nesting = delayed_fixture.count_round_trips(PROXIED_NESTED_CALL_COUNT)?;
    let added_count = count_with_nesting.saturating_sub(delayed_fixture.count_round_trips(0)?);

    let call_count = format_count(PROXIED_NESTED_CALL_COUNT.into());
    let measured = format!(
        "{nested_time}, against {outer_time} for an outer call; {added_count} round trips in {call_count} calls"
    );
    Ok(vec![Cost { workload: "Nested re-entry".into(), measured }])
}

fn measure_held_locks(fixture: &ProbeFixture, lease: Duration) -> Result<Vec<Cost>> {
    // Excludes the fixed cost of the connections and the background thread from the measurement. `reenter` uses
    // the same connection as a renewal.
    let warm_up_guard = fixture.runtime.block_on(fixture.client.lock("warm-up").lease(lease).acquire())?;
    drop(fixture.runtime.block_on(warm_up_guard.reenter())?);
    fixture.runtime.block_on(warm_up_guard.release())?;

    // Both runs use this baseline, because the second reuses the memory that the first freed.
    let baseline_bytes = read_resident_bytes()?;
    let lock_counts = [SMALL_LOCK_COUNT, LARGE_LOCK_COUNT].into_iter();
    lock_counts.map(|lock_count| hold_locks(fixture, lock_count, lease, baseline_bytes)).collect()
}

/// Holds `lock_count` locks for [`HELD_LEASE_COUNT`] leases.
fn hold_locks(
    fixture: &ProbeFixture,
    lock_count: usize,
    lease: Duration,
    baseline_bytes: u64,
) -> Result<Cost> {
    let acquire = |index| fixture.client.lock(format!("held:{index:07}")).lease(lease).acquire();
    let acquires = stream::iter(0..lock_count).map(acquire).buffer_unordered(CONCURRENCY);
    let guards: Vec<Guard> = fixture.runtime.block_on(acquires.try_collect())?;

    let before = fixture.deployment.read_metrics()?;
    let (client_cpu, redis_cpu) = fixture.measure_cpu_seconds(HELD_LEASE_COUNT * lease)?;
    let after = fixture.deployment.read_metrics()?;
    let bytes_per_lock = read_resident_bytes()?.saturating_sub(baseline_bytes) as f64 / lock_count as f64;
    let locks_per_script_call = (after.pexpire_call_count - before.pexpire_call_count) as f64
        / (after.script_call_count - before.script_call_count) as f64;

    // `release` fails if the lock no longer exists in Redis.
    let release_guard = |guard: Guard| async { guard.loss().is_none() && guard.release().await.is_ok() };
    let releases = stream::iter(guards).map(release_guard).buffer_unordered(CONCURRENCY);
    let lost_count = fixture.runtime.block_on(releases.filter(|&was_held| async move { !was_held }).count());

    let workload = format!("{} locks held for three leases of {lease:?}", format_count(lock_count as f64));
    let cpu_micros = (client_cpu + redis_cpu) * MICROS_PER_SECOND / f64::from(HELD_LEASE_COUNT);
    let measured = format!(
        "{lost_count} lost; each {bytes_per_lock:.0} bytes resident and {} of CPU per lease, with Redis; \
         {locks_per_script_call:.0} renewals per script call",
        format_micros(cpu_micros / lock_count as f64)
    );
    Ok(Cost { workload, measured })
}

/// Starts more calls at once than a client admits. Each holds its own lock for one lease.
fn measure_overload(fixture: &ProbeFixture, lease: Duration) -> Result<Cost> {
    const CALL_COUNT: usize = 1_000_000;

    let spawn_call = |index| {
        let request = fixture.client.lock(format!("held:{index:07}")).lease(lease);
        fixture.runtime.spawn(request.run(async move { tokio::time::sleep(lease).await }))
    };
    let calls: Vec<_> = (0..CALL_COUNT).map(spawn_call).collect();
    let (mut completed_count, mut lost_count, mut refused_count) = (0.0, 0.0, 0.0);
    for call in calls {
        match fixture.runtime.block_on(call)? {
            Ok(()) => completed_count += 1.0,
            Err(LockError::Lost { .. }) => lost_count += 1.0,
            Err(_) => refused_count += 1.0,
        }
    }
    let [total, completed, lost, refused] =
        [CALL_COUNT as f64, completed_count, lost_count, refused_count].map(format_count);
    Ok(Cost {
        workload: format!("{total} simultaneous calls that hold for {lease:?}"),
        measured: format!("{completed} completed, {refused} refused, {lost} lost"),
    })
}

fn measure_waiters(fixture: &ProbeFixture, lease: Duration) -> Result<Vec<Cost>> {
    const WAITER_COUNT: usize = 10_000;

    let holder = fixture.runtime.block_on(Client::connect(&fixture.deployment.endpoint.get_url()))?;
    let _guard = fixture.runtime.block_on(holder.lock("busy").lease(lease).acquire())?;
    for _ in 0..WAITER_COUNT {
        fixture.runtime.spawn(fixture.client.lock("busy").wait_forever().acquire());
    }
    let are_all_waiting = || {
        let activity = fixture.client.activity();
        activity.waiting == WAITER_COUNT && activity.subscriptions > 0
    };
    wait_until_blocking("all waiters are queued and subscribed", are_all_waiting);
    let workload = format!("{} waiters on a held lock", format_count(WAITER_COUNT as f64));
    let cost = fixture.measure_idle_cpu(&workload, lease)?;
    ensure!(are_all_waiting(), "expected {WAITER_COUNT} waiters, got {:?}", fixture.client.activity());
    Ok(vec![cost])
}

fn read_resident_bytes() -> Result<u64> {
    let pid = sysinfo::get_current_pid()?;
    let mut system = System::new()?;
    let memory = ProcessRefreshKind::nothing().with_memory();
    system.refresh_processes_specifics(ProcessesToUpdate::Some(&[pid]), false, memory);
    Ok(system.process(pid).context("the current process is missing from the process table")?.memory())
}
