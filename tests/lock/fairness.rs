//! Clients take turns on a contended lock. The simulation checks the same with exact round trips.

use lock_testkit::Proxy;

use crate::harness::*;

const MAX_SHARE_RATIO: f64 = 1.5;

async fn connect_clients(server: &Server, client_count: usize) -> Vec<Client> {
    join_all((0..client_count).map(|_| connect_client(server))).await
}

/// Keeps every client busy for `total_count` holds, which count from when every client has had one. Returns
/// the hold count of each.
async fn count_holds(
    clients: &[Client],
    callers_per_client: usize,
    total_count: u32,
    make_request: impl Fn(&Client) -> Request,
    body: impl AsyncFn(),
) -> Vec<u32> {
    let (counted_total, ready_client_count) = (AtomicU32::new(0), AtomicU32::new(0));
    let run_client = async |client| {
        let (hold_count, is_ready) = (AtomicU32::new(0), AtomicBool::new(false));
        // Returns whether to continue.
        let run_hold = async || {
            ready_client_count.fetch_add(u32::from(!is_ready.swap(true, SeqCst)), SeqCst);
            if ready_client_count.load(SeqCst) as usize == clients.len() {
                if counted_total.fetch_add(1, SeqCst) >= total_count {
                    return false;
                }
                hold_count.fetch_add(1, SeqCst);
            }
            body().await;
            true
        };
        let run_caller = async |_| while make_request(client).run(run_hold()).await.unwrap() {};
        join_all((0..callers_per_client).map(run_caller)).await;
        hold_count.into_inner()
    };
    join_all(clients.iter().map(run_client)).await
}

#[track_caller]
fn assert_equal_shares(hold_counts: &[u32]) {
    let ratio = f64::from(*hold_counts.iter().max().unwrap()) / f64::from(*hold_counts.iter().min().unwrap());
    println!("{hold_counts:?}");
    assert!(ratio <= MAX_SHARE_RATIO, "the hold counts differ {ratio:.2}-fold: {hold_counts:?}");
}

fn count_scripts(server: &Server) -> u64 {
    server.get_call_count("evalsha") + server.get_call_count("eval")
}

#[test]
fn a_distant_client_gets_an_equal_share() {
    let server = Server::start();
    let proxy = Proxy::start(server.get_port());
    proxy.set_delay(Duration::from_micros(2500));
    run_for_each_kind(&server, async |fixture| {
        let mut clients = connect_clients(&server, 3).await;
        clients.push(Client::connect(&proxy.get_url()).await.unwrap());
        // Readers alone would not contend.
        let kind = if fixture.kind == Kind::Read { Kind::Write } else { fixture.kind };
        // The hold is longer than a time slice, so each turn is one hold on any machine.
        let make_request = |client: &Client| kind.make_request(client, &fixture.name);
        assert_equal_shares(&count_holds(&clients, 2, 60, make_request, async || sleep(ms(25)).await).await);
    });
}

#[tokio::test]
async fn permits_are_shared_equally_among_20_clients() {
    let (clients, name) = (connect_clients(get_shared_server(), 20).await, make_unique_name());
    let make_request = |client: &Client| client.lock(&name).permits(3).wait(LONG_WAIT_TIMEOUT);
    assert_equal_shares(&count_holds(&clients, 2, 300, make_request, async || sleep(ms(50)).await).await);
}

#[tokio::test]
async fn a_hold_costs_at_most_4_attempts_with_40_clients() {
    const HOLD_COUNT: u32 = 600;
    let server = Server::start();
    let clients = connect_clients(&server, 40).await;
    let probe_count = count_scripts(&server);
    let make_request = |client: &Client| client.lock("name").wait(LONG_WAIT_TIMEOUT);
    let body_count = AtomicU32::new(0);
    let body = async || {
        body_count.fetch_add(1, SeqCst);
        sleep(ms(1)).await;
    };
    count_holds(&clients, 1, HOLD_COUNT, make_request, body).await;

    // Each client's last call also takes the lock. Every hold has one release.
    let hold_count = u64::from(body_count.into_inner()) + clients.len() as u64;
    let attempt_count = count_scripts(&server) - probe_count + server.get_call_count("restore") - hold_count;
    println!("{attempt_count} attempts for {hold_count} holds");
    assert!(attempt_count <= 4 * hold_count, "{attempt_count} attempts for {hold_count} holds");
}

#[test]
fn a_dead_waiter_delays_the_next_one_briefly() {
    let server = Server::start();
    run_for_each_kind(&server, async |fixture| {
        // A fair waiter keeps its position for its lease.
        if fixture.kind == Kind::Fair {
            return;
        }
        let kind = fixture.kind.get_conflicting_kind();
        let round = async || {
            let guard = fixture.make_request().acquire().await.unwrap();
            let proxy = Proxy::start(server.get_port());
            let dead_client = Client::connect(&proxy.get_url()).await.unwrap();
            let dead_waiter = spawn(kind.make_request(&dead_client, &fixture.name).run(must_not_run()));
            fixture.wait_until_queued_client_count(1).await;
            proxy.blackhole_traffic();
            let waiter = spawn(fixture.make_conflicting_request().run(async {}));
            fixture.wait_until_queued_client_count(2).await;

            let (outcome, elapsed) = measure_duration(async { (guard.release().await, waiter.await) }).await;
            assert_matches!(outcome, (Ok(()), Ok(Ok(()))));
            abort_task(dead_waiter).await;
            elapsed
        };
        assert_low_latency("the grant after a dead waiter", round).await;
    });
}

