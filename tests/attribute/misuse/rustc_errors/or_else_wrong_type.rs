use lock_core::redission_lock;

#[redission_lock(or_else = |_| 0)]
async fn withdraw(account: u64, amount: u64) {}

fn main() {}
