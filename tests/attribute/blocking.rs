//! The attribute on a plain `fn`. These tests have no runtime, unless they say so.

#![deny(warnings, unused, unused_qualifications, unused_results, let_underscore_drop)]
#![deny(clippy::all, clippy::pedantic, clippy::nursery, clippy::shadow_same)]

use std::cell::RefCell;
use std::fmt::Display;
use std::ops::Add;
use std::rc::Rc;
use std::time::Duration;

use lock_core::{Client, LockError, LossReason, StatusKind, redission_lock};
use rayon::prelude::*;

use crate::get_lock_name;

fn run_with_memory_client(test: impl FnOnce(&Client)) {
    let client = Client::memory();
    client.scope_blocking(|| test(&client));
}

#[redission_lock(param = 1, wait = 0, lease = 10)]
fn withdraw(account: &str, mut amount: u64) -> Result<(String, u64), LockError> {
    amount += 1;
    Ok((get_lock_name(), amount))
}

#[test]
fn the_body_runs_only_under_the_lock() {
    run_with_memory_client(|client| {
        assert_eq!(withdraw("alice", 1).unwrap(), ("lock:alice".to_owned(), 2));
        assert!(client.status_blocking("lock:alice").unwrap().is_none());
        let _other_holder = client.simulate_busy_blocking("lock:alice").unwrap();
        assert!(matches!(withdraw("alice", 1), Err(LockError::Busy { .. })));
    });
}

#[test]
fn the_return_type_rule_applies() {
    #[redission_lock(key = "k", wait = 0)]
    fn return_nothing() {}

    #[redission_lock(key = "k", wait = 0)]
    fn parse_number(text: &str) -> anyhow::Result<u8> {
        if text.is_empty() {
            return Ok(0);
        }
        Ok(text.parse()?)
    }

    #[redission_lock(key = "k", wait = 0, or_else = |error| Err(format!("{id}: {error}")))]
    fn keep_signature(id: u8) -> Result<u8, String> {
        Ok(id)
    }

    #[redission_lock(key = "k")]
    fn diverge() -> ! {
        panic!("the body ran")
    }

    run_with_memory_client(|client| {
        let _: fn() -> Result<!, LockError> = diverge;
        assert!(matches!(return_nothing(), Ok(())));
        assert_eq!((parse_number("").unwrap(), parse_number("7").unwrap()), (0, 7));
        assert!(parse_number("x").unwrap_err().is::<std::num::ParseIntError>());
        assert_eq!(keep_signature(1), Ok(1));

        let _other_holder = client.simulate_busy_blocking("k").unwrap();
        assert!(matches!(return_nothing(), Err(LockError::Busy { .. })));
        assert!(parse_number("7").unwrap_err().is::<LockError>());
        assert!(keep_signature(1).unwrap_err().starts_with("1: lock \"k\" is busy"));
    });
}

struct Shop {
    locks: Client,
    items: Vec<String>,
}

impl Shop {
    #[redission_lock(key = "item:{index}", client = self.locks, wait = 0, on_busy = &mut self.items[0])]
    fn get_item(&mut self, index: usize) -> &mut String {
        &mut self.items[index]
    }

    #[redission_lock(keys = self.items, client = self.locks)]
    fn count_locks(self) -> usize {
        self.locks.activity().held
    }
}

trait Inventory {
    #[redission_lock(param = 1)]
    fn reserve_item(&self, item: u8) -> Result<String, LockError> {
        Ok(get_lock_name())
    }

    fn count_items(&self) -> usize;
}

impl Inventory for Shop {
    #[redission_lock(key = "count", or_else = |_| self.items.len() + 100, wait = 0)]
    fn count_items(&self) -> usize {
        self.items.len()
    }
}

