//! `run` on a pseudo-terminal.

use std::io::{Read, Write};
use std::process::Child;
use std::sync::{Arc, mpsc};

use lock_testkit::{Deployment, TEST_TIMEOUT, wait_until_blocking};
use pty_process::blocking::{Command, Pty};

use crate::harness::{BINARY, Fixture, NAME, get_process_state, is_running};

const CTRL_C: &str = "\x03";
const CTRL_Z: &str = "\x1a";
const INTERACTIVE_SHELL: &[&str] = &["--norc", "--noediting", "-i"];
/// `job.sh` for a command that reads one line.
const READ_SCRIPT: &str = "write_file leader $$; read line; echo \"got $line\"";

/// A bash on a pseudo-terminal. In it, `$RUN` runs `job.sh` under the lock.
struct Session {
    terminal: Arc<Pty>,
    shell: Child,
    chunks: mpsc::Receiver<String>,
    unmatched_output: String,
}

impl Session {
    fn start(fixture: &Fixture, shell_arguments: &[&str], script: &str) -> Self {
        fixture.write_file("job.sh", &format!(". ./prelude.sh; {script}"));
        std::os::unix::fs::symlink(&*BINARY, fixture.get_path("tool")).unwrap();
        let (terminal, device) = pty_process::blocking::open().unwrap();
        // A test runner that was started in the background ignores SIGINT, and bash would inherit that.
        let shell = Command::new("env")
            .args(["--default-signal", "bash"])
            .args(shell_arguments)
            .current_dir(fixture.directory.path())
            .env("REDIS_URL", fixture.server.get_url())
            .env("RUN", format!("./tool run {NAME} -- sh job.sh"))
            .env("HISTFILE", "/dev/null")
            .env("LC_ALL", "C")
            .spawn(device)
            .unwrap();
        let terminal = Arc::new(terminal);
        let (reader, (sender, chunks)) = (terminal.clone(), mpsc::channel());
        std::thread::spawn(move || {
            let mut buffer = [0; 1024];
            while let Ok(length @ 1..) = (&*reader).read(&mut buffer) {
                let _ = sender.send(String::from_utf8_lossy(&buffer[..length]).into_owned());
            }
        });
        Self { terminal, shell, chunks, unmatched_output: String::new() }
    }

    fn send_input(&self, input: &str) {
        (&*self.terminal).write_all(input.as_bytes()).unwrap();
    }

    #[track_caller]
    fn wait_for_output(&mut self, expected: &str) {
        loop {
            if let Some((_, rest)) = self.unmatched_output.split_once(expected) {
                self.unmatched_output = rest.to_owned();
                return;
            }
            let Ok(chunk) = self.chunks.recv_timeout(TEST_TIMEOUT) else {
                panic!("expected {expected:?} in {:?}", self.unmatched_output);
            };
            self.unmatched_output += &chunk;
        }
    }
}

impl Drop for Session {
    fn drop(&mut self) {
        let _ = self.shell.kill();
        let _ = self.shell.wait();
    }
}

#[test]
fn ctrl_c_ends_every_process_and_releases() {
    for redirection in ["", " </dev/null"] {
        let fixture = Fixture::start();
        // A shell script's background process ignores SIGINT.
        let script = "wait_for_file finish & write_file grandchild $!; wait";
        let mut session = Session::start(&fixture, INTERACTIVE_SHELL, script);
        session.send_input(&format!("$RUN{redirection}; echo status=$?\n"));
        let grandchild = fixture.wait_for_pid("grandchild");
        session.send_input(CTRL_C);
        session.wait_for_output("status=130");
        assert!(!is_running(grandchild) && !fixture.is_locked());
    }
}

#[test]
fn the_command_and_then_its_calling_script_read_the_terminal() {
    for pipeline in ["$RUN", "$RUN | cat"] {
        let fixture = Fixture::start();
        let caller = format!("{pipeline}; read line; echo \"caller got $line\"");
        let mut session = Session::start(&fixture, &["-c", &caller], READ_SCRIPT);
        session.send_input("first\n");
        session.wait_for_output("got first");
        session.send_input("second\n");
        session.wait_for_output("caller got second");
    }
}

#[test]
fn a_pager_keeps_the_terminal() {
    let fixture = Fixture::start();
    let mut session = Session::start(&fixture, INTERACTIVE_SHELL, "echo page; wait_for_file finish");
    session.send_input("$RUN | { read page; read key </dev/tty; echo \"$page $key\"; }\nnext\n");
    session.wait_for_output("page next");
}

#[test]
fn ctrl_z_suspends_the_command_under_the_lock_and_fg_resumes_it() {
    let fixture = Fixture::start();
    let script = format!("read line; {READ_SCRIPT}");
    let mut session = Session::start(&fixture, INTERACTIVE_SHELL, &script);
    session.send_input("$RUN\nfirst\n");
    let leader = fixture.wait_for_pid("leader");
    session.send_input(CTRL_Z);
    session.wait_for_output("Stopped");
    assert!(get_process_state(leader) == Some('T') && fixture.is_locked());
    session.send_input("fg; echo status=$?\nsecond\n");
    session.wait_for_output("got second");
    session.wait_for_output("status=0");
}

#[test]
fn ctrl_z_is_undone_if_no_shell_can_resume_the_job() {
    let fixture = Fixture::start();
    let script = "trap 'write_file resumed' CONT; read line; write_file started; wait_for_file finish";
    let mut session = Session::start(&fixture, &["-c", "$RUN; echo status=$?"], script);
    session.send_input("first\n");
    fixture.wait_for_file("started");
    let _ = std::fs::remove_file(fixture.get_path("resumed"));
    session.send_input(CTRL_Z);
    fixture.wait_for_file("resumed");
    fixture.write_file("finish", "");
    session.wait_for_output("status=0");
}

#[test]
fn a_background_command_stops_until_it_can_read() {
    let fixture = Fixture::start();
    let mut session = Session::start(&fixture, INTERACTIVE_SHELL, READ_SCRIPT);
    session.send_input("$RUN & echo $! >pid; mv pid launcher\n");
    let launcher = fixture.wait_for_pid("launcher");
    wait_until_blocking("the job has stopped", || get_process_state(launcher) == Some('T'));
    session.send_input("jobs\n");
    session.wait_for_output("Stopped");
    session.send_input("fg\ninput\n");
    session.wait_for_output("got input");
}

#[test]
fn a_loss_restores_the_terminal_settings() {
    let fixture = Fixture::start();
    let caller = "before=$(stty -g); $RUN; status=$?; [ $before = $(stty -g) ] && echo restored $status";
    let mut session = Session::start(&fixture, &["-c", caller], &format!("stty raw -echo; {READ_SCRIPT}"));
    fixture.wait_for_file("leader");
    fixture.server.run_command(&["DEL", NAME]);
    session.wait_for_output("restored 76");
}
