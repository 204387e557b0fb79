//! Leader election. With `LONG_LEASE`, only a release or a notification can explain any progress.

use lock_core::Election;

use crate::harness::*;

fn make_election(client: &Client, fixture: &Fixture, value: &str) -> Election {
    client.create_election(&fixture.name).lease(LONG_LEASE).value(value)
}

/// Returns a leader with its token, and a candidate of the other client that waits.
async fn start_two_candidates(fixture: &Fixture<'_>) -> (Candidate, u64, Candidate) {
    let checker = ExclusionChecker::default();
    let mut first = Candidate::spawn(make_election(&fixture.client, fixture, "first"), &checker);
    let token = first.wait_for_term().await;
    let second = Candidate::spawn(make_election(&fixture.other_client, fixture, "second"), &checker);
    wait_until_waiter_count(&fixture.other_client, 1).await;
    (first, token, second)
}

pub async fn one_candidate_leads_and_the_next_follows_its_resignation(fixture: &Fixture<'_>) {
    let observer = fixture.other_client.create_election(&fixture.name);
    assert_eq!(observer.get_leader().await.unwrap(), None);
    let (first, first_token, mut second) = start_two_candidates(fixture).await;
    let leader = observer.get_leader().await.unwrap().unwrap();
    assert_eq!((&*leader.value, leader.token), ("first", first_token));
    assert_eq!(leader.holder.process, Some(std::process::id()));

    assert!(!second.election.publish_value("second, changed").await.unwrap());
    first.resign().await;
    let second_token = second.wait_for_term().await;
    assert!(second_token > first_token);
    let leader = observer.get_leader().await.unwrap().unwrap();
    assert_eq!((&*leader.value, leader.token), ("second, changed", second_token));

    // A candidate that resigns while it waits never leads.
    let third =
        Candidate::spawn(make_election(&fixture.client, fixture, "third"), &ExclusionChecker::default());
    wait_until_waiter_count(&fixture.client, 1).await;
    third.resign().await;
    second.resign().await;
    assert_eq!(observer.get_leader().await.unwrap(), None);
}

pub async fn a_deposed_leader_is_stopped_and_campaigns_again(fixture: &Fixture<'_>) {
    let mut candidate =
        Candidate::spawn(make_election(&fixture.client, fixture, ""), &ExclusionChecker::default());
    let first_token = candidate.wait_for_term().await;
    fixture.force_unlock().await;
    let second_token = candidate.wait_for_term().await;
    assert!(second_token > first_token);
    assert_eq!(candidate.election.get_leader().await.unwrap().unwrap().token, second_token);
    candidate.resign().await;
}

pub async fn a_completed_or_cancelled_term_frees_the_election(fixture: &Fixture<'_>) {
    let election = make_election(&fixture.client, fixture, "");
    let resigned = election.run_as_leader(async |_| election.resign().await).await;
    assert_matches!(resigned, Ok(None));
    let output =
        election.run_as_leader(async |token| lock_core::current().unwrap().token() == Some(token)).await;
    assert_matches!(output, Ok(Some(true)));
    fixture.assert_unlocked().await;

    let (first, _, mut second) = start_two_candidates(fixture).await;
    abort_task(first.campaign).await;
    second.wait_for_term().await;
    second.resign().await;
}

pub async fn an_observer_is_notified_of_each_change(fixture: &Fixture<'_>) {
    let mut leader_watch = fixture.other_client.create_election(&fixture.name).watch_leader();
    assert_eq!(leader_watch.wait_for_change().await.unwrap(), None);
    let (first, _, mut second) = start_two_candidates(fixture).await;
    wait_for_leader(&mut leader_watch, Some("first")).await;
    for value in ["", "1 2 3", "'); return 1 --\n锁"] {
        let (published, ()) =
            join!(first.election.publish_value(value), wait_for_leader(&mut leader_watch, Some(value)));
        assert!(published.unwrap());
    }
    // A dropped future loses no change, wherever it is dropped.
    for poll_count in 1..4 {
        let value = poll_count.to_string();
        first.election.publish_value(&value).await.unwrap();
        let cancelled =
            tokio::time::timeout(ms(50), cancel_after_polls(poll_count, leader_watch.wait_for_change()));
        match cancelled.await {
            Ok(Some(leader)) => assert_eq!(leader.unwrap().unwrap().value, value),
            _ => wait_for_leader(&mut leader_watch, Some(&value)).await,
        }
    }
    join!(first.resign(), wait_for_leader(&mut leader_watch, Some("second")));
    second.wait_for_term().await;
    join!(abort_task(second.campaign), wait_for_leader(&mut leader_watch, None));
}

pub async fn the_end_of_a_term_aborts_its_tasks(fixture: &Fixture<'_>) {
    let election = make_election(&fixture.client, fixture, "");
    let task = election.run_as_leader(async |_| Some(lock_core::spawn(pending::<()>()))).await;
    let joined = await_with_timeout("the abort", task.unwrap().flatten().unwrap()).await;
    assert!(joined.unwrap_err().is_cancelled());
    fixture.wait_until_unlocked().await;
}

pub async fn a_hand_over_has_low_latency(fixture: &Fixture<'_>) {
    let round = async || {
        let (first, _, mut second) = start_two_candidates(fixture).await;
        let (_, elapsed) = measure_duration(async { join!(first.resign(), second.wait_for_term()) }).await;
        second.resign().await;
        elapsed
    };
    assert_low_latency("the hand-over after a resignation", round).await;
}
