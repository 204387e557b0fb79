//! Selects the script and the keys for a command, and encodes a batch of commands as one call.
//! `lua/prelude.lua` specifies the arguments and the replies.

#[cfg(test)]
mod tests;

use std::time::Duration;

use once_cell::sync::Lazy;
use redis::{Cmd, ParsingError, Value, from_redis_value};

use crate::protocol::{
    ClientId, Command, Contention, ElectionOperation, Key, LockKind, Operation, Owner, PERMITS_SUFFIX,
    Payload, QueueKey, Reply, format_records_key,
};

/// A key adds one unit of cost for each this many bytes.
const KEY_BYTES_PER_COST_UNIT: usize = 256;
/// Up to Redis 7.0, each read in a script on a tracking connection tracks all keys of the call. The
/// time of such a call is therefore quadratic in its entries.
const TRACKED_COST_FACTOR: usize = 8;

struct Source {
    text: &'static str,
    hash: Lazy<String>,
}

/// A script, and the same script with `once.lua`.
struct SourceVariants {
    base: &'static Source,
    once: &'static Source,
}

macro_rules! source {
    ($($file:literal),+) => {
        SourceVariants { base: concat_source!($($file),+), once: concat_source!($($file),+, "once") }
    };
}

/// Concatenates the named files of `lua/` into one script.
macro_rules! concat_source {
    ($($file:literal),+) => {{
        const TEXT: &str = concat!(
            include_str!("../lua/prelude.lua"),
            $(include_str!(concat!("../lua/", $file, ".lua")),)+
            include_str!("../lua/dispatch.lua"),
        );
        static SOURCE: Source = Source {
            text: TEXT,
            hash: Lazy::new(|| redis::Script::new(TEXT).get_hash().to_owned()),
        };
        &SOURCE
    }};
}

/// A key that a script needs besides the lock's own.
#[derive(Clone, Copy)]
enum AuxiliaryKey {
    Prefixed(&'static str),
    Permits,
    Reader,
    SuccessMarker,
    LeaderRecord,
    Records,
    Queue(QueueKey),
}

const TOKEN_COUNTER: AuxiliaryKey = AuxiliaryKey::Prefixed("redisson_lock_token:");
const WRITER_INTENT: AuxiliaryKey = AuxiliaryKey::Prefixed("redission_rwlock_writer:");
const QUEUE: AuxiliaryKey = AuxiliaryKey::Prefixed("redisson_lock_queue:");
const REDISSON_DEADLINES: AuxiliaryKey = AuxiliaryKey::Prefixed("redisson_lock_timeout:");
const HEARTBEAT_DEADLINES: AuxiliaryKey = AuxiliaryKey::Prefixed("redission_lock_alive:");
const CLIENTS: AuxiliaryKey = AuxiliaryKey::Queue(QueueKey::Clients);
const ENTRIES: AuxiliaryKey = AuxiliaryKey::Queue(QueueKey::Entries);
const PAUSE: AuxiliaryKey = AuxiliaryKey::Queue(QueueKey::Pause);

/// A function in a script's `operations` table. A batch runs them in this order.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum LuaOperation {
    Release,
    ForceRelease,
    Persist,
    ReleaseSilently,
    Complete,
    Renew,
    Verify,
    Retain,
    Downgrade,
    Acquire,
    AcquireFenced,
    Inspect,
    Announce,
    Withdraw,
    ReadLeader,
    WriteRecords,
    ReadRecords,
}

impl LuaOperation {
    fn from_command(command: &Command) -> Self {
        match command.operation {
            Operation::Release { .. } if matches!(command.owner, Owner::Raw(_)) => Self::ForceRelease,
            Operation::Release { contention: Contention::WithinSlice, .. } => Self::ReleaseSilently,
            Operation::Release { .. } => Self::Release,
            Operation::Complete { .. } => Self::Complete,
            Operation::Renew { .. } => Self::Renew,
            Operation::Verify => Self::Verify,
            Operation::Retain { .. } => Self::Retain,
            Operation::Downgrade { .. } => Self::Downgrade,
            Operation::Acquire { fenced: false, .. } => Self::Acquire,
            Operation::Acquire { fenced: true, .. } => Self::AcquireFenced,
            Operation::Inspect => Self::Inspect,
            Operation::Election(ElectionOperation::Announce { .. }) => Self::Announce,
            Operation::Election(ElectionOperation::Withdraw) => Self::Withdraw,
            Operation::Election(ElectionOperation::ReadLeader) => Self::ReadLeader,
            Operation::WriteRecords { .. } => Self::WriteRecords,
            Operation::ReadRecords => Self::ReadRecords,
        }
    }

