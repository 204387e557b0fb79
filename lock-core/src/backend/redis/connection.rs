//! Opens a connection to any Redis process.

use std::ops::{Deref, DerefMut};
use std::sync::Arc;
use std::time::Duration;

use redis::aio::MultiplexedConnection;
use redis::io::tcp::TcpSettings;
use redis::io::tcp::socket2::TcpKeepalive;
use redis::{AsyncConnectionConfig, Cmd, ConnectionInfo, RedisError, RedisResult, Value};
use tokio_util::task::AbortOnDropHandle;

use super::config::{RedisConfig, Topology};
use crate::protocol::{CommandError, FailureKind};

/// Below the idle timeouts of NATs and load balancers, which start at 30 s.
const KEEPALIVE_TIME: Duration = Duration::from_secs(15);
/// After this long without a command, a connection may have been dropped with no FIN.
pub(super) const IDLE_THRESHOLD: Duration = Duration::from_secs(2);
/// What precedes the arguments in the reply to an unknown command.
const ARGUMENT_ECHO: &str = ", with args beginning with";

pub(super) trait SendCommand {
    /// Returns an error reply as a value.
    fn send_command(&mut self, command: &Cmd) -> impl Future<Output = RedisResult<Value>> + Send;
}

/// The socket closes with the last clone, even if replies are outstanding.
#[derive(Clone)]
pub(super) struct RawConnection {
    multiplexed: MultiplexedConnection,
    /// Those that re-authenticate it and, unless the `redis` crate owns that one, do its I/O.
    tasks: Vec<Arc<AbortOnDropHandle<()>>>,
}

impl RawConnection {
    pub(super) fn new(multiplexed: MultiplexedConnection) -> Self {
        Self { multiplexed, tasks: Vec::new() }
    }

    /// Runs `task` until the last clone is dropped.
    pub(super) fn with_task(mut self, task: impl Future<Output = ()> + Send + 'static) -> Self {
        self.tasks.push(Arc::new(AbortOnDropHandle::new(tokio::spawn(task))));
        self
    }
}

impl SendCommand for RawConnection {
    async fn send_command(&mut self, command: &Cmd) -> RedisResult<Value> {
        self.multiplexed.send_packed_command(command).await
    }
}

impl Deref for RawConnection {
    type Target = MultiplexedConnection;

    fn deref(&self) -> &MultiplexedConnection {
        &self.multiplexed
    }
}

impl DerefMut for RawConnection {
    fn deref_mut(&mut self) -> &mut MultiplexedConnection {
        &mut self.multiplexed
    }
}

/// Authenticates as the data nodes require: with the provider's credentials, or else with those in `info`.
pub(super) async fn open_connection(
    config: &RedisConfig,
    info: &ConnectionInfo,
    options: AsyncConnectionConfig,
) -> Result<RawConnection, CommandError> {
    let Some(source) = &config.credentials else { return open_without_provider(config, info, options).await };
    let credentials = source.get_credentials().await?;
    let connection = open_without_provider(config, &credentials.apply_to(info), options).await?;
    let task = source.clone().keep_authenticated(connection.multiplexed.clone(), info.clone(), credentials);
    Ok(connection.with_task(task))
}

/// The connection has no timeouts of its own, since the `redis` crate's would cut `wait` short.
pub(super) async fn open_without_provider(
    config: &RedisConfig,
    info: &ConnectionInfo,
    options: AsyncConnectionConfig,
) -> Result<RawConnection, CommandError> {
    let options = options.set_connection_timeout(None).set_response_timeout(None);
    let connection = match config {
        #[cfg(feature = "tls")]
        RedisConfig { tls: Some(tls), .. } => tls.connect(info, options).await,
        _ => connect_with_redis_crate(info, &options).await,
    };
    connection.map_err(|error| convert_open_error(config, info, error))
}

/// Classifies the failure to open a connection, and removes any arguments of `AUTH` or `HELLO` from it.
pub(super) fn convert_open_error(
    config: &RedisConfig,
    info: &ConnectionInfo,
    error: RedisError,
) -> CommandError {
    let error = CommandError::from_redis(FailureKind::NotExecuted, info.addr(), error);
    let message = error.cause.to_string();
    if let Some((message, _)) = message.split_once(ARGUMENT_ECHO) {
        return CommandError::new(error.kind, message);
    }
    let is_database_refused = message.contains("SELECT is not allowed") || message.contains("DB index");
    if config.topology == Topology::Cluster && is_database_refused {
        let (server, database) = (info.addr(), info.redis_settings().db());
        let message = format!(
            "the cluster node {server} has no database {database}; remove the number from the URL, or use \
             Valkey 9 with `cluster-databases` above {database}"
        );
        return CommandError::new(FailureKind::Misconfigured, message);
    }
    error
}

/// Returns the keepalive of a `redis` client that has one, or else the default.
pub(super) fn get_keepalive(settings: &TcpSettings) -> TcpKeepalive {
    let make_default = || {
        let keepalive = TcpKeepalive::new().with_time(KEEPALIVE_TIME);
        #[cfg(any(target_os = "linux", target_os = "android", target_vendor = "apple", windows))]
        let keepalive = keepalive.with_interval(KEEPALIVE_TIME);
        keepalive
    };
    settings.keepalive().cloned().unwrap_or_else(make_default)
}

/// Returns how long an idle connection may take to reply, so that a call has time left for a new one.
pub(super) fn get_max_probe_timeout(command_timeout: Duration) -> Duration {
    command_timeout / 4
}

async fn connect_with_redis_crate(
    info: &ConnectionInfo,
    options: &AsyncConnectionConfig,
) -> RedisResult<RawConnection> {
    #[cfg(feature = "tls")]
    super::tls::require_default_provider(info);
    let tcp_settings =
        info.tcp_settings().clone().set_nodelay(true).set_keepalive(get_keepalive(info.tcp_settings()));
    let client = redis::Client::open(info.clone().set_tcp_settings(tcp_settings))?;
    let multiplexed = client.get_multiplexed_async_connection_with_config(options).await?;
    Ok(RawConnection::new(multiplexed))
}

/// Awaits an exchange with the server at `info` that writes no lock.
pub(super) async fn with_timeout<T>(
    timeout: Duration,
    info: &ConnectionInfo,
    exchange: impl Future<Output = Result<T, CommandError>>,
) -> Result<T, CommandError> {
    tokio::time::timeout(timeout, exchange).await.unwrap_or_else(|_| {
        let message = format!("no reply from {} within {timeout:?}", info.addr());
        Err(CommandError::new(FailureKind::NotExecuted, message))
    })
}

#[cfg(test)]
mod tests {
    use redis::IntoConnectionInfo;

    use super::*;

    #[test]
    fn the_arguments_that_a_server_repeats_are_removed_from_the_error() {
        let config = RedisConfig::standalone("redis://host".into_connection_info().unwrap());
        let reply = b"-ERR unknown command 'AUTH', with args beginning with: 'hunter2'\r\n";
        let error = redis::parse_redis_value(reply).and_then(Value::extract_error).unwrap_err();
        let cause = convert_open_error(&config, &config.info, error).cause;
        assert!(cause.to_string().ends_with("unknown command 'AUTH'"), "{cause}");
        assert!(std::error::Error::source(&cause).is_none());
    }
}
