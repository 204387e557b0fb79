//! Invalid input, help and completions.

use lock_testkit::Deployment;

use crate::harness::{Fixture, NAME, Process, make_command, run_tool};

const PASSWORD: &str = "hunter2";

#[test]
fn invalid_options_exit_with_2_and_name_the_cause() {
    let cases: &[(&[&str], &str)] = &[
        (&["--wait", "soon"], "such as 500ms"),
        (&["--wait", "-1"], "such as 500ms"),
        (&["--wait", "nan"], "such as 500ms"),
        (&["--lease", "forever"], "--lease"),
        (&["--lease", "1ms"], "from 100 ms to 30 days"),
        (&["--max-hold", "0"], "greater than zero"),
        (&["--permits", "0"], "at least 1"),
        (&["--read", "--write"], "cannot be used with"),
        (&["--read", "--fenced"], "exclusive lock"),
        (&["--conflict-exit-code", "256"], "256"),
        (&["--key", ""], "empty"),
        (&["--replica-ack", "all"], "auto, off or a number"),
        (&["--tls-ca", "/nonexistent/ca.pem"], "cannot read --tls-ca"),
        (&["--tls-key", "key.pem"], "together"),
        (&["--sentinel-user", "locks"], "--sentinel-password"),
        (&["--leas", "5"], "--lease"),
    ];
    for (options, expected_text) in cases {
        let output =
            run_tool(&[&["--url=memory://", "run"], *options, &[NAME, "--", "echo", "ran"]].concat());
        assert_eq!(output.assert_error(2, expected_text).stdout, "");
    }
    run_tool(&["run", NAME, "--", "true"]).assert_error(2, "REDIS_URL");
    run_tool(&["run", "--url=localhost:6379", NAME, "--", "true"]).assert_error(2, "no scheme");
    run_tool(&["run", NAME, "true"]).assert_error(2, "-- <COMMAND>");
}

#[test]
fn durations_are_seconds_or_have_units() {
    for duration in ["5", "0.5", "500ms", "1h30m", "1h 30m", "1e18"] {
        let options = ["--wait", duration, "--max-hold", duration, "--kill-after", duration];
        run_tool(&[&["run", "--url=memory://"], &options[..], &[NAME, "--", "true"]].concat())
            .assert_status(0);
    }
}

#[test]
fn no_output_shows_a_password() {
    let fixture = Fixture::start();
    let url = fixture.server.get_url().replace("://", &format!("://nobody:{PASSWORD}@"));
    let socket_url = format!("unix://{}?pass={PASSWORD}", fixture.server.get_socket_path().display());
    let malformed_url = format!("{url}/not-a-database");
    let cases: &[(&[&str], i32)] = &[
        (&["--help"], 0),
        (&["run", "--help"], 0),
        (&["run", "--verbose", NAME, "--", "true"], 69),
        (&["run", "--url", &malformed_url, NAME, "--", "true"], 2),
        (&[&url, "list"], 2),
        (&["list"], 69),
        (&["check", "--json"], 1),
        (&[&socket_url], 2),
        (&["run", "--wait", &url, NAME, "--", "true"], 2),
        (&["run", &url, "--", "true"], 69),
    ];
    for (arguments, expected_status) in cases {
        let mut command = make_command(arguments);
        command.env("REDIS_URL", &url).env("REDIS_SENTINEL_PASSWORD", PASSWORD);
        let output = Process::spawn(&mut command).wait_for_output();
        assert!(!format!("{:?}", output.assert_status(*expected_status)).contains(PASSWORD), "{output:#?}");
    }
}

#[test]
fn errors_escape_control_characters() {
    let output = run_tool(&["run", "--url=memory://", "--wait", "a\rb\x07", NAME, "--", "true"]);
    assert!(!output.assert_error(2, "a\\rb").stderr.contains(['\r', '\x07']));
}

#[test]
fn completions_list_the_options() {
    for shell in ["bash", "zsh", "fish"] {
        assert!(run_tool(&["completions", shell]).assert_status(0).stdout.contains("min-hold"), "{shell}");
    }
}
