//! Tries commands on a new connection, in one pipeline. No probe reads or writes a key.

use redis::{Cmd, Value, from_redis_value_ref};

use super::{CLASSIC_CHANNELS, Capabilities, ChannelCommands, InfoScope, Keyspace, PubSub, SHARDED_CHANNELS};
use crate::backend::redis::config::ReplicaAck;
use crate::backend::redis::errors::{is_cross_slot_refusal, is_unsupported_command};
use crate::backend::redis::server::Server;
use crate::backend::redis::server_info::ServerInfo;
use crate::backend::redis::transport::SendPipeline;
use crate::protocol::{CommandError, FailureKind};

/// A proxy over two equal shards routes this many keys to the same one with a probability of 2^-31.
const PROBE_KEY_COUNT: usize = 32;
/// The documented ACL allows it, and nobody subscribes to it.
const PROBE_CHANNEL: &str = "redisson_lock__channel:redission_probe";

/// Returns the `run_id` of the process that runs it, or nil.
const IDENTITY_SCRIPT: &str =
    "local info = redis.pcall('info', 'server') return type(info) == 'string' and info:match('run_id:(%w+)')";
/// Returns those of its arguments that name no command. The others fail for their lack of arguments.
const MISSING_COMMANDS_SCRIPT: &str = "local missing = {} \
    for _, command in ipairs(ARGV) do \
      local reply = redis.pcall(command) \
      if type(reply) == 'table' and reply.err and reply.err:lower():find('unknown') then \
        missing[#missing + 1] = command \
      end \
    end \
    return missing";
/// The commands without which a script would fail midway.
const REQUIRED_COMMANDS: &str = "DEL EXISTS GET HDEL HEXISTS HGET HGETALL HKEYS HSET INCR LINDEX LPUSH LREM \
    PERSIST PEXPIRE PEXPIREAT PTTL RPUSH SET TIME TYPE ZADD ZCARD ZRANGE ZRANGEBYSCORE ZREM ZREMRANGEBYSCORE \
    ZREVRANGE ZSCORE";

/// `info` is the connection's reply to `INFO`, unless that is refused. Fails if the server cannot hold a lock
/// safely. A denial by the ACL shows nothing about the server, and the call that needs the right reports it.
pub(in crate::backend::redis) async fn probe_capabilities(
    server: &Server,
    connection: &mut impl SendPipeline,
    info: Option<&ServerInfo>,
) -> Result<Capabilities, CommandError> {
    let refuse_server = |problem: String| Err(server.make_error(FailureKind::Misconfigured, problem));
    if let Some(product) = info.and_then(find_eventually_consistent_product) {
        return refuse_server(format!(
            "is {product}, which is eventually consistent and so can grant a lock twice; use a database \
             with one primary"
        ));
    }

    let is_cluster = server.context.is_cluster();
    let keys = if is_cluster { Vec::new() } else { (0..PROBE_KEY_COUNT).map(format_probe_key).collect() };
    let mut commands = vec![
        // A proxy needs a key to route a script, and a cluster node would redirect one.
        encode_script(MISSING_COMMANDS_SCRIPT, &keys[..keys.len().min(1)], REQUIRED_COMMANDS),
        encode_words("WAIT 0 1"),
    ];
    commands.extend(encode_channel_probes(CLASSIC_CHANNELS));
    if !is_cluster {
        let key_sets = keys.chunks(1).chain([&keys[..], &[]]);
        commands.extend(key_sets.map(|keys| encode_script(IDENTITY_SCRIPT, keys, "")));
    }
    let replies = send_probes(server, connection, &commands).await?;
    let [missing_commands, wait, publish, subscribe, identities @ ..] = &replies[..] else {
        return Err(server.make_error(FailureKind::NotExecuted, "did not answer every probe"));
    };

    if let Some(problem) = find_scripting_problem(missing_commands) {
        return refuse_server(problem);
    }
    let has_wait = is_supported(wait);
    if let (false, ReplicaAck::AtLeast(count @ 1..)) = (has_wait, server.context.settings.replica_ack) {
        return refuse_server(format!("has no WAIT, which a `replica_ack` of {count} needs; use `Auto`"));
    }
    let pub_sub = if is_supported(publish) && is_supported(subscribe) {
        PubSub::Classic
    } else {
        // Not in the first pipeline, since the documented ACL denies these outside a cluster.
        let replies = send_probes(server, connection, &encode_channel_probes(SHARDED_CHANNELS)).await?;
        if replies.iter().all(is_supported) { PubSub::Sharded } else { PubSub::Unavailable }
    };
    let (keyspace, info_scope) = classify_routing(info, identities);
    let keyspace = if is_cluster { Keyspace::Cluster } else { keyspace };
    Ok(Capabilities { keyspace, info_scope, pub_sub, has_wait, ..Capabilities::UNPROBED })
}

