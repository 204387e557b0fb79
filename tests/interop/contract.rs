//! Behaviour common to all lock kinds. `language` is the holder's language.

use std::assert_matches;
use std::collections::BTreeMap;
use std::future::pending;
use std::sync::Mutex;
use std::time::{Duration, Instant};

use lock_core::{HolderState, LockError, LossReason, StatusKind};
use lock_testkit::{await_with_timeout, wait_until};
use tokio::time::sleep;

use crate::environment::{TestEnvironment, make_unique_name};
use crate::owner::{Kind, LONG_LEASE, Language, LockOwner, SHORT_LEASE, assert_exclusion};

/// Far below the 1 s after which a Rust waiter retries without a notification.
const MAX_WAKE_UP_LATENCY: Duration = Duration::from_millis(100);

/// The times from the start of a release until the waiter acquired the lock, by the waiter's language.
static WAKE_UP_LATENCIES: Mutex<BTreeMap<Language, Vec<Duration>>> = Mutex::new(BTreeMap::new());

pub async fn holder_excludes_contender(
    environment: TestEnvironment,
    language: Language,
    kinds: (Kind, Kind),
) {
    let name = make_unique_name();
    let (mut holder, mut contender) = LockOwner::new_pair(environment, language, kinds, &name).await;
    assert_exclusion(&mut holder, &mut contender).await;

    // A semaphore and a fencing counter are persistent. The pattern excludes keys that belong to no lock,
    // such as `redission_recovery:*`.
    let is_persistent = |key: &String| {
        key.starts_with("redisson_lock_token:") || (kinds.0 == Kind::Permits(1) && *key == name)
    };
    let pattern = format!("*{name}*");
    wait_until("only persistent keys remain", async || {
        environment.get_deployment().list_keys(&pattern).iter().all(is_persistent)
    })
    .await;
}

/// Requires consecutive low latencies: machine load can delay any one wake-up, and a retry timer can fire
/// just after any one release.
pub async fn release_wakes_waiter(environment: TestEnvironment, language: Language, kinds: (Kind, Kind)) {
    const REQUIRED_CONSECUTIVE_COUNT: u32 = 3;
    let mut consecutive_count = 0;
    wait_until("consecutive wake-ups are within MAX_WAKE_UP_LATENCY", async || {
        let name = make_unique_name();
        let (mut holder, mut waiter) = LockOwner::new_pair(environment, language, kinds, &name).await;
        holder.lock().await;
        let latency = measure_wake_up_latency(environment, &name, holder.unlock(), waiter.lock()).await;
        waiter.unlock().await;
        WAKE_UP_LATENCIES.lock().unwrap().entry(language.get_other()).or_default().push(latency);
        consecutive_count = if latency < MAX_WAKE_UP_LATENCY { consecutive_count + 1 } else { 0 };
        consecutive_count == REQUIRED_CONSECUTIVE_COUNT
    })
    .await;
}

/// Runs `release` once `wait` is blocked, and returns the time from then until `wait` completes.
pub async fn measure_wake_up_latency(
    environment: TestEnvironment,
    name: &str,
    release: impl Future,
    wait: impl Future,
) -> Duration {
    let release = async {
        environment.wait_for_subscriber(name).await;
        // Lets the waiter's retry after subscribing complete, so that it is not measured as a wake-up.
        sleep(MAX_WAKE_UP_LATENCY).await;
        environment.wait_until_java_waiters_park(name).await;
        let start = Instant::now();
        release.await;
        start
    };
    let wait = async {
        wait.await;
        Instant::now()
    };
    let (released, woken) = tokio::join!(release, wait);
    woken.checked_duration_since(released).expect("the waiter acquired the lock before the release")
}

pub fn print_wake_up_latencies() {
    for (language, latencies) in WAKE_UP_LATENCIES.lock().unwrap().iter_mut() {
        latencies.sort();
        let count = latencies.len();
        let median = latencies[count / 2];
        let p90 = latencies[count * 9 / 10];
        println!("{count} {language} waiters woken: median {median:.1?}, 90% within {p90:.1?}");
    }
}

pub async fn renewal_extends_lease(environment: TestEnvironment, language: Language, kinds: (Kind, Kind)) {
    let (mut holder, mut contender) =
        LockOwner::new_pair(environment, language, kinds, &make_unique_name()).await;
    holder.lock_with_short_lease().await;
    assert!(!contender.lock_with_timeout(2 * SHORT_LEASE).await, "the lease expired while the lock was held");
    holder.unlock().await;
    contender.lock().await;
    contender.unlock().await;
}

