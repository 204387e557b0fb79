//! The result of inspecting a lock.

use std::cmp::Reverse;
use std::collections::{HashMap, HashSet};
use std::fmt;
use std::time::Duration;

use crate::protocol::{ClientId, LockKind, LockRecords, LockStatus};

/// A held lock, at the time that [`Client::status`](crate::Client::status) read it.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Status {
    /// Its name, without the client's namespace.
    pub name: String,
    /// How it is held.
    pub kind: StatusKind,
    /// Who holds it.
    pub holders: Vec<Holder>,
    /// Who is known to wait for it, the longest wait first.
    ///
    /// A call appears after it has waited for about a second. Before that its client may appear, once for
    /// all its calls. Waiters of Redisson and of lock-core 0.1.0 appear only for a `fair` lock.
    pub waiters: Vec<Waiter>,
    /// When it expires unless it is renewed, if it expires at all.
    pub time_left: Option<Duration>,
}

/// The kinds of hold that look different in Redis.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum StatusKind {
    /// A plain, fair or fenced lock.
    Exclusive,
    /// The shared side of a read-write lock.
    Read,
    /// The exclusive side of a read-write lock.
    Write,
    /// Permits of a semaphore.
    Permits,
}

/// One holder of a lock.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Holder {
    /// The owner as Redis stores it, with any bytes that are not text escaped.
    pub owner: String,
    /// The holder's host name. Redisson does not store one.
    pub host: Option<String>,
    /// The holder's process id. Redisson does not store one.
    pub process: Option<u32>,
    /// How many times it holds the lock, by counted re-entry.
    pub count: u32,
    /// The locked function, or the request's [`label`](crate::Request::label). Known only with `held_for`.
    pub function: Option<String>,
    /// For how long it has held the lock. A call stores this after about a second, and until its body ends.
    /// Redisson and lock-core 0.1.0 never do. On `memory://` it is known at once.
    pub held_for: Option<Duration>,
    /// Whether a body relies on the hold.
    pub state: HolderState,
}

/// Why a holder has the lock.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum HolderState {
    /// Its body is running, as far as Redis knows. A crashed holder has this state until it expires.
    Active,
    /// Its body has ended, and `min_hold` keeps the lock. Redis has no mark of a remainder that was shorter
    /// than a second, or of one that lock-core 0.1.0 left.
    MinHold,
    /// The lock is reserved for a waiting client, which normally takes it within 100 ms.
    Reserved,
}

/// A call or a client that waits for a lock.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Waiter {
    /// The UUID of its client, with which that client's owner ids start.
    pub client: String,
    /// The waiter's host name. Redisson does not store one.
    pub host: Option<String>,
    /// The waiter's process id. Redisson does not store one.
    pub process: Option<u32>,
    /// The locked function, or the request's [`label`](crate::Request::label). Known only with `waited_for`.
    pub function: Option<String>,
    /// For how long it has waited. A call stores this after about a second.
    pub waited_for: Option<Duration>,
}

impl Status {
    pub(super) fn new(name: &str, found: &LockStatus, records: &LockRecords) -> Self {
        Self {
            name: name.to_owned(),
            kind: found.kind.into(),
            holders: list_holders(found, records),
            waiters: list_waiters(found, records),
            time_left: found.time_left,
        }
    }

    /// Whether every body has ended, so that only `min_hold` keeps the lock.
    #[must_use]
    pub fn is_min_hold_remainder(&self) -> bool {
        self.holders.iter().all(|holder| holder.state == HolderState::MinHold)
    }
}

impl Holder {
    pub(super) fn from_field(field: &[u8], count: u32) -> Self {
        let owner = format_owner(field);
        let (host, process) = parse_host_and_pid(&owner);
        let is_reserved = ClientId::is_queue_member(strip_writer_suffix(&owner));
        let state = if is_reserved { HolderState::Reserved } else { HolderState::Active };
        Self { owner, host, process, count, function: None, held_for: None, state }
    }
}

impl Waiter {
    fn new(owner: &str) -> Self {
        let (host, process) = parse_host_and_pid(owner);
        Self { client: ClientId::get_uuid(owner).to_owned(), host, process, function: None, waited_for: None }
    }
}

fn list_holders(found: &LockStatus, records: &LockRecords) -> Vec<Holder> {
    let records: HashMap<_, _> = records.holders.iter().map(|record| (&*record.owner, record)).collect();
    let make_holder = |(field, count): &(Vec<u8>, u32)| {
        let mut holder = Holder::from_field(field, *count);
        if found.retained_fields.contains(field) {
            holder.state = HolderState::MinHold;
        } else if let Some(record) = records.get(strip_writer_suffix(&holder.owner)) {
            holder.function = parse_function(&record.function);
            holder.held_for = Some(record.held_for);
        }
        holder
    };
    found.holders.iter().map(make_holder).collect()
}

fn list_waiters(found: &LockStatus, records: &LockRecords) -> Vec<Waiter> {
    let recorded = records.waiters.iter().map(|record| Waiter {
        function: parse_function(&record.function),
        waited_for: Some(record.waited_for),
        ..Waiter::new(&record.id)
    });
    // A queue entry cannot be matched with one record, so it counts only if its client has none.
    let recorded_clients: HashSet<_> =
        records.waiters.iter().map(|record| ClientId::get_uuid(&record.id)).collect();
    let queued = found.queued_owners.iter().map(|owner| Waiter::new(&format_owner(owner)));
    let mut waiters: Vec<_> =
        recorded.chain(queued.filter(|waiter| !recorded_clients.contains(&*waiter.client))).collect();
    waiters.sort_by_key(|waiter| Reverse(waiter.waited_for));
    waiters
}

fn parse_function(label: &str) -> Option<String> {
    (!label.is_empty()).then(|| label.to_owned())
}

fn strip_writer_suffix(field: &str) -> &str {
    field.strip_suffix(":write").unwrap_or(field)
}

/// Escapes `field` if it is not text, like the id of a Redisson permit.
pub(super) fn format_owner(field: &[u8]) -> String {
    str::from_utf8(field).map_or_else(|_| field.escape_ascii().to_string(), str::to_owned)
}

fn parse_host_and_pid(owner: &str) -> (Option<String>, Option<u32>) {
    ClientId::parse_host_and_pid(owner).map(|(host, process)| (host.to_owned(), process)).unzip()
}

impl From<LockKind> for StatusKind {
    fn from(kind: LockKind) -> Self {
        match kind {
            LockKind::Plain | LockKind::Fair => Self::Exclusive,
            LockKind::Read => Self::Read,
            LockKind::Write => Self::Write,
            LockKind::Permits(_) => Self::Permits,
        }
    }
}

impl fmt::Display for StatusKind {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(match self {
            Self::Exclusive => "exclusive",
            Self::Read => "read",
            Self::Write => "write",
            Self::Permits => "permits",
        })
    }
}

impl fmt::Display for HolderState {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(match self {
            Self::Active => "active",
            Self::MinHold => "min_hold",
            Self::Reserved => "reserved",
        })
    }
}
