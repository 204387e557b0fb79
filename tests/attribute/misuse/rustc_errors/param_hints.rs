use lock_core::redission_lock;

#[redission_lock(param = 1)]
async fn lock_pattern(axum::extract::Path(id): axum::extract::Path<u64>) {}

#[redission_lock(param = 1)]
async fn lock_extractor(id: axum::extract::Path<u64>) {}

#[redission_lock(param = 1)]
async fn lock_option(id: Option<u64>) {}

#[redission_lock(param = 1)]
async fn lock_vector(ids: Vec<u64>) {}

#[redission_lock(param = 1)]
async fn lock_file(file: &std::path::Path) {}

fn main() {}
