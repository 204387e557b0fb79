//! Leases count a system suspend. The injected clock is global, so each test has its own process.

use std::future::poll_fn;
use std::task::Poll;

use lock_core::__simulate_suspend as simulate_suspend;

use crate::harness::*;

#[tokio::test]
async fn body_is_not_polled_after_suspend_longer_than_lease() {
    let test = async {
        let server = Server::start();
        let client = connect_client(&server).await;
        let mut poll_count = 0;
        let body = poll_fn(|context| {
            poll_count += 1;
            assert_eq!(poll_count, 1, "the body was polled after the suspend");
            simulate_suspend(LONG_LEASE);
            context.waker().wake_by_ref();
            Poll::<()>::Pending
        });
        assert_matches!(
            client.lock("name").lease(LONG_LEASE).run(body).await,
            Err(LockError::Lost { reason: LossReason::Expired, finished: false, .. })
        );
    };
    run_in_child_process(|| None, test).await;
}

#[tokio::test]
async fn idle_holder_is_notified_after_suspend_longer_than_lease() {
    let test = async {
        let server = Server::start();
        let client = connect_client(&server).await;
        let guard = client.lock("name").lease(LONG_LEASE).acquire().await.unwrap();
        let hold = guard.clone();
        let loss = spawn(async move { hold.lost().await });
        // After the timeout of the first `Verify`, the next timer is the renewal, minutes from now.
        sleep(ms(3000)).await;
        simulate_suspend(LONG_LEASE);
        assert_eq!(await_with_timeout("the loss", loss).await.unwrap(), LossReason::Expired);
    };
    run_in_child_process(|| None, test).await;
}

#[tokio::test]
async fn grant_received_before_suspend_is_not_claimed_after_it() {
    let test = async {
        let server = Server::start();
        let client = connect_client(&server).await;
        let mut call = Box::pin(
            client
                .lock("name")
                .lease(LONG_LEASE)
                .wait_forever()
                .run(async { server.query::<Vec<String>>(&["HKEYS", "name"]) }),
        );
        assert!(poll_fn(|context| Poll::Ready(call.as_mut().poll(context).is_pending())).await);
        wait_until("the grant arrives", async || client.activity().held == 1).await;
        let expired_owners: Vec<String> = server.query(&["HKEYS", "name"]);

        simulate_suspend(LONG_LEASE);
        let owners = call.await.unwrap();
        assert_eq!(owners.len(), 1);
        assert_ne!(owners, expired_owners, "the body ran under the expired grant");
    };
    run_in_child_process(|| None, test).await;
}
