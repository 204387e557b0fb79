//! A worker process. It is compiled against both versions of lock-core, so it uses only the API of 0.1.0.
//!
//! It reads one [`Operation`] from each line of stdin, and replies with one line.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::time::Duration;

use lock_core::redis::aio::MultiplexedConnection;
use lock_core::{Client, LockError, Request, redis};
use serde::{Deserialize, Serialize};
use tokio::task::JoinSet;

/// The environment variable that holds the [`Settings`].
pub const SETTINGS_VARIABLE: &str = "LOCK_WORKER_SETTINGS";
pub const JOURNAL_KEY: &str = "journal";
pub const COUNTER_KEY: &str = "counter";
/// Long enough for an overloaded machine.
pub const TIMEOUT: Duration = Duration::from_secs(30);

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub enum Kind {
    Plain,
    Fair,
    Fenced,
    Read,
    Write,
    Permits(u32),
    /// The lock's name and a second one.
    Keys,
    MinHold(Duration),
}

impl Kind {
    pub fn get_max_holder_count(self) -> usize {
        match self {
            Self::Read => usize::MAX,
            Self::Permits(permit_count) => permit_count as usize,
            _ => 1,
        }
    }
}

#[derive(Clone, Serialize, Deserialize)]
pub struct Settings {
    pub url: String,
    pub name: String,
    pub kind: Kind,
}

#[derive(Serialize, Deserialize)]
pub enum Operation {
    /// Replies `acquired` or `busy`.
    Acquire {
        wait: Duration,
    },
    Release,
    /// Starts callers that lock continuously. They keep the journal and the counter on the server `store_url`.
    StartCallers {
        worker_index: usize,
        caller_count: usize,
        store_url: String,
    },
    StopCallers,
}

/// An entry of the journal, which bodies append to while they hold the lock.
#[derive(Debug, Serialize, Deserialize)]
pub enum Event {
    Enter { worker_index: usize, kind: Kind, token: Option<u64> },
    Exit { kind: Kind },
}

#[tokio::main(flavor = "current_thread")]
pub async fn main() {
    let settings: Settings = serde_json::from_str(&std::env::var(SETTINGS_VARIABLE).unwrap()).unwrap();
    let client = Client::builder(&settings.url).command_timeout(TIMEOUT).connect().await.unwrap();
    let is_stopping = Arc::new(AtomicBool::new(false));
    let mut callers = JoinSet::new();
    let mut guard = None;
    println!("connected");

    while let Some(line) = tokio::task::spawn_blocking(|| std::io::stdin().lines().next()).await.unwrap() {
        match serde_json::from_str(&line.unwrap()).unwrap() {
            Operation::Acquire { wait } => {
                match make_request(&client, &settings).wait(wait).acquire().await {
                    Err(LockError::Busy { .. }) => println!("busy"),
                    outcome => {
                        guard = Some(outcome.unwrap());
                        println!("acquired");
                    }
                }
            }
            Operation::Release => {
                guard.take().unwrap().release().await.unwrap();
                println!("released");
            }
            Operation::StartCallers { worker_index, caller_count, store_url } => {
                let store = connect_store(&store_url).await;
                for _ in 0..caller_count {
                    let (client, settings) = (client.clone(), settings.clone());
                    let (mut store, is_stopping) = (store.clone(), is_stopping.clone());
                    callers.spawn(async move {
                        while !is_stopping.load(Relaxed) {
                            let body = run_body(&mut store, worker_index, settings.kind);
                            make_request(&client, &settings).wait(TIMEOUT).run(body).await.unwrap();
                        }
                    });
                }
                println!("started");
            }
            Operation::StopCallers => {
                is_stopping.store(true, Relaxed);
                std::mem::take(&mut callers).join_all().await;
                println!("stopped");
            }
        }
    }
}

fn make_request(client: &Client, settings: &Settings) -> Request {
    let name = &settings.name;
    let request = client.lock(name);
    let request = match settings.kind {
        Kind::Plain => request,
        Kind::Fair => request.fair(),
        Kind::Fenced => request.fenced(),
        Kind::Read => request.read(),
        Kind::Write => request.write(),
        Kind::Permits(permit_count) => request.permits(permit_count),
        Kind::Keys => client.lock_all([name.clone(), format!("{name}:second")]),
        Kind::MinHold(duration) => request.min_hold(duration),
    };
    request.lease(TIMEOUT)
}

async fn connect_store(url: &str) -> MultiplexedConnection {
    let config = redis::AsyncConnectionConfig::new().set_connection_timeout(None).set_response_timeout(None);
    redis::Client::open(url).unwrap().get_multiplexed_async_connection_with_config(&config).await.unwrap()
}

/// An exclusive holder increments the counter in two round trips, so that a second holder would lose an update.
async fn run_body(store: &mut MultiplexedConnection, worker_index: usize, kind: Kind) {
    let append_event = |event| {
        let mut pipeline = redis::pipe();
        pipeline.rpush(JOURNAL_KEY, serde_json::to_string::<Event>(&event).unwrap()).ignore();
        pipeline
    };
    let token = lock_core::current().unwrap().token();
    let mut enter = append_event(Event::Enter { worker_index, kind, token });
    let (counter,): (Option<u64>,) = enter.get(COUNTER_KEY).query_async(store).await.unwrap();

    let mut exit = append_event(Event::Exit { kind });
    if kind.get_max_holder_count() == 1 {
        exit.set(COUNTER_KEY, counter.unwrap_or(0) + 1);
    }
    exit.exec_async(store).await.unwrap();
}
