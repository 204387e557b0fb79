//! The connections on which sentinels or cluster nodes are queried.

use std::collections::HashMap;
use std::sync::{Arc, Mutex};
use std::time::Duration;

use redis::{AsyncConnectionConfig, ConnectionInfo, FromRedisValue, Pipeline};
use tokio::time::timeout;

use crate::backend::redis::config::Address;
use crate::backend::redis::connection::{
    IDLE_THRESHOLD, RawConnection, get_max_probe_timeout, open_connection, open_without_provider,
};
use crate::backend::redis::context::BackendContext;
use crate::backend::redis::server::check_mode;
use crate::backend::redis::server_info::ServerInfo;
use crate::protocol::{CommandError, FailureKind};
use crate::runtime::lock_ignoring_poison;
use crate::time::Timestamp;

/// Beyond this many connections, only those to the nodes of the current refresh are kept.
const MAX_IDLE_CONNECTIONS: usize = 12;

#[derive(Clone, Copy)]
pub(super) enum Login {
    /// The credentials of the data nodes, which may come from a provider.
    DataNode,
    /// Exactly those in the connection's `info`.
    Explicit,
}

pub(super) struct DiscoveryPool {
    pub(super) context: Arc<BackendContext>,
    /// Each with the time of its last reply.
    connections: Mutex<HashMap<Address, (RawConnection, Timestamp)>>,
}

impl DiscoveryPool {
    pub(super) fn new(context: Arc<BackendContext>) -> Self {
        Self { context, connections: Mutex::default() }
    }

    pub(super) fn close_excess_connections(&self, needed: &[Address]) {
        let mut connections = lock_ignoring_poison(&self.connections);
        if connections.len() > MAX_IDLE_CONNECTIONS {
            connections.retain(|address, _| needed.contains(address));
        }
    }

    /// Queries a node, which must run in `mode`. The connection is kept only if it replies.
    pub(super) async fn query<T: FromRedisValue>(
        &self,
        address: &Address,
        info: &ConnectionInfo,
        login: Login,
        mode: &str,
        pipeline: &Pipeline,
    ) -> Result<T, CommandError> {
        let idle_connection = lock_ignoring_poison(&self.connections).remove(address);
        if let Some((mut connection, used_at)) = idle_connection
            && let Ok(Ok(reply)) =
                timeout(self.get_reuse_timeout(used_at), pipeline.query_async(&mut *connection)).await
        {
            lock_ignoring_poison(&self.connections).insert(address.clone(), (connection, Timestamp::now()));
            return Ok(reply);
        }

        let (config, options) = (&self.context.config, AsyncConnectionConfig::new());
        let mut connection = match login {
            Login::DataNode => open_connection(config, info, options).await?,
            Login::Explicit => open_without_provider(config, info, options).await?,
        };
        let wrap_error = |error| CommandError::from_redis(FailureKind::NotExecuted, info.addr(), error);
        match redis::cmd("INFO").arg("server").query_async::<String>(&mut *connection).await {
            Ok(text) => check_mode(info, &ServerInfo::from(text.as_str()), mode)?,
            Err(error) if error.code() == Some("NOAUTH") => return Err(wrap_error(error)),
            Err(_) => {}
        }
        let reply = pipeline.query_async(&mut *connection).await.map_err(wrap_error)?;
        lock_ignoring_poison(&self.connections).insert(address.clone(), (connection, Timestamp::now()));
        Ok(reply)
    }

    /// A connection that has been idle may have been dropped, and must leave time to open another.
    fn get_reuse_timeout(&self, used_at: Timestamp) -> Duration {
        let command_timeout = self.context.settings.command_timeout;
        let is_idle = Timestamp::now() - used_at >= IDLE_THRESHOLD;
        if is_idle { get_max_probe_timeout(command_timeout) } else { command_timeout }
    }
}
