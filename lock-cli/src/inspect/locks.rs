//! `list` and `status`.

use lock_core::{Holder, Status, Waiter};
use serde_json::{Value, json};

use super::report::{Report, format_duration, format_optional, format_table, to_milliseconds};

pub fn report_list(locks: &[Status]) -> Report {
    let rows = locks.iter().flat_map(|lock| {
        lock.holders.iter().map(move |holder| {
            let [_, state, _, host, pid, held_for, function] = format_holder(holder);
            let (kind, waiter_count) = (lock.kind.to_string(), lock.waiters.len().to_string());
            [lock.name.clone(), kind, state, format_ttl(lock), waiter_count, host, pid, held_for, function]
        })
    });
    let header = ["NAME", "KIND", "STATE", "TTL", "WAITERS", "HOST", "PID", "HELD", "FUNCTION"];
    let text =
        if locks.is_empty() { "no matching lock is held".to_owned() } else { format_table(header, rows) };
    Report {
        text,
        json: locks.iter().map(|lock| lock_to_json(&lock.name, Some(lock))).collect(),
        is_success: true,
    }
}

pub fn report_status(name: &str, lock: Option<&Status>) -> Report {
    let text = lock.map_or_else(|| format!("lock {name:?} is free"), format_status);
    Report { text, json: lock_to_json(name, lock), is_success: true }
}

fn format_status(lock: &Status) -> String {
    let state = if lock.is_min_hold_remainder() { "is kept only by min_hold" } else { "is held" };
    let holder_header = ["OWNER", "STATE", "COUNT", "HOST", "PID", "HELD", "FUNCTION"];
    let mut sections = vec![
        format!("lock {:?} {state}: {}, TTL {}", lock.name, lock.kind, format_ttl(lock)),
        format_table(holder_header, lock.holders.iter().map(format_holder)),
    ];
    if !lock.waiters.is_empty() {
        let waiter_header = ["WAITER", "HOST", "PID", "WAITED", "FUNCTION"];
        sections.push(format_table(waiter_header, lock.waiters.iter().map(format_waiter)));
    }
    sections.join("\n\n")
}

fn format_ttl(lock: &Status) -> String {
    lock.time_left.map_or_else(|| "none".to_owned(), format_duration)
}

fn format_holder(holder: &Holder) -> [String; 7] {
    [
        holder.owner.clone(),
        holder.state.to_string(),
        holder.count.to_string(),
        format_optional(holder.host.as_ref()),
        format_optional(holder.process),
        format_optional(holder.held_for.map(format_duration)),
        format_optional(holder.function.as_ref()),
    ]
}

fn format_waiter(waiter: &Waiter) -> [String; 5] {
    [
        waiter.client.clone(),
        format_optional(waiter.host.as_ref()),
        format_optional(waiter.process),
        format_optional(waiter.waited_for.map(format_duration)),
        format_optional(waiter.function.as_ref()),
    ]
}

/// A free lock has the same fields as a held one.
fn lock_to_json(name: &str, lock: Option<&Status>) -> Value {
    json!({
        "name": name,
        "held": lock.is_some(),
        "kind": lock.map(|lock| lock.kind.to_string()),
        "ttl_ms": lock.and_then(|lock| lock.time_left).map(to_milliseconds),
        "holders": lock.iter().flat_map(|lock| &lock.holders).map(holder_to_json).collect::<Value>(),
        "waiters": lock.iter().flat_map(|lock| &lock.waiters).map(waiter_to_json).collect::<Value>(),
    })
}

fn holder_to_json(holder: &Holder) -> Value {
    json!({
        "owner": holder.owner,
        "state": holder.state.to_string(),
        "count": holder.count,
        "host": holder.host,
        "pid": holder.process,
        "function": holder.function,
        "held_ms": holder.held_for.map(to_milliseconds),
    })
}

fn waiter_to_json(waiter: &Waiter) -> Value {
    json!({
        "client": waiter.client,
        "host": waiter.host,
        "pid": waiter.process,
        "function": waiter.function,
        "waited_ms": waiter.waited_for.map(to_milliseconds),
    })
}
