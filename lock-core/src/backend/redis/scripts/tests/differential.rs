//! Runs random commands through the scripts and through the in-memory store, and compares the
//! replies, the published messages and the stored keys.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;
use std::time::Duration;

use fastrand::Rng;

use super::script_server::{ScriptServer, TIME_UNIT, round_duration};
use super::{get_waiter_channel, make_command, make_key};
use crate::backend::memory::store::dump::{Dump, StoredValue};
use crate::backend::memory::store::{Message, Store};
use crate::backend::redis::scripts::Script;
use crate::protocol::{
    Announcement, ClientId, Command, Contention, ElectionOperation, Key, LockKind, Operation, Pause, Payload,
    QueueUpdate, Reply, format_leader_channel,
};
use crate::time::Timestamp;

const SEED_COUNT: u64 = 180;
const STEPS_PER_SEED: usize = 100;
const MAX_BATCH_SIZE: usize = 4;
const CLIENT_COUNT: usize = 3;
/// Each kind has owners of its own. Number 0 owns a client's reservations.
const OWNERS_PER_KIND: u64 = 2;
const FIRST_FAIR_OWNER: u64 = 1 + OWNERS_PER_KIND;
/// With more fields, the script would sample the readers at random.
const MAX_HASH_FIELDS: usize = 4;

/// The kinds that one seed uses on each name.
const KIND_SETS: [&[LockKind]; 6] = {
    use LockKind::{Fair, Permits, Plain, Read, Write};
    [
        &[Plain],
        &[Fair],
        &[Read, Write],
        &[Permits(2)],
        &[Permits(1), Permits(2), Permits(3)],
        &[Plain, Fair, Read, Write, Permits(2)],
    ]
};

#[test]
fn store_matches_scripts() {
    // One name with a hash tag of its own, and one without subscribers.
    let keys = ["a", "{b}c", "unsubscribed"].map(make_key);
    let client_ids = [(); CLIENT_COUNT].map(|()| ClientId::new());
    let mut channels = Vec::new();
    for key in &keys[..2] {
        channels.extend(
            [LockKind::Plain, LockKind::Read, LockKind::Permits(1)].map(|kind| kind.format_channel(key)),
        );
        channels.push(format_leader_channel(key));
        let fair_owners = FIRST_FAIR_OWNER..FIRST_FAIR_OWNER + OWNERS_PER_KIND;
        for number in fair_owners {
            channels.extend(client_ids.iter().map(|client_id| get_waiter_channel(key, client_id, number)));
        }
    }
    // The subscriber is a queueing client for the first name, and a foreign one for the second.
    channels.extend(
        [LockKind::Plain, LockKind::Read, LockKind::Permits(1)]
            .map(|kind| kind.format_queue_channel(&keys[0])),
    );
    let mut comparison = Comparison {
        server: ScriptServer::start(&channels),
        store: Store::default(),
        now: Timestamp::from_bits(0),
        keys: &keys,
        client_ids,
        channels,
        last_tokens: BTreeMap::new(),
        reply_variants: BTreeSet::new(),
    };
    for seed in 0..SEED_COUNT {
        comparison.run_seed(seed);
    }
    let expected_variants = [
        "AlreadyDone",
        "Busy",
        "Failed",
        "Fenced",
        "Leader",
        "NotHeld",
        "Ok",
        "Queued",
        "Released",
        "Status",
    ];
    assert_eq!(Vec::from_iter(comparison.reply_variants), expected_variants);
}

struct Comparison<'a> {
    server: ScriptServer,
    store: Store,
    now: Timestamp,
    keys: &'a [Key],
    client_ids: [ClientId; CLIENT_COUNT],
    /// The channels that have a subscriber.
    channels: Vec<String>,
    /// By Redis key: the last token of the script and of the store.
    last_tokens: BTreeMap<String, (u64, u64)>,
    /// The variants of `Reply` that have been compared.
    reply_variants: BTreeSet<String>,
}

