use std::sync::Mutex;

use tokio::task::JoinHandle;

use crate::harness::*;

super::on_each_backend!(Kind::Fair =>
    waiters_of_all_clients_are_served_in_order,
    waiters_keep_their_positions_while_many_others_time_out,
    a_new_request_cannot_overtake_a_waiter_at_a_release,
);

/// Waiters that record the order of their grants.
#[derive(Default)]
struct WaiterQueue {
    grant_order: Arc<Mutex<Vec<usize>>>,
    waiters: Vec<JoinHandle<Result<(), LockError>>>,
}

impl WaiterQueue {
    async fn add_waiter(&mut self, fixture: &Fixture<'_>, client: &Client) {
        let (grant_order, index) = (self.grant_order.clone(), self.waiters.len());
        let (waiting, queue) =
            (client.activity().waiting, fixture.has_server().then(|| fixture.get_fair_queue()));
        let request = Kind::Fair.make_request(client, &fixture.name).lease(SHORT_LEASE);
        self.waiters.push(spawn(request.run(async move { grant_order.lock().unwrap().push(index) })));
        wait_until_waiter_count(client, waiting + 1).await;
        if let Some(before) = queue {
            let is_enqueued = async || fixture.get_fair_queue().iter().any(|owner| !before.contains(owner));
            wait_until("the waiter is enqueued", is_enqueued).await;
        }
    }

    async fn assert_served_in_order(self) {
        let expected_order: Vec<_> = (0..self.waiters.len()).collect();
        for waiter in self.waiters {
            waiter.await.unwrap().unwrap();
        }
        assert_eq!(*self.grant_order.lock().unwrap(), expected_order);
    }
}

async fn waiters_of_all_clients_are_served_in_order(fixture: &Fixture<'_>) {
    let guard = fixture.make_request().acquire().await.unwrap();
    let mut waiter_queue = WaiterQueue::default();
    for client in [
        &fixture.other_client,
        &fixture.client,
        &fixture.client,
        &fixture.other_client,
        &fixture.client,
        &fixture.other_client,
    ] {
        waiter_queue.add_waiter(fixture, client).await;
    }
    guard.release().await.unwrap();
    waiter_queue.assert_served_in_order().await;
}

async fn waiters_keep_their_positions_while_many_others_time_out(fixture: &Fixture<'_>) {
    let guard = fixture.make_request().acquire().await.unwrap();
    let mut waiter_queue = WaiterQueue::default();
    // The first waits for several of its leases.
    for client in [&fixture.other_client, &fixture.client, &fixture.other_client] {
        waiter_queue.add_waiter(fixture, client).await;
        let short_waiters = (0..50)
            .map(|_| Kind::Fair.make_request(client, &fixture.name).wait(SHORT_LEASE).run(must_not_run()));
        for outcome in join_all(short_waiters).await {
            assert_matches!(outcome, Err(LockError::Busy { .. }));
        }
    }
    let last = spawn(fixture.make_request().run(async {}));
    guard.release().await.unwrap();
    waiter_queue.assert_served_in_order().await;
    last.await.unwrap().expect("timed-out waiters still block the queue");
}

async fn a_new_request_cannot_overtake_a_waiter_at_a_release(fixture: &Fixture<'_>) {
    let guard = fixture.make_request().acquire().await.unwrap();
    let mut first = Box::pin(fixture.make_conflicting_request().acquire());
    let is_enqueued = async || fixture.has_subscribed_waiter(&fixture.other_client);
    tokio::select! {
        _ = &mut first => panic!("the call did not wait"),
        () = wait_until("the first waiter is enqueued", is_enqueued) => {}
    }
    guard.release().await.unwrap();
    assert!(is_busy(fixture.make_request()).await);
    first.await.unwrap().release().await.unwrap();
}
