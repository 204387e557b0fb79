//! The build time that lock-core adds, measured on a temporary crate with default features.

use std::collections::HashSet;
use std::fs;
use std::path::Path;
use std::process::Command;
use std::time::{Duration, Instant};

use anyhow::Result;
use tempfile::TempDir;

use crate::format::{MICROS_PER_SECOND, format_micros};
use crate::report::tables;
use crate::system::{REPOSITORY_ROOT, capture_stdout};

const FUNCTION_COUNT: u32 = 100;
const ATTRIBUTE: &str = "#[lock_core::redission_lock(param = 1, wait = 5, lease = 10)]";

struct UserCrate(TempDir);

pub fn measure_build_cost() -> Result<String> {
    let user_crate = UserCrate::new()?;
    let tree = user_crate.run_cargo(&[
        "tree",
        "--package",
        "lock-core",
        "--edges",
        "normal,build",
        "--prefix",
        "none",
    ])?;
    let crates: HashSet<_> = tree.lines().map(|line| line.split(' ').take(2).collect::<Vec<_>>()).collect();
    let clean_build_time = user_crate.measure_build(&generate_program(1, ATTRIBUTE))?;
    let measure_fastest_rebuild = |attribute| -> Result<Duration> {
        let source = generate_program(FUNCTION_COUNT, attribute);
        Ok(user_crate.measure_build(&source)?.min(user_crate.measure_build(&source)?))
    };
    let time_per_function =
        measure_fastest_rebuild(ATTRIBUTE)?.saturating_sub(measure_fastest_rebuild("")?) / FUNCTION_COUNT;

    let format_time = |time: Duration| format_micros(time.as_secs_f64() * MICROS_PER_SECOND);
    let rows = vec![
        vec![
            "Crates that `lock-core` depends on, tokio and redis included".into(),
            (crates.len() - 1).to_string(),
        ],
        vec![
            "Clean debug build of a program with one annotated function".into(),
            format_time(clean_build_time),
        ],
        vec![
            format!("Added to a debug build by each of {FUNCTION_COUNT} annotated functions"),
            format_time(time_per_function),
        ],
    ];
    Ok(tables::render_table(&["Build cost, default features", "Measured"], rows))
}

impl UserCrate {
    fn new() -> Result<Self> {
        let user_crate = Self(TempDir::new()?);
        let manifest = format!(
            r#"[package]
name = "user"
edition = "2024"

[dependencies]
lock-core = {{ path = '{REPOSITORY_ROOT}/lock-core' }}
tokio = {{ version = "1", features = ["macros", "rt"] }}

[[bin]]
name = "user"
path = "main.rs"
"#
        );
        fs::write(user_crate.0.path().join("Cargo.toml"), manifest)?;
        fs::write(user_crate.0.path().join("main.rs"), "")?;
        fs::copy(Path::new(REPOSITORY_ROOT).join("Cargo.lock"), user_crate.0.path().join("Cargo.lock"))?;
        user_crate.run_cargo(&["fetch"])?;
        Ok(user_crate)
    }

    fn measure_build(&self, source: &str) -> Result<Duration> {
        fs::write(self.0.path().join("main.rs"), source)?;
        let start = Instant::now();
        self.run_cargo(&["build", "--offline"])?;
        Ok(start.elapsed())
    }

    /// Runs cargo with incremental compilation and compiler caches disabled.
    fn run_cargo(&self, arguments: &[&str]) -> Result<String> {
        let settings = [("CARGO_INCREMENTAL", "0"), ("CARGO_TARGET_DIR", "target"), ("RUSTC_WRAPPER", "")];
        capture_stdout(Command::new("cargo").args(arguments).current_dir(self.0.path()).envs(settings))
    }
}

/// The program calls each function, so that the compiler generates its code.
fn generate_program(function_count: u32, attribute: &str) -> String {
    let generate_function = |n| {
        format!(
            "{attribute}\nasync fn f{n}(id: u64) -> Result<u64, lock_core::LockError> {{ Ok(id + {n}) }}\n"
        )
    };
    let definitions: String = (0..function_count).map(generate_function).collect();
    let calls: String = (0..function_count).map(|n| format!("_ = f{n}(1).await;\n")).collect();
    format!("{definitions}#[tokio::main(flavor = \"current_thread\")]\nasync fn main() {{\n{calls}}}\n")
}
