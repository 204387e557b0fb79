//! Describes capabilities, for `check_deployment` and the log.

use super::{Capabilities, InfoScope, Keyspace, PubSub};
use crate::backend::report::{Finding, Topic};

const TOPIC: Topic = Topic::Capabilities;

impl Capabilities {
    /// Returns a finding about the keyspace, and one for each missing capability.
    pub(in crate::backend::redis) fn list_findings(self, has_replicas: bool) -> Vec<Finding> {
        let limitations =
            [self.check_info(), self.check_wait(has_replicas), self.check_pub_sub(), self.check_tracking()];
        std::iter::once(self.report_keyspace()).chain(limitations.into_iter().flatten()).collect()
    }

    fn report_keyspace(self) -> Finding {
        match self.keyspace {
            Keyspace::Single => TOPIC.report_ok("one server has all keys, so locks share script calls"),
            Keyspace::Cluster => TOPIC.report_ok("a cluster node, so the locks of one slot share script calls"),
            Keyspace::Sharded => TOPIC.report_warning(
                "a proxy shards the keys, so each lock has its own script call, and a lock whose key the \
                 proxy reroutes can get a second holder",
                "do not let the proxy eject or add servers while locks are held, or use a redis+cluster:// URL",
            ),
            Keyspace::Unverified => TOPIC.report_warning(
                "the address is not shown to lead to one server, so each lock has its own script call",
                "if it is one server, allow INFO in scripts and the keys `~redission_recovery:*`",
            ),
        }
    }

    fn check_info(self) -> Option<Finding> {
        let cause = match self.info_scope {
            InfoScope::Complete => return None,
            InfoScope::OneShard => "INFO describes only one of the servers behind the proxy",
            InfoScope::Refused => "INFO is refused",
        };
        Some(TOPIC.report_error(
            format!("{cause}, so a restart, a failover or eviction can give a lock two holders"),
            "connect without the proxy and allow INFO, or use `fenced`",
        ))
    }

    fn check_wait(self, has_replicas: bool) -> Option<Finding> {
        let report = if has_replicas { Topic::report_error } else { Topic::report_warning };
        (!self.has_wait).then(|| {
            report(
                TOPIC,
                "the server has no WAIT, so a failover to a replica can lose a lock that was just granted",
                "use `fenced`, or a server that has WAIT",
            )
        })
    }

    fn check_pub_sub(self) -> Option<Finding> {
        match self.pub_sub {
            PubSub::Classic => None,
            PubSub::Sharded => Some(TOPIC.report_ok("PUBLISH is refused, so waiters use sharded channels")),
            PubSub::Unavailable => Some(TOPIC.report_warning(
                "the server has no pub/sub, so waiters poll instead of being woken",
                "connect without the proxy, or enable PUBLISH and SUBSCRIBE",
            )),
        }
    }

    fn check_tracking(self) -> Option<Finding> {
        let command = if self.has_resp3 { "CLIENT TRACKING" } else { "HELLO 3" };
        (!self.has_tracking).then(|| {
            TOPIC.report_warning(
                format!("{command} is refused, so a deleted lock stops its body only at the next renewal"),
                format!("allow {command}, or use a shorter lease"),
            )
        })
    }
}
