//! `max_hold` across nested calls and tasks.

use lock_core::current;

use super::*;

const MAX_HOLD: Duration = Duration::from_secs(2);

#[tokio::test(start_paused = true)]
async fn time_left_counts_the_max_hold_of_every_enclosing_call() {
    let client = Client::memory();
    let get_time_left = async || current().unwrap().time_left();
    let body = async {
        sleep(MAX_HOLD / 2).await;
        for name in ["outer", "other"] {
            let request = client.lock(name).max_hold(LONG_LEASE);
            assert_eq!(request.run(get_time_left()).await.unwrap(), MAX_HOLD / 2, "in a call on {name}");
        }
        assert_eq!(client.lock("outer").max_hold(ms(5)).run(get_time_left()).await.unwrap(), ms(5));
        assert_eq!(client.lock("outer").acquire().await.unwrap().time_left(), MAX_HOLD / 2);
        assert_eq!(lock_core::spawn(get_time_left()).await.unwrap(), MAX_HOLD / 2);
        client.lock("other").acquire().await.unwrap()
    };
    let guard = client.lock("outer").max_hold(MAX_HOLD).run(body).await.unwrap();
    sleep(MAX_HOLD).await;
    assert_eq!(guard.loss(), None, "a guard on another lock is not bound by the call that it left");
}

#[tokio::test(start_paused = true)]
async fn max_hold_aborts_an_async_task_that_outlives_its_call() {
    for on_lost in [OnLost::Cancel, OnLost::Finish] {
        let client = Client::memory();
        let started_at = tokio::time::Instant::now();
        let request = client.lock("name").max_hold(MAX_HOLD).on_lost(on_lost);
        let (task,) = request.run(async { (lock_core::spawn(sleep(LONG_LEASE)),) }).await.unwrap();
        assert!(task.await.unwrap_err().is_cancelled());
        assert!((MAX_HOLD..MAX_HOLD + ms(2)).contains(&started_at.elapsed()));
        assert!(!is_busy(client.lock("name")).await);
    }
}

#[tokio::test]
async fn a_blocking_task_keeps_the_lock_past_max_hold() {
    let fixture = Fixture::new(get_shared_server(), Kind::Plain).await;
    let (pause, paused) = make_pause();
    let mut task = None;
    let body = async {
        task = Some(lock_core::spawn_blocking(|| {
            pause.wait_blocking();
            current().unwrap().loss()
        }));
        pending::<()>().await;
    };
    let outcome = fixture.make_request().max_hold(SHORT_LEASE).run(body).await;
    assert_matches!(outcome, Err(LockError::Lost { reason: LossReason::MaxHold, .. }));
    fixture.assert_locked().await;
    paused.resume();
    assert_eq!(task.unwrap().await.unwrap(), Some(LossReason::MaxHold));
    fixture.wait_until_unlocked().await;
}
