//! Decodes the replies of the scripts.

use std::time::Duration;

use redis::{ParsingError, Value, from_redis_value};

use crate::protocol::{
    Announcement, CommandError, FailureKind, LeaderStatus, LockKind, LockRecords, LockStatus, Operation,
    QueuePosition, Reply, SubscriberCount,
};

impl Reply {
    /// Parses one of the replies that `lua/prelude.lua` specifies.
    pub(super) fn parse(operation: Operation, code: &str, value: Value) -> Result<Self, ParsingError> {
        Ok(match code {
            "not_held" => Self::NotHeld,
            "busy" => Self::Busy(parse_ttl(value)?),
            "already_done" => Self::AlreadyDone(parse_ttl(value)?),
            "queued" => {
                let (time_left, index, is_new) = from_redis_value(value)?;
                Self::Queued(QueuePosition { time_left: parse_ttl(time_left)?, index, is_new })
            }
            "served" => {
                let (queueing, foreign) = from_redis_value(value)?;
                Self::Released(SubscriberCount::ByProtocol { queueing, foreign })
            }
            "token" => Self::Fenced(from_redis_value(value)?),
            "released" => Self::Released(
                u32::try_from(from_redis_value::<i64>(value)?)
                    .map_or(SubscriberCount::Unknown, SubscriberCount::Count),
            ),
            "status" => Self::Status(Box::new(LockStatus::parse(value)?)),
            "leader" => {
                let (owner, text, ttl): (_, String, _) = from_redis_value(value)?;
                let announcement = Announcement::parse(&text).ok_or("a leader's record is malformed")?;
                Self::Leader(Box::new(LeaderStatus { owner, announcement, time_left: parse_ttl(ttl)? }))
            }
            "records" => {
                let mut records = LockRecords::default();
                for (age_ms, update) in from_redis_value::<Vec<(u64, String)>>(value)? {
                    records.add_stored_update(&update, Duration::from_millis(age_ms));
                }
                Self::Records(Box::new(records))
            }
            "wrong_type" => {
                Self::Failed(CommandError::new(FailureKind::WrongType, from_redis_value::<String>(value)?))
            }
            _ => {
                let failure = CommandError::in_script(from_redis_value(value)?);
                // A key of another type cannot contain the owner's hold.
                match (failure.kind, operation) {
                    (
                        FailureKind::WrongType,
                        Operation::Renew { .. }
                        | Operation::Verify
                        | Operation::Downgrade { .. }
                        | Operation::Retain { .. }
                        | Operation::Complete { .. }
                        | Operation::Release { .. },
                    ) => Self::NotHeld,
                    _ => Self::Failed(failure),
                }
            }
        })
    }
}

impl LockStatus {
    fn parse(value: Value) -> Result<Self, ParsingError> {
        let (mode, ttl, holders, retained_fields, queued_owners): (String, _, _, _, _) =
            from_redis_value(value)?;
        let kind = match mode.as_str() {
            "read" => LockKind::Read,
            "write" => LockKind::Write,
            "permits" => LockKind::Permits(0),
            _ => LockKind::Plain,
        };
        Ok(Self { kind, time_left: parse_ttl(ttl)?, holders, retained_fields, queued_owners })
    }
}

/// Returns `None` for a negative TTL, which means that the key does not expire.
fn parse_ttl(value: Value) -> Result<Option<Duration>, ParsingError> {
    Ok(u64::try_from(from_redis_value::<i64>(value)?).ok().map(Duration::from_millis))
}
