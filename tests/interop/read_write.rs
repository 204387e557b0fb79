//! Interoperability with Redisson's RReadWriteLock.

use std::time::Duration;

use futures_util::future::join_all;
use lock_core::LossReason;
use lock_testkit::await_with_timeout;
use tokio::time::sleep;

use crate::contract::measure_wake_up_latency;
use crate::environment::{TestEnvironment, make_unique_name};
use crate::owner::{Kind, LONG_LEASE, LONG_WAIT_TIMEOUT, Language, LockOwner, SHORT_LEASE, assert_exclusion};

/// The reader in `language` releases first, and the other reader must still hold the lock.
pub async fn readers_hold_concurrently(environment: TestEnvironment, language: Language) {
    let name = make_unique_name();
    let (mut first, mut last) =
        LockOwner::new_pair(environment, language, (Kind::Read, Kind::Read), &name).await;
    let (mut writer, mut other_writer) =
        LockOwner::new_pair(environment, language, (Kind::Write, Kind::Write), &name).await;
    first.lock_with_short_lease().await;
    last.lock_with_short_lease().await;
    assert_eq!(first.get_hold_count().await, 2);
    // After this wait both initial leases have expired, so both holds depend on renewal.
    assert!(!writer.lock_with_timeout(2 * SHORT_LEASE).await);

    first.unlock().await;
    assert!(!writer.try_lock().await);
    assert!(!other_writer.try_lock().await);
    last.unlock().await;
    assert!(writer.try_lock().await);
    writer.unlock().await;
}

pub async fn write_release_wakes_all_readers(environment: TestEnvironment, language: Language) {
    let name = make_unique_name();
    let mut writer = LockOwner::new(environment, language, Kind::Write, &name).await;
    let mut readers =
        join_all([(); 3].map(|()| LockOwner::new(environment, language.get_other(), Kind::Read, &name)))
            .await;
    writer.lock().await;
    measure_wake_up_latency(
        environment,
        &name,
        writer.unlock(),
        join_all(readers.iter_mut().map(LockOwner::lock)),
    )
    .await;
    assert_eq!(writer.get_hold_count().await, 3);
    join_all(readers.iter_mut().map(LockOwner::unlock)).await;
}

pub async fn rust_reader_preserves_java_reader_ttl(environment: TestEnvironment) {
    let (mut java, mut rust) =
        LockOwner::new_pair(environment, Language::Java, (Kind::Read, Kind::Read), &make_unique_name()).await;
    java.lock().await;
    rust.lock_with_short_lease().await;
    sleep(SHORT_LEASE).await;
    rust.unlock().await;
    let time_left = Duration::from_millis(java.get_session().call(&["remainTimeToLive"]).await);
    assert!(time_left > LONG_LEASE / 2, "{time_left:?}");
    java.unlock().await;
}

pub async fn java_plain_lock_excludes_rust_read_and_write(environment: TestEnvironment) {
    for kind in [Kind::Read, Kind::Write] {
        let (mut java, mut rust) =
            LockOwner::new_pair(environment, Language::Java, (Kind::Plain, kind), &make_unique_name()).await;
        java.lock().await;
        assert!(!rust.try_lock().await);
        java.unlock().await;
    }
}

/// Redisson treats any hash without a `mode` field as a free read-write lock. The first renewal of
/// [`LONG_LEASE`] is after the test timeout, so a renewal cannot be what detects the loss.
pub async fn plain_holder_detects_java_writer(environment: TestEnvironment) {
    // Java acquires before and after the hold's first verification, which enables tracking.
    const FIRST_VERIFICATION_MARGIN: Duration = Duration::from_millis(500);
    for delay in [Duration::ZERO, FIRST_VERIFICATION_MARGIN] {
        let (mut rust, mut java) =
            LockOwner::new_pair(environment, Language::Rust, (Kind::Plain, Kind::Write), &make_unique_name())
                .await;
        rust.lock().await;
        sleep(delay).await;
        assert!(java.try_lock().await);
        assert_eq!(await_with_timeout("the loss", rust.get_guard().lost()).await, LossReason::Gone);
        java.unlock().await;
    }
}

/// Redisson's writer leaves its `mode` field in the hash, next to the Rust owner's field.
pub async fn release_removes_mode_field_of_java_writer(environment: TestEnvironment) {
    for kind in [Kind::Plain, Kind::Fair] {
        let name = make_unique_name();
        let (mut rust, mut java) =
            LockOwner::new_pair(environment, Language::Rust, (kind, Kind::Write), &name).await;
        rust.lock().await;
        assert!(java.try_lock().await);
        java.unlock().await;
        drop(rust);
        let (mut next, mut contender) =
            LockOwner::new_pair(environment, Language::Java, (kind, kind), &name).await;
        assert_exclusion(&mut next, &mut contender).await;
    }
}

/// The Rust read holds overlap, so the lock becomes free only if the readers yield.
pub async fn rust_readers_do_not_starve_java_writer(environment: TestEnvironment) {
    const READER_COUNT: u32 = 4;
    const READ_DURATION: Duration = Duration::from_millis(40);
    let client = environment.connect_client().await;
    let name = make_unique_name();
    let mut writer = LockOwner::new(environment, Language::Java, Kind::Write, &name).await;
    let readers = (0..READER_COUNT).map(async |reader| {
        sleep(READ_DURATION * reader / READER_COUNT).await;
        loop {
            client
                .lock(&name)
                .read()
                .wait(LONG_WAIT_TIMEOUT)
                .run(async { sleep(READ_DURATION).await })
                .await
                .unwrap();
        }
    });
    let write = async {
        sleep(2 * READ_DURATION).await;
        writer.lock().await;
        writer.unlock().await;
    };
    tokio::select! {
        _ = join_all(readers) => unreachable!("the readers loop forever"),
        () = write => {}
    }
}
