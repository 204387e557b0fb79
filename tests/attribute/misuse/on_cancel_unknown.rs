use lock_core::redission_lock;

#[redission_lock(on_cancel = "ignore")]
async fn withdraw(account: u64) {}

fn main() {}
