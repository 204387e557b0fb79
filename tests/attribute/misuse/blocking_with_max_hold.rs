use lock_core::redission_lock;

#[redission_lock(max_hold = 60)]
pub fn withdraw(_account: u64) {}

fn main() {}
