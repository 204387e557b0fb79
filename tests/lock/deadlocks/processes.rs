//! Cycles between OS processes.

use std::io::stdin;

use super::*;

/// Holds the first of the role's names, and requests the second after a line of input.
async fn run_nested_call(role: &str) {
    let (outer, inner) = role.split_once(' ').unwrap();
    let body = async {
        send_to_parent("holding");
        stdin().lines().next();
        lock_core::lock(inner).label("transfer").wait_forever().run(async {}).await
    };
    match lock_core::lock(outer).try_run(body).await {
        Ok(()) => send_to_parent("ok"),
        Err(error) => send_to_parent(error),
    }
}

async fn spawn_holder(server: &Server, role: &str) -> Child {
    let mut child = Child::spawn(role, Some(&server.get_url()));
    assert_eq!(child.read_message().await, "holding");
    child
}

#[tokio::test]
async fn one_of_two_deadlocked_processes_reports_the_cycle() {
    if let Some(role) = get_child_role() {
        return run_nested_call(&role).await;
    }
    let server = Server::start();
    let mut children = [spawn_holder(&server, "a b").await, spawn_holder(&server, "b a").await];
    for child in &mut children {
        child.0.send_line("go");
    }
    let mut messages = join_all(children.iter_mut().map(Child::read_message)).await;
    messages.sort_by_key(String::len);
    assert_eq!(messages[0], "ok");
    for (child, name) in children.iter().zip(["b", "a"]) {
        let waiter = format!("transfer in process {} on ", child.0.get_pid());
        let wait = messages[1].split_once(&waiter).unwrap_or_else(|| panic!("{messages:?}")).1;
        assert!(wait.split_once(' ').unwrap().1.starts_with(&format!("waits for {name:?}")), "{messages:?}");
    }
}

#[tokio::test]
async fn the_records_of_a_killed_process_do_not_complete_a_cycle() {
    if let Some(role) = get_child_role() {
        return run_nested_call(&role).await;
    }
    let server = Server::start();
    let client = connect_client(&server).await;
    let guard = client.lock("a").acquire().await.unwrap();
    let mut child = spawn_holder(&server, "b a").await;
    child.0.send_line("go");
    let has_line =
        |name, prefix| records::read_lines(&server, name).iter().any(|line| line.starts_with(prefix));
    wait_until("the child's call is recorded", async || has_line("a", "waiter") && has_line("b", "holder"))
        .await;
    drop(child);

    let outcome = guard.run(client.lock("b").wait(DETECTION_TIME).run(must_not_run())).await.unwrap();
    assert_matches!(outcome, Err(LockError::Busy { deadlock: None, .. }));
}
