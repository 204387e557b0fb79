use lock_core::redission_lock;

mod jobs {
    struct Report;

    impl Report {
        #[super::redission_lock(min_hold = "10m")]
        async fn run_job(&self) {}
    }
}

fn main() {}