/// Fails if the server is refusing all commands for the time being.
async fn send_probes(
    server: &Server,
    connection: &mut impl SendPipeline,
    commands: &[Cmd],
) -> Result<Vec<Value>, CommandError> {
    let wrap_error = |error| server.wrap_error(FailureKind::NotExecuted, error);
    let replies = connection.send_pipeline(commands).await.map_err(wrap_error)?;
    for reply in &replies {
        if let Value::ServerError(error) = reply
            && matches!(error.code(), "BUSY" | "LOADING")
        {
            return Err(wrap_error(error.clone().into()));
        }
    }
    Ok(replies)
}

/// The documented ACL allows these keys, and each has its own hash tag.
fn format_probe_key(index: usize) -> String {
    format!("redission_recovery:{{lock:{index}}}")
}

fn encode_words(words: &str) -> Cmd {
    let mut command = Cmd::new();
    command.arg(words.split(' ').collect::<Vec<_>>());
    command
}

fn encode_script(source: &str, keys: &[String], arguments: &str) -> Cmd {
    let mut command = redis::cmd("EVAL");
    command.arg(source).arg(keys.len()).arg(keys).arg(arguments.split_whitespace().collect::<Vec<_>>());
    command
}

/// The subscription has no channel, so that it fails either way and the connection stays usable.
fn encode_channel_probes(commands: ChannelCommands) -> [Cmd; 2] {
    [encode_words(&format!("{} {PROBE_CHANNEL} 0", commands.publish)), redis::cmd(commands.subscribe)]
}

fn is_supported(reply: &Value) -> bool {
    !matches!(reply, Value::ServerError(error) if is_unsupported_command(error))
}

fn find_eventually_consistent_product(info: &ServerInfo) -> Option<&'static str> {
    if info.get_text("upstash_version").is_some() {
        return Some("an Upstash database");
    }
    info.iter_fields()
        .any(|(name, value)| name.starts_with("crdt_") && value != "0")
        .then_some("an Active-Active database")
}

/// `reply` is that of [`MISSING_COMMANDS_SCRIPT`].
fn find_scripting_problem(reply: &Value) -> Option<String> {
    match reply {
        Value::ServerError(error) if is_unsupported_command(error) => {
            Some(format!("cannot run Lua scripts, which every lock needs ({error})"))
        }
        Value::Array(names) if !names.is_empty() => {
            let names: Vec<String> = from_redis_value_ref(reply).ok()?;
            Some(format!("lacks commands that the lock scripts need: {}", names.join(", ")))
        }
        _ => None,
    }
}

/// `identities` are the replies of [`IDENTITY_SCRIPT`]. The keyspace is `Single` only if every one of them
/// names the process that answered `INFO`, since a proxy may forward that to one shard, or answer it itself.
fn classify_routing(info: Option<&ServerInfo>, identities: &[Value]) -> (Keyspace, InfoScope) {
    let run_ids: Vec<&[u8]> = identities
        .iter()
        .filter_map(|reply| if let Value::BulkString(run_id) = reply { Some(&run_id[..]) } else { None })
        .collect();
    let has_several_servers = run_ids.iter().any(|run_id| *run_id != run_ids[0]);
    let info_run_id = info.and_then(|info| info.get_text("run_id"));
    let is_info_from_shard = info_run_id.is_some_and(|run_id| run_ids.contains(&run_id.as_bytes()));
    let has_slot_check = identities.iter().any(
        |reply| matches!(reply, Value::ServerError(error) if is_cross_slot_refusal(&error.clone().into())),
    );

    let keyspace = if has_several_servers || has_slot_check {
        Keyspace::Sharded
    } else if is_info_from_shard && run_ids.len() == identities.len() {
        Keyspace::Single
    } else {
        Keyspace::Unverified
    };
    let info_scope = match info {
        None => InfoScope::Refused,
        Some(_) if has_several_servers && is_info_from_shard => InfoScope::OneShard,
        Some(_) => InfoScope::Complete,
    };
    (keyspace, info_scope)
}

#[cfg(test)]
mod tests {
    use std::collections::BTreeSet;
    use std::fs;

    use super::*;

    #[test]
    fn the_required_commands_are_those_that_the_scripts_call_unprotected() {
        let files = fs::read_dir(concat!(env!("CARGO_MANIFEST_DIR"), "/src/backend/redis/lua")).unwrap();
        let source: String = files.map(|file| fs::read_to_string(file.unwrap().path()).unwrap()).collect();
        let source = source.replace("try_call(", "").to_uppercase();
        let mut called: BTreeSet<_> =
            source.split("CALL('").skip(1).filter_map(|rest| rest.split('\'').next()).collect();
        // It only replaces HRANDFIELD where that is missing.
        called.remove("HSCAN");
        assert_eq!(called, REQUIRED_COMMANDS.split_whitespace().collect());
    }
}
