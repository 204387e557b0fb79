//! A backend whose server is the in-memory store, with a model of `records.lua`, behind a faulty network.

use std::collections::BTreeMap;
use std::sync::atomic::{AtomicBool, Ordering::SeqCst};
use std::sync::{Arc, Mutex, Weak};
use std::time::Duration;

use fastrand::Rng;
use futures_util::future::BoxFuture;
use tokio::time::sleep;

use crate::backend::memory::store::Store;
use crate::backend::report::Finding;
use crate::backend::{Backend, Sink, SubscriptionGuard};
use crate::driver::Driver;
use crate::protocol::{
    ClientId, CommandError, Envelope, ExecutorId, FailureKind, Key, LockRecords, NamePattern, Notification,
    Operation, Payload, Reply, SubscriptionSpec, SubscriptionState,
};
use crate::simulation::scenario::{generate_duration, is_chosen};
use crate::state_machine::Config;
use crate::time::{Clock, Timestamp};

const COMMAND_TIMEOUT: Duration = Duration::from_secs(2);
const MAX_LATENCY: Duration = Duration::from_millis(20);
/// Faults end after this time, so that every run must end too.
const FAULT_PERIOD: Duration = Duration::from_secs(40);
const MAX_DELAY: Duration = Duration::from_secs(3);

pub(super) type SharedServer = Arc<Mutex<Server>>;

#[derive(Default)]
pub(super) struct Server {
    store: Store,
    /// By Redis key, and then by client.
    records: BTreeMap<String, BTreeMap<String, StoredUpdate>>,
    subscriptions: Vec<(SubscriptionSpec, SimulatedBackend)>,
}

struct StoredUpdate {
    written_at: Timestamp,
    expires_at: Timestamp,
    revision: u64,
    text: String,
}

impl Server {
    fn execute_command(&mut self, client_id: &ClientId, Envelope { key, command, .. }: &Envelope) -> Reply {
        let now = Timestamp::tokio_now();
        let updates = self.records.entry(key.get_redis_key().to_owned()).or_default();
        updates.retain(|_, stored| now < stored.expires_at);
        match (command.operation, command.payload.as_deref()) {
            (Operation::WriteRecords { ttl }, Some(Payload::Records(update))) => {
                let (field, revision) = (client_id.format_owner(0), update.revision);
                if updates.get(&field).is_none_or(|stored| stored.revision <= revision) {
                    let text = update.to_string();
                    updates.insert(
                        field,
                        StoredUpdate { written_at: now, expires_at: now + ttl, revision, text },
                    );
                }
                Reply::Ok
            }
            (Operation::ReadRecords, _) => {
                let mut records = LockRecords::default();
                for stored in updates.values() {
                    records.add_stored_update(&stored.text, now - stored.written_at);
                }
                Reply::Records(Box::new(records))
            }
            _ => {
                let list_subscribers = |channel: &str| {
                    Vec::from_iter(self.subscriptions.iter().filter(|(spec, _)| spec.channel == channel))
                };
                let count_subscribers = |channel: &str| list_subscribers(channel).len() as u32;
                let outcome = self.store.execute(now, key, client_id, command, &count_subscribers);
                for message in outcome.messages {
                    for (spec, backend) in list_subscribers(&message.channel) {
                        if let Some(notification) =
                            Notification::decode(&message.payload, &backend.link.client_id)
                        {
                            let id = spec.id;
                            backend.deliver(backend.link.latency, move |sink| {
                                sink.handle_notification(id, notification)
                            });
                        }
                    }
                }
                outcome.reply
            }
        }
    }
}

/// One client's connection to the server.
pub(super) struct Link {
    server: SharedServer,
    client_id: Arc<ClientId>,
    latency: Duration,
    fault_percent: u8,
    faults_end_at: Timestamp,
    rng: Mutex<Rng>,
    is_disconnected: AtomicBool,
}

