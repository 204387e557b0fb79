//! One version holds a lock, and the other requests it.

use std::time::Duration;

use futures_util::future::join_all;

use crate::process::{Process, Version, make_unique_name};
use crate::worker::{Kind, Operation, TIMEOUT};

/// Long enough for today's waiters and holders to write their records, which must not disturb 0.1.0.
const LONG_WAIT: Duration = Duration::from_millis(1500);

pub async fn holder_excludes_the_other_version(url: &str, kind_pairs: &[(Kind, Kind)]) {
    for holder_version in Version::ALL {
        join_all(kind_pairs.iter().map(|&kinds| check_exclusion(url, holder_version, kinds))).await;
    }
}

async fn check_exclusion(url: &str, holder_version: Version, kinds: (Kind, Kind)) {
    let name = make_unique_name();
    let start_process = |version: Version| Process::start(version, url, &name, version.select_kind(kinds));
    let holder_count = if let Kind::Permits(permit_count) = kinds.0 { permit_count } else { 1 };
    let mut holders = join_all((0..holder_count).map(|_| start_process(holder_version))).await;
    let mut waiter = start_process(holder_version.get_other()).await;

    for holder in &mut holders {
        holder.run_operation(Operation::Acquire { wait: TIMEOUT }, "acquired").await;
    }
    waiter.run_operation(Operation::Acquire { wait: LONG_WAIT }, "busy").await;

    waiter.send_operation(Operation::Acquire { wait: TIMEOUT });
    holders[0].run_operation(Operation::Release, "released").await;
    waiter.assert_reply("acquired").await;
    waiter.run_operation(Operation::Release, "released").await;
}

pub async fn min_hold_outlasts_its_process(url: &str) {
    let kind = Kind::MinHold(Duration::from_hours(1));
    for holder_version in Version::ALL {
        let name = make_unique_name();
        let mut holder = Process::start(holder_version, url, &name, kind).await;
        holder.run_operation(Operation::Acquire { wait: Duration::ZERO }, "acquired").await;
        holder.run_operation(Operation::Release, "released").await;
        drop(holder);

        let mut other_process = Process::start(holder_version.get_other(), url, &name, kind).await;
        other_process.run_operation(Operation::Acquire { wait: Duration::ZERO }, "busy").await;
    }
}