#[tokio::test]
async fn a_client_keeps_its_position_when_its_first_waiter_is_cancelled() {
    let fixture = Fixture::new(get_shared_server(), Kind::Plain).await;
    let guard = fixture.make_request().acquire().await.unwrap();
    let cancelled = fixture.spawn_conflicting_waiter().await;
    fixture.wait_until_queued_client_count(1).await;
    let successor = spawn(fixture.make_conflicting_request().acquire());
    wait_until_waiter_count(&fixture.other_client, 2).await;
    let later_client = connect_client(get_shared_server()).await;
    let _later_waiter = spawn(Kind::Plain.make_request(&later_client, &fixture.name).acquire());
    fixture.wait_until_queued_client_count(2).await;

    abort_task(cancelled).await;
    guard.release().await.unwrap();
    successor.await.unwrap().expect("the later client came first").release().await.unwrap();
}

#[tokio::test]
async fn a_waiter_in_another_database_causes_no_further_commands() {
    const CALL_COUNT: u64 = 200;
    let server = Server::start();
    let other_database = Fixture::with_url(&format!("{}/1", server.get_url()), &server, Kind::Plain).await;
    let _guard = other_database.make_request().acquire().await.unwrap();
    let _waiter = spawn(other_database.make_conflicting_request().run(must_not_run()));
    wait_until("the waiter is queued", async || server.get_call_count("zadd") > 0).await;

    let client = connect_client(&server).await;
    let count_commands = || count_scripts(&server) + server.get_call_count("restore");
    let initial_count = count_commands();
    for _ in 0..CALL_COUNT {
        client.lock(&other_database.name).run(async {}).await.unwrap();
    }
    // The margin is for the other waiter's polls. A pause would add a refused acquire to each call.
    let command_count = count_commands() - initial_count;
    println!("{command_count} commands");
    assert!(
        command_count <= 2 * CALL_COUNT + CALL_COUNT / 4,
        "{command_count} commands for {CALL_COUNT} calls"
    );
}

#[tokio::test]
async fn thousands_of_fair_waiters_leave_a_bounded_cleanup() {
    const WAITER_COUNT: usize = 10_000;
    const MAX_QUEUE_LENGTH: usize = 1024;
    let server = Server::start();
    let fixture = Fixture::new(&server, Kind::Fair).await;
    let guard = fixture.make_conflicting_request().acquire().await.unwrap();
    let waiters: Vec<_> =
        (0..WAITER_COUNT).map(|_| spawn(fixture.make_request().wait_forever().run(must_not_run()))).collect();
    wait_until_waiter_count(&fixture.client, WAITER_COUNT).await;
    wait_until("the first waiters are queued", async || fixture.get_fair_queue().len() >= MAX_QUEUE_LENGTH)
        .await;
    assert_eq!(fixture.get_fair_queue().len(), MAX_QUEUE_LENGTH);

    // A timeout ends a wait in the same way.
    join_all(waiters.into_iter().map(abort_task)).await;
    guard.release().await.unwrap();
    fixture.make_request().run(async {}).await.unwrap();
    fixture.assert_no_leaks().await;
}

#[tokio::test]
async fn a_user_without_the_queue_keys_still_waits_and_is_woken() {
    let server = Server::start();
    let url = create_acl_user(&server, &["+@all allchannels ~name-* ~redission_recovery:*"]);
    let fixture = Fixture::with_url(&url, &server, Kind::Plain).await;
    let checker = ExclusionChecker::default();
    let clients = [fixture.client.clone(), fixture.other_client.clone()];
    let make_request = |client: &Client| Kind::Plain.make_request(client, &fixture.name);
    let hold_counts =
        count_holds(&clients, 2, 100, make_request, async || checker.clone().hold_briefly(Kind::Plain).await)
            .await;
    assert_eq!(hold_counts.iter().sum::<u32>(), 100);
    assert_eq!(server.get_call_count("zadd"), 0);
}

#[tokio::test]
async fn a_reservation_as_a_reader_does_not_shorten_the_lease_of_other_readers() {
    let server = Server::start();
    let fixture = Fixture::new(&server, Kind::Plain).await;
    let name = &fixture.name;
    let guard = Kind::Read.make_request(&fixture.client, name).lease(LONG_LEASE).acquire().await.unwrap();
    let writer = spawn(Kind::Write.make_request(&fixture.other_client, name).run(must_not_run()));
    fixture.wait_until_queued_client_count(1).await;
    let queue_key = server.list_keys("redission_rwlock_clients:*").remove(0);
    let waiting_client = server.query::<Vec<String>>(&["ZRANGE", &queue_key, "0", "0"]).remove(0);
    abort_task(writer).await;
    wait_until_idle(&fixture.other_client).await;

    let _first_waiter = spawn(Kind::Plain.make_request(&fixture.other_client, name).run(must_not_run()));
    fixture.wait_until_queued_client_count(1).await;
    // The field that the queue of the read-write lock stores for a reader of that client.
    server.run_command(&["HSET", name, &waiting_client, "1"]);

    let later_client = connect_client(&server).await;
    let _later_waiter = spawn(Kind::Plain.make_request(&later_client, name).run(must_not_run()));
    fixture.wait_until_queued_client_count(2).await;
    let time_left = ms(server.query(&["PTTL", name]));
    assert!(time_left > SHORT_LEASE, "the reader's hash expires in {time_left:?}");
    assert!(server.query::<bool>(&["HEXISTS", name, &waiting_client]));
    assert!(guard.release().await.is_ok());
}
