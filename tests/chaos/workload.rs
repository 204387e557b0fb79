//! The options and the body of each call, drawn from a seeded generator.

use std::time::Duration;

use fastrand::Rng;
use lock_core::{Client, Request};
use serde::{Deserialize, Serialize};

use crate::journal::{Micros, read_clock, to_micros};

pub const LEASE: Duration = Duration::from_secs(1);
pub const MIN_HOLD: Duration = Duration::from_millis(20);
pub const ONCE_PERIOD: Duration = Duration::from_secs(8);
pub const PERMITS: u32 = 3;
/// The longest sleep of a body, so that a body that should have been cancelled shows in the journal.
pub const STEP_INTERVAL: Duration = Duration::from_millis(10);
/// The hash tag of half of the names. Server faults target the primary that owns its slot.
pub const TARGET_TAG: &str = "{target}";

/// The number of names in a `NamePool` for each prefix.
const HOT_NAME_COUNT: u32 = 2;
const LONG_HELD_NAME_COUNT: u32 = 4;
/// A new name for `once` starts at this interval, and is used for this many intervals.
const EVENT_INTERVAL: Micros = to_micros(Duration::from_millis(250));
const LIVE_EVENT_COUNT: u64 = 28;
const LONG_WAIT: Duration = Duration::from_secs(2);

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Kind {
    Plain,
    Fair,
    Read,
    Write,
    Permits,
}

impl Kind {
    const ALL: [Self; 5] = [Self::Plain, Self::Fair, Self::Read, Self::Write, Self::Permits];

    fn get_option_name(self) -> &'static str {
        match self {
            Self::Plain => "plain",
            Self::Fair => "fair",
            Self::Read => "read",
            Self::Write => "write",
            Self::Permits => "permits",
        }
    }

    /// Each kind mostly has its own names. All kinds except `Permits` share the `mixed` names.
    fn draw_name_prefix(self, rng: &mut Rng) -> &'static str {
        match self {
            Self::Permits => self.get_option_name(),
            _ if draw_percent(rng, 10) => "mixed",
            Self::Read | Self::Write => "rw",
            Self::Plain | Self::Fair => self.get_option_name(),
        }
    }
}

/// The locks that a call requests.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct LockSpec {
    pub kind: Kind,
    pub names: Vec<String>,
    pub is_fenced: bool,
    pub has_min_hold: bool,
    pub has_once: bool,
    pub is_election: bool,
}

impl LockSpec {
    const FLAG_NAMES: [&str; 5] = ["fenced", "keys", "min_hold", "once", "run_as_leader"];

    /// Returns every value that [`list_option_names`](Self::list_option_names) can return.
    pub fn list_all_option_names() -> impl Iterator<Item = &'static str> {
        Kind::ALL.map(Kind::get_option_name).into_iter().chain(Self::FLAG_NAMES)
    }

    /// Returns the names of the attribute's options that correspond to this request.
    pub fn list_option_names(&self) -> impl Iterator<Item = &'static str> {
        let flags =
            [self.is_fenced, self.names.len() > 1, self.has_min_hold, self.has_once, self.is_election];
        let flag_names =
            Self::FLAG_NAMES.into_iter().zip(flags).filter_map(|(name, is_set)| is_set.then_some(name));
        flag_names.chain([self.kind.get_option_name()])
    }

    pub fn uses_target_primary(&self) -> bool {
        self.names.iter().any(|name| name.contains(TARGET_TAG))
    }
}

#[derive(Clone, Copy, PartialEq)]
pub enum NamePool {
    /// Contended by short bodies.
    Hot,
    /// Usually held by a long body, so that a lock that a fault loses results in an overlap.
    LongHeld,
    /// Used once, so that any state kept per name shows as memory growth.
    Unique,
    /// For `once`: used for most of its period, so that duplicates follow a success across a fault.
    Events,
}

impl NamePool {
    fn draw_name(self, prefix: &str, rng: &mut Rng) -> String {
        let (pool, index) = match self {
            Self::Hot => ("hot", rng.u32(..HOT_NAME_COUNT).into()),
            Self::LongHeld => ("long", rng.u32(..LONG_HELD_NAME_COUNT).into()),
            Self::Unique => ("unique", rng.u64(..)),
            Self::Events => {
                ("event", (read_clock() / EVENT_INTERVAL).saturating_sub(rng.u64(..LIVE_EVENT_COUNT)))
            }
        };
        let tag = if index % 2 == 0 { TARGET_TAG } else { "" };
        format!("{prefix}:{pool}:{index}{tag}")
    }
}

