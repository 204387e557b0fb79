//! lock-core with default settings, except for a `wait` long enough that no contended call times out.

use std::time::Duration;

use anyhow::{Context, Result};
use futures_util::FutureExt;
use lock_core::{Client, redission_lock};

use super::adapter::{CriticalSection, EntryTime, LockAdapter, list_key_names};
use crate::workload::{Endpoint, Kind, PERMIT_COUNT, Release, Workload};

/// Equals the `wait` of the attributes below.
const WAIT_TIMEOUT: Duration = Duration::from_secs(60);

pub struct Attribute(Workload);

impl Attribute {
    pub async fn connect(endpoint: &Endpoint, workload: Workload) -> Result<Self> {
        lock_core::init(&endpoint.get_url()).await?;
        Ok(Self(workload))
    }
}

impl LockAdapter for Attribute {
    type Lock = Vec<String>;

    async fn open_lock(&self, name: String) -> Result<Vec<String>> {
        Ok(if self.0.kind == Kind::Keys { list_key_names(&name) } else { vec![name] })
    }

    async fn run_cycle(&self, names: &Vec<String>, critical_section: &CriticalSection) -> Result<EntryTime> {
        let name = &names[0];
        match self.0.kind {
            Kind::Plain if self.0.release == Release::Background => {
                lock_with_background_release(name, critical_section).await
            }
            Kind::Plain => lock_plain(name, critical_section).await,
            Kind::Read => lock_read(name, critical_section).await,
            Kind::Write => lock_write(name, critical_section).await,
            Kind::Fair => lock_fair(name, critical_section).await,
            Kind::Fenced => lock_fenced(name, critical_section).await,
            Kind::Permits => lock_permits(name, critical_section).await,
            Kind::Keys => lock_keys(names, critical_section).await,
            Kind::MinHold => lock_min_hold(name, critical_section).await,
        }
    }
}

#[redission_lock(param = 1, wait = 60)]
async fn lock_plain(name: &str, critical_section: &CriticalSection) -> Result<EntryTime> {
    critical_section.run().await
}

#[redission_lock(param = 1, wait = 60, release = "background")]
async fn lock_with_background_release(name: &str, critical_section: &CriticalSection) -> Result<EntryTime> {
    critical_section.run().await
}

#[redission_lock(param = 1, wait = 60, read)]
async fn lock_read(name: &str, critical_section: &CriticalSection) -> Result<EntryTime> {
    critical_section.run().await
}

#[redission_lock(param = 1, wait = 60, write)]
async fn lock_write(name: &str, critical_section: &CriticalSection) -> Result<EntryTime> {
    critical_section.run().await
}

#[redission_lock(param = 1, wait = 60, fair)]
async fn lock_fair(name: &str, critical_section: &CriticalSection) -> Result<EntryTime> {
    critical_section.run().await
}

#[redission_lock(param = 1, wait = 60, fenced)]
async fn lock_fenced(name: &str, critical_section: &CriticalSection) -> Result<EntryTime> {
    critical_section.run().await
}

#[redission_lock(param = 1, wait = 60, permits = PERMIT_COUNT)]
async fn lock_permits(name: &str, critical_section: &CriticalSection) -> Result<EntryTime> {
    critical_section.run().await
}

#[redission_lock(keys = names, wait = 60)]
async fn lock_keys(names: &[String], critical_section: &CriticalSection) -> Result<EntryTime> {
    critical_section.run().await
}

#[redission_lock(param = 1, wait = 60, min_hold = "10ms")]
async fn lock_min_hold(name: &str, critical_section: &CriticalSection) -> Result<EntryTime> {
    critical_section.run().await
}

pub struct Blocking;

impl Blocking {
    pub fn connect(endpoint: &Endpoint) -> Result<Self> {
        lock_core::init_blocking(&endpoint.get_url())?;
        Ok(Self)
    }
}

impl LockAdapter for Blocking {
    type Lock = String;

    const IS_BLOCKING: bool = true;

    async fn open_lock(&self, name: String) -> Result<String> {
        Ok(name)
    }

    async fn run_cycle(&self, name: &String, critical_section: &CriticalSection) -> Result<EntryTime> {
        lock_blocking(name, critical_section)
    }
}

#[redission_lock(param = 1, wait = 60)]
fn lock_blocking(name: &str, critical_section: &CriticalSection) -> Result<EntryTime> {
    critical_section.run().now_or_never().context("a blocking scenario requires an empty body")?
}

pub struct Guards(Client);

impl Guards {
    pub async fn connect(endpoint: &Endpoint) -> Result<Self> {
        Ok(Self(Client::connect(&endpoint.get_url()).await?))
    }
}

impl LockAdapter for Guards {
    type Lock = String;

    async fn open_lock(&self, name: String) -> Result<String> {
        Ok(name)
    }

    async fn run_cycle(&self, name: &String, critical_section: &CriticalSection) -> Result<EntryTime> {
        let guard = self.0.lock(name).wait(WAIT_TIMEOUT).acquire().await?;
        let entry_time = critical_section.run().await?;
        guard.release().await?;
        Ok(entry_time)
    }
}
