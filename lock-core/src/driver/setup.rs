//! Creates a driver for each backend.

use std::sync::Arc;
use std::sync::atomic::AtomicBool;

use super::Driver;
use crate::backend::memory::MemoryBackend;
use crate::backend::redis::{RedisBackend, RedisConfig, Settings};
use crate::protocol::{ClientId, CommandError, FailureKind};
use crate::runtime;
use crate::state_machine::Config;
use crate::time::Clock;

impl Driver {
    pub(crate) fn with_redis(
        redis_config: RedisConfig,
        settings: Settings,
    ) -> Result<Arc<Self>, CommandError> {
        let background = runtime::get_background_runtime().map_err(|error| {
            CommandError::new(
                FailureKind::NotExecuted,
                format!("cannot start the background thread: {error}"),
            )
        })?;
        let client_id = Arc::new(ClientId::new());
        let config = Config {
            client_id: client_id.clone(),
            command_timeout: settings.command_timeout,
            has_expiry: true,
            has_other_clients: true,
        };
        Ok(Self::new(config, Clock::System, settings.detects_deadlocks, |sink| {
            RedisBackend::new(redis_config, settings, client_id, background, sink)
        }))
    }

    pub(crate) fn with_memory(is_unavailable: Arc<AtomicBool>, detects_deadlocks: bool) -> Arc<Self> {
        let client_id = Arc::new(ClientId::new());
        let config = Config {
            client_id: client_id.clone(),
            command_timeout: Settings::default().command_timeout,
            has_expiry: false,
            has_other_clients: false,
        };
        Self::new(config, Clock::Tokio, detects_deadlocks, |sink| {
            Arc::new(MemoryBackend::new(client_id, sink, is_unavailable))
        })
    }
}
