use lock_core::redission_lock;

#[redission_lock]
async fn get_balance(account: u64) -> u64 {
    tokio::task::spawn_blocking(move || account.).await.unwrap()
}

fn main() {}
