use lock_core::redission_lock;

#[redission_lock]
async fn balance(account: u64) -> u64 {
    account + 1;
}

fn main() {}
