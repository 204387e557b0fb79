use lock_core::redission_lock;

#[redission_lock(on_busy = ())]
async fn withdraw(account: u64) -> Result<(), lock_core::LockError> {
    Ok(())
}

fn main() {}
