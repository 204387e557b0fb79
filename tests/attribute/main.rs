//! `#[redission_lock]`: accepted input, rejected input, and the behaviour of the generated functions.

mod blocking;
mod drop_order;
mod future_size;
mod lints;
mod names;
mod on_busy;
mod on_cancel;
mod on_redis;
mod once;
mod options;
mod return_type;
mod signatures;
mod spawn_blocking;
mod stacking;

use lock_core::Client;

/// Runs a test with its own in-memory default client.
async fn run_with_memory_client<T>(test: impl AsyncFnOnce(&Client) -> T) -> T {
    let client = Client::memory();
    client.scope(test(&client)).await
}

/// Returns the name of the lock that the calling body holds.
fn get_lock_name() -> String {
    lock_core::current().expect("the body runs under a lock").name().to_owned()
}

async fn is_locked(client: &Client, name: &str) -> bool {
    client.status(name).await.unwrap().is_some()
}

/// After a change to a message, `TRYBUILD=overwrite` rewrites the expected output.
#[test]
fn each_misuse_is_a_compile_error_with_its_fix() {
    let cases = trybuild::TestCases::new();
    cases.compile_fail("tests/attribute/misuse/*.rs");
    cases.compile_fail("tests/attribute/misuse/rustc_errors/*.rs");
}
