use lock_core::redission_lock;

#[redission_lock(wait = -1, lease = 0, on_lost = 1)]
async fn withdraw(account: u64, amount: u64) {}

fn main() {}
