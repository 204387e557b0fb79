use lock_core::redission_lock;

#[redission_lock(on_lost = "ignore")]
async fn withdraw(account: u64, amount: u64) {}

fn main() {}
