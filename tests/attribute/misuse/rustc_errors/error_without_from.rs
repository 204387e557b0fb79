use lock_core::redission_lock;

struct Declined;

#[redission_lock]
async fn withdraw(account: u64) -> Result<u64, Declined> {
    Ok(account)
}

fn main() {}
