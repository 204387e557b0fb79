use lock_core::redission_lock;

#[redission_lock(once = "24h")]
async fn migrate() {}

fn main() {}
