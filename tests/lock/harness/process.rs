//! Other OS processes. A child is this binary again, running only the test that started it.

use std::process::Command;
use std::{env, thread};

use lock_testkit::Worker;

const ROLE_VARIABLE: &str = "LOCK_TEST_ROLE";
/// Distinguishes a child's messages from the test runner's output.
const MESSAGE_PREFIX: &str = "child message: ";

/// In a child, returns the role that its parent passed to [`Child::spawn`].
pub fn get_child_role() -> Option<String> {
    env::var(ROLE_VARIABLE).ok()
}

/// Sends a line to the parent.
pub fn send_to_parent(line: impl std::fmt::Display) {
    println!("{MESSAGE_PREFIX}{line}");
}

pub struct Child(pub Worker);

impl Child {
    /// Call this on the test's own thread, whose name is the test's.
    pub fn spawn(role: &str, redis_url: Option<&str>) -> Self {
        Self::spawn_with_variables(role, redis_url.map(|url| ("REDIS_URL", url)))
    }

    pub fn spawn_with_variables<'a>(
        role: &str,
        variables: impl IntoIterator<Item = (&'a str, &'a str)>,
    ) -> Self {
        let mut command = Command::new(env::current_exe().unwrap());
        command.args(["--exact", thread::current().name().unwrap(), "--nocapture"]);
        command.env(ROLE_VARIABLE, role).env_remove("REDIS_URL").envs(variables);
        Self(Worker::spawn(&mut command))
    }

    /// Returns the next message that the child passed to [`send_to_parent`].
    pub async fn read_message(&mut self) -> String {
        loop {
            let line = self.0.read_optional_line().await.expect("the child failed; see its output above");
            if let Some((_, message)) = line.split_once(MESSAGE_PREFIX) {
                return message.to_owned();
            }
        }
    }
}

/// Runs `test` in a child, for tests of process-global state.
pub async fn run_in_child_process(
    redis_url: impl FnOnce() -> Option<String>,
    test: impl Future<Output = ()>,
) {
    if get_child_role().is_some() {
        test.await;
        return send_to_parent("passed");
    }
    assert_eq!(Child::spawn("alone", redis_url().as_deref()).read_message().await, "passed");
}
