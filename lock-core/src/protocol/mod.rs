//! The types that the state machine and the backends exchange.

mod backoff;
mod command;
mod election;
mod envelope;
mod failure;
mod key;
mod kind;
mod notification;
mod owner;
mod pattern;
mod queue;
mod records;

pub(crate) use backoff::Backoff;
pub(crate) use command::{
    Command, EXPIRY_MARGIN, Invalidation, LockStatus, Operation, Payload, Reply, SubscriberCount,
};
pub(crate) use election::{
    Announcement, CANDIDATE_LABEL, ElectionOperation, LeaderStatus, format_leader_channel,
};
pub(crate) use envelope::{Envelope, ExecutorId, IoRuntime, ReplyTo, RequestId, TrafficClass};
pub(crate) use failure::{CommandError, FailureKind};
#[cfg(feature = "cluster")]
pub(crate) use key::find_hash_tag;
pub(crate) use key::{Key, PERMITS_SUFFIX};
pub(crate) use kind::{Concurrency, KindPolicy, LockKind, LockParams, WaitProtocol};
pub(crate) use notification::{
    CLAIM_TIMEOUT, Notification, SubscriptionId, SubscriptionSpec, SubscriptionState,
};
pub(crate) use owner::{ClientId, Owner};
pub(crate) use pattern::NamePattern;
pub(crate) use queue::{Contention, Pause, QueueKey, QueuePosition, QueueUpdate};
pub(crate) use records::{
    HolderRecord, LONG_CALL_THRESHOLD, LockRecords, RecordsUpdate, WaitRef, WaiterRecord, format_records_key,
};
