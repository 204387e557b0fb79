//! Connections on which Redis reports changes to the keys that they have read.

use std::convert::Infallible;
use std::sync::Arc;

use redis::{AsyncConnectionConfig, ProtocolVersion, PushInfo, PushKind, Value, from_redis_value};
use tokio::sync::Notify;

use super::capabilities::Capabilities;
use super::errors::is_temporary_refusal;
use super::server::{Connection, Server};
use crate::protocol::{CommandError, FailureKind, Invalidation};

/// Whether a connection's own writes are reported.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum OwnWrites {
    Reported,
    /// Such a write ends the key's tracking silently, so every script must read its keys last.
    Ignored,
}

/// Opens a connection that forwards invalidations, and notifies `disconnected` when the server closes it.
///
/// Without RESP3 or the right to `CLIENT TRACKING`, a deleted lock is noticed at its next renewal.
pub(super) async fn connect_with_tracking(
    server: &Server,
    own_writes: OwnWrites,
    disconnected: &Arc<Notify>,
) -> Result<Connection, CommandError> {
    if let Ok(connection) = connect_with_resp3(server, own_writes, disconnected).await {
        return Ok(connection);
    }
    // Proxies refuse HELLO in many ways. Only a second failure, after RESP2 has worked, shows such a refusal.
    let fallback = server.connect().await?;
    if let Ok(connection) = connect_with_resp3(server, own_writes, disconnected).await {
        return Ok(connection);
    }
    // At `maxclients`, `fallback` may have taken the last connection, and then RESP2 fails too.
    if server.connect().await.is_ok() {
        server.update_capabilities(|state| {
            state.capabilities.has_resp3 = false;
            state.capabilities.has_tracking = false;
        });
    }
    Ok(fallback)
}

/// Returns all of the server's capabilities, including those that only a tracking connection shows.
pub(super) async fn query_capabilities(server: &Server) -> Result<Capabilities, CommandError> {
    connect_with_tracking(server, OwnWrites::Ignored, &Arc::default()).await?;
    Ok(server.get_capabilities())
}

async fn connect_with_resp3(
    server: &Server,
    own_writes: OwnWrites,
    disconnected: &Arc<Notify>,
) -> Result<Connection, CommandError> {
    let (context, disconnected) = (server.context.clone(), disconnected.clone());
    let handle_push = move |push: PushInfo| {
        match push.kind {
            PushKind::Disconnection => {
                disconnected.notify_one();
                context.invalidate(Invalidation::All);
            }
            PushKind::Invalidate => {
                for invalidation in parse_invalidations(push.data) {
                    context.invalidate(invalidation);
                }
            }
            _ => {}
        }
        Ok::<_, Infallible>(())
    };
    let resp3 = server.info.redis_settings().clone().set_protocol(ProtocolVersion::RESP3);
    let info = server.info.clone().set_redis_settings(resp3);
    let mut connection =
        server.connect_with(&info, AsyncConnectionConfig::new().set_push_sender(handle_push)).await?;

    let mut command = redis::cmd("CLIENT");
    command.arg("TRACKING").arg("ON").arg((own_writes == OwnWrites::Ignored).then_some("NOLOOP"));
    match server.send_command(&mut connection, &command).await? {
        Value::ServerError(error) if is_temporary_refusal(&error) => {
            Err(server.wrap_error(FailureKind::NotExecuted, error.into()))
        }
        reply => {
            server.update_capabilities(|state| {
                state.capabilities.has_resp3 = true;
                state.capabilities.has_tracking = !matches!(reply, Value::ServerError(_));
            });
            Ok(connection)
        }
    }
}

fn parse_invalidations(data: Vec<Value>) -> Vec<Invalidation> {
    // A flush has no list of keys.
    let Some(Value::Array(keys)) = data.into_iter().next() else { return vec![Invalidation::All] };
    let mut invalidations = Vec::new();
    for key in keys.into_iter().filter_map(|key| from_redis_value::<String>(key).ok()) {
        // The permits of semaphore `name` are in `{name}:timeout`, or `name:timeout` if it has a hash tag.
        if let Some(tagged_name) = key.strip_suffix(":timeout") {
            let name = tagged_name.strip_prefix('{').and_then(|rest| rest.strip_suffix('}'));
            let names = name.into_iter().chain([tagged_name]);
            invalidations.extend(names.map(|name| Invalidation::Key(name.into())));
        }
        invalidations.push(Invalidation::Key(key));
    }
    invalidations
}
