//! Four processes deposit into the same accounts, first without the attribute and then with it.
//!
//! `scripts/demo` runs this against a temporary Redis. It needs `REDIS_URL`, and uses keys `demo:*`.

use std::env;
use std::io::{self, BufRead, BufReader, Read};
use std::process::{Command, Stdio};
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use lock_core::redis::AsyncCommands;
use lock_core::redis::aio::MultiplexedConnection;
use lock_core::{redis, redission_lock};

const ACCOUNTS: [&str; 3] = ["demo:alice", "demo:bob", "demo:carol"];
const WORKER_COUNT: u64 = 4;
const DEPOSITS_PER_WORKER: usize = 300;
const AMOUNT: u64 = 10;

/// If two calls read the same balance, the later write overwrites the earlier one.
async fn deposit(account: &str, ledger: &mut MultiplexedConnection) -> Result<()> {
    let balance: u64 = ledger.get(account).await?;
    tokio::time::sleep(Duration::from_millis(1)).await;
    Ok(ledger.set(account, balance + AMOUNT).await?)
}

#[redission_lock(param = 1, wait = 5, lease = 10)]
async fn deposit_under_lock(account: &str, ledger: &mut MultiplexedConnection) -> Result<()> {
    deposit(account, ledger).await
}

#[tokio::main(flavor = "current_thread")]
async fn main() -> Result<()> {
    let url = env::var("REDIS_URL").context("set REDIS_URL, or run scripts/demo")?;
    let mut ledger = redis::Client::open(url.as_str())?.get_multiplexed_async_connection().await?;
    match env::args().nth(1) {
        Some(mode) => run_worker(&url, mode == "with", &mut ledger).await,
        None => compare_modes(&mut ledger).await,
    }
}

async fn run_worker(url: &str, is_locked: bool, ledger: &mut MultiplexedConnection) -> Result<()> {
    let client = lock_core::init(url).await?;
    println!("ready");
    // The parent closes every worker's stdin at once, as the start signal.
    io::stdin().read_to_end(&mut Vec::new())?;

    for account in ACCOUNTS.iter().cycle().take(DEPOSITS_PER_WORKER) {
        if is_locked { deposit_under_lock(account, ledger).await? } else { deposit(account, ledger).await? }
    }
    client.shutdown().await;
    Ok(())
}

async fn compare_modes(ledger: &mut MultiplexedConnection) -> Result<()> {
    let deposited = WORKER_COUNT * DEPOSITS_PER_WORKER as u64 * AMOUNT;
    println!(
        "{WORKER_COUNT} processes each make {DEPOSITS_PER_WORKER} deposits of ${AMOUNT} into {} accounts.",
        ACCOUNTS.len()
    );
    for mode in ["without", "with"] {
        let () = ledger.mset(&ACCOUNTS.map(|account| (account, 0))).await?;
        run_workers(mode)?;
        let total_balance: u64 = ledger.mget::<_, Vec<u64>>(&ACCOUNTS).await?.iter().sum();
        let () = ledger.del(&ACCOUNTS).await?;
        println!(
            "{mode:>7} #[redission_lock]: paid in ${deposited}, in the accounts ${total_balance}, lost ${}",
            deposited - total_balance
        );
        ensure!(mode == "without" || total_balance == deposited, "money was lost under the lock");
    }
    Ok(())
}

fn run_workers(mode: &str) -> Result<()> {
    let mut workers = Vec::new();
    for _ in 0..WORKER_COUNT {
        let mut command = Command::new(env::current_exe()?);
        let mut worker = command.arg(mode).stdin(Stdio::piped()).stdout(Stdio::piped()).spawn()?;
        BufReader::new(worker.stdout.as_mut().context("stdout is piped")?).read_line(&mut String::new())?;
        workers.push(worker);
    }
    for worker in &mut workers {
        drop(worker.stdin.take());
    }
    for mut worker in workers {
        ensure!(worker.wait()?.success(), "a worker failed");
    }
    Ok(())
}
