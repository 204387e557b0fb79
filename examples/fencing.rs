//! A holder is paused, loses its lock and then writes. SQLite rejects the write by its fencing token.
//!
//! `cargo run --example fencing`

mod setup;

use anyhow::{Context, Result};
use lock_core::redission_lock;
use rusqlite::Connection;

/// `on_lost = "finish"` lets the paused body continue, which simulates a write that is already in
/// flight.
#[redission_lock(key = "document:{id}", fenced, on_lost = "finish")]
async fn save_document(
    database: &Connection,
    id: u32,
    text: &str,
    pause: impl Future<Output = Result<()>>,
) -> Result<()> {
    let token = lock_core::current().and_then(|hold| hold.token()).context("a fenced hold has a token")?;
    let token = i64::try_from(token)?;
    pause.await?;

    // The check and the write are one statement. `<=` lets one holder write more than once.
    let update = "UPDATE documents SET text = ?1, token = ?2 WHERE id = ?3 AND token <= ?2";
    let accepted = database.execute(update, (text, token, id))? == 1;
    println!("{} the {text} (token {token})", if accepted { "accepted" } else { "refused" });
    Ok(())
}

#[tokio::main]
async fn main() -> Result<()> {
    let client = lock_core::init(&setup::get_url()).await?;
    let database = Connection::open_in_memory()?;
    database.execute_batch(
        "CREATE TABLE documents (id INTEGER PRIMARY KEY, text TEXT NOT NULL, token INTEGER NOT NULL);
         INSERT INTO documents VALUES (1, '', 0);",
    )?;

    let (paused_sender, paused_receiver) = tokio::sync::oneshot::channel();
    let (resume_sender, resume_receiver) = tokio::sync::oneshot::channel();
    let stale_holder = save_document(&database, 1, "stale draft", async {
        paused_sender.send(()).ok();
        Ok(resume_receiver.await?)
    });
    let next_holder = async {
        paused_receiver.await?;
        // Simulates the lease expiring during the pause.
        client.force_unlock("document:1").await?;
        save_document(&database, 1, "fresh draft", async { Ok(()) }).await?;
        resume_sender.send(()).ok();
        Ok(())
    };
    tokio::try_join!(stale_holder, next_holder)?;

    let text: String = database.query_one("SELECT text FROM documents", (), |row| row.get(0))?;
    println!("the database has the {text}");
    Ok(())
}