#[test]
fn methods_and_traits_are_supported() {
    run_with_memory_client(|client| {
        let mut shop = Shop { locks: client.clone(), items: vec!["a".into(), "b".into()] };
        shop.get_item(1).unwrap().push('1');
        let _other_holders = ["item:1", "count"].map(|name| client.simulate_busy_blocking(name).unwrap());
        shop.get_item(1).unwrap().push('2');
        assert_eq!(shop.items, ["a2", "b1"]);
        assert_eq!((&shop as &dyn Inventory).reserve_item(7).unwrap(), "lock:7");
        assert_eq!(shop.count_items(), 102);
        assert_eq!(shop.count_locks().unwrap(), 4);
    });
}

#[test]
fn generics_patterns_and_opaque_types_are_supported() {
    #[redission_lock(param = 1)]
    fn apply<T: Display, const N: usize>(id: T, function: impl FnOnce(T) -> [T; N]) -> [T; N] {
        function(id)
    }

    #[redission_lock(key = "range:{start}:{end}")]
    fn make_range((start, end): (u8, u8), _: Rc<()>) -> impl Iterator<Item = (u8, String)> {
        let name = get_lock_name();
        (start..end).map(move |index| (index, name.clone()))
    }

    #[redission_lock]
    fn get_addend(value: u8) -> impl Add<u8, Output = u8> {
        value
    }

    #[redission_lock(param = 1)]
    fn strip_prefix<'a>(text: &'a str, prefix: &str) -> Option<&'a str> {
        text.strip_prefix(prefix)?.get(..1)
    }

    run_with_memory_client(|_| {
        assert_eq!(apply(1, |id| [id, id]).unwrap(), [1, 1]);
        assert_eq!(make_range((1, 3), Rc::new(())).unwrap().next(), Some((1, "range:1:3".to_owned())));
        assert_eq!(get_addend(1).unwrap() + 1, 2);
        assert_eq!((strip_prefix("abc", "a").unwrap(), strip_prefix("abc", "x").unwrap()), (Some("b"), None));
    });
}

#[test]
fn each_kind_and_computed_option_is_applied() {
    fn get_kind() -> StatusKind {
        lock_core::default_client().unwrap().status_blocking("k").unwrap().unwrap().kind
    }

    #[redission_lock(key = "k", read)]
    fn read_value() -> StatusKind {
        get_kind()
    }

    #[redission_lock(key = "k", write, fenced)]
    fn write_value() -> (StatusKind, Option<u64>) {
        (get_kind(), lock_core::current().unwrap().token())
    }

    #[redission_lock(key = "k", permits = count.parse()?, lease = lease)]
    fn use_permit(count: &str, lease: Duration) -> anyhow::Result<StatusKind> {
        Ok(get_kind())
    }

    #[redission_lock(key = "job", fair, min_hold = "1h", on_busy = false)]
    fn run_job() -> bool {
        true
    }

    run_with_memory_client(|_| {
        assert_eq!(read_value().unwrap(), StatusKind::Read);
        assert_eq!(write_value().unwrap(), (StatusKind::Write, Some(1)));
        assert_eq!(use_permit("2", Duration::from_secs(1)).unwrap(), StatusKind::Permits);
        assert!(use_permit("x", Duration::from_secs(1)).unwrap_err().is::<std::num::ParseIntError>());
        assert_eq!((run_job().unwrap(), run_job().unwrap()), (true, false));
    });
}

#[test]
fn once_records_only_a_success() {
    #[redission_lock(key = "event", once = "1h")]
    fn handle_event(text: &str) -> anyhow::Result<u8> {
        Ok(text.parse()?)
    }

    run_with_memory_client(|client| {
        assert!(handle_event("x").unwrap_err().is::<std::num::ParseIntError>());
        assert_eq!(handle_event("7").unwrap(), 7);
        assert!(matches!(handle_event("7").unwrap_err().downcast(), Ok(LockError::AlreadyDone { .. })));

        let unchecked = client.lock("other").once(Duration::from_hours(1)).run_blocking(|| "x".parse::<u8>());
        assert!(matches!(unchecked, Err(LockError::Invalid { .. })));
    });
}

