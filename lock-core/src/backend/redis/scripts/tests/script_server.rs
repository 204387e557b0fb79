//! A real Redis on which the tests call the scripts directly, and whose time they advance.

use std::collections::BTreeMap;
use std::time::Duration;

use lock_testkit::Server;
use redis::{Connection, Value, from_redis_value};

use crate::backend::memory::store::Message;
use crate::backend::memory::store::dump::{Dump, StoredValue};
use crate::backend::redis::scripts::{Script, ScriptCall};
use crate::protocol::{ClientId, Command, Key, Reply};

/// Every TTL in these tests is a multiple of this, so rounding to it removes the real time that passes.
pub(super) const TIME_UNIT: Duration = Duration::from_hours(4);

/// A message on this channel follows those of a call.
const END_CHANNEL: &str = "end";

/// Subtracts ARGV[1] ms from every TTL, score and queue entry. Redis deletes a key whose TTL is not positive.
const ADVANCE_TIME_SCRIPT: &str = "
    for _, key in ipairs(redis.call('keys', '*')) do
      if redis.call('type', key).ok == 'zset' then
        for _, member in ipairs(redis.call('zrange', key, 0, -1)) do
          redis.call('zincrby', key, -ARGV[1], member)
        end
      end
      if string.find(key, '_entries:') then
        for _, client in ipairs(redis.call('hkeys', key)) do
          local deadline, rest = string.match(redis.call('hget', key, client), '(%d+)(.*)')
          redis.call('hset', key, client, (deadline - ARGV[1]) .. rest)
        end
      end
      local ttl = redis.call('pttl', key)
      if ttl >= 0 then redis.call('pexpire', key, ttl - ARGV[1]) end
    end";

/// Returns the time in seconds, and the name, type, PTTL and elements of every key.
const DUMP_SCRIPT: &str = "
    local read_commands = {
      string = { 'mget' }, list = { 'lrange', 0, -1 }, hash = { 'hgetall' }, zset = { 'zrange', 0, -1, 'withscores' },
    }
    local keys = {}
    for index, key in ipairs(redis.call('keys', '*')) do
      local key_type = redis.call('type', key).ok
      local command = read_commands[key_type]
      keys[index] = { key, key_type, redis.call('pttl', key), redis.call(command[1], key, unpack(command, 2)) }
    end
    return { redis.call('time')[1], keys }";

pub(super) struct ScriptServer {
    connection: Connection,
    subscriber: Connection,
    pub(super) server: Server,
}

impl ScriptServer {
    /// Starts a server with one subscriber on each of `channels`.
    pub(super) fn start(channels: &[String]) -> Self {
        let server = Server::start();
        let mut subscriber = server.open_connection().unwrap();
        for channel in channels.iter().map(String::as_str).chain([END_CHANNEL]) {
            redis::cmd("SUBSCRIBE").arg(channel).exec(&mut subscriber).unwrap();
        }
        Self { connection: server.open_connection().unwrap(), subscriber, server }
    }

    /// Runs `entries`, which must have the same script, as one call.
    pub(super) fn call_script(
        &mut self,
        client_id: &ClientId,
        entries: &[(&Key, Command)],
    ) -> (Vec<Reply>, Vec<Message>) {
        let first_command = &entries[0].1;
        let call = ScriptCall {
            script: Script::for_command(first_command),
            client_id,
            is_cluster: false,
            sends_source: true,
        };
        let (value, _): (Value, Value) = redis::pipe()
            .add_command(call.encode_entries(entries, |(key, command)| (key, command)))
            .publish(END_CHANNEL, 0)
            .query(&mut self.connection)
            .unwrap();
        let replies = ScriptCall::decode_replies(first_command.operation, entries.len(), value).unwrap();
        let messages = std::iter::repeat_with(|| self.receive_message());
        (replies, messages.take_while(|message| message.channel != END_CHANNEL).collect())
    }

    fn receive_message(&mut self) -> Message {
        let value = self.subscriber.recv_response().unwrap();
        let (_, channel, payload): (String, _, _) = from_redis_value(value).unwrap();
        Message { channel, payload }
    }

    pub(super) fn advance_time(&self, duration: Duration) {
        // The extra second expires what ends exactly now, whichever way Redis rounded its deadline.
        let millis = (duration + Duration::from_secs(1)).as_millis().to_string();
        self.server.run_command(&["EVAL", ADVANCE_TIME_SCRIPT, "0", &millis]);
    }

    pub(super) fn delete_all_keys(&self) {
        self.server.run_command(&["FLUSHALL"]);
    }

    /// Returns every key except for the token counters, with times rounded to [`TIME_UNIT`].
    pub(super) fn dump_keys(&self) -> Dump {
        let (now_seconds, keys): (u64, Vec<Value>) = self.server.query(&["EVAL", DUMP_SCRIPT, "0"]);
        let get_time_until = |score: &str| {
            round_duration(Duration::from_millis(
                score.parse::<u64>().unwrap().saturating_sub(now_seconds * 1000),
            ))
        };
        let parse_entry = |entry: &str| {
            let words: Vec<_> = entry.split(' ').collect();
            (
                get_time_until(words[0]),
                words[1].parse().unwrap(),
                Duration::from_millis(words[2].parse().unwrap()),
            )
        };
        let mut dump = Dump::new();
        for key in keys {
            let (name, key_type, ttl_ms, elements): (String, String, i64, Vec<String>) =
                from_redis_value(key).unwrap();
            if name.starts_with("redisson_lock_token:") || name.starts_with("redission_lock_retained:") {
                continue;
            }
            let pairs = elements.as_chunks().0.iter().map(|[first, second]| (first.clone(), second.clone()));
            let value = match key_type.as_str() {
                "string" => StoredValue::String(elements.concat()),
                "list" => StoredValue::List(elements),
                "zset" if name.contains("_clients:") => {
                    StoredValue::List(pairs.map(|(client, _)| client).collect())
                }
                "hash" if name.contains("_entries:") => StoredValue::QueueEntries(
                    pairs.map(|(client, entry)| (client, parse_entry(&entry))).collect(),
                ),
                "hash" => StoredValue::Hash(BTreeMap::from_iter(pairs)),
                _ => StoredValue::SortedSet(
                    pairs.map(|(member, score)| (member, get_time_until(&score))).collect(),
                ),
            };
            let ttl_ms = u64::try_from(ttl_ms).unwrap_or_else(|_| panic!("{name} has no TTL"));
            dump.insert(name, (value, round_duration(Duration::from_millis(ttl_ms))));
        }
        dump
    }
}

pub(super) fn round_duration(duration: Duration) -> Duration {
    TIME_UNIT * duration.div_duration_f64(TIME_UNIT).round() as u32
}
