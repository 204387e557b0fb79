use lock_core::redission_lock;

#[redission_lock(permits = 2, once = 60)]
async fn migrate(account: u64) {}

fn main() {}
