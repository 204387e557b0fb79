//! `run`: options, exit statuses, the environment and the standard streams.

use std::fs;
use std::io::Write;
use std::os::unix::fs::PermissionsExt;
use std::process::Stdio;

use crate::harness::{Fixture, NAME, Process, run_tool};

#[test]
fn exits_with_the_status_of_the_command_and_releases() {
    let fixture = Fixture::start();
    for (script, expected_status) in
        [("true", 0), ("exit 7", 7), ("kill -TERM $$", 143), ("kill -KILL $$", 137)]
    {
        let output = fixture.run_script(&[], script);
        assert_eq!(output.assert_status(expected_status).stderr, "");
        assert!(!fixture.is_locked());
    }
}

#[test]
fn reports_a_command_that_cannot_start() {
    let fixture = Fixture::start();
    fixture.write_file("script", "echo \"$1\"");
    fixture.run_tool(&["run", NAME, "--", "./missing"]).assert_error(127, "./missing");
    fixture.run_tool(&["run", NAME, "--", "./script"]).assert_error(126, "Permission denied");
    assert!(!fixture.is_locked());

    // Without a `#!` line, an executable file is a shell script.
    fs::set_permissions(fixture.get_path("script"), fs::Permissions::from_mode(0o755)).unwrap();
    assert_eq!(fixture.run_tool(&["run", NAME, "--", "./script", "a $b"]).assert_status(0).stdout, "a $b\n");
}

#[test]
fn a_busy_lock_skips_the_command() {
    let fixture = Fixture::start();
    let _holder = fixture.spawn_holder(&[]);
    assert_eq!(fixture.run_script(&["--wait", "0"], "echo ran").assert_error(75, "is busy").stdout, "");
    let output = fixture.run_script(&["--wait=0", "--conflict-exit-code=0", "--quiet"], "echo ran");
    assert_eq!((output.status, output.stdout + &output.stderr), (Some(0), String::new()));
}

#[test]
fn a_waiter_runs_after_the_holder() {
    let fixture = Fixture::start();
    let holder = fixture.spawn_holder(&[]);
    let waiter = fixture.spawn_script(&["--wait", "forever"], "test -e finish");
    fixture.wait_for_subscriber();
    fixture.write_file("finish", "");
    holder.wait_for_output().assert_status(0);
    waiter.wait_for_output().assert_status(0);
}

#[test]
fn an_outage_is_not_a_conflict() {
    let fixture = Fixture::start();
    fixture.server.kill();
    let output = fixture.run_script(&["--wait=0", "--conflict-exit-code=0", "--quiet"], "echo ran");
    assert_eq!(output.assert_error(69, "unavailable").stdout, "");
}

#[test]
fn one_of_five_copies_runs_with_min_hold() {
    let fixture = Fixture::start();
    let copies: Vec<_> =
        (0..5).map(|_| fixture.spawn_script(&["--min-hold", "10m"], "echo ran >>log")).collect();
    let mut statuses: Vec<_> =
        copies.into_iter().map(|copy| copy.wait_for_output().status.unwrap()).collect();
    statuses.sort_unstable();
    assert_eq!(statuses, [0, 75, 75, 75, 75]);
    assert_eq!(fixture.wait_for_file("log"), "ran\n");
    assert!(fixture.is_locked());
}

#[test]
fn once_repeats_a_failure_and_skips_after_a_success() {
    let fixture = Fixture::start();
    fixture.run_script(&["--once", "1h"], "exit 3").assert_status(3);
    assert_eq!(fixture.run_script(&["--once", "1h"], "echo ran").assert_status(0).stdout, "ran\n");
    assert_eq!(
        fixture.run_script(&["--once", "1h"], "echo ran").assert_error(0, "already succeeded").stdout,
        ""
    );
}

#[test]
fn shared_kinds_admit_several_commands() {
    for (shared_option, conflicting_option) in [("--read", "--write"), ("--permits=2", "--permits=2")] {
        let fixture = Fixture::start();
        let _holders = [fixture.spawn_holder(&[shared_option]), fixture.spawn_holder(&[shared_option])];
        fixture.run_script(&[conflicting_option, "--wait=0"], "true").assert_status(75);
    }
}

#[test]
fn key_and_namespace_select_the_redis_keys() {
    let fixture = Fixture::start();
    let _holder =
        fixture.spawn_holder(&["--fair", "--key", "other", "--namespace", "shop:", "--lease", "1h"]);
    for key in ["shop:lock:job", "shop:other"] {
        assert!(fixture.server.query::<i64>(&["TTL", key]) > 3000, "{key}");
    }
}

#[test]
fn the_command_gets_the_name_and_an_increasing_token() {
    let fixture = Fixture::start();
    let get_token = || {
        let output = fixture.run_script(&["--fenced"], "echo $REDISSION_LOCK_NAME $REDISSION_LOCK_TOKEN");
        output.stdout.strip_prefix("lock:job ").unwrap().trim().parse::<u64>().unwrap()
    };
    assert!(get_token() < get_token());

    let mut nested = fixture.make_command(&["run", NAME, "--", "printenv", "REDISSION_LOCK_TOKEN"]);
    Process::spawn(nested.env("REDISSION_LOCK_TOKEN", "7")).wait_for_output().assert_status(1);
}

#[test]
fn standard_streams_pass_through() {
    let fixture = Fixture::start();
    let mut command = fixture.make_command(&["run", NAME, "--", "sh", "-c", "cat; echo error >&2"]);
    let mut child =
        command.stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::piped()).spawn().unwrap();
    // Larger than a pipe's buffer, and not UTF-8.
    let input: Vec<u8> = (0..=u8::MAX).cycle().take(1 << 20).collect();
    let (mut stdin, input_copy) = (child.stdin.take().unwrap(), input.clone());
    std::thread::spawn(move || stdin.write_all(&input_copy));
    let output = child.wait_with_output().unwrap();
    assert!(output.status.success() && output.stdout == input);
    assert_eq!(output.stderr, b"error\n");
}

#[test]
fn a_closed_pipe_ends_the_command_with_sigpipe() {
    let fixture = Fixture::start();
    let mut child = fixture.make_command(&["run", NAME, "--", "yes"]).stdout(Stdio::piped()).spawn().unwrap();
    drop(child.stdout.take());
    assert_eq!(child.wait().unwrap().code(), Some(141));
}

#[test]
fn a_memory_url_runs_the_command_with_a_warning() {
    run_tool(&["run", "--url", "memory://", NAME, "--", "true"]).assert_error(0, "excludes no other process");
}
