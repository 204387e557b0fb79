use lock_core::redission_lock;

#[redission_lock]
fn withdraw() -> impl Future<Output = ()> {
    println!("this would run without the lock");
    async move {}
}

fn main() {}
