//! The return-type rule, `or_else`, and inference in the body.

use std::convert::Infallible;
use std::error::Error;
use std::fmt::Display;
use std::io::{self, Read, Seek};
use std::sync::Arc;

use lock_core::{LockError, redission_lock};
use tracing::instrument::WithSubscriber;

use crate::run_with_memory_client;

#[derive(Debug, thiserror::Error)]
enum AppError {
    #[error(transparent)]
    Lock(#[from] LockError),
    #[error(transparent)]
    Parse(#[from] std::num::ParseIntError),
}

type AppResult<T> = Result<T, AppError>;

#[tokio::test]
async fn result_type_is_unchanged_and_contains_the_lock_error() {
    #[redission_lock(key = "k", wait = 0)]
    async fn return_alias() -> AppResult<()> {
        Ok(())
    }
    #[redission_lock(key = "k", wait = 0)]
    async fn return_io_result() -> io::Result<()> {
        Ok(())
    }
    #[redission_lock(key = "k", wait = 0)]
    async fn return_anyhow() -> anyhow::Result<()> {
        Ok(())
    }
    #[redission_lock(key = "k", wait = 0)]
    async fn return_boxed_error() -> std::result::Result<(), Box<dyn Error + Send + Sync>> {
        Ok(())
    }
    #[redission_lock(key = "k", wait = 0)]
    async fn return_generic_error<E: From<LockError>>() -> Result<(), E> {
        Ok(())
    }

    run_with_memory_client(async |client| {
        return_alias().await.unwrap();
        let _other_holder = client.simulate_busy("k").await.unwrap();
        assert!(matches!(return_alias().await, Err(AppError::Lock(LockError::Busy { .. }))));
        assert_eq!(return_io_result().await.unwrap_err().kind(), io::ErrorKind::ResourceBusy);
        assert!(return_anyhow().await.unwrap_err().is::<LockError>());
        assert!(return_boxed_error().await.unwrap_err().is::<LockError>());
        assert!(matches!(return_generic_error().await, Err(LockError::Busy { .. })));
    })
    .await;
}

#[tokio::test]
async fn any_other_type_is_wrapped() {
    #[redission_lock]
    async fn return_unit() {}
    #[redission_lock]
    async fn return_option(text: &str) -> Option<char> {
        if text == "early" {
            return None;
        }
        Some(text.chars().next()?.to_ascii_uppercase())
    }
    #[redission_lock(max_hold = "1ms")]
    async fn return_never() -> ! {
        loop {
            tokio::task::yield_now().await;
        }
    }

    run_with_memory_client(async |_| {
        let (): () = return_unit().await.unwrap();
        assert_eq!(return_option("a").await.unwrap(), Some('A'));
        assert_eq!(return_option("").await.unwrap(), None);
        assert_eq!(return_option("early").await.unwrap(), None);
        let ended: Result<Infallible, LockError> = return_never().await;
        assert!(matches!(ended, Err(LockError::Lost { .. })));
    })
    .await;
}

#[tokio::test]
async fn the_body_infers_as_without_the_attribute() {
    #[redission_lock]
    async fn return_coerced(number: u8) -> AppResult<Box<dyn Display>> {
        if number == 0 {
            return Ok(Box::new("none"));
        }
        Ok(Box::new(number))
    }
    #[redission_lock]
    async fn return_coerced_bare(number: u8) -> Box<dyn Display> {
        match number {
            0 => Box::new("none"),
            _ => Box::new(number),
        }
    }
    #[redission_lock]
    async fn parse_number(text: &str) -> AppResult<u8> {
        let number = text.parse()?;
        Ok(number)
    }
    #[redission_lock(key = "k")]
    async fn return_borrowed(words: &mut Vec<String>) -> &str {
        words.push("last".into());
        &words[0]
    }
    #[redission_lock]
    async fn return_opaque(count: u8) -> AppResult<impl Iterator<Item = impl Display>> {
        Ok(0..count)
    }
    #[redission_lock]
    async fn return_opaque_bare(count: u8) -> impl Display + Send {
        count
    }

    run_with_memory_client(async |_| {
        assert_eq!(return_coerced(0).await.unwrap().to_string(), "none");
        assert_eq!(return_coerced_bare(1).await.unwrap().to_string(), "1");
        assert_eq!(parse_number("7").await.unwrap(), 7);
        assert!(matches!(parse_number("x").await, Err(AppError::Parse(_))));
        assert_eq!(return_borrowed(&mut Vec::new()).await.unwrap(), "last");
        assert_eq!(return_opaque(3).await.unwrap().count(), 3);
        assert_eq!(return_opaque_bare(3).await.unwrap().to_string(), "3");
    })
    .await;
}

#[tokio::test]
async fn or_else_keeps_every_signature() {
    #[derive(Debug, PartialEq)]
    struct SearchResult(u8);
    fn format_error(error: LockError) -> Result<u8, String> {
        Err(error.to_string())
    }

    #[redission_lock(key = "k", wait = 0, or_else = drop)]
    async fn return_unit() {}
    #[redission_lock(key = "k", wait = 0, or_else = |_| SearchResult(fallback))]
    async fn search_items(fallback: u8) -> SearchResult {
        SearchResult(fallback + 1)
    }
    #[redission_lock(key = "k", or_else = format_error, wait = 0)]
    async fn return_foreign_error() -> Result<u8, String> {
        Ok(1)
    }
    #[redission_lock(key = "k", wait = 0, or_else = |error| Box::new(error.to_string().len()))]
    async fn return_coerced() -> Box<dyn Display> {
        Box::new("ran")
    }

    run_with_memory_client(async |client| {
        assert_eq!((search_items(1).await, return_foreign_error().await), (SearchResult(2), Ok(1)));
        assert_eq!(return_coerced().await.to_string(), "ran");
        let _other_holder = client.simulate_busy("k").await.unwrap();
        let (): () = return_unit().await;
        assert_eq!(search_items(1).await, SearchResult(1));
        assert!(return_foreign_error().await.unwrap_err().contains("is busy"));
        assert_ne!(return_coerced().await.to_string(), "ran");
    })
    .await;
}

#[tokio::test]
#[should_panic(expected = "reached `max_hold`")]
async fn or_else_may_diverge_in_a_function_that_never_returns() {
    #[redission_lock(max_hold = "1ms", or_else = |error| panic!("{error}"))]
    async fn run_as_leader() -> ! {
        loop {
            tokio::task::yield_now().await;
        }
    }
    run_with_memory_client(async |_| run_as_leader().await).await;
}

#[tokio::test]
async fn or_else_logs_every_error_but_busy() {
    #[redission_lock(key = "k", wait = 0, or_else = |_| ())]
    async fn ignore_errors() {}

    async fn capture_log(call: impl Future<Output = ()>) -> String {
        let file = Arc::new(tempfile::tempfile().unwrap());
        call.with_subscriber(tracing_subscriber::fmt().with_ansi(false).with_writer(file.clone()).finish())
            .await;
        let (mut file, mut log) = (&*file, String::new());
        file.rewind().unwrap();
        file.read_to_string(&mut log).unwrap();
        log
    }

    run_with_memory_client(async |client| {
        let other_holder = client.simulate_busy("k").await.unwrap();
        assert_eq!(capture_log(ignore_errors()).await, "");
        drop(other_holder);
        client.shutdown().await;
        let log = capture_log(ignore_errors()).await;
        assert!(log.contains("WARN") && log.contains("attribute::return_type::ignore_errors"), "{log}");
        assert!(log.contains("shut down"), "{log}");
    })
    .await;
}
