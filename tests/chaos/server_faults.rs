//! Faults of the servers and the network. Each targets the primary of `TARGET_TAG`.

use std::iter::once;
use std::thread::sleep;
use std::time::{Duration, Instant};

use fastrand::Rng;
use lock_testkit::Fault::{HoldReply, HoldRequest, LoseReply};
use lock_testkit::{ClientHost, Partition, Server};

use crate::deployment::{MAX_MEMORY_BYTES, Servers};
use crate::fault::{FaultInjector, ServerFault};
use crate::journal::{Event, Interval, Journal, read_clock, to_micros};
use crate::worker_pool::{TEMPORARY_HOST, WORKER_COUNT, WorkerLauncher};
use crate::workload::{LEASE, TARGET_TAG};

/// After a replica has stalled for this long, the clients have stopped waiting for it.
const LONG_STALL: Duration = Duration::from_secs(3);
/// How long two primaries coexist after a failover. It exceeds the longest recovery period.
const SPLIT_BRAIN_DURATION: Duration = Duration::from_secs(4);
/// How long a client relies on a confirmation that a primary is still the primary.
const CONFIRMATION_VALIDITY: Duration = Duration::from_secs(2);
const FILLER_VALUE_BYTES: usize = 512 << 10;
/// SETRANGE allocates a large value with little replication traffic.
const FILL_SCRIPT: &str = "redis.call('SETRANGE', KEYS[1], ARGV[1], 'x') redis.call('EXPIRE', KEYS[1], 3600)";

pub struct ServerFaultInjector<'a> {
    pub servers: &'a Servers,
    pub journal: &'a Journal,
    pub launcher: &'a WorkerLauncher<'a>,
}

impl FaultInjector for ServerFaultInjector<'_> {
    type Fault = ServerFault;

    fn list_faults(&self) -> Vec<ServerFault> {
        use ServerFault::*;
        let mut faults = vec![CloseConnections, BlackholeConnections, Blackhole, Delay, ScriptFlush];
        faults.extend([LostReply, LateRequest, LateReply, RestartEmpty, RestartFromSnapshot, Eviction]);
        match self.servers {
            Servers::Standalone(_) => return faults,
            Servers::Endpoint(_) => faults.push(MoveEndpoint),
            Servers::Sentinel(_) => faults.push(PlannedFailover),
            Servers::Cluster(_) => faults.extend([PlannedFailover, MigrateSlot]),
        }
        faults.extend([StallReplica, KillPrimary, Takeover, PromoteStalledReplica, Partition]);
        faults
    }

    fn wait_until_ready(&self, fault: ServerFault) {
        if fault.causes_failover() || matches!(fault, ServerFault::StallReplica | ServerFault::MigrateSlot) {
            self.servers.wait_for_convergence();
        }
    }

    fn inject_fault(&mut self, fault: ServerFault, rng: &mut Rng) -> bool {
        let duration = LEASE.mul_f64(0.2 + 1.3 * rng.f64());
        let primary = self.servers.get_target_primary();
        let proxy = primary.get_proxy();
        let mut replicas = self.servers.get_replicas_of(primary);
        rng.shuffle(&mut replicas);
        let command_name = ["EVAL", "RESTORE", "HDEL"][rng.usize(..3)];
        let inject_into_command = |fault, duration| {
            let handle = proxy.inject_fault(command_name, fault);
            sleep(duration);
            handle.is_triggered()
        };
        match fault {
            ServerFault::CloseConnections => proxy.close_connections(),
            ServerFault::BlackholeConnections => {
                proxy.blackhole_open_connections();
                sleep(duration);
                // The replication links are among them, and would time out only after a minute.
                proxy.close_connections();
            }
            ServerFault::Blackhole => {
                proxy.blackhole_traffic();
                sleep(duration);
                proxy.clear_faults();
            }
            ServerFault::Delay => {
                proxy.set_delay(Duration::from_millis(rng.u64(5..150)));
                sleep(duration);
                proxy.clear_faults();
            }
            ServerFault::LostReply => return inject_into_command(LoseReply, LEASE / 10),
            // The delay can exceed the command timeout, so the original can arrive after its retry.
            ServerFault::LateRequest => return inject_into_command(HoldRequest, 2 * duration),
            ServerFault::LateReply => return inject_into_command(HoldReply, duration),
            ServerFault::ScriptFlush => primary.run_command(&["SCRIPT", "FLUSH"]),
            ServerFault::RestartEmpty => self.restart_primary(primary, Server::restart_empty),
            ServerFault::RestartFromSnapshot => {
                primary.run_command(&["SAVE"]);
                sleep(duration);
                self.restart_primary(primary, Server::restart);
            }
            ServerFault::Eviction => self.exhaust_memory(primary, duration),
            ServerFault::StallReplica => {
                let _stall = Partition::stall_replication(primary, &replicas[..1]);
                sleep(LONG_STALL);
            }
            ServerFault::KillPrimary => {
                primary.kill();
                self.servers.wait_for_failover(primary, &replicas);
                self.journal.record_step("replica promoted");
                self.restart_old_primary(primary);
            }
            ServerFault::Takeover => self.take_over_killed_primary(primary, &replicas),
            ServerFault::PromoteStalledReplica => self.promote_stalled_replica(primary, &replicas, rng),
            ServerFault::Partition => self.isolate_primary(primary, &replicas, rng),
            ServerFault::PlannedFailover => self.run_planned_failover(primary, replicas[0]),
            ServerFault::MoveEndpoint => self.move_endpoint(replicas[0], rng),
            ServerFault::MigrateSlot => self.migrate_slot(rng),
        }
        if fault.causes_failover() {
            self.servers.reconfigure_replicas();
            self.journal.record_step("replicas reconfigured");
        }
        true
    }
}