    fn as_str(self) -> &'static str {
        match self {
            Self::Release => "release",
            Self::ForceRelease => "force_release",
            Self::ReleaseSilently => "release_silently",
            Self::Complete => "complete",
            Self::Persist => "persist",
            Self::Renew => "renew",
            Self::Verify => "verify",
            Self::Retain => "retain",
            Self::Downgrade => "downgrade",
            Self::Acquire => "acquire",
            Self::AcquireFenced => "acquire_fenced",
            Self::Inspect => "inspect",
            Self::Announce => "announce",
            Self::Withdraw => "withdraw",
            Self::ReadLeader => "read_leader",
            Self::WriteRecords => "write_records",
            Self::ReadRecords => "read_records",
        }
    }
}

/// One operation of one script. Commands with equal scripts can share a call.
#[derive(Clone, Copy)]
pub(crate) struct Script {
    source: &'static Source,
    operation: LuaOperation,
    auxiliary_keys: &'static [AuxiliaryKey],
    has_success_marker: bool,
}

impl Script {
    pub(crate) fn for_command(command: &Command) -> Self {
        use AuxiliaryKey::{Permits, Reader};
        use LockKind::{Fair, Plain, Read, Write};
        use LuaOperation::{
            Acquire, AcquireFenced, Complete, Downgrade, ForceRelease, Inspect, Persist, Release,
            ReleaseSilently, Renew, Retain, Verify,
        };

        let read = source!("read_write", "read");
        let write = source!("read_write", "write");
        let operation = LuaOperation::from_command(command);
        let (sources, auxiliary_keys): (_, &[_]) = match (command.kind, operation) {
            _ if command.uses_client_queue() => select_queue_script(command.kind, operation),
            (_, Inspect) => (source!("inspect"), &[Permits]),
            (_, LuaOperation::Announce | LuaOperation::Withdraw | LuaOperation::ReadLeader) => {
                (source!("election"), &[AuxiliaryKey::LeaderRecord])
            }
            (_, LuaOperation::WriteRecords | LuaOperation::ReadRecords) => {
                (source!("records"), &[AuxiliaryKey::Records])
            }
            (_, Persist) => return Self::for_persist(),
            (_, Downgrade) => (read, &[Reader]),
            (Plain, Acquire) => (source!("plain_acquire"), &[]),
            (Plain, AcquireFenced) => (source!("plain_acquire", "fenced"), &[TOKEN_COUNTER]),
            (Plain, Release | ForceRelease | ReleaseSilently | Complete) => (source!("plain_release"), &[]),
            (Plain, Retain) | (Plain | Fair, Renew | Verify) => (source!("renew", "plain_retain"), &[]),
            (Fair, Acquire | Release | ForceRelease | ReleaseSilently | Complete | Retain) => {
                (source!("renew", "fair"), &[QUEUE, REDISSON_DEADLINES, HEARTBEAT_DEADLINES])
            }
            (Fair, AcquireFenced) => {
                (source!("fair", "fenced"), &[QUEUE, REDISSON_DEADLINES, HEARTBEAT_DEADLINES, TOKEN_COUNTER])
            }
            (Read, Acquire) => (read, &[Reader, WRITER_INTENT]),
            (Read, _) => (read, &[Reader]),
            (Write, Acquire | Release | ForceRelease | ReleaseSilently | Complete) => {
                (write, &[WRITER_INTENT])
            }
            (Write, AcquireFenced) => {
                (source!("read_write", "write", "fenced"), &[WRITER_INTENT, TOKEN_COUNTER])
            }
            (Write, Renew | Verify | Retain) => (write, &[]),
            (LockKind::Permits(_), _) => (source!("permits"), &[Permits]),
        };
        let has_success_marker =
            matches!(command.operation, Operation::Acquire { once: true, .. } | Operation::Complete { .. });
        let source = if has_success_marker { sources.once } else { sources.base };
        Self { source, operation, auxiliary_keys, has_success_marker }
    }

    /// The script that follows a native release if its key still exists.
    pub(crate) fn for_persist() -> Self {
        let source = concat_source!("persist");
        Self { source, operation: LuaOperation::Persist, auxiliary_keys: &[], has_success_marker: false }
    }

