//! Five replicas start the same job, and it runs once. If Redis is unavailable, the program fails.
//!
//! `cargo run --example scheduled_job`. With `REDIS_URL` set, a second run within the minute skips too.

mod setup;

use lock_core::redission_lock;

/// A plain lock would be free again before the next replica's timer fires. Choose a `min_hold`
/// longer than the replicas' clock skew, and shorter than the schedule's period.
#[redission_lock(key = "job:hourly-report", min_hold = "1m", on_busy = println!("replica {replica} skips it"))]
async fn send_report(replica: u32) {
    println!("replica {replica} sends the report");
}

#[tokio::main]
async fn main() -> anyhow::Result<()> {
    lock_core::init(&setup::get_url()).await?;
    for replica in 1..=5 {
        send_report(replica).await?;
    }
    Ok(())
}
