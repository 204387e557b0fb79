use lock_core::redission_lock;

#[redission_lock(read, min_hold = 60)]
async fn withdraw(account: u64, amount: u64) {}

fn main() {}
