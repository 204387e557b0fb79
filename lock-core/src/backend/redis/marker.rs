//! The recovery marker: a key through which clients share what they know about a new primary.

use std::time::Duration;

use redis::{Cmd, RedisResult, ServerError, Value, from_redis_value};

use super::errors::is_temporary_refusal;
use super::primary::{Marker, MarkerUpdate};
use crate::time::Timestamp;

/// Each read extends it. After it has expired, one new client goes through the start delay again.
const MARKER_TTL: Duration = Duration::from_hours(48);

/// Returns the key of a server outside a cluster, if `slot` is `None`, or of the owner of `slot`.
///
/// The hash tag starts with `lock:`, so that an ACL for the default lock names covers the key.
pub(super) async fn make_marker_key(slot: Option<u16>) -> String {
    let tag = match slot {
        #[cfg(feature = "cluster")]
        Some(slot) => tokio::task::spawn_blocking(move || get_hash_tag(slot)).await.unwrap_or_default(),
        _ => "lock:0".to_owned(),
    };
    format!("redission_recovery:{{{tag}}}")
}

/// The search takes up to 155,000 checksums, so it runs apart from renewals, and once for all clients.
#[cfg(feature = "cluster")]
fn get_hash_tag(slot: u16) -> String {
    use std::collections::BTreeMap;
    use std::sync::Mutex;

    static TAGS: Mutex<BTreeMap<u16, String>> = Mutex::new(BTreeMap::new());
    let mut tags = crate::runtime::lock_ignoring_poison(&TAGS);
    tags.entry(slot).or_insert_with(|| crate::protocol::find_hash_tag("lock:", slot)).clone()
}

pub(super) fn encode_marker_update(key: &str, update: &MarkerUpdate, now: Timestamp) -> Cmd {
    let fault_age_ms = update.fault_at.map(|fault_at| (now - fault_at).as_millis().to_string());
    let mut command = redis::cmd("EVAL");
    command.arg(include_str!("marker.lua")).arg(1).arg(key);
    command.arg(&update.instance_id).arg(MARKER_TTL.as_millis().to_string());
    command.arg(u8::from(update.records_start)).arg(u8::from(update.checks_writes));
    command.arg(fault_age_ms.unwrap_or_default());
    command
}

/// Whether the server refuses the marker, and so every grant, for the time being.
pub(super) fn is_marker_refusal(error: &ServerError) -> bool {
    error.code() == "REFUSED" || is_temporary_refusal(error)
}

pub(super) fn is_slot_migrating(reply: &Value) -> bool {
    matches!(reply, Value::ServerError(error) if matches!(error.code(), "ASK" | "TRYAGAIN"))
}

pub(super) fn decode_marker(value: Value, now: Timestamp) -> RedisResult<Marker> {
    let ages: Vec<u64> = from_redis_value(value)?;
    let get_time = |index: usize| ages.get(index).map(|&age_ms| now - Duration::from_millis(age_ms));
    Ok(Marker { first_seen_at: get_time(0), fault_at: get_time(1) })
}
