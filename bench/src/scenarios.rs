//! The scenarios: workloads with their implementations.

use crate::deployment::DeploymentKind;
use crate::workload::Implementation::{self, *};
use crate::workload::{Body, KEY_COUNT, Kind, NamePattern, PERMIT_COUNT, Release, Runtime, Workload};

/// Scenarios that are measured in the same rounds and share a table.
#[derive(Clone)]
pub struct Section {
    pub id: &'static str,
    /// The default duration of one sample.
    pub seconds: f64,
    pub table: Table,
    pub scenarios: Vec<Scenario>,
}

#[derive(Clone)]
pub struct Scenario {
    pub id: String,
    pub title: String,
    pub deployment_kind: DeploymentKind,
    pub process_count: usize,
    pub workload: Workload,
    pub implementations: Vec<Implementation>,
}

/// How a section appears in the docs.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Table {
    CallerCounts,
    Ratios,
    Kinds,
    Blocking,
}

const LONG_NAME_LENGTH: usize = 200;
const HOT_KEY_CALLER_COUNT: usize = 64;
const MULTI_PROCESS_PROCESS_COUNT: usize = 4;
const MULTI_PROCESS_CALLER_COUNT: usize = 16;

pub fn list_sections() -> Vec<Section> {
    let make_section = |id, seconds, table, scenarios| Section { id, seconds, table, scenarios };
    vec![
        make_section(
            "callers",
            0.5,
            Table::CallerCounts,
            [1, 4, 16, 64, 256, 4096].map(make_uncontended).into(),
        ),
        make_section(
            "contention",
            0.8,
            Table::Ratios,
            [vec![make_hot_key(), make_multi_process()], list_fairness_scenarios()].concat(),
        ),
        make_section("delayed", 0.5, Table::Ratios, list_delayed_scenarios()),
        make_section("untuned", 0.4, Table::Ratios, list_untuned_scenarios()),
        make_section("topologies", 0.6, Table::Ratios, list_topology_scenarios()),
        make_section("kinds", 0.3, Table::Kinds, list_kind_scenarios()),
        make_section("blocking", 0.5, Table::Blocking, list_blocking_scenarios()),
    ]
}

/// A sample spans several rounds of the client queue, so that the minimum share shows fairness.
fn list_fairness_scenarios() -> Vec<Scenario> {
    let scenarios = [
        (Kind::Plain, "plain", "Plain".into(), 16, 1),
        (Kind::Fenced, "fenced", "`fenced`".into(), MULTI_PROCESS_PROCESS_COUNT, MULTI_PROCESS_CALLER_COUNT),
        (Kind::Permits, "permits", format!("`permits = {PERMIT_COUNT}`"), 8, MULTI_PROCESS_CALLER_COUNT),
    ];
    let make_scenario = |(kind, id, title, process_count, caller_count): (_, _, String, _, _)| {
        let workload = Workload::new(kind, caller_count, NamePattern::Shared, Body::Update);
        let mut scenario = Scenario::new(format!("fairness-{id}"), process_count, workload);
        scenario.title = format!("{title}: {}", scenario.title);
        match kind {
            Kind::Plain => scenario.with_implementations(&[Attribute, Rslock, RslockFastRetry, Redissun]),
            _ => scenario.with_implementations(&[Attribute, Redissun]),
        }
    };
    scenarios.map(make_scenario).into()
}

fn list_delayed_scenarios() -> Vec<Scenario> {
    let mut background = make_uncontended(1)
        .into_variant("background", "`release = \"background\"`")
        .with_implementations(&[Attribute, Rslock, Redissun, RedissonSync]);
    background.workload.release = Release::Background;
    [make_uncontended(1), background, make_uncontended(256), make_uncontended(4096), make_multi_process()]
        .map(|scenario| Scenario {
            deployment_kind: DeploymentKind::Delayed,
            ..scenario.into_variant("delayed", "1 ms latency")
        })
        .into()
}

fn list_untuned_scenarios() -> Vec<Scenario> {
    let mut long_names =
        make_uncontended(256).into_variant("long", &format!("{LONG_NAME_LENGTH}-byte names"));
    long_names.workload.name_length = LONG_NAME_LENGTH;
    let on_current_thread = [1, 23, 777].map(|caller_count| {
        let mut scenario =
            make_uncontended(caller_count).into_variant("one-thread", "current-thread runtime");
        scenario.workload.runtime = Runtime::CurrentThread;
        scenario
    });
    let scenarios =
        [2, 7, 23, 777].map(make_uncontended).into_iter().chain([long_names]).chain(on_current_thread);
    scenarios.map(|scenario| scenario.with_implementations(&[Attribute, Guard, Rslock, Redissun])).collect()
}

