//! A lock owner in either language, so that each test is written once and runs in both directions.

use std::fmt;
use std::time::Duration;

use lock_core::{Client, Guard, LockError, Request};
use serde::{Deserialize, Serialize};

use crate::environment::TestEnvironment;
use crate::java::Session;

/// Exceeds every wait, so that a contender can acquire only after a release.
pub const LONG_LEASE: Duration = Duration::from_secs(600);
/// Also the timeout of Redisson's watchdog.
pub const SHORT_LEASE: Duration = Duration::from_secs(2);
/// A wait that expires only in a failing test.
pub const LONG_WAIT_TIMEOUT: Duration = Duration::from_secs(25);
/// The lease argument with which Redisson renews a lock.
const WATCHDOG_LEASE: &str = "-1";

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Language {
    Rust,
    Java,
}

impl Language {
    pub fn get_other(self) -> Self {
        match self {
            Self::Rust => Self::Java,
            Self::Java => Self::Rust,
        }
    }
}

impl fmt::Display for Language {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&format!("{self:?}").to_lowercase())
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub enum Kind {
    Plain,
    Fenced,
    Fair,
    Read,
    Write,
    Permits(u32),
    /// Locks the name and the result of [`get_second_key`].
    Keys,
}

impl Kind {
    /// Pairs of a held kind and a requested kind that it must exclude.
    pub const CONFLICTS: [(Self, Self); 8] = [
        (Self::Plain, Self::Plain),
        (Self::Fenced, Self::Fenced),
        (Self::Fair, Self::Fair),
        (Self::Write, Self::Write),
        (Self::Write, Self::Read),
        (Self::Read, Self::Write),
        (Self::Permits(1), Self::Permits(1)),
        (Self::Keys, Self::Keys),
    ];

    /// The kinds that are stored as one hash with hold counts.
    pub const HASH_KINDS: [Self; 5] = [Self::Plain, Self::Fenced, Self::Fair, Self::Read, Self::Write];

    /// Returns a kind that this kind excludes.
    pub fn get_conflicting_kind(self) -> Self {
        if self == Self::Read { Self::Write } else { self }
    }

    pub fn make_request(self, client: &Client, name: &str) -> Request {
        match self {
            Self::Plain => client.lock(name),
            Self::Fenced => client.lock(name).fenced(),
            Self::Fair => client.lock(name).fair(),
            Self::Read => client.lock(name).read(),
            Self::Write => client.lock(name).write(),
            Self::Permits(total) => client.lock(name).permits(total),
            // Java lists the keys in the opposite order.
            Self::Keys => client.lock_all([get_second_key(name), name.into()]),
        }
    }
}

impl fmt::Display for Kind {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Permits(_) => f.write_str("permits"),
            _ => f.write_str(&format!("{self:?}").to_lowercase()),
        }
    }
}

pub fn get_second_key(name: &str) -> String {
    format!("{name}:second")
}

pub struct LockOwner {
    kind: Kind,
    name: String,
    state: OwnerState,
}

enum OwnerState {
    Rust { client: Client, guards: Vec<Guard> },
    Java(Session),
}

impl LockOwner {
    pub async fn new(environment: TestEnvironment, language: Language, kind: Kind, name: &str) -> Self {
        match language {
            Language::Rust => Self::new_rust(environment.connect_client().await, kind, name),
            Language::Java => Self::new_java(environment.open_java_session().await, kind, name).await,
        }
    }

    /// Returns one owner in `language` and one in the other language.
    pub async fn new_pair(
        environment: TestEnvironment,
        language: Language,
        kinds: (Kind, Kind),
        name: &str,
    ) -> (Self, Self) {
        (
            Self::new(environment, language, kinds.0, name).await,
            Self::new(environment, language.get_other(), kinds.1, name).await,
        )
    }

    pub fn new_rust(client: Client, kind: Kind, name: &str) -> Self {
        Self { kind, name: name.into(), state: OwnerState::Rust { client, guards: Vec::new() } }
    }

