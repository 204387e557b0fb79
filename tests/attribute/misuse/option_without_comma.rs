use lock_core::redission_lock;

#[redission_lock(wait = 1 lease = 2)]
async fn withdraw(account: u64, amount: u64) {}

fn main() {}
