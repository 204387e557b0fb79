//! Runs a function under a Redis lock named after its arguments, in the format of Java's Redisson.
//!
//! ```
//! use lock_core::{LockError, redission_lock};
//!
//! #[redission_lock(param = 1, wait = 5, lease = 10)]
//! async fn withdraw(account: &str, amount: u64) -> Result<u64, LockError> {
//!     // One caller for each account runs here, on any machine.
//!     Ok(amount)
//! }
//!
//! # #[tokio::main(flavor = "current_thread")]
//! # async fn main() -> Result<(), LockError> {
//! lock_core::init("memory://").await?; // in production: "redis://host:6379"
//! withdraw("alice", 30).await?;
//! # Ok(())
//! # }
//! ```
//!
//! - [`macro@redission_lock`] is the attribute's manual.
//! - [`Request`] has the same options as methods, and gives a [`Guard`] or runs a future.
//! - [`Client`] connects, and [`current`] returns a body's hold.
//! - [`Election`] chooses one leader among processes.
//! - [`spawn`] and [`spawn_blocking`] start tasks that keep the lock.
//! - A plain `fn` can be locked too, with no runtime. [`init_blocking`] and the `_blocking` methods go with it.
//!
//! | Cargo feature | Adds |
//! |---|---|
//! | `sentinel` | `redis+sentinel://` URLs |
//! | `cluster` | `redis+cluster://` URLs |
//! | `tls` | `rediss://` URLs, with rustls |
//! | `metrics` | histograms, counters and gauges through the `metrics` crate |
#![warn(missing_docs)]

// The public API.
mod call;
mod client;
mod error;

// The implementation. docs/architecture.md describes its layers.
mod backend;
mod deadlock;
mod driver;
mod protocol;
#[cfg(test)]
mod simulation;
mod state_machine;

mod blocking;
mod runtime;
mod shared_runtime;
mod telemetry;
mod time;

#[doc(hidden)]
#[path = "macro_support/mod.rs"]
pub mod __private;

pub use backend::redis::{Capabilities, Credentials, InfoScope, Keyspace, PubSub, ReplicaAck};
pub use backend::report::{DeploymentReport, Finding, Severity, Topic};
pub use call::{Guard, Hold, OnLost, current};
pub use client::{
    Client, ClientBuilder, Election, Holder, HolderState, Leader, LeaderWatch, OnBusy, Request, Status,
    StatusKind, Waiter, default_client, init, init_blocking, lock, lock_all, spawn, spawn_blocking,
};
pub use deadlock::{Deadlock, DeadlockWait};
pub use driver::ReleaseMode;
pub use error::{Cause, LockError, LossReason};
pub use lock_macros::redission_lock;
pub use redis;
pub use state_machine::Activity;
#[doc(hidden)]
pub use time::simulate_suspend as __simulate_suspend;