impl Comparison<'_> {
    fn run_seed(&mut self, seed: u64) {
        let mut rng = Rng::with_seed(seed);
        let kinds = KIND_SETS[seed as usize % KIND_SETS.len()];
        let keys = &self.keys[..rng.usize(1..=self.keys.len())];
        self.server.delete_all_keys();
        self.store = Store::default();
        self.now = Timestamp::from_bits(0);
        self.last_tokens.clear();

        let mut client_index = 0;
        for step in 0..STEPS_PER_SEED {
            let previous_dump = self.dump_store();
            if previous_dump
                .values()
                .any(|(value, _)| matches!(value, StoredValue::Hash(hash) if hash.len() > MAX_HASH_FIELDS))
            {
                break;
            }
            let context = if rng.u8(..8) == 0 {
                self.advance_time(TIME_UNIT * rng.u32(1..=3));
                format!("seed {seed}, step {step}: time advanced from {previous_dump:#?}")
            } else {
                let entries = generate_batch(&mut rng, keys, kinds);
                if rng.bool() {
                    client_index = rng.usize(..CLIENT_COUNT);
                }
                let context = format!(
                    "seed {seed}, step {step}: {entries:?} by client {client_index} on {previous_dump:#?}"
                );
                self.compare_call(client_index, &entries, &context);
                context
            };
            assert_eq!(self.server.dump_keys(), self.dump_store(), "keys differ at {context}");
        }
        self.advance_time(TIME_UNIT * 100);
        assert_eq!(self.server.dump_keys(), Dump::new(), "seed {seed}");
        assert!(self.store.is_empty(), "seed {seed}: expiry left {:?}", self.store);
    }

    fn advance_time(&mut self, duration: Duration) {
        self.server.advance_time(duration);
        let previous_dump = self.dump_store();
        self.now = self.now + duration;
        let expired_keys = self.store.remove_expired(self.now);
        let dump = self.dump_store();
        for key in self.keys.iter().map(Key::get_redis_key) {
            let has_expired = previous_dump.contains_key(key) && !dump.contains_key(key);
            assert_eq!(expired_keys.contains(&key.into()), has_expired, "expiry of {key}");
        }
    }

    fn compare_call(&mut self, client_index: usize, entries: &[(&Key, Command)], context: &str) {
        let client_id = &self.client_ids[client_index];
        let (script_replies, script_messages) = self.server.call_script(client_id, entries);
        let mut store_messages = Vec::new();
        for ((key, command), script_reply) in entries.iter().zip(script_replies) {
            let count_subscribers = |channel: &str| self.channels.iter().any(|name| name == channel).into();
            let previous_value = self.store.dump_lock(self.now, key).remove(key.get_redis_key());
            let outcome = self.store.execute(self.now, key, client_id, command, &count_subscribers);
            let value = self.store.dump_lock(self.now, key).remove(key.get_redis_key());
            let is_reported = outcome.modified_keys.contains(&key.get_redis_key().into());
            let is_read_only = matches!(command.operation, Operation::Verify | Operation::Inspect);
            assert!(is_reported || value == previous_value, "unreported write at {context}");
            assert!(!(is_reported && is_read_only), "a read was reported as a write at {context}");

            store_messages
                .extend(outcome.messages.into_iter().filter(|sent| self.channels.contains(&sent.channel)));
            if let (Reply::Fenced(script_token), Reply::Fenced(store_token)) = (&script_reply, &outcome.reply)
            {
                let tokens = (*script_token, *store_token);
                let previous =
                    self.last_tokens.insert(key.get_redis_key().into(), tokens).unwrap_or_default();
                assert!(tokens.0 > previous.0 && tokens.1 > previous.1, "tokens {tokens:?} at {context}");
            }
            let reply = format_reply(script_reply);
            assert_eq!(reply, format_reply(outcome.reply), "replies to {command:?} differ at {context}");
            self.reply_variants.insert(reply.chars().take_while(char::is_ascii_alphabetic).collect());
        }
        let [script_messages, store_messages] = [script_messages, store_messages]
            .map(|messages| Vec::from_iter(messages.into_iter().map(round_announced_delay)));
        assert_eq!(script_messages, store_messages, "messages differ at {context}");
    }

    fn dump_store(&self) -> Dump {
        self.keys.iter().flat_map(|key| self.store.dump_lock(self.now, key)).collect()
    }
}

fn round_announced_delay(mut message: Message) -> Message {
    if let [reserved_count, delay_ms, tags] = message.payload.splitn(3, ' ').collect::<Vec<_>>()[..] {
        let delay = round_duration(Duration::from_millis(delay_ms.parse().unwrap()));
        message.payload = format!("{reserved_count} {delay:?} {tags}");
    }
    message
}

