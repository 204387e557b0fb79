//! `check`.

use lock_core::{DeploymentReport, Finding, Severity};
use serde_json::{Value, json};

use super::report::{Report, format_optional, format_table};

pub fn report_findings(report: &DeploymentReport, is_strict: bool) -> Report {
    let rows = report.findings.iter().flat_map(|finding| {
        let Finding { severity, topic, server, message, remedy, .. } = finding;
        let finding_row =
            [severity.to_string(), topic.to_string(), format_optional(server.as_ref()), message.clone()];
        let remedy_row =
            remedy.as_ref().map(|remedy| ["", "", "", &format!("remedy: {remedy}")].map(String::from));
        std::iter::once(finding_row).chain(remedy_row)
    });
    let severity = report.get_severity();
    Report {
        text: format_table(["SEVERITY", "TOPIC", "SERVER", "FINDING"], rows),
        json: json!({
            "severity": severity.to_string(),
            "findings": report.findings.iter().map(finding_to_json).collect::<Value>(),
        }),
        is_success: severity < if is_strict { Severity::Warning } else { Severity::Error },
    }
}

fn finding_to_json(finding: &Finding) -> Value {
    json!({
        "severity": finding.severity.to_string(),
        "topic": finding.topic.to_string(),
        "server": finding.server,
        "message": finding.message,
        "remedy": finding.remedy,
    })
}
