//! With `ReleaseMode::Background`, a call returns once its release is written.

use lock_core::ReleaseMode;
use lock_testkit::wait_until_blocking;

use crate::harness::*;

fn make_background_request(fixture: &Fixture) -> Request {
    fixture.make_request().lease(LONG_LEASE).release(ReleaseMode::Background)
}

pub async fn a_background_release_does_not_await_its_reply(fixture: &Fixture<'_>) {
    // A call that leaves the rest of `min_hold` awaits the reply.
    let request = make_background_request(fixture).min_hold(Duration::ZERO);
    request.clone().run(async {}).await.unwrap();
    wait_until_idle(&fixture.client).await;

    let fault_handle = request.run(async { fixture.inject_fault(Fault::HoldReply) }).await.unwrap();
    assert!(fixture.client.activity().releasing > 0);
    // This blocks the runtime, so only a release that is already written can free the lock.
    wait_until_blocking("the lock is free", || fixture.list_keys().is_empty());
    drop(fault_handle);
}

pub async fn a_call_after_a_background_release_is_not_busy(fixture: &Fixture<'_>) {
    let request = make_background_request(fixture).min_hold(Duration::ZERO);
    for wait in [ms(0), LONG_WAIT_TIMEOUT].repeat(20) {
        request.clone().wait(wait).run(async {}).await.unwrap();
    }
}

pub async fn a_background_release_completes_if_its_runtime_stops(fixture: &Fixture<'_>) {
    let request = make_background_request(fixture);
    let run_call = || {
        let runtime = build_runtime();
        runtime.block_on(request.run(async {})).map(|()| runtime)
    };
    let idle_runtime = std::thread::scope(|scope| scope.spawn(run_call).join()).unwrap().unwrap();
    wait_until_idle(&fixture.client).await;
    fixture.wait_until_unlocked().await;
    idle_runtime.shutdown_background();
}