/// Omits what legitimately differs: real time, token values, the order of holders and waiters, retention
/// markers and error texts.
fn format_reply(reply: Reply) -> String {
    match reply {
        Reply::Busy(ttl) => format!("Busy({:?})", ttl.map(round_duration)),
        Reply::AlreadyDone(ttl) => format!("AlreadyDone({:?})", ttl.map(round_duration)),
        Reply::Queued(mut position) => {
            position.time_left = position.time_left.map(round_duration);
            format!("Queued({position:?})")
        }
        Reply::Fenced(_) => "Fenced".into(),
        Reply::Failed(error) => format!("Failed({:?})", error.kind),
        Reply::Status(mut status) => {
            status.time_left = status.time_left.map(round_duration);
            status.holders.sort();
            status.queued_owners.sort();
            status.retained_fields.clear();
            format!("Status({status:?})")
        }
        Reply::Leader(mut leader) => {
            leader.time_left = leader.time_left.map(round_duration);
            format!("Leader({leader:?})")
        }
        reply => format!("{reply:?}"),
    }
}

/// Returns entries that can share one script call.
fn generate_batch<'a>(rng: &mut Rng, keys: &'a [Key], kinds: &[LockKind]) -> Vec<(&'a Key, Command)> {
    let first_command = generate_command(rng, kinds);
    let sort_key = Script::for_command(&first_command).get_sort_key();
    let mut commands = vec![first_command];
    let batch_size = if rng.bool() { 1 } else { rng.usize(2..=MAX_BATCH_SIZE) };
    while commands.len() < batch_size {
        let command = if rng.bool() { commands[0].clone() } else { generate_command(rng, kinds) };
        if Script::for_command(&command).get_sort_key() == sort_key {
            commands.push(command);
        }
    }
    commands.into_iter().map(|command| (&keys[rng.usize(..keys.len())], command)).collect()
}

fn generate_command(rng: &mut Rng, kinds: &[LockKind]) -> Command {
    let kind = kinds[rng.usize(..kinds.len())];
    let first_owner = match kind {
        LockKind::Plain => 1,
        LockKind::Fair => FIRST_FAIR_OWNER,
        LockKind::Read | LockKind::Write => 1 + 2 * OWNERS_PER_KIND,
        LockKind::Permits(_) => 1 + 3 * OWNERS_PER_KIND,
    };
    let ttl = TIME_UNIT * rng.u32(1..=6);
    let contention = match rng.u8(..8) {
        0 | 1 => Contention::None,
        2 => Contention::WithinSlice,
        _ => Contention::Known,
    };
    let generate_millis = |rng: &mut Rng| (TIME_UNIT * rng.u32(1..=2)).as_millis() as u32;
    let pause = Pause { duration_ms: generate_millis(rng), is_unconditional: rng.u8(..4) == 0 };
    let update = QueueUpdate { leaves_queue: rng.u8(..3) == 0, pause: (rng.u8(..4) == 0).then_some(pause) };
    let operation = match rng.u8(..17) {
        0..=2 => Operation::Release { contention, update },
        3 | 4 => Operation::Renew { ttl, count: rng.bool().then(|| rng.u32(1..=3)) },
        5 => Operation::Verify,
        6 => Operation::Inspect,
        7 if kind != LockKind::Read => Operation::Retain { ttl, contention, update },
        8 | 9 if kind == LockKind::Write => Operation::Downgrade { ttl },
        10 if !kind.is_shared() => Operation::Complete { ttl },
        11 if kind == LockKind::Plain => Operation::Election(ElectionOperation::Announce { ttl }),
        12 if kind == LockKind::Plain => Operation::Election(match rng.u8(..3) {
            0 => ElectionOperation::Withdraw,
            _ => ElectionOperation::ReadLeader,
        }),
        _ => Operation::Acquire {
            contention,
            claim_timeout_ms: generate_millis(rng),
            ttl,
            lease: ttl,
            fenced: !kind.is_shared() && rng.u8(..4) == 0,
            once: !kind.is_shared() && rng.u8(..4) == 0,
            waiter_ttl: (rng.u8(..4) != 0).then(|| TIME_UNIT * rng.u32(1..=6)),
        },
    };
    let is_announcement = matches!(operation, Operation::Election(ElectionOperation::Announce { .. }));
    let payload = is_announcement.then(|| {
        let value = ["", "7", "a b\n'c'"][rng.usize(..3)].to_owned();
        Arc::new(Payload::Announcement(Announcement { revision: rng.u64(8..12), token: rng.u64(..), value }))
    });
    Command { payload, ..make_command(kind, first_owner + u64::from(rng.u8(..5) == 0), operation) }
}
