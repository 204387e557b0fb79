//! One pipeline: commands grouped into calls, followed by their safety checks.

use std::time::Duration;

use redis::{Cmd, FromRedisValue, RedisResult, Value};

use super::capabilities::{Capabilities, PubSub};
use super::context::BackendContext;
use super::native::{self, NativePolicy, ReleaseResult};
use super::redirect::{Encoding, PendingCommand, redirect_call};
use super::safety_checks::{CheckResults, SafetyChecks};
use super::scripts::{LuaOperation, Script, ScriptCall};
use super::server::Server;
use super::server_info::ServerInfo;
use super::server_state::Epoch;
use super::transport::Transport;
use crate::protocol::{
    CommandError, Contention, Envelope, FailureKind, Operation, Owner, Reply, SubscriberCount,
};
use crate::time::Timestamp;

/// Commands of one type that are encoded together: as one script call, or as native commands.
#[derive(Clone, Copy)]
struct Call {
    command_count: usize,
    /// The number of Redis commands, and so of replies.
    value_count: usize,
}

/// Its buffers are reused for a later batch.
pub(super) struct Batch {
    pub(super) commands: Vec<PendingCommand>,
    calls: Vec<Call>,
    value_count: usize,
    checks: SafetyChecks,
    pub_sub: PubSub,
    sent_at: Timestamp,
    timeout: Duration,
    deadline: Timestamp,
}

/// Adds Redis commands to a transport, and counts them.
pub(super) struct BatchWriter<'a> {
    context: &'a BackendContext,
    pub(super) capabilities: Capabilities,
    transport: &'a mut Transport,
    buffer: &'a mut Cmd,
    value_count: usize,
}

/// The state of one connection's task that replies update.
#[derive(Default)]
pub(super) struct ReplyHandler {
    pub(super) native_policy: NativePolicy,
    /// The replies of the server to the oldest batch.
    pub(super) values: Vec<Value>,
    replies: Vec<(Envelope, Reply)>,
}

impl<'a> BatchWriter<'a> {
    pub(super) fn new(
        context: &'a BackendContext,
        capabilities: Capabilities,
        transport: &'a mut Transport,
        buffer: &'a mut Cmd,
    ) -> Self {
        Self { context, capabilities, transport, buffer, value_count: 0 }
    }

    pub(super) fn write_command(&mut self, add_arguments: impl FnOnce(&mut Cmd) -> &mut Cmd) {
        self.buffer.clear();
        self.transport.add_command(add_arguments(self.buffer));
        self.value_count += 1;
    }

    pub(super) fn format_owner(&self, owner: &Owner) -> Vec<u8> {
        match owner {
            Owner::Local(number) => self.context.client_id.format_owner(*number).into_bytes(),
            Owner::Raw(bytes) => bytes.to_vec(),
        }
    }
}

impl Default for Batch {
    fn default() -> Self {
        Self {
            commands: Vec::new(),
            calls: Vec::new(),
            value_count: 0,
            checks: SafetyChecks::default(),
            pub_sub: PubSub::Classic,
            sent_at: Timestamp::MIN,
            timeout: Duration::ZERO,
            deadline: Timestamp::MAX,
        }
    }
}

