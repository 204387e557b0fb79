//! The axum service, over HTTP.

use futures_util::future::join_all;
use lock_core::Client;
use lock_testkit::{Deployment, Server, Worker, await_with_timeout, wait_until};
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::TcpStream;

use crate::make_command;

struct Instance {
    process: Worker,
    address: String,
}

impl Instance {
    async fn start(server: &Server) -> Self {
        let mut process = Worker::spawn(make_command("payments", server).arg("127.0.0.1:0"));
        let address = process.read_line().await.strip_prefix("listening on ").unwrap().to_owned();
        Self { process, address }
    }

    /// Returns the raw socket, so that a test controls when the client disconnects.
    async fn send_request(&self, request: &str) -> TcpStream {
        let mut socket = TcpStream::connect(&self.address).await.unwrap();
        let request = format!("{request} HTTP/1.1\r\nHost: {}\r\nConnection: close\r\n\r\n", self.address);
        socket.write_all(request.as_bytes()).await.unwrap();
        socket
    }

    async fn get_status(&self, request: &str) -> u16 {
        read_status(self.send_request(request).await).await
    }

    /// Starts a payment of 30, and returns once it has been debited.
    async fn start_payment(&self, server: &Server) -> TcpStream {
        let socket = self.send_request("POST /pay/alice/bob/30").await;
        wait_until("the debit", async || get_balance(server, "alice") == Some(970)).await;
        socket
    }
}

async fn read_status(mut socket: TcpStream) -> u16 {
    let mut response = String::new();
    await_with_timeout("the response", socket.read_to_string(&mut response)).await.unwrap();
    response.split(' ').nth(1).unwrap().parse().unwrap()
}

fn get_balance(server: &Server, account: &str) -> Option<i64> {
    server.query(&["GET", &format!("balance:{account}")])
}

#[derive(Clone, Copy, Debug, PartialEq)]
enum Outcome {
    /// The client received status 200.
    Confirmed,
    /// The client disconnected once its payment had been debited.
    DisconnectedAfterDebit,
    /// The client disconnected right after sending, so its payment may or may not have started.
    DisconnectedAfterSend,
}

/// Payment `index` has the amount `AMOUNT_BASE.pow(index)`, so each digit of a total counts one payment.
const AMOUNT_BASE: i64 = 4;
const PAYMENT_COUNT: u32 = 30;
const PAYER_OPENING_BALANCE: i64 = AMOUNT_BASE.pow(PAYMENT_COUNT);

fn count_applications(total: i64, payment_index: u32) -> i64 {
    total / AMOUNT_BASE.pow(payment_index) % AMOUNT_BASE
}

fn get_debited_total(server: &Server) -> i64 {
    PAYER_OPENING_BALANCE - get_balance(server, "alice").unwrap()
}

/// Sends one payment, and repeats it after each 409, as a client of the service may.
async fn send_payment(instance: &Instance, server: &Server, index: u32, planned_outcome: Outcome) -> Outcome {
    let request = format!("POST /pay/alice/bob/{}", AMOUNT_BASE.pow(index));
    loop {
        let socket = instance.send_request(&request).await;
        if planned_outcome == Outcome::DisconnectedAfterSend {
            return planned_outcome;
        }
        let debit =
            wait_until("the debit", async || count_applications(get_debited_total(server), index) > 0);
        tokio::select! {
            () = debit, if planned_outcome == Outcome::DisconnectedAfterDebit => return planned_outcome,
            status = read_status(socket) => match status {
                200 => return Outcome::Confirmed,
                409 => {}
                other => panic!("{request} returned {other}"),
            },
        }
    }
}

