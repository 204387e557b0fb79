//! The result of checking a deployment.

use std::fmt;

/// What [`Client::check_deployment`](crate::Client::check_deployment) found.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct DeploymentReport {
    /// In order of topic, and then of server.
    pub findings: Vec<Finding>,
}

impl DeploymentReport {
    /// Returns the highest severity of any finding.
    #[must_use]
    pub fn get_severity(&self) -> Severity {
        self.findings.iter().map(|finding| finding.severity).max().unwrap_or(Severity::Ok)
    }
}

/// One fact about a deployment.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Finding {
    /// What was checked.
    pub topic: Topic,
    /// How it affects locks.
    pub severity: Severity,
    /// The primary's address, or `None` if the finding concerns the whole deployment.
    pub server: Option<String>,
    /// What was found, and its consequence.
    pub message: String,
    /// What to change. `None` exactly if the severity is [`Ok`](Severity::Ok).
    pub remedy: Option<String>,
}

/// The subject of a [`Finding`].
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
#[non_exhaustive]
pub enum Topic {
    /// The kind of deployment, and whether each primary accepts connections.
    Topology,
    /// What the server or its proxy can do: see [`Capabilities`](crate::Capabilities).
    Capabilities,
    /// The replicas, and whether grants wait for them.
    Replicas,
    /// Whether the server can evict a held lock.
    Eviction,
    /// Whether locks survive a restart.
    Persistence,
    /// What the user's ACL denies.
    Rights,
    /// The round-trip time.
    Latency,
    /// Whether a lock can be acquired and released at present.
    Locking,
}

/// How a [`Finding`] affects locks.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Severity {
    /// Nothing needs to change.
    Ok,
    /// Locks work, with less availability, protection or speed than they could have.
    Warning,
    /// Locks do not work, or one fault can give a lock two holders.
    Error,
}

impl Topic {
    pub(crate) fn report_ok(self, message: impl Into<String>) -> Finding {
        Finding { topic: self, severity: Severity::Ok, server: None, message: message.into(), remedy: None }
    }

    pub(crate) fn report_warning(self, message: impl Into<String>, remedy: impl Into<String>) -> Finding {
        Finding { severity: Severity::Warning, remedy: Some(remedy.into()), ..self.report_ok(message) }
    }

    pub(crate) fn report_error(self, message: impl Into<String>, remedy: impl Into<String>) -> Finding {
        Finding { severity: Severity::Error, ..self.report_warning(message, remedy) }
    }
}

impl fmt::Display for Topic {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(match self {
            Self::Topology => "topology",
            Self::Capabilities => "capabilities",
            Self::Replicas => "replicas",
            Self::Eviction => "eviction",
            Self::Persistence => "persistence",
            Self::Rights => "rights",
            Self::Latency => "latency",
            Self::Locking => "locking",
        })
    }
}

impl fmt::Display for Severity {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(match self {
            Self::Ok => "ok",
            Self::Warning => "warning",
            Self::Error => "error",
        })
    }
}