impl Batch {
    /// Writes `self.commands`, and then `checks`.
    pub(super) fn encode(&mut self, mut writer: BatchWriter, checks: SafetyChecks, now: Timestamp) {
        if !self.commands.is_sorted_by_key(get_group_key) {
            self.commands.sort_by_cached_key(get_group_key);
        }
        self.calls.clear();
        let mut remaining = &self.commands[..];
        while let Some(call) = remaining
            .split_off(..count_call_commands(remaining, writer.capabilities))
            .filter(|call| !call.is_empty())
        {
            let first_value = writer.value_count;
            encode_call(&mut writer, call);
            self.calls
                .push(Call { command_count: call.len(), value_count: writer.value_count - first_value });
        }

        // The renewal of a short lease cannot wait a whole command timeout for a dead connection.
        let get_timeout =
            |command: &PendingCommand| command.envelope.send_deadline - command.envelope.issued_at;
        self.timeout = self.commands.iter().map(get_timeout).max().unwrap_or_default();
        if let Some(wait) = checks.wait {
            self.timeout += wait.timeout;
            writer.write_command(|cmd| {
                cmd.arg("WAIT").arg(wait.replica_count).arg(wait.timeout.as_millis() as u64)
            });
        }
        for section in checks.get_info_sections() {
            writer.write_command(|cmd| cmd.arg("INFO").arg(section));
        }
        writer.transport.end_batch();
        self.value_count = writer.value_count;
        self.checks = checks;
        self.pub_sub = writer.capabilities.pub_sub;
        self.sent_at = now;
        self.deadline = now + self.timeout;
    }

    pub(super) fn get_value_count(&self) -> usize {
        self.value_count
    }

    pub(super) fn get_deadline(&self) -> Timestamp {
        self.deadline
    }

    /// The server begins a batch only after the one before it.
    pub(super) fn reset_deadline(&mut self) {
        self.deadline = Timestamp::now() + self.timeout;
    }
}

impl ReplyHandler {
    /// Delivers `self.values` as the replies to `batch`, and moves the commands that should be sent here
    /// again to `retry_queue`. Fails if the connection, which serves in `epoch`, is stale.
    pub(super) fn complete_batch(
        &mut self,
        server: &Server,
        epoch: Epoch,
        batch: &mut Batch,
        retry_queue: &mut Vec<PendingCommand>,
    ) -> Result<(), CommandError> {
        let Self { native_policy, values, replies } = self;
        let mut commands = batch.commands.drain(..);
        let mut remaining_values = &mut values[..];
        for call in &batch.calls {
            let Some(call_values) = remaining_values.split_off_mut(..call.value_count) else { break };
            let Some(first) = commands.as_slice().first() else { break };
            let (encoding, operation) = (first.redirect.encoding, first.envelope.command.operation);
            let call_commands = commands.by_ref().take(call.command_count);
            match (encoding, operation) {
                (Encoding::Native, Operation::Acquire { .. }) => {
                    for (command, value) in call_commands.zip(call_values) {
                        match native_policy.decode_acquire(value) {
                            Some(reply) => replies.push((command.envelope, reply)),
                            None => retry_queue.push(command.with_encoding(Encoding::Script)),
                        }
                    }
                }
                (Encoding::Native, _) => {
                    let results = native::decode_releases(call_values, call.command_count);
                    for (command, result) in call_commands.zip(results) {
                        match result {
                            ReleaseResult::Complete(reply) => replies.push((command.envelope, reply)),
                            ReleaseResult::Continue(encoding) => {
                                retry_queue.push(command.with_encoding(encoding))
                            }
                        }
                    }
                }
                _ => {
                    // The reply to `ASKING` may precede it.
                    let value = call_values.last_mut().map(std::mem::take);
                    let decoded = parse_value(value).and_then(|value| {
                        Ok(ScriptCall::decode_replies(operation, call.command_count, value)?)
                    });
                    match decoded {
                        Ok(decoded) => {
                            replies.extend(
                                call_commands.zip(decoded).map(|(command, reply)| command.finish(reply)),
                            );
                        }
                        Err(error) => {
                            let mut failed = call_commands.collect();
                            if let Err(error) = redirect_call(server, &mut failed, error, retry_queue) {
                                let fail =
                                    |command: PendingCommand| command.finish(Reply::Failed(error.clone()));
                                replies.extend(failed.into_iter().map(fail));
                            }
                        }
                    }
                }
            }
        }

        if batch.pub_sub == PubSub::Unavailable {
            discard_subscriber_counts(replies);
        }

        let mut results = CheckResults {
            epoch,
            sent_at: batch.sent_at,
            ack_count: 0,
            info: ServerInfo::default(),
            error: None,
        };
        if let Err(error) =
            decode_checks(batch.checks, remaining_values.iter_mut().map(std::mem::take), &mut results)
        {
            results.error = Some(server.wrap_error(FailureKind::Indeterminate, error));
        }
        values.clear();
        let outcome = batch.checks.apply(server, &results, replies);
        server.context.deliver(replies);
        outcome
    }
}

