//! Tests of the Lua scripts on a real Redis.

mod differential;
mod script_server;

use std::assert_matches;
use std::time::Duration;

use self::script_server::{ScriptServer, TIME_UNIT};
use crate::protocol::{ClientId, Command, Contention, Key, LockKind, Operation, Owner, QueueUpdate, Reply};

fn make_key(name: &str) -> Key {
    Key::new("lock:", name.into()).unwrap()
}

fn make_command(kind: LockKind, owner_number: u64, operation: Operation) -> Command {
    Command { operation, kind, owner: Owner::Local(owner_number), payload: None }
}

fn make_acquire(ttl: Duration) -> Operation {
    Operation::Acquire {
        ttl,
        lease: ttl,
        fenced: false,
        once: false,
        waiter_ttl: Some(ttl),
        contention: Contention::None,
        claim_timeout_ms: 0,
    }
}

fn get_waiter_channel(key: &Key, client_id: &ClientId, owner_number: u64) -> String {
    format!("{}:{}", LockKind::Fair.format_channel(key), client_id.format_owner(owner_number))
}

#[test]
fn fair_retain_wakes_the_first_waiter() {
    let (key, client_id) = (make_key("a"), ClientId::new());
    let waiter_channels = [2, 3].map(|owner_number| get_waiter_channel(&key, &client_id, owner_number));
    let mut server = ScriptServer::start(&waiter_channels);
    let acquires =
        [1, 2, 3].map(|number| (&key, make_command(LockKind::Fair, number, make_acquire(TIME_UNIT))));
    server.call_script(&client_id, &acquires);

    let retain = make_command(
        LockKind::Fair,
        1,
        Operation::Retain { ttl: TIME_UNIT, contention: Contention::None, update: QueueUpdate::NONE },
    );
    let (_, messages) = server.call_script(&client_id, &[(&key, retain)]);
    let channels: Vec<_> = messages.into_iter().map(|message| message.channel).collect();
    assert_eq!(channels, waiter_channels[..1]);
}

#[test]
fn downgrade_admits_readers_and_excludes_writers() {
    let (key, client_id) = (make_key("a"), ClientId::new());
    let mut server = ScriptServer::start(&[LockKind::Read.format_channel(&key)]);
    let mut execute = |kind, owner_number, operation| {
        let (replies, messages) =
            server.call_script(&client_id, &[(&key, make_command(kind, owner_number, operation))]);
        (replies[0].clone(), messages.len())
    };
    let (acquire, downgrade) = (make_acquire(TIME_UNIT), Operation::Downgrade { ttl: TIME_UNIT });

    assert_matches!(execute(LockKind::Write, 1, acquire), (Reply::Ok, 0));
    assert_matches!(execute(LockKind::Write, 2, downgrade), (Reply::NotHeld, 0));
    assert_matches!(execute(LockKind::Read, 2, acquire), (Reply::Busy(_), 0));
    assert_matches!(execute(LockKind::Write, 1, downgrade), (Reply::Ok, 1));
    assert_matches!(execute(LockKind::Write, 1, downgrade), (Reply::Ok, 0));
    assert_matches!(execute(LockKind::Read, 1, Operation::Verify), (Reply::Ok, 0));
    assert_matches!(execute(LockKind::Read, 2, acquire), (Reply::Ok, 0));
    assert_matches!(execute(LockKind::Write, 3, acquire), (Reply::Busy(_), 0));
}

#[test]
fn acquire_that_is_repeated_within_a_batch_succeeds() {
    let key = make_key("a");
    let entry = (&key, make_command(LockKind::Plain, 1, make_acquire(TIME_UNIT)));
    let (replies, _) = ScriptServer::start(&[]).call_script(&ClientId::new(), &[entry.clone(), entry]);
    assert_matches!(replies[..], [Reply::Ok, Reply::Ok]);
}

#[test]
fn batched_acquire_gets_its_own_ttl_after_a_repeated_acquire() {
    let (first_key, second_key) = (make_key("a"), make_key("b"));
    let mut server = ScriptServer::start(&[]);
    let entries = [(&first_key, 2), (&first_key, 1), (&second_key, 2)]
        .map(|(key, ttl_units)| (key, make_command(LockKind::Plain, 1, make_acquire(TIME_UNIT * ttl_units))));
    server.call_script(&ClientId::new(), &entries);
    assert_eq!(server.dump_keys()[second_key.get_redis_key()].1, TIME_UNIT * 2);
}

#[test]
fn one_call_removes_a_bounded_number_of_dead_fair_waiters() {
    const DEAD_WAITER_COUNT: usize = 30_000;
    let (key, client_id) = (make_key("a"), ClientId::new());
    let queue_key = key.make_auxiliary_key("redisson_lock_queue:", "");
    let mut server = ScriptServer::start(&[]);
    let dead_waiters: Vec<_> = (0..DEAD_WAITER_COUNT).map(|number| format!("dead:{number}")).collect();
    let command: Vec<_> =
        ["RPUSH", &queue_key].into_iter().chain(dead_waiters.iter().map(String::as_str)).collect();
    server.server.run_command(&command);

    let entry = (&key, make_command(LockKind::Fair, 1, make_acquire(TIME_UNIT)));
    let mut call_count = 1;
    while let Reply::Busy(time_left) = server.call_script(&client_id, std::slice::from_ref(&entry)).0[0] {
        assert_eq!(time_left, Some(Duration::ZERO));
        call_count += 1;
    }
    assert_eq!(call_count, DEAD_WAITER_COUNT.div_ceil(128));
}