    /// Lists the keys that follow the lock's own. The token counter is last, as `fenced.lua` requires.
    fn iter_auxiliary_keys(self) -> impl Iterator<Item = &'static AuxiliaryKey> {
        let counter_count = usize::from(self.operation == LuaOperation::AcquireFenced);
        let (keys, counter) = self.auxiliary_keys.split_at(self.auxiliary_keys.len() - counter_count);
        keys.iter().chain(self.has_success_marker.then_some(&AuxiliaryKey::SuccessMarker)).chain(counter)
    }

    /// Returns a key that is equal for equal scripts. Releases sort before the acquires that they enable.
    pub(crate) fn get_sort_key(self) -> (LuaOperation, usize) {
        (self.operation, std::ptr::from_ref(self.source).addr())
    }

    /// Returns the server time for one entry, in units of which [`ScriptCall::MAX_COST`] take about 1 ms.
    pub(crate) fn get_cost(self, key: &Key) -> usize {
        use LuaOperation::{Downgrade, Renew, Retain, Verify};
        let is_tracked = matches!(self.operation, Renew | Verify | Retain | Downgrade);
        (if is_tracked { TRACKED_COST_FACTOR } else { 1 })
            * (1 + 2 * self.iter_auxiliary_keys().count())
            * (1 + key.get_redis_key().len() / KEY_BYTES_PER_COST_UNIT)
    }
}

fn select_queue_script(kind: LockKind, operation: LuaOperation) -> (SourceVariants, &'static [AuxiliaryKey]) {
    use AuxiliaryKey::{Permits, Reader};

    let plain = source!("plain_acquire", "renew", "plain_retain", "queue_plain", "queue", "fenced");
    let write = source!("read_write", "read", "write", "queue_read_write", "queue", "fenced");
    let is_fenced = operation == LuaOperation::AcquireFenced;
    match kind {
        LockKind::Plain | LockKind::Fair if is_fenced => (plain, &[CLIENTS, ENTRIES, PAUSE, TOKEN_COUNTER]),
        LockKind::Plain | LockKind::Fair => (plain, &[CLIENTS, ENTRIES, PAUSE]),
        LockKind::Write if is_fenced => (write, &[WRITER_INTENT, CLIENTS, ENTRIES, PAUSE, TOKEN_COUNTER]),
        LockKind::Write => (write, &[WRITER_INTENT, CLIENTS, ENTRIES, PAUSE]),
        LockKind::Read => (
            source!("read_write", "write", "read", "queue_read_write", "queue"),
            &[Reader, WRITER_INTENT, CLIENTS, ENTRIES, PAUSE],
        ),
        LockKind::Permits(_) => {
            (source!("permits", "queue_permits", "queue"), &[Permits, CLIENTS, ENTRIES, PAUSE])
        }
    }
}

/// The settings for encoding one script call.
pub(crate) struct ScriptCall<'a> {
    pub(crate) script: Script,
    pub(crate) client_id: &'a ClientId,
    /// Also set for any other server that has only sharded channels.
    pub(crate) is_cluster: bool,
    /// Whether to send the script's source, which also caches it, instead of its hash.
    pub(crate) sends_source: bool,
}

