use lock_core::redission_lock;

#[redission_lock(on_lost = "cancel")]
pub fn withdraw(_account: u64) {}

fn main() {}
