//! The uncontended acquire and release of a plain lock as Redis commands, which cost less than a script call.
//!
//! The scripts define both operations. Whatever these commands cannot conclude is sent again as a script.

use std::time::Duration;

use crc::{CRC_64_REDIS, Crc, Table};
use redis::Value;

use super::batch::BatchWriter;
use super::capabilities::Capabilities;
use super::errors::is_unsupported_command;
use super::redirect::{Encoding, PendingCommand};
use crate::protocol::{Command, Contention, LockKind, Operation, Owner, Reply, SubscriberCount};

/// How many acquires use the script after a `RESTORE` found its lock busy, which wasted a round trip.
const SCRIPT_ACQUIRES_PER_REFUSAL: u32 = 16;
const MAX_SCRIPT_ACQUIRES_AFTER_REFUSALS: u32 = 256;
/// The same after the server has denied `RESTORE`, as an ACL without `@dangerous` does.
const SCRIPT_ACQUIRES_AFTER_DENIAL: u32 = 1 << 20;

/// Redisson's message that wakes one waiter of each client.
const RELEASE_MESSAGE: &str = "0";

const RDB_TYPE_HASH: u8 = 4;
/// Every supported server reads this version.
const RDB_VERSION: u16 = 9;
/// Marks a big-endian length of 32 bits.
const RDB_LENGTH_32_BITS: u8 = 0x80;
static RDB_CHECKSUM: Crc<u64, Table<16>> = Crc::<u64, Table<16>>::new(&CRC_64_REDIS);

/// Decides which commands of one connection are sent natively.
#[derive(Default)]
pub(super) struct NativePolicy {
    remaining_script_acquires: u32,
}

impl NativePolicy {
    pub(super) fn choose_encodings(&mut self, commands: &mut [PendingCommand], capabilities: Capabilities) {
        for pending in commands.iter_mut().filter(|pending| pending.redirect.encoding == Encoding::Any) {
            let is_native = self.is_native(&pending.envelope.command, capabilities);
            pending.redirect.encoding = if is_native { Encoding::Native } else { Encoding::Script };
        }
    }

    fn is_native(&mut self, command: &Command, capabilities: Capabilities) -> bool {
        if command.kind != LockKind::Plain || matches!(command.owner, Owner::Raw(_)) {
            return false;
        }
        match command.operation {
            Operation::Acquire { fenced: false, once: false, contention: Contention::None, .. } => {
                let is_allowed = self.remaining_script_acquires == 0;
                self.remaining_script_acquires = self.remaining_script_acquires.saturating_sub(1);
                is_allowed
            }
            // A proxy may route the message to another server than the deletion, and so reorder them.
            Operation::Release { contention: Contention::None, .. } => capabilities.allows_batching(),
            _ => false,
        }
    }

    /// Returns `None` unless `value`, the reply to a `RESTORE`, is a grant.
    pub(super) fn decode_acquire(&mut self, value: &Value) -> Option<Reply> {
        let count = &mut self.remaining_script_acquires;
        match value {
            Value::Okay => return Some(Reply::Ok),
            Value::ServerError(error) if error.code() == "BUSYKEY" => {
                *count = (*count + SCRIPT_ACQUIRES_PER_REFUSAL).min(MAX_SCRIPT_ACQUIRES_AFTER_REFUSALS);
            }
            Value::ServerError(error)
                if matches!(error.code(), "NOPERM" | "ERR") || is_unsupported_command(error) =>
            {
                *count = SCRIPT_ACQUIRES_AFTER_DENIAL;
            }
            _ => {}
        }
        None
    }
}

/// Writes a `RESTORE` for each acquire. It creates the hash with its TTL, and fails if the key exists.
pub(super) fn encode_acquires(writer: &mut BatchWriter, acquires: &[PendingCommand]) {
    for run in acquires.chunk_by(|a, b| a.envelope.command == b.envelope.command) {
        let command = &run[0].envelope.command;
        let Operation::Acquire { ttl, .. } = command.operation else { continue };
        let payload = encode_hash_dump(&writer.format_owner(&command.owner));
        for PendingCommand { envelope, .. } in run {
            writer.write_command(|cmd| {
                cmd.arg("RESTORE").arg(envelope.key.get_redis_key()).arg(to_ttl_millis(ttl)).arg(&payload[..])
            });
        }
    }
}