impl ScriptCall<'_> {
    /// The highest total [`Script::get_cost`] of one call.
    pub(crate) const MAX_COST: usize = 256;

    pub(crate) fn encode_entries<T>(&self, entries: &[T], get_parts: impl Fn(&T) -> (&Key, &Command)) -> Cmd {
        let Script { source, operation, .. } = self.script;
        let keys_per_entry = 1 + self.script.iter_auxiliary_keys().count();
        let mut cmd = Cmd::with_capacity(
            16 + entries.len() * keys_per_entry,
            256 + entries.len() * keys_per_entry * 32,
        );
        match self.sends_source {
            true => cmd.arg("EVAL").arg(source.text),
            false => cmd.arg("EVALSHA").arg(&*source.hash),
        };
        cmd.arg(entries.len() * keys_per_entry);
        for (key, command) in entries.iter().map(&get_parts) {
            cmd.arg(key.get_redis_key());
            for auxiliary_key in self.script.iter_auxiliary_keys() {
                cmd.arg(self.format_auxiliary_key(*auxiliary_key, key, command));
            }
        }
        cmd.arg(operation.as_str()).arg(keys_per_entry).arg(u8::from(self.is_cluster));

        let has_same_arguments = |a: &T, b: &T| {
            let (a, b) = (get_parts(a), get_parts(b));
            a.1 == b.1 && a.0.get_tag_affixes() == b.0.get_tag_affixes()
        };
        for run in entries.chunk_by(has_same_arguments) {
            let (key, command) = get_parts(&run[0]);
            let (ttl, option) = get_ttl_and_option(command);
            cmd.arg(run.len());
            match &command.owner {
                Owner::Local(number) => cmd.arg(self.client_id.format_owner(*number)),
                Owner::Raw(bytes) => cmd.arg(&bytes[..]),
            };
            cmd.arg(ttl).arg(key.get_tag_affixes().0);
            match command.payload.as_deref() {
                Some(Payload::Announcement(announcement)) => cmd.arg(announcement.to_string()),
                Some(Payload::Records(update)) => cmd.arg(update.to_string()),
                None if command.uses_client_queue() => cmd.arg(format_queue_arguments(command)),
                None => cmd.arg(option),
            };
        }
        cmd
    }

    /// Returns one reply for each of the call's `count` entries.
    pub(crate) fn decode_replies(
        operation: Operation,
        count: usize,
        value: Value,
    ) -> Result<Vec<Reply>, ParsingError> {
        let mut replies = vec![Reply::Ok; count];
        let mut values = match value {
            // An omitted entry means success, so a malformed reply must not decode as an empty one.
            Value::Array(values) if values.len() % 3 == 0 => values.into_iter(),
            _ => return Err("a script's reply is not a list of triples".into()),
        };
        while let (Some(entry), Some(code), Some(value)) = (values.next(), values.next(), values.next()) {
            let reply = replies
                .get_mut(from_redis_value::<usize>(entry)?)
                .ok_or("a script's reply has an entry index that is out of range")?;
            *reply = Reply::parse(operation, &from_redis_value::<String>(code)?, value)?;
        }
        Ok(replies)
    }

    fn format_auxiliary_key(&self, auxiliary_key: AuxiliaryKey, key: &Key, command: &Command) -> String {
        match auxiliary_key {
            AuxiliaryKey::Prefixed(prefix) => key.make_auxiliary_key(prefix, ""),
            AuxiliaryKey::Permits => key.make_auxiliary_key("", PERMITS_SUFFIX),
            AuxiliaryKey::SuccessMarker => key.make_unique_auxiliary_key("redission_lock_done:"),
            AuxiliaryKey::LeaderRecord => key.make_unique_auxiliary_key("redission_lock_leader:"),
            AuxiliaryKey::Records => format_records_key(key),
            AuxiliaryKey::Queue(queue_key) => queue_key.format_key(command.kind, key),
            AuxiliaryKey::Reader => {
                let field = match &command.owner {
                    Owner::Local(number) => self.client_id.format_owner(*number),
                    Owner::Raw(bytes) => String::from_utf8_lossy(bytes).into_owned(),
                };
                key.make_auxiliary_key("", &[":", &field, ":rwlock_timeout:1"].concat())
            }
        }
    }
}

fn to_millis(time: Duration) -> u64 {
    time.as_micros().div_ceil(1000) as u64
}

/// Returns the TTL in milliseconds, and the option, which is 0 if there is none.
fn get_ttl_and_option(command: &Command) -> (u64, u64) {
    let (ttl, option) = match command.operation {
        Operation::Acquire { ttl, contention, .. } if command.kind == LockKind::Read => {
            (to_millis(ttl), (contention == Contention::WithinSlice).into())
        }
        Operation::Acquire { ttl, waiter_ttl, .. } => (to_millis(ttl), waiter_ttl.map_or(0, to_millis)),
        Operation::Renew { ttl, count } => (to_millis(ttl), count.unwrap_or(0).into()),
        Operation::Retain { ttl, .. } | Operation::Downgrade { ttl } | Operation::Complete { ttl } => {
            (to_millis(ttl), 0)
        }
        Operation::Election(ElectionOperation::Announce { ttl }) | Operation::WriteRecords { ttl } => {
            (to_millis(ttl), 0)
        }
        Operation::Release { .. }
        | Operation::Verify
        | Operation::Inspect
        | Operation::Election(_)
        | Operation::ReadRecords => (0, 0),
    };
    match command.kind {
        LockKind::Permits(limit) => (ttl, limit.into()),
        _ => (ttl, option),
    }
}

/// Returns the option that `lua/queue.lua` specifies.
fn format_queue_arguments(command: &Command) -> String {
    let option = command.kind.get_queue_option();
    match command.operation {
        Operation::Acquire { waiter_ttl, claim_timeout_ms, .. } => {
            format!("{option} {} {claim_timeout_ms}", waiter_ttl.map_or(0, to_millis))
        }
        Operation::Release { update, .. } | Operation::Retain { update, .. } => {
            let (pause_ms, is_unconditional) =
                update.pause.map_or((0, false), |pause| (pause.duration_ms, pause.is_unconditional));
            format!("{option} {} {pause_ms} {}", u8::from(update.leaves_queue), u8::from(is_unconditional))
        }
        _ => String::new(),
    }
}
