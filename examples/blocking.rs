//! A program with no async code: threads increment a counter in a file, and lose no update.
//!
//! `cargo run --example blocking`

mod setup;

use std::error::Error;
use std::path::Path;
use std::{env, fs, process, thread};

use lock_core::redission_lock;

type Result<T> = std::result::Result<T, Box<dyn Error + Send + Sync>>;

/// Blocks its thread until it has the lock. It could as well call diesel, or run in a rayon job.
#[redission_lock(key = format!("file:{}", path.display()))]
fn increment_counter(path: &Path) -> Result<()> {
    let count: u32 = fs::read_to_string(path)?.parse()?;
    Ok(fs::write(path, (count + 1).to_string())?)
}

fn main() -> Result<()> {
    lock_core::init_blocking(&setup::get_url())?;
    let path = env::temp_dir().join(format!("counter-{}", process::id()));
    fs::write(&path, "0")?;
    thread::scope(|scope| {
        let threads = [(); 8].map(|()| scope.spawn(|| (0..25).try_for_each(|_| increment_counter(&path))));
        threads.into_iter().try_for_each(|thread| thread.join().expect("a thread panicked"))
    })?;
    println!("200 increments, counter: {}", fs::read_to_string(&path)?);
    Ok(fs::remove_file(path)?)
}
