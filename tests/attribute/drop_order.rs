//! Arguments drop as they do without the attribute, and before the release.

use std::cell::RefCell;
use std::fmt;
use std::rc::Rc;

use lock_core::{Hold, redission_lock};

use crate::run_with_memory_client;

#[derive(Default)]
struct DropLog {
    hold: RefCell<Option<Hold>>,
    /// What was dropped, and whether the lock was held then.
    drops: RefCell<Vec<(&'static str, bool)>>,
}

struct DropRecorder(&'static str, Rc<DropLog>);

impl Drop for DropRecorder {
    fn drop(&mut self) {
        let locked = self.1.hold.borrow().as_ref().is_some_and(|hold| hold.loss().is_none());
        self.1.drops.borrow_mut().push((self.0, locked));
    }
}

impl fmt::Display for DropRecorder {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(self.0)
    }
}

/// Defines the same method with any attribute, and a function that calls it and returns the drops.
macro_rules! define_method {
    ($(#[$attribute:meta])* $name:ident) => {
        impl DropRecorder {
            $(#[$attribute])*
            async fn $name(
                self,
                _: DropRecorder,
                _unused: DropRecorder,
                (_left, _, _right): (DropRecorder, DropRecorder, DropRecorder),
                partly_used: DropRecorder,
                [_first, ..]: [DropRecorder; 2],
                _: DropRecorder,
            ) {
                let _local = DropRecorder("local", partly_used.1.clone());
                partly_used.1.hold.replace(lock_core::current());
                tokio::task::yield_now().await;
            }
        }

        async fn $name() -> (Vec<&'static str>, Vec<bool>) {
            let log = Rc::new(DropLog::default());
            let recorder = |name| DropRecorder(name, log.clone());
            let triple = (recorder("left"), recorder("middle"), recorder("right"));
            let _ = recorder("self").$name(recorder("a"), recorder("b"), triple, recorder("c"), [recorder("first"), recorder("rest")], recorder("d")).await;
            log.drops.take().into_iter().unzip()
        }
    };
}

define_method!(unlocked);
define_method!(
    #[redission_lock(key = "k")]
    by_key
);
define_method!(
    #[redission_lock(param = 1)]
    by_param
);

#[tokio::test]
async fn unbound_parts_drop_before_the_release_with_instrument_below() {
    struct Pair {
        id: u8,
        _recorder: DropRecorder,
    }
    #[redission_lock(key = "k")]
    #[tracing::instrument(skip(log))]
    async fn drop_parts(_: DropRecorder, (log, _): (Rc<DropLog>, DropRecorder), Pair { id, .. }: Pair) -> u8 {
        log.hold.replace(lock_core::current());
        id
    }

    let log = Rc::new(DropLog::default());
    let recorder = |name| DropRecorder(name, log.clone());
    let pair = Pair { id: 7, _recorder: recorder("field") };
    let call = drop_parts(recorder("argument"), (log.clone(), recorder("element")), pair);
    assert_eq!(run_with_memory_client(async |_| call.await).await.unwrap(), 7);
    assert_eq!(log.drops.take(), [("field", true), ("element", true), ("argument", true)]);
}

#[tokio::test]
async fn arguments_drop_in_the_usual_order_while_the_lock_is_held() {
    let (unlocked_order, _) = unlocked().await;
    assert_eq!(unlocked_order.len(), 11);
    let expected = (unlocked_order, vec![true; 11]);
    run_with_memory_client(async |_| {
        assert_eq!(by_key().await, expected);
        assert_eq!(by_param().await, expected);
    })
    .await;
}

#[tokio::test(start_paused = true)]
async fn failed_acquire_drops_each_argument_once() {
    run_with_memory_client(async |client| {
        let _other_holder = client.simulate_busy("k").await.unwrap();
        let (mut dropped, _) = by_key().await;
        dropped.sort_unstable();
        assert_eq!(dropped, ["a", "b", "c", "d", "first", "left", "middle", "rest", "right", "self"]);
    })
    .await;
}

#[redission_lock(key = "inner")]
#[redission_lock(key = "outer")]
async fn ignore_argument_under_two_locks(_: DropRecorder, log: &DropLog) {
    log.hold.replace(lock_core::current());
}

#[tokio::test]
async fn an_unnamed_argument_drops_under_both_of_two_locks() {
    let log = Rc::new(DropLog::default());
    let call = ignore_argument_under_two_locks(DropRecorder("unnamed", log.clone()), &log);
    run_with_memory_client(async |_| call.await).await.unwrap();
    assert_eq!(log.drops.take(), [("unnamed", true)]);
}
