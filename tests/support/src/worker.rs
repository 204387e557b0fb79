//! A child process controlled by a line-based protocol.

use std::io::{BufRead, BufReader, Write};
use std::process::{Command, ExitStatus, Stdio};

use rustix::process::Signal;
use tokio::sync::mpsc;

use crate::process::Process;
use crate::wait::{await_with_timeout, wait_until};

/// A child that reads commands from stdin and replies on stdout. It is killed on drop.
pub struct Worker {
    process: Process,
    lines: mpsc::UnboundedReceiver<String>,
}

impl Worker {
    pub fn spawn(command: &mut Command) -> Self {
        let mut process = Process::spawn(command.stdin(Stdio::piped()).stdout(Stdio::piped()));
        let output = BufReader::new(process.child.stdout.take().expect("stdout is piped"));
        let (sender, lines) = mpsc::unbounded_channel();
        std::thread::spawn(move || {
            output.lines().map_while(Result::ok).try_for_each(|line| sender.send(line))
        });
        Self { process, lines }
    }

    pub fn get_pid(&self) -> u32 {
        self.process.child.id()
    }

    pub fn send_line(&mut self, line: impl AsRef<str>) {
        let input = self.process.child.stdin.as_mut().expect("stdin is open");
        let line = format!("{}\n", line.as_ref());
        input.write_all(line.as_bytes()).expect("the worker has exited");
    }

    /// Returns the next line of output, or `None` at the end of the output.
    pub async fn read_optional_line(&mut self) -> Option<String> {
        await_with_timeout("a line from the worker", self.lines.recv()).await
    }

    /// Returns the next line of output. Panics at the end of the output.
    pub async fn read_line(&mut self) -> String {
        self.read_optional_line().await.expect("the worker has exited")
    }

    /// Sends a line and reads one.
    pub async fn send_request(&mut self, line: impl AsRef<str>) -> String {
        self.send_line(line);
        self.read_line().await
    }

    /// Sends SIGKILL. Output written before it can still be read.
    pub fn kill(&mut self) {
        self.process.kill();
    }

    /// Sends SIGTERM.
    pub fn terminate(&mut self) {
        self.process.send_signal(Signal::TERM);
    }

    /// Sends SIGSTOP.
    pub fn pause(&mut self) {
        self.process.send_signal(Signal::STOP);
    }

    /// Sends SIGCONT.
    pub fn resume(&mut self) {
        self.process.send_signal(Signal::CONT);
    }

    /// Closes the worker's stdin and waits for it to exit.
    pub async fn wait_for_exit(&mut self) -> ExitStatus {
        self.process.child.stdin = None;
        wait_until("the worker exits", async || self.process.has_exited()).await;
        self.process.child.wait().expect("the worker has exited")
    }
}
