//! Annotated functions against a real server.

use std::future::pending;
use std::time::Instant;

use futures_util::future::join_all;
use lock_core::redis::AsyncCommands;
use lock_core::redis::aio::MultiplexedConnection;
use lock_core::{Client, LockError, StatusKind, redission_lock};
use lock_testkit::{Deployment, Server, TEST_TIMEOUT, wait_until};
use tokio::sync::oneshot;

use crate::get_lock_name;

async fn connect_client(server: &Server) -> Client {
    Client::connect(&server.get_url()).await.unwrap()
}

#[tokio::test]
async fn the_body_runs_between_the_lock_and_the_unlock() {
    #[redission_lock(param = 1, wait = 5, lease = 100)]
    async fn inspect_lock(id: u32, server: &Server, other_client: &Client) -> Result<(), LockError> {
        assert_eq!(server.query::<Vec<u32>>(&["HVALS", "lock:7"]), [1]);
        assert!((30..=100).contains(&server.query::<i64>(&["TTL", "lock:7"])));
        assert!(matches!(other_client.scope(try_once(id)).await, Err(LockError::Busy { .. })));
        try_once(id).await
    }
    #[redission_lock(wait = 0)]
    async fn try_once(id: u32) {}

    let server = Server::start();
    let (client, other_client) = (connect_client(&server).await, connect_client(&server).await);
    client.scope(inspect_lock(7, &server, &other_client)).await.unwrap();
    assert_eq!(server.list_keys("*"), [""; 0]);
}

#[tokio::test(flavor = "multi_thread")]
async fn different_functions_on_different_clients_lose_no_update() {
    async fn add_amount(mut redis: MultiplexedConnection, key: &str, amount: i64) -> anyhow::Result<()> {
        let balance: Option<i64> = redis.get(key).await?;
        Ok(redis.set(key, balance.unwrap_or(0) + amount).await?)
    }
    #[redission_lock(param = 1, wait = 60)]
    async fn deposit(account: &str, redis: MultiplexedConnection) -> anyhow::Result<()> {
        add_amount(redis, account, 3).await
    }
    #[redission_lock(param = 2, wait = 60)]
    async fn withdraw(redis: MultiplexedConnection, account: &str) -> anyhow::Result<()> {
        add_amount(redis, account, -1).await
    }

    let server = Server::start();
    let redis =
        redis::Client::open(server.get_url()).unwrap().get_multiplexed_async_connection().await.unwrap();
    let (depositor, withdrawer) = (connect_client(&server).await, connect_client(&server).await);
    let (deposits, withdrawals) = tokio::join!(
        depositor.scope(join_all((0..100).map(|_| deposit("alice", redis.clone())))),
        withdrawer.scope(join_all((0..100).map(|_| withdraw(redis.clone(), "alice")))),
    );
    deposits.into_iter().chain(withdrawals).for_each(Result::unwrap);
    assert_eq!(server.query::<i64>(&["GET", "alice"]), 200);
    assert_eq!(server.query::<i64>(&["TTL", "alice"]), -1, "the lock is not the key it is named after");
}

#[tokio::test]
async fn an_error_a_panic_and_an_abort_all_release() {
    enum Exit {
        Error,
        Panic,
        Hang(oneshot::Sender<()>),
    }
    #[redission_lock(key = "k", lease = "1h", client = client)]
    async fn exit_body(client: Client, exit: Exit) -> anyhow::Result<()> {
        match exit {
            Exit::Error => anyhow::bail!("declined"),
            Exit::Panic => panic!("on purpose"),
            Exit::Hang(entered) => entered.send(()).unwrap(),
        }
        pending().await
    }

    let server = Server::start();
    let client = connect_client(&server).await;
    let is_free = async || server.list_keys("*").is_empty();

    assert_eq!(exit_body(client.clone(), Exit::Error).await.unwrap_err().to_string(), "declined");
    assert!(is_free().await);

    assert!(tokio::spawn(exit_body(client.clone(), Exit::Panic)).await.unwrap_err().is_panic());
    wait_until("the panic releases", is_free).await;

    let (entered, has_entered) = oneshot::channel();
    let call = tokio::spawn(exit_body(client.clone(), Exit::Hang(entered)));
    has_entered.await.unwrap();
    call.abort();
    wait_until("the abort releases", is_free).await;
}

