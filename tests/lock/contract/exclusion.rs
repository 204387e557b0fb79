//! The body runs only under the lock, whatever its name.

use std::future::poll_fn;
use std::task::Poll;

use crate::harness::*;

pub async fn the_body_runs_under_the_lock(fixture: &Fixture<'_>) {
    let body = async {
        fixture.assert_locked().await;
        let hold = lock_core::current().unwrap();
        assert_eq!(hold.name(), fixture.name);
        assert_eq!(hold.token().is_some(), fixture.kind == Kind::Fenced);
        assert_eq!(hold.loss(), None);
        assert!(hold.time_left() > SHORT_LEASE);
        hold
    };
    let hold = fixture.make_request().run(body).await.unwrap();
    fixture.assert_unlocked().await;
    assert_eq!(hold.loss(), Some(LossReason::Released));
    assert!(lock_core::current().is_none());
}

pub async fn the_body_of_a_busy_call_never_starts(fixture: &Fixture<'_>) {
    let other_guard = fixture.make_conflicting_request().acquire().await.unwrap();
    for wait in [Duration::ZERO, SHORT_LEASE / 2] {
        let refused = fixture.make_request().wait(wait).run(must_not_run()).await;
        assert_matches!(refused, Err(LockError::Busy { name, .. }) if name.starts_with(&fixture.name));
    }
    other_guard.release().await.unwrap();
}

pub async fn what_the_body_owns_drops_before_the_release(fixture: &Fixture<'_>) {
    let drops_under_lock = AtomicU32::new(0);
    // Unlike an async block, this keeps what it owns until it is dropped itself.
    let body = |outcome: Poll<()>| {
        let owned = run_on_drop(|| {
            // Time for a release that was sent too early to arrive.
            std::thread::sleep(ms(100));
            drops_under_lock.fetch_add(run_on_new_runtime(|| fixture.get_hold_counts()).len() as u32, SeqCst);
        });
        poll_fn(move |_| {
            let _ = &owned;
            outcome
        })
    };

    fixture.make_request().run(body(Poll::Ready(()))).await.unwrap();
    assert_eq!(drops_under_lock.load(SeqCst), 1, "after a return");

    fixture.make_request().max_hold(ms(50)).run(body(Poll::Pending)).await.unwrap_err();
    assert_eq!(drops_under_lock.load(SeqCst), 2, "after max_hold");

    let (started, start) = tokio::sync::oneshot::channel();
    let call = fixture.make_request().run(async { join!(async { started.send(()) }, body(Poll::Pending)) });
    tokio::select! {
        ended = call => panic!("the call ended: {ended:?}"),
        _ = start => {}
    }
    assert_eq!(drops_under_lock.load(SeqCst), 3, "after a cancellation");
}

pub async fn contending_bodies_never_overlap(fixture: &Fixture<'_>) {
    let checker = ExclusionChecker::default();
    let contenders = [
        (&fixture.client, fixture.kind),
        (&fixture.other_client, fixture.kind),
        (&fixture.other_client, fixture.kind.get_conflicting_kind()),
    ];
    let contenders = contenders.iter().cycle().take(6).map(async |&(client, kind)| {
        for _ in 0..8 {
            kind.make_request(client, &fixture.name).run(checker.clone().hold_briefly(kind)).await.unwrap();
        }
    });
    join_all(contenders).await;
}

pub async fn any_text_is_a_name(fixture: &Fixture<'_>) {
    let longest = "#".to_owned() + &"x".repeat(16 * 1024 - fixture.name.len() - 1);
    let patterns = [
        "#a{b",
        "#a{}b",
        "#a}b",
        "#}{",
        "{}#",
        "{#}",
        "#{a}{b}",
        "{{#}}",
        " # \t\r\n",
        "#\0nul",
        "#订单🔒",
        "#*?[a-z]\\",
        "#%s%d%",
        "#'\"]]) return redis.call('flushall') --",
        "#:write",
        // One byte shorter, for the suffix of the second key.
        &longest[..longest.len() - usize::from(fixture.kind == Kind::Keys)],
    ];
    for pattern in patterns {
        let unusual = fixture.with_name(pattern.replace('#', &fixture.name));
        let guard =
            unusual.make_request().acquire().await.unwrap_or_else(|error| panic!("{pattern:?}: {error}"));
        assert_eq!(guard.name(), unusual.name);
        assert_eq!(unusual.get_hold_counts().await, [1], "{pattern:?}");
        unusual.assert_locked().await;
        let waiter = fixture.spawn_waiter(&unusual.other_client, unusual.make_conflicting_request()).await;
        guard.release().await.unwrap();
        waiter.await.unwrap().unwrap();
    }
}
