//! An axum service that moves money between accounts. Any number of instances can share one Redis.
//!
//! ```text
//! REDIS_URL=redis://127.0.0.1 cargo run --example payments -- 127.0.0.1:3000
//! curl -i -X POST 127.0.0.1:3000/pay/alice/bob/30
//! ```

use std::env;
use std::time::Duration;

use anyhow::Context;
use axum::Router;
use axum::extract::{Path, State};
use axum::http::StatusCode;
use axum::response::{IntoResponse, Response};
use axum::routing::{get, post};
use lock_core::redis::{self, Commands};
use lock_core::{LockError, redission_lock};
use tokio::net::TcpListener;
use tokio::signal::unix::{SignalKind, signal};
use tokio::task::spawn_blocking;

const OPENING_BALANCE: u64 = 1000;
const GATEWAY_LATENCY: Duration = Duration::from_millis(100);

#[derive(Debug, thiserror::Error)]
enum Error {
    #[error("another payment is using the account")]
    AccountBusy,
    #[error("the balance is too low")]
    Declined,
    #[error(transparent)]
    Lock(#[from] LockError),
    #[error(transparent)]
    Database(#[from] redis::RedisError),
    #[error(transparent)]
    Task(#[from] tokio::task::JoinError),
}

impl IntoResponse for Error {
    fn into_response(self) -> Response {
        let status = match &self {
            Self::AccountBusy => StatusCode::CONFLICT,
            Self::Declined => StatusCode::PAYMENT_REQUIRED,
            Self::Lock(error) if error.is_retryable() => StatusCode::SERVICE_UNAVAILABLE,
            // The payment may be partly applied, so the client must not retry it.
            _ => StatusCode::INTERNAL_SERVER_ERROR,
        };
        (status, format!("{self}\n")).into_response()
    }
}

/// axum drops a handler when its client disconnects, which could be between the debit and the credit.
#[redission_lock(
    keys = ["lock:account:{from}", "lock:account:{to}"],
    wait = 2,
    on_busy = Err(Error::AccountBusy),
    on_cancel = "finish",
)]
async fn pay(
    State(database): State<redis::Client>,
    Path((from, to, amount)): Path<(String, String, u64)>,
) -> Result<String, Error> {
    let payer_database = database.clone();
    let balance =
        spawn_blocking(move || update_balance(&payer_database, &from, -i128::from(amount))).await??;
    tokio::time::sleep(GATEWAY_LATENCY).await;
    spawn_blocking(move || update_balance(&database, &to, amount.into())).await??;
    Ok(format!("{balance} left\n"))
}

/// A blocking read followed by a write, which would lose updates without the lock.
fn update_balance(database: &redis::Client, account: &str, change: i128) -> Result<u64, Error> {
    let mut connection = database.get_connection()?;
    let key = format!("balance:{account}");
    let old_balance = connection.get::<_, Option<u64>>(&key)?.unwrap_or(OPENING_BALANCE);
    let new_balance = u64::try_from(i128::from(old_balance) + change).map_err(|_| Error::Declined)?;
    let () = connection.set(&key, new_balance)?;
    Ok(new_balance)
}

#[tokio::main]
async fn main() -> anyhow::Result<()> {
    let url = env::var("REDIS_URL").context("set REDIS_URL: the balances are stored in Redis")?;
    let locks = lock_core::init(&url).await?;
    let routes = Router::new()
        .route("/pay/{from}/{to}/{amount}", post(pay))
        .route("/health", get(async || Ok::<_, Error>(lock_core::default_client()?.health().await?)))
        .with_state(redis::Client::open(url)?);

    let mut terminate = signal(SignalKind::terminate())?;
    let shutdown_signal = async move {
        tokio::select! {
            _ = terminate.recv() => {}
            _ = tokio::signal::ctrl_c() => {}
        }
    };
    let listener = TcpListener::bind(env::args().nth(1).as_deref().unwrap_or("127.0.0.1:3000")).await?;
    println!("listening on {}", listener.local_addr()?);
    axum::serve(listener, routes).with_graceful_shutdown(shutdown_signal).await?;
    // Waits for the payments whose clients have disconnected.
    locks.shutdown().await;
    Ok(())
}
