use lock_core::redission_lock;

#[redission_lock(key = "account:{account:04}")]
async fn withdraw(account: u64, amount: u64) {}

fn main() {}
