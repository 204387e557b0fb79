//! The coordinator's handle to a worker process.

use std::io::{BufRead, BufReader, Write};
use std::process::{Child, ChildStdin, Command, Stdio};
use std::sync::mpsc::{self, Receiver, RecvTimeoutError};
use std::time::Duration;
use std::{env, fs, thread};

use anyhow::{Context, Result, bail};

use crate::system::capture_stdout;
use crate::workload::{Job, WorkerResult};

const JAVA_DIRECTORY: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/java");
/// Exceeds Redisson's lease, which is how long a waiter sleeps after a missed notification.
const REPLY_TIMEOUT: Duration = Duration::from_secs(45);

pub fn build_java_worker() -> Result<()> {
    eprintln!("building the Java worker");
    let arguments = ["--batch-mode", "--quiet", "compile", "dependency:build-classpath"];
    capture_stdout(Command::new("mvn").args(arguments).current_dir(JAVA_DIRECTORY)).map(drop)
}

pub struct WorkerProcess {
    child: Child,
    jobs: ChildStdin,
    output_lines: Receiver<String>,
}

impl WorkerProcess {
    pub fn spawn_rust() -> Result<Self> {
        Self::spawn(Command::new(env::current_exe()?).arg("--worker"))
    }

    pub fn spawn_counting() -> Result<Self> {
        Self::spawn(&mut Command::new(env::current_exe()?.with_file_name("counting-worker")))
    }

    pub fn spawn_java() -> Result<Self> {
        let target_directory = format!("{JAVA_DIRECTORY}/target");
        let libraries = fs::read_to_string(format!("{target_directory}/class-path"))?;
        let class_path = format!("{target_directory}/classes:{libraries}");
        // The parallel collector has the highest throughput. Without the next two options, Netty disables or
        // warns about its native and `Unsafe` code paths.
        Self::spawn(Command::new("java").args([
            "-XX:+UseParallelGC",
            "--enable-native-access=ALL-UNNAMED",
            "--sun-misc-unsafe-memory-access=allow",
            "-Xms1g",
            "-cp",
            &class_path,
            "bench.Worker",
        ]))
    }

    fn spawn(command: &mut Command) -> Result<Self> {
        let spawned = command.stdin(Stdio::piped()).stdout(Stdio::piped()).spawn();
        let mut child = spawned.with_context(|| format!("cannot run {command:?}"))?;
        let jobs = child.stdin.take().context("stdin is piped")?;
        let output = BufReader::new(child.stdout.take().context("stdout is piped")?);
        let (sender, output_lines) = mpsc::channel();
        thread::spawn(move || {
            for line in output.lines().map_while(Result::ok) {
                if sender.send(line).is_err() {
                    break;
                }
            }
        });
        Ok(Self { child, jobs, output_lines })
    }

    /// Runs `job` in all `workers` concurrently.
    pub fn run_all(workers: &mut [Self], job: &Job) -> Result<Vec<WorkerResult>> {
        for worker in workers.iter_mut() {
            worker.send_line(&serde_json::to_string(job)?)?;
        }
        let timeout = Duration::from_secs_f64(job.seconds) + REPLY_TIMEOUT;
        workers.iter().map(|worker| Ok(serde_json::from_str(&worker.receive_line(timeout)?)?)).collect()
    }

    /// Closes a Java worker's connections. Call it before their servers stop.
    pub fn disconnect(&mut self) -> Result<()> {
        self.send_line("disconnect")?;
        self.receive_line(REPLY_TIMEOUT).map(drop)
    }

    fn send_line(&mut self, line: &str) -> Result<()> {
        Ok(writeln!(self.jobs, "{line}")?)
    }

    fn receive_line(&self, timeout: Duration) -> Result<String> {
        match self.output_lines.recv_timeout(timeout) {
            Ok(line) => Ok(line),
            Err(RecvTimeoutError::Timeout) => bail!("no reply from the worker within {timeout:.0?}"),
            Err(RecvTimeoutError::Disconnected) => bail!("the worker exited before it replied"),
        }
    }
}

impl Drop for WorkerProcess {
    fn drop(&mut self) {
        _ = self.child.kill();
        _ = self.child.wait();
    }
}
