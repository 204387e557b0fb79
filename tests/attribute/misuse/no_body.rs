use lock_core::redission_lock;

trait Bank {
    #[redission_lock]
    async fn withdraw(&self, account: u64);
}

fn main() {}
