use lock_core::redission_lock;

struct Order {
    id: u64,
    items: Vec<u64>,
}

#[redission_lock]
async fn ship(carrier: &str, order: Order) {}

fn main() {}
