use lock_core::redission_lock;

struct Bank;

impl Bank {
    #[redission_lock(param = 2)]
    async fn close(&self, account: u64) {}
}

fn main() {}
