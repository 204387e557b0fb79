//! The parameters of one run. Most runs enable only a few kinds of fault, so that one kind does not
//! hide what another would expose.

use std::sync::Arc;
use std::time::Duration;

use fastrand::Rng;

use super::scheduler::START_TIME;
use crate::protocol::{Key, LockKind, LockParams};
use crate::time::Timestamp;

#[derive(Debug)]
pub(super) struct Scenario {
    /// As under `memory://`: one process, no latency, and no expiry, so nothing renews or polls.
    pub(super) is_in_memory: bool,
    pub(super) process_count: usize,
    pub(super) callers_per_process: usize,
    pub(super) calls_per_caller: usize,
    pub(super) locks: Vec<LockConfig>,
    /// The usual lease, and the scale of most other durations.
    pub(super) lease: Duration,
    /// The shortest one-way delay. A connection has up to twice this.
    pub(super) latency: Duration,
    pub(super) command_timeout: Duration,
    /// No call and no fault starts after this.
    pub(super) duration: Duration,
    /// The percentage of bodies and pauses between calls that take about as long as a lease.
    pub(super) long_body_percent: u8,
    pub(super) faults: Vec<Fault>,
    /// The percentage of commands or events that each enabled fault affects.
    pub(super) fault_rate_percent: u8,
    /// Replaces the random calls.
    pub(super) load: Option<SteadyLoad>,
}

/// Equal demand: every caller takes the only lock again as soon as it has released it.
#[derive(Clone, Debug)]
pub(super) struct SteadyLoad {
    pub(super) hold: Duration,
    pub(super) fenced: bool,
    /// By process.
    pub(super) round_trips: Vec<Duration>,
    /// Whether process 0 crashes while it waits in the client queue.
    pub(super) has_dead_waiter: bool,
}

#[derive(Debug)]
pub(super) struct LockConfig {
    pub(super) key: Arc<Key>,
    pub(super) kinds: &'static [LockKind],
    pub(super) min_hold: Duration,
    /// The `once` of most exclusive calls, or zero.
    pub(super) once: Duration,
}

/// Cancellations and clock drift occur in every run, so they are not listed.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Fault {
    /// A command or a reply arrives late, and so out of order.
    Delay,
    /// A command or a reply is lost, or a command is rejected.
    Drop,
    /// A command executes again later, or executes after its failure was reported.
    Duplicate,
    /// A process loses its subscriptions and cannot reach the server for a while.
    Partition,
    /// The ACL forbids pub/sub.
    DeniedChannels,
    /// A caller is polled late, or waits for other keys before it claims its grant.
    SlowCaller,
    Pause,
    Crash,
    Shutdown,
    ForceUnlock,
    /// A replica that has every acknowledged grant and renewal is promoted.
    InSyncFailover,
    /// A stale or empty server takes over, and a recovery period follows.
    LossyFailover,
}

const ALL_FAULTS: [Fault; 12] = {
    use Fault::*;
    [
        Delay,
        Drop,
        Duplicate,
        Partition,
        DeniedChannels,
        SlowCaller,
        Pause,
        Crash,
        Shutdown,
        ForceUnlock,
        InSyncFailover,
        LossyFailover,
    ]
};

const IN_MEMORY_FAULTS: [Fault; 3] = [Fault::SlowCaller, Fault::Shutdown, Fault::ForceUnlock];

/// Kinds whose waiters do not hear each other's releases, and so depend on polling.
pub(super) const MIXED_KINDS: &[LockKind] =
    &[LockKind::Plain, LockKind::Fair, LockKind::Read, LockKind::Write];

const KIND_SETS: [&[LockKind]; 9] = {
    use LockKind::{Fair, Permits, Plain, Read, Write};
    [
        &[Plain],
        &[Plain],
        &[Fair],
        &[Read, Write],
        &[Read, Read, Write],
        &[Write],
        &[Permits(1)],
        &[Permits(3)],
        MIXED_KINDS,
    ]
};

