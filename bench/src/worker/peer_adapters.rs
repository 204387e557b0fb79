//! The Rust peers, each called as its README shows, and the two-PING baseline.

use std::time::Duration;

use anyhow::{Result, bail};
use redis::aio::MultiplexedConnection;

use super::adapter::{CriticalSection, EntryTime, LockAdapter, connect, list_key_names};
use crate::workload::{Endpoint, Kind, PERMIT_COUNT, Topology};

const RSLOCK_LEASE: Duration = Duration::from_secs(10);
const FAST_RETRY_DELAY: Duration = Duration::from_millis(5);

pub struct Rslock(rslock::LockManager);

impl Rslock {
    pub fn new(endpoint: &Endpoint) -> Result<Self> {
        let urls = endpoint.addresses.iter().map(|address| format!("redis://{address}")).collect();
        Ok(Self(match endpoint.topology {
            Topology::Standalone => rslock::LockManager::new(urls),
            Topology::Cluster => rslock::LockManager::new_cluster(urls)?,
            Topology::Sentinel => bail!("rslock does not support Sentinel"),
        }))
    }

    /// Reduces the maximum delay between attempts from 200 ms to [`FAST_RETRY_DELAY`].
    pub fn with_fast_retry(mut self) -> Self {
        self.0.set_retry(u32::MAX, FAST_RETRY_DELAY);
        self
    }
}

impl LockAdapter for Rslock {
    type Lock = String;

    async fn open_lock(&self, name: String) -> Result<String> {
        Ok(name)
    }

    async fn run_cycle(&self, name: &String, critical_section: &CriticalSection) -> Result<EntryTime> {
        // Unlike `lock`, `acquire` restarts when its retries are exhausted, so it never fails under
        // contention.
        let guard = self.0.acquire(name.as_str(), RSLOCK_LEASE).await?;
        let entry_time = critical_section.run().await?;
        guard.release().await;
        Ok(entry_time)
    }
}

pub struct Redissun {
    client: redissun::Client,
    kind: Kind,
}

pub enum RedissunLock {
    Plain(redissun::Lock),
    Read(redissun::RwLock),
    Write(redissun::RwLock),
    Fair(redissun::FairLock),
    Fenced(redissun::FencedLock),
    Permits(redissun::Semaphore),
    Keys(redissun::MultiLock),
}

impl Redissun {
    pub async fn connect(endpoint: &Endpoint, kind: Kind) -> Result<Self> {
        let address = &endpoint.addresses[0];
        let url = match endpoint.topology {
            Topology::Standalone => endpoint.get_url(),
            Topology::Sentinel => {
                format!("redis-sentinel://{address}?sentinelServiceName={}", endpoint.service)
            }
            Topology::Cluster => format!("redis-cluster://{address}"),
        };
        Ok(Self { client: redissun::Client::builder().url(url).build().await?, kind })
    }
}

impl LockAdapter for Redissun {
    type Lock = RedissunLock;

    async fn open_lock(&self, name: String) -> Result<RedissunLock> {
        let client = &self.client;
        Ok(match self.kind {
            Kind::Plain => RedissunLock::Plain(client.lock(name)),
            Kind::Read => RedissunLock::Read(client.rw_lock(name)),
            Kind::Write => RedissunLock::Write(client.rw_lock(name)),
            Kind::Fair => RedissunLock::Fair(client.fair_lock(name)),
            Kind::Fenced => RedissunLock::Fenced(client.fenced_lock(name)),
            Kind::Permits => {
                let semaphore = client.semaphore(name);
                semaphore.try_set_permits(PERMIT_COUNT.into()).await?;
                RedissunLock::Permits(semaphore)
            }
            Kind::Keys => {
                let locks = list_key_names(&name).into_iter().map(|name| client.lock(name));
                RedissunLock::Keys(client.multi_lock(locks)?)
            }
            Kind::MinHold => bail!("redissun does not support `min_hold`"),
        })
    }

    async fn run_cycle(&self, lock: &RedissunLock, critical_section: &CriticalSection) -> Result<EntryTime> {
        // A macro, because the guards have no common trait.
        macro_rules! run_locked {
            ($request:expr, $release:ident) => {{
                let guard = $request.await?;
                let entry_time = critical_section.run().await?;
                guard.$release().await?;
                Ok(entry_time)
            }};
        }
        match lock {
            RedissunLock::Plain(lock) => run_locked!(lock.lock(), unlock),
            RedissunLock::Read(lock) => run_locked!(lock.read(), unlock),
            RedissunLock::Write(lock) => run_locked!(lock.write(), unlock),
            RedissunLock::Fair(lock) => run_locked!(lock.lock(), unlock),
            RedissunLock::Fenced(lock) => run_locked!(lock.lock(), unlock),
            RedissunLock::Permits(semaphore) => run_locked!(semaphore.acquire(1), release),
            RedissunLock::Keys(lock) => run_locked!(lock.lock(), unlock),
        }
    }
}

pub struct Pings(MultiplexedConnection);

impl Pings {
    pub async fn connect(endpoint: &Endpoint) -> Result<Self> {
        Ok(Self(connect(&endpoint.get_url()).await?))
    }
}

impl LockAdapter for Pings {
    type Lock = ();

    async fn open_lock(&self, _name: String) -> Result<()> {
        Ok(())
    }

    async fn run_cycle(&self, (): &(), critical_section: &CriticalSection) -> Result<EntryTime> {
        let ping = redis::cmd("PING");
        let mut connection = self.0.clone();
        ping.exec_async(&mut connection).await?;
        let entry_time = critical_section.run().await?;
        ping.exec_async(&mut connection).await?;
        Ok(entry_time)
    }
}
