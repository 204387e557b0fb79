//! Finds out what the ACL denies, by sending each command: `ACL DRYRUN` needs Redis 7 and an administrator.
//!
//! A server checks the ACL before the key's slot and the arguments, so any error but `NOPERM` shows a right.

use redis::{Cmd, ServerError, Value};

use crate::backend::redis::errors::is_command_denial;
use crate::backend::redis::marker::make_marker_key;
use crate::backend::redis::server::{Connection, Server};
use crate::backend::report::{Finding, Topic};
use crate::protocol::{CommandError, Key, LockKind, PERMITS_SUFFIX, QueueKey};

/// Commands that have one consequence if any is denied.
struct CommandGroup {
    /// `KEY` and `CHANNEL` stand for the probe's. A `|` precedes a subcommand, as in an ACL rule.
    probes: &'static [&'static str],
    consequence: &'static str,
    is_required: bool,
}

const LOCKS_FAIL: &str = "some or all kinds of lock fail";
const WAITERS_POLL: &str = "waiters poll instead of being woken";

#[rustfmt::skip]
const COMMAND_GROUPS: &[CommandGroup] = &[
    // Only `incr` and the pushes can create the key, and the last two commands remove it.
    CommandGroup {
        probes: &[
            "eval return 0", "evalsha 0 0", "ping", "wait 0 1", "time", "exists KEY", "type KEY",
            "copy KEY KEY", "pttl KEY", "pexpireat KEY 0", "persist KEY", "get KEY", "set KEY 0 px 0",
            "hset KEY 0 0 0", "hget KEY 0", "hdel KEY 0", "hexists KEY 0", "hkeys KEY", "hgetall KEY",
            "hrandfield KEY", "lindex KEY 0", "lrem KEY 0 0", "zadd KEY nan 0", "zrem KEY 0", "zcard KEY",
            "zscore KEY 0", "zrange KEY 0 0", "zrevrange KEY 0 0", "zrangebyscore KEY 0 0",
            "zremrangebyscore KEY 0 0", "incr KEY", "lpush KEY 0", "rpush KEY 0", "pexpire KEY 0", "del KEY",
        ],
        consequence: LOCKS_FAIL,
        is_required: true,
    },
    CommandGroup {
        probes: &["info server"],
        consequence: "the client sees no replicas, restarts or eviction, which can give a lock two holders",
        is_required: true,
    },
    CommandGroup {
        probes: &["client|tracking off"],
        consequence: "a deleted lock stops its body only at the next renewal",
        is_required: false,
    },
    CommandGroup { probes: &["scan 0 count 1"], consequence: "locks cannot be listed", is_required: false },
    CommandGroup {
        probes: &["publish CHANNEL 0", "pubsub numsub", "subscribe CHANNEL", "unsubscribe CHANNEL"],
        consequence: WAITERS_POLL,
        is_required: false,
    },
];

const CLUSTER_COMMAND_GROUPS: &[CommandGroup] = &[
    CommandGroup { probes: &["asking"], consequence: "locks fail while their slot moves", is_required: true },
    CommandGroup {
        probes: &["spublish CHANNEL 0", "ssubscribe CHANNEL", "sunsubscribe CHANNEL"],
        consequence: WAITERS_POLL,
        is_required: false,
    },
];

struct Prober<'a> {
    server: &'a Server,
    connection: Connection,
    key: &'a Key,
    channel: String,
}

pub(super) async fn check_rights(
    server: &Server,
    connection: Connection,
    probe_key: &Key,
) -> Result<Vec<Finding>, CommandError> {
    let channel = LockKind::Plain.format_channel(probe_key);
    let mut prober = Prober { server, connection, key: probe_key, channel };
    let mut findings = prober.check_keys_and_channels().await?;
    let cluster_groups = if server.context.is_cluster() { CLUSTER_COMMAND_GROUPS } else { &[] };
    for group in COMMAND_GROUPS.iter().chain(cluster_groups) {
        findings.extend(prober.check_commands(group).await?);
    }
    if findings.is_empty() {
        findings.push(Topic::Rights.report_ok("the user has every right that locks need"));
    }
    Ok(findings)
}

impl Prober<'_> {
    async fn check_commands(&mut self, group: &CommandGroup) -> Result<Option<Finding>, CommandError> {
        let mut missing_rules = Vec::new();
        for probe in group.probes {
            if self.find_denial(&self.encode_probe(probe)).await?.as_ref().is_some_and(is_command_denial) {
                missing_rules.extend(probe.split(' ').next().map(|command| format!("+{command}")));
            }
        }
        if missing_rules.is_empty() {
            return Ok(None);
        }
        let rules = missing_rules.join(" ");
        let message = format!("the ACL lacks {rules}, so {}", group.consequence);
        let report = if group.is_required { Topic::report_error } else { Topic::report_warning };
        Ok(Some(report(Topic::Rights, message, format_remedy(&rules))))
    }

    async fn check_keys_and_channels(&mut self) -> Result<Vec<Finding>, CommandError> {
        let lock_keys = [
            self.key.get_redis_key().to_owned(),
            self.key.make_auxiliary_key("", PERMITS_SUFFIX),
            self.key.make_auxiliary_key("redisson_lock_token:", ""),
            QueueKey::Clients.format_key(LockKind::Plain, self.key),
        ];
        let mut findings = Vec::new();
        for key in lock_keys {
            if self.is_key_denied(&key).await? {
                findings.push(Topic::Rights.report_error(
                    format!("the ACL denies keys such as {key:?}, so {LOCKS_FAIL}"),
                    "add a `~` pattern for such keys to the user's ACL, or check the name prefix in use",
                ));
            }
        }
        let first_slot = self.server.update_state(|state| state.get_first_slot());
        let marker_key = make_marker_key(first_slot.filter(|_| self.server.context.is_cluster())).await;
        if self.is_key_denied(&marker_key).await? {
            findings.push(Topic::Rights.report_warning(
                "the ACL denies the recovery key, so a process that starts after a fault has no recovery period",
                format_remedy("~redission_recovery:*"),
            ));
        }
        if self.is_argument_denied(&self.encode_probe("publish CHANNEL 0")).await? {
            let message = format!("the ACL denies the locks' channels, so {WAITERS_POLL}");
            findings.push(Topic::Rights.report_warning(message, format_remedy("&redisson_*")));
        }
        Ok(findings)
    }

    async fn is_key_denied(&mut self, key: &str) -> Result<bool, CommandError> {
        self.is_argument_denied(redis::cmd("EVAL").arg("return").arg(1).arg(key)).await
    }

    async fn is_argument_denied(&mut self, command: &Cmd) -> Result<bool, CommandError> {
        Ok(self.find_denial(command).await?.is_some_and(|denial| !is_command_denial(&denial)))
    }

    async fn find_denial(&mut self, command: &Cmd) -> Result<Option<ServerError>, CommandError> {
        Ok(match self.server.send_command(&mut self.connection, command).await? {
            Value::ServerError(error) if error.code() == "NOPERM" => Some(error),
            _ => None,
        })
    }

    fn encode_probe(&self, probe: &str) -> Cmd {
        let mut command = Cmd::new();
        for word in probe.split([' ', '|']) {
            command.arg(match word {
                "KEY" => self.key.get_redis_key(),
                "CHANNEL" => &self.channel,
                word => word,
            });
        }
        command
    }
}

fn format_remedy(rules: &str) -> String {
    format!("add `{rules}` to the user's ACL")
}
