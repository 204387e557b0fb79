use lock_core::redission_lock;

#[redission_lock(param = 1, key = "account:{account}")]
async fn withdraw(account: u64, amount: u64) {}

fn main() {}
