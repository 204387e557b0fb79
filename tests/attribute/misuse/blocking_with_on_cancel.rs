use lock_core::redission_lock;

#[redission_lock(on_cancel = "finish")]
pub fn withdraw(_account: &str) {}

fn main() {}
