//! The kinds of fault, and the order in which a run injects them. docs/chaos.md describes each.

use fastrand::Rng;
use serde::{Deserialize, Serialize};

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub enum Fault {
    Worker(WorkerFault),
    Server(ServerFault),
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub enum WorkerFault {
    KillHolder,
    PauseHolder,
    PauseBriefly,
    DelayWorker,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub enum ServerFault {
    CloseConnections,
    BlackholeConnections,
    Blackhole,
    Delay,
    LostReply,
    LateRequest,
    LateReply,
    ScriptFlush,
    RestartEmpty,
    RestartFromSnapshot,
    Eviction,
    StallReplica,
    KillPrimary,
    Takeover,
    PromoteStalledReplica,
    Partition,
    PlannedFailover,
    MoveEndpoint,
    MigrateSlot,
}

impl ServerFault {
    /// Returns whether a replica is promoted. The deployment then needs many seconds to converge.
    pub fn causes_failover(self) -> bool {
        use ServerFault::*;
        matches!(
            self,
            KillPrimary | Takeover | PromoteStalledReplica | Partition | PlannedFailover | MoveEndpoint
        )
    }
}

impl Fault {
    pub fn get_name(self) -> String {
        match self {
            Self::Worker(fault) => format!("{fault:?}"),
            Self::Server(fault) => format!("{fault:?}"),
        }
    }

    /// Returns the fault's relative frequency. Failovers are slow, so they are less frequent.
    fn get_weight(self) -> usize {
        match self {
            Self::Server(fault) if fault.causes_failover() => 1,
            _ => 2,
        }
    }
}

/// Injects one series of faults, one at a time.
pub trait FaultInjector: Send {
    type Fault: Copy + Into<Fault>;

    fn list_faults(&self) -> Vec<Self::Fault>;

    /// Waits until `fault` can be injected.
    fn wait_until_ready(&self, _fault: Self::Fault) {}

    /// Injects `fault` and ends it. Returns `false` if no request triggered it.
    fn inject_fault(&mut self, fault: Self::Fault, rng: &mut Rng) -> bool;
}

impl From<WorkerFault> for Fault {
    fn from(fault: WorkerFault) -> Self {
        Self::Worker(fault)
    }
}

impl From<ServerFault> for Fault {
    fn from(fault: ServerFault) -> Self {
        Self::Server(fault)
    }
}

/// Returns those of `faults` that `CHAOS_ONLY` lists, or all of them if it is unset or lists none of them.
pub fn select_faults<F: Copy + Into<Fault>>(faults: Vec<F>) -> Vec<F> {
    let names = std::env::var("CHAOS_ONLY").unwrap_or_default();
    let is_listed = |fault: &F| names.split(',').any(|name| name == (*fault).into().get_name());
    let listed_faults: Vec<_> = faults.iter().copied().filter(is_listed).collect();
    if listed_faults.is_empty() { faults } else { listed_faults }
}

/// Returns each of `faults` once, followed by weighted rounds of them up to `min_count` in total.
pub fn make_schedule<F: Copy + Into<Fault>>(faults: &[F], min_count: usize, rng: &mut Rng) -> Vec<F> {
    let mut schedule = faults.to_vec();
    rng.shuffle(&mut schedule);
    let mut round: Vec<_> = faults.iter().flat_map(|&fault| vec![fault; fault.into().get_weight()]).collect();
    while schedule.len() < min_count {
        rng.shuffle(&mut round);
        schedule.extend(round.iter().take(min_count - schedule.len()));
    }
    schedule
}
