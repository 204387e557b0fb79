//! Random schedules of acquiring, nesting, cancelling and dropping.

use futures_util::future::BoxFuture;
use proptest::collection::vec;
use proptest::prelude::*;
use proptest::sample::select;
use proptest::test_runner::{Config, RngSeed, TestRunner};

use crate::harness::*;

const PERMIT_COUNT: u32 = 2;
/// Locks 0 and 1 are acquired as any kind but permits, and lock 2 is a semaphore.
const SEMAPHORE_INDEX: usize = 2;

#[derive(Clone, Debug)]
struct Call {
    kind: Kind,
    lock: usize,
    wait_millis: u64,
    style: CallStyle,
    cancel: Cancellation,
    work_millis: u64,
    nested: Vec<Call>,
}

#[derive(Clone, Copy, Debug)]
enum CallStyle {
    Run,
    ReleaseGuard,
    DropGuard,
    Reenter,
}

#[derive(Clone, Copy, Debug)]
enum Cancellation {
    Never,
    AfterPolls(u32),
    AfterMillis(u64),
}

fn generate_call(nested: impl Strategy<Value = Vec<Call>>) -> impl Strategy<Value = Call> {
    let style = select(&[
        CallStyle::Run,
        CallStyle::Run,
        CallStyle::ReleaseGuard,
        CallStyle::DropGuard,
        CallStyle::Reenter,
    ]);
    let cancel = prop_oneof![
        3 => Just(Cancellation::Never),
        1 => (1..6_u32).prop_map(Cancellation::AfterPolls),
        1 => (0..6_u64).prop_map(Cancellation::AfterMillis),
    ];
    let kind = prop_oneof![1 => Just(Kind::Plain), 3 => select(&Kind::ALL)];
    (kind, 0..2_usize, select(&[0, 3, 40]), style, cancel, 0..3_u64, nested).prop_map(
        |(kind, lock, wait_millis, style, cancel, work_millis, nested)| Call {
            kind,
            lock,
            wait_millis,
            style,
            cancel,
            work_millis,
            nested,
        },
    )
}

/// The calls of each of several tasks.
fn generate_schedule() -> impl Strategy<Value = Vec<Vec<Call>>> {
    let tree = generate_call(Just(vec![])).prop_recursive(2, 6, 2, |inner| generate_call(vec(inner, 1..3)));
    vec(vec(tree, 1..6), 2..7)
}

/// The state of one task.
#[derive(Clone)]
struct TaskContext {
    client: Client,
    prefix: String,
    checkers: [ExclusionChecker; 3],
    body_count: Arc<AtomicU32>,
    /// The locks that the enclosing calls hold.
    held: Vec<usize>,
}

impl Call {
    fn get_lock_indices(&self) -> Vec<usize> {
        match self.kind {
            Kind::Permits => vec![SEMAPHORE_INDEX],
            Kind::Keys => vec![self.lock, 1 - self.lock],
            _ => vec![self.lock],
        }
    }

    fn make_request(&self, context: &TaskContext) -> Request {
        let names: Vec<_> =
            self.get_lock_indices().iter().map(|lock| format!("{}/{lock}", context.prefix)).collect();
        let request = match self.kind {
            Kind::Keys => context.client.lock_all(names),
            Kind::Permits => context.client.lock(&names[0]).permits(PERMIT_COUNT),
            Kind::MinHold => context.client.lock(&names[0]).min_hold(ms(2)),
            kind => kind.make_request(&context.client, &names[0]),
        };
        request.lease(LONG_LEASE).wait(ms(self.wait_millis))
    }

    async fn run_body(&self, context: &TaskContext) {
        let capacity = match self.kind {
            Kind::Read => usize::MAX,
            Kind::Permits => PERMIT_COUNT as usize,
            _ => 1,
        };
        let mut new_locks = self.get_lock_indices();
        new_locks.retain(|lock| !context.held.contains(lock));
        let _entry: Vec<_> = new_locks.iter().map(|lock| context.checkers[*lock].enter(capacity)).collect();
        context.body_count.fetch_add(1, SeqCst);

        let inner = TaskContext { held: [&context.held[..], &new_locks].concat(), ..context.clone() };
        for call in &self.nested {
            call.execute(&inner).await;
        }
        if self.work_millis > 0 {
            sleep(ms(self.work_millis - 1)).await;
        }
    }

