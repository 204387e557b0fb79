//! The worker process of the Rust implementations. Reads jobs and prints results, one JSON line each.

mod adapter;
mod lock_core_adapters;
mod peer_adapters;

use std::io::{self, BufWriter, Write};
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};
use std::thread;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, bail};
use futures_util::FutureExt;
use futures_util::future::try_join_all;
use nix::sys::resource::{UsageWho, getrusage};
use tokio::runtime::Builder;
use tokio::sync::oneshot;

use self::adapter::{CriticalSection, LockAdapter};
use self::lock_core_adapters::{Attribute, Blocking, Guards};
use self::peer_adapters::{Pings, Redissun, Rslock};
use crate::workload::{Implementation, Job, NamePattern, Runtime, WorkerResult, Workload};

/// The first job determines the implementation, the runtime and the workload. Later jobs set only the
/// duration.
pub fn serve_jobs(get_allocation_count: fn() -> u64) -> Result<()> {
    let mut jobs = io::stdin().lines().map(|line| Ok(serde_json::from_str::<Job>(&line?)?));
    let Some(job) = jobs.next().transpose()? else { return Ok(()) };
    let runtime = match job.workload.runtime {
        Runtime::MultiThread => Builder::new_multi_thread(),
        Runtime::CurrentThread => Builder::new_current_thread(),
    }
    .enable_all()
    .build()?;
    let endpoint = &job.endpoint;
    let kind = job.workload.kind;
    let jobs = JobStream { jobs: [Ok(job.clone())].into_iter().chain(jobs), get_allocation_count };
    runtime.block_on(async {
        match job.implementation {
            Implementation::Attribute => {
                run_jobs(Attribute::connect(endpoint, job.workload).await?, &job, jobs).await
            }
            Implementation::Guard => run_jobs(Guards::connect(endpoint).await?, &job, jobs).await,
            Implementation::Blocking => run_jobs(Blocking::connect(endpoint)?, &job, jobs).await,
            Implementation::Rslock => run_jobs(Rslock::new(endpoint)?, &job, jobs).await,
            Implementation::RslockFastRetry => {
                run_jobs(Rslock::new(endpoint)?.with_fast_retry(), &job, jobs).await
            }
            Implementation::Redissun => run_jobs(Redissun::connect(endpoint, kind).await?, &job, jobs).await,
            Implementation::Pings => run_jobs(Pings::connect(endpoint).await?, &job, jobs).await,
            Implementation::RedissonSync | Implementation::RedissonAsync => {
                bail!("Redisson runs in the Java worker")
            }
        }
    })
}

struct JobStream<I> {
    jobs: I,
    get_allocation_count: fn() -> u64,
}

async fn run_jobs(
    adapter: impl LockAdapter,
    first_job: &Job,
    JobStream { jobs, get_allocation_count }: JobStream<impl Iterator<Item = Result<Job>>>,
) -> Result<()> {
    let adapter = Arc::new(adapter);
    let critical_section = Arc::new(CriticalSection::new(first_job).await?);
    for job in jobs {
        let duration = Duration::from_secs_f64(job?.seconds);
        let (switch_count, allocation_count) = (read_context_switch_count()?, get_allocation_count());
        let mut worker_result = run_job(&adapter, &critical_section, first_job.workload, duration).await?;
        worker_result.context_switch_count = Some(read_context_switch_count()? - switch_count);
        worker_result.allocation_count = get_allocation_count() - allocation_count;
        let mut output = BufWriter::new(io::stdout().lock());
        serde_json::to_writer(&mut output, &worker_result)?;
        writeln!(output)?;
        output.flush()?;
    }
    Ok(())
}

fn read_context_switch_count() -> Result<u64> {
    let usage = getrusage(UsageWho::RUSAGE_SELF)?;
    Ok((usage.voluntary_context_switches() + usage.involuntary_context_switches()).try_into()?)
}

/// Each caller is a spawned task, because redissun identifies owners by task.
async fn run_job<L: LockAdapter>(
    adapter: &Arc<L>,
    critical_section: &Arc<CriticalSection>,
    workload: Workload,
    duration: Duration,
) -> Result<WorkerResult> {
    let names = (0..workload.caller_count).map(|caller_index| workload.format_name(caller_index));
    let locks = try_join_all(names.map(|name| adapter.open_lock(name))).await?;
    let start = Instant::now();
    let callers = locks.into_iter().map(|lock| {
        let caller = run_caller(adapter.clone(), lock, critical_section.clone(), workload, start + duration);
        let caller = if L::IS_BLOCKING { tokio::spawn(run_on_thread(caller)) } else { tokio::spawn(caller) };
        async { caller.await? }
    });
    let worker_results = try_join_all(callers).await?;
    let mut total = WorkerResult { seconds: start.elapsed().as_secs_f64(), ..WorkerResult::default() };
    for worker_result in worker_results {
        total.on_time_cycle_count += worker_result.on_time_cycle_count;
        total.latencies.extend(worker_result.latencies);
        total.waits.extend(worker_result.waits);
    }
    Ok(total)
}

async fn run_on_thread(
    caller: impl Future<Output = Result<WorkerResult>> + Send + 'static,
) -> Result<WorkerResult> {
    let (sender, receiver) = oneshot::channel();
    thread::spawn(move || sender.send(caller.now_or_never()).is_ok());
    receiver.await?.context("a blocking caller yielded")?
}

async fn run_caller<L: LockAdapter>(
    adapter: Arc<L>,
    mut lock: L::Lock,
    critical_section: Arc<CriticalSection>,
    workload: Workload,
    deadline: Instant,
) -> Result<WorkerResult> {
    static NEXT_NAME_INDEX: AtomicUsize = AtomicUsize::new(0);
    let to_micros = |time: Duration| time.as_secs_f32() * 1e6;
    let mut worker_result = WorkerResult::default();
    let mut start = Instant::now();
    loop {
        if workload.name_pattern == NamePattern::PerCall {
            let name_index = NEXT_NAME_INDEX.fetch_add(1, Relaxed);
            lock = adapter.open_lock(workload.format_name(name_index)).await?;
        }
        let entry_time = adapter.run_cycle(&lock, &critical_section).await?;
        let end = Instant::now();
        worker_result.latencies.push(to_micros(end - start));
        if let Some(entry_time) = entry_time {
            worker_result.waits.push(to_micros(entry_time - start));
        }
        if end >= deadline {
            return Ok(worker_result);
        }
        worker_result.on_time_cycle_count += 1;
        start = end;
    }
}
