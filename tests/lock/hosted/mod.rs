//! Hosted services and proxies, one difference from Redis at a time. The contract suite combines them.
//!
//! The modules that emulate a service start with `behind_`, for test filters.

mod behind_limits;
mod behind_moved_name;
mod behind_shards;
mod probing;

use lock_core::{Capabilities, InfoScope, Keyspace, PubSub, Severity, Topic};
use lock_testkit::{Behaviour, InfoSource, Routing, Service};

use crate::harness::*;

fn start_service(behaviour: Behaviour) -> Service {
    Setup::new().start_service(behaviour)
}

/// Returns those of any one primary.
async fn get_capabilities(client: &Client) -> Capabilities {
    client.get_capabilities().await.unwrap().into_values().next().unwrap()
}

/// Asserts that `check_deployment` reports a capability with `expected_text`, and that a lock works.
async fn assert_capability_finding(client: &Client, severity: Severity, expected_text: &str) {
    let report = client.check_deployment("name-").await.unwrap();
    let has_finding = |topic, severity, text| {
        let mut findings = report.findings.iter().filter(|finding| finding.message.contains(text));
        findings.any(|finding| (finding.topic, finding.severity) == (topic, severity))
    };
    assert!(has_finding(Topic::Capabilities, severity, expected_text), "{report:#?}");
    assert!(has_finding(Topic::Locking, Severity::Ok, "acquired"), "{report:#?}");
}

/// Asserts that `connect` fails, and that a client which skips it runs no body.
async fn assert_refused(deployment: &dyn Deployment, expected_text: &str) {
    let client = make_builder(&deployment.get_url()).connect_lazy().unwrap();
    let errors = [
        Client::connect(&deployment.get_url()).await.unwrap_err(),
        client.health().await.unwrap_err(),
        client.lock("name").wait(LONG_WAIT_TIMEOUT).run(must_not_run()).await.unwrap_err(),
    ];
    for error in errors {
        assert_matches!(error, LockError::Invalid { .. });
        assert_error_contains(&error, expected_text);
    }
}
