//! One name of one kind, and two clients that compete for it.

use std::thread;

use lock_core::ClientBuilder;
use lock_testkit::FaultHandle;
use tokio::task::JoinHandle;

use super::*;

pub struct Fixture<'a> {
    pub kind: Kind,
    pub name: String,
    pub client: Client,
    /// Represents another process. On `memory://` it is a clone of `client`.
    pub other_client: Client,
    deployment: Option<&'a dyn Deployment>,
}

/// Returns a name that is not a substring of any other test's name.
pub fn make_unique_name() -> String {
    static NEXT: AtomicU32 = AtomicU32::new(0);
    format!("name-{:06}", NEXT.fetch_add(1, SeqCst))
}

/// Runs `test` for all kinds concurrently, and checks for leaks.
pub fn run_for_each_kind(deployment: &dyn Deployment, test: impl AsyncFn(&Fixture) + Sync) {
    run_on_thread_per_kind(async |kind| Fixture::new(deployment, kind).await, test);
}

pub fn run_for_each_kind_in_memory(test: impl AsyncFn(&Fixture) + Sync) {
    run_on_thread_per_kind(async |kind| Fixture::in_memory(kind), test);
}

/// Each kind has a thread, which names it in a panic, and a runtime that it may block.
fn run_on_thread_per_kind<'a>(
    create_fixture: impl AsyncFn(Kind) -> Fixture<'a> + Sync,
    test: impl AsyncFn(&Fixture) + Sync,
) {
    let run = |kind| {
        build_runtime().block_on(async {
            let fixture = create_fixture(kind).await;
            test(&fixture).await;
            fixture.assert_no_leaks().await;
        });
    };
    thread::scope(|scope| {
        for kind in Kind::ALL {
            thread::Builder::new().name(format!("{kind:?}")).spawn_scoped(scope, move || run(kind)).unwrap();
        }
    });
}

impl<'a> Fixture<'a> {
    pub async fn new(deployment: &'a dyn Deployment, kind: Kind) -> Self {
        Self::with_url(&deployment.get_url(), deployment, kind).await
    }

    /// Connects to `deployment` through `url`.
    pub async fn with_url(url: &str, deployment: &'a dyn Deployment, kind: Kind) -> Self {
        Self::with_builder(|| make_builder(url), deployment, kind).await
    }

    pub async fn with_builder(
        make_builder: impl Fn() -> ClientBuilder,
        deployment: &'a dyn Deployment,
        kind: Kind,
    ) -> Self {
        let (client, other_client) = join!(make_builder().connect(), make_builder().connect());
        let (client, other_client) = (client.unwrap(), other_client.unwrap());
        Self { kind, name: make_unique_name(), client, other_client, deployment: Some(deployment) }
    }

    /// Returns one fixture per kind, for a test whose fault affects all of them.
    pub async fn for_all_kinds(deployment: &'a dyn Deployment) -> Vec<Self> {
        Self::for_all_kinds_with(deployment, |builder| builder).await
    }

    /// Like [`for_all_kinds`](Self::for_all_kinds), with the client settings that `configure` applies.
    pub async fn for_all_kinds_with(
        deployment: &'a dyn Deployment,
        configure: fn(ClientBuilder) -> ClientBuilder,
    ) -> Vec<Self> {
        let make_builder = || configure(make_builder(&deployment.get_url()));
        join_all(Kind::ALL.map(|kind| Self::with_builder(make_builder, deployment, kind))).await
    }

    pub fn in_memory(kind: Kind) -> Self {
        let client = Client::memory();
        Self { kind, name: make_unique_name(), other_client: client.clone(), client, deployment: None }
    }

    /// Returns a fixture with the same clients and kind, and another name.
    pub fn with_name(&self, name: String) -> Self {
        Self { name, client: self.client.clone(), other_client: self.other_client.clone(), ..*self }
    }

    pub fn make_request(&self) -> Request {
        self.kind.make_request(&self.client, &self.name)
    }

    /// Returns a request of `other_client` that conflicts with [`Self::make_request`].
    pub fn make_conflicting_request(&self) -> Request {
        self.kind.get_conflicting_kind().make_request(&self.other_client, &self.name)
    }

    pub fn has_server(&self) -> bool {
        self.deployment.is_some()
    }