impl ServerFaultInjector<'_> {
    /// Restarts `primary` before any failover can begin. Its replicas then copy its data.
    fn restart_primary(&self, primary: &Server, restart: fn(&Server)) {
        self.record_data_loss("primary killed", || primary.kill());
        self.run_temporary_worker(|| {
            restart(primary);
            self.journal.record_step("primary restarted");
            sleep(2 * LEASE);
        });
    }

    /// Fills the memory of `primary` within `fill_duration`, and keeps it evicting for half as long.
    fn exhaust_memory(&self, primary: &Server, fill_duration: Duration) {
        let capacity = MAX_MEMORY_BYTES / FILLER_VALUE_BYTES;
        let keys: Vec<_> =
            (0..capacity * 3 / 2).map(|index| format!("filler:{TARGET_TAG}:{index}")).collect();
        let get_evicted_count = || primary.get_info_field("evicted_keys");
        let initial_evicted_count = get_evicted_count();
        self.record_data_loss("memory fill started", || {
            let start = Instant::now();
            for (index, key) in keys.iter().enumerate() {
                sleep((fill_duration * index as u32 / capacity as u32).saturating_sub(start.elapsed()));
                // The script fails with OOM if the server cannot evict enough.
                let _ = primary.try_query::<()>(&[
                    "EVAL",
                    FILL_SCRIPT,
                    "1",
                    key,
                    &FILLER_VALUE_BYTES.to_string(),
                ]);
            }
            primary.run_command(&once("DEL").chain(keys.iter().map(String::as_str)).collect::<Vec<_>>());
        });
        self.journal.record_step("memory freed");
        assert_ne!(get_evicted_count(), initial_evicted_count, "the server evicted no key");
    }

    /// Promotes a replica that lacks the last writes, while the leases of `primary` are still valid.
    fn take_over_killed_primary(&self, primary: &Server, replicas: &[&Server]) {
        let stall = Partition::stall_replication(primary, replicas);
        sleep(LEASE / 3);
        self.record_data_loss("primary killed", || primary.kill());
        self.servers.force_failover(primary, replicas[0]);
        self.journal.record_step("replica promoted");
        drop(stall);
        self.restart_old_primary(primary);
    }

    /// Promotes a replica that the clients have stopped waiting for. `primary` may stay up.
    fn promote_stalled_replica(&self, primary: &Server, replicas: &[&Server], rng: &mut Rng) {
        let stalled_count = match self.servers {
            // Sentinel would select a replica that is not stalled.
            Servers::Sentinel(_) => replicas.len(),
            _ => rng.usize(1..=replicas.len()),
        };
        let _stall = Partition::stall_replication(primary, &replicas[..stalled_count]);
        sleep(LONG_STALL);
        if rng.bool() {
            primary.kill();
            self.journal.record_step("primary killed");
        }
        self.record_lossy_failover("failover started", || self.servers.force_failover(primary, replicas[0]));
        self.journal.record_step("replica promoted");
        self.run_split_brain();
        if !primary.is_running() {
            primary.restart();
        }
    }

    /// Isolates `primary` with one worker, one sentinel, and some of its replicas, unless it has only one.
    fn isolate_primary(&self, primary: &Server, replicas: &[&Server], rng: &mut Rng) {
        let deployment = self.servers.get_deployment();
        let isolated_count = rng.choice(1..replicas.len()).unwrap_or(0);
        let (isolated_replicas, candidates) = replicas.split_at(isolated_count);
        let mut isolated_servers = [&[primary], isolated_replicas].concat();
        isolated_servers.extend(rng.choice(deployment.get_sentinels()));
        let host = ClientHost(rng.u8(..WORKER_COUNT));
        let _partition = Partition::isolate(deployment, &isolated_servers, &[host]);
        self.journal.record_step(&format!("primary isolated with {isolated_count} replicas and {host:?}"));
        let wait_for_failover = || self.servers.wait_for_failover(primary, candidates);
        match self.servers {
            // With no quorum to ask, the isolated worker goes on writing until the endpoint moves.
            Servers::Endpoint(_) => self.record_lossy_failover("failover awaited", wait_for_failover),
            _ => wait_for_failover(),
        }
        self.journal.record_step("replica promoted");
        self.run_split_brain();
        self.journal.record_step("partition ended");
    }

    fn run_planned_failover(&self, primary: &Server, replica: &Server) {
        match self.servers {
            Servers::Cluster(cluster) => _ = cluster.run_failover(TARGET_TAG),
            _ => self.servers.force_failover(primary, replica),
        }
        self.journal.record_step("replica promoted");
        self.run_split_brain();
    }

    /// Promotes `replica`, and moves the endpoint to it immediately or later. The old primary stays up.
    fn move_endpoint(&self, replica: &Server, rng: &mut Rng) {
        let Servers::Endpoint(endpoint) = self.servers else {
            unreachable!("`MoveEndpoint` requires an endpoint");
        };
        self.record_lossy_failover("replica promoted", || {
            replica.promote();
            if rng.bool() {
                sleep(LONG_STALL.mul_f64(rng.f64()));
            }
            endpoint.move_to(replica);
        });
        self.journal.record_step("endpoint moved");
        self.run_split_brain();
    }

    fn migrate_slot(&self, rng: &mut Rng) {
        let Servers::Cluster(cluster) = self.servers else {
            unreachable!("`MigrateSlot` requires a cluster");
        };
        let migration = cluster.begin_migration(TARGET_TAG);
        sleep(Duration::from_millis(rng.u64(..200)));
        migration.move_keys();
        sleep(Duration::from_millis(rng.u64(..200)));
        migration.finish();
    }

    /// Leaves the old primary as it is, while a new worker joins the deployment.
    fn run_split_brain(&self) {
        self.run_temporary_worker(|| sleep(SPLIT_BRAIN_DURATION));
    }

    /// The node restarts as a second primary, which a client with a stale address can reach.
    fn restart_old_primary(&self, old_primary: &Server) {
        self.run_temporary_worker(|| {
            old_primary.restart();
            sleep(2 * LEASE);
        });
    }

    /// Runs `action` beside a new worker process, which has never seen the previous server instance.
    fn run_temporary_worker(&self, action: impl FnOnce()) {
        let worker = self.launcher.spawn_worker(TEMPORARY_HOST);
        action();
        worker.kill(self.journal);
    }

    /// Runs `failover`. What a client writes to the old primary under its last confirmation is lost too.
    fn record_lossy_failover(&self, description: &str, failover: impl FnOnce()) {
        self.record_data_loss(description, failover);
        let start = read_clock();
        let end = start + to_micros(CONFIRMATION_VALIDITY);
        self.journal.record_event(&Event::DataLost(Interval { start, end }));
    }

    /// Runs `action`, during which the deployment can lose keys that it has stored.
    fn record_data_loss(&self, description: &str, action: impl FnOnce()) {
        self.journal.record_step(description);
        let start = read_clock();
        action();
        self.journal.record_event(&Event::DataLost(Interval { start, end: read_clock() }));
    }
}
