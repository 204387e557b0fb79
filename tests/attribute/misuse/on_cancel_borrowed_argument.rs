use lock_core::redission_lock;

#[redission_lock(param = 1, on_cancel = "finish")]
async fn withdraw(account: u64, note: Option<&str>) {}

struct Bank;

impl Bank {
    #[redission_lock(on_cancel = "finish")]
    async fn close(&self, account: u64) {}
}

fn main() {}
