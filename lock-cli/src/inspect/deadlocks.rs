//! `deadlocks`.

use lock_core::{Deadlock, DeadlockWait};
use serde_json::{Value, json};

use super::report::{Report, format_duration, format_optional, format_table, to_milliseconds};

pub fn report_deadlocks(deadlocks: &[Deadlock]) -> Report {
    let rows = (1..).zip(deadlocks).flat_map(|(cycle_number, deadlock): (u32, _)| {
        deadlock.waits.iter().map(move |wait| {
            [
                cycle_number.to_string(),
                wait.host.clone(),
                wait.process.to_string(),
                format_optional(wait.function.as_ref()),
                format_duration(wait.waited_for),
                wait.name.clone(),
                wait.holder.clone(),
            ]
        })
    });
    let header = ["CYCLE", "HOST", "PID", "FUNCTION", "WAITED", "LOCK", "OWNER"];
    let text =
        if deadlocks.is_empty() { "no deadlock was found".to_owned() } else { format_table(header, rows) };
    let to_json =
        |deadlock: &Deadlock| json!({ "waits": deadlock.waits.iter().map(wait_to_json).collect::<Value>() });
    Report { text, json: deadlocks.iter().map(to_json).collect(), is_success: deadlocks.is_empty() }
}

fn wait_to_json(wait: &DeadlockWait) -> Value {
    json!({
        "host": wait.host,
        "pid": wait.process,
        "function": wait.function,
        "waited_ms": to_milliseconds(wait.waited_for),
        "name": wait.name,
        "owner": wait.holder,
    })
}
