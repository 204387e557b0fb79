use lock_core::redission_lock;

type Task = std::pin::Pin<Box<dyn Future<Output = ()>>>;

#[redission_lock]
pub fn withdraw(_account: u64) -> Task {
    Box::pin(async move {})
}

fn main() {}
