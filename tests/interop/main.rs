//! Tests lock-core against real Redisson clients, for each Redisson version on each topology.
//!
//! A test is named `<version>::<topology>::<module>::<test>`. Run them with `scripts/interop`.

mod contract;
mod crash;
mod environment;
mod fair;
mod java;
mod kinds;
mod multi_process;
mod names;
mod owner;
mod read_write;
mod worker;

use std::env;
use std::sync::{PoisonError, RwLock};

use libtest_mimic::{Arguments, Trial};

use environment::{TestEnvironment, Topology};
use java::Version;
use owner::{Kind, Language};

/// Exceeds the core count, because most tests are I/O-bound.
const TEST_THREAD_COUNT: usize = 16;

/// The multi-process test locks this exclusively, because CPU contention would distort its shares.
static CPU_LOCK: RwLock<()> = RwLock::new(());

fn main() {
    if let Ok(job) = env::var(worker::JOB_VARIABLE) {
        return worker::run_job(&job);
    }
    let environments = Version::all()
        .flat_map(|version| Topology::ALL.map(|topology| TestEnvironment { version, topology }));
    let mut trials: Vec<_> = environments.clone().flat_map(list_concurrent_trials).collect();
    for environment in environments {
        let name = format!("{environment}::multi_process::no_lost_updates_and_no_starvation");
        trials.push(Trial::test(name, move || {
            let _exclusive_guard = CPU_LOCK.write().unwrap_or_else(PoisonError::into_inner);
            run_test(multi_process::no_lost_updates_and_no_starvation(environment));
            Ok(())
        }));
    }
    let mut arguments = Arguments::from_args();
    arguments.test_threads.get_or_insert(TEST_THREAD_COUNT);
    let conclusion = libtest_mimic::run(&arguments, trials);
    contract::print_wake_up_latencies();
    conclusion.exit();
}

fn list_concurrent_trials(environment: TestEnvironment) -> Vec<Trial> {
    let mut trials = Vec::new();
    macro_rules! add_trials {
        ($module:ident::{$($test:ident),+ $(,)?}, $case:expr, $arguments:tt) => {$(
            let name = format!("{environment}::{}::{}{}", stringify!($module), stringify!($test), $case);
            trials.push(Trial::test(name, move || {
                let _shared_guard = CPU_LOCK.read().unwrap_or_else(PoisonError::into_inner);
                run_test($module::$test $arguments);
                Ok(())
            }));
        )+};
    }

    for language in [Language::Rust, Language::Java] {
        for kinds @ (held, requested) in Kind::CONFLICTS {
            let case = format!("::{language}_{held}_against_{}_{requested}", language.get_other());
            add_trials!(
                contract::{holder_excludes_contender, release_wakes_waiter},
                case,
                (environment, language, kinds)
            );
            // Redisson has no watchdog for permits.
            if (language, held) != (Language::Java, Kind::Permits(1)) {
                add_trials!(contract::{renewal_extends_lease}, case, (environment, language, kinds));
            }
        }
        for kind in Kind::HASH_KINDS {
            let case = format!("::{language}_{kind}");
            add_trials!(
                contract::{reentry_increments_hold_count, force_unlock_removes_holder},
                case,
                (environment, language, kind)
            );
        }
        let case = format!("::{language}");
        add_trials!(crash::{locks_expire_after_holder_is_killed}, case, (environment, language));
        add_trials!(
            names::{special_characters_are_supported, namespace_matches_name_mapper},
            case,
            (environment, language)
        );
        add_trials!(
            fair::{grants_in_fifo_order, waiter_timeout_preserves_queue_order},
            case,
            (environment, language)
        );
        add_trials!(kinds::{permits_are_shared, keys_are_acquired_atomically}, case, (environment, language));
        add_trials!(
            read_write::{readers_hold_concurrently, write_release_wakes_all_readers},
            case,
            (environment, language)
        );
    }
    for kind in Kind::HASH_KINDS {
        let case = format!("::{kind}");
        add_trials!(contract::{status_lists_java_holder, java_reads_rust_lease}, case, (environment, kind));
    }
    for kind in Kind::HASH_KINDS.into_iter().chain([Kind::Permits(1)]) {
        let case = format!("::{kind}");
        add_trials!(contract::{java_holder_is_listed_and_released_by_its_owner_id}, case, (environment, kind));
    }
    add_trials!(names::{attribute_names_match_java_names}, "", (environment));
    add_trials!(crash::{java_skips_killed_fair_waiter}, "", (environment));
    add_trials!(
        kinds::{
            fencing_tokens_increase_across_languages,
            java_uses_semaphore_created_by_rust,
            mismatched_permit_count_is_rejected,
            min_hold_excludes_java,
            exclusive_kinds_exclude_each_other,
        },
        "",
        (environment)
    );
    add_trials!(
        read_write::{
            rust_reader_preserves_java_reader_ttl,
            java_plain_lock_excludes_rust_read_and_write,
            plain_holder_detects_java_writer,
            release_removes_mode_field_of_java_writer,
            rust_readers_do_not_starve_java_writer,
        },
        "",
        (environment)
    );
    trials
}

fn run_test(test: impl Future<Output = ()>) {
    let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build();
    runtime.expect("cannot start a runtime").block_on(test);
}
