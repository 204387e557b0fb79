//! The core API against real servers. `LOCK_TEST_SERVER` names the server binary.

mod callers;
mod concurrency;
mod contract;
mod deadlocks;
mod deployment;
mod fairness;
mod harness;
mod hosted;
mod jobs;
mod kinds;
mod operation;
mod processes;
mod schedules;
mod server_faults;
mod stored_format;