impl Link {
    pub(super) fn new(server: SharedServer, fault_percent: u8, mut rng: Rng) -> Self {
        Self {
            server,
            client_id: Arc::new(ClientId::from_seed(rng.u64(..))),
            latency: Duration::from_millis(1) + generate_duration(&mut rng, MAX_LATENCY),
            fault_percent,
            faults_end_at: Timestamp::tokio_now() + FAULT_PERIOD,
            rng: Mutex::new(rng),
            is_disconnected: AtomicBool::new(false),
        }
    }

    pub(super) fn create_driver(self: &Arc<Self>) -> Arc<Driver> {
        let client_id = self.client_id.clone();
        let config =
            Config { client_id, command_timeout: COMMAND_TIMEOUT, has_expiry: true, has_other_clients: true };
        Driver::new(config, Clock::Tokio, true, |sink| {
            Arc::new(SimulatedBackend { link: self.clone(), sink })
        })
    }

    /// No further command reaches the server, so the client's locks and records are left to expire.
    pub(super) fn disconnect(&self) {
        self.is_disconnected.store(true, SeqCst);
    }

    /// Returns `None` if the command or the reply is dropped.
    fn generate_transit_time(&self) -> Option<Duration> {
        if Timestamp::tokio_now() > self.faults_end_at {
            return Some(self.latency);
        }
        let rng = &mut *self.rng.lock().unwrap();
        let delay = if is_chosen(rng, self.fault_percent) {
            generate_duration(rng, MAX_DELAY)
        } else {
            Duration::ZERO
        };
        (!is_chosen(rng, self.fault_percent)).then_some(self.latency + delay)
    }

    async fn execute_command(&self, envelope: &Envelope) -> Option<Reply> {
        sleep(self.generate_transit_time()?).await;
        if self.is_disconnected.load(SeqCst) {
            return None;
        }
        let reply = self.server.lock().unwrap().execute_command(&self.client_id, envelope);
        sleep(self.generate_transit_time()?).await;
        Some(reply)
    }
}

#[derive(Clone)]
struct SimulatedBackend {
    link: Arc<Link>,
    sink: Weak<dyn Sink>,
}

impl SimulatedBackend {
    fn deliver(&self, delay: Duration, handle_input: impl FnOnce(Arc<dyn Sink>) + Send + 'static) {
        let sink = self.sink.clone();
        tokio::spawn(async move {
            sleep(delay).await;
            sink.upgrade().map(handle_input)
        });
    }
}

impl Backend for SimulatedBackend {
    fn send(&self, envelope: Envelope, _: Option<ExecutorId>) -> Option<(Envelope, Reply)> {
        let backend = self.clone();
        tokio::spawn(async move {
            let (delay, reply) = match backend.link.execute_command(&envelope).await {
                Some(reply) => (Duration::ZERO, reply),
                None => (
                    backend.link.latency,
                    Reply::Failed(CommandError::new(FailureKind::Indeterminate, "dropped")),
                ),
            };
            backend.deliver(delay, |sink| sink.handle_replies(&mut vec![(envelope, reply)]));
        });
        None
    }

    fn subscribe(&self, spec: SubscriptionSpec) -> Option<SubscriptionGuard> {
        let (id, link) = (spec.id, self.link.clone());
        link.server.lock().unwrap().subscriptions.push((spec, self.clone()));
        self.deliver(link.latency, move |sink| {
            sink.handle_subscription_change(id, SubscriptionState::Active)
        });
        Some(Box::new(scopeguard::guard(link, move |link| {
            let subscriptions = &mut link.server.lock().unwrap().subscriptions;
            subscriptions.retain(|(spec, backend)| spec.id != id || !Arc::ptr_eq(&backend.link, &link));
        })))
    }

    fn check_primaries(self: Arc<Self>) -> BoxFuture<'static, Vec<Result<(), CommandError>>> {
        unreachable!("the simulation only acquires locks")
    }

    fn find_lock_names(
        self: Arc<Self>,
        _: NamePattern,
    ) -> BoxFuture<'static, Result<Vec<String>, CommandError>> {
        unreachable!("the simulation only acquires locks")
    }

    fn check_deployment(self: Arc<Self>, _: Arc<Key>) -> BoxFuture<'static, Vec<Finding>> {
        unreachable!("the simulation only acquires locks")
    }

    fn is_cluster(&self) -> bool {
        false
    }
}
