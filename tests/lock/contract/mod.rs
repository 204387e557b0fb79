//! The guarantees of every lock kind on every topology. Each test here covers all kinds.

mod background_release;
mod blocking;
mod data;
mod election;
mod exclusion;
mod inspection;
mod loss;
mod once;
mod outages;
mod ownership;
mod rate_limit;
mod release;
mod renewal;
mod replication;
mod resending;
mod waiting;

use crate::harness::*;

/// Makes a module of tests for each topology of a set. `$run` turns a topology and a function into a test.
///
/// The modules of emulated services start with `behind_`, for test filters.
#[rustfmt::skip]
macro_rules! suite {
    ($group:ident: $run:ident on $set:ident $tests:tt) => {
        mod $group {
            suite!(@$set ($run $tests));
        }
    };

    (@all_backends $suite:tt) => { suite!(@union [memory, all_servers] $suite); };
    (@all_servers $suite:tt) => { suite!(@union [tls, plaintext_servers] $suite); };
    (@plaintext_servers $suite:tt) => { suite!(@union [unproxied, sharding_proxy, slot_proxy] $suite); };
    // The slot proxy refuses a name whose braces form no hash tag.
    (@backends_for_any_name $suite:tt) => { suite!(@union [memory, tls, unproxied, sharding_proxy] $suite); };
    // Behind the sharding proxy, a holder notices a loss only at its next renewal.
    (@backends_with_tracking $suite:tt) => { suite!(@union [memory, tls, unproxied, slot_proxy] $suite); };
    (@unproxied $suite:tt) => {
        suite!(@module standalone = Topology::Standalone, $suite);
        suite!(@module behind_serverless_cluster = Topology::ServerlessCluster, $suite);
        suite!(@replicated_servers $suite);
    };
    (@replicated_servers $suite:tt) => {
        suite!(@module sentinel = Topology::Sentinel, $suite);
        suite!(@module cluster = Topology::Cluster, $suite);
    };
    (@memory $suite:tt) => { suite!(@module memory = None, $suite); };
    (@tls $suite:tt) => { suite!(@module tls = Topology::Tls, $suite); };
    (@sharding_proxy $suite:tt) => { suite!(@module behind_sharding_proxy = Topology::ShardingProxy, $suite); };
    (@slot_proxy $suite:tt) => { suite!(@module behind_slot_proxy = Topology::SlotProxy, $suite); };

    (@union [$($set:ident),+] $suite:tt) => { $(suite!(@$set $suite);)+ };
    (@module $module:ident = $topology:expr, ($run:ident $tests:tt)) => {
        mod $module {
            use crate::contract::*;
            suite!(@tests $run, $topology, $tests);
        }
    };
    (@tests $run:ident, $topology:expr, { $($file:ident::$test:ident,)+ }) => {
        $(#[test]
        fn $test() {
            $run($topology, $file::$test);
        })+
    };
}

/// `None` is `memory://`.
fn run_on_shared_servers(topology: impl Into<Option<Topology>>, test: impl AsyncFn(&Fixture) + Sync) {
    match topology.into() {
        Some(topology) => run_for_each_kind(topology.get_shared(), test),
        None => run_for_each_kind_in_memory(test),
    }
}

fn run_with_exclusive_kinds(topology: impl Into<Option<Topology>>, test: impl AsyncFn(&Fixture)) {
    run_with_kinds(topology.into(), &[Kind::Plain, Kind::Fair, Kind::Write, Kind::Fenced], test);
}

fn run_with_plain_kind(topology: impl Into<Option<Topology>>, test: impl AsyncFn(&Fixture)) {
    run_with_kinds(topology.into(), &[Kind::Plain], test);
}

