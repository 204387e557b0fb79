use lock_core::redission_lock;

struct Order {
    id: u64,
    items: Vec<u64>,
}

#[redission_lock(key = "order:{order.items}")]
async fn ship(order: &Order) {}

fn main() {}
