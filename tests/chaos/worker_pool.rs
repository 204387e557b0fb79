//! The worker processes of a run, and the faults that target one of them.

use std::path::PathBuf;
use std::process::Command;
use std::sync::atomic::{AtomicU32, Ordering::SeqCst};
use std::thread::sleep;
use std::time::Duration;

use fastrand::Rng;
use lock_core::Activity;
use lock_testkit::Fault::HoldRequest;
use lock_testkit::{ClientHost, FaultHandle, Worker};
use tokio::runtime::Runtime;

use crate::deployment::Servers;
use crate::fault::{FaultInjector, WorkerFault};
use crate::journal::{Event, Interval, Journal, WorkerId, read_clock};
use crate::worker::{BLOCK_COMMAND, BLOCKED_REPLY, CONFIG_VARIABLE, Locking, UNBLOCK_COMMAND, WorkerConfig};
use crate::workload::LEASE;

/// The pool has one worker on each `ClientHost` below this index.
pub const WORKER_COUNT: u8 = 3;
/// The host of workers that start during a server fault.
pub const TEMPORARY_HOST: ClientHost = ClientHost(WORKER_COUNT);
/// The worker that is never killed, so that its memory usage covers the whole run.
pub const PERSISTENT_WORKER: WorkerId = 0;

/// An injected fault holds one connection, and a client reconnects after a timeout.
const HELD_CONNECTIONS_PER_NODE: usize = 8;

/// Starts worker processes with consecutive IDs.
pub struct WorkerLauncher<'a> {
    pub servers: &'a Servers,
    pub journal: &'a Journal,
    pub journal_path: PathBuf,
    pub locking: Locking,
    pub seed: u64,
    pub next_id: AtomicU32,
}

impl WorkerLauncher<'_> {
    pub fn spawn_worker(&self, host: ClientHost) -> WorkerProcess {
        let id = self.next_id.fetch_add(1, SeqCst);
        let config = WorkerConfig {
            id,
            seed: self.seed.wrapping_add(id.into()),
            url: self.servers.get_url(host),
            sentinel_password: host.get_password(),
            journal_path: self.journal_path.clone(),
            locking: self.locking,
        };
        self.journal.record_event(&Event::Spawned(id, host.0));
        let mut command = Command::new(std::env::current_exe().unwrap());
        command.env(CONFIG_VARIABLE, serde_json::to_string(&config).unwrap());
        WorkerProcess { id, process: Worker::spawn(&mut command) }
    }
}

pub struct WorkerProcess {
    id: WorkerId,
    process: Worker,
}

impl WorkerProcess {
    pub fn kill(mut self, journal: &Journal) {
        // SIGSTOP gives an accurate timestamp, whereas reaping the process can be slow.
        self.process.pause();
        journal.record_event(&Event::Killed(self.id, read_clock()));
        self.process.kill();
    }

    fn pause(&mut self, duration: Duration, journal: &Journal) {
        self.process.pause();
        let start = read_clock();
        sleep(duration);
        journal.record_event(&Event::Paused(self.id, Interval { start, end: read_clock() }));
        self.process.resume();
    }
}

pub struct WorkerPool<'a> {
    /// Indexed by host.
    workers: Vec<WorkerProcess>,
    launcher: &'a WorkerLauncher<'a>,
    runtime: Runtime,
}

impl<'a> WorkerPool<'a> {
    pub fn start(launcher: &'a WorkerLauncher<'a>) -> Self {
        let workers = (0..WORKER_COUNT).map(|index| launcher.spawn_worker(ClientHost(index))).collect();
        Self { workers, launcher, runtime: Runtime::new().unwrap() }
    }

    /// Lets the workers finish their calls, and returns the `Activity` of each client that is not idle.
    pub fn stop_workers(self) -> Vec<String> {
        let idle_activity = format!("{:?}", Activity::default());
        let mut activities = Vec::new();
        for WorkerProcess { id, mut process } in self.workers {
            let status = self.runtime.block_on(process.wait_for_exit());
            assert!(status.success(), "worker {id} exited with {status}");
            activities.push(self.runtime.block_on(process.read_line()));
        }
        activities.retain(|activity| *activity != idle_activity);
        activities
    }

    /// Waits until a fenced body of the worker at `index` is blocked before its write.
    fn block_holder(&mut self, index: usize) {
        let reply = self.runtime.block_on(self.workers[index].process.send_request(BLOCK_COMMAND));
        assert_eq!(reply, BLOCKED_REPLY);
    }

    fn delay_scripts(&self, index: usize, duration: Duration) -> bool {
        // Owner fields end in `/<pid>:<number>`.
        let owner_suffix = format!("/{}:", self.workers[index].process.get_pid());
        let mut handles = Vec::new();
        for node in self.launcher.servers.get_deployment().get_nodes() {
            for _ in 0..HELD_CONNECTIONS_PER_NODE {
                handles.push(node.get_proxy().inject_fault(&owner_suffix, HoldRequest));
            }
        }
        sleep(duration);
        handles.iter().any(FaultHandle::is_triggered)
    }
}

impl FaultInjector for WorkerPool<'_> {
    type Fault = WorkerFault;

    fn list_faults(&self) -> Vec<WorkerFault> {
        use WorkerFault::*;
        vec![KillHolder, PauseHolder, PauseBriefly, DelayWorker]
    }

    fn inject_fault(&mut self, fault: WorkerFault, rng: &mut Rng) -> bool {
        let journal = self.launcher.journal;
        let index = rng.usize(..self.workers.len());
        let longer_than_lease = LEASE.mul_f64(1.5 + rng.f64());
        match fault {
            WorkerFault::KillHolder => {
                // Host 0 runs `PERSISTENT_WORKER`.
                let host = ClientHost(rng.u8(1..WORKER_COUNT));
                let index = usize::from(host.0);
                self.block_holder(index);
                self.workers.remove(index).kill(journal);
                self.workers.insert(index, self.launcher.spawn_worker(host));
            }
            WorkerFault::PauseHolder => {
                self.block_holder(index);
                self.workers[index].pause(longer_than_lease, journal);
                self.workers[index].process.send_line(UNBLOCK_COMMAND);
                // The next fault must not kill the holder before its call has returned.
                sleep(LEASE / 2);
            }
            WorkerFault::PauseBriefly => self.workers[index].pause(LEASE.mul_f64(rng.f64() / 2.0), journal),
            WorkerFault::DelayWorker => return self.delay_scripts(index, longer_than_lease),
        }
        true
    }
}
