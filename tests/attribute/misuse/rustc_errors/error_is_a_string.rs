use lock_core::redission_lock;

#[redission_lock]
async fn withdraw(account: u64) -> Result<u64, String> {
    Ok(account)
}

fn main() {}
