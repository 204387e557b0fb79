//! No process of the command outlives the lock.

use std::process::Command;

use lock_testkit::{Deployment, Setup, wait_until_blocking};
use nix::sys::signal::{Signal, kill, killpg};
use nix::unistd::Pid;

use crate::harness::{BINARY, Fixture, NAME, Process, get_process_state, is_running};

/// Starts a command, a grandchild and an orphan, which all ignore SIGTERM. On Linux the orphan has a process
/// group of its own.
fn spawn_process_tree(fixture: &Fixture, options: &[&str]) -> (Process, [Pid; 3]) {
    fixture.write_file("child.sh", ". ./prelude.sh; trap '' TERM; write_file $1 $$; wait_for_file finish");
    let group_prefix = if cfg!(target_os = "linux") { "timeout 600" } else { "" };
    let script = format!(
        "write_file supervisor $PPID; sh child.sh grandchild & ({group_prefix} sh child.sh orphan &); \
         exec sh child.sh leader"
    );
    let process = fixture.spawn_script(options, &script);
    (process, ["leader", "grandchild", "orphan"].map(|file_name| fixture.wait_for_pid(file_name)))
}

#[track_caller]
fn assert_all_exited(pids: [Pid; 3]) {
    assert_eq!(pids.map(is_running), [false; 3]);
}

#[test]
fn a_deleted_lock_kills_every_process() {
    let fixture = Fixture::start();
    let (process, pids) = spawn_process_tree(&fixture, &["--lease=1h", "--kill-after=1h"]);
    fixture.server.run_command(&["DEL", NAME]);
    process.wait_for_output().assert_error(76, "was lost");
    assert_all_exited(pids);
}

#[test]
fn a_partition_kills_every_process_before_the_lease_ends() {
    let fixture = Fixture::with_setup(&Setup::new().with_proxies());
    let (process, pids) = spawn_process_tree(&fixture, &["--lease=6s", "--kill-after=1h"]);
    fixture.server.get_proxy().blackhole_traffic();
    wait_until_blocking("the lease has expired", || !fixture.is_locked());
    assert_all_exited(pids);
    process.wait_for_output().assert_error(76, "could not be renewed");
}

#[test]
fn sigterm_precedes_the_expiry() {
    let fixture = Fixture::with_setup(&Setup::new().with_proxies());
    let script = "trap 'echo cleanup; exit 0' TERM; write_file started; wait_for_file finish";
    let process = fixture.spawn_script(&["--lease=6s"], script);
    fixture.wait_for_file("started");
    fixture.server.get_proxy().blackhole_traffic();
    assert_eq!(process.wait_for_output().assert_status(76).stdout, "cleanup\n");
}

#[test]
fn sigkill_of_run_kills_every_process_and_then_releases() {
    let fixture = Fixture::start();
    let (process, pids) = spawn_process_tree(&fixture, &["--lease=1h", "--kill-after=1h"]);
    killpg(process.get_pid(), Signal::SIGKILL).unwrap();
    wait_until_blocking("the lock is released", || !fixture.is_locked());
    assert_all_exited(pids);
}

#[test]
fn sigkill_of_the_supervisor_kills_every_process() {
    let fixture = Fixture::start();
    let (process, pids) = spawn_process_tree(&fixture, &["--lease=1h"]);
    kill(fixture.wait_for_pid("supervisor"), Signal::SIGKILL).unwrap();
    process.wait_for_output().assert_error(76, "killed by signal 9");
    assert_all_exited(pids);
}

#[test]
fn sigstop_does_not_interrupt_renewal() {
    let fixture = Fixture::start();
    let (process, _) = spawn_process_tree(&fixture, &["--lease=3s"]);
    let wait_for_renewal = || {
        let mut previous_ttl = i64::MAX;
        wait_until_blocking("the lease is renewed", || {
            let ttl = fixture.server.query(&["PTTL", NAME]);
            assert!(ttl > 0, "the lease has expired");
            ttl > std::mem::replace(&mut previous_ttl, ttl)
        });
    };
    kill(fixture.wait_for_pid("supervisor"), Signal::SIGSTOP).unwrap();
    wait_for_renewal();
    process.send_signal(Signal::SIGSTOP);
    wait_for_renewal();
}

#[test]
fn max_hold_escalates_to_sigkill_and_then_releases() {
    let fixture = Fixture::start();
    let (process, pids) = spawn_process_tree(&fixture, &["--max-hold=3s", "--kill-after=0.2", "--lease=1h"]);
    wait_until_blocking("the lock is released", || !fixture.is_locked());
    assert_all_exited(pids);
    process.wait_for_output().assert_error(76, "max_hold");
}

