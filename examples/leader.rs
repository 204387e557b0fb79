//! Two replicas campaign, and an observer follows the leader. Each leader resigns once it has been seen.
//!
//! `cargo run --example leader`

mod setup;

use lock_core::Client;

#[tokio::main]
async fn main() -> anyhow::Result<()> {
    let client = Client::connect(&setup::get_url()).await?;
    let replicas =
        ["10.0.0.1", "10.0.0.2"].map(|address| (address, client.create_election("scheduler").value(address)));
    for (_, election) in replicas.clone() {
        // The leader's work goes here. It is dropped if the leadership is lost.
        tokio::spawn(async move {
            election.run_as_leader(async |_token| std::future::pending::<()>().await).await
        });
    }

    let mut leaders = client.create_election("scheduler").watch_leader();
    let mut term_count = 0;
    while term_count < replicas.len() {
        let Some(leader) = leaders.wait_for_change().await? else { continue };
        println!("the leader is {}", leader.value);
        term_count += 1;
        for (_, election) in replicas.iter().filter(|(address, _)| *address == leader.value) {
            election.resign().await;
        }
    }
    Ok(())
}
