use lock_core::redission_lock;

struct Order {
    id: u64,
    items: Vec<u64>,
}

#[redission_lock(keys = orders)]
async fn ship(orders: Vec<Order>) {}

fn main() {}
