//! The jobs that a worker process receives and the results that it returns. The Java worker mirrors these
//! types.

use clap::ValueEnum;
use serde::{Deserialize, Serialize};

/// The key that [`Body::Update`] reads and writes.
pub const COUNTER_KEY: &str = "bench:counter";
/// The number of permits of a [`Kind::Permits`] semaphore.
pub const PERMIT_COUNT: u32 = 3;
/// The number of names that a [`Kind::Keys`] call locks.
pub const KEY_COUNT: usize = 3;
const DEFAULT_NAME_LENGTH: usize = 12;

/// One API or configuration of one library.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, ValueEnum)]
pub enum Implementation {
    Attribute,
    Guard,
    Blocking,
    Rslock,
    RslockFastRetry,
    Redissun,
    RedissonSync,
    RedissonAsync,
    Pings,
}

/// A group of implementations, of which the report shows the fastest.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Library {
    Attribute,
    Guard,
    Blocking,
    Rslock,
    Redissun,
    Redisson,
    Pings,
}

impl Implementation {
    pub fn get_library(self) -> Library {
        match self {
            Self::Attribute => Library::Attribute,
            Self::Guard => Library::Guard,
            Self::Blocking => Library::Blocking,
            Self::Rslock | Self::RslockFastRetry => Library::Rslock,
            Self::Redissun => Library::Redissun,
            Self::RedissonSync | Self::RedissonAsync => Library::Redisson,
            Self::Pings => Library::Pings,
        }
    }

    pub fn get_label(self) -> &'static str {
        match self {
            Self::RslockFastRetry => "rslock (5 ms retry)",
            Self::RedissonSync => "Redisson (sync)",
            Self::RedissonAsync => "Redisson (async)",
            _ => self.get_library().get_label(),
        }
    }
}

impl Library {
    /// Without `Blocking`, which has a table of its own.
    pub const ALL: [Self; 6] =
        [Self::Attribute, Self::Guard, Self::Rslock, Self::Redissun, Self::Redisson, Self::Pings];
    pub const LOCK_CORE: &[Self] = &[Self::Attribute, Self::Guard, Self::Blocking];
    pub const PEERS: &[Self] = &[Self::Rslock, Self::Redissun, Self::Redisson];

    pub fn get_label(self) -> &'static str {
        match self {
            Self::Attribute => "ours, attribute",
            Self::Guard => "ours, Guard",
            Self::Blocking => "ours, blocking",
            Self::Rslock => "rslock",
            Self::Redissun => "redissun",
            Self::Redisson => "Redisson",
            Self::Pings => "two PINGs",
        }
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Kind {
    Plain,
    Read,
    Write,
    Fair,
    Fenced,
    Permits,
    Keys,
    MinHold,
}

impl Kind {
    /// Returns the number of callers that may hold one name concurrently.
    pub fn get_max_holders(self) -> u32 {
        match self {
            Self::Read => u32::MAX,
            Self::Permits => PERMIT_COUNT,
            _ => 1,
        }
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum NamePattern {
    /// Each caller reuses a distinct name.
    PerCaller,
    /// Each call uses a new name.
    PerCall,
    /// All callers of all processes use the same name.
    Shared,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Body {
    Empty,
    /// A GET and a SET that increment [`COUNTER_KEY`].
    Update,
}

#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub enum Runtime {
    MultiThread,
    CurrentThread,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Release {
    Wait,
    Background,
}

/// Callers that each lock, run the body and unlock in a loop.
#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub struct Workload {
    pub kind: Kind,
    /// The number of callers in each process.
    pub caller_count: usize,
    pub name_pattern: NamePattern,
    pub name_length: usize,
    pub body: Body,
    pub runtime: Runtime,
    /// Applies to the attribute on a plain lock. The peers have no such option.
    pub release: Release,
}

impl Workload {
    pub fn new(kind: Kind, caller_count: usize, name_pattern: NamePattern, body: Body) -> Self {
        Self {
            kind,
            caller_count,
            name_pattern,
            name_length: DEFAULT_NAME_LENGTH,
            body,
            runtime: Runtime::MultiThread,
            release: Release::Wait,
        }
    }

    pub fn format_name(&self, caller_index: usize) -> String {
        let number = if self.name_pattern == NamePattern::Shared { 0 } else { caller_index };
        format!("{number:x>width$}", width = self.name_length)
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Topology {
    Standalone,
    Sentinel,
    Cluster,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Endpoint {
    pub topology: Topology,
    /// `host:port` of the server, the sentinels or the cluster's nodes.
    pub addresses: Vec<String>,
    /// The sentinels' name for the primary.
    pub service: String,
}

impl Endpoint {
    pub fn new_standalone(address: String) -> Self {
        Self { topology: Topology::Standalone, addresses: vec![address], service: String::new() }
    }

    /// Returns the URL for lock-core. A standalone URL is valid for the peers too.
    pub fn get_url(&self) -> String {
        let addresses = self.addresses.join(",");
        match self.topology {
            Topology::Standalone => format!("redis://{addresses}"),
            Topology::Sentinel => format!("redis+sentinel://{addresses}/{}", self.service),
            Topology::Cluster => format!("redis+cluster://{addresses}"),
        }
    }
}

/// One input line of a worker, which runs the job immediately and prints a [`WorkerResult`].
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Job {
    pub implementation: Implementation,
    pub endpoint: Endpoint,
    pub workload: Workload,
    /// No cycle starts after this duration, except for each caller's first.
    pub seconds: f64,
}

#[derive(Debug, Default, Serialize, Deserialize)]
pub struct WorkerResult {
    /// The time until the last cycle ended.
    pub seconds: f64,
    /// The number of cycles that ended within [`Job::seconds`].
    pub on_time_cycle_count: u64,
    /// The duration of each cycle, in microseconds.
    pub latencies: Vec<f32>,
    /// The time from each call to the start of its body, in microseconds. Recorded only with
    /// [`Body::Update`].
    pub waits: Vec<f32>,
    pub context_switch_count: Option<u64>,
    #[serde(default)]
    pub allocation_count: u64,
}
