//! `check_deployment`.

use lock_core::{ClientBuilder, DeploymentReport, ReplicaAck, Severity, Topic};

use super::access::{CHANNELS, CLUSTER_COMMANDS, COMMANDS, KEYS};
use crate::harness::*;

async fn check_deployment(builder: ClientBuilder) -> DeploymentReport {
    let report = builder.connect_lazy().unwrap().check_deployment("name-").await.unwrap();
    for finding in &report.findings {
        assert_eq!(finding.remedy.is_none(), finding.severity == Severity::Ok, "{finding:?}");
    }
    report
}

/// Asserts that a finding has `expected_text` in its message or its remedy.
#[track_caller]
fn assert_finding(report: &DeploymentReport, topic: Topic, severity: Severity, expected_text: &str) {
    let mut findings =
        report.findings.iter().filter(|finding| (finding.topic, finding.severity) == (topic, severity));
    assert!(
        findings.any(|finding| finding
            .remedy
            .iter()
            .chain([&finding.message])
            .any(|text| text.contains(expected_text))),
        "no {severity} about {topic} has {expected_text:?}: {report:#?}"
    );
}

#[tokio::test]
async fn every_primary_of_every_topology_is_checked() {
    for topology in [Topology::Standalone, Topology::Tls, Topology::Sentinel, Topology::Cluster] {
        let deployment = topology.get_shared();
        let report = check_deployment(make_builder(&deployment.get_url())).await;
        assert!(report.get_severity() < Severity::Error, "{report:#?}");
        assert_finding(&report, Topic::Locking, Severity::Ok, "acquired");
        for topic in [Topic::Replicas, Topic::Eviction, Topic::Persistence, Topic::Rights, Topic::Latency] {
            let findings = report.findings.iter().filter(|finding| finding.topic == topic);
            let server_count = findings.filter_map(|finding| finding.server.as_ref()).count();
            assert_eq!(server_count, deployment.get_primaries().len(), "{topic}: {report:#?}");
        }
        assert_eq!(deployment.list_keys("name-redission_check:*"), [""; 0]);
    }
    let report = check_deployment(Client::builder("memory://")).await;
    assert_finding(&report, Topic::Topology, Severity::Warning, "memory://");
}

#[tokio::test]
async fn eviction_and_persistence_follow_the_servers_settings() {
    let server = Server::start();
    let make_builder = || Client::builder(&server.get_url()).command_timeout(SHORT_LEASE);
    for (setting, value, topic, severity, expected_text) in [
        ("appendonly", "no", Topic::Persistence, Severity::Warning, "appendonly yes"),
        ("appendonly", "yes", Topic::Persistence, Severity::Warning, "`appendfsync` is"),
        ("appendfsync", "always", Topic::Persistence, Severity::Ok, "survive"),
        ("maxmemory-policy", "volatile-ttl", Topic::Eviction, Severity::Ok, "evicts no keys"),
        ("maxmemory", "64mb", Topic::Eviction, Severity::Warning, "volatile-ttl"),
    ] {
        server.run_command(&["CONFIG", "SET", setting, value]);
        assert_finding(&check_deployment(make_builder()).await, topic, severity, expected_text);
    }
    let report = check_deployment(make_builder().allow_eviction(true)).await;
    assert_finding(&report, Topic::Eviction, Severity::Error, "allow_eviction");

    server.run_command(&["CONFIG", "SET", "maxmemory", "1"]);
    let report = check_deployment(make_builder()).await;
    assert_finding(&report, Topic::Eviction, Severity::Error, "noeviction");
    assert_finding(&report, Topic::Locking, Severity::Error, "name-redission_check:");
}

#[tokio::test]
async fn replicas_are_compared_with_replica_ack() {
    let (primary, replica) = start_primary_with_replica();
    for (replica_ack, severity, expected_text) in [
        (ReplicaAck::Off, Severity::Error, "two holders"),
        (ReplicaAck::AtLeast(1), Severity::Warning, "partition"),
        (ReplicaAck::AtLeast(2), Severity::Error, "no lock is granted"),
    ] {
        let report = check_deployment(Client::builder(&primary.get_url()).replica_ack(replica_ack)).await;
        assert_finding(&report, Topic::Replicas, severity, expected_text);
    }
    let report = check_deployment(Client::builder(&replica.get_url())).await;
    assert_finding(&report, Topic::Topology, Severity::Error, "replica");
}

#[tokio::test]
async fn an_unreachable_shard_is_a_finding_beside_those_of_the_others() {
    let cluster = setup_without_failover().start_cluster();
    let stopped_primary = cluster.get_primary_for("name");
    stopped_primary.kill();
    let report = check_deployment(Client::builder(&cluster.get_url())).await;
    assert_finding(&report, Topic::Topology, Severity::Error, &stopped_primary.get_address());
    assert_finding(&report, Topic::Replicas, Severity::Warning, "add a replica");
}

#[tokio::test]
async fn each_missing_right_of_the_minimal_acl_is_named() {
    let cluster = setup_without_failover().start_cluster();
    let rules = [COMMANDS, CLUSTER_COMMANDS, SHARDED_COMMANDS, KEYS, CHANNELS, "+scan"];
    let report = check_deployment(Client::builder(&create_acl_user(&cluster, &rules))).await;
    assert_finding(&report, Topic::Rights, Severity::Ok, "every right");

    let server = Server::start();
    let url = create_acl_user(&server, &[]);
    let report = check_deployment(Client::builder(&url)).await;
    let remedies = report.findings.iter().filter_map(|finding| finding.remedy.as_deref());
    let named_rules: Vec<_> = remedies.flat_map(|remedy| remedy.split([' ', '`'])).collect();
    for rule in COMMANDS.split_whitespace().chain(["+scan"]) {
        assert!(named_rules.contains(&rule), "{rule} is missing from {report:#?}");
    }

    create_acl_user(&server, &["+@all ~name-*"]);
    let report = check_deployment(Client::builder(&url)).await;
    assert_finding(&report, Topic::Rights, Severity::Error, "redisson_lock_token:{name-");
    assert_finding(&report, Topic::Rights, Severity::Warning, "~redission_recovery:*");
    assert_finding(&report, Topic::Rights, Severity::Warning, "&redisson_*");
    assert_eq!(server.list_keys("*"), [""; 0]);

    let report =
        check_deployment(Client::builder(&add_credentials(&server.get_url(), "locker:hunter2"))).await;
    assert_finding(&report, Topic::Rights, Severity::Error, "password");
    assert!(!format!("{report:?}").contains("hunter2"));
}
