//! Processes that are killed with SIGKILL.

use futures_util::future::join_all;

use crate::environment::{TestEnvironment, make_unique_name};
use crate::java::Jvm;
use crate::owner::{Kind, Language, LockOwner, SHORT_LEASE};
use crate::worker::{self, Job};

/// One process holds a lock of each kind, because a JVM starts slowly.
pub async fn locks_expire_after_holder_is_killed(environment: TestEnvironment, language: Language) {
    let mut locks = Vec::new();
    let mut contenders = Vec::new();
    for (held, requested) in Kind::CONFLICTS {
        let name = make_unique_name();
        contenders.push(LockOwner::new(environment, language.get_other(), requested, &name).await);
        locks.push((held, name));
    }

    let process: Box<dyn Send> = match language {
        Language::Rust => {
            let mut worker = worker::spawn_worker(environment, Job::Hold(locks));
            assert_eq!(worker.read_line().await, "holding");
            Box::new(worker)
        }
        Language::Java => {
            let jvm = Jvm::start(environment.version);
            for (kind, name) in locks {
                let mut holder =
                    LockOwner::new_java(jvm.open_session(environment.topology, "").await, kind, &name).await;
                holder.lock_with_short_lease().await;
            }
            Box::new(jvm)
        }
    };
    let acquired = join_all(contenders.iter_mut().map(LockOwner::try_lock)).await;
    assert!(!acquired.contains(&true), "{acquired:?}");

    drop(process);
    let acquired =
        join_all(contenders.iter_mut().map(|contender| contender.lock_with_timeout(3 * SHORT_LEASE))).await;
    assert!(!acquired.contains(&false), "{acquired:?}");
    join_all(contenders.iter_mut().map(LockOwner::unlock)).await;
}

/// A killed Redisson waiter would block the queue for five minutes; a Rust waiter's entry expires with its
/// lease.
pub async fn java_skips_killed_fair_waiter(environment: TestEnvironment) {
    let name = make_unique_name();
    let mut java = LockOwner::new(environment, Language::Java, Kind::Fair, &name).await;
    java.lock().await;
    let mut waiter = worker::spawn_worker(environment, Job::Hold(vec![(Kind::Fair, name.clone())]));
    environment.wait_for_queue_length(&name, 1).await;
    waiter.kill();
    java.unlock().await;
    assert!(java.lock_with_timeout(3 * SHORT_LEASE).await);
    java.unlock().await;
}
