use lock_core::redission_lock;

use std::future::{Ready, ready};

pub trait Service {
    type Future;
    fn call(&self) -> Self::Future;
}

impl Service for () {
    type Future = Ready<()>;

    #[redission_lock(or_else = |_| ready(()))]
    fn call(&self) -> Self::Future {
        ready(())
    }
}

#[redission_lock]
pub fn start_transfer() -> std::io::Result<impl Future<Output = ()>> {
    Ok(async {})
}

#[redission_lock]
pub fn start_payment() -> Result<impl Future<Output = ()>, std::io::Error> {
    Ok(async {})
}

#[redission_lock(key = "k")]
pub fn pass_through<F: Future>(future: F) -> F {
    future
}

fn main() {}
