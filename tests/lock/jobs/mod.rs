//! `once`, elections and rate limits under faults and across processes. `contract` has their other tests.

mod election;
mod once;
mod rate_limit;

use crate::harness::*;
