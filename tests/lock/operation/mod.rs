//! Client configuration, the memory backend and observability.

mod blocked_subscriber;
mod default_client;
mod listing;
mod memory;
mod native_commands;
mod options;
mod overload;
mod status;
mod suspend;
mod telemetry;
mod waiters;