/// Where waiters cannot subscribe, a release that reaches no subscriber does not show that nobody waits.
fn discard_subscriber_counts(replies: &mut [(Envelope, Reply)]) {
    for (envelope, reply) in replies {
        if let (Operation::Release { contention: Contention::None, .. }, Reply::Ok) =
            (envelope.command.operation, &reply)
        {
            *reply = Reply::Released(SubscriberCount::Unknown);
        }
    }
}

fn get_script(command: &PendingCommand) -> Script {
    match command.redirect.encoding {
        Encoding::Persist(_) => Script::for_persist(),
        _ => Script::for_command(&command.envelope.command),
    }
}

/// Commands with equal keys can share a call. Releases sort before the acquires that they enable.
fn get_group_key(command: &PendingCommand) -> impl Ord + use<> {
    let slot = command.envelope.key.get_slot();
    match (command.redirect.encoding, command.envelope.command.operation) {
        (Encoding::Native, Operation::Acquire { .. }) => ((LuaOperation::Acquire, 0), 0),
        (Encoding::Native, _) => ((LuaOperation::Release, 0), slot),
        _ => (get_script(command).get_sort_key(), slot),
    }
}

/// Returns how many of the first `commands` fit in one call.
fn count_call_commands(commands: &[PendingCommand], capabilities: Capabilities) -> usize {
    let Some((first, others)) = commands.split_first() else { return 0 };
    if first.redirect.is_unbatched || !capabilities.allows_batching() {
        return 1;
    }
    let group_key = get_group_key(first);
    let same_group = others
        .iter()
        .take_while(|command| !command.redirect.is_unbatched && get_group_key(command) == group_key);
    if first.redirect.encoding == Encoding::Native {
        return 1 + same_group.count();
    }
    let script = get_script(first);
    let mut cost = script.get_cost(&first.envelope.key);
    let within_cost = same_group.take_while(|command| {
        cost += script.get_cost(&command.envelope.key);
        cost <= ScriptCall::MAX_COST
    });
    1 + within_cost.count()
}

fn encode_call(writer: &mut BatchWriter, call: &[PendingCommand]) {
    let Some(first) = call.first() else { return };
    match (first.redirect.encoding, first.envelope.command.operation) {
        (Encoding::Native, Operation::Acquire { .. }) => native::encode_acquires(writer, call),
        (Encoding::Native, _) => native::encode_releases(writer, call),
        _ => {
            if first.redirect.sends_asking {
                writer.write_command(|cmd| cmd.arg("ASKING"));
            }
            let encoder = ScriptCall {
                script: get_script(first),
                client_id: &writer.context.client_id,
                is_cluster: writer.context.is_cluster() || writer.capabilities.pub_sub == PubSub::Sharded,
                sends_source: call.iter().any(|command| command.redirect.sends_script_source),
            };
            writer.write_command(|cmd| {
                *cmd = encoder
                    .encode_entries(call, |command| (&command.envelope.key, &command.envelope.command));
                cmd
            });
        }
    }
}

fn decode_checks(
    checks: SafetyChecks,
    mut values: impl Iterator<Item = Value>,
    results: &mut CheckResults,
) -> RedisResult<()> {
    if checks.wait.is_some() {
        results.ack_count = parse_value(values.next())?;
    }
    for _ in checks.get_info_sections() {
        results.info.append(&parse_value::<String>(values.next())?);
    }
    Ok(())
}

fn parse_value<T: FromRedisValue>(value: Option<Value>) -> RedisResult<T> {
    match value.unwrap_or_default() {
        Value::ServerError(error) => Err(error.into()),
        value => Ok(T::from_redis_value(value)?),
    }
}
