//! The server program that the tests run.

use std::process::Command;
use std::sync::LazyLock;

/// Returns a command for `LOCK_TEST_SERVER`, or else for `redis-server`.
pub(crate) fn make_server_command() -> Command {
    Command::new(std::env::var_os("LOCK_TEST_SERVER").unwrap_or("redis-server".into()))
}

/// Redis 6.0 has no ACL rules for channels, no users on a sentinel, and fewer cluster settings.
pub fn is_redis_6_0() -> bool {
    static IS_REDIS_6_0: LazyLock<bool> = LazyLock::new(|| {
        let output = make_server_command().arg("--version").output().expect("cannot run the server");
        String::from_utf8_lossy(&output.stdout).contains("v=6.0.")
    });
    *IS_REDIS_6_0
}
