use lock_core::redission_lock;

struct SearchResult;

#[redission_lock]
async fn search(query: &str) -> SearchResult {
    SearchResult
}

fn main() {}
