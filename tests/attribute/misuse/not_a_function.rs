use lock_core::redission_lock;

#[redission_lock]
pub struct Bank;

fn main() {
    let _ = Bank;
}
