//! Applies the primary's rules to a batch: which acquires may be sent, and which replies count.

use std::time::Duration;

use super::capabilities::Capabilities;
use super::primary::{LoggedRelease, Primary, Refusal, ReplicaWait};
use super::redirect::PendingCommand;
use super::server::Server;
use super::server_info::{ReplicationInfo, ServerInfo};
use super::server_state::{Epoch, StaleConnection};
use crate::protocol::{CommandError, ElectionOperation, Envelope, FailureKind, Operation, Reply};
use crate::time::Timestamp;

/// The commands that follow a batch's script calls in its pipeline.
#[derive(Clone, Copy, Debug, Default)]
pub(super) struct SafetyChecks {
    pub(super) wait: Option<ReplicaWait>,
    reads_replication: bool,
    reads_stats: bool,
}

/// The replies to those commands.
pub(super) struct CheckResults {
    pub(super) epoch: Epoch,
    pub(super) sent_at: Timestamp,
    pub(super) ack_count: usize,
    pub(super) info: ServerInfo,
    /// Set if the server refused one of the commands.
    pub(super) error: Option<CommandError>,
}

impl SafetyChecks {
    /// Chooses the checks for `commands`, and fails the acquires among them that could not count.
    /// Also returns the capabilities, which are behind the same mutex.
    pub(super) fn plan(
        server: &Server,
        epoch: Epoch,
        now: Timestamp,
        commands: &mut Vec<PendingCommand>,
    ) -> Result<(Self, Capabilities), StaleConnection> {
        let mut errors = RefusalErrors::new(server, FailureKind::NotExecuted);
        let mut refusals = Vec::new();
        let (plan, refused) = server.update_state(|state| {
            let primary = state.get_primary(epoch)?;
            let refused: Vec<_> = commands
                .extract_if(.., |command| match check_grant(primary, now, &command.envelope) {
                    Ok(()) => false,
                    Err(refusal) => {
                        refusals.push(refusal);
                        true
                    }
                })
                .collect();
            Ok(((Self::choose(primary, commands), state.capabilities), refused))
        })?;
        let replies = refused.into_iter().zip(refusals);
        server.context.deliver(
            &mut replies
                .map(|(command, refusal)| (command.envelope, Reply::Failed(errors.get(refusal))))
                .collect(),
        );
        Ok(plan)
    }

    fn choose(primary: &Primary, commands: &[PendingCommand]) -> Self {
        let operations = || commands.iter().map(|command| command.envelope.command.operation);
        let has_acquire = operations().any(|operation| matches!(operation, Operation::Acquire { .. }));
        let has_renewal = operations().any(|operation| matches!(operation, Operation::Renew { .. }));
        if !operations().any(|operation| get_relied_ttl(operation).is_some()) {
            return Self::default();
        }
        Self {
            wait: primary.get_replica_wait(has_renewal),
            reads_replication: primary.tracks_offsets(),
            reads_stats: has_acquire && primary.tracks_eviction(),
        }
    }

    /// Redis 6 takes one section for each `INFO`.
    pub(super) fn get_info_sections(self) -> impl Iterator<Item = &'static str> {
        self.reads_replication.then_some("replication").into_iter().chain(self.reads_stats.then_some("stats"))
    }

    /// Turns the `replies` that do not count into errors. Fails if the connection is stale.
    pub(super) fn apply(
        self,
        server: &Server,
        results: &CheckResults,
        replies: &mut [(Envelope, Reply)],
    ) -> Result<(), CommandError> {
        let now = Timestamp::now();
        let longest_ttl = replies.iter().filter_map(get_granted_ttl).max();
        let mut errors = RefusalErrors::new(server, FailureKind::Indeterminate);
        let outcome = server.update_state(|state| {
            let mut replication = None;
            if self.get_info_sections().next().is_some() {
                replication = state.observe_info(results.epoch, (results.sent_at, now), &results.info)?;
            }
            let was_idle = !state.may_have_holds(now);
            if let Some(ttl) = longest_ttl {
                state.record_hold(now + ttl);
            }
            let primary = state.get_primary(results.epoch)?;
            self.record_wait(primary, now, results, replication.as_ref());
            if primary.is_replicated() {
                for release in replies.iter().filter_map(get_completed_release) {
                    primary.log_release(now, release);
                }
            }
            if longest_ttl.is_none() {
                return Ok(false);
            }

            let commit = primary.commit_writes(now, results.ack_count, replication.as_ref());
            for entry in replies.iter_mut().filter(|entry| get_granted_ttl(entry).is_some()) {
                if let Some(error) = &results.error {
                    entry.1 = Reply::Failed(error.clone());
                } else if let Err(refusal) = commit.clone().and_then(|()| check_grant(primary, now, &entry.0))
                {
                    entry.1 = Reply::Failed(errors.get(refusal));
                }
            }
            Ok(was_idle)
        });
        match outcome {
            Ok(has_become_active) => {
                if has_become_active {
                    server.monitor_wakeup.notify_one();
                    server.prober_wakeup.notify_one();
                }
                Ok(())
            }
            Err(stale) => Err(discard_stale_replies(server, stale, replies)),
        }
    }

    fn record_wait(
        self,
        primary: &mut Primary,
        now: Timestamp,
        results: &CheckResults,
        replication: Option<&ReplicationInfo>,
    ) {
        if let (Some(wait), Some(replication), None) = (self.wait, replication, &results.error)
            && results.ack_count < wait.replica_count
        {
            primary.record_wait_timeout(now, results.ack_count, replication.offset);
        }
    }
}

