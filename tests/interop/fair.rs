//! One fair queue with waiters of both languages. The first waiter uses `language`.

use std::cell::RefCell;

use futures_util::future::join_all;

use crate::environment::{TestEnvironment, make_unique_name};
use crate::owner::{Kind, Language, LockOwner, SHORT_LEASE};

pub async fn grants_in_fifo_order(environment: TestEnvironment, language: Language) {
    let name = make_unique_name();
    let mut holder = LockOwner::new(environment, language.get_other(), Kind::Fair, &name).await;
    holder.lock().await;
    let languages =
        [language, language.get_other(), language, language, language.get_other(), language.get_other()];
    let grant_order = RefCell::new(Vec::new());
    let waiters = languages.into_iter().enumerate().map(async |(queue_index, language)| {
        let mut waiter = LockOwner::new(environment, language, Kind::Fair, &name).await;
        environment.wait_for_queue_length(&name, queue_index).await;
        waiter.lock_with_short_lease().await;
        grant_order.borrow_mut().push(queue_index);
        waiter.unlock().await;
    });
    let release = async {
        environment.wait_for_queue_length(&name, languages.len()).await;
        // Queue entries must outlive one lease.
        tokio::time::sleep(2 * SHORT_LEASE).await;
        holder.unlock().await;
    };
    tokio::join!(join_all(waiters), release);
    assert_eq!(grant_order.into_inner(), [0, 1, 2, 3, 4, 5]);
}

/// A Redisson waiter that leaves the queue lowers the deadlines of all later waiters.
pub async fn waiter_timeout_preserves_queue_order(environment: TestEnvironment, language: Language) {
    let name = make_unique_name();
    let (mut expiring_waiter, mut second) =
        LockOwner::new_pair(environment, language, (Kind::Fair, Kind::Fair), &name).await;
    let (mut third, mut holder) =
        LockOwner::new_pair(environment, language, (Kind::Fair, Kind::Fair), &name).await;
    holder.lock().await;
    let grant_order = RefCell::new(Vec::new());
    let wait = async |waiter: &mut LockOwner, queue_index| {
        environment.wait_for_queue_length(&name, queue_index).await;
        waiter.lock_with_short_lease().await;
        grant_order.borrow_mut().push(queue_index);
        waiter.unlock().await;
    };
    let time_out_and_release = async {
        assert!(!expiring_waiter.lock_with_timeout(2 * SHORT_LEASE).await);
        environment.wait_for_queue_length(&name, 2).await;
        holder.unlock().await;
    };
    tokio::join!(time_out_and_release, wait(&mut second, 1), wait(&mut third, 2));
    assert_eq!(grant_order.into_inner(), [1, 2]);
}
