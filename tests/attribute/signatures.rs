//! The forms of function that the attribute accepts, and the properties that it preserves.

use std::cell::Cell;
use std::fmt::Display;
use std::pin::Pin;
use std::rc::Rc;
use std::sync::{Arc, Mutex};

use lock_core::{LockError, redission_lock};

use crate::{get_lock_name, run_with_memory_client};

struct Counter(u32);

impl Counter {
    #[redission_lock]
    async fn borrow_count(&self) -> &u32 {
        &self.0
    }

    #[redission_lock(key = "counter:{self.0}")]
    async fn add_step(&mut self, mut step: u32) -> &mut Self {
        step *= 2;
        self.0 += step;
        self
    }

    #[redission_lock(key = "counter:{self.0}")]
    async fn into_incremented(mut self) -> Self {
        self.0 += 1;
        self
    }

    #[redission_lock]
    async fn get_from_arc(self: Arc<Self>) -> u32 {
        self.0
    }

    #[redission_lock]
    async fn get_from_pin(self: Pin<&mut Self>) -> u32 {
        self.0
    }

    #[redission_lock]
    async fn new(start: u32) -> Result<Self, LockError> {
        Ok(Self(start))
    }
}

#[tokio::test]
async fn every_receiver_works() {
    run_with_memory_client(async |_| {
        let mut counter = Counter::new(1).await.unwrap();
        assert_eq!(counter.add_step(2).await.unwrap().borrow_count().await.unwrap(), &5);
        assert_eq!(Pin::new(&mut counter).get_from_pin().await.unwrap(), 5);
        assert_eq!(Arc::new(counter.into_incremented().await.unwrap()).get_from_arc().await.unwrap(), 6);
    })
    .await;
}

#[tokio::test]
async fn generics_lifetimes_and_patterns_work() {
    #[redission_lock]
    async fn take_generics<'a, T, const N: usize>(first: &'a T, second: impl Display) -> (&'a T, String)
    where
        T: Display + ?Sized,
    {
        (first, format!("{} {N}", get_lock_name()))
    }
    #[redission_lock(key = "k")]
    async fn take_patterns(
        [first, .., last]: [u8; 4],
        all @ (a, _): (u8, u8),
        (ref mut text,): (String,),
    ) -> String {
        text.push('!');
        format!("{first}{last}{a}{}{text}", all.1)
    }

    run_with_memory_client(async |_| {
        assert_eq!(take_generics::<str, 3>("a", 1.5).await.unwrap(), ("a", "lock:a:1.5 3".into()));
        assert_eq!(take_patterns([1, 0, 0, 2], (3, 4), ("x".into(),)).await.unwrap(), "1234x!");
    })
    .await;
}

#[tokio::test]
async fn trait_implementations_and_default_methods_work() {
    trait Store {
        type Error: From<LockError>;
        fn name(&self) -> &str;
        fn put(&self, id: u8) -> impl Future<Output = Result<String, Self::Error>> + Send;

        #[redission_lock(key = self.name())]
        async fn clear(&self) -> Result<String, Self::Error> {
            Ok(get_lock_name())
        }
    }
    impl Store for Counter {
        type Error = LockError;

        fn name(&self) -> &str {
            "counter"
        }

        #[redission_lock]
        async fn put(&self, id: u8) -> Result<String, LockError> {
            Ok(get_lock_name())
        }
    }

    run_with_memory_client(async |_| {
        assert_eq!(Counter(0).put(1).await.unwrap(), "lock:1");
        assert_eq!(Counter(0).clear().await.unwrap(), "counter");
    })
    .await;
}

/// Shadows the names that an expansion might use, with arguments and with items.
#[expect(dead_code, unused_macros, reason = "the expansion must not use these items")]
mod shadowing_items {
    struct Result;
    struct Option;
    struct Some;
    struct None;
    struct Ok;
    struct Err;
    struct Duration;
    struct LockError;
    mod core {}
    mod lock_core {}
    macro_rules! format_args {
        () => {};
    }
    macro_rules! concat {
        () => {};
    }