fn list_topology_scenarios() -> Vec<Scenario> {
    let make_scenario = |deployment_kind, id, title| Scenario {
        deployment_kind,
        ..make_uncontended(256).into_variant(id, title)
    };
    vec![
        make_scenario(DeploymentKind::Sentinel, "sentinel", "Sentinel").with_implementations(&[
            Attribute,
            Guard,
            Redissun,
            RedissonSync,
            RedissonAsync,
        ]),
        make_scenario(DeploymentKind::Cluster, "cluster", "Cluster").with_implementations(&[
            Attribute,
            Guard,
            Rslock,
            Redissun,
            RedissonSync,
            RedissonAsync,
        ]),
    ]
}

fn list_kind_scenarios() -> Vec<Scenario> {
    let kinds = [
        (Kind::Read, "read", "`read`".into()),
        (Kind::Write, "write", "`write`".into()),
        (Kind::Fair, "fair", "`fair`".into()),
        (Kind::Fenced, "fenced", "`fenced`".into()),
        (Kind::Permits, "permits", format!("`permits = {PERMIT_COUNT}`")),
        (Kind::Keys, "keys", format!("`keys`, {KEY_COUNT} of them")),
        (Kind::MinHold, "min-hold", "`min_hold = \"10ms\"`".into()),
    ];
    let mut scenarios = Vec::new();
    for (kind, id, title) in kinds {
        // With `min_hold`, a caller that reused its name would wait for its own previous hold.
        let uncontended_pattern =
            if kind == Kind::MinHold { NamePattern::PerCall } else { NamePattern::PerCaller };
        for (load, caller_count, name_pattern, body) in [
            ("1", 1, uncontended_pattern, Body::Empty),
            ("256", 256, uncontended_pattern, Body::Empty),
            ("contended", HOT_KEY_CALLER_COUNT, NamePattern::Shared, Body::Update),
        ] {
            let workload = Workload::new(kind, caller_count, name_pattern, body);
            let mut scenario = Scenario::new(format!("{id}-{load}"), 1, workload);
            scenario.title = format!("{title}: {}", scenario.title);
            scenarios.push(match kind {
                Kind::MinHold => scenario.with_implementations(&[Attribute]),
                _ => scenario.with_implementations(&[Attribute, Redissun, RedissonSync, RedissonAsync]),
            });
        }
    }
    scenarios
}

fn list_blocking_scenarios() -> Vec<Scenario> {
    let scenarios = [1, 8, 64].map(make_uncontended).into_iter().chain([make_hot_key()]);
    let convert = |scenario: Scenario| Scenario { id: format!("blocking-{}", scenario.id), ..scenario };
    scenarios
        .map(|scenario| convert(scenario).with_implementations(&[Blocking, Attribute, RedissonSync]))
        .collect()
}

fn make_uncontended(caller_count: usize) -> Scenario {
    let workload = Workload::new(Kind::Plain, caller_count, NamePattern::PerCaller, Body::Empty);
    Scenario::new(format!("own-{caller_count}"), 1, workload)
}

fn make_hot_key() -> Scenario {
    let workload = Workload::new(Kind::Plain, HOT_KEY_CALLER_COUNT, NamePattern::Shared, Body::Empty);
    Scenario::new("hot".into(), 1, workload)
}

fn make_multi_process() -> Scenario {
    let workload = Workload::new(Kind::Plain, MULTI_PROCESS_CALLER_COUNT, NamePattern::Shared, Body::Update);
    Scenario::new("multi-process".into(), MULTI_PROCESS_PROCESS_COUNT, workload)
}

impl Scenario {
    fn new(id: String, process_count: usize, workload: Workload) -> Self {
        let caller_description = match (process_count, workload.caller_count) {
            (1, 1) => "1 caller".into(),
            (1, caller_count) => format!("{caller_count} callers"),
            (_, 1) => format!("{process_count} processes"),
            (_, caller_count) => format!("{process_count} processes of {caller_count} callers"),
        };
        let load = match (workload.name_pattern, workload.body) {
            (NamePattern::PerCaller, _) => "",
            (NamePattern::PerCall, _) => ", a new name each call",
            (NamePattern::Shared, Body::Empty) => ", one name, empty body",
            (NamePattern::Shared, Body::Update) => ", one name, GET and SET",
        };
        // The retry delay matters only under contention, and PINGs provide no mutual exclusion.
        let extra = if workload.name_pattern == NamePattern::Shared { RslockFastRetry } else { Pings };
        Self {
            id,
            title: caller_description + load,
            deployment_kind: DeploymentKind::Standalone,
            process_count,
            workload,
            implementations: vec![Attribute, Guard, Rslock, extra, Redissun, RedissonSync, RedissonAsync],
        }
    }

    fn into_variant(self, id: &str, title: &str) -> Self {
        Self { id: format!("{id}-{}", self.id), title: format!("{}, {title}", self.title), ..self }
    }

    fn with_implementations(self, implementations: &[Implementation]) -> Self {
        Self { implementations: implementations.into(), ..self }
    }
}
