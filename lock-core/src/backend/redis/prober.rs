//! Asks whether a server is still the primary: for its confirmation, and to find its successor early.
//!
//! It runs beside the monitor, whose connection can hang for a command timeout on a dead host.

use std::sync::Arc;
use std::time::Duration;

use tokio::task::JoinSet;

use super::config::Topology;
use super::monitor::{POLL_INTERVAL, wait_for_wakeup};
use super::server::Server;
use super::server_state::ServerState;
use crate::time::Timestamp;

/// Well within the start delay of a successor.
pub(super) const PROBE_INTERVAL: Duration = Duration::from_millis(200);
/// How often a client with holds checks where the name in a `redis://` URL leads.
const RESOLVE_INTERVAL: Duration = Duration::from_secs(10);
/// For this long a new client checks at every [`POLL_INTERVAL`]. It may have connected between a promotion
/// and the move of the name, and then cannot know that a replica is missing.
const FREQUENT_RESOLVE_PERIOD: Duration = Duration::from_mins(1);
const MAX_CONCURRENT_PROBES: usize = 10;

pub(super) async fn run_prober(server: &Arc<Server>) -> ! {
    let is_standalone = server.context.config.topology == Topology::Standalone;
    let mut probes = JoinSet::new();
    let mut last_probe_at = Timestamp::now();
    loop {
        let is_active = server.update_state(|state| state.may_have_holds(Timestamp::now()));
        let timeout = if is_active { PROBE_INTERVAL } else { Duration::MAX };
        let was_woken = wait_for_wakeup(&server.prober_wakeup, timeout).await;
        while probes.try_join_next().is_some() {}

        let now = Timestamp::now();
        // Each standalone probe is a handshake. If all clients sent them to a server that is merely
        // overloaded, it would never catch up, so only clients that hold a lock do.
        let seeks_successor = server.update_state(|state| state.is_poll_overdue(now))
            && (!is_standalone || server.context.has_holds());
        let interval = if seeks_successor {
            PROBE_INTERVAL
        } else {
            server.update_state(|state| get_probe_interval(state, now, is_standalone))
        };
        let is_urgent = was_woken && interval == PROBE_INTERVAL && probes.is_empty();
        if (now - last_probe_at < interval && !is_urgent) || probes.len() == MAX_CONCURRENT_PROBES {
            continue;
        }
        last_probe_at = now;
        if is_standalone {
            // The handshake confirms the primary or replaces it. After a failure the confirmation expires.
            let server = server.clone();
            probes.spawn(async move { drop(server.connect().await) });
        } else {
            server.context.request_topology_refresh();
        }
    }
}

fn get_probe_interval(state: &mut ServerState, now: Timestamp, is_standalone: bool) -> Duration {
    let Some(primary) = state.get_current_primary() else { return Duration::MAX };
    if primary.needs_confirmation() {
        PROBE_INTERVAL
    } else if !is_standalone {
        Duration::MAX
    } else if primary.is_replicated() && now - primary.get_first_seen_time() < FREQUENT_RESOLVE_PERIOD {
        POLL_INTERVAL
    } else {
        RESOLVE_INTERVAL
    }
}
