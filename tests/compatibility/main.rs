//! Processes built from lock-core 0.1.0 share every lock kind with today's.
//!
//! A test is named `<topology>::<test>::<kind of 0.1.0>_and_<today's kind>`. Run them with `scripts/compatibility`.

mod contention;
mod exclusion;
mod process;
mod worker;

use std::env;
use std::sync::LazyLock;
use std::time::Duration;

use libtest_mimic::{Arguments, Trial};
use lock_testkit::{Cluster, Deployment, Server, Setup};

use worker::Kind;

const SHORT_MIN_HOLD: Kind = Kind::MinHold(Duration::from_millis(5));

/// Conflicting kinds: that of 0.1.0, and today's.
const KIND_PAIRS: [(Kind, Kind); 9] = [
    (Kind::Plain, Kind::Plain),
    (Kind::Fair, Kind::Fair),
    (Kind::Fenced, Kind::Fenced),
    (Kind::Write, Kind::Write),
    (Kind::Read, Kind::Write),
    (Kind::Write, Kind::Read),
    (Kind::Permits(2), Kind::Permits(2)),
    (Kind::Keys, Kind::Keys),
    (SHORT_MIN_HOLD, SHORT_MIN_HOLD),
];

/// A cluster differs in its channels, of which these have one each.
const CLUSTER_KIND_PAIRS: [(Kind, Kind); 3] = [KIND_PAIRS[0], KIND_PAIRS[4], KIND_PAIRS[6]];

static STANDALONE: LazyLock<Server> = LazyLock::new(Server::start);
static CLUSTER: LazyLock<Cluster> =
    LazyLock::new(|| Setup::new().with_config("cluster-node-timeout 15000").start_cluster());

fn main() {
    if env::var_os(worker::SETTINGS_VARIABLE).is_some() {
        return worker::main();
    }
    let mut trials = list_trials("standalone", || STANDALONE.get_url(), &KIND_PAIRS);
    trials.extend(list_trials("cluster", || CLUSTER.get_url(), &CLUSTER_KIND_PAIRS));
    let mut arguments = Arguments::from_args();
    // Concurrent tests would distort each other's shares.
    arguments.test_threads = Some(1);
    libtest_mimic::run(&arguments, trials).exit();
}

fn list_trials(topology: &str, get_url: fn() -> String, kind_pairs: &[(Kind, Kind)]) -> Vec<Trial> {
    let mut trials = vec![
        make_trial(format!("{topology}::holder_excludes_the_other_version"), async move || {
            exclusion::holder_excludes_the_other_version(&get_url(), &KIND_PAIRS).await;
        }),
        make_trial(format!("{topology}::min_hold_outlasts_its_process"), async move || {
            exclusion::min_hold_outlasts_its_process(&get_url()).await;
        }),
    ];
    for &kinds in kind_pairs {
        let name = format!("{topology}::no_lost_updates_and_no_starvation::{:?}_and_{:?}", kinds.0, kinds.1);
        trials.push(make_trial(name, async move || {
            contention::no_lost_updates_and_no_starvation(&get_url(), kinds).await;
        }));
    }
    trials
}

fn make_trial(name: String, test: impl AsyncFnOnce() + Send + 'static) -> Trial {
    Trial::test(name, move || {
        tokio::runtime::Builder::new_current_thread().enable_all().build()?.block_on(test());
        Ok(())
    })
}