pub async fn reentry_increments_hold_count(environment: TestEnvironment, language: Language, kind: Kind) {
    let (mut holder, mut contender) =
        LockOwner::new_pair(environment, language, (kind, kind.get_conflicting_kind()), &make_unique_name())
            .await;
    holder.lock().await;
    holder.lock().await;
    for expected_count in [2, 1] {
        assert_eq!(contender.get_hold_count().await, expected_count);
        assert!(!contender.try_lock().await);
        holder.unlock().await;
    }
    assert_eq!(contender.get_hold_count().await, 0);
    assert!(contender.try_lock().await);
    contender.unlock().await;
}

pub async fn force_unlock_removes_holder(environment: TestEnvironment, language: Language, kind: Kind) {
    let name = make_unique_name();
    let (mut holder, mut operator) = LockOwner::new_pair(environment, language, (kind, kind), &name).await;
    match language {
        Language::Rust => {
            holder.lock_with_short_lease().await;
            // Not in the body, which could be cancelled before it has read Java's reply.
            let run = await_with_timeout("the body to be cancelled", holder.get_guard().run(pending::<()>()));
            let (result, was_locked) = tokio::join!(run, operator.force_unlock());
            assert!(was_locked);
            assert_matches!(result, Err(LockError::Lost { reason: LossReason::Gone, finished: false, .. }));
        }
        Language::Java => {
            holder.lock().await;
            let mut waiter =
                LockOwner::new(environment, Language::Java, kind.get_conflicting_kind(), &name).await;
            let force = async { assert!(operator.force_unlock().await) };
            measure_wake_up_latency(environment, &name, force, waiter.lock()).await;
            holder.get_session().send_command(&["unlock"]).await;
            let exception = holder.get_session().read_reply().await.unwrap_err();
            assert!(exception.contains("IllegalMonitorStateException"), "{exception}");
            waiter.unlock().await;
        }
    }
    assert!(!operator.force_unlock().await);
}

pub async fn status_lists_java_holder(environment: TestEnvironment, kind: Kind) {
    let client = environment.connect_client().await;
    let name = make_unique_name();
    let mut java = LockOwner::new(environment, Language::Java, kind, &name).await;
    java.lock().await;

    let status = client.status(&name).await.unwrap().expect("Java holds the lock");
    let expected = match kind {
        Kind::Read => StatusKind::Read,
        Kind::Write => StatusKind::Write,
        _ => StatusKind::Exclusive,
    };
    assert_eq!(status.kind, expected);
    assert!((LONG_LEASE / 2..=LONG_LEASE).contains(&status.time_left.unwrap()));
    let [holder] = &status.holders[..] else { panic!("{status:?}") };
    let suffix = if kind == Kind::Write { ":write" } else { "" };
    assert_eq!(holder.owner, java.get_session().owner.clone() + suffix);
    assert_eq!((&holder.host, holder.process, holder.count), (&None, None, 1));

    java.unlock().await;
    assert!(client.status(&name).await.unwrap().is_none());
}

pub async fn java_holder_is_listed_and_released_by_its_owner_id(environment: TestEnvironment, kind: Kind) {
    let client = environment.connect_client().await;
    let name = make_unique_name();
    let mut holder = LockOwner::new(environment, Language::Java, kind, &name).await;
    let mut waiter = LockOwner::new(environment, Language::Java, kind.get_conflicting_kind(), &name).await;
    holder.lock().await;

    let locks = client.list_locks(&name).await.unwrap();
    let [status] = &locks[..] else { panic!("{locks:?}") };
    let [listed] = &status.holders[..] else { panic!("{status:?}") };
    assert_eq!((&listed.function, listed.held_for, listed.state), (&None, None, HolderState::Active));
    let force = async { assert!(client.force_unlock_owner(&name, &listed.owner).await.unwrap()) };
    measure_wake_up_latency(environment, &name, force, waiter.lock()).await;
    assert!(!client.force_unlock_owner(&name, &listed.owner).await.unwrap());
    waiter.unlock().await;
}

pub async fn java_reads_rust_lease(environment: TestEnvironment, kind: Kind) {
    let (mut rust, mut java) =
        LockOwner::new_pair(environment, Language::Rust, (kind, kind), &make_unique_name()).await;
    rust.lock().await;
    assert!(java.get_session().call::<bool>(&["isLocked"]).await);
    let time_left = Duration::from_millis(java.get_session().call(&["remainTimeToLive"]).await);
    assert!((LONG_LEASE / 2..=LONG_LEASE).contains(&time_left), "{time_left:?}");
    rust.unlock().await;
    assert!(!java.get_session().call::<bool>(&["isLocked"]).await);
}
