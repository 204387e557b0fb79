//! The exit of a process that holds a lock, and a fork.

use std::io::stdin;
use std::{process, thread};

use fork::Fork;
use tokio::runtime::Builder;

use super::*;

/// Makes a release take several slow round trips, which an exit that does not wait would cut short.
const NETWORK_DELAY: Duration = ms(20);

fn make_request(name: &str) -> Request {
    lock_core::lock(name).lease(LONG_LEASE).wait(LONG_WAIT_TIMEOUT)
}

/// Returns once a body in its own task holds the lock.
async fn spawn_holder(name: &str) {
    let (pause, mut paused) = make_pause();
    spawn(make_request(name).run(pause.wait().then(|()| pending::<()>())));
    paused.wait_until_reached().await;
}

/// Does what `#[tokio::main]` does. `role` is a runtime flavor and a way to exit, and the lock's name.
fn run_main(role: &str) -> Result<(), &'static str> {
    let (flavor, exit) = role.split_once(' ').unwrap();
    let mut builder = match flavor {
        "multi_thread" => Builder::new_multi_thread(),
        _ => Builder::new_current_thread(),
    };
    builder.enable_all().build().unwrap().block_on(async {
        match exit {
            "error" => {
                let _guard = make_request(role).acquire().await.unwrap();
                send_to_parent("holding");
                Err("expected")?;
            }
            "panic" => {
                let body = async {
                    send_to_parent("holding");
                    panic!("expected");
                };
                make_request(role).run(body).await.unwrap()
            }
            "select" => {
                let (pause, mut paused) = make_pause();
                tokio::select! {
                    _ = make_request(role).run(pause.wait()) => {}
                    () = paused.wait_until_reached() => send_to_parent("holding"),
                }
            }
            _ => {
                spawn_holder(role).await;
                send_to_parent("holding");
            }
        }
        Ok(())
    })
}

#[test]
fn every_end_of_main_releases() -> Result<(), &'static str> {
    if let Some(role) = get_child_role() {
        return run_main(&role);
    }
    let server = Setup::new().with_proxies().start_standalone();
    server.get_proxy().set_delay(NETWORK_DELAY);
    for flavor in ["multi_thread", "current_thread"] {
        for exit in ["error", "panic", "select", "task"] {
            let role = format!("{flavor} {exit}");
            let mut child = Child::spawn(&role, Some(&server.get_url()));
            let status = build_runtime().block_on(async {
                assert_eq!(child.read_message().await, "holding");
                child.0.wait_for_exit().await
            });
            assert!(status.code().is_some(), "{role}: {status}");
            assert!(!server.query::<bool>(&["EXISTS", &role]), "{role}: the lock was not released");
        }
    }
    Ok(())
}

#[tokio::test]
async fn exit_does_not_release_the_lock_of_a_running_body() {
    if let Some(name) = get_child_role() {
        spawn_holder(&name).await;
        drop(make_request(&format!("{name}-dropped")).acquire().await.unwrap());
        process::exit(0);
    }
    let (server, name) = (get_shared_server(), make_unique_name());
    assert!(Child::spawn(&name, Some(&server.get_url())).0.wait_for_exit().await.success());
    assert_eq!(server.list_keys(&format!("{name}*")), [name]);
}

#[tokio::test]
async fn exit_is_bounded_when_redis_does_not_reply() {
    if let Some(url) = get_child_role() {
        let client = make_builder(&url).command_timeout(LONG_LEASE).connect().await.unwrap();
        let _guard = client.lock("name").lease(LONG_LEASE).acquire().await.unwrap();
        send_to_parent("holding");
        stdin().lines().for_each(drop);
        return;
    }
    let server = Setup::new().with_proxies().start_standalone();
    let mut child = Child::spawn(&server.get_url(), None);
    child.read_message().await;
    server.get_proxy().blackhole_traffic();
    assert!(child.0.wait_for_exit().await.success());
}

#[test]
fn a_forked_child_fails_at_once_and_leaves_its_parents_lock_alone() {
    let Some(name) = get_child_role() else {
        let mut child = Child::spawn(&make_unique_name(), Some(&get_shared_server().get_url()));
        return build_runtime().block_on(async {
            for _ in 0..3 {
                let message = child.read_message().await;
                assert!(message.contains("was forked"), "{message}");
            }
            assert_eq!(child.read_message().await, "Ok(())");
        });
    };
    let runtime = build_runtime();
    let guard = runtime.block_on(make_request(&name).acquire()).unwrap();
    let Fork::Parent(child_pid) = fork::fork().unwrap() else {
        // Nothing else ends this process if it hangs.
        thread::spawn(|| {
            thread::sleep(TEST_TIMEOUT);
            process::abort();
        });
        build_runtime().block_on(async {
            send_to_parent(Client::connect(&std::env::var("REDIS_URL").unwrap()).await.unwrap_err());
            send_to_parent(make_request("other").acquire().await.unwrap_err());
            send_to_parent(lock_core::default_client().unwrap().health().await.unwrap_err());
        });
        drop(guard);
        process::exit(0);
    };
    assert_eq!(fork::waitpid(child_pid).unwrap(), 0);
    send_to_parent(format!("{:?}", runtime.block_on(guard.release())));
}
