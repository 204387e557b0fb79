//! Channels and messages, and the pause key, which expires too soon to be read.

use super::*;

const TIME_SLICE: Duration = ms(20);

/// Records a server's commands with `MONITOR`. A subscriber would count as contention, which changes the messages.
struct CommandLog<'a> {
    server: &'a Server,
    connection: redis::Connection,
}

impl<'a> CommandLog<'a> {
    fn start(server: &'a Server) -> Self {
        let mut connection = server.open_connection().unwrap();
        redis::cmd("MONITOR").exec(&mut connection).unwrap();
        Self { server, connection }
    }

    /// Returns the arguments of each `command` since the last call, separated by spaces.
    fn take_arguments(&mut self, command: &str) -> Vec<String> {
        self.server.run_command(&["ECHO", "end-of-log"]);
        let mut argument_lists = Vec::new();
        loop {
            let line: String = redis::from_redis_value(self.connection.recv_response().unwrap()).unwrap();
            let words: Vec<_> = line.split('"').skip(1).step_by(2).collect();
            match words[..] {
                [_, "end-of-log"] => return argument_lists,
                [name, ref arguments @ ..] if name.eq_ignore_ascii_case(command) => {
                    argument_lists.push(mask_owners(&arguments.join(" ")));
                }
                _ => {}
            }
        }
    }

    /// Waits for a `command` whose arguments match `pattern`, and skips the log up to there.
    async fn wait_for_command(&mut self, command: &str, pattern: &str) {
        wait_until(&format!("the server executes {command} {pattern}"), async || {
            self.take_arguments(command).iter().any(|arguments| matches_pattern(arguments, pattern))
        })
        .await;
    }
}

#[tokio::test]
async fn uncontended_releases() {
    let server = Server::start();
    let client = connect_client(&server).await;
    let mut log = CommandLog::start(&server);
    let make_request = |name| client.lock(name).lease(LONG_LEASE);
    for (request, expected_message) in [
        (make_request("plain"), "redisson_lock__channel:{plain} 0"),
        (make_request("fenced").fenced(), "redisson_lock__channel:{fenced} 0"),
        (make_request("fair").fair(), "redisson_lock__channel:{fair} 0"),
        (make_request("read").read(), "redisson_rwlock:{read} 0"),
        (make_request("write").write(), "redisson_rwlock:{write} 1"),
        (make_request("permits").permits(3), "redisson_sc:{permits} 3"),
        (make_request("job").min_hold(LONG_LEASE), "redisson_lock__channel:{job} 1"),
    ] {
        request.run(async {}).await.unwrap();
        wait_until_idle(&client).await;
        let mut messages = log.take_arguments("publish");
        // A connection's handshake can probe `PUBLISH` on a channel that belongs to no lock.
        messages.retain(|message| message.contains('{'));
        assert_eq!(messages, [expected_message]);
    }
}

#[tokio::test]
async fn release_to_a_fair_waiter() {
    let server = Server::start();
    let fixture = Fixture::new(&server, Kind::Fair).await.with_name("name".into());
    let mut log = CommandLog::start(&server);
    let guard = fixture.make_request().acquire().await.unwrap();
    let _waiter = fixture.spawn_conflicting_waiter().await;
    guard.release().await.unwrap();
    log.wait_for_command("publish", "redisson_lock__channel:{name}:O 0").await;
}

#[tokio::test]
async fn release_to_a_queued_client() {
    let server = Server::start();
    let fixture = Fixture::new(&server, Kind::Plain).await.with_name("name".into());
    let mut log = CommandLog::start(&server);
    let queue_channel = "redisson_lock__channel:{name}:redission_queue";
    let guard = fixture.make_request().acquire().await.unwrap();
    let _waiter = spawn(fixture.make_conflicting_request().acquire());
    fixture.wait_until_queued_client_count(1).await;
    let clients: Vec<String> = server.query(&["ZRANGE", "redission_lock_clients:{name}:4", "0", "-1"]);

    // A release that has a local waiter serves the queue.
    let _local_waiter = spawn(fixture.make_request().acquire());
    wait_until_waiter_count(&fixture.client, 1).await;
    sleep(TIME_SLICE).await;
    guard.release().await.unwrap();
    log.wait_for_command("publish", &format!("{queue_channel} # # {}", &clients[0][..8])).await;
}

#[tokio::test]
async fn release_to_a_subscriber_that_does_not_queue() {
    let server = Server::start();
    let fixture = Fixture::new(&server, Kind::Plain).await.with_name("name".into());
    let mut connection = server.open_connection().unwrap();
    let mut subscriber = connection.as_pubsub();
    subscriber.subscribe("redisson_lock__channel:{name}").unwrap();
    let mut logs = [(); 2].map(|()| CommandLog::start(&server));

    // The second call is a local waiter, so the release of the first ends a contended time slice.
    let run_call = || fixture.make_request().run(sleep(2 * TIME_SLICE));
    assert_matches!(join!(run_call(), run_call()), (Ok(()), Ok(())));
    logs[0].wait_for_command("publish", "redisson_lock__channel:{name} 00").await;
    logs[1].wait_for_command("set", "redission_lock_pause:{name}:4 # px # nx").await;
}

#[tokio::test]
async fn announcement_of_a_leader() {
    let server = Server::start();
    let client = connect_client(&server).await;
    let mut log = CommandLog::start(&server);
    let _candidate = Candidate::spawn(client.create_election("name"), &ExclusionChecker::default());
    log.wait_for_command("publish", "redisson_lock__leader:{name} 1").await;
}
