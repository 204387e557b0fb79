//! Credentials that expire.

use std::io;
use std::sync::Mutex;

use lock_core::{ClientBuilder, Credentials};

use crate::harness::*;

const SECRET: &str = "hunter2";
/// What the provider reports. A token is in fact valid until the test revokes it.
const TOKEN_LIFETIME: Duration = ms(600);

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
enum Behavior {
    #[default]
    Succeed,
    Fail,
    Hang,
    BlockThread,
    Panic,
    ReturnWrongToken,
}

/// Each token has an ACL user of its own. So `CLIENT LIST` shows which token a connection has used last, and
/// deleting the user closes those connections, as a hosted service does at a token's expiry.
#[derive(Clone, Default)]
struct TokenService {
    generation: Arc<AtomicU32>,
    call_count: Arc<AtomicU32>,
    behavior: Arc<Mutex<Behavior>>,
}

impl TokenService {
    fn start(deployment: &dyn Deployment) -> Self {
        let service = Self::default();
        service.issue_token(deployment);
        for node in deployment.get_nodes() {
            node.run_command(&["ACL", "SETUSER", "default", "off"]);
        }
        service
    }

    fn make_builder(&self, url: &str, lifetime: Duration) -> ClientBuilder {
        let service = self.clone();
        make_builder(url).credentials_provider(move || service.clone().get_credentials(lifetime))
    }

    async fn get_credentials(self, lifetime: Duration) -> io::Result<Credentials> {
        self.call_count.fetch_add(1, SeqCst);
        let get_behavior = || *self.behavior.lock().unwrap();
        while get_behavior() == Behavior::BlockThread {
            std::thread::sleep(ms(10));
        }
        let generation = self.generation.load(SeqCst);
        let password = match get_behavior() {
            Behavior::Fail => return Err(io::Error::other("the token service is down")),
            Behavior::Hang => pending().await,
            // Unlike `panic!`, this prints no backtrace.
            Behavior::Panic => std::panic::resume_unwind(Box::new(SECRET)),
            Behavior::ReturnWrongToken => format!("{SECRET}-wrong"),
            _ => format!("{SECRET}-{generation}"),
        };
        Ok(Credentials::new(format!("token{generation}"), password).expires_in(lifetime))
    }

    fn set_behavior(&self, behavior: Behavior) {
        *self.behavior.lock().unwrap() = behavior;
    }

    /// Returns the user of the previous token.
    fn issue_token(&self, deployment: &dyn Deployment) -> String {
        let generation = self.generation.load(SeqCst) + 1;
        let (user, password) = (format!("token{generation}"), format!(">{SECRET}-{generation}"));
        for node in deployment.get_nodes() {
            node.run_command(&["ACL", "SETUSER", &user, "on", &password, "~*", "+@all"]);
            // Redis 6.0 has no channel rules.
            let _ = node.try_query::<()>(&["ACL", "SETUSER", &user, "allchannels"]);
        }
        format!("token{}", self.generation.swap(generation, SeqCst))
    }

    /// Issues a token, waits until at most `max_stale_count` connections use the previous one, and revokes that.
    async fn rotate_token(&self, deployment: &dyn Deployment, max_stale_count: usize) {
        let old_user = self.issue_token(deployment);
        wait_until("the connections use the new token", async || {
            list_connections(deployment, "normal", &old_user).len() <= max_stale_count
                && list_connections(deployment, "pubsub", &old_user).is_empty()
        })
        .await;
        for node in deployment.get_nodes() {
            node.run_command(&["ACL", "DELUSER", &old_user]);
        }
    }
}

/// Returns the ids of the connections whose user name starts with `user`.
fn list_connections(deployment: &dyn Deployment, client_type: &str, user: &str) -> Vec<String> {
    let lists =
        deployment.get_nodes().iter().map(|node| node.query(&["CLIENT", "LIST", "TYPE", client_type]));
    let lines = lists.collect::<Vec<String>>().join("\n");
    let connections = lines.lines().filter(|line| line.contains(&format!(" user={user}")));
    connections.filter_map(|line| Some(line.split_once(' ')?.0.to_owned())).collect()
}

async fn assert_calls_outlive_rotations(deployment: &dyn Deployment) {
    let service = TokenService::start(deployment);
    let make_builder = || service.make_builder(&deployment.get_url(), TOKEN_LIFETIME);
    let fixture = Fixture::with_builder(make_builder, deployment, Kind::Plain).await;
    let running = RunningCall::start(fixture.make_request().lease(6 * SHORT_LEASE)).await;
    let request = fixture.make_conflicting_request().wait_forever();
    let waiter = fixture.spawn_waiter(&fixture.other_client, request).await;

    for _ in 0..3 {
        service.rotate_token(deployment, 0).await;
    }
    wait_until_renewed(&running.hold).await;
    assert!(!waiter.is_finished());
    running.finish().await.unwrap();
    waiter.await.unwrap().unwrap();
    fixture.assert_woken_by_release().await;
}

