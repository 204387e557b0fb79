//! One run: creates the processes, dispatches the tasks and injects the faults that are not the network's.

use std::sync::Arc;

use fastrand::Rng;

use super::checker::{Checker, Shares, Statistics};
use super::network::Network;
use super::process::{Process, ProcessInput};
use super::scenario::{Fault, Scenario, choose, generate_duration};
use super::scheduler::{ProcessIndex, START_TIME, Task};
use super::server::Server;
use crate::backend::memory::store::Store;
use crate::protocol::{ClientId, Invalidation};

/// A run that has not ended after this many tasks is a livelock.
const MAX_TASK_COUNT: u32 = 500_000;
const MAX_INJECTIONS_PER_FAULT: u32 = 4;

struct World<'a> {
    processes: Vec<Process>,
    env: Environment<'a>,
}

/// Everything outside of the processes.
pub(super) struct Environment<'a> {
    pub(super) scenario: &'a Scenario,
    pub(super) rng: Rng,
    pub(super) network: Network<'a>,
    pub(super) server: Server,
    pub(super) checker: Checker<'a>,
}

/// `trace` is given one line for each task.
pub(super) fn run_seed(seed: u64, statistics: &mut Statistics, trace: Option<&mut dyn FnMut(String)>) {
    let mut rng = Rng::with_seed(seed);
    run_scenario(&Scenario::generate(&mut rng), rng, statistics, trace);
}

/// Runs until no task is left.
pub(super) fn run_scenario(
    scenario: &Scenario,
    rng: Rng,
    statistics: &mut Statistics,
    mut trace: Option<&mut dyn FnMut(String)>,
) -> Shares {
    if let Some(trace) = &mut trace {
        trace(format!("{scenario:?}"));
    }
    let mut world = World::new(scenario, rng, statistics);
    for _ in 0..MAX_TASK_COUNT {
        let Some(task) = world.env.network.scheduler.pop_task() else {
            world.processes.iter().filter(|process| !process.is_crashed).for_each(Process::assert_idle);
            return world.env.checker.shares;
        };
        if let Some(trace) = &mut trace {
            trace(format!("{:>12.6?} {task}", world.env.network.scheduler.now - START_TIME));
        }
        world.run_task(task);
    }
    panic!("progress: the run has not ended after {MAX_TASK_COUNT} tasks");
}

impl<'a> World<'a> {
    fn new(scenario: &'a Scenario, mut rng: Rng, statistics: &'a mut Statistics) -> Self {
        let mut network = Network::new(scenario, rng.fork());
        for &fault in &scenario.faults {
            for _ in 0..rng.u32(1..=MAX_INJECTIONS_PER_FAULT) {
                network
                    .scheduler
                    .schedule_after(generate_duration(&mut rng, scenario.duration), Task::InjectFault(fault));
            }
        }
        let server = Server::default();
        let checker = Checker::new(scenario, statistics);
        let mut world =
            Self { processes: Vec::new(), env: Environment { scenario, rng, network, server, checker } };
        for _ in 0..scenario.process_count {
            world.start_process();
        }
        world
    }

    fn start_process(&mut self) {
        let client_id = Arc::new(ClientId::from_seed(self.env.rng.u64(..)));
        self.env.server.client_ids.push(client_id.clone());
        self.env.network.add_link();
        self.processes.push(Process::start(&mut self.env, self.processes.len(), client_id));
    }

    fn run_task(&mut self, task: Task) {
        let env = &mut self.env;
        env.checker.statistics.tasks += 1;
        match task {
            Task::Process(index, input) => self.processes[index].handle_input(env, input),
            Task::Server(index, input) => env.server.handle_input(&mut env.network, index, input),
            Task::InjectFault(fault) => self.inject_fault(fault),
            Task::FinishFailover => {
                env.checker.statistics.failovers += 1;
                env.server.finish_failover(&mut env.network);
            }
        }
    }

    fn inject_fault(&mut self, fault: Fault) {
        let index = self.choose_live_process();
        let Environment { scenario, rng, network, server, checker } = &mut self.env;
        let now = network.scheduler.now;
        let end_time = now + scenario.generate_delay(rng);
        match fault {
            Fault::Partition => {
                network.partition_process(index, end_time);
                server.disconnect_process(network, index);
                network.scheduler.schedule_at(
                    end_time,
                    Task::Process(index, ProcessInput::Invalidation(Invalidation::All)),
                );
            }
            Fault::Pause => self.processes[index].pause_until(end_time),
            Fault::Crash => {
                self.processes[index].is_crashed = true;
                server.disconnect_process(network, index);
                checker.record_crash(now, index);
                self.start_process();
            }
            Fault::Shutdown => {
                network.scheduler.schedule_at(now, Task::Process(index, ProcessInput::Shutdown))
            }
            Fault::ForceUnlock => {
                let lock_index = rng.u32(..scenario.locks.len() as u32) as usize;
                let owners = server.force_unlock(network, &scenario.locks[lock_index].key);
                checker.record_force_unlock(now, lock_index, owners);
            }
            Fault::InSyncFailover | Fault::LossyFailover => {
                let is_lossy = fault == Fault::LossyFailover;
                let replica = if is_lossy && rng.bool() { Store::default() } else { server.store.clone() };
                if server.start_failover(replica, is_lossy) {
                    network.scheduler.schedule_at(end_time, Task::FinishFailover);
                }
            }
            // These apply throughout the run.
            Fault::Delay | Fault::Drop | Fault::Duplicate | Fault::DeniedChannels | Fault::SlowCaller => {}
        }
    }

    fn choose_live_process(&mut self) -> ProcessIndex {
        let indexes: Vec<_> =
            (0..self.processes.len()).filter(|&index| !self.processes[index].is_crashed).collect();
        choose(&mut self.env.rng, &indexes)
    }
}