    pub fn get_deployment(&self) -> &'a dyn Deployment {
        self.deployment.expect("this test needs a server")
    }

    pub fn get_primary(&self) -> &'a Server {
        self.get_deployment().get_primary_for(&self.name)
    }

    /// Acquires and releases the lock, so that connections are open and scripts are cached.
    pub async fn warm_up(&self) {
        self.make_request().run(async {}).await.unwrap();
        self.assert_unlocked().await;
    }

    /// Applies `fault` to the next request that contains the lock's name.
    pub fn inject_fault(&self, fault: Fault) -> FaultHandle {
        self.get_primary().get_proxy().inject_fault(&self.name, fault)
    }

    /// Returns the keys that contain the lock's name, except the persistent fencing counter.
    pub fn list_keys(&self) -> Vec<String> {
        let mut keys =
            self.deployment.map_or(vec![], |deployment| deployment.list_keys(&self.make_key_pattern()));
        keys.retain(|key| !key.starts_with("redisson_lock_token:"));
        keys
    }

    /// Returns the owners in a fair lock's queue.
    pub fn get_fair_queue(&self) -> Vec<String> {
        self.get_primary().query(&["LRANGE", &format!("redisson_lock_queue:{{{}}}", self.name), "0", "-1"])
    }

    /// Waits until the client queue of the lock, or of the first of several, has `client_count` entries.
    pub async fn wait_until_queued_client_count(&self, client_count: usize) {
        let count_clients = |key: &String| self.get_primary().query::<usize>(&["ZCARD", key]);
        wait_until("the clients are queued", async || {
            let keys = self.list_keys();
            keys.iter().filter(|key| key.contains("_clients:")).map(count_clients).sum::<usize>()
                == client_count
        })
        .await;
    }

    pub fn list_channels(&self) -> Vec<String> {
        self.deployment.map_or(vec![], |deployment| deployment.list_channels(&self.make_key_pattern()))
    }

    /// Deletes the lock as eviction would, without a notification.
    pub fn delete_keys(&self) {
        let keys = self.list_keys();
        for name in self.kind.get_lock_names(&self.name) {
            let tag = format!("{{{name}}}");
            let mut command = vec!["DEL", &name];
            command.extend(keys.iter().filter(|key| key.contains(&tag)).map(String::as_str));
            self.get_deployment().get_primary_for(&name).run_command(&command);
        }
    }

    /// Calls `force_unlock` on the lock, or on the last of several.
    pub async fn force_unlock(&self) {
        let name = self.kind.get_lock_names(&self.name).pop().unwrap();
        assert!(self.other_client.force_unlock(&name).await.unwrap(), "force_unlock found no holder");
    }

    /// Spawns a call on a held lock, and returns once it has subscribed to the release.
    pub async fn spawn_waiter(&self, client: &Client, request: Request) -> JoinHandle<Result<(), LockError>> {
        let waiter = spawn(request.run(async {}));
        wait_until("the waiter has subscribed", async || {
            assert!(!waiter.is_finished(), "the call did not wait");
            self.has_subscribed_waiter(client)
        })
        .await;
        waiter
    }

    pub fn has_subscribed_waiter(&self, client: &Client) -> bool {
        let activity = client.activity();
        let is_subscribed = activity.subscriptions > 0 && !self.list_channels().is_empty();
        activity.waiting > 0 && (is_subscribed || !self.has_server())
    }

    pub async fn spawn_conflicting_waiter(&self) -> JoinHandle<Result<(), LockError>> {
        self.spawn_waiter(&self.other_client, self.make_conflicting_request()).await
    }

    /// Returns the hold count of each holder.
    pub async fn get_hold_counts(&self) -> Vec<u32> {
        let status = self.other_client.status(&self.name).await.unwrap();
        status.iter().flat_map(|status| &status.holders).map(|holder| holder.count).collect()
    }

    /// Returns the lock's remaining TTL.
    pub async fn get_ttl(&self) -> Duration {
        self.other_client.status(&self.name).await.unwrap().expect("the lock is free").time_left.unwrap()
    }

    pub async fn assert_locked(&self) {
        assert!(
            is_busy(self.make_conflicting_request()).await,
            "another client acquired a held {:?} lock",
            self.kind
        );
    }

    /// Asserts that a single attempt acquires the lock.
    pub async fn assert_unlocked(&self) {
        if self.kind == Kind::MinHold {
            // The retention's TTL counts from when Redis executes it.
            wait_until("the retention has its reply", async || self.client.activity().releasing == 0).await;
            sleep(2 * Kind::MIN_HOLD).await;
        }
        assert!(!is_busy(self.make_conflicting_request()).await, "the {:?} lock is still held", self.kind);
    }

    pub async fn wait_until_unlocked(&self) {
        spawn(self.make_conflicting_request().run(async {}))
            .await
            .unwrap()
            .expect("the lock was never released");
    }

    pub async fn assert_woken_by_release(&self) {
        let round = async || {
            let guard = self.make_request().acquire().await.unwrap();
            let waiter = self.spawn_conflicting_waiter().await;
            sleep(2 * Kind::MIN_HOLD).await;
            let (outcome, elapsed) = measure_duration(async { (guard.release().await, waiter.await) }).await;
            assert_matches!(outcome, (Ok(()), Ok(Ok(()))));
            elapsed
        };
        assert_low_latency(&format!("the hand-off of a {:?} lock", self.kind), round).await;
    }

    /// Uses every script and channel of the fixture's kind.
    pub async fn exercise_all_scripts(&self) {
        let guard = self.make_request().lease(SHORT_LEASE).acquire().await.unwrap();
        self.assert_locked().await;
        let timed_out = self.make_conflicting_request().wait(SHORT_LEASE + ms(100)).run(must_not_run()).await;
        assert_matches!(timed_out, Err(LockError::Busy { .. }));
        assert_eq!(self.get_hold_counts().await, [1]);
        let waiter = spawn(self.make_conflicting_request().run(async {}));
        wait_until_waiter_count(&self.other_client, 1).await;
        guard.release().await.unwrap();
        waiter.await.unwrap().unwrap();

        let forced = self.make_request().acquire().await.unwrap();
        self.force_unlock().await;
        assert_matches!(forced.release().await, Err(LockError::Lost { .. }));
        self.client.health().await.unwrap();
    }

    pub async fn assert_no_leaks(&self) {
        let start = Instant::now();
        loop {
            let leaks = (
                self.client.activity(),
                self.other_client.activity(),
                self.list_keys(),
                self.list_channels(),
            );
            if leaks == Default::default() {
                return;
            }
            assert!(start.elapsed() < LONG_WAIT_TIMEOUT, "a {:?} lock leaked {leaks:?}", self.kind);
            sleep(ms(20)).await;
        }
    }

    fn make_key_pattern(&self) -> String {
        format!("*{}*", self.name)
    }
}
