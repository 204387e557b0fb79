use lock_core::redission_lock;

#[redission_lock(release = "later")]
pub async fn withdraw(_account: u64) {}

fn main() {}
