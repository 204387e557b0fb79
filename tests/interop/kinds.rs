//! Behaviour specific to `fenced`, `permits`, `keys` and `min_hold`.

use std::assert_matches;
use std::time::Instant;

use lock_core::{LockError, StatusKind};

use crate::environment::{TestEnvironment, make_unique_name};
use crate::owner::{Kind, Language, LockOwner, SHORT_LEASE, assert_exclusion, get_second_key};

pub async fn fencing_tokens_increase_across_languages(environment: TestEnvironment) {
    let kinds = (Kind::Fenced, Kind::Fenced);
    let (mut java, mut rust) =
        LockOwner::new_pair(environment, Language::Java, kinds, &make_unique_name()).await;
    let mut tokens = Vec::new();
    for _ in 0..3 {
        java.lock().await;
        tokens.push(java.get_session().call::<u64>(&["getToken"]).await);
        java.unlock().await;

        rust.lock().await;
        let token = rust.get_guard().token().unwrap();
        assert_eq!(java.get_session().call::<u64>(&["getToken"]).await, token);
        tokens.push(token);
        rust.unlock().await;
    }
    assert!(tokens.is_sorted_by(|earlier, later| earlier < later), "{tokens:?}");
}

/// Owners in `language` acquire two of the three permits.
pub async fn permits_are_shared(environment: TestEnvironment, language: Language) {
    let name = make_unique_name();
    let kinds = (Kind::Permits(3), Kind::Permits(3));
    let (mut first, mut second) = LockOwner::new_pair(environment, language, kinds, &name).await;
    let (mut third, mut fourth) = LockOwner::new_pair(environment, language, kinds, &name).await;
    for holder in [&mut first, &mut second, &mut third] {
        assert!(holder.try_lock().await);
    }
    assert!(!fourth.try_lock().await);
    let status = environment.connect_client().await.status(&name).await.unwrap().unwrap();
    assert_eq!((status.kind, status.holders.len()), (StatusKind::Permits, 3));

    first.unlock().await;
    assert!(fourth.try_lock().await);
    assert!(!first.try_lock().await);
    for holder in [&mut second, &mut third, &mut fourth] {
        holder.unlock().await;
    }
    assert_eq!(get_available_permits(environment, &name).await, 3);
}

pub async fn java_uses_semaphore_created_by_rust(environment: TestEnvironment) {
    let name = make_unique_name();
    let mut rust = LockOwner::new(environment, Language::Rust, Kind::Permits(2), &name).await;
    rust.lock().await;
    let (mut java, mut third_owner) =
        LockOwner::new_pair(environment, Language::Java, (Kind::Permits(2), Kind::Permits(2)), &name).await;
    assert!(java.try_lock().await);
    assert!(!third_owner.try_lock().await);
    rust.unlock().await;
    java.unlock().await;
    assert_eq!(get_available_permits(environment, &name).await, 2);
}

pub async fn mismatched_permit_count_is_rejected(environment: TestEnvironment) {
    let name = make_unique_name();
    LockOwner::new(environment, Language::Java, Kind::Permits(2), &name).await;
    let result = environment.connect_client().await.lock(&name).permits(5).acquire().await;
    assert_matches!(result, Err(LockError::NotALock { .. }));
    assert_eq!(get_available_permits(environment, &name).await, 2);
}

async fn get_available_permits(environment: TestEnvironment, name: &str) -> u32 {
    let mut java = environment.open_java_session().await;
    java.call::<bool>(&["select", "permits", name]).await;
    java.call(&["availablePermits"]).await
}

/// An owner in `language` requests both keys while an owner in the other language holds one of them.
pub async fn keys_are_acquired_atomically(environment: TestEnvironment, language: Language) {
    let name = make_unique_name();
    let mut multi_key_owner = LockOwner::new(environment, language, Kind::Keys, &name).await;
    let mut locked_owner = LockOwner::new(environment, language.get_other(), Kind::Plain, &name).await;
    let mut unlocked_owner =
        LockOwner::new(environment, language.get_other(), Kind::Plain, &get_second_key(&name)).await;
    for _ in 0..2 {
        locked_owner.lock().await;
        assert!(!multi_key_owner.try_lock().await);
        unlocked_owner.lock().await;
        locked_owner.unlock().await;
        unlocked_owner.unlock().await;
        assert_exclusion(&mut multi_key_owner, &mut locked_owner).await;
        std::mem::swap(&mut locked_owner, &mut unlocked_owner);
    }
}

pub async fn min_hold_excludes_java(environment: TestEnvironment) {
    const MIN_HOLD: std::time::Duration = SHORT_LEASE.saturating_mul(2);
    let client = environment.connect_client().await;
    let name = make_unique_name();
    let mut java = LockOwner::new(environment, Language::Java, Kind::Plain, &name).await;
    let job = || client.lock(&name).lease(SHORT_LEASE).min_hold(MIN_HOLD).run(async {});

    java.lock().await;
    assert_matches!(job().await, Err(LockError::Busy { .. }));
    java.unlock().await;

    let start = Instant::now();
    job().await.unwrap();
    java.lock().await;
    assert!(start.elapsed() >= MIN_HOLD, "{:?}", start.elapsed());
    java.unlock().await;
}

pub async fn exclusive_kinds_exclude_each_other(environment: TestEnvironment) {
    for rust_kind in [Kind::Plain, Kind::Fenced, Kind::Fair] {
        for java_kind in ["plain", "fenced", "fair", "spin"] {
            let name = make_unique_name();
            let (mut rust, mut java) =
                LockOwner::new_pair(environment, Language::Rust, (rust_kind, Kind::Plain), &name).await;
            java.get_session().call::<bool>(&["select", java_kind, &name]).await;
            assert_exclusion(&mut rust, &mut java).await;
        }
    }
}