#[tokio::test]
async fn no_payment_is_lost_or_repeated_when_clients_disconnect() {
    let server = Server::start();
    server.run_command(&["MSET", "balance:alice", &PAYER_OPENING_BALANCE.to_string(), "balance:bob", "0"]);
    let mut instances = [Instance::start(&server).await, Instance::start(&server).await];
    let planned_outcomes = [
        Outcome::DisconnectedAfterSend,
        Outcome::DisconnectedAfterDebit,
        Outcome::Confirmed,
        Outcome::DisconnectedAfterDebit,
        Outcome::Confirmed,
    ];

    let clients = (0..PAYMENT_COUNT).zip(instances.iter().cycle()).zip(planned_outcomes.into_iter().cycle());
    let outcomes =
        join_all(clients.map(|((index, instance), planned)| send_payment(instance, &server, index, planned)))
            .await;
    for instance in &mut instances {
        instance.process.terminate();
        assert!(instance.process.wait_for_exit().await.success());
    }

    let credited_total = get_balance(&server, "bob").unwrap();
    assert_eq!(get_debited_total(&server), credited_total, "a debit has no matching credit");
    let mut applied_count = 0;
    for (index, outcome) in (0..).zip(&outcomes) {
        let application_count = count_applications(credited_total, index);
        let expected = if *outcome == Outcome::DisconnectedAfterSend { 0..=1 } else { 1..=1 };
        assert!(
            expected.contains(&application_count),
            "payment {index} ({outcome:?}) ran {application_count} times"
        );
        applied_count += application_count;
    }
    let count_outcomes = |expected| outcomes.iter().filter(|outcome| **outcome == expected).count();
    println!(
        "{PAYMENT_COUNT} payments: {} confirmed, {} disconnected after the debit, {} disconnected after sending; \
         {applied_count} applied once",
        count_outcomes(Outcome::Confirmed),
        count_outcomes(Outcome::DisconnectedAfterDebit),
        count_outcomes(Outcome::DisconnectedAfterSend),
    );
}

#[tokio::test]
async fn two_instances_account_for_every_concurrent_payment() {
    let server = Server::start();
    let instances = [Instance::start(&server).await, Instance::start(&server).await];
    let payments = [("POST /pay/alice/bob/7", 7), ("POST /pay/bob/alice/2", -2)];

    let requests = (0..24).map(async |index| {
        let (request, to_bob) = payments[index / 2 % 2];
        match instances[index % 2].get_status(request).await {
            200 => Some(to_bob),
            409 => None,
            other => panic!("{request} returned {other}"),
        }
    });
    let applied_amounts: Vec<i64> = join_all(requests).await.into_iter().flatten().collect();

    assert!(applied_amounts.len() > 1, "{applied_amounts:?}");
    let to_bob: i64 = applied_amounts.iter().sum();
    assert_eq!(
        (get_balance(&server, "alice"), get_balance(&server, "bob")),
        (Some(1000 - to_bob), Some(1000 + to_bob))
    );
}

#[tokio::test]
async fn each_failure_has_its_status() {
    let server = Server::start();
    let instance = Instance::start(&server).await;
    assert_eq!(instance.get_status("GET /health").await, 200);
    assert_eq!(instance.get_status("POST /pay/alice/bob/1001").await, 402);
    assert_eq!(instance.get_status("POST /pay/carol/carol/1").await, 200);
    assert_eq!(get_balance(&server, "carol"), Some(1000));

    let other_client = Client::connect(&server.get_url()).await.unwrap();
    let guard = other_client.lock("lock:account:bob").acquire().await.unwrap();
    assert_eq!(instance.get_status("POST /pay/alice/bob/1").await, 409);
    assert_eq!(get_balance(&server, "alice"), None);
    guard.release().await.unwrap();

    server.kill();
    assert_eq!(instance.get_status("POST /pay/alice/bob/1").await, 503);
    assert_eq!(instance.get_status("GET /health").await, 503);
}

#[tokio::test]
async fn payment_completes_after_its_client_disconnects() {
    let server = Server::start();
    let instance = Instance::start(&server).await;
    drop(instance.start_payment(&server).await);
    wait_until("the locks are released", async || server.list_keys("lock:*").is_empty()).await;
    assert_eq!(get_balance(&server, "bob"), Some(1030));
}

#[tokio::test]
async fn shutdown_finishes_payments_whether_or_not_their_callers_wait() {
    for caller_waits in [true, false] {
        let server = Server::start();
        let mut instance = Instance::start(&server).await;
        // The socket is closed here unless the caller waits.
        let socket = caller_waits.then_some(instance.start_payment(&server).await);
        instance.process.terminate();
        if let Some(socket) = socket {
            assert_eq!(read_status(socket).await, 200);
        }
        assert!(instance.process.wait_for_exit().await.success());
        assert_eq!(get_balance(&server, "bob"), Some(1030));
        assert_eq!(server.list_keys("lock:*"), [""; 0]);
    }
}
