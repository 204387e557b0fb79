//! The attribute combined with other macros and with itself, and in recursion.

use std::sync::LazyLock;

use async_trait::async_trait;
use futures_util::future::BoxFuture;
use lock_core::{Client, LockError, redission_lock};
use tracing::instrument::WithSubscriber;
use tracing::{Span, instrument};

use crate::{get_lock_name, is_locked, run_with_memory_client};

async fn get_lock_name_after_yield() -> String {
    tokio::task::yield_now().await;
    get_lock_name()
}

#[async_trait]
trait Account: Sync {
    async fn withdraw(&mut self, id: u32, amount: u64) -> Result<String, LockError>;
    async fn audit(&self, id: &str) -> String;

    #[redission_lock(key = "close:{id}")]
    async fn close(&self, id: u32) -> String {
        assert_eq!(id, 7);
        get_lock_name_after_yield().await
    }
}

struct Bank {
    locks: Client,
    paid: u64,
}

#[async_trait]
impl Account for Bank {
    #[redission_lock(param = 1, client = self.locks)]
    #[instrument(skip(self))]
    async fn withdraw(&mut self, id: u32, mut amount: u64) -> Result<String, LockError> {
        amount += u64::from(id);
        self.paid += amount;
        Ok(get_lock_name_after_yield().await)
    }

    #[instrument(skip(self))]
    #[redission_lock(key = "{self.paid}:{id}", wait = 0, or_else = |_| format!("{id} is busy"))]
    async fn audit(&self, id: &str) -> String {
        get_lock_name_after_yield().await
    }
}

#[tokio::test]
async fn an_async_trait_method_is_locked_while_it_runs_not_while_it_is_created() {
    run_with_memory_client(async |client| {
        let mut account: Box<dyn Account> = Box::new(Bank { locks: client.clone(), paid: 0 });
        let call = account.withdraw(7, 23);
        assert!(!is_locked(client, "lock:7").await);
        assert_eq!(call.await.unwrap(), "lock:7");
        assert!(!is_locked(client, "lock:7").await);

        assert_eq!(account.close(7).await.unwrap(), "close:7");
        assert_eq!(account.audit("a").await, "30:a");
        let _other_holder = client.simulate_busy("30:a").await.unwrap();
        assert_eq!(account.audit("a").await, "a is busy");
    })
    .await;
}

#[tokio::test]
async fn recursion_re_enters() {
    #[redission_lock(param = 1, wait = 0)]
    async fn recurse_pinned(id: u8, depth: u32) -> Result<u32, LockError> {
        Ok(if depth == 0 { 0 } else { Box::pin(recurse_pinned(id, depth - 1)).await? + 1 })
    }
    #[redission_lock(param = 1, wait = 0)]
    fn recurse_boxed(id: &str, depth: u32) -> BoxFuture<'_, Result<u32, LockError>> {
        Box::pin(async move { Ok(if depth == 0 { 0 } else { recurse_boxed(id, depth - 1).await? + 1 }) })
    }

    let client = Client::memory();
    let both = async move {
        client.scope(async { (recurse_pinned(1, 10).await, recurse_boxed("a", 10).await) }).await
    };
    assert!(matches!(tokio::spawn(both).await.unwrap(), (Ok(10), Ok(10))));
}

#[tokio::test]
async fn a_function_that_returns_an_async_block_is_locked_while_the_block_runs() {
    #[redission_lock]
    fn return_opaque(id: u8) -> impl Future<Output = String> + Send {
        async move { get_lock_name_after_yield().await + &id.to_string() }
    }
    run_with_memory_client(async |_| assert_eq!(return_opaque(1).await.unwrap(), "lock:11")).await;
}

#[tokio::test]
async fn lower_of_two_stacked_locks_is_acquired_first() {
    #[redission_lock(key = "inner:{a}")]
    #[redission_lock(key = "outer:{b}")]
    async fn lock_both(a: u8, (b, _): (u8, u8), client: &Client) -> (String, bool) {
        (get_lock_name(), is_locked(client, "outer:2").await)
    }
    run_with_memory_client(async |client| {
        assert_eq!(lock_both(1, (2, 3), client).await.unwrap(), ("inner:1".into(), true))
    })
    .await;
}

#[tokio::test]
async fn instrument_works_on_either_side() {
    struct Secret(u8);
    fn get_lock_and_span_names() -> (String, &'static str) {
        (get_lock_name(), Span::current().metadata().unwrap().name())
    }

    #[instrument(skip(secret))]
    #[redission_lock(param = 1)]
    async fn instrument_above(id: u8, Secret(secret): Secret, _: Secret) -> (String, &'static str) {
        assert_eq!(secret, 2);
        get_lock_and_span_names()
    }
    #[redission_lock(param = 1)]
    #[instrument(skip(secret))]
    async fn instrument_below(id: u8, Secret(secret): Secret, _: Secret) -> (String, &'static str) {
        assert_eq!(secret, 2);
        get_lock_and_span_names()
    }

    run_with_memory_client(async |_| {
        assert_eq!(
            instrument_above(1, Secret(2), Secret(3)).await.unwrap(),
            ("lock:1".into(), "instrument_above")
        );
        assert_eq!(
            instrument_below(1, Secret(2), Secret(3)).await.unwrap(),
            ("lock:1".into(), "instrument_below")
        );
    })
    .with_subscriber(tracing_subscriber::fmt().with_test_writer().finish())
    .await;
}

#[tokio::test]
async fn instrument_below_records_the_variables_of_a_pattern() {
    fn double(number: u8) -> u8 {
        number * 2
    }
    #[redission_lock(key = "k")]
    #[instrument(fields(doubled = double(right)))]
    async fn list_span_fields((left, _): (u8, u8), (_, right): (u8, u8), _: u8) -> Vec<&'static str> {
        Span::current().metadata().unwrap().fields().iter().map(|field| field.name()).collect()
    }

    let call = run_with_memory_client(async |_| list_span_fields((1, 2), (3, 4), 5).await.unwrap());
    let fields = call.with_subscriber(tracing_subscriber::fmt().with_test_writer().finish()).await;
    assert_eq!(fields, ["left", "right", "doubled"]);
}

static CLIENT: LazyLock<Client> = LazyLock::new(Client::memory);

#[tokio::test]
#[redission_lock(key = "test", client = CLIENT)]
async fn attribute_works_below_tokio_test() {
    assert_eq!(get_lock_name_after_yield().await, "test");
}

#[test]
fn attribute_works_above_and_below_tokio_main() {
    #[redission_lock(key = "main:{name}", client = CLIENT)]
    #[tokio::main(flavor = "current_thread")]
    async fn run_above(name: String) -> String {
        get_lock_name_after_yield().await
    }
    #[tokio::main(flavor = "current_thread")]
    #[redission_lock(key = "main:{name}", client = CLIENT)]
    async fn run_below(name: String) -> String {
        get_lock_name_after_yield().await
    }
    #[tokio::main(worker_threads = 1)]
    #[redission_lock(param = 1, client = CLIENT)]
    async fn parse_below(text: &str) -> anyhow::Result<u8> {
        Ok(text.parse()?)
    }

    assert_eq!(run_above("a".into()).unwrap(), "main:a");
    assert_eq!(run_below("b".into()).unwrap(), "main:b");
    assert_eq!(parse_below("7").unwrap(), 7);
}
