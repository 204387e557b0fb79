//! Names, types, contents and TTLs of keys. `N` is the lock's name, and `L` is its length.

use std::ops::RangeInclusive;

use super::*;

const RECORDS_PREFIX: &str = "redission_lock_calls:";

/// What `PTTL` returns.
type Ttl = RangeInclusive<i64>;
const NO_TTL: Ttl = -1..=-1;
const LEASE_TTL: Ttl = make_ttl(LONG_LEASE);

/// Returns the range of a TTL that was set to `duration` during the test.
const fn make_ttl(duration: Duration) -> Ttl {
    duration.saturating_sub(TEST_TIMEOUT).as_millis() as i64..=duration.as_millis() as i64
}

/// Returns `<key> <type> <contents>`, and the TTL.
fn describe_key(server: &Server, key: &str) -> (String, i64) {
    let key_type: String = server.query(&["TYPE", key]);
    let read_pairs = |command: &[&str]| {
        let pairs: Vec<(String, String)> = server.query(command);
        pairs.iter().map(|(field, value)| format!("{field}={value}")).collect()
    };
    let items: Vec<String> = match key_type.as_str() {
        "hash" => read_pairs(&["HGETALL", key]),
        "zset" => read_pairs(&["ZRANGE", key, "0", "-1", "WITHSCORES"]),
        "list" => server.query(&["LRANGE", key, "0", "-1"]),
        _ => server.query::<Option<String>>(&["GET", key]).into_iter().collect(),
    };
    let mut items: Vec<_> = items.iter().map(|item| mask_owners(item)).collect();
    items.sort();
    (format!("{} {key_type} {}", mask_owners(key), items.join(", ")), server.query(&["PTTL", key]))
}

/// Waits until the keys that match `glob` are exactly `expected_keys`. Any slow call has records, so only a
/// `glob` that names them includes them.
async fn assert_matching_keys(server: &Server, glob: &str, expected_keys: &[(String, Ttl)]) {
    let start = Instant::now();
    loop {
        let mut keys: Vec<String> = server.query(&["KEYS", glob]);
        keys.retain(|key| !key.starts_with(RECORDS_PREFIX) || glob.starts_with(RECORDS_PREFIX));
        let keys: Vec<_> = keys.iter().map(|key| describe_key(server, key)).collect();
        let is_stored = |(pattern, expected_ttl): &(String, Ttl)| {
            keys.iter().any(|(text, ttl)| matches_pattern(text, pattern) && expected_ttl.contains(ttl))
        };
        if keys.len() == expected_keys.len() && expected_keys.iter().all(is_stored) {
            return;
        }
        assert!(start.elapsed() < LONG_WAIT_TIMEOUT, "expected {expected_keys:#?}, found {keys:#?}");
        sleep(ms(20)).await;
    }
}

