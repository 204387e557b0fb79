//! An annotated function's future is at most `MAX_OVERHEAD_BYTES` larger than without the attribute.
//!
//! The assertions are constants, so `cargo check --release --test attribute` checks the release layout.

use std::hint::black_box;

use lock_core::{LockError, redission_lock};
use tokio::task::yield_now;

use crate::run_with_memory_client;

const MAX_OVERHEAD_BYTES: usize = 1024;
const BUFFER_BYTES: usize = 16 * 1024;

struct Order {
    id: u8,
    payload: [u8; BUFFER_BYTES],
}

async fn consume_order(order: Order) -> u8 {
    yield_now().await;
    order.payload[0]
}

const fn get_future_size<A, F: Future>(_function: &impl Fn(A) -> F) -> usize {
    size_of::<F>()
}

/// Defines a module with the same functions under any attribute, or none.
macro_rules! define_functions {
    ($(#[$attribute:meta])* $module:ident) => {
        mod $module {
            use super::*;

            $(#[$attribute])*
            pub async fn use_large_local(id: u8) -> Result<u8, LockError> {
                let buffer = [id; BUFFER_BYTES];
                yield_now().await;
                Ok(black_box(&buffer)[0])
            }

            $(#[$attribute])*
            pub async fn nest_twice(id: u8) -> Result<u8, LockError> {
                use_large_local(id).await
            }

            $(#[$attribute])*
            pub async fn nest_three_times(id: u8) -> Result<u8, LockError> {
                nest_twice(id).await
            }

            $(#[$attribute])*
            pub async fn borrow_large_argument(order: Order) -> Result<u8, LockError> {
                let payload = &order.payload;
                yield_now().await;
                Ok(payload[0])
            }

            $(#[$attribute])*
            pub async fn ignore_large_argument(_: Order) -> Result<u8, LockError> {
                Ok(1)
            }

            $(#[$attribute])*
            pub async fn forward_large_argument(order: Order) -> Result<u8, LockError> {
                borrow_large_argument(order).await
            }
        }
    };
}

define_functions!(unlocked);
define_functions!(
    #[redission_lock(key = "k")]
    locked
);
define_functions!(
    #[redission_lock(keys = ["j", "k"], on_busy = Ok(0), or_else = Err)]
    with_fallbacks
);
define_functions!(
    #[redission_lock(key = "k", on_cancel = "finish")]
    finishing
);

macro_rules! assert_overhead {
    ($locked:path, $unlocked:path, $level_count:expr) => {
        const _: () = assert!(
            get_future_size(&$locked) <= get_future_size(&$unlocked) + $level_count * MAX_OVERHEAD_BYTES
        );
    };
}

macro_rules! assert_module_overhead {
    ($($module:ident),*) => {$(
        assert_overhead!($module::use_large_local, unlocked::use_large_local, 1);
        assert_overhead!($module::nest_three_times, unlocked::nest_three_times, 3);
        assert_overhead!($module::borrow_large_argument, unlocked::borrow_large_argument, 1);
        assert_overhead!($module::ignore_large_argument, unlocked::ignore_large_argument, 1);
        assert_overhead!($module::forward_large_argument, unlocked::forward_large_argument, 2);
    )*};
}

assert_module_overhead!(locked, with_fallbacks, finishing);

#[redission_lock(key = "order:{order.id}")]
async fn name_by_large_argument(order: Order) -> u8 {
    consume_order(order).await
}

async fn name_by_large_argument_unlocked(order: Order) -> u8 {
    consume_order(order).await
}

assert_overhead!(name_by_large_argument, name_by_large_argument_unlocked, 1);

#[tokio::test]
async fn body_and_arguments_are_stored_inline() {
    let order = Order { id: 7, payload: [3; BUFFER_BYTES] };
    let sizes = [
        (get_future_size(&locked::use_large_local), get_future_size(&unlocked::use_large_local)),
        (get_future_size(&locked::nest_three_times), get_future_size(&unlocked::nest_three_times)),
        (get_future_size(&locked::ignore_large_argument), get_future_size(&unlocked::ignore_large_argument)),
        (get_future_size(&name_by_large_argument), get_future_size(&name_by_large_argument_unlocked)),
    ];
    // A future that boxed its body or its arguments would be smaller than the unlocked one.
    for (locked_size, unlocked_size) in sizes {
        println!("{locked_size} bytes with the attribute, {unlocked_size} without");
        assert!(locked_size >= unlocked_size);
    }
    assert_eq!(run_with_memory_client(async |_| locked::nest_three_times(5).await).await.unwrap(), 5);
    assert_eq!(run_with_memory_client(async |_| name_by_large_argument(order).await).await.unwrap(), 3);
}
