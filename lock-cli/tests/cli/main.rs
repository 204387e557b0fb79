//! The `redission-lock` binary, with real processes and servers.

mod harness;
mod input;
mod inspection;
mod run;
mod terminal;
mod termination;
mod topologies;