impl Scenario {
    pub(super) fn generate(rng: &mut Rng) -> Self {
        let is_in_memory = is_chosen(rng, 8);
        let lease = Duration::from_millis(choose(rng, &[100, 300, 1000, 5000]));
        // A name that starts with a hash tag changes how owners are numbered.
        let names = &["a", "b", "{c}"][..choose(rng, &[1, 1, 2, 3])];
        let locks = names.iter().map(|&name| {
            let kinds = choose(rng, &KIND_SETS);
            let has_min_hold = !is_in_memory && !kinds.contains(&LockKind::Read) && is_chosen(rng, 15);
            let min_hold = if has_min_hold { lease * rng.u32(1..=15) / 10 } else { Duration::ZERO };
            let has_once = !is_in_memory && !has_min_hold && is_chosen(rng, 20);
            let once = if has_once { lease * choose(rng, &[1, 5, 30, 200]) / 10 } else { Duration::ZERO };
            LockConfig { key: Arc::new(Key::new("", name.into()).unwrap()), kinds, min_hold, once }
        });
        let locks = locks.collect();
        let possible_faults: &[Fault] = if is_in_memory { &IN_MEMORY_FAULTS } else { &ALL_FAULTS };
        let fault_percent = choose(rng, &[0, 10, 10, 30, 70]);
        Self {
            is_in_memory,
            process_count: if is_in_memory { 1 } else { rng.usize(1..=4) },
            callers_per_process: rng.usize(1..=if is_in_memory { 8 } else { 4 }),
            // In a short run, no later release can make up for a lost wake-up.
            calls_per_caller: choose(rng, &[1, 3, 20]),
            locks,
            lease,
            latency: Duration::from_micros(choose(rng, &[50, 400, 1500])),
            command_timeout: Duration::from_millis(choose(rng, &[50, 300, 2000])),
            duration: lease * rng.u32(1..=5),
            long_body_percent: choose(rng, &[2, 10, 40]),
            faults: possible_faults.iter().copied().filter(|_| is_chosen(rng, fault_percent)).collect(),
            fault_rate_percent: choose(rng, &[2, 10, 30]),
            load: None,
        }
    }

    /// Returns the time that the store sees at `now`.
    pub(super) fn get_store_time(&self, now: Timestamp) -> Timestamp {
        if self.is_in_memory { START_TIME } else { now }
    }

    pub(super) fn has_fault(&self, fault: Fault) -> bool {
        self.faults.contains(&fault)
    }

    /// Whether no fault outside of `allowed_faults` is enabled.
    pub(super) fn has_only_faults(&self, allowed_faults: &[Fault]) -> bool {
        self.faults.iter().all(|fault| allowed_faults.contains(fault))
    }

    pub(super) fn generate_params(&self, rng: &mut Rng, lock_index: usize) -> LockParams {
        let lock = &self.locks[lock_index];
        let kind = choose(rng, lock.kinds);
        // The recovery period is the request's own lease, so it covers only holders with no longer one.
        let is_lease_doubled = !self.has_fault(Fault::LossyFailover) && is_chosen(rng, 10);
        let has_once = !lock.once.is_zero() && !kind.is_shared() && is_chosen(rng, 90);
        LockParams {
            kind,
            fenced: !kind.is_shared() && is_chosen(rng, 20),
            lease_ms: self.lease.as_millis() as u32 * if is_lease_doubled { 2 } else { 1 },
            min_hold_ms: lock.min_hold.as_millis() as u32,
            once_ms: if has_once { lock.once.as_millis() as u32 } else { 0 },
        }
    }

    /// Returns the length of a body, or of a pause between calls.
    pub(super) fn generate_work_duration(&self, rng: &mut Rng) -> Duration {
        let limit = match is_chosen(rng, self.long_body_percent) {
            true => self.lease * 2,
            false => self.latency * choose(rng, &[0, 1, 4, 30]),
        };
        generate_duration(rng, limit)
    }

    /// Returns a duration of up to two leases, with short ones more likely.
    pub(super) fn generate_delay(&self, rng: &mut Rng) -> Duration {
        let limit = choose(rng, &[self.latency * 10, self.lease / 2, self.lease * 2]);
        generate_duration(rng, limit)
    }
}

pub(super) fn choose<T: Copy>(rng: &mut Rng, options: &[T]) -> T {
    options[rng.u32(..options.len() as u32) as usize]
}

/// Returns `true` in `percent` of all calls.
pub(super) fn is_chosen(rng: &mut Rng, percent: u8) -> bool {
    rng.u8(..100) < percent
}

pub(super) fn generate_duration(rng: &mut Rng, limit: Duration) -> Duration {
    Duration::from_nanos(rng.u64(..=limit.as_nanos() as u64))
}
