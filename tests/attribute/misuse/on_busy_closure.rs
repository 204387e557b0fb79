use lock_core::redission_lock;

#[redission_lock(on_busy = |_| ())]
async fn withdraw(account: u64) {}

fn main() {}