/// `RESTORE` takes a TTL of 0 for no expiry.
fn to_ttl_millis(ttl: Duration) -> u64 {
    (ttl.as_micros().div_ceil(1000) as u64).max(1)
}

/// Returns what `DUMP` gives for a hash whose only field, `owner`, has the hold count 1.
fn encode_hash_dump(owner: &[u8]) -> Vec<u8> {
    let (field_count, owner_length) = (1, (owner.len() as u32).to_be_bytes());
    let mut dump = Vec::with_capacity(owner.len() + 32);
    dump.extend_from_slice(&[RDB_TYPE_HASH, field_count, RDB_LENGTH_32_BITS]);
    dump.extend_from_slice(&owner_length);
    dump.extend_from_slice(owner);
    dump.extend_from_slice(b"\x011");
    dump.extend_from_slice(&RDB_VERSION.to_le_bytes());
    dump.extend_from_slice(&RDB_CHECKSUM.checksum(&dump).to_le_bytes());
    dump
}

/// Writes `HDEL` for each release, which checks the owner by itself; one `EXISTS`; and the messages.
/// On a cluster, all `releases` must have one slot.
pub(super) fn encode_releases(writer: &mut BatchWriter, releases: &[PendingCommand]) {
    for run in releases.chunk_by(|a, b| a.envelope.command.owner == b.envelope.command.owner) {
        let owner = writer.format_owner(&run[0].envelope.command.owner);
        for PendingCommand { envelope, .. } in run {
            writer.write_command(|cmd| cmd.arg("HDEL").arg(envelope.key.get_redis_key()).arg(&owner[..]));
        }
    }
    writer.write_command(|cmd| {
        releases.iter().fold(cmd.arg("EXISTS"), |cmd, release| cmd.arg(release.envelope.key.get_redis_key()))
    });
    for PendingCommand { envelope, .. } in releases {
        let channel = LockKind::Plain.format_channel(&envelope.key);
        for kind in writer.capabilities.list_channel_kinds() {
            writer.write_command(|cmd| cmd.arg(kind.publish).arg(&channel).arg(RELEASE_MESSAGE));
        }
    }
}

pub(super) enum ReleaseResult {
    Complete(Reply),
    /// The command must be sent again, with this encoding.
    Continue(Encoding),
}

/// Decodes `values`, the replies to the commands of [`encode_releases`] for `release_count` releases.
pub(super) fn decode_releases(values: &[Value], release_count: usize) -> impl Iterator<Item = ReleaseResult> {
    let (deletions, others) = values.split_at(release_count);
    // While a cluster slot migrates, `EXISTS` fails on a missing key.
    let has_remaining_key = matches!(others[0], Value::Int(1..));
    let kind_count = (others.len() - 1) / release_count;
    let publications = (0..).map(move |index| &others[1 + index * kind_count..][..kind_count]);
    deletions.iter().zip(publications).map(move |(deletion, publications)| match deletion {
        Value::Int(0) => ReleaseResult::Complete(Reply::NotHeld),
        Value::Int(_) if has_remaining_key => {
            ReleaseResult::Continue(Encoding::Persist(count_subscribers(publications)))
        }
        Value::Int(_) => ReleaseResult::Complete(make_release_reply(count_subscribers(publications))),
        _ => ReleaseResult::Continue(Encoding::Script),
    })
}

fn count_subscribers(values: &[Value]) -> SubscriberCount {
    let get_count =
        |value: &Value| if let Value::Int(count) = value { u32::try_from(*count).ok() } else { None };
    let max_count =
        values.first().and_then(get_count).and_then(|_| values.iter().filter_map(get_count).max());
    max_count.map_or(SubscriberCount::Unknown, SubscriberCount::Count)
}

pub(super) fn make_release_reply(subscriber_count: SubscriberCount) -> Reply {
    match subscriber_count {
        SubscriberCount::Count(0) => Reply::Ok,
        _ => Reply::Released(subscriber_count),
    }
}
