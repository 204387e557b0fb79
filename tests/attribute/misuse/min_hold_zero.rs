use lock_core::redission_lock;

#[redission_lock(min_hold = "0s")]
async fn withdraw(account: u64, amount: u64) {}

fn main() {}
