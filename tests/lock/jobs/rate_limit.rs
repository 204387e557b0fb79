use super::*;

#[tokio::test(start_paused = true)]
async fn retry_after_is_exact_on_a_paused_clock() {
    let client = Client::memory();
    let make_request = || client.lock("api").permits(5).min_hold(ms(1000));
    for _ in 0..5 {
        make_request().run(async {}).await.unwrap();
        sleep(ms(100)).await;
    }
    for expected in [ms(500), ms(100), ms(100)] {
        let refused = make_request().run(must_not_run()).await;
        assert_matches!(refused, Err(LockError::Busy { retry_after: Some(delay), .. }) if delay == expected);
        sleep(expected).await;
        make_request().run(async {}).await.unwrap();
    }
}

#[tokio::test]
async fn a_burst_of_refused_calls_shares_script_calls() {
    const CALL_COUNT: u64 = 1000;
    let server = Server::start();
    let client = connect_client(&server).await;
    let calls =
        (0..CALL_COUNT).map(|_| spawn(client.lock("api").permits(5).min_hold(LONG_LEASE).run(async {})));
    let outcomes: Vec<_> = join_all(calls).await.into_iter().map(Result::unwrap).collect();
    assert_eq!(outcomes.iter().filter(|outcome| outcome.is_ok()).count(), 5);
    for error in outcomes.into_iter().filter_map(Result::err) {
        assert_matches!(error, LockError::Busy { retry_after: Some(_), .. });
    }
    assert!(server.get_call_count("evalsha") < CALL_COUNT / 10);
}
