//! The interface between the worker and a library under test.

use std::sync::atomic::{AtomicU32, Ordering::Relaxed};
use std::time::Instant;

use anyhow::{Result, ensure};
use redis::AsyncTypedCommands;
use redis::aio::MultiplexedConnection;

use crate::workload::{Body, COUNTER_KEY, Job, KEY_COUNT, NamePattern, Workload};

/// A connected client of a library under test.
pub trait LockAdapter: Send + Sync + 'static {
    /// The state that a caller reuses between cycles on one name.
    type Lock: Send + Sync;

    /// Whether a cycle blocks its thread and never yields. Each caller then has a thread without a runtime.
    const IS_BLOCKING: bool = false;

    fn open_lock(&self, name: String) -> impl Future<Output = Result<Self::Lock>> + Send;

    /// Locks, runs `critical_section` and unlocks.
    fn run_cycle(
        &self,
        lock: &Self::Lock,
        critical_section: &CriticalSection,
    ) -> impl Future<Output = Result<EntryTime>> + Send;
}

/// The time at which the body started, if waits are recorded.
pub type EntryTime = Option<Instant>;

/// The body, shared by the callers of one process.
pub struct CriticalSection {
    /// The maximum number of concurrent holders. Checked only with [`NamePattern::Shared`].
    max_holders: Option<u32>,
    holder_count: AtomicU32,
    /// The connection for [`Body::Update`].
    store: Option<MultiplexedConnection>,
}

impl CriticalSection {
    pub async fn new(job: &Job) -> Result<Self> {
        let Workload { kind, name_pattern, body, .. } = job.workload;
        let store = match body {
            Body::Empty => None,
            Body::Update => Some(connect(&job.endpoint.get_url()).await?),
        };
        let max_holders = (name_pattern == NamePattern::Shared).then(|| kind.get_max_holders());
        Ok(Self { max_holders, holder_count: AtomicU32::new(0), store })
    }

    pub async fn run(&self) -> Result<EntryTime> {
        let Some(max_holders) = self.max_holders else { return Ok(None) };
        ensure!(
            self.holder_count.fetch_add(1, Relaxed) < max_holders,
            "mutual exclusion violated: more than {max_holders} concurrent holders"
        );
        let mut entry_time = None;
        if let Some(mut store) = self.store.clone() {
            entry_time = Some(Instant::now());
            let count = store.get_int(COUNTER_KEY).await?.unwrap_or(0);
            store.set(COUNTER_KEY, count + 1).await?;
        }
        self.holder_count.fetch_sub(1, Relaxed);
        Ok(entry_time)
    }
}

pub async fn connect(url: &str) -> Result<MultiplexedConnection> {
    Ok(redis::Client::open(url)?.get_multiplexed_async_connection().await?)
}

/// Returns the keys of a multi-lock on `name`.
pub fn list_key_names(name: &str) -> Vec<String> {
    (0..KEY_COUNT).map(|key| format!("{name}:{key}")).collect()
}
