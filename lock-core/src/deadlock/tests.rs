use std::time::Duration;

use super::*;
use crate::protocol::LockKind::{self, Permits, Plain, Read, Write};
use crate::protocol::{HolderRecord, LockRecords, LockStatus, WaitRef, WaiterRecord};

const WAITED_FOR: Duration = Duration::from_secs(1);

/// A lock's name and mode, the waits that block each of its holders, and its waiters. A wait's number is
/// its id and its priority.
type LockSpec<'a> = (&'a str, LockKind, &'a [&'a [u64]], &'a [(u64, LockKind)]);

const TWO_LOCK_CYCLE: [LockSpec; 2] =
    [("a", Plain, &[&[1]], &[(2, Plain)]), ("b", Plain, &[&[2]], &[(1, Plain)])];

fn format_id(number: u64) -> String {
    format!("uuid@host/{number}:{number}")
}

fn make_status(kind: LockKind, holders: Vec<(Vec<u8>, u32)>) -> LockStatus {
    LockStatus { kind, time_left: None, holders, retained_fields: [].into(), queued_owners: Vec::new() }
}

fn make_snapshot(locks: &[LockSpec]) -> Snapshot {
    let make_lock = |&(name, kind, holders, waiters): &LockSpec| {
        let make_wait_ref = |&number: &u64| WaitRef { redis_key: String::new(), id: format_id(number) };
        let make_holder = |(index, waits): (usize, &&[u64])| HolderRecord {
            owner: format!("{name}{index}"),
            function: String::new(),
            held_for: WAITED_FOR,
            blocking_waits: waits.iter().map(make_wait_ref).collect(),
        };
        let make_waiter = |&(number, kind): &(u64, LockKind)| WaiterRecord {
            id: format_id(number),
            function: format!("f{number}"),
            waited_for: WAITED_FOR,
            kind,
            victim_priority: Some(number),
            revision: 0,
        };
        let records = LockRecords {
            holders: holders.iter().enumerate().map(make_holder).collect(),
            waiters: waiters.iter().map(make_waiter).collect(),
        };
        let holders = records.holders.iter().map(|holder| (holder.owner.clone().into_bytes(), 1)).collect();
        (name.to_owned(), LockSnapshot::new(&make_status(kind, holders), records))
    };
    locks.iter().map(make_lock).collect()
}

fn get_waiter<'a>(snapshot: &'a mut Snapshot, name: &str) -> &'a mut WaiterRecord {
    &mut snapshot.get_mut(name).unwrap().waiters[0]
}

fn list_victims(snapshot: &Snapshot, policy: VictimPolicy) -> Vec<u32> {
    find_cycles(snapshot, policy, |_| true).iter().map(|cycle| cycle.deadlock.waits[0].process).collect()
}

#[track_caller]
fn assert_victims(locks: &[LockSpec], expected: &[u32]) {
    assert_eq!(list_victims(&make_snapshot(locks), VictimPolicy::AbortableOnly), expected);
}

#[test]
fn cycle_starts_with_its_latest_wait_and_omits_other_waiters() {
    let snapshot = make_snapshot(&[
        ("a", Plain, &[&[1]], &[(3, Plain), (4, Plain)]),
        ("b", Plain, &[&[2]], &[(1, Plain)]),
        ("c", Plain, &[&[3]], &[(2, Plain)]),
        ("d", Plain, &[&[4]], &[]),
    ]);
    let [cycle] = &find_cycles(&snapshot, VictimPolicy::AbortableOnly, |_| true)[..] else {
        panic!("not one cycle")
    };
    assert_eq!(cycle.victim_id, format_id(3));
    assert_eq!(Vec::from_iter(cycle.deadlock.waits.iter().map(|wait| &wait.holder)), ["a0", "b0", "c0"]);
    assert_eq!(
        cycle.deadlock.to_string(),
        "f3 in process 3 on host waits for \"a\" while its call chain holds \"c\"; \
         f1 in process 1 on host waits for \"b\" while its call chain holds \"a\"; \
         f2 in process 2 on host waits for \"c\" while its call chain holds \"b\""
    );
}

#[test]
fn chain_that_ends_at_a_running_holder_has_no_victim() {
    assert_victims(&[("a", Plain, &[&[1]], &[(2, Plain)]), ("b", Plain, &[&[]], &[(1, Plain)])], &[]);
}

