//! `list`, `status`, `unlock`, `deadlocks` and `check`.

use std::process::Stdio;

use lock_core::Client;
use lock_testkit::{Deployment, wait_until_blocking};
use serde_json::{Value, json};
use tokio::sync::Barrier;

use crate::harness::{Fixture, NAME};

const REDISSON_OWNER: &str = "8743c9c0-0795-4907-87fd-6c719a6b4586:1";

fn query_json(fixture: &Fixture, arguments: &[&str]) -> Value {
    let output = fixture.run_tool(&[arguments, &["--json"]].concat());
    serde_json::from_str(&output.stdout).unwrap_or_else(|error| panic!("{error}: {output:#?}"))
}

fn create_redisson_lock(fixture: &Fixture, name: &str) {
    fixture.server.run_command(&["HSET", name, REDISSON_OWNER, "2"]);
    fixture.server.run_command(&["EXPIRE", name, "5430"]);
}

fn split_cells(line: &str) -> Vec<&str> {
    line.split("  ").map(str::trim).filter(|cell| !cell.is_empty()).collect()
}

#[test]
fn status_shows_the_holder_and_the_waiter() {
    let fixture = Fixture::start();
    let expected =
        json!({ "name": NAME, "held": false, "kind": null, "ttl_ms": null, "holders": [], "waiters": [] });
    assert_eq!(query_json(&fixture, &["status", NAME]), expected);
    assert_eq!(fixture.run_tool(&["status", NAME]).assert_status(0).stdout, "lock \"lock:job\" is free\n");

    let _holder = fixture.spawn_script(&[], "write_file supervisor $PPID; wait_for_file finish");
    let supervisor = fixture.wait_for_pid("supervisor").as_raw();
    let _waiter = fixture.spawn_script(&["--wait=forever"], "true");
    let mut status = Value::Null;
    wait_until_blocking("both calls have records", || {
        status = query_json(&fixture, &["status", NAME]);
        status["holders"][0]["held_ms"].is_u64() && status["waiters"][0]["waited_ms"].is_u64()
    });
    let holder = &status["holders"][0];
    assert_eq!((&status["kind"], &holder["pid"]), (&json!("exclusive"), &json!(supervisor)));
    assert_eq!(holder["function"], "redission-lock run");

    let text = fixture.run_tool(&["status", NAME]).stdout;
    for expected in [&holder["owner"], &holder["host"], &status["waiters"][0]["client"]] {
        assert!(text.contains(expected.as_str().unwrap()), "expected {expected} in {text}");
    }
}

#[test]
fn status_recognizes_a_min_hold_remainder() {
    let fixture = Fixture::start();
    fixture.run_script(&["--min-hold=1h"], "true").assert_status(0);
    assert!(fixture.run_tool(&["status", NAME]).stdout.contains("kept only by min_hold"));
    assert_eq!(query_json(&fixture, &["list"])[0]["holders"][0]["state"], "min_hold");
}

#[test]
fn list_filters_by_pattern_and_includes_redisson() {
    let fixture = Fixture::start();
    assert_eq!(query_json(&fixture, &["list"]), json!([]));
    let _readers = [fixture.spawn_holder(&["--read"]), fixture.spawn_holder(&["--read"])];
    create_redisson_lock(&fixture, "java:order");
    fixture.server.run_command(&["SET", "java:cache", "data"]);

    let text = fixture.run_tool(&["list"]).stdout;
    let rows: Vec<_> = text.lines().skip(1).map(split_cells).collect();
    assert_eq!(rows.len(), 3, "{text}");
    assert_eq!(rows[0][..3], ["java:order", "exclusive", "active"]);
    assert!(rows[0][3].starts_with("1h") && rows[0][4..] == ["0", "-", "-", "-", "-"], "{text}");
    assert!(rows[1..].iter().all(|row| row[..2] == [NAME, "read"]), "{text}");

    let locks = query_json(&fixture, &["list", "java:*"]);
    assert_eq!(locks.as_array().unwrap().len(), 1);
    assert_eq!(locks[0]["holders"][0]["count"], 2);
    assert_eq!(query_json(&fixture, &["list", "--namespace=java:"])[0]["name"], "order");
}

#[test]
fn names_are_escaped_in_text_and_exact_in_json() {
    let fixture = Fixture::start();
    let name = "a\x1b[2J\n\t\u{9b}\u{202e}z";
    create_redisson_lock(&fixture, name);
    assert_eq!(query_json(&fixture, &["list"])[0]["name"], name);
    for arguments in [&["list"][..], &["list", "--json"], &["status", name], &["unlock", name, "--force"]] {
        let text = fixture.run_tool(arguments).stdout;
        assert!(text.contains("[2J\\n\\t"), "{text:?}");
        assert!(text.chars().all(|character| matches!(character, ' '..='~' | '\n')), "{text:?}");
    }
}

