use lock_core::redission_lock;

#[redission_lock(waitTime = 5)]
async fn withdraw(account: u64, amount: u64) {}

fn main() {}
