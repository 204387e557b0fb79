use lock_core::redission_lock;

#[redission_lock(param = 1, on_cancel = "finish")]
async fn withdraw(account: std::rc::Rc<u64>) {}

fn main() {}
