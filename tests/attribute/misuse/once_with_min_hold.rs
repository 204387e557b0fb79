use lock_core::redission_lock;

#[redission_lock(min_hold = 5, once = 60)]
async fn migrate(account: u64) {}

fn main() {}
