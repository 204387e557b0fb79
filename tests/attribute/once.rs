//! `once`: which return values are a success, and how `AlreadyDone` reaches the caller.

use std::assert_matches;
use std::io::{self, ErrorKind};
use std::panic::{catch_unwind, resume_unwind};
use std::time::Duration;

use lock_core::{Client, LockError, redission_lock};
use lock_testkit::{Deployment, Server};

use crate::run_with_memory_client;

#[tokio::test(start_paused = true)]
async fn only_ok_is_a_success_of_a_result() {
    #[redission_lock(param = 1, once = "24h")]
    async fn handle_event(id: u64, outcome: anyhow::Result<()>) -> anyhow::Result<()> {
        outcome
    }

    run_with_memory_client(async |_| {
        assert_eq!(handle_event(1, Err(anyhow::anyhow!("declined"))).await.unwrap_err().to_string(), "declined");
        handle_event(1, Ok(())).await.unwrap();
        handle_event(2, Ok(())).await.unwrap();
        tokio::time::sleep(Duration::from_hours(23)).await;
        let error = handle_event(1, Ok(())).await.unwrap_err().downcast().unwrap();
        assert_matches!(error, LockError::AlreadyDone { expires_in, .. } if expires_in == Some(Duration::from_hours(1)));
        tokio::time::sleep(Duration::from_hours(1)).await;
        handle_event(1, Ok(())).await.unwrap();
    })
    .await;
}

#[tokio::test]
async fn any_value_of_another_type_is_a_success() {
    #[redission_lock(key = "job", once = period, on_cancel = "finish")]
    async fn find_nothing(period: Duration) -> Option<u8> {
        None
    }

    run_with_memory_client(async |_| {
        assert_matches!(find_nothing(Duration::ZERO).await, Err(LockError::Invalid { .. }));
        assert_matches!(find_nothing(Duration::from_secs(60)).await, Ok(None));
        assert_matches!(find_nothing(Duration::from_secs(60)).await, Err(LockError::AlreadyDone { .. }));
    })
    .await;
}

/// A busy duplicate must be delivered again, because the holder may yet fail.
#[tokio::test]
async fn already_done_goes_to_or_else_and_not_to_on_busy() {
    #[redission_lock(key = "event", once = 60, wait = 0, on_busy = 409, or_else = |error| match error {
        LockError::AlreadyDone { .. } => 200,
        _ => 503,
    })]
    async fn get_status_code() -> u16 {
        201
    }

    run_with_memory_client(async |client| {
        let other_holder = client.simulate_busy("event").await.unwrap();
        assert_eq!(get_status_code().await, 409);
        other_holder.release().await.unwrap();
        assert_eq!([get_status_code().await, get_status_code().await], [201, 200]);
    })
    .await;
}

#[test]
fn a_blocking_function_records_only_its_success() {
    #[redission_lock(param = 1, once = "24h")]
    fn handle_event(id: u64, body: impl FnOnce() -> io::Result<()>) -> io::Result<()> {
        body()
    }

    let server = Server::start();
    for client in [Client::memory(), Client::connect_blocking(&server.get_url()).unwrap()] {
        client.scope_blocking(|| {
            let call =
                |id, body: &dyn Fn() -> io::Result<()>| handle_event(id, body).map_err(|error| error.kind());
            assert_eq!(call(1, &|| Err(ErrorKind::TimedOut.into())), Err(ErrorKind::TimedOut));
            assert!(catch_unwind(|| handle_event(1, || resume_unwind(Box::new(())))).is_err());
            assert_eq!(call(1, &|| Ok(())), Ok(()));
            assert_eq!(call(1, &|| Ok(())), Err(ErrorKind::AlreadyExists));

            // The call returns `Lost`, but its body has had its effect.
            let lose_lock = || Ok(client.force_unlock_blocking("lock:2").map(drop)?);
            assert_eq!(call(2, &lose_lock), Err(ErrorKind::Other));
            assert_eq!(call(2, &|| Ok(())), Err(ErrorKind::AlreadyExists));
        });
    }
}
