//! Runs every program in `examples/`, as a user would.

mod payments;

use std::collections::HashMap;
use std::process::Command;
use std::sync::LazyLock;
use std::{env, thread};

use lock_testkit::{Deployment, Server};
use serde_json::Value;

/// The examples' executables. `cargo test --test examples` alone would leave them unbuilt or stale.
static EXECUTABLES: LazyLock<HashMap<String, String>> = LazyLock::new(|| {
    let mut cargo = Command::new(env!("CARGO"));
    cargo.args(["build", "--examples", "--message-format=json-render-diagnostics"]);
    // Build scripts that watch these would run again, now and in the next ordinary build.
    for (name, _) in
        env::vars().filter(|(name, _)| name.starts_with("CARGO_PKG") || name.starts_with("CARGO_MANIFEST"))
    {
        cargo.env_remove(name);
    }
    let executable = |line: &String| {
        let message: Value = serde_json::from_str(line).ok()?;
        Some((message["target"]["name"].as_str()?.to_owned(), message["executable"].as_str()?.to_owned()))
    };
    read_output_lines(&mut cargo).iter().filter_map(executable).collect()
});

fn make_command(name: &str, server: &Server) -> Command {
    let mut command = Command::new(&EXECUTABLES[name]);
    command.env("REDIS_URL", server.get_url());
    command
}

fn read_output_lines(command: &mut Command) -> Vec<String> {
    let output = command.output().unwrap();
    assert!(output.status.success(), "{command:?} failed: {}", String::from_utf8_lossy(&output.stderr));
    String::from_utf8(output.stdout).unwrap().lines().map(String::from).collect()
}

/// Returns an example's output on Redis, and without `REDIS_URL`, where it must report using memory.
fn run_on_redis_and_in_memory(name: &str) -> [Vec<String>; 2] {
    let server = Server::start();
    let on_redis = read_output_lines(&mut make_command(name, &server));
    assert!(
        ["pexpire", "pexpireat", "restore"].into_iter().any(|command| server.get_call_count(command) > 0),
        "{name} did not use Redis"
    );
    let mut in_memory = read_output_lines(make_command(name, &server).env_remove("REDIS_URL"));
    assert!(in_memory.remove(0).contains("using memory://"));
    [on_redis, in_memory]
}

fn count_lines_ending_with(lines: &[String], suffix: &str) -> usize {
    lines.iter().filter(|line| line.ends_with(suffix)).count()
}

#[test]
fn quickstart_serializes_calls_with_one_id() {
    for lines in run_on_redis_and_in_memory("quickstart") {
        let (first, second): (Vec<_>, Vec<_>) = lines.into_iter().partition(|line| line.ends_with('1'));
        assert_eq!(first, ["start 1", "end   1", "start 1", "end   1"]);
        assert_eq!(second, ["start 2", "end   2"]);
    }
}

#[test]
fn guard_excludes_another_owner_counts_holds_and_releases() {
    for lines in run_on_redis_and_in_memory("guard") {
        let expected = [
            "locked stock:42",
            "another owner acquires it: false",
            "working",
            "hold count: 2",
            "still locked: false",
        ];
        assert_eq!(lines, expected);
    }
}

#[test]
fn blocking_loses_no_update() {
    for lines in run_on_redis_and_in_memory("blocking") {
        assert_eq!(lines, ["200 increments, counter: 200"]);
    }
}

#[test]
fn bank_loses_money_only_without_the_lock() {
    let server = Server::start();
    let lines = read_output_lines(&mut make_command("bank", &server));
    let lost = |line: &str| line.rsplit_once("lost $").unwrap().1.parse::<u64>().unwrap();
    assert!(lines[1].starts_with("without") && lost(&lines[1]) > 0, "{lines:?}");
    assert_eq!(lost(&lines[2]), 0);
    assert_eq!(server.list_keys("*"), [""; 0]);
}

#[test]
fn scheduled_job_runs_once() {
    for lines in run_on_redis_and_in_memory("scheduled_job") {
        assert_eq!(
            (
                count_lines_ending_with(&lines, "sends the report"),
                count_lines_ending_with(&lines, "skips it")
            ),
            (1, 4)
        );
    }
}

#[test]
fn scheduled_job_runs_once_across_processes_even_after_they_exit() {
    let server = Server::start();
    let run = || read_output_lines(&mut make_command("scheduled_job", &server));
    let mut lines =
        thread::scope(|scope| [(); 3].map(|()| scope.spawn(run)).map(|run| run.join().unwrap())).concat();
    lines.extend(run());
    assert_eq!(
        (count_lines_ending_with(&lines, "sends the report"), count_lines_ending_with(&lines, "skips it")),
        (1, 19)
    );
}

#[test]
fn scheduled_job_fails_with_the_cause_when_redis_is_unavailable() {
    let server = Server::start();
    let assert_failure = |expected_cause: &str| {
        let output = make_command("scheduled_job", &server).output().unwrap();
        let stderr = String::from_utf8_lossy(&output.stderr);
        assert!(!output.status.success() && output.stdout.is_empty(), "{output:?}");
        assert!(stderr.contains("Redis is unavailable") && stderr.contains(expected_cause), "{stderr}");
    };

    // The client connects, so this error comes from the annotated call.
    server.run_command(&["CONFIG", "SET", "min-replicas-to-write", "1"]);
    assert_failure("job:hourly-report");
    server.kill();
    assert_failure("refused");
}

#[test]
fn cache_refill_queries_the_database_once() {
    for lines in run_on_redis_and_in_memory("cache_refill") {
        assert_eq!(lines, ["answers: 50, database queries: 1"]);
    }
}

#[test]
fn fencing_refuses_the_stale_write() {
    for lines in run_on_redis_and_in_memory("fencing") {
        let without_tokens: Vec<_> = lines.iter().filter_map(|line| line.split(" (").next()).collect();
        let expected =
            ["accepted the fresh draft", "refused the stale draft", "the database has the fresh draft"];
        assert_eq!(without_tokens, expected);
    }
}

#[test]
fn webhook_succeeds_once_after_a_failure() {
    for lines in run_on_redis_and_in_memory("webhook") {
        assert_eq!(lines, ["500 the database is down", "200 processed", "200 duplicate", "200 duplicate"]);
    }
}

#[test]
fn leader_is_each_replica_in_turn() {
    for mut lines in run_on_redis_and_in_memory("leader") {
        lines.sort();
        assert_eq!(lines, ["the leader is 10.0.0.1", "the leader is 10.0.0.2"]);
    }
}

#[test]
fn rate_limit_delays_the_sixth_message() {
    for lines in run_on_redis_and_in_memory("rate_limit") {
        assert!(lines[5].starts_with("over the limit"), "{lines:?}");
        assert_eq!([&lines[4], &lines[6]], ["sent message 5", "sent message 6"]);
    }
}
