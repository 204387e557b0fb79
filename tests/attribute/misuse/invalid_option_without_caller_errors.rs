use lock_core::redission_lock;

#[redission_lock(wiat = 1)]
async fn balance(account: u64) -> u64 {
    account
}

async fn caller() -> Result<u64, lock_core::LockError> {
    balance(7).await
}

fn main() {}
