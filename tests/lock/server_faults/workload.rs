//! Callers that contend for many names during a fault.

use std::sync::Mutex;

use tokio::task::JoinHandle;

use super::*;

/// Long enough for a body that starts on a replaced primary to overlap with one on its successor.
const BODY_DURATION: Duration = ms(500);
/// Callers idle for a random time up to this, so that a fault finds some names held and others free.
const MAX_IDLE_MILLIS: u64 = 2000;

/// Each added client locks every name in a loop. Overlapping bodies are counted.
pub struct Workload {
    state: Arc<State>,
    callers: Vec<JoinHandle<()>>,
}

struct State {
    /// Each name, with the number of its running bodies.
    names: Vec<(String, AtomicU32)>,
    overlap_count: AtomicU32,
    /// For each client, when its latest successful call was granted.
    last_grant_times: Mutex<Vec<Option<Instant>>>,
}

impl Workload {
    pub fn new(name_count: usize) -> Self {
        let names = (0..name_count).map(|_| (make_unique_name(), AtomicU32::new(0))).collect();
        let state = State { names, overlap_count: AtomicU32::new(0), last_grant_times: Mutex::default() };
        Self { state: Arc::new(state), callers: Vec::new() }
    }

    pub fn add_client(&mut self, client: &Client) {
        let mut last_grant_times = self.state.last_grant_times.lock().unwrap();
        let client_index = last_grant_times.len();
        last_grant_times.push(None);
        for name_index in 0..self.state.names.len() {
            self.callers.push(spawn(run_caller(
                self.state.clone(),
                client.clone(),
                client_index,
                name_index,
            )));
        }
    }

    /// Waits until every client has completed a call that was granted after this point.
    pub async fn wait_for_progress(&self) {
        let start = Some(Instant::now());
        wait_until("every client completes a call", async || {
            assert!(!self.callers.iter().any(JoinHandle::is_finished), "a caller panicked");
            self.state.last_grant_times.lock().unwrap().iter().all(|time| *time > start)
        })
        .await;
    }

    /// Stops the callers, and asserts that no two bodies of one name ever ran together.
    pub async fn assert_no_overlaps(self) {
        join_all(self.callers.into_iter().map(abort_task)).await;
        assert_eq!(self.state.overlap_count.load(SeqCst), 0, "bodies overlapped");
    }
}

async fn run_caller(state: Arc<State>, client: Client, client_index: usize, name_index: usize) {
    let (name, body_count) = &state.names[name_index];
    let mut random = fastrand::Rng::with_seed((client_index * state.names.len() + name_index) as u64);
    loop {
        sleep(ms(random.u64(..MAX_IDLE_MILLIS))).await;
        let body = async {
            let granted_at = Instant::now();
            if body_count.fetch_add(1, SeqCst) > 0 {
                state.overlap_count.fetch_add(1, SeqCst);
            }
            let _entry = run_on_drop(|| {
                body_count.fetch_sub(1, SeqCst);
            });
            sleep(BODY_DURATION).await;
            granted_at
        };
        match client.lock(name).lease(MEDIUM_LEASE).run(body).await {
            Ok(granted_at) => state.last_grant_times.lock().unwrap()[client_index] = Some(granted_at),
            Err(LockError::Busy { .. } | LockError::Unavailable { .. } | LockError::Lost { .. }) => {}
            Err(error) => panic!("{error}"),
        }
    }
}
