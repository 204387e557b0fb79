//! Two Java and two Rust processes continuously increment one counter under one lock.

use std::time::Duration;

use lock_testkit::Worker;

use crate::environment::{TestEnvironment, make_unique_name};
use crate::java::Jvm;
use crate::owner::{Kind, LockOwner};
use crate::worker::{self, Counter, Job};

/// Callers per process. With several, lock-core uses local hand-off, which is the worst case for Java
/// waiters.
const CALLER_COUNT: usize = 4;
const WARM_UP_DURATION: Duration = Duration::from_secs(2);
const MEASUREMENT_DURATION: Duration = Duration::from_secs(5);
const MIN_SHARE: f64 = 0.2;

pub async fn no_lost_updates_and_no_starvation(environment: TestEnvironment) {
    let key = make_unique_name();
    let primary = environment.get_deployment().get_primary_for(&key);
    let counter =
        Counter { lock: make_unique_name(), key, url: primary.get_direct_url(), caller_count: CALLER_COUNT };
    primary.run_command(&["SET", &counter.key, "0"]);

    let jvms = [Jvm::start(environment.version), Jvm::start(environment.version)];
    let mut threads = Vec::new();
    for jvm in jvms.iter().cycle().take(jvms.len() * CALLER_COUNT) {
        let session = jvm.open_session(environment.topology, "").await;
        threads.push(LockOwner::new_java(session, Kind::Plain, &counter.lock).await);
    }
    let mut workers = [(); 2].map(|()| worker::spawn_worker(environment, Job::Increment(counter.clone())));

    let warm_up = run_increments(&mut threads, &mut workers, &counter.key, WARM_UP_DURATION).await;
    let (java, rust) = run_increments(&mut threads, &mut workers, &counter.key, MEASUREMENT_DURATION).await;
    let get_share = |increment_count| increment_count as f64 / (java + rust) as f64;
    let java_share = get_share(java);
    let rust_share = get_share(rust);
    println!(
        "\n{environment}: Java {java} increments ({:.0}%), Rust {rust} increments ({:.0}%)",
        100.0 * java_share,
        100.0 * rust_share
    );
    let total: u64 = primary.query(&["GET", &counter.key]);
    assert_eq!(total, warm_up.0 + warm_up.1 + java + rust, "updates were lost");
    assert!(
        java_share.min(rust_share) >= MIN_SHARE,
        "a share is below {MIN_SHARE}: java={java_share}, rust={rust_share}"
    );
}

/// Returns the numbers of increments by Java and by Rust.
async fn run_increments(
    threads: &mut [LockOwner],
    workers: &mut [Worker],
    key: &str,
    duration: Duration,
) -> (u64, u64) {
    let millis = duration.as_millis().to_string();
    for worker in &mut *workers {
        worker.send_line(&millis);
    }
    for thread in &mut *threads {
        thread.get_session().send_command(&["increment", key, &millis]).await;
    }
    let mut java = 0;
    for thread in threads {
        java += thread.get_session().read_value::<u64>().await;
    }
    let mut rust = 0;
    for worker in workers {
        rust += worker.read_line().await.parse::<u64>().unwrap();
    }
    (java, rust)
}
