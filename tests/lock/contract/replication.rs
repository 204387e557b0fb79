//! With replicas, a grant is replicated before the body starts.

use crate::harness::*;

fn list_replicas(deployment: &dyn Deployment) -> Vec<&Server> {
    deployment.get_nodes().iter().filter(|node| !node.is_primary()).collect()
}

pub async fn a_grant_without_the_required_acknowledgement_is_rolled_back(
    deployment: &dyn Deployment,
    _: &[Fixture<'_>],
) {
    let fixtures = Fixture::for_all_kinds_with(deployment, require_one_replica).await;
    join_all(fixtures.iter().map(Fixture::warm_up)).await;
    let replicas = list_replicas(deployment);
    replicas.iter().for_each(|replica| replica.pause());
    let refused = fixtures.iter().map(async |fixture| {
        let error = fixture.make_request().wait(Duration::ZERO).run(must_not_run()).await.unwrap_err();
        assert_matches!(error, LockError::Unavailable { .. });
        assert_error_contains(&error, "replica");
        fixture.assert_no_leaks().await;
    });
    join_all(refused).await;

    replicas.iter().for_each(|replica| replica.resume());
    for fixture in &fixtures {
        let count_copies = |replica: &&Server| replica.query::<Vec<String>>(&["KEYS", &fixture.name]).len();
        assert_eq!(
            fixture
                .make_request()
                .run(async { replicas.iter().map(count_copies).sum::<usize>() })
                .await
                .unwrap(),
            1
        );
    }
}

pub async fn a_renewal_without_the_required_acknowledgement_does_not_count(
    deployment: &dyn Deployment,
    _: &[Fixture<'_>],
) {
    let fixtures = Fixture::for_all_kinds_with(deployment, require_one_replica).await;
    join_all(fixtures.iter().map(Fixture::warm_up)).await;
    let holders = join_all(
        fixtures.iter().map(|fixture| RunningCall::start(fixture.make_request().lease(SHORT_LEASE))),
    )
    .await;
    let replicas = list_replicas(deployment);
    replicas.iter().for_each(|replica| replica.pause());
    for error in join_all(holders.into_iter().map(RunningCall::wait_until_stopped)).await {
        assert_matches!(error, LockError::Lost { reason: LossReason::Expired, .. });
    }
    replicas.iter().for_each(|replica| replica.resume());
}

pub async fn by_default_paused_replicas_cost_no_held_lock(
    deployment: &dyn Deployment,
    fixtures: &[Fixture<'_>],
) {
    let lease = 3 * SHORT_LEASE;
    let holders =
        join_all(fixtures.iter().map(|fixture| RunningCall::start(fixture.make_request().lease(lease))))
            .await;
    let replicas = list_replicas(deployment);
    replicas.iter().for_each(|replica| replica.pause());
    sleep(lease).await;
    for running in holders {
        running.finish().await.unwrap();
    }
    join_all(fixtures.iter().map(Fixture::wait_until_unlocked)).await;
    replicas.iter().for_each(|replica| replica.resume());
}
