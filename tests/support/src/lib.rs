//! Test support: real Redis servers, network fault injection and child processes.
//!
//! Everything listens on loopback and stops when it is dropped or the test process ends, however it
//! ends. `LOCK_TEST_SERVER` names the server binary; the default is `redis-server`.
//!
//! ```
//! use lock_testkit::{Deployment, Setup};
//!
//! let server = Setup::new().with_config("maxmemory 64mb").with_proxies().start_standalone();
//! let client = redis::Client::open(server.get_url()).unwrap();
//! assert!(client.get_connection().is_ok());
//! server.get_proxy().close_connections();
//! ```
//!
//! Methods that control servers block until their effect is visible, and panic after a timeout.

mod binary;
mod certificates;
mod cluster;
mod deployment;
mod endpoint;
mod partition;
mod port;
mod process;
mod proxy;
mod sentinel;
mod server;
mod setup;
mod wait;
mod worker;

pub use binary::is_redis_6_0;
pub use certificates::Certificates;
pub use cluster::{Cluster, Migration};
pub use deployment::Deployment;
pub use endpoint::Endpoint;
pub use partition::{ClientHost, Partition};
pub use proxy::{Behaviour, Fault, FaultHandle, InfoSource, Proxy, Routing, Service};
pub use sentinel::Sentinel;
pub use server::Server;
pub use setup::Setup;
pub use wait::{TEST_TIMEOUT, await_with_timeout, wait_until, wait_until_blocking};
pub use worker::Worker;
