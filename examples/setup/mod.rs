//! Shared by the examples that can run without a server.

/// Returns `REDIS_URL`, or `memory://` if it is not set.
pub fn get_url() -> String {
    std::env::var("REDIS_URL").unwrap_or_else(|_| {
        println!("REDIS_URL is not set: using memory://, which locks within this process only.");
        "memory://".to_owned()
    })
}
