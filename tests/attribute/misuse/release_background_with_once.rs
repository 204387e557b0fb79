use lock_core::redission_lock;

#[redission_lock(once = "24h", release = "background")]
pub async fn withdraw(_account: u64) {}

fn main() {}
