//! Keys that are not locks are never modified.

use crate::harness::*;

/// A command and its arguments, without the key.
const OTHER_DATA: [&[&str]; 8] = [
    &["SET", "cached page"],
    &["SET", "42"],
    &["HSET", "balance", "1"],
    &["HSET", "mode", "read"],
    &["HSET", "mode", "write", "owner", "1"],
    &["RPUSH", "job"],
    &["SADD", "member"],
    &["ZADD", "1", "member"],
];

fn write_data(fixture: &Fixture, data: &[&str]) {
    fixture.get_primary().run_command(&[&[data[0], &fixture.name], &data[1..]].concat());
}

/// Returns the value and the TTL under the lock's name.
fn take_snapshot(fixture: &Fixture) -> (Option<Vec<u8>>, i64) {
    (
        fixture.get_primary().query(&["DUMP", &fixture.name]),
        fixture.get_primary().query(&["PTTL", &fixture.name]),
    )
}

fn delete_key(fixture: &Fixture) {
    fixture.get_primary().run_command(&["DEL", &fixture.name]);
}

pub async fn other_data_under_the_name_is_not_modified(fixture: &Fixture<'_>) {
    for data in OTHER_DATA {
        write_data(fixture, data);
        let before = take_snapshot(fixture);
        let refused = fixture.make_request().run(must_not_run()).await;
        assert_matches!(refused, Err(LockError::NotALock { name, .. }) if name == fixture.name, "{data:?}");
        assert_matches!(
            fixture.client.force_unlock(&fixture.name).await,
            Ok(false) | Err(LockError::NotALock { .. })
        );
        wait_until_idle(&fixture.client).await;
        assert_eq!(take_snapshot(fixture), before, "{data:?}");
        delete_key(fixture);
    }
}

pub async fn data_that_replaces_a_held_lock_is_not_modified(fixture: &Fixture<'_>) {
    // With a long lease the release finds the data first, and with a short one a renewal does.
    // The blocking queries of one variant delay the grants of the others, which `SHORT_LEASE` may not survive.
    let short_lease = 5 * SHORT_LEASE;
    let replace = async |(index, (data, lease)): (usize, (&'static [&'static str], Duration))| {
        let fixture = &fixture.with_name(format!("{}/{index:02}", fixture.name));
        let running = RunningCall::start(fixture.make_request().lease(lease)).await;
        fixture.delete_keys();
        write_data(fixture, data);
        let before = take_snapshot(fixture);
        let error = if lease == short_lease {
            running.wait_until_stopped().await
        } else {
            running.finish().await.unwrap_err()
        };
        assert_matches!(error, LockError::Lost { reason: LossReason::Gone, .. }, "{data:?}");
        (index, data, before)
    };
    let variants = [OTHER_DATA[0], OTHER_DATA[1], OTHER_DATA[2], OTHER_DATA[3]];
    let variants = variants.into_iter().flat_map(|data| [(data, LONG_LEASE), (data, short_lease)]);
    let replaced = join_all(variants.enumerate().map(replace)).await;

    wait_until_idle(&fixture.client).await;
    for (index, data, before) in replaced {
        let fixture = &fixture.with_name(format!("{}/{index:02}", fixture.name));
        assert_eq!(take_snapshot(fixture), before, "{data:?}");
        delete_key(fixture);
    }
}

pub async fn a_field_added_to_the_locks_hash_survives(fixture: &Fixture<'_>) {
    let add = ["HSET", &fixture.name, "balance", "100"];
    let body = async {
        sleep(2 * Kind::MIN_HOLD).await;
        fixture.get_primary().try_query::<()>(&add)
    };
    let outcome = fixture.make_request().run(body).await;
    if fixture.kind == Kind::Permits {
        // A semaphore is a string, so Redis itself refuses the write.
        return assert_eq!(outcome.unwrap().unwrap_err().code(), Some("WRONGTYPE"));
    }
    wait_until_idle(&fixture.client).await;
    assert_eq!(fixture.get_primary().query::<Vec<String>>(&["HGETALL", &fixture.name]), ["balance", "100"]);
    assert_eq!(take_snapshot(fixture).1, -1, "the data was left with a TTL");
    delete_key(fixture);
}
