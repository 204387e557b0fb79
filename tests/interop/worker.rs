//! A Rust worker process: this binary, executed again with a job.

use std::env;
use std::process::Command;
use std::time::{Duration, Instant};

use lock_core::Client;
use lock_testkit::Worker;
use redis::AsyncCommands;
use redis::aio::MultiplexedConnection;
use serde::{Deserialize, Serialize};
use tokio::task::JoinSet;

use crate::environment::TestEnvironment;
use crate::owner::{Kind, LONG_WAIT_TIMEOUT, LockOwner};

/// The environment variable that holds a worker's URL and job.
pub const JOB_VARIABLE: &str = "INTEROP_WORKER";

#[derive(Serialize, Deserialize)]
pub enum Job {
    /// Acquires these locks with short leases, prints `holding`, and holds them until stdin closes.
    Hold(Vec<(Kind, String)>),
    /// For each input line, increments the counter for that many milliseconds and prints the number of
    /// increments.
    Increment(Counter),
}

#[derive(Clone, Serialize, Deserialize)]
pub struct Counter {
    pub lock: String,
    pub key: String,
    /// The URL of the primary that stores `key`.
    pub url: String,
    pub caller_count: usize,
}

pub fn spawn_worker(environment: TestEnvironment, job: Job) -> Worker {
    let job = serde_json::to_string(&(environment.get_deployment().get_url(), job)).unwrap();
    Worker::spawn(Command::new(env::current_exe().unwrap()).env(JOB_VARIABLE, job))
}

#[tokio::main]
pub async fn run_job(job: &str) {
    let (url, job): (String, Job) = serde_json::from_str(job).expect("the job is JSON");
    let client = Client::connect(&url).await.unwrap();
    let input_lines = std::io::stdin().lines().map_while(Result::ok);
    match job {
        Job::Hold(locks) => {
            let mut holders: Vec<_> =
                locks.iter().map(|(kind, name)| LockOwner::new_rust(client.clone(), *kind, name)).collect();
            for holder in &mut holders {
                holder.lock_with_short_lease().await;
            }
            println!("holding");
            for _ in input_lines {}
        }
        Job::Increment(counter) => {
            let config = redis::AsyncConnectionConfig::new().set_response_timeout(None);
            let store = redis::Client::open(&*counter.url).unwrap();
            let store = store.get_multiplexed_async_connection_with_config(&config).await.unwrap();
            for input_line in input_lines {
                let end = Instant::now() + Duration::from_millis(input_line.parse().unwrap());
                let make_caller = |_| counter.clone().increment_until(end, client.clone(), store.clone());
                let callers: JoinSet<_> = (0..counter.caller_count).map(make_caller).collect();
                println!("{}", callers.join_all().await.iter().sum::<u64>());
            }
        }
    }
}

impl Counter {
    async fn increment_until(self, end: Instant, client: Client, mut store: MultiplexedConnection) -> u64 {
        let mut increment_count = 0;
        while Instant::now() < end {
            let increment = async {
                let value: u64 = store.get(&self.key).await.unwrap();
                let () = store.set(&self.key, value + 1).await.unwrap();
            };
            client.lock(&self.lock).wait(LONG_WAIT_TIMEOUT).run(increment).await.unwrap();
            increment_count += 1;
        }
        increment_count
    }
}
