use lock_core::redission_lock;

#[redission_lock]
async fn local() {
    let shared = std::rc::Rc::new(1);
    async {}.await;
    drop(shared);
}

fn send(_: impl Send) {}

fn main() {
    send(local());
}
