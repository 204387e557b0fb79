//! The inputs and outputs of the state machine.

use std::sync::Arc;
use std::time::Duration;

use crate::deadlock::Deadlock;
use crate::error::LossReason;
use crate::protocol::{
    ClientId, CommandError, Envelope, Invalidation, Key, LockParams, Notification, Reply, RequestId,
    SubscriptionId, SubscriptionSpec, SubscriptionState,
};
use crate::time::Timestamp;

#[derive(Clone, Debug)]
pub(crate) struct Config {
    pub(crate) client_id: Arc<ClientId>,
    pub(crate) command_timeout: Duration,
    /// Whether holds and waiter entries expire in the store, and so need renewal.
    pub(crate) has_expiry: bool,
    /// Whether other clients use the store. If so, waiters poll and this client uses client queues.
    pub(crate) has_other_clients: bool,
}

/// One caller's request for one key.
pub(crate) struct RequestSpec<'a> {
    pub(crate) key: &'a Arc<Key>,
    pub(crate) params: LockParams,
    pub(crate) wait_policy: WaitPolicy,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum WaitPolicy {
    /// One attempt, which ignores the client queue.
    TryOnce,
    /// One attempt, which does not overtake a known client queue.
    Probe,
    /// Retries until the caller detaches. Its release pauses for foreign clients for at most half of this duration.
    Timeout(Duration),
}

/// What a caller does when its lock is lost.
#[derive(Clone, Copy, Debug)]
pub(crate) enum LossPolicy {
    /// It drops its body. Local waiters stay queued until it has released.
    CancelBody,
    /// It may continue, so local waiters do not wait for it. Renewal stops after `max_hold`.
    NotifyOnly { max_hold: Option<Duration> },
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum ReleaseReason {
    Completed,
    Cancelled,
    /// No body ran, so `min_hold` does not apply.
    Rollback,
}

/// An input. A [`RequestId`] is valid from `submit_request` until its [`Detach`](Self::Detach).
pub(crate) enum Event {
    /// The caller has seen its grant, and waits for other keys before it claims. Restarts the claim timeout.
    Reserve(RequestId),
    /// The caller starts to use its grant. The status becomes `Held`, or `Rejected` if the grant is too old.
    Claim(RequestId, LossPolicy),
    /// Adds to the hold count that the store should have.
    ChangeHoldCount(RequestId, i32),
    /// Turns a claimed write hold with a count of 1 into a read hold, which may shorten its `valid_until`.
    /// [`Action::ConfirmHoldCount`] follows when the store has done so.
    Downgrade(RequestId),
    /// The body has succeeded. With `once`, the release of the hold then stores a success marker.
    RecordSuccess(RequestId),
    /// The backend has written the release of a caller that does not await its reply.
    ReleaseWritten(RequestId),
    /// The hold has ended for a reason that was observed elsewhere.
    Revoke(RequestId, LossReason),
    /// Rejects the request as the victim of a deadlock, if it is still waiting.
    AbortWait(RequestId, Box<Deadlock>),
    /// Ends the wait or the hold. The status becomes `Released` once that is confirmed or given up.
    Release(RequestId, ReleaseReason),
    /// The caller is gone, at any stage. Clean-up continues without it.
    Detach(RequestId),
    /// The reply to an [`Action::Send`]. Each envelope must come back exactly once.
    Reply(Envelope, Reply),
    Notification(SubscriptionId, Notification),
    SubscriptionChanged(SubscriptionId, SubscriptionState),
    Invalidation(Invalidation),
    /// Fires the earliest timer if it is due. Repeat it until `get_next_deadline` is in the future.
    Timeout,
    /// Rejects all waiting and future requests. Holds and releases continue.
    Shutdown,
}

/// An output. Commands must be sent in the order of their actions.
pub(crate) enum Action {
    Send(Envelope),
    /// Must lead to [`Event::SubscriptionChanged`], and to another if the subscription closes.
    Subscribe(SubscriptionSpec),
    Unsubscribe(SubscriptionId),
    /// The request's [`RequestStatus`] has become `Granted`, `Rejected` or `Released`.
    Wake(RequestId),
    /// A claimed hold is now valid until this time.
    ExtendLease(RequestId, Timestamp),
    /// A claimed hold has ended, by a loss or with [`LossReason::Released`].
    EndLease(RequestId, LossReason),
    /// The store has the current hold count.
    ConfirmHoldCount(RequestId),
    /// A claimed hold has lasted long enough to get a record.
    RecordHold(RequestId),
    Log(LogEvent),
}

/// A request as its caller sees it.
#[derive(Clone, Debug)]
pub(crate) enum RequestStatus {
    Waiting,
    /// The grant is withdrawn unless [`Event::Claim`] or [`Event::Reserve`] follows in time.
    Granted,
    /// The caller may run until `valid_until`, or until [`Action::EndLease`].
    Held {
        token: Option<u64>,
        valid_until: Timestamp,
    },
    Lost,
    Rejected(AcquireError),
    Releasing,
    Released(ReleaseOutcome),
}

#[derive(Clone, Debug)]
pub(crate) enum AcquireError {
    /// `retry_after` is the time until the lock is next expected to be free, if known.
    Busy {
        retry_after: Option<Duration>,
    },
    /// `expires_in` is the remaining TTL of the success marker, if it has one.
    AlreadyDone {
        expires_in: Option<Duration>,
    },
    Deadlock(Box<Deadlock>),
    Closed,
    Failed(CommandError),
    /// The caller did not claim its grant or poll its request in time. It may submit another.
    GrantExpired,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum ReleaseOutcome {
    /// The release is confirmed, or the store is unreachable and the release is being retried.
    Released,
    /// The hold was lost before its release.
    NotHeld,
}

/// A warning.
#[derive(Debug)]
pub(crate) enum LogEvent {
    AcquireFailing(Arc<Key>, CommandError),
    RenewalFailed(Arc<Key>, CommandError),
    ReleaseFailed(Arc<Key>, CommandError),
    /// The caller proceeds although the store has not confirmed its success marker.
    SuccessUnconfirmed(Arc<Key>, CommandError),
    Lost(Arc<Key>, LossReason),
    Deadlock(Arc<Key>, Box<Deadlock>),
}

/// What a client is doing right now. An idle client's equals the default.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct Activity {
    /// Names that it keeps any state for.
    pub names: usize,
    /// Calls that wait for a lock.
    pub waiting: usize,
    /// Locks that it holds.
    pub held: usize,
    /// Releases that Redis has not confirmed.
    pub releasing: usize,
    /// Channels that it is subscribed to.
    pub subscriptions: usize,
}
