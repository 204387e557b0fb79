//! Each option reaches the request. The clock is paused, so durations are exact and take no real time.

use std::future::pending;
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering::SeqCst};
use std::time::Duration;

use futures_util::future::join_all;
use lock_core::{Client, LockError, LossReason, redission_lock};
use tokio::time::{Instant, sleep, timeout};

use crate::{get_lock_name, is_locked, run_with_memory_client};

const SECOND: Duration = Duration::from_secs(1);

/// Returns the time until `call` fails with `Busy`, rounded to a tenth of a second.
async fn measure_seconds_until_busy(call: impl Future<Output = Result<(), LockError>>) -> f64 {
    let start = Instant::now();
    assert!(matches!(call.await, Err(LockError::Busy { .. })));
    (start.elapsed().as_secs_f64() * 10.0).round() / 10.0
}

#[tokio::test(start_paused = true)]
async fn wait_takes_seconds_units_and_durations() {
    #[redission_lock(key = "k")]
    async fn use_default() {}
    #[redission_lock(key = "k", wait = 0)]
    async fn wait_zero() {}
    #[redission_lock(key = "k", wait = 2)]
    async fn wait_whole_seconds() {}
    #[redission_lock(key = "k", wait = 0.5)]
    async fn wait_fraction() {}
    #[redission_lock(key = "k", wait = "1m 300ms")]
    async fn wait_with_units() {}
    #[redission_lock(key = "k", wait = timeout * 2)]
    async fn wait_computed(timeout: Duration) {}
    #[redission_lock(key = "k", wait = timeout)]
    async fn use_destructured((timeout, _): (Duration, u8)) {}
    #[redission_lock(key = "k", min_hold = 60)]
    async fn run_scheduled() {}

    run_with_memory_client(async |client| {
        let _other_holder = client.simulate_busy("k").await.unwrap();
        assert_eq!(measure_seconds_until_busy(use_default()).await, 5.0);
        assert_eq!(measure_seconds_until_busy(wait_zero()).await, 0.0);
        assert_eq!(measure_seconds_until_busy(wait_whole_seconds()).await, 2.0);
        assert_eq!(measure_seconds_until_busy(wait_fraction()).await, 0.5);
        assert_eq!(measure_seconds_until_busy(wait_with_units()).await, 60.3);
        assert_eq!(measure_seconds_until_busy(wait_computed(SECOND * 4)).await, 8.0);
        assert_eq!(measure_seconds_until_busy(use_destructured((SECOND, 0))).await, 1.0);
        assert_eq!(measure_seconds_until_busy(run_scheduled()).await, 0.0);
    })
    .await;
}

#[tokio::test(start_paused = true)]
async fn wait_forever_has_no_timeout() {
    #[redission_lock(key = "k", wait = "forever")]
    async fn wait_forever() {}

    run_with_memory_client(async |client| {
        let other_holder = client.simulate_busy("k").await.unwrap();
        let mut call = Box::pin(wait_forever());
        assert!(timeout(SECOND * 3600, &mut call).await.is_err());
        drop(other_holder);
        call.await.unwrap();
    })
    .await;
}

#[tokio::test]
async fn a_computed_lease_out_of_range_is_invalid() {
    #[redission_lock(key = "k", lease = lease)]
    async fn lock_with_lease(lease: Duration) {}

    run_with_memory_client(async |_| {
        assert!(lock_with_lease(SECOND * 60).await.is_ok());
        assert!(matches!(lock_with_lease(Duration::from_millis(99)).await, Err(LockError::Invalid { .. })));
    })
    .await;
}

#[tokio::test(start_paused = true)]
async fn max_hold_cancels_the_body_and_releases_the_lock() {
    #[redission_lock(key = "k", max_hold = "1m")]
    async fn run_forever() {
        pending::<()>().await;
    }

    run_with_memory_client(async |client| {
        let start = Instant::now();
        let outcome = run_forever().await;
        assert!(matches!(outcome, Err(LockError::Lost { reason: LossReason::MaxHold, finished: false, .. })));
        assert_eq!(start.elapsed().as_secs(), 60);
        assert!(!is_locked(client, "k").await);
    })
    .await;
}