#[tokio::test]
async fn loss_detected_at_release_replaces_a_value_but_not_the_bodys_error() {
    type Outcome = Result<(), &'static str>;
    fn remove_lock<T>(server: &Server, value: T) -> T {
        server.run_command(&["DEL", &get_lock_name()]);
        value
    }
    #[redission_lock(key = "kept", lease = "1h")]
    async fn return_result(server: &Server, value: anyhow::Result<()>) -> anyhow::Result<()> {
        remove_lock(server, value)
    }
    #[redission_lock(key = "wrapped", lease = "1h")]
    async fn return_wrapped(server: &Server, value: Outcome) -> Outcome {
        remove_lock(server, value)
    }
    #[redission_lock(key = "plain", lease = "1h")]
    async fn return_unit(server: &Server) {
        remove_lock(server, ());
    }
    #[redission_lock(key = "handled", lease = "1h", or_else = |_| Err("lost"))]
    async fn return_with_fallback(server: &Server, value: Outcome) -> Outcome {
        remove_lock(server, value)
    }

    let server = Server::start();
    let calls = async {
        let lost = return_result(&server, Ok(())).await.unwrap_err();
        assert!(matches!(lost.downcast(), Ok(LockError::Lost { finished: true, .. })));
        assert_eq!(return_result(&server, Err(anyhow::anyhow!("own"))).await.unwrap_err().to_string(), "own");
        assert!(matches!(return_wrapped(&server, Ok(())).await, Err(LockError::Lost { .. })));
        assert!(matches!(return_wrapped(&server, Err("own")).await, Ok(Err("own"))));
        assert!(matches!(return_unit(&server).await, Err(LockError::Lost { .. })));
        assert_eq!(return_with_fallback(&server, Ok(())).await, Err("lost"));
        assert_eq!(return_with_fallback(&server, Err("own")).await, Err("own"));
    };
    connect_client(&server).await.scope(calls).await;
}

#[tokio::test]
async fn each_kind_is_stored_as_that_kind() {
    async fn get_stored_kind() -> StatusKind {
        lock_core::default_client().unwrap().status(&get_lock_name()).await.unwrap().unwrap().kind
    }
    #[redission_lock(read)]
    async fn lock_read() -> StatusKind {
        get_stored_kind().await
    }
    #[redission_lock(write)]
    async fn lock_write() -> StatusKind {
        get_stored_kind().await
    }
    #[redission_lock(permits = 2)]
    async fn lock_permits() -> StatusKind {
        get_stored_kind().await
    }
    #[redission_lock(key = "k", fair, wait = "forever")]
    async fn lock_fair() -> StatusKind {
        get_stored_kind().await
    }

    let server = Server::start();
    let other_holder = connect_client(&server).await.lock("k").fair().acquire().await.unwrap();
    let release_once_queued = async {
        wait_until("the caller queues", async || !server.list_keys("redisson_lock_queue:{k}").is_empty())
            .await;
        other_holder.release().await.unwrap();
    };
    let calls = async {
        assert!(matches!(lock_read().await, Ok(StatusKind::Read)));
        assert!(matches!(lock_write().await, Ok(StatusKind::Write)));
        assert!(matches!(lock_permits().await, Ok(StatusKind::Permits)));
        assert!(matches!(tokio::join!(lock_fair(), release_once_queued).0, Ok(StatusKind::Exclusive)));
    };
    connect_client(&server).await.scope(calls).await;
}

#[tokio::test]
async fn the_body_does_not_run_when_redis_is_down() {
    #[redission_lock(key = "k", wait = "200ms")]
    async fn set_flag(ran: &mut bool) {
        *ran = true;
    }

    let server = Server::start();
    let client = connect_client(&server).await;
    server.kill();
    let mut ran = false;
    assert!(matches!(client.scope(set_flag(&mut ran)).await, Err(LockError::Unavailable { .. })));
    assert!(!ran);
}

#[tokio::test]
async fn a_background_release_returns_without_its_reply() {
    #[redission_lock(key = "async", lease = 600, release = "background")]
    async fn pause_async(server: &Server) {
        server.pause();
    }
    #[redission_lock(key = "blocking", lease = 600, release = "background")]
    fn pause_blocking(server: &Server) {
        server.pause();
    }

    let server = Server::start();
    // A call that waited for the reply would return only after this timeout.
    let client = Client::builder(&server.get_url()).command_timeout(TEST_TIMEOUT).connect().await.unwrap();
    for is_blocking in [false, true] {
        let start = Instant::now();
        let call = async { if is_blocking { pause_blocking(&server) } else { pause_async(&server).await } };
        client.scope(call).await.unwrap();
        assert!(start.elapsed() < TEST_TIMEOUT / 2, "returned after {:?}", start.elapsed());
        server.resume();
        wait_until("the release has its reply", async || client.activity().releasing == 0).await;
    }
    assert_eq!(server.list_keys("*"), [""; 0]);
}