#[tokio::test]
async fn holders_and_waiters_outlive_rotations_over_tls() {
    assert_calls_outlive_rotations(&Setup::new().with_tls(&CERTIFICATES).start_standalone()).await;
}

#[tokio::test]
async fn holders_and_waiters_outlive_rotations_under_sentinel() {
    assert_calls_outlive_rotations(&setup_without_failover().with_replicas(1).start_sentinel()).await;
}

#[tokio::test]
async fn holders_and_waiters_outlive_rotations_on_a_cluster() {
    assert_calls_outlive_rotations(&setup_without_failover().start_cluster()).await;
}

#[test]
fn a_blocking_call_outlives_rotations() {
    let server = Server::start();
    let service = TokenService::start(&server);
    let client = service.make_builder(&server.get_url(), TOKEN_LIFETIME).connect_blocking().unwrap();
    // No thread polls the connection of blocking calls between their commands, so it keeps its old token.
    let rotate_token = || run_on_new_runtime(|| service.rotate_token(&server, 1));
    for _ in 0..2 {
        client.lock("name").run_blocking(rotate_token).unwrap();
        assert_eq!(server.list_keys("name"), [""; 0]);
    }
}

#[tokio::test]
async fn each_new_connection_asks_the_provider() {
    let server = Server::start();
    let service = TokenService::start(&server);
    let client = service.make_builder(&server.get_url(), Duration::MAX).connect().await.unwrap();
    server.run_command(&["ACL", "DELUSER", &service.issue_token(&server)]);
    wait_until("a new connection is accepted", async || client.health().await.is_ok()).await;
    client.lock("name").run(async {}).await.unwrap();
}

#[tokio::test]
async fn a_broken_provider_costs_no_lock_while_connections_stay_open() {
    let check_behavior = async |behavior| {
        let server = Server::start();
        let service = TokenService::start(&server);
        let client = service.make_builder(&server.get_url(), TOKEN_LIFETIME).connect().await.unwrap();
        let running = RunningCall::start(client.lock("name").lease(6 * SHORT_LEASE)).await;
        wait_until_renewed(&running.hold).await;
        service.set_behavior(behavior);
        let _unblock = run_on_drop(|| service.set_behavior(Behavior::Succeed));

        wait_until("new connections fail", async || client.health().await.is_err()).await;
        wait_until_renewed(&running.hold).await;
        client.lock("other").wait(LONG_WAIT_TIMEOUT).run(async {}).await.unwrap();
        running.finish().await.unwrap();
        wait_until("the lock is released", async || server.list_keys("name").is_empty()).await;

        service.set_behavior(Behavior::Succeed);
        service.rotate_token(&server, 0).await;
        client.health().await.unwrap();
    };
    use Behavior::*;
    join_all([Fail, Hang, BlockThread, Panic, ReturnWrongToken].map(check_behavior)).await;
}

#[tokio::test]
async fn a_failing_provider_is_bridged_by_the_last_token() {
    let server = Server::start();
    let service = TokenService::start(&server);
    let client = service.make_builder(&server.get_url(), LONG_LEASE).connect().await.unwrap();
    service.set_behavior(Behavior::Fail);
    let call_count = service.call_count.load(SeqCst);
    wait_until("the provider has failed", async || {
        client.health().await.unwrap();
        service.call_count.load(SeqCst) > call_count + 1
    })
    .await;
}

#[tokio::test]
async fn the_error_for_a_broken_provider_names_the_cause_and_no_secret() {
    for (behavior, expected_text) in [
        (Behavior::Fail, "`credentials_provider` failed: the token service is down"),
        (Behavior::Hang, "`credentials_provider` did not return within"),
        (Behavior::BlockThread, "`credentials_provider` did not return within"),
        (Behavior::Panic, "`credentials_provider` panicked"),
        (Behavior::ReturnWrongToken, "requires a valid user name and password"),
    ] {
        let service = TokenService::default();
        service.set_behavior(behavior);
        let _unblock = run_on_drop(|| service.set_behavior(Behavior::Succeed));
        let mut builder = service.make_builder(&get_shared_server().get_url(), TOKEN_LIFETIME);
        if matches!(behavior, Behavior::Hang | Behavior::BlockThread) {
            builder = builder.command_timeout(ms(50));
        }
        let error = builder.clone().connect().await.unwrap_err();
        assert_matches!(error, LockError::Unavailable { .. });
        assert_error_contains(&error, expected_text);
        let output =
            format!("{} {builder:?} {:?}", format_error_chain(&error), Credentials::new("user", SECRET));
        assert!(!output.contains(SECRET), "{output}");
    }
}
