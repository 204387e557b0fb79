//! Handles an error reply to a whole script call: sends the call again if it did not run and can.

use redis::RedisError;

use super::capabilities::Keyspace;
use super::config::UNKNOWN_ENDPOINT;
use super::errors::is_cross_slot_refusal;
use super::server::Server;
use super::{native, url};
use crate::protocol::{CommandError, Envelope, ExecutorId, FailureKind, IoRuntime, Reply, SubscriberCount};
use crate::shared_runtime::PendingIo;

const MAX_REDIRECTS: u8 = 8;

/// A command on its way to a server.
pub(super) struct PendingCommand {
    pub(super) envelope: Envelope,
    /// The runtime that does its I/O, or `None` for the background runtime.
    pub(super) executor: Option<ExecutorId>,
    pub(super) redirect: RedirectState,
    _pending_io: Option<PendingIo>,
}

impl PendingCommand {
    /// `current_executor` is the sending thread's.
    pub(super) fn new(envelope: Envelope, current_executor: Option<ExecutorId>) -> Self {
        let executor = current_executor.filter(|_| envelope.io_runtime == IoRuntime::Caller);
        let _pending_io = executor.and_then(|_| PendingIo::register());
        Self { envelope, executor, redirect: RedirectState::default(), _pending_io }
    }

    pub(super) fn with_encoding(mut self, encoding: Encoding) -> Self {
        self.redirect.encoding = encoding;
        self
    }

    /// Pairs the command with `reply`, unless it has executed already and so has a reply of its own.
    pub(super) fn finish(self, reply: Reply) -> (Envelope, Reply) {
        match self.redirect.encoding {
            Encoding::Persist(subscriber_count) => {
                (self.envelope, native::make_release_reply(subscriber_count))
            }
            _ => (self.envelope, reply),
        }
    }
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(super) enum Encoding {
    /// Not chosen yet.
    #[default]
    Any,
    Native,
    Script,
    /// A native release has executed. The script only protects the other fields of its hash.
    Persist(SubscriberCount),
}

/// How to send a command again that a server did not run.
#[derive(Clone, Copy, Debug, Default)]
pub(super) struct RedirectState {
    pub(super) encoding: Encoding,
    redirect_count: u8,
    /// In a script call of its own, because the refusal may concern another command of the call.
    pub(super) is_unbatched: bool,
    pub(super) sends_asking: bool,
    pub(super) sends_script_source: bool,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum ErrorClass {
    NoScript,
    Moved,
    Ask,
    /// The call's keys have several slots.
    CrossSlot,
    /// May concern only one of the call's keys.
    KeySpecific,
    /// The server does not serve these keys at present.
    StaleRoute,
    /// May have been raised after the script began.
    Indeterminate,
    Refused,
}

fn classify_error(error: &RedisError) -> ErrorClass {
    match error.code() {
        _ if is_cross_slot_refusal(error) => ErrorClass::CrossSlot,
        Some("NOSCRIPT") => ErrorClass::NoScript,
        Some("MOVED") => ErrorClass::Moved,
        Some("ASK") => ErrorClass::Ask,
        Some("TRYAGAIN" | "NOPERM") => ErrorClass::KeySpecific,
        Some("READONLY" | "CLUSTERDOWN" | "MASTERDOWN") => ErrorClass::StaleRoute,
        None | Some("ERR") => ErrorClass::Indeterminate,
        Some(_) => ErrorClass::Refused,
    }
}

/// Moves the call's `commands` to `retry_queue` or to another node, or returns the error that they fail with.
pub(super) fn redirect_call(
    server: &Server,
    commands: &mut Vec<PendingCommand>,
    error: RedisError,
    retry_queue: &mut Vec<PendingCommand>,
) -> Result<(), CommandError> {
    let class = classify_error(&error);
    if matches!(class, ErrorClass::Moved | ErrorClass::StaleRoute) {
        server.context.request_topology_refresh();
        server.monitor_wakeup.notify_one();
    }
    if commands.iter().any(|command| command.redirect.redirect_count >= MAX_REDIRECTS) {
        return Err(make_call_error(server, class, error));
    }

    let is_batched = commands.len() > 1;
    if class == ErrorClass::CrossSlot && !server.context.is_cluster() {
        // The database has been sharded since it was probed.
        server.update_capabilities(|state| state.capabilities.keyspace = Keyspace::Sharded);
    }
    let mut update_redirects = |update: &dyn Fn(&mut RedirectState)| {
        for command in commands.iter_mut() {
            command.redirect.redirect_count += 1;
            update(&mut command.redirect);
        }
    };
    match class {
        ErrorClass::NoScript => update_redirects(&|redirect| redirect.sends_script_source = true),
        ErrorClass::Ask | ErrorClass::CrossSlot | ErrorClass::KeySpecific if is_batched => {
            update_redirects(&|redirect| redirect.is_unbatched = true);
        }
        ErrorClass::Moved | ErrorClass::Ask => {
            let node =
                get_redirect_address(server, &error).and_then(|address| server.context.get_node(address));
            let Some(node) = node else { return Err(make_call_error(server, class, error)) };
            update_redirects(&|redirect| {
                redirect.sends_asking = class == ErrorClass::Ask;
                redirect.is_unbatched = redirect.sends_asking;
            });
            for command in commands.drain(..) {
                node.submit(command);
            }
        }
        _ => return Err(make_call_error(server, class, error)),
    }
    retry_queue.append(commands);
    Ok(())
}

fn get_redirect_address(server: &Server, error: &RedisError) -> Option<super::config::Address> {
    let (host, port) = error.redirect_node().filter(|_| server.context.is_cluster())?.0.rsplit_once(':')?;
    if host == UNKNOWN_ENDPOINT {
        return None;
    }
    let host = if host.is_empty() { url::get_address(&server.info)?.0 } else { host.to_owned() };
    Some((host, port.parse().ok()?))
}

fn make_call_error(server: &Server, class: ErrorClass, error: RedisError) -> CommandError {
    match class {
        ErrorClass::Moved | ErrorClass::Ask if !server.context.is_cluster() => {
            let problem = format!("is a cluster node; write {}", url::get_url_example("cluster"));
            server.make_error(FailureKind::Misconfigured, problem)
        }
        _ if error.redirect_node().is_some_and(|(address, _)| address.starts_with(UNKNOWN_ENDPOINT)) => {
            let problem =
                "redirects to a node whose endpoint is \"?\"; set `cluster-announce-hostname` on every node";
            server.make_error(FailureKind::NotExecuted, problem)
        }
        ErrorClass::CrossSlot => {
            let problem = format!(
                "puts this lock's keys in several slots ({error}); use a name without braces, or with a \
                 hash tag such as `{{id}}`"
            );
            server.make_error(FailureKind::Misconfigured, problem)
        }
        ErrorClass::Indeterminate => server.wrap_error(FailureKind::Indeterminate, error),
        _ => server.wrap_error(FailureKind::NotExecuted, error),
    }
}
