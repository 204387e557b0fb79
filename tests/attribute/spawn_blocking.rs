//! A `spawn_blocking` closure in an annotated body keeps the lock after the call is cancelled.

use std::future::pending;
use std::pin::pin;
use std::sync::mpsc;
use std::time::Duration;

use futures_util::future::select;
use lock_core::{Client, LockError, redission_lock};
use lock_testkit::wait_until;
use tokio::runtime::Handle;
use tokio::sync::oneshot;
use tokio::task::{self, JoinSet, spawn_blocking};

use crate::{get_lock_name, is_locked, run_with_memory_client};

/// Blocking work that reports its start, and ends when the sender of `resume` is dropped.
struct BlockingWork {
    started: oneshot::Sender<()>,
    resume: mpsc::Receiver<()>,
}

impl BlockingWork {
    fn run_work(self) {
        self.started.send(()).unwrap();
        self.resume.recv().unwrap_err();
    }

    fn into_closure(self) -> impl FnOnce() + Send {
        || self.run_work()
    }
}

async fn assert_lock_outlives_cancellation<F: Future>(function: impl FnOnce(BlockingWork) -> F) {
    let (started, started_receiver) = oneshot::channel();
    let (resume_sender, resume) = mpsc::channel();
    let client = Client::memory();
    select(pin!(client.scope(function(BlockingWork { started, resume }))), started_receiver).await;

    let second_call = client.lock("k").wait(Duration::from_millis(20)).run(async {}).await;
    assert!(matches!(second_call, Err(LockError::Busy { .. })), "the lock was released during the closure");
    drop(resume_sender);
    wait_until("the closure's end releases the lock", async || !is_locked(&client, "k").await).await;
}

/// Defines a test whose annotated function evaluates `$spawn` and then waits to be cancelled.
macro_rules! define_tests {
    ($($name:ident: |$work:ident| $spawn:expr;)*) => {$(
        #[tokio::test]
        async fn $name() {
            #[redission_lock(key = "k")]
            async fn run_locked($work: BlockingWork) {
                let _task = $spawn;
                pending::<()>().await;
            }
            assert_lock_outlives_cancellation(run_locked).await;
        }
    )*};
}

define_tests! {
    imported_function_keeps_the_lock: |work| spawn_blocking(|| work.run_work()).await;
    full_path_keeps_the_lock: |work| ::tokio::task::spawn_blocking(move || work.run_work()).await;
    turbofish_keeps_the_lock: |work| task::spawn_blocking::<_, Option<fn() -> u8>>(|| {
        work.run_work();
        None
    },);
    handle_method_keeps_the_lock: |work| Handle::current().spawn_blocking(|| work.run_work()).await;
    handle_path_keeps_the_lock: |work| Handle::spawn_blocking(&Handle::current(), || work.run_work()).await;
    join_set_keeps_the_lock: |work| {
        let mut tasks = JoinSet::new();
        tasks.spawn_blocking_on(|| work.run_work(), &Handle::current());
        tasks
    };
    closure_from_a_block_keeps_the_lock: |work| spawn_blocking({
        let moved_work = work;
        move || moved_work.run_work()
    });
    closure_from_a_call_keeps_the_lock: |work| spawn_blocking(work.into_closure());
    boxed_closure_keeps_the_lock: |work| spawn_blocking(Box::new(|| work.run_work()) as Box<dyn FnOnce() + Send>);
    call_in_select_keeps_the_lock: |work| tokio::select! {
        result = spawn_blocking(|| work.run_work()) => result,
        () = pending() => unreachable!(),
    };
    call_in_a_closure_keeps_the_lock: |work| Some(work).map(|work| spawn_blocking(|| work.run_work()));
    library_function_keeps_the_lock: |work| lock_core::spawn_blocking(|| work.run_work());
}

#[tokio::test]
async fn call_under_async_trait_and_instrument_keeps_the_lock() {
    #[async_trait::async_trait]
    trait Store: Sync {
        #[tracing::instrument(skip_all)]
        #[redission_lock(key = "k")]
        async fn run_locked(&self, work: BlockingWork) {
            spawn_blocking(|| work.run_work()).await.unwrap();
        }
    }
    impl Store for () {}
    assert_lock_outlives_cancellation(|work| ().run_locked(work)).await;
}

#[tokio::test]
async fn closure_sees_the_hold_and_infers_its_output() {
    #[redission_lock(key = "k")]
    async fn parse_blocking(text: String) -> anyhow::Result<(String, u32)> {
        let bit_count = spawn_blocking(|| 7u8).await?.count_ones();
        spawn_blocking(move || Ok((get_lock_name(), text.parse::<u32>()? + bit_count))).await?
    }

    run_with_memory_client(async |client| {
        assert_eq!(parse_blocking("1".into()).await.unwrap(), ("k".into(), 4));
        assert!(!is_locked(client, "k").await);
    })
    .await;
}

#[tokio::test]
async fn unrelated_functions_with_the_same_name_are_unaffected() {
    macro_rules! define_modules {
        ($($module:ident: ($($parameters:tt)*) -> $output:ty $body:block)*) => {
            $(mod $module { pub fn spawn_blocking($($parameters)*) -> $output $body })*
        };
    }
    define_modules! {
        no_argument: () -> u8 { 1 }
        number: (value: u8) -> u8 { value }
        string: (text: String) -> usize { text.len() }
        slice: (text: &str) -> usize { text.len() }
        generic: (value: impl ToString) -> String { value.to_string() }
        shared: (function: impl Fn() -> u8) -> u8 { function() + function() }
        mutable: (mut function: impl FnMut()) -> () { function(); function() }
        unary: (function: impl Fn(&str) -> &str) -> usize { function(" a").len() }
        pointer: (function: fn() -> u8) -> u8 { function() }
        boxed: (function: Box<dyn FnOnce() -> u8>) -> u8 { function() }
    }
    fn get_three() -> u8 {
        3
    }

    #[redission_lock(key = "k")]
    async fn call_unrelated_functions(value: u8) {
        struct Pool;
        impl Pool {
            fn spawn_blocking(self) -> u8 {
                1
            }
        }
        assert_eq!(Pool.spawn_blocking() + Pool::spawn_blocking(Pool), 2);
        assert_eq!(no_argument::spawn_blocking(), 1);
        assert_eq!(number::spawn_blocking(value + 1), 3);
        assert_eq!(string::spawn_blocking("abc".into()), 3);
        assert_eq!(slice::spawn_blocking(value.to_string().as_str()), 1);
        assert_eq!(generic::spawn_blocking(value), "2");
        assert_eq!(shared::spawn_blocking(|| value), 4);
        let mut call_count = 0;
        mutable::spawn_blocking(|| call_count += 1);
        assert_eq!(call_count, 2);
        assert_eq!(unary::spawn_blocking(|text| text.trim()), 1);
        assert_eq!(pointer::spawn_blocking(|| 1) + pointer::spawn_blocking(get_three), 4);
        assert_eq!(boxed::spawn_blocking(Box::new(move || value)), 2);
        assert_eq!(stringify!(spawn_blocking(task)), "spawn_blocking(task)");
    }
    run_with_memory_client(async |_| call_unrelated_functions(2).await.unwrap()).await;
}
