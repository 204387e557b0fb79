//! Reads the text that `INFO` returns.

use std::str::FromStr;
use std::time::Duration;

/// One or more sections of `INFO`. A field of a section that was not requested reads as absent.
#[derive(Default)]
pub(super) struct ServerInfo(String);

/// The `replication` section of a primary.
#[derive(Clone, Debug, Default)]
pub(super) struct ReplicationInfo {
    pub(super) replication_id: String,
    pub(super) offset: u64,
    pub(super) promotion: Option<Promotion>,
    /// A backlog outlasts the last replica, by an hour in the default configuration.
    pub(super) has_backlog: bool,
    /// Includes replicas that are still synchronizing.
    pub(super) connected_count: usize,
    /// The acknowledged offset of each responsive online replica, highest first.
    pub(super) replica_offsets: Vec<u64>,
}

/// The replication stream that a primary took over from, as a replica or through a snapshot.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(super) struct Promotion {
    pub(super) replication_id: String,
    /// The last byte of that stream that it received.
    pub(super) offset: u64,
}

/// A replica acknowledges once a second, so a healthy one reports a `lag` of 0 or 1.
const MAX_LAG_SECONDS: u64 = 2;
/// Above this percentage of `maxmemory`, a server counts as about to evict.
const MAX_MEMORY_PERCENT: u128 = 95;

impl ServerInfo {
    pub(super) fn append(&mut self, sections: &str) {
        self.0.push_str(sections);
        self.0.push('\n');
    }

    pub(super) fn get_text(&self, field: &str) -> Option<&str> {
        self.0.lines().find_map(|line| line.strip_prefix(field)?.strip_prefix(':'))
    }

    /// Iterates over the name and the value of each field.
    pub(super) fn iter_fields(&self) -> impl Iterator<Item = (&str, &str)> {
        self.0.lines().filter_map(|line| line.split_once(':'))
    }

    pub(super) fn get_number<T: FromStr>(&self, field: &str) -> Option<T> {
        self.get_text(field)?.parse().ok()
    }

    /// Returns `standalone`, `sentinel` or `cluster`.
    pub(super) fn get_mode(&self) -> Option<&str> {
        self.get_text("redis_mode").or_else(|| self.get_text("server_mode"))
    }

    pub(super) fn is_replica(&self) -> bool {
        self.get_text("role").is_some_and(|role| role != "master")
    }

    /// Returns `None` unless the server has both a memory limit and a policy that evicts.
    pub(super) fn get_eviction_policy(&self) -> Option<&str> {
        let has_limit = self.get_text("maxmemory") != Some("0");
        self.get_text("maxmemory_policy").filter(|policy| has_limit && *policy != "noeviction")
    }

    pub(super) fn is_near_memory_limit(&self) -> bool {
        let get_bytes = |field| u128::from(self.get_number::<u64>(field).unwrap_or(0));
        let used_bytes = get_bytes("used_memory").saturating_sub(get_bytes("mem_not_counted_for_evict"));
        let max_bytes = get_bytes("maxmemory");
        max_bytes > 0 && used_bytes * 100 > max_bytes * MAX_MEMORY_PERCENT
    }

    /// Returns a lower bound, since `uptime_in_seconds` is a difference of two truncated times.
    pub(super) fn get_min_uptime(&self) -> Option<Duration> {
        let seconds: u64 = self.get_number("uptime_in_seconds")?;
        let micros = self.get_number::<u64>("server_time_usec").unwrap_or(0) % 1_000_000;
        let uptime = Duration::from_secs(seconds).saturating_add(Duration::from_micros(micros));
        Some(uptime.saturating_sub(Duration::from_secs(1)))
    }

    pub(super) fn get_replication(&self) -> Option<ReplicationInfo> {
        let connected_count = self.get_number("connected_slaves")?;
        let mut replica_offsets: Vec<_> = self.0.lines().filter_map(parse_replica_offset).collect();
        replica_offsets.sort_unstable_by(|left, right| right.cmp(left));
        Some(ReplicationInfo {
            replication_id: self.get_text("master_replid").unwrap_or_default().to_owned(),
            offset: self.get_number("master_repl_offset").unwrap_or(0),
            promotion: self.get_promotion(),
            has_backlog: self.get_text("repl_backlog_active") == Some("1"),
            connected_count,
            replica_offsets,
        })
    }

    fn get_promotion(&self) -> Option<Promotion> {
        // `second_repl_offset` is the first byte of the new stream, or -1.
        let offset = self.get_number::<u64>("second_repl_offset")?.checked_sub(1)?;
        Some(Promotion { replication_id: self.get_text("master_replid2")?.to_owned(), offset })
    }
}

impl From<&str> for ServerInfo {
    fn from(text: &str) -> Self {
        Self(text.to_owned())
    }
}

/// Parses `slave0:ip=10.0.0.2,port=6379,state=online,offset=42,lag=0`.
fn parse_replica_offset(line: &str) -> Option<u64> {
    let (_, properties) = line.strip_prefix("slave")?.split_once(':')?;
    let get_property = |prefix: &str| properties.split(',').find_map(|pair| pair.strip_prefix(prefix));
    let lag_seconds = get_property("lag=").and_then(|lag| lag.parse().ok()).unwrap_or(0);
    if get_property("state=")? != "online" || lag_seconds > MAX_LAG_SECONDS {
        return None;
    }
    Some(get_property("offset=").and_then(|offset| offset.parse().ok()).unwrap_or(0))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn replication_lists_responsive_online_replicas_by_offset() {
        let info = ServerInfo::from(
            "role:master\r\nconnected_slaves:4\r\n\
             slave0:ip=::1,port=1,state=online,offset=7,lag=1\r\n\
             slave1:ip=::1,port=2,state=online,offset=9,lag=0\r\n\
             slave2:ip=::1,port=3,state=wait_bgsave,offset=0,lag=0\r\n\
             slave3:ip=::1,port=4,state=online,offset=3,lag=40\r\n\
             master_replid:new\r\nmaster_replid2:old\r\nmaster_repl_offset:9\r\nsecond_repl_offset:5\r\n",
        );
        let replication = info.get_replication().unwrap();
        assert_eq!((replication.connected_count, replication.replica_offsets), (4, vec![9, 7]));
        assert_eq!(replication.promotion, Some(Promotion { replication_id: "old".into(), offset: 4 }));
    }

    #[test]
    fn uptime_is_a_lower_bound() {
        let get_uptime = |text: &str| ServerInfo::from(text).get_min_uptime().unwrap().as_millis();
        assert_eq!(get_uptime("uptime_in_seconds:0\nserver_time_usec:5900000"), 0);
        assert_eq!(get_uptime("uptime_in_seconds:1\nserver_time_usec:6001000"), 1);
        assert_eq!(get_uptime("uptime_in_seconds:3\nserver_time_usec:8250000"), 2250);
    }
}
