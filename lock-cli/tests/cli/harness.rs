//! Starting the binary, and observing it and its commands.

use std::fs::{self, File};
use std::os::unix::process::CommandExt;
use std::path::PathBuf;
use std::process::{Child, Command, Stdio};
use std::sync::LazyLock;

use lock_testkit::{Deployment, Server, Setup, wait_until_blocking};
use nix::sys::signal::{Signal, kill};
use nix::unistd::Pid;
use tempfile::TempDir;

/// Read at run time, since a compiler wrapper that is a shell script drops a variable with a hyphen.
pub static BINARY: LazyLock<String> = LazyLock::new(|| {
    std::env::var("CARGO_BIN_EXE_redission-lock").expect("run these tests with `cargo test`")
});
pub const NAME: &str = "lock:job";

/// Shell functions for scripts. `wait_for_file` ends when the test's directory is removed, so a failed
/// test leaves no process behind.
const SCRIPT_PRELUDE: &str = r#"
write_file() { echo "$2" >"$1.tmp" && mv "$1.tmp" "$1"; }
wait_for_file() { while [ ! -e "$1" ] && [ -e prelude.sh ]; do sleep 0.02; done; }
"#;

/// A server, and the working directory of the commands.
pub struct Fixture {
    pub server: Server,
    pub directory: TempDir,
}

impl Fixture {
    pub fn start() -> Self {
        Self::with_setup(&Setup::new())
    }

    pub fn with_setup(setup: &Setup) -> Self {
        let fixture = Self { server: setup.start_standalone(), directory: TempDir::new().unwrap() };
        fixture.write_file("prelude.sh", SCRIPT_PRELUDE);
        fixture
    }

    pub fn make_command(&self, arguments: &[&str]) -> Command {
        let mut command = make_command(arguments);
        command.env("REDIS_URL", self.server.get_url()).current_dir(&self.directory);
        command
    }

    pub fn run_tool(&self, arguments: &[&str]) -> Output {
        Process::spawn(&mut self.make_command(arguments)).wait_for_output()
    }

    /// Starts `run` on [`NAME`] with a shell script.
    pub fn spawn_script(&self, options: &[&str], script: &str) -> Process {
        let script = format!(". ./prelude.sh; {script}");
        Process::spawn(
            &mut self.make_command(&[&["run"], options, &[NAME, "--", "sh", "-c", &script]].concat()),
        )
    }

    pub fn run_script(&self, options: &[&str], script: &str) -> Output {
        self.spawn_script(options, script).wait_for_output()
    }

    /// Returns a `run` whose command has started, and which continues until the file `finish` exists.
    pub fn spawn_holder(&self, options: &[&str]) -> Process {
        let holder = self.spawn_script(options, "write_file started; wait_for_file finish");
        self.wait_for_file("started");
        fs::remove_file(self.get_path("started")).unwrap();
        holder
    }

    pub fn get_path(&self, file_name: &str) -> PathBuf {
        self.directory.path().join(file_name)
    }

    pub fn write_file(&self, file_name: &str, content: &str) {
        fs::write(self.get_path(file_name), content).unwrap();
    }

    pub fn wait_for_file(&self, file_name: &str) -> String {
        let path = self.get_path(file_name);
        wait_until_blocking(&format!("the file {file_name} exists"), || path.exists());
        fs::read_to_string(path).unwrap()
    }

    pub fn wait_for_pid(&self, file_name: &str) -> Pid {
        Pid::from_raw(self.wait_for_file(file_name).trim().parse().unwrap())
    }

    pub fn is_locked(&self) -> bool {
        self.server.query(&["EXISTS", NAME])
    }

    pub fn wait_for_subscriber(&self) {
        wait_until_blocking("a waiter has subscribed", || {
            !self.server.list_channels("redisson_*").is_empty()
        });
    }
}

/// Returns a command that inherits no setting of the binary from the test's environment.
pub fn make_command(arguments: &[&str]) -> Command {
    let mut command = Command::new(&*BINARY);
    command.args(arguments).stdin(Stdio::null()).process_group(0);
    for variable in ["REDIS_URL", "REDIS_SENTINEL_PASSWORD", "REDISSION_LOCK_NAMESPACE"] {
        command.env_remove(variable);
    }
    command
}

pub fn run_tool(arguments: &[&str]) -> Output {
    Process::spawn(&mut make_command(arguments)).wait_for_output()
}

/// A child whose output goes to files, and which is killed on drop.
pub struct Process {
    pub child: Child,
    output_directory: TempDir,
}

impl Process {
    pub fn spawn(command: &mut Command) -> Self {
        let output_directory = TempDir::new().unwrap();
        let create_file = |name| File::create(output_directory.path().join(name)).unwrap();
        let child = command.stdout(create_file("stdout")).stderr(create_file("stderr")).spawn().unwrap();
        Self { child, output_directory }
    }

    pub fn get_pid(&self) -> Pid {
        Pid::from_raw(self.child.id().cast_signed())
    }

    pub fn send_signal(&self, signal: Signal) {
        kill(self.get_pid(), signal).unwrap();
    }

    pub fn read_stream(&self, stream_name: &str) -> String {
        fs::read_to_string(self.output_directory.path().join(stream_name)).unwrap()
    }

    pub fn wait_for_output(mut self) -> Output {
        wait_until_blocking("the process has exited", || self.child.try_wait().unwrap().is_some());
        Output {
            status: self.child.wait().unwrap().code(),
            stdout: self.read_stream("stdout"),
            stderr: self.read_stream("stderr"),
        }
    }
}

impl Drop for Process {
    fn drop(&mut self) {
        let _ = self.child.kill();
        let _ = self.child.wait();
    }
}

#[derive(Debug)]
pub struct Output {
    pub status: Option<i32>,
    pub stdout: String,
    pub stderr: String,
}

impl Output {
    #[track_caller]
    pub fn assert_status(&self, expected_status: i32) -> &Self {
        assert_eq!(self.status, Some(expected_status), "{self:#?}");
        self
    }

    #[track_caller]
    pub fn assert_error(&self, expected_status: i32, expected_text: &str) -> &Self {
        assert!(self.stderr.contains(expected_text), "expected {expected_text:?} in {self:#?}");
        self.assert_status(expected_status)
    }
}

/// Returns the first letter of the state that `ps` reports, or `None` if there is no such process.
pub fn get_process_state(pid: Pid) -> Option<char> {
    cfg_select! {
        target_os = "linux" => {
            Some(procfs::process::Process::new(pid.as_raw()).ok()?.stat().ok()?.state)
        }
        _ => {
            let output = Command::new("ps").args(["-o", "state=", "-p", &pid.to_string()]).output().unwrap();
            output.stdout.first().map(|byte| char::from(*byte))
        }
    }
}

pub fn is_running(pid: Pid) -> bool {
    get_process_state(pid).is_some_and(|state| state != 'Z')
}