/// Success markers are the only keys that `test` may leave.
fn run_with_kinds(topology: Option<Topology>, kinds: &[Kind], test: impl AsyncFn(&Fixture)) {
    let deployment = topology.map(Topology::get_shared);
    build_runtime().block_on(join_all(kinds.iter().map(async |&kind| {
        let fixture = match deployment {
            Some(deployment) => Fixture::new(deployment, kind).await,
            None => Fixture::in_memory(kind),
        };
        test(&fixture).await;
        for key in fixture.list_keys().iter().filter(|key| key.starts_with("redission_lock_done:")) {
            let primary = fixture.get_deployment().get_primary_for(key);
            assert_ne!(primary.query::<i64>(&["PTTL", key]), -1, "{key} has no TTL");
            primary.run_command(&["DEL", key]);
        }
        fixture.assert_no_leaks().await;
    })));
}

fn run_on_dedicated_servers(topology: Topology, test: impl AsyncFn(&dyn Deployment, &[Fixture])) {
    let deployment = topology.start();
    build_runtime().block_on(async {
        let fixtures = Fixture::for_all_kinds(&*deployment).await;
        join_all(fixtures.iter().map(Fixture::warm_up)).await;
        test(&*deployment, &fixtures).await;
        join_all(fixtures.iter().map(Fixture::assert_no_leaks)).await;
    });
}

suite! {
    all_backends: run_on_shared_servers on all_backends {
        exclusion::the_body_runs_under_the_lock,
        exclusion::the_body_of_a_busy_call_never_starts,
        exclusion::what_the_body_owns_drops_before_the_release,
        exclusion::contending_bodies_never_overlap,
        release::an_error_releases_before_the_caller_resumes,
        release::a_panic_releases,
        release::an_abort_releases,
        release::a_call_dropped_at_any_await_point_releases,
        release::a_waiter_dropped_at_any_await_point_leaves_the_queue,
        release::a_guard_dropped_anywhere_releases,
        release::shutdown_rejects_new_calls_and_keeps_held_locks,
        background_release::a_call_after_a_background_release_is_not_busy,
        background_release::a_background_release_completes_if_its_runtime_stops,
        renewal::a_slow_body_keeps_its_lock,
        renewal::an_unclaimed_grant_is_released,
        loss::force_unlock_stops_the_body,
        loss::on_lost_finish_lets_the_body_complete,
        loss::releasing_a_deleted_lock_returns_lost,
        loss::the_bodys_own_error_is_never_replaced,
        loss::a_guard_reports_its_loss,
        loss::max_hold_stops_the_body_and_releases,
        loss::a_former_holder_does_not_affect_its_successor,
        inspection::status_shows_the_function_and_duration_of_long_calls,
        inspection::status_shows_a_min_hold_remainder,
        ownership::a_nested_call_reenters_without_a_round_trip,
        ownership::a_nested_call_cannot_shorten_the_hold,
        ownership::joined_calls_are_serialized,
        ownership::a_spawned_task_is_a_new_owner,
        ownership::calls_inside_guard_run_reenter,
        ownership::counted_reentry_releases_with_the_last_guard,
        ownership::an_escaped_inner_call_stays_protected,
        waiting::the_wait_timeout_is_honoured,
        waiting::a_release_wakes_the_waiter,
        waiting::a_busy_client_does_not_starve_others,
        waiting::one_client_serves_sequential_and_concurrent_runtimes,
        blocking::a_blocking_body_runs_under_the_lock,
        blocking::a_busy_blocking_call_honours_its_wait,
        blocking::blocking_and_async_bodies_never_overlap,
        blocking::nested_blocking_and_async_calls_reenter,
        blocking::a_blocking_panic_releases,
        blocking::a_blocking_body_sees_its_loss,
        blocking::a_blocking_call_overtakes_a_waiter_of_its_stopped_runtime,
    }
}

suite! {
    unusual_names: run_on_shared_servers on backends_for_any_name {
        exclusion::any_text_is_a_name,
        inspection::a_listing_has_each_held_lock_once,
    }
}

