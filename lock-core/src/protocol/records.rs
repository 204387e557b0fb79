//! The holder and waiter records of long calls. They serve inspection and deadlock detection, and no
//! lock depends on them.

use std::fmt::{self, Display};
use std::time::Duration;

use percent_encoding::{AsciiSet, CONTROLS, percent_decode_str, utf8_percent_encode};

use super::{Key, LockKind};

/// A hold or a wait gets a record when it has lasted this long.
pub(crate) const LONG_CALL_THRESHOLD: Duration = Duration::from_millis(800);

const RECORDS_KEY_PREFIX: &str = "redission_lock_calls:";
/// Spaces separate the fields of a record, and line feeds separate records.
const ESCAPED_BYTES: &AsciiSet = &CONTROLS.add(b' ').add(b'%');

/// The records of one lock, from one client or from all.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub(crate) struct LockRecords {
    pub(crate) holders: Vec<HolderRecord>,
    pub(crate) waiters: Vec<WaiterRecord>,
}

/// It can outlive its hold, so it counts only while the lock lists `owner`.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) struct HolderRecord {
    /// The owner id, which contains the host and the process id.
    pub(crate) owner: String,
    /// Empty if the request has no label.
    pub(crate) function: String,
    pub(crate) held_for: Duration,
    /// The waits that must end before this hold can be released.
    pub(crate) blocking_waits: Vec<WaitRef>,
}

/// Identifies a [`WaiterRecord`].
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct WaitRef {
    pub(crate) redis_key: String,
    pub(crate) id: String,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) struct WaiterRecord {
    /// Never reused. It has the format of an owner id, with a number from another sequence.
    pub(crate) id: String,
    /// Empty if the request has no label.
    pub(crate) function: String,
    pub(crate) waited_for: Duration,
    pub(crate) kind: LockKind,
    /// The wait with the highest priority in a cycle is aborted. `None` if this one never is.
    pub(crate) victim_priority: Option<u64>,
    /// That of the [`RecordsUpdate`] that stored it.
    pub(crate) revision: u64,
}

/// Replaces all of one client's records of one lock.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) struct RecordsUpdate {
    /// Increases with each update that the store has confirmed.
    pub(crate) revision: u64,
    pub(crate) records: LockRecords,
}

pub(crate) fn format_records_key(key: &Key) -> String {
    key.make_unique_auxiliary_key(RECORDS_KEY_PREFIX)
}

impl LockRecords {
    /// Adds the records of a [`RecordsUpdate`] that was stored `age` ago. Malformed lines and unknown
    /// types of record are skipped.
    pub(crate) fn add_stored_update(&mut self, text: &str, age: Duration) {
        let mut lines = text.split('\n');
        let Some(revision) = lines.next().and_then(|line| line.parse().ok()) else { return };
        for line in lines {
            match line.split(' ').collect::<Vec<_>>().as_slice() {
                ["holder", fields @ ..] => self.holders.extend(HolderRecord::parse(fields, age)),
                ["waiter", fields @ ..] => self.waiters.extend(WaiterRecord::parse(fields, age, revision)),
                _ => {}
            }
        }
    }
}

impl HolderRecord {
    pub(crate) fn is_blocked(&self) -> bool {
        !self.blocking_waits.is_empty()
    }

    fn parse(fields: &[&str], age: Duration) -> Option<Self> {
        let [owner, function, held_ms, waits @ ..] = fields else { return None };
        let parse_wait =
            |[redis_key, id]: &[&str; 2]| WaitRef { redis_key: unescape(redis_key), id: unescape(id) };
        Some(Self {
            owner: unescape(owner),
            function: unescape(function),
            held_for: parse_millis(held_ms)?.saturating_add(age),
            blocking_waits: waits.as_chunks().0.iter().map(parse_wait).collect(),
        })
    }
}

impl WaiterRecord {
    fn parse(fields: &[&str], age: Duration, revision: u64) -> Option<Self> {
        let [id, function, waited_ms, kind, victim_priority, ..] = fields else { return None };
        Some(Self {
            id: unescape(id),
            function: unescape(function),
            waited_for: parse_millis(waited_ms)?.saturating_add(age),
            kind: match *kind {
                "plain" => LockKind::Plain,
                "fair" => LockKind::Fair,
                "read" => LockKind::Read,
                "write" => LockKind::Write,
                limit => LockKind::Permits(limit.parse().ok()?),
            },
            victim_priority: victim_priority.parse().ok(),
            revision,
        })
    }
}

/// The stored format.
impl Display for RecordsUpdate {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}", self.revision)?;
        for HolderRecord { owner, function, held_for, blocking_waits } in &self.records.holders {
            write!(f, "\nholder {} {} {}", escape(owner), escape(function), held_for.as_millis())?;
            for WaitRef { redis_key, id } in blocking_waits {
                write!(f, " {} {}", escape(redis_key), escape(id))?;
            }
        }
        for WaiterRecord { id, function, waited_for, kind, victim_priority, .. } in &self.records.waiters {
            write!(f, "\nwaiter {} {} {} ", escape(id), escape(function), waited_for.as_millis())?;
            match kind {
                LockKind::Plain => f.write_str("plain"),
                LockKind::Fair => f.write_str("fair"),
                LockKind::Read => f.write_str("read"),
                LockKind::Write => f.write_str("write"),
                LockKind::Permits(limit) => limit.fmt(f),
            }?;
            match victim_priority {
                Some(priority) => write!(f, " {priority}"),
                None => f.write_str(" none"),
            }?;
        }
        Ok(())
    }
}

fn escape(text: &str) -> impl Display {
    utf8_percent_encode(text, ESCAPED_BYTES)
}

fn unescape(field: &str) -> String {
    percent_decode_str(field).decode_utf8_lossy().into_owned()
}

fn parse_millis(field: &str) -> Option<Duration> {
    field.parse().ok().map(Duration::from_millis)
}

#[cfg(test)]
mod tests {
    use super::*;

    fn make_records(text: &str, duration: Duration) -> LockRecords {
        let wait = WaitRef { redis_key: text.to_owned(), id: "id".to_owned() };
        let holder = HolderRecord {
            owner: text.to_owned(),
            function: text.to_owned(),
            held_for: duration,
            blocking_waits: vec![wait.clone(), wait],
        };
        let kinds = [LockKind::Plain, LockKind::Fair, LockKind::Read, LockKind::Write, LockKind::Permits(3)];
        let make_waiter = |kind| WaiterRecord {
            id: text.to_owned(),
            function: text.to_owned(),
            waited_for: duration,
            kind,
            victim_priority: (kind != LockKind::Fair).then_some(9),
            revision: 7,
        };
        LockRecords { holders: vec![holder], waiters: kinds.map(make_waiter).into() }
    }

    #[test]
    fn stored_format_preserves_any_text_and_adds_the_age() {
        let second = Duration::from_secs(1);
        for text in ["", "a b", "a\nholder x y 1", "100%25", "\u{e9}\r\0{}"] {
            let update = RecordsUpdate { revision: 7, records: make_records(text, second) };
            let mut parsed = LockRecords::default();
            parsed.add_stored_update(&update.to_string(), 2 * second);
            assert_eq!(parsed, make_records(text, 3 * second));
        }
    }

    #[test]
    fn malformed_lines_are_skipped() {
        let mut parsed = LockRecords::default();
        parsed.add_stored_update(
            "1\nholder\nholder a b c\nwaiter a b 1 spin 1\nother 1\nholder a b 1",
            Duration::MAX,
        );
        assert_eq!((parsed.holders.len(), parsed.waiters.len()), (1, 0));
    }
}