/// A name of its own on the shared server, and two clients.
struct StoredLock(Fixture<'static>);

impl StoredLock {
    async fn new() -> Self {
        Self(Fixture::new(get_shared_server(), Kind::Plain).await)
    }

    fn make_request(&self) -> Request {
        self.0.client.lock(&self.0.name).lease(LONG_LEASE)
    }

    fn make_other_request(&self) -> Request {
        self.0.other_client.lock(&self.0.name).lease(LONG_LEASE).wait_forever()
    }

    async fn assert_keys(&self, expected_keys: &[(&str, Ttl)]) {
        self.assert_keys_with_prefix("", expected_keys).await;
    }

    async fn assert_keys_with_prefix(&self, prefix: &str, expected_keys: &[(&str, Ttl)]) {
        let name = &self.0.name;
        let expand = |(pattern, ttl): &(&str, Ttl)| {
            (pattern.replace('L', &name.len().to_string()).replace('N', name), ttl.clone())
        };
        let expected_keys: Vec<_> = expected_keys.iter().map(expand).collect();
        assert_matching_keys(get_shared_server(), &format!("{prefix}*{name}*"), &expected_keys).await;
    }
}

#[tokio::test]
async fn plain_lock_and_its_hold_count() {
    let lock = StoredLock::new().await;
    let guard = lock.make_request().acquire().await.unwrap();
    lock.assert_keys(&[("N hash O=1", LEASE_TTL)]).await;
    let second_guard = guard.reenter().await.unwrap();
    lock.assert_keys(&[("N hash O=2", LEASE_TTL)]).await;
    drop((guard, second_guard));
    lock.assert_keys(&[]).await;
}

#[tokio::test]
async fn fenced_lock_leaves_its_token() {
    let lock = StoredLock::new().await;
    let guard = lock.make_request().fenced().acquire().await.unwrap();
    lock.assert_keys(&[("N hash O=1", LEASE_TTL), ("redisson_lock_token:{N} string <us>", NO_TTL)]).await;
    let counter = format!("redisson_lock_token:{{N}} string {}", guard.token().unwrap());
    drop(guard);
    lock.assert_keys(&[(&counter, NO_TTL)]).await;
}

#[tokio::test]
async fn fair_lock_with_a_waiter() {
    let lock = StoredLock::new().await;
    let _guard = lock.make_request().fair().acquire().await.unwrap();
    let _waiter = spawn(lock.make_other_request().fair().acquire());
    let waiter_ttl = 1..=*LEASE_TTL.end();
    lock.assert_keys(&[
        ("N hash O=1", LEASE_TTL),
        ("redisson_lock_queue:{N} list O", waiter_ttl.clone()),
        ("redisson_lock_timeout:{N} zset O=<ms>", waiter_ttl.clone()),
        ("redission_lock_alive:{N} zset O=<ms>", waiter_ttl),
    ])
    .await;
}

#[tokio::test]
async fn write_lock() {
    let lock = StoredLock::new().await;
    let _guard = lock.make_request().write().acquire().await.unwrap();
    lock.assert_keys(&[("N hash O:write=1, mode=write", LEASE_TTL)]).await;
}

#[tokio::test]
async fn read_lock_with_a_waiting_writer() {
    let lock = StoredLock::new().await;
    let _guard = lock.make_request().read().acquire().await.unwrap();
    let _waiter = spawn(lock.make_other_request().write().acquire());
    lock.assert_keys(&[
        ("N hash O=1, mode=read", LEASE_TTL),
        ("{N}:O:rwlock_timeout:1 string 1", LEASE_TTL),
        ("redission_rwlock_writer:{N} string O", 1..=3000),
        ("redission_rwlock_clients:{N}:L zset R=1", 1..=6000),
        ("redission_rwlock_entries:{N}:L hash R=<ms> 1 #", 1..=6000),
    ])
    .await;
}

#[tokio::test]
async fn plain_lock_with_a_waiter() {
    let lock = StoredLock::new().await;
    let _guard = lock.make_request().acquire().await.unwrap();
    let _waiter = spawn(lock.make_other_request().acquire());
    lock.assert_keys(&[
        ("N hash O=1", LEASE_TTL),
        ("redission_lock_clients:{N}:L zset C=1", 1..=6000),
        ("redission_lock_entries:{N}:L hash C=<ms> 0 #", 1..=6000),
    ])
    .await;
}

#[tokio::test]
async fn holder_and_waiter_records() {
    let lock = StoredLock::new().await;
    let _guard = lock.make_request().label("first").acquire().await.unwrap();
    let records = "redission_lock_calls:{N}:L hash C=<ms> <ms> #\nholder O first #";
    lock.assert_keys_with_prefix(RECORDS_PREFIX, &[(records, 5001..=20_000)]).await;

    let _waiter = spawn(lock.make_request().wait_forever().label("second one").acquire());
    let records = format!("{records}\nwaiter O second%20one # plain #");
    lock.assert_keys_with_prefix(RECORDS_PREFIX, &[(&records, 1..=20_000)]).await;
}

#[tokio::test]
async fn permits_with_a_waiter() {
    let lock = StoredLock::new().await;
    let _first_permit = lock.make_request().permits(2).acquire().await.unwrap();
    lock.assert_keys(&[("N string 1", LEASE_TTL), ("{N}:timeout zset O=<ms>", LEASE_TTL)]).await;

    let _second_permit = lock.make_request().permits(2).acquire().await.unwrap();
    let _waiter = spawn(lock.make_other_request().permits(2).acquire());
    lock.assert_keys(&[
        ("N string 0", LEASE_TTL),
        ("{N}:timeout zset O=<ms>, O=<ms>", LEASE_TTL),
        ("redission_permits_clients:{N}:L zset C=1", 1..=6000),
        ("redission_permits_entries:{N}:L hash C=<ms> 2 #", 1..=6000),
    ])
    .await;
}

#[tokio::test]
async fn remainder_of_min_hold() {
    let (lock, period) = (StoredLock::new().await, Duration::from_hours(1));
    lock.make_request().min_hold(period).run(async {}).await.unwrap();
    // The stored period has a margin for clock drift.
    let ttl = *make_ttl(period).start()..=*make_ttl(period + ms(1000)).end();
    lock.assert_keys(&[("N hash O=1", ttl.clone()), ("redission_lock_retained:{N}:L:O string 1", ttl)]).await;
}

#[tokio::test]
async fn success_marker_of_once() {
    let (lock, period) = (StoredLock::new().await, Duration::from_hours(1));
    lock.make_request().once(period).run(async {}).await.unwrap();
    lock.assert_keys(&[("redission_lock_done:{N}:L string O", make_ttl(period))]).await;
}

#[tokio::test]
async fn leader_record() {
    let lock = StoredLock::new().await;
    let election = lock.0.client.create_election(&lock.0.name).lease(LONG_LEASE).value("a value");
    let _candidate = Candidate::spawn(election, &ExclusionChecker::default());
    lock.assert_keys(&[
        ("N hash O=1", LEASE_TTL),
        ("redisson_lock_token:{N} string <us>", NO_TTL),
        ("redission_lock_leader:{N}:L hash O=# <us> a value", make_ttl(Duration::from_hours(1))),
    ])
    .await;
}

#[tokio::test]
async fn recovery_marker() {
    let server = Server::start();
    let client = make_builder(&server.get_url()).max_recovery_period(ms(100)).connect().await.unwrap();
    client.lock("name").run(async {}).await.unwrap();
    server.restart();
    client.lock("name").wait(LONG_WAIT_TIMEOUT).run(async {}).await.unwrap();
    let marker = format!(
        "redission_recovery:{{lock:0}} string {}/ <ms> <ms>",
        server.get_info_field("run_id").unwrap()
    );
    assert_matching_keys(&server, "*", &[(marker, make_ttl(Duration::from_hours(48)))]).await;
}

#[tokio::test]
async fn hash_tags_and_namespaces_on_a_cluster() {
    let cluster = Topology::Cluster.get_shared();
    let client = make_builder(&cluster.get_url()).namespace("format:").connect().await.unwrap();
    for name in ["a", "a{tag}", "a{b"] {
        client.lock(name).fenced().run(async {}).await.unwrap();
    }
    let mut keys = cluster.list_keys("*format:a*");
    keys.sort();
    let expected_tagged_keys = ["format:a{tag}", "{460}format:a{b", "{format:a}"];
    assert_eq!(keys, expected_tagged_keys.map(|key| format!("redisson_lock_token:{key}")));
}