    #[::lock_core::redission_lock(key = "{__request}:{__result}", wait = 1)]
    pub async fn sum(__request: u8, __result: u8, (__argument3,): (u8,), __output: u8) -> u8 {
        let (guard, request, lock) = (1, 2, 3);
        __request + __result + __argument3 + __output + guard + request + lock
    }
}

#[tokio::test]
async fn expansion_is_hygienic() {
    run_with_memory_client(async |_| assert_eq!(shadowing_items::sum(10, 20, (30,), 40).await.unwrap(), 106))
        .await;
}

#[tokio::test]
async fn the_last_expression_may_borrow_an_argument_through_a_temporary() {
    #[redission_lock(key = "k")]
    async fn get_length(list: Mutex<Vec<u8>>) -> usize {
        list.lock().unwrap().len()
    }
    run_with_memory_client(async |_| assert_eq!(get_length(Mutex::new(vec![1])).await.unwrap(), 1)).await;
}

#[tokio::test]
async fn future_remains_send() {
    /// `Send` but not `Sync`, so a borrow of it that lived across an `await` would not compile.
    struct NotSync(Cell<u8>);
    impl Display for NotSync {
        fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
            self.0.get().fmt(f)
        }
    }

    #[redission_lock]
    async fn lock_derived(a: NotSync, b: &mut NotSync) {}
    #[redission_lock(keys = ["{a}", Rc::new(1)])]
    async fn lock_listed((a, _): (NotSync, u8)) -> Result<(), LockError> {
        Ok(())
    }
    #[redission_lock(key = "k")]
    async fn borrow_first<'a>(
        texts: &[&'a str],
    ) -> Result<&'a str, Box<dyn std::error::Error + Send + Sync>> {
        tokio::task::yield_now().await;
        Ok(texts[0])
    }
    fn require_send<F: Future + Send>(future: F) -> F {
        future
    }

    run_with_memory_client(async |_| {
        require_send(lock_derived(NotSync(1.into()), &mut NotSync(2.into()))).await.unwrap();
        require_send(lock_listed((NotSync(1.into()), 0))).await.unwrap();
        assert_eq!(require_send(async { borrow_first(&["a"]).await.unwrap() }).await, "a");
    })
    .await;
}

#[tokio::test]
async fn a_future_need_not_be_send() {
    #[redission_lock]
    async fn hold_rc(value: Rc<u8>) -> u8 {
        tokio::task::yield_now().await;
        *value
    }
    run_with_memory_client(async |_| assert_eq!(hold_rc(Rc::new(1)).await.unwrap(), 1)).await;
}

/// These functions become `fn .. -> impl Future`, because `String` is passed by value.
#[tokio::test]
async fn by_value_arguments_work_in_traits_and_in_recursion() {
    trait Formatter {
        async fn format_name(&self, suffix: String) -> Result<String, LockError>;

        #[redission_lock(key = "k")]
        async fn strip_prefix<'a>(&self, text: &'a str, prefix: String) -> Option<&'a str> {
            text.strip_prefix(&prefix)
        }
    }
    impl Formatter for Counter {
        #[redission_lock(key = "counter:{self.0}")]
        async fn format_name(&self, suffix: String) -> Result<String, LockError> {
            Ok(get_lock_name() + &suffix)
        }
    }
    #[redission_lock(key = "k", wait = 0)]
    async fn count_characters(mut text: String, offset: &u8) -> Result<u8, LockError> {
        Ok(if text.pop().is_some() { Box::pin(count_characters(text, offset)).await? + 1 } else { *offset })
    }

    let task = tokio::spawn(run_with_memory_client(async |_| {
        assert_eq!(Counter(7).format_name("!".into()).await.unwrap(), "counter:7!");
        assert_eq!(Counter(7).strip_prefix("ab", "a".into()).await.unwrap(), Some("b"));
        assert_eq!(count_characters("abc".into(), &1).await.unwrap(), 4);
    }));
    task.await.unwrap();
}