/// A former primary's replies say nothing about a lock. Its releases stand, and are repeated on its successor.
fn discard_stale_replies(
    server: &Server,
    stale: StaleConnection,
    replies: &mut [(Envelope, Reply)],
) -> CommandError {
    let error = server.make_error(FailureKind::Indeterminate, stale);
    server.context.repeat_releases(replies.iter().filter_map(get_completed_release).collect());
    for (envelope, reply) in replies {
        if !matches!(envelope.command.operation, Operation::Release { .. }) {
            *reply = Reply::Failed(error.clone());
        }
    }
    error
}

fn check_grant(primary: &Primary, now: Timestamp, envelope: &Envelope) -> Result<(), Refusal> {
    match envelope.command.operation {
        Operation::Acquire { lease, .. } => primary.check_grant(now, lease),
        _ => Ok(()),
    }
}

/// Returns for how long a holder will rely on the operation's write, if one will.
fn get_relied_ttl(operation: Operation) -> Option<Duration> {
    match operation {
        Operation::Acquire { ttl, .. } | Operation::Renew { ttl, .. } | Operation::Downgrade { ttl } => {
            Some(ttl)
        }
        // These must be replicated like a grant, but leave no hold to watch.
        Operation::Complete { .. } | Operation::Election(ElectionOperation::Announce { .. }) => {
            Some(Duration::ZERO)
        }
        _ => None,
    }
}

fn get_granted_ttl((envelope, reply): &(Envelope, Reply)) -> Option<Duration> {
    let has_written = matches!(reply, Reply::Ok | Reply::Fenced(_) | Reply::Released(_));
    get_relied_ttl(envelope.command.operation).filter(|_| has_written)
}

fn get_completed_release((envelope, reply): &(Envelope, Reply)) -> Option<LoggedRelease> {
    let is_release = matches!(envelope.command.operation, Operation::Release { .. });
    (is_release && matches!(reply, Reply::Ok | Reply::Released(_)))
        .then(|| LoggedRelease { key: envelope.key.clone(), command: envelope.command.clone() })
}

/// Formats each refusal of a batch once, and wakes the task that can end it.
struct RefusalErrors<'a> {
    server: &'a Server,
    kind: FailureKind,
    last: Option<(Refusal, CommandError)>,
}

impl<'a> RefusalErrors<'a> {
    fn new(server: &'a Server, kind: FailureKind) -> Self {
        Self { server, kind, last: None }
    }

    fn get(&mut self, refusal: Refusal) -> CommandError {
        if let Some((_, error)) = self.last.as_ref().filter(|(last, _)| *last == refusal) {
            return error.clone();
        }
        match refusal {
            Refusal::TooFewAcks { .. } | Refusal::Unconfirmed { .. } => {
                self.server.prober_wakeup.notify_one()
            }
            Refusal::NewPrimary | Refusal::Eviction { .. } => self.server.monitor_wakeup.notify_one(),
            Refusal::NotServing { .. } | Refusal::RecoveryPeriod { .. } => {}
        }
        // Without the monitor, the start delay cannot end.
        let error = match (&refusal, self.server.get_monitor_connection()) {
            (Refusal::NewPrimary, Err(error)) => CommandError { kind: self.kind, cause: error.cause },
            _ => self.server.make_error(self.kind, &refusal),
        };
        self.last.insert((refusal, error)).1.clone()
    }
}
