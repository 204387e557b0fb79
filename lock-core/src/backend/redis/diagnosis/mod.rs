//! Collects the findings about a deployment, on connections of its own.

mod rights;
mod rules;

use std::collections::HashMap;
use std::time::{Duration, Instant};

use futures_util::future::join_all;
use redis::from_redis_value;

use super::RedisBackend;
use super::server::{Connection, Server};
use super::server_info::ServerInfo;
use super::tracking::query_capabilities;
use crate::backend::report::{Finding, Topic};
use crate::protocol::{CommandError, FailureKind, Key};

const PING_COUNT: usize = 5;

/// `probe_key` is a key that nothing else uses.
pub(super) async fn check_deployment(
    backend: &RedisBackend,
    probe_key: &Key,
) -> Result<Vec<Finding>, CommandError> {
    let primaries = backend.discover_primaries().await?;
    let checks = primaries.iter().map(async |node| {
        let outcome = check_primary(&node.server, probe_key).await;
        let findings = outcome.unwrap_or_else(|error| vec![report_failure(&error)]);
        let server = Some(node.server.info.addr().to_string());
        findings.into_iter().map(move |finding| Finding { server: server.clone(), ..finding })
    });
    let mut findings = vec![rules::check_topology(&backend.context.config, primaries.len())];
    findings.extend(join_all(checks).await.into_iter().flatten());
    Ok(findings)
}

pub(super) fn report_failure(error: &CommandError) -> Finding {
    let (topic, remedy) = match error.kind {
        FailureKind::Denied => (Topic::Rights, "correct the URL's credentials, or the user's ACL"),
        _ => (Topic::Topology, "check the URL, the network, and that the server is a running primary"),
    };
    topic.report_error(error.cause.to_string(), remedy)
}

async fn check_primary(server: &Server, probe_key: &Key) -> Result<Vec<Finding>, CommandError> {
    let mut connection = server.connect().await?;
    let mut findings = vec![rules::check_latency(measure_round_trip(server, &mut connection).await?)];

    let capabilities = query_capabilities(server).await?;
    findings.extend(server.update_state(|state| state.list_findings()));

    // Without `INFO`, a finding about the capabilities says what is unknown.
    if capabilities.has_info()
        && let Ok(text) =
            from_redis_value::<String>(server.send_command(&mut connection, &redis::cmd("INFO")).await?)
    {
        let info = ServerInfo::from(text.as_str());
        let fsync_policy = query_fsync_policy(server, &mut connection).await?;
        let is_replica_missing = server.update_state(|state| {
            state.get_current_primary().is_some_and(|primary| primary.needs_confirmation())
        });
        let context = &server.context;
        findings.extend([
            rules::check_product(&info),
            rules::check_eviction(&context.settings, &info),
            rules::check_persistence(&info, fsync_policy.as_deref()),
        ]);
        if capabilities.has_wait {
            findings.push(rules::check_replicas(
                &context.config,
                &context.settings,
                &info,
                is_replica_missing,
            ));
        }
    }
    // Last, because it can leave the connection subscribed.
    findings.extend(rights::check_rights(server, connection, probe_key).await?);
    Ok(findings)
}

/// Returns the median.
async fn measure_round_trip(server: &Server, connection: &mut Connection) -> Result<Duration, CommandError> {
    let mut round_trips = [Duration::ZERO; PING_COUNT];
    for round_trip in &mut round_trips {
        let sent_at = Instant::now();
        server.send_command(connection, &redis::cmd("PING")).await?;
        *round_trip = sent_at.elapsed();
    }
    round_trips.sort_unstable();
    Ok(round_trips[PING_COUNT / 2])
}

/// Returns `None` if the server refuses `CONFIG`, as managed services do.
async fn query_fsync_policy(
    server: &Server,
    connection: &mut Connection,
) -> Result<Option<String>, CommandError> {
    let reply = server.send_command(connection, redis::cmd("CONFIG").arg("GET").arg("appendfsync")).await?;
    Ok(from_redis_value::<HashMap<String, String>>(reply).ok().and_then(|values| values.into_values().next()))
}
