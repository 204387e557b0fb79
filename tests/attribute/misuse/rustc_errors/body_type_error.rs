use lock_core::redission_lock;

#[redission_lock]
async fn balance(account: u64) -> u64 {
    if account == 0 {
        return "none";
    }
    account.to_string()
}

fn main() {}