suite! {
    with_tracking: run_on_shared_servers on backends_with_tracking {
        inspection::force_unlock_owner_stops_the_holder_and_spares_its_successor,
    }
}

suite! {
    on_servers: run_on_shared_servers on all_servers {
        renewal::a_body_that_blocks_its_thread_keeps_its_lock,
        blocking::a_slow_blocking_body_keeps_its_lock,
        loss::renewal_never_recreates_a_deleted_lock,
        loss::a_former_holder_does_not_affect_a_successor_on_the_same_client,
        waiting::a_waiter_detects_a_deletion_without_a_notification,
        data::other_data_under_the_name_is_not_modified,
        data::data_that_replaces_a_held_lock_is_not_modified,
        data::a_field_added_to_the_locks_hash_survives,
    }
}

// These match a request by its text, which TLS encrypts.
suite! {
    with_one_fault: run_on_shared_servers on plaintext_servers {
        background_release::a_background_release_does_not_await_its_reply,
        resending::a_resent_acquire_adds_one_hold,
        resending::a_resent_release_is_a_success,
        resending::a_resent_reentry_or_nested_release_counts_once,
        resending::a_delayed_release_does_not_affect_a_later_hold,
        resending::a_call_dropped_before_its_grant_arrives_releases,
        resending::a_failed_renewal_is_retried,
        waiting::a_release_just_before_the_subscription_is_not_missed,
        waiting::a_waiter_cancelled_while_subscribing_leaves_no_channel,
    }
}

suite! {
    in_an_outage: run_on_dedicated_servers on all_servers {
        outages::a_body_is_stopped_before_its_lease_can_end,
        outages::the_wait_timeout_is_honoured_without_replies,
        outages::an_unreachable_release_keeps_the_value_and_is_retried,
        outages::holders_and_waiters_survive_broken_connections,
        outages::script_flush_is_transparent,
    }
}

suite! {
    with_replicas: run_on_dedicated_servers on replicated_servers {
        replication::a_grant_without_the_required_acknowledgement_is_rolled_back,
        replication::a_renewal_without_the_required_acknowledgement_does_not_count,
        replication::by_default_paused_replicas_cost_no_held_lock,
    }
}

suite! {
    with_once: run_with_exclusive_kinds on all_backends {
        once::a_success_skips_duplicates_on_every_client,
        once::concurrent_duplicates_wait_for_the_outcome,
        once::a_call_runs_again_after_the_period,
        once::only_the_outermost_call_records,
        once::an_inheriting_task_delays_the_record_and_keeps_duplicates_out,
    }
}

suite! {
    once_with_tracking: run_with_exclusive_kinds on backends_with_tracking {
        once::the_next_call_runs_after_any_other_exit,
        once::a_body_that_succeeds_after_a_loss_is_recorded,
    }
}

suite! {
    once_with_unusual_names: run_with_exclusive_kinds on backends_for_any_name {
        once::names_with_the_same_hash_tag_have_separate_markers,
    }
}

suite! {
    once_with_one_fault: run_with_exclusive_kinds on plaintext_servers {
        once::a_resent_record_is_a_success,
    }
}

suite! {
    elections_and_rate_limits: run_with_plain_kind on all_backends {
        election::one_candidate_leads_and_the_next_follows_its_resignation,
        election::a_deposed_leader_is_stopped_and_campaigns_again,
        election::a_completed_or_cancelled_term_frees_the_election,
        election::an_observer_is_notified_of_each_change,
        election::the_end_of_a_term_aborts_its_tasks,
        election::a_hand_over_has_low_latency,
        rate_limit::no_period_has_more_starts_than_permits,
        rate_limit::a_call_after_retry_after_is_granted,
        rate_limit::retry_after_is_the_period_while_all_bodies_run,
    }
}

suite! {
    shared_holds: run_with_plain_kind on backends_with_tracking {
        inspection::force_unlock_owner_spares_the_other_holders,
    }
}
