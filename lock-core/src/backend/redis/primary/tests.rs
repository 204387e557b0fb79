use std::assert_matches;

use super::*;

const LEASE: Duration = Duration::from_secs(10);

fn at_ms(milliseconds: u64) -> Timestamp {
    Timestamp::from_bits(0) + Duration::from_hours(1) + Duration::from_millis(milliseconds)
}

/// The `INFO` of a primary that has run for an hour.
fn make_info(offset: u64, replica_offsets: &[u64]) -> ServerInfo {
    let mut info = ServerInfo::from("run_id:first\nuptime_in_seconds:3600\nmaster_replid:stream\n");
    info.append("total_error_replies:0");
    info.append(&format!("connected_slaves:{}\nmaster_repl_offset:{offset}", replica_offsets.len()));
    for (index, offset) in replica_offsets.iter().enumerate() {
        info.append(&format!("slave{index}:state=online,offset={offset},lag=0"));
    }
    info
}

fn make_promoted_info(received_offset: u64) -> ServerInfo {
    let mut info = ServerInfo::from("run_id:second\nconnected_slaves:0\nmaster_replid2:stream\n");
    info.append(&format!("second_repl_offset:{}", received_offset + 1));
    info
}

fn read_marker(primary: &mut Primary, now: Timestamp, marker: Marker) {
    let update = primary.make_marker_update();
    primary.apply_marker(now, &update, marker);
}

fn start_primary(info: &ServerInfo) -> Primary {
    let mut primary = Primary::new(at_ms(0), &Settings::default(), info, 0);
    read_marker(&mut primary, at_ms(0), Marker::default());
    primary
}

fn observe(primary: &mut Primary, now: Timestamp, offset: u64, replica_offsets: &[u64]) -> ReplicationInfo {
    let replication = make_info(offset, replica_offsets).get_replication().unwrap();
    primary.observe_replication(now, now, &replication);
    replication
}

fn confirm(primary: &mut Primary, requested_at: Timestamp, is_conclusive: bool) {
    primary.set_confirmation(Some(Confirmation { requested_at, is_conclusive }));
}

/// Returns the successor of `primary`, first seen at 1 s, after its start delay.
fn replace_primary(primary: Primary, info: &ServerInfo) -> Primary {
    let mut successor = Primary::new(at_ms(1000), &Settings::default(), info, 0);
    successor.inherit_history(&primary.into_history().0);
    read_marker(&mut successor, at_ms(1000) + START_DELAY, Marker::default());
    successor
}

#[test]
fn a_write_needs_every_in_sync_replica() {
    let mut primary = start_primary(&make_info(50, &[50, 50]));
    assert_matches!(primary.commit_writes(at_ms(1), 1, None), Err(Refusal::TooFewAcks { .. }));
    assert_eq!(primary.commit_writes(at_ms(1), 2, None), Ok(()));
}

#[test]
fn a_loading_replica_is_not_in_sync_until_it_catches_up() {
    let mut primary = start_primary(&make_info(50, &[50, 0]));
    assert_eq!(primary.get_required_ack_count(), 1);
    observe(&mut primary, at_ms(100), 60, &[60, 55]);
    assert_eq!(primary.get_required_ack_count(), 2);
}

#[test]
fn a_reduced_set_needs_a_later_confirmation_that_expires() {
    let mut primary = start_primary(&make_info(50, &[50, 50]));
    observe(&mut primary, at_ms(100), 50, &[50]);
    confirm(&mut primary, at_ms(99), true);
    assert_matches!(primary.check_grant(at_ms(101), LEASE), Err(Refusal::Unconfirmed { .. }));

    confirm(&mut primary, at_ms(100), true);
    assert_eq!(primary.commit_writes(at_ms(2099), 1, None), Ok(()));
    assert_matches!(primary.commit_writes(at_ms(2100), 1, None), Err(Refusal::Unconfirmed { .. }));
}

#[test]
fn an_inconclusive_confirmation_counts_only_after_a_failover_would_be_known() {
    let mut primary = start_primary(&make_info(50, &[50]));
    primary.record_wait_timeout(at_ms(100), 0, 60);
    confirm(&mut primary, at_ms(1500), false);
    assert!(primary.check_grant(at_ms(1500), LEASE).is_err());
    confirm(&mut primary, at_ms(1600), false);
    assert_eq!(primary.check_grant(at_ms(1600), LEASE), Ok(()));
}

#[test]
fn a_replica_that_is_removed_twice_rejoins_after_a_backoff() {
    let mut primary = start_primary(&make_info(50, &[50]));
    for (time_ms, offset, expected_count) in [(100, 60, 1), (1200, 70, 0)] {
        primary.record_wait_timeout(at_ms(time_ms), 0, offset);
        observe(&mut primary, at_ms(time_ms + 100), offset, &[offset]);
        assert_eq!(primary.get_required_ack_count(), expected_count);
    }
    observe(&mut primary, at_ms(6200), 70, &[70]);
    assert_eq!(primary.get_required_ack_count(), 1);
}

#[test]
fn only_a_successor_that_lacks_a_committed_write_has_a_recovery_period() {
    for (received_offset, recovery_end_ms) in [(80, 1600), (79, 13_000)] {
        let mut primary = start_primary(&make_info(50, &[50]));
        let replication = observe(&mut primary, at_ms(10), 90, &[80]);
        primary.commit_writes(at_ms(10), 1, Some(&replication)).unwrap();

        let successor = replace_primary(primary, &make_promoted_info(received_offset));
        assert_eq!(successor.check_grant(at_ms(recovery_end_ms), LEASE), Ok(()));
        assert_eq!(successor.check_grant(at_ms(12_999), LEASE).is_ok(), received_offset == 80);
    }
}