#[test]
fn record_of_a_former_holder_is_ignored() {
    let mut snapshot = make_snapshot(&TWO_LOCK_CYCLE);
    let LockSnapshot { blocked_holders: holders, waiters, .. } = snapshot.remove("a").unwrap();
    let status = make_status(Plain, vec![(b"successor".into(), 1)]);
    snapshot.insert("a".to_owned(), LockSnapshot::new(&status, LockRecords { holders, waiters }));
    assert_eq!(list_victims(&snapshot, VictimPolicy::Any), []);
}

#[test]
fn writer_is_deadlocked_by_one_of_several_readers() {
    assert_victims(&[("a", Read, &[&[], &[1]], &[(2, Write)]), TWO_LOCK_CYCLE[1]], &[2]);
}

#[test]
fn reader_is_deadlocked_by_a_reader_only_behind_a_writer() {
    assert_victims(&[("a", Read, &[&[1]], &[(2, Read)]), TWO_LOCK_CYCLE[1]], &[]);
    assert_victims(&[("a", Read, &[&[1]], &[(2, Read), (3, Write)]), TWO_LOCK_CYCLE[1]], &[2]);
    assert_victims(&[("a", Write, &[&[1]], &[(2, Read)]), TWO_LOCK_CYCLE[1]], &[2]);
}

#[test]
fn semaphore_is_deadlocked_only_if_every_permit_is() {
    let waiter: &[_] = &[(3, Permits(2))];
    let other_lock: LockSpec = ("b", Plain, &[&[3]], &[(1, Plain), (2, Plain)]);
    assert_victims(&[("a", Permits(0), &[&[1]], waiter), other_lock], &[]);
    assert_victims(&[("a", Permits(0), &[&[1], &[]], waiter), other_lock], &[]);
    assert_victims(&[("a", Permits(0), &[&[1], &[2], &[]], waiter), other_lock], &[]);
    assert_victims(&[("a", Permits(0), &[&[1], &[2]], waiter), other_lock], &[3]);
}

#[test]
fn victim_that_two_cycles_share_resolves_both() {
    let readers: &[&[u64]] = &[&[1], &[3]];
    let reader_waits = &[(1, Plain), (3, Plain)];
    assert_victims(&[("a", Read, readers, &[(2, Write)]), ("b", Plain, &[&[2]], reader_waits)], &[2]);
    assert_victims(&[("a", Read, readers, &[(0, Write)]), ("b", Plain, &[&[0]], reader_waits)], &[1, 3]);
}

#[test]
fn wait_without_a_priority_is_never_aborted() {
    let mut snapshot = make_snapshot(&TWO_LOCK_CYCLE);
    get_waiter(&mut snapshot, "a").victim_priority = None;
    assert_eq!(list_victims(&snapshot, VictimPolicy::AbortableOnly), [1]);
    get_waiter(&mut snapshot, "b").victim_priority = None;
    assert_eq!(list_victims(&snapshot, VictimPolicy::AbortableOnly), []);
    assert_eq!(list_victims(&snapshot, VictimPolicy::Any), [2]);
}

/// Returns the number of confirmed cycles after each snapshot, whose two waits have these revisions.
fn count_confirmed_cycles<const N: usize>(read_duration: Duration, revisions: [(u64, u64); N]) -> [usize; N] {
    let (mut detector, mut snapshot) = (Detector::new(VictimPolicy::Any), make_snapshot(&TWO_LOCK_CYCLE));
    revisions.map(|(first, second)| {
        get_waiter(&mut snapshot, "a").revision = first;
        get_waiter(&mut snapshot, "b").revision = second;
        detector.handle_snapshot(&snapshot, read_duration, |_| true).confirmed_cycles.len()
    })
}

#[test]
fn cycle_is_confirmed_when_every_wait_has_two_more_revisions() {
    assert_eq!(count_confirmed_cycles(Duration::ZERO, [(5, 0), (6, 1), (9, 1), (9, 2)]), [0, 0, 0, 1]);
}

#[test]
fn wait_that_began_during_the_baseline_does_not_confirm_a_cycle() {
    assert_eq!(count_confirmed_cycles(2 * WAITED_FOR, [(0, 0), (2, 2), (4, 4)]), [0, 0, 0]);
}