#[derive(Clone, Copy)]
pub enum CallStyle {
    Run,
    Nested,
    Guard,
    /// `run_blocking` on a thread without a runtime.
    Blocking,
}

#[derive(Clone)]
pub struct CallPlan {
    pub spec: LockSpec,
    pub pool: NamePool,
    pub style: CallStyle,
    pub wait: Duration,
    pub body_duration: Duration,
    pub cancel_timeout: Option<Duration>,
    /// Whether the body returns an error.
    pub is_failing: bool,
}

impl CallPlan {
    /// Draws a call whose body takes at most two steps.
    pub fn draw_short_call(rng: &mut Rng) -> Self {
        let pool = match rng.u8(..100) {
            0..40 => NamePool::Hot,
            40..55 => NamePool::LongHeld,
            55..70 => NamePool::Events,
            _ => NamePool::Unique,
        };
        let body_duration = match rng.u8(..100) {
            0..8 => 2 * STEP_INTERVAL,
            8..35 => Duration::from_millis(1),
            _ => Duration::ZERO,
        };
        let wait = match rng.u8(..100) {
            0..25 => Duration::ZERO,
            25..65 => Duration::from_millis(20),
            65..98 => Duration::from_millis(150),
            _ => LONG_WAIT,
        };
        Self::draw_call(pool, wait, body_duration, rng)
    }

    /// Draws a call whose body needs renewals, and can outlast the lease.
    pub fn draw_long_call(rng: &mut Rng) -> Self {
        Self::draw_call(NamePool::LongHeld, LONG_WAIT, LEASE.mul_f64(0.3 + 1.2 * rng.f64()), rng)
    }

    /// Draws one term of the election. Only its `spec` and its `body_duration` are used.
    pub fn draw_term(rng: &mut Rng) -> Self {
        let names = vec![format!("election{TARGET_TAG}")];
        let spec = LockSpec {
            kind: Kind::Plain,
            names,
            is_fenced: true,
            has_min_hold: false,
            has_once: false,
            is_election: true,
        };
        Self { spec, ..Self::draw_long_call(rng) }
    }

    fn draw_call(pool: NamePool, wait: Duration, body_duration: Duration, rng: &mut Rng) -> Self {
        let has_once = pool == NamePool::Events;
        let kinds: &[_] = if has_once { &[Kind::Plain, Kind::Fair, Kind::Write] } else { &Kind::ALL };
        let kind = *rng.choice(kinds).unwrap();
        let prefix = if has_once { "once" } else { kind.draw_name_prefix(rng) };
        let name_count = if !has_once && draw_percent(rng, 6) { rng.u8(2..=3) } else { 1 };
        let mut names = Vec::new();
        for _ in 0..name_count {
            let name = pool.draw_name(prefix, rng);
            if !names.contains(&name) {
                names.push(name);
            }
        }
        // A fencing counter never expires, so short-lived names would fill the server's memory.
        let can_fence = name_count == 1
            && matches!(pool, NamePool::Hot | NamePool::LongHeld)
            && !matches!(kind, Kind::Read | Kind::Permits);
        let spec = LockSpec {
            kind,
            names,
            is_fenced: can_fence && draw_percent(rng, 60),
            has_min_hold: kind != Kind::Read && !has_once && draw_percent(rng, 2),
            has_once,
            is_election: false,
        };
        let style = match rng.u8(..10) {
            _ if has_once => CallStyle::Run,
            0 => CallStyle::Nested,
            1 | 2 => CallStyle::Guard,
            3 => CallStyle::Blocking,
            _ => CallStyle::Run,
        };
        let is_cancelled = draw_percent(rng, 5) && !matches!(style, CallStyle::Blocking);
        let cancel_timeout = is_cancelled.then(|| Duration::from_micros(rng.u64(..10_000)));
        Self { spec, pool, style, wait, body_duration, cancel_timeout, is_failing: has_once && rng.bool() }
    }

    pub fn make_request(&self, client: &Client) -> Request {
        let request = match &self.spec.names[..] {
            [name] => client.lock(name),
            names => client.lock_all(names),
        };
        let mut request = match self.spec.kind {
            Kind::Plain => request,
            Kind::Fair => request.fair(),
            Kind::Read => request.read(),
            Kind::Write => request.write(),
            Kind::Permits => request.permits(PERMITS),
        };
        if self.spec.is_fenced {
            request = request.fenced();
        }
        if self.spec.has_min_hold {
            request = request.min_hold(MIN_HOLD);
        }
        request.wait(self.wait).lease(LEASE)
    }
}

/// Returns `true` with a probability of `percent` in 100.
fn draw_percent(rng: &mut Rng, percent: u8) -> bool {
    rng.u8(..100) < percent
}