#[test]
fn without_wait_a_successor_that_lacks_a_grant_has_a_recovery_period() {
    let mut primary = start_primary(&make_info(50, &[50]));
    primary.set_wait_support(false);
    assert_eq!(primary.get_replica_wait(false), None);
    let replication = observe(&mut primary, at_ms(10), 90, &[50]);
    primary.commit_writes(at_ms(10), 0, Some(&replication)).unwrap();

    let successor = replace_primary(primary, &make_promoted_info(89));
    assert_matches!(successor.check_grant(at_ms(2000), LEASE), Err(Refusal::RecoveryPeriod { .. }));
}

#[test]
fn an_idle_client_also_knows_that_a_stalled_replica_lacks_writes() {
    let mut primary = start_primary(&make_info(50, &[50]));
    observe(&mut primary, at_ms(100), 60, &[50]);
    observe(&mut primary, at_ms(200), 60, &[50]);
    let successor = replace_primary(primary, &make_promoted_info(50));
    assert_matches!(successor.check_grant(at_ms(2000), LEASE), Err(Refusal::RecoveryPeriod { .. }));
}

#[test]
fn the_recovery_period_after_a_restart_is_the_lease_up_to_the_limit() {
    let restarted = ServerInfo::from("run_id:second\nuptime_in_seconds:0");
    let successor = replace_primary(start_primary(&make_info(0, &[])), &restarted);
    for (lease, end_ms) in [(LEASE, 11_000), (Duration::from_hours(1), 31_000)] {
        assert_matches!(successor.check_grant(at_ms(end_ms - 1), lease), Err(Refusal::RecoveryPeriod { .. }));
        assert_eq!(successor.check_grant(at_ms(end_ms), lease), Ok(()));
    }
    assert_eq!(successor.make_marker_update().fault_at, Some(at_ms(1000)));
}

#[test]
fn an_in_sync_successor_continues_a_recovery_period_without_restarting_it() {
    let mut primary = start_primary(&make_info(50, &[50]));
    read_marker(&mut primary, at_ms(0), Marker { first_seen_at: None, fault_at: Some(at_ms(0)) });
    let successor = replace_primary(primary, &make_promoted_info(50));
    assert_matches!(successor.check_grant(at_ms(11_999), LEASE), Err(Refusal::RecoveryPeriod { .. }));
    assert_eq!(successor.check_grant(at_ms(12_000), LEASE), Ok(()));
    assert_eq!(successor.make_marker_update().fault_at, Some(at_ms(0)));
}

#[test]
fn a_new_client_reads_the_marker_again_after_the_start_delay() {
    let mut primary = start_primary(&make_promoted_info(50));
    assert_eq!(primary.check_grant(at_ms(5000), LEASE), Err(Refusal::NewPrimary));
    assert_eq!(primary.get_marker_deadline(), at_ms(0) + START_DELAY);

    let marker = Marker { first_seen_at: Some(at_ms(0)), fault_at: Some(at_ms(0)) };
    read_marker(&mut primary, at_ms(0) + START_DELAY, marker);
    assert_matches!(primary.check_grant(at_ms(5000), LEASE), Err(Refusal::RecoveryPeriod { .. }));
}

#[test]
fn the_uptime_of_a_server_that_counts_no_errors_does_not_replace_the_start_delay() {
    let mut primary = start_primary(&ServerInfo::from("run_id:first\nuptime_in_seconds:3600"));
    assert_eq!(primary.check_grant(at_ms(0), LEASE), Err(Refusal::NewPrimary));
    // Later clients read the start from the marker, and do not wait.
    assert!(primary.make_marker_update().records_start);
    read_marker(&mut primary, at_ms(0) + START_DELAY, Marker::default());
    assert_eq!(primary.check_grant(at_ms(0) + START_DELAY, LEASE), Ok(()));
}

#[test]
fn a_client_that_arrives_late_begins_no_second_recovery_period() {
    let history = start_primary(&make_info(50, &[])).into_history().0;
    let mut successor = Primary::new(at_ms(60_000), &Settings::default(), &make_promoted_info(0), 0);
    successor.inherit_history(&History { required: None, ..history });
    assert_eq!(successor.make_marker_update().fault_at, None);
    read_marker(&mut successor, at_ms(60_000), Marker { first_seen_at: Some(at_ms(1000)), fault_at: None });
    assert_eq!(successor.check_grant(at_ms(60_000), LEASE), Ok(()));
}

#[test]
fn grants_stop_near_the_memory_limit_and_for_a_lease_after_an_eviction() {
    let make_memory_info = |used_bytes: u64, evicted_count: u64| {
        let memory = format!("maxmemory:100\nused_memory:{used_bytes}\nevicted_keys:{evicted_count}");
        ServerInfo::from(format!("maxmemory_policy:volatile-lru\n{memory}").as_str())
    };
    let mut primary = start_primary(&make_memory_info(95, 0));
    assert_eq!(primary.check_grant(at_ms(0), LEASE), Ok(()));
    primary.observe_memory(at_ms(0), &make_memory_info(96, 0));
    assert_eq!(
        primary.check_grant(at_ms(0), LEASE),
        Err(Refusal::Eviction { policy: "volatile-lru".into() })
    );

    primary.observe_memory(at_ms(1000), &make_memory_info(10, 1));
    assert!(primary.check_grant(at_ms(10_999), LEASE).is_err());
    assert_eq!(primary.check_grant(at_ms(11_000), LEASE), Ok(()));
}
