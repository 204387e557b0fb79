use lock_core::redission_lock;

#[redission_lock(param = 1)]
async fn delete_expired() {}

fn main() {}