#[tokio::test(start_paused = true)]
async fn min_hold_retains_the_lock_after_return() {
    #[redission_lock(key = "k", min_hold = 60)]
    async fn run_job() {}

    run_with_memory_client(async |_| {
        run_job().await.unwrap();
        sleep(SECOND * 59).await;
        assert!(matches!(run_job().await, Err(LockError::Busy { .. })));
        sleep(SECOND * 2).await;
        run_job().await.unwrap();
    })
    .await;
}

#[tokio::test(start_paused = true)]
async fn on_lost_selects_whether_the_body_is_cancelled() {
    async fn remove_lock() -> Option<LossReason> {
        assert!(lock_core::default_client().unwrap().simulate_loss(&get_lock_name()).unwrap());
        sleep(SECOND).await;
        lock_core::current().unwrap().loss()
    }
    #[redission_lock]
    async fn use_default() -> Option<LossReason> {
        remove_lock().await
    }
    #[redission_lock(on_lost = "cancel")]
    async fn cancel_on_loss() -> Option<LossReason> {
        remove_lock().await
    }
    #[redission_lock(on_lost = "finish")]
    async fn finish_on_loss() -> Option<LossReason> {
        remove_lock().await
    }

    run_with_memory_client(async |_| {
        assert!(matches!(use_default().await, Err(LockError::Lost { finished: false, .. })));
        assert!(matches!(cancel_on_loss().await, Err(LockError::Lost { finished: false, .. })));
        assert_eq!(finish_on_loss().await.unwrap(), Some(LossReason::Gone));
    })
    .await;
}

#[tokio::test(start_paused = true)]
async fn each_kind_admits_its_number_of_holders() {
    #[derive(Default)]
    struct ConcurrencyCounter {
        holder_count: AtomicUsize,
        max_holder_count: AtomicUsize,
    }
    impl ConcurrencyCounter {
        async fn hold_briefly(&self) {
            self.max_holder_count.fetch_max(self.holder_count.fetch_add(1, SeqCst) + 1, SeqCst);
            sleep(SECOND / 10).await;
            self.holder_count.fetch_sub(1, SeqCst);
        }
        #[redission_lock]
        async fn lock_plain(&self) {
            self.hold_briefly().await;
        }
        #[redission_lock(read)]
        async fn lock_read(&self) {
            self.hold_briefly().await;
        }
        #[redission_lock(write)]
        async fn lock_write(&self) {
            self.hold_briefly().await;
        }
        #[redission_lock(fair)]
        async fn lock_fair(&self) {
            self.hold_briefly().await;
        }
        #[redission_lock(permits = 3)]
        async fn lock_three_permits(&self) {
            self.hold_briefly().await;
        }
        #[redission_lock(key = "computed", permits = count)]
        async fn lock_computed_permits(&self, count: u32) {
            self.hold_briefly().await;
        }
    }
    async fn measure_max_holders(call: impl AsyncFn(&ConcurrencyCounter) -> Result<(), LockError>) -> usize {
        let counter = ConcurrencyCounter::default();
        join_all((0..5).map(|_| call(&counter))).await.into_iter().for_each(Result::unwrap);
        counter.max_holder_count.into_inner()
    }

    run_with_memory_client(async |_| {
        assert_eq!(measure_max_holders(ConcurrencyCounter::lock_plain).await, 1);
        assert_eq!(measure_max_holders(ConcurrencyCounter::lock_read).await, 5);
        assert_eq!(measure_max_holders(ConcurrencyCounter::lock_write).await, 1);
        assert_eq!(measure_max_holders(ConcurrencyCounter::lock_fair).await, 1);
        assert_eq!(measure_max_holders(ConcurrencyCounter::lock_three_permits).await, 3);
        assert_eq!(measure_max_holders(async |counter| counter.lock_computed_permits(2).await).await, 2);
    })
    .await;
}

