use lock_core::redission_lock;

struct Order {
    id: u64,
    items: Vec<u64>,
}

#[redission_lock(param = 1)]
async fn ship(Order { id, .. }: Order) {}

fn main() {}
