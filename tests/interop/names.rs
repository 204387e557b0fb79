//! Both libraries must derive the same keys and channels from a name.

use std::assert_matches;

use lock_core::{Client, LockError, redission_lock};

use crate::contract::measure_wake_up_latency;
use crate::environment::{TestEnvironment, make_unique_name};
use crate::owner::{Kind, Language, LockOwner, assert_exclusion};

/// `@` is a placeholder for a unique name.
const NAMES: [&str; 5] = ["{@}", "order:{@}:items", "{a}{@}", " two  words @ ", "订单:@:锁"];
/// Redisson's scripts fail on these names in a cluster, because their keys map to different slots.
const UNBALANCED_NAMES: [&str; 3] = ["a{@", "a{}@", "a}@"];

pub async fn special_characters_are_supported(environment: TestEnvironment, language: Language) {
    let unbalanced = if environment.topology.is_cluster() { &[][..] } else { &UNBALANCED_NAMES };
    for pattern in NAMES.iter().chain(unbalanced) {
        for kinds in Kind::CONFLICTS {
            let id = make_unique_name();
            let (holder, contender) =
                LockOwner::new_pair(environment, language, kinds, &pattern.replace('@', &id)).await;
            assert_exclusion_and_wake_up(environment, &id, holder, contender).await;
        }
    }
}

pub async fn namespace_matches_name_mapper(environment: TestEnvironment, language: Language) {
    const PREFIX: &str = "billing:";
    let make_owner = async |language, kind, name: &str| match language {
        Language::Rust => {
            LockOwner::new_rust(environment.connect_client_with_namespace(PREFIX).await, kind, name)
        }
        Language::Java => {
            let session =
                environment.version.get_shared_jvm().open_session(environment.topology, PREFIX).await;
            LockOwner::new_java(session, kind, name).await
        }
    };
    for (held, requested) in Kind::CONFLICTS {
        let name = make_unique_name();
        let mut holder = make_owner(language, held, &name).await;
        let contender = make_owner(language.get_other(), requested, &name).await;

        let mut unprefixed_owner = LockOwner::new(environment, language.get_other(), requested, &name).await;
        holder.lock().await;
        assert!(unprefixed_owner.try_lock().await, "{name} without the prefix must be a distinct lock");
        unprefixed_owner.unlock().await;
        holder.unlock().await;

        assert_exclusion_and_wake_up(environment, &name, holder, contender).await;
    }
}

async fn assert_exclusion_and_wake_up(
    environment: TestEnvironment,
    id: &str,
    mut holder: LockOwner,
    mut contender: LockOwner,
) {
    assert_exclusion(&mut holder, &mut contender).await;
    holder.lock().await;
    measure_wake_up_latency(environment, id, holder.unlock(), contender.lock()).await;
    contender.unlock().await;
}

pub async fn attribute_names_match_java_names(environment: TestEnvironment) {
    #[redission_lock(key = "account:{id}", wait = 0, client = locks)]
    async fn lock_explicit_name(locks: &Client, id: &str, java: &mut LockOwner) -> Result<bool, LockError> {
        Ok(java.try_lock().await)
    }

    #[redission_lock(param = 2, wait = 0, client = locks)]
    async fn lock_derived_name(locks: &Client, id: &str, java: &mut LockOwner) -> Result<bool, LockError> {
        Ok(java.try_lock().await)
    }

    let locks = environment.connect_client().await;
    let id = make_unique_name();
    let mut java = LockOwner::new(environment, Language::Java, Kind::Plain, &format!("account:{id}")).await;
    assert!(
        !lock_explicit_name(&locks, &id, &mut java).await.unwrap(),
        "Java acquired the lock during the body"
    );
    java.lock().await;
    assert_matches!(lock_explicit_name(&locks, &id, &mut java).await, Err(LockError::Busy { .. }));
    java.unlock().await;

    let mut java = LockOwner::new(environment, Language::Java, Kind::Plain, &format!("lock:{id}")).await;
    assert!(
        !lock_derived_name(&locks, &id, &mut java).await.unwrap(),
        "Java acquired the lock during the body"
    );
}