#[tokio::test]
async fn fenced_tokens_increase_for_each_compatible_kind() {
    fn get_token() -> Option<u64> {
        lock_core::current().unwrap().token()
    }
    #[redission_lock]
    async fn lock_unfenced() -> Option<u64> {
        get_token()
    }
    #[redission_lock(fenced)]
    async fn lock_plain() -> Option<u64> {
        get_token()
    }
    #[redission_lock(fenced, fair)]
    async fn lock_fair() -> Option<u64> {
        get_token()
    }
    #[redission_lock(write, fenced)]
    async fn lock_write() -> Option<u64> {
        get_token()
    }
    #[redission_lock(key = "job", fenced, min_hold = 1)]
    async fn run_scheduled() -> Option<u64> {
        get_token()
    }

    run_with_memory_client(async |_| {
        assert_eq!(lock_unfenced().await.unwrap(), None);
        assert!(lock_plain().await.unwrap().unwrap() < lock_plain().await.unwrap().unwrap());
        assert!(lock_fair().await.unwrap().unwrap() < lock_fair().await.unwrap().unwrap());
        assert!(lock_write().await.unwrap().unwrap() < lock_write().await.unwrap().unwrap());
        assert!(run_scheduled().await.unwrap().is_some());
    })
    .await;
}

#[tokio::test]
async fn client_takes_a_client_a_reference_or_a_smart_pointer() {
    struct Service {
        locks: Client,
    }
    impl Service {
        #[redission_lock(key = "k", client = self.locks)]
        async fn use_client_field(&mut self) -> bool {
            is_locked(&self.locks, "k").await
        }
        #[redission_lock(keys = ["j", "k"], client = &self.locks)]
        async fn use_client_reference(&self) -> bool {
            is_locked(&self.locks, "k").await
        }
    }
    #[redission_lock(key = "k", client = locks)]
    async fn use_shared_client(locks: Arc<Client>) -> bool {
        is_locked(&locks, "k").await
    }
    #[redission_lock(key = "k", client = locks.clone())]
    async fn use_destructured(Service { locks }: Service) -> bool {
        is_locked(&locks, "k").await
    }

    run_with_memory_client(async |default| {
        let _other_holder = default.simulate_busy("k").await.unwrap();
        let mut service = Service { locks: Client::memory() };
        assert!(service.use_client_field().await.unwrap());
        assert!(service.use_client_reference().await.unwrap());
        assert!(use_shared_client(Arc::new(Client::memory())).await.unwrap());
        assert!(use_destructured(service).await.unwrap());
    })
    .await;
}

mod facade {
    pub use lock_core as locks;
}

#[tokio::test]
async fn crate_names_a_re_export() {
    #[facade::locks::redission_lock(crate = "facade::locks", param = 1, on_lost = "finish")]
    async fn lock_through_facade(id: u8) -> String {
        get_lock_name()
    }
    run_with_memory_client(async |_| assert_eq!(lock_through_facade(1).await.unwrap(), "lock:1")).await;
}

#[tokio::test]
async fn option_expressions_can_await_and_return_early() {
    #[redission_lock(key = async { text.trim() }.await.parse::<u8>()?)]
    async fn parse_key(text: String) -> anyhow::Result<String> {
        Ok(get_lock_name())
    }
    #[redission_lock(key = async { text.trim() }.await)]
    async fn trim_key(text: String) -> String {
        get_lock_name()
    }

    run_with_memory_client(async |_| {
        assert_eq!(parse_key(" 07".into()).await.unwrap(), "7");
        assert!(parse_key("x".into()).await.unwrap_err().is::<std::num::ParseIntError>());
        assert_eq!(trim_key(" a ".into()).await.unwrap(), "a");
    })
    .await;
}

#[tokio::test]
async fn options_are_evaluated_at_the_first_poll() {
    #[redission_lock(key = counter.fetch_add(1, SeqCst))]
    async fn count_evaluations(counter: Arc<AtomicUsize>) {}

    let counter = Arc::new(AtomicUsize::new(0));
    let call = count_evaluations(counter.clone());
    assert_eq!(counter.load(SeqCst), 0);
    Client::memory().scope(call).await.unwrap();
    assert_eq!(counter.load(SeqCst), 1);
}