#[test]
fn a_loss_is_visible_in_the_body_and_in_the_result() {
    fn lose_lock() -> Option<LossReason> {
        assert!(lock_core::default_client().unwrap().simulate_loss("k").unwrap());
        lock_core::current().unwrap().loss()
    }

    #[redission_lock(key = "k")]
    fn report_loss(result: std::io::Result<()>) -> std::io::Result<()> {
        assert_eq!(lose_lock(), Some(LossReason::Gone));
        result
    }

    #[redission_lock(key = "k", on_lost = "finish")]
    fn ignore_loss() -> Option<LossReason> {
        lose_lock()
    }

    run_with_memory_client(|_| {
        assert!(report_loss(Ok(())).unwrap_err().to_string().contains("was lost"));
        assert_eq!(report_loss(Err(std::io::Error::other("own"))).unwrap_err().to_string(), "own");
        assert_eq!(ignore_loss().unwrap(), Some(LossReason::Gone));
    });
}

#[test]
fn arguments_drop_in_their_usual_order_before_the_release() {
    type DropLog = RefCell<Vec<(u8, bool)>>;
    struct DropRecorder<'a>(u8, &'a DropLog);

    impl Drop for DropRecorder<'_> {
        fn drop(&mut self) {
            self.1.borrow_mut().push((self.0, lock_core::current().is_some()));
        }
    }

    macro_rules! define_method {
        ($(#[$attribute:meta])* $name:ident) => {
            impl DropRecorder<'_> {
                $(#[$attribute])*
                fn $name(self, _: Self, (_left, _): (Self, Self), _last: Self) {
                    let _local = DropRecorder(9, self.1);
                }
            }
        };
    }
    define_method!(drop_unlocked);
    define_method!(
        #[redission_lock(key = "k")]
        drop_locked
    );

    run_with_memory_client(|_| {
        let log = DropLog::default();
        let make = |id| DropRecorder(id, &log);
        make(0).drop_unlocked(make(1), (make(2), make(3)), make(4));
        let expected: Vec<_> = log.take().into_iter().map(|(id, _)| (id, true)).collect();
        make(0).drop_locked(make(1), (make(2), make(3)), make(4)).unwrap();
        assert_eq!(log.take(), expected);
    });
}

#[test]
fn other_attributes_stack() {
    #[redission_lock(key = "inner:{id}")]
    #[redission_lock(key = "outer:{id}")]
    #[tracing::instrument]
    fn count_locks(id: u8, (offset, _): (usize, u8)) -> Result<usize, LockError> {
        Ok(lock_core::default_client()?.activity().held + offset)
    }

    #[tracing::instrument(err)]
    #[redission_lock]
    fn get_name(id: u8) -> Result<String, LockError> {
        Ok(get_lock_name())
    }

    run_with_memory_client(|_| {
        assert_eq!(count_locks(1, (10, 3)).unwrap(), 12);
        assert_eq!(get_name(1).unwrap(), "lock:1");
    });
}

#[redission_lock(param = 1, wait = 0)]
fn withdraw_repeatedly(account: &str, count: u64) -> Result<u64, LockError> {
    Ok(if count == 0 { withdraw(account, 0)?.1 } else { withdraw_repeatedly(account, count - 1)? + 1 })
}

#[test]
fn nested_calls_reenter_also_on_a_rayon_worker() {
    let client = Client::memory();
    let call = |account: u8| client.scope_blocking(|| withdraw_repeatedly(&account.to_string(), 2).unwrap());
    assert_eq!(call(0), 3);
    assert_eq!((0..8).into_par_iter().map(call).sum::<u64>(), 24);
}

#[tokio::test]
async fn an_async_body_reenters_a_blocking_function() {
    #[redission_lock(param = 1)]
    async fn withdraw_twice(account: &'static str) -> anyhow::Result<u64> {
        let first = withdraw(account, 1)?.1;
        Ok(first + tokio::task::spawn_blocking(|| withdraw(account, 2)).await??.1)
    }

    assert_eq!(Client::memory().scope(withdraw_twice("alice")).await.unwrap(), 5);
}