    pub async fn new_java(mut session: Session, kind: Kind, name: &str) -> Self {
        session.call::<bool>(&["select", &kind.to_string(), name, &get_second_key(name)]).await;
        if let Kind::Permits(total) = kind {
            session.call::<bool>(&["trySetPermits", &total.to_string()]).await;
        }
        Self { kind, name: name.into(), state: OwnerState::Java(session) }
    }

    pub fn get_session(&mut self) -> &mut Session {
        let OwnerState::Java(session) = &mut self.state else { panic!("expected a Java owner") };
        session
    }

    pub fn get_guard(&self) -> &Guard {
        let OwnerState::Rust { guards, .. } = &self.state else { panic!("expected a Rust owner") };
        guards.last().expect("the owner holds no lock")
    }

    /// Acquires or re-enters the lock. Panics after [`LONG_WAIT_TIMEOUT`].
    pub async fn lock(&mut self) {
        assert!(self.lock_with_timeout(LONG_WAIT_TIMEOUT).await, "timed out acquiring {}", self.name);
    }

    pub async fn try_lock(&mut self) -> bool {
        self.lock_with_timeout(Duration::ZERO).await
    }

    pub async fn lock_with_timeout(&mut self, wait: Duration) -> bool {
        self.acquire(wait, Some(LONG_LEASE)).await
    }

    /// Acquires the lock with [`SHORT_LEASE`], so that a longer hold depends on renewal.
    pub async fn lock_with_short_lease(&mut self) {
        assert!(self.acquire(LONG_WAIT_TIMEOUT, None).await, "timed out acquiring {}", self.name);
    }

    /// Releases one hold. Panics if the lock was lost.
    pub async fn unlock(&mut self) {
        match &mut self.state {
            OwnerState::Rust { guards, .. } => guards.pop().unwrap().release().await.unwrap(),
            OwnerState::Java(session) => _ = session.call::<bool>(&["unlock"]).await,
        }
    }

    /// Returns the sum of all holders' hold counts, as this owner's library reads it.
    pub async fn get_hold_count(&mut self) -> u32 {
        match &mut self.state {
            OwnerState::Rust { client, .. } => {
                let status = client.status(&self.name).await.unwrap();
                status.iter().flat_map(|status| &status.holders).map(|holder| holder.count).sum()
            }
            OwnerState::Java(session) => session.call(&["holdCount"]).await,
        }
    }

    pub async fn force_unlock(&mut self) -> bool {
        match &mut self.state {
            OwnerState::Rust { client, .. } => client.force_unlock(&self.name).await.unwrap(),
            OwnerState::Java(session) => session.call(&["forceUnlock"]).await,
        }
    }

    async fn acquire(&mut self, wait: Duration, lease: Option<Duration>) -> bool {
        match &mut self.state {
            OwnerState::Rust { client, guards } => {
                let request = self.kind.make_request(client, &self.name).lease(lease.unwrap_or(SHORT_LEASE));
                let attempt = match guards.last() {
                    Some(guard) => guard.reenter().await,
                    None => request.wait(wait).acquire().await,
                };
                match attempt {
                    Ok(guard) => guards.push(guard),
                    Err(LockError::Busy { .. }) => return false,
                    Err(error) => panic!("{error}"),
                }
                true
            }
            OwnerState::Java(session) => {
                // For a semaphore, a lease of -1 means no expiry, not renewal by the watchdog.
                let lease = lease.or(matches!(self.kind, Kind::Permits(_)).then_some(SHORT_LEASE));
                let lease = lease.map_or(WATCHDOG_LEASE.into(), |lease| lease.as_millis().to_string());
                session.call(&["tryLock", &wait.as_millis().to_string(), &lease]).await
            }
        }
    }
}

/// Asserts that `holder` excludes `contender`, and then that `contender` excludes `holder`.
pub async fn assert_exclusion(holder: &mut LockOwner, contender: &mut LockOwner) {
    holder.lock().await;
    assert!(!contender.try_lock().await, "two holders of {}", holder.name);
    holder.unlock().await;
    assert!(contender.try_lock().await, "{} is still held after its release", holder.name);
    assert!(!holder.try_lock().await, "two holders of {}", holder.name);
    contender.unlock().await;
}