#[test]
fn unlock_frees_only_the_named_hold() {
    let fixture = Fixture::start();
    let holder = fixture.spawn_holder(&[]);
    let status = query_json(&fixture, &["status", NAME]);
    let unlock_holder = ["unlock", NAME, "--owner", status["holders"][0]["owner"].as_str().unwrap()];
    fixture.run_tool(&["unlock", NAME]).assert_error(2, "--owner <OWNER>|--force");
    fixture.run_tool(&[&unlock_holder[..], &["--force"]].concat()).assert_status(2);
    fixture.run_tool(&unlock_holder).assert_status(0);
    holder.wait_for_output().assert_status(76);

    let successor = fixture.spawn_holder(&[]);
    fixture.run_tool(&unlock_holder).assert_status(1);
    assert!(fixture.is_locked());
    assert_eq!(query_json(&fixture, &["unlock", NAME, "--force"])["unlocked"], true);
    successor.wait_for_output().assert_status(76);
    fixture.run_tool(&["unlock", NAME, "--force"]).assert_status(1);
}

#[test]
fn application_data_is_not_unlocked() {
    let fixture = Fixture::start();
    fixture.server.run_command(&["SET", NAME, "data"]);
    fixture.run_tool(&["unlock", NAME, "--force"]).assert_error(2, "application data");
    assert_eq!(fixture.server.query::<String>(&["GET", NAME]), "data");
}

#[test]
fn deadlocks_prints_a_cycle_that_unlock_breaks() {
    let fixture = Fixture::start();
    assert_eq!(fixture.run_tool(&["deadlocks", "--json"]).assert_status(0).stdout, "[]\n");

    let runtime = tokio::runtime::Runtime::new().unwrap();
    let barrier = std::sync::Arc::new(Barrier::new(2));
    let calls = [("lock:a", "lock:b"), ("lock:b", "lock:a")].map(|(outer_name, inner_name)| {
        let client =
            Client::builder(&fixture.server.get_url()).deadlock_detection(false).connect_lazy().unwrap();
        let barrier = barrier.clone();
        runtime.spawn(client.lock(outer_name).wait_forever().try_run(async move {
            barrier.wait().await;
            client.lock(inner_name).wait_forever().label("transfer").run(async {}).await
        }))
    });
    let mut deadlocks = Value::Null;
    wait_until_blocking("the cycle is reported", || {
        deadlocks = query_json(&fixture, &["deadlocks"]);
        deadlocks[0]["waits"][1].is_object()
    });
    let output = fixture.run_tool(&["deadlocks"]);
    let rows: Vec<_> = output.assert_status(1).stdout.lines().skip(1).map(split_cells).collect();
    assert!(rows.len() == 2 && rows.iter().all(|row| (row[0], row[3]) == ("1", "transfer")), "{output:#?}");

    let get_field = |field| deadlocks[0]["waits"][0][field].as_str().unwrap();
    fixture.run_tool(&["unlock", get_field("name"), "--owner", get_field("owner")]).assert_status(0);
    wait_until_blocking("both calls have returned", || calls.iter().all(|call| call.is_finished()));
}

#[test]
fn check_reports_findings_with_remedies() {
    let fixture = Fixture::start();
    // The test server has no persistence, which is a warning.
    assert!(fixture.run_tool(&["check"]).assert_status(0).stdout.contains("remedy: "));
    fixture.run_tool(&["check", "--strict"]).assert_status(1);

    fixture.server.run_command(&["ACL", "SETUSER", "default", "resetkeys", "~other:*"]);
    fixture.run_tool(&["check"]).assert_status(1);
    let report = query_json(&fixture, &["check"]);
    assert_eq!(report["severity"], "error");
    let mut errors =
        report["findings"].as_array().unwrap().iter().filter(|finding| finding["severity"] == "error");
    assert!(errors.any(|finding| finding["remedy"].is_string()), "{report:#}");
}

#[test]
fn an_outage_is_an_error_and_prints_no_result() {
    let fixture = Fixture::start();
    fixture.server.kill();
    for arguments in [&["list"][..], &["status", NAME], &["unlock", NAME, "--force"], &["deadlocks"]] {
        let output = fixture.run_tool(&[arguments, &["--command-timeout=200ms"]].concat());
        assert_eq!(output.assert_error(69, "unavailable").stdout, "");
    }
    fixture.run_tool(&["check", "--command-timeout=200ms"]).assert_status(1);
}

#[test]
fn a_closed_pipe_is_not_an_error() {
    let fixture = Fixture::start();
    let (reader, writer) = std::io::pipe().unwrap();
    drop(reader);
    let output = fixture.make_command(&["list"]).stdout(writer).stderr(Stdio::piped()).output().unwrap();
    assert!(output.status.success() && output.stderr.is_empty(), "{output:?}");
}
