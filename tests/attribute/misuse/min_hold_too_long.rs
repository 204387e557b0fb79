use lock_core::redission_lock;

#[redission_lock(min_hold = "31d")]
async fn withdraw(account: u64, amount: u64) {}

fn main() {}
