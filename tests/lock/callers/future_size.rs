//! The size of a call's future.

use std::hint::black_box;

use super::*;

const MAX_OVERHEAD_PER_LEVEL: usize = 1024;
const BUFFER_SIZE: usize = 16 * 1024;

async fn run_large_body() -> Result<(), LockError> {
    let buffer = [0_u8; BUFFER_SIZE];
    tokio::task::yield_now().await;
    black_box(&buffer);
    Ok(())
}

#[track_caller]
fn assert_overhead<F: Future, C: Future>(body: F, make_call: impl FnOnce(F) -> C) -> C {
    let (body_size, call_size) = (size_of::<F>(), size_of::<C>());
    println!("the body has {body_size} bytes and the call {call_size}");
    assert!(
        call_size <= body_size + MAX_OVERHEAD_PER_LEVEL,
        "a body of {body_size} bytes became {call_size}"
    );
    make_call(body)
}

#[tokio::test]
async fn each_level_adds_a_constant_to_the_size_of_the_body() {
    let client = Client::memory();
    let first = assert_overhead(run_large_body(), |body| client.lock("a").try_run(body));
    let second = assert_overhead(first, |body| client.lock_all(["b", "c"]).try_run(body));
    let third = assert_overhead(second, |body| client.lock("d").run(body));
    assert!(size_of_val(&third) > BUFFER_SIZE, "the body was moved to the heap");
    third.await.unwrap().unwrap();
}

#[tokio::test]
async fn every_way_to_run_a_body_stores_it_once() {
    let client = Client::memory();
    let make_request = || client.lock("name");
    assert_overhead(async {}, |body| make_request().run(body)).await.unwrap();
    assert_overhead(run_large_body(), |body| make_request().try_run_to_end(body)).await.unwrap();
    let request = make_request().on_busy(async |error| Err(error));
    assert_overhead(run_large_body(), |body| request.try_run(body)).await.unwrap();
    let guard = make_request().acquire().await.unwrap();
    assert_overhead(run_large_body(), |body| guard.run(body)).await.unwrap().unwrap();
}