    async fn run_attempt(&self, context: &TaskContext) -> Result<(), LockError> {
        let request = self.make_request(context);
        let guard = match self.style {
            CallStyle::Run => return request.run(self.run_body(context)).await,
            // The second guard must hold the lock alone.
            CallStyle::Reenter if !context.held.contains(&SEMAPHORE_INDEX) && self.kind != Kind::Permits => {
                request.acquire().await?.reenter().await?
            }
            _ => request.acquire().await?,
        };
        guard.run(self.run_body(context)).await?;
        match self.style {
            CallStyle::DropGuard => Ok(()),
            _ => guard.release().await,
        }
    }

    fn execute<'a>(&'a self, context: &'a TaskContext) -> BoxFuture<'a, ()> {
        Box::pin(async move {
            let attempt = self.run_attempt(context);
            let outcome = match self.cancel {
                Cancellation::Never => Some(attempt.await),
                Cancellation::AfterPolls(polls) => cancel_after_polls(polls, attempt).await,
                Cancellation::AfterMillis(millis) => tokio::time::timeout(ms(millis), attempt).await.ok(),
            };
            match outcome {
                None | Some(Ok(()) | Err(LockError::Busy { .. })) => {}
                // A wait of a few milliseconds can end before Redis has replied.
                Some(Err(LockError::Unavailable { .. })) if self.wait_millis > 0 => {}
                Some(Err(LockError::Nested { .. })) if !context.held.is_empty() => {}
                Some(Err(error)) => panic!("{self:?}: {error}"),
            }
        })
    }
}

fn check_schedules(seed: u64, case_count: u32, deployment: Option<&dyn Deployment>) {
    let runtime = tokio::runtime::Builder::new_multi_thread().worker_threads(3).enable_all().build().unwrap();
    let clients = match deployment {
        Some(deployment) => runtime.block_on(Fixture::new(deployment, Kind::Plain)),
        None => Fixture::in_memory(Kind::Plain),
    };
    let body_count = Arc::<AtomicU32>::default();
    let execute = async |schedule: Vec<Vec<Call>>| {
        let (fixture, checkers) = (clients.with_name(make_unique_name()), <[ExclusionChecker; 3]>::default());
        let tasks = schedule.into_iter().zip([&fixture.client, &fixture.other_client].into_iter().cycle());
        let tasks = tasks.map(|(calls, client)| {
            let (client, prefix) = (client.clone(), fixture.name.clone());
            let context = TaskContext {
                client,
                prefix,
                checkers: checkers.clone(),
                body_count: body_count.clone(),
                held: vec![],
            };
            spawn(async move {
                for call in calls {
                    call.execute(&context).await;
                }
            })
        });
        for task in await_with_timeout("the schedule to end", join_all(tasks)).await {
            task.unwrap();
        }
        fixture.assert_no_leaks().await;
    };

    // The seed fixes the schedules but not their timing, so a failure would not shrink reliably.
    let config = Config {
        cases: case_count,
        rng_seed: RngSeed::Fixed(seed),
        max_shrink_iters: 0,
        failure_persistence: None,
        ..Config::default()
    };
    let outcome = TestRunner::new(config).run(&generate_schedule(), |schedule| {
        runtime.block_on(execute(schedule));
        Ok(())
    });
    outcome.unwrap();
    assert!(body_count.load(SeqCst) > 2 * case_count, "fewer than 2 bodies ran per case");
}

#[test]
fn mutual_exclusion_holds_and_no_keys_leak_on_a_standalone_server() {
    check_schedules(1, 80, Some(Topology::Standalone.get_shared()));
}

#[test]
fn mutual_exclusion_holds_and_no_keys_leak_under_sentinel() {
    check_schedules(2, 30, Some(Topology::Sentinel.get_shared()));
}

#[test]
fn mutual_exclusion_holds_and_no_keys_leak_on_a_cluster() {
    check_schedules(3, 30, Some(Topology::Cluster.get_shared()));
}

#[test]
fn mutual_exclusion_holds_and_no_keys_leak_in_memory() {
    check_schedules(4, 80, None);
}