#[test]
fn the_lock_is_held_until_background_processes_exit() {
    let fixture = Fixture::start();
    let process =
        fixture.spawn_script(&[], "write_file leader $$; (wait_for_file finish; echo done) & exit 4");
    let leader = fixture.wait_for_pid("leader");
    wait_until_blocking("the leader has exited", || !is_running(leader));
    fixture.run_script(&["--wait=0"], "true").assert_status(75);
    fixture.write_file("finish", "");
    assert_eq!(process.wait_for_output().assert_status(4).stdout, "done\n");
    assert!(!fixture.is_locked());
}

#[cfg(target_os = "linux")]
#[test]
fn a_daemon_does_not_keep_the_lock() {
    let fixture = Fixture::start();
    let script =
        "setsid sh -c '. ./prelude.sh; write_file daemon $$; wait_for_file finish' & wait_for_file daemon";
    fixture.run_script(&[], script).assert_status(0);
    assert!(is_running(fixture.wait_for_pid("daemon")) && !fixture.is_locked());
}

#[test]
fn signals_are_forwarded() {
    let fixture = Fixture::start();
    let script =
        "trap 'write_file reloaded' USR1; trap 'exit 9' TERM; write_file started; wait_for_file finish";
    let process = fixture.spawn_script(&[], script);
    fixture.wait_for_file("started");
    process.send_signal(Signal::SIGUSR1);
    fixture.wait_for_file("reloaded");
    process.send_signal(Signal::SIGTERM);
    process.wait_for_output().assert_status(9);
    assert!(!fixture.is_locked());
}

#[test]
fn processes_that_outlive_a_terminated_command_are_killed() {
    let fixture = Fixture::start();
    let script = "sh -c '. ./prelude.sh; trap \"\" TERM; write_file child $$; wait_for_file finish' & wait";
    let process = fixture.spawn_script(&["--kill-after=100ms"], script);
    let child = fixture.wait_for_pid("child");
    process.send_signal(Signal::SIGTERM);
    process.wait_for_output().assert_status(143);
    assert!(!is_running(child));
}

#[test]
fn a_signal_cancels_the_wait() {
    let fixture = Fixture::start();
    let _holder = fixture.spawn_holder(&[]);
    for (signal, expected_status) in [(Signal::SIGTERM, Some(143)), (Signal::SIGKILL, None)] {
        let waiter = fixture.spawn_script(&["--wait=forever"], "true");
        fixture.wait_for_subscriber();
        waiter.send_signal(signal);
        assert_eq!(waiter.wait_for_output().status, expected_status);
        wait_until_blocking("the waiter has disconnected", || {
            fixture.server.list_channels("redisson_*").is_empty()
        });
    }
}

#[cfg(target_os = "linux")]
#[test]
fn nohup_protects_the_wait_and_the_command() {
    let fixture = Fixture::start();
    let _holder = fixture.spawn_holder(&[]);
    let mut command = Command::new("nohup");
    command.args([BINARY.as_str(), "run", "--url", &fixture.server.get_url(), "--wait=forever", NAME, "--"]);
    let waiter = Process::spawn(command.args(["sh", "-c", "kill -HUP $$"]));
    fixture.wait_for_subscriber();
    waiter.send_signal(Signal::SIGHUP);
    fixture.run_script(&["--wait=0"], "true").assert_status(75);
    fixture.write_file("finish", "");
    waiter.wait_for_output().assert_status(0);
}

#[test]
fn on_lost_finish_lets_the_command_continue() {
    let fixture = Fixture::start();
    let process = fixture.spawn_holder(&["--on-lost=finish", "--verbose"]);
    fixture.server.run_command(&["DEL", NAME]);
    wait_until_blocking("the loss is logged", || process.read_stream("stderr").contains("lost"));
    fixture.write_file("finish", "");
    process.wait_for_output().assert_status(0);
}

#[test]
fn killing_the_processes_that_outlive_a_successful_command_records_no_success() {
    let fixture = Fixture::start();
    let script = "write_file leader $$; wait_for_file finish &";
    let process = fixture.spawn_script(&["--once=1h"], script);
    let leader = fixture.wait_for_pid("leader");
    wait_until_blocking("the command has been reaped", || get_process_state(leader).is_none());
    process.send_signal(Signal::SIGTERM);
    process.wait_for_output().assert_status(143);
    assert_eq!(fixture.run_script(&["--once=1h"], "echo ran").assert_status(0).stdout, "ran\n");
}
