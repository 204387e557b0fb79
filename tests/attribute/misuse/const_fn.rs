use lock_core::redission_lock;

#[redission_lock]
pub const fn withdraw(_account: u64) {}

fn main() {}
