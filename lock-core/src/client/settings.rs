//! A client's plain-value settings, and the URL query parameters that set them.

use std::collections::HashSet;
use std::time::Duration;

use percent_encoding::percent_decode_str;

use crate::backend::redis::{BackendConfig, Settings};
use crate::call::CallDefaults;
use crate::error::LockError;

/// Parses a value into its setting, or returns the form that was expected.
type Setter = fn(&mut ClientSettings, &str) -> Result<(), &'static str>;

const PARAMETERS: &[(&str, Setter)] = &[
    ("namespace", |settings, text| assign(&mut settings.namespace, Ok(text.to_owned()))),
    ("default_wait", |settings, text| assign(&mut settings.defaults.wait, parse_wait(text))),
    ("default_lease", |settings, text| assign(&mut settings.defaults.lease, parse_duration(text))),
    ("command_timeout", |settings, text| assign(&mut settings.backend.command_timeout, parse_duration(text))),
    ("replica_ack", |settings, text| {
        assign(&mut settings.backend.replica_ack, text.parse().map_err(|_| "auto, off or a number"))
    }),
    ("replica_timeout", |settings, text| assign(&mut settings.backend.replica_timeout, parse_duration(text))),
    ("max_recovery_period", |settings, text| {
        assign(&mut settings.backend.max_recovery_period, parse_duration(text))
    }),
    ("allow_eviction", |settings, text| assign(&mut settings.backend.allow_eviction, parse_flag(text))),
    ("deadlock_detection", |settings, text| {
        assign(&mut settings.backend.detects_deadlocks, parse_flag(text))
    }),
    ("tls_server_name", |settings, text| assign(&mut settings.tls_server_name, Ok(Some(text.to_owned())))),
    ("sentinel_user", |settings, text| {
        assign(&mut settings.backend.sentinel_user, Ok(Some(text.to_owned())))
    }),
    ("sentinel_password", |settings, text| {
        assign(&mut settings.backend.sentinel_password, Ok(Some(text.to_owned())))
    }),
];

/// The `redis` crate reads these.
const REDIS_CRATE_PARAMETERS: [&str; 4] = ["protocol", "db", "user", "pass"];
/// It ignores these in a URL with a host.
const UNIX_PARAMETERS: [&str; 3] = ["db", "user", "pass"];

#[derive(Clone, Default)]
pub(super) struct ClientSettings {
    pub(super) namespace: String,
    pub(super) defaults: CallDefaults,
    pub(super) tls_server_name: Option<String>,
    pub(super) backend: Settings,
}

impl ClientSettings {
    pub(super) fn check(&self) -> Result<(), LockError> {
        self.defaults.check()?;
        self.backend.check()
    }

    /// Applies the query parameters of `url`, and returns the servers that it names.
    pub(super) fn apply_url(&mut self, url: &str) -> Result<BackendConfig, LockError> {
        let url = url.trim();
        let (address, fragment) = url.split_at(url.find('#').unwrap_or(url.len()));
        let (address, query) = address.split_once('?').unwrap_or((address, ""));
        if url.contains('?') && !matches!(fragment, "" | "#insecure") {
            return Err(LockError::invalid("the URL has a `#` in or before its parameters; write it as %23"));
        }

        let parameters: Vec<_> = query.split('&').filter(|pair| !pair.is_empty()).map(split_pair).collect();
        let forwarded: Vec<_> = parameters
            .iter()
            .filter(|(name, _)| REDIS_CRATE_PARAMETERS.contains(&name.as_str()))
            .map(|(name, value)| format!("{name}={}", value.unwrap_or_default()))
            .collect();
        let separator = if forwarded.is_empty() { "" } else { "?" };
        let config = BackendConfig::parse(&format!("{address}{separator}{}{fragment}", forwarded.join("&")))?;

        let mut seen_names = HashSet::new();
        for (name, value) in &parameters {
            let setter = PARAMETERS.iter().find(|(known_name, _)| known_name == name);
            if setter.is_none() && !REDIS_CRATE_PARAMETERS.contains(&name.as_str()) {
                return Err(make_unknown_parameter_error(name, query));
            }
            if !seen_names.insert(name) {
                return Err(make_parameter_error(name, "is repeated; give it once"));
            }
            if let Some((_, setter)) = setter {
                decode_value(*value).and_then(|text| setter(self, &text)).map_err(|expected| {
                    make_parameter_error(name, &format!("has an invalid value; expected {expected}"))
                })?;
            }
        }
        // An ignored `db` would put the locks in another database than other programs use.
        let unix_parameter = parameters.iter().find(|(name, _)| UNIX_PARAMETERS.contains(&name.as_str()));
        match unix_parameter.filter(|_| config.has_host()) {
            Some((name, _)) => Err(make_parameter_error(
                name,
                "is only for unix://; write redis://user:password@host:6379/database",
            )),
            None => Ok(config),
        }
    }
}

/// Returns a parameter's name in its documented spelling, and its encoded value.
fn split_pair(pair: &str) -> (String, Option<&str>) {
    let (name, value) = pair.split_once('=').map_or((pair, None), |(name, value)| (name, Some(value)));
    (name.trim().to_ascii_lowercase().replace('-', "_"), value)
}

fn make_parameter_error(name: &str, problem: &str) -> LockError {
    LockError::invalid(format!("the URL parameter `{name}` {problem}"))
}

/// Form decoders replace invalid UTF-8, which would make two namespaces equal.
fn decode_value(value: Option<&str>) -> Result<String, &'static str> {
    let value = value.ok_or("`=` and a value")?.replace('+', " ");
    percent_decode_str(&value).decode_utf8().map(String::from).map_err(|_| "percent-encoded UTF-8")
}

fn make_unknown_parameter_error(name: &str, query: &str) -> LockError {
    // After an unencoded `?` or `&` in a password, `name` is the rest of that password.
    let query = query.to_ascii_lowercase();
    let may_be_secret = query.contains('@')
        || query.contains("pass=")
        || query.contains("_password=")
        || query.contains("-password=");
    let subject =
        if may_be_secret { "a URL parameter".to_owned() } else { format!("the URL parameter {name:?}") };
    let known_names: Vec<_> =
        PARAMETERS.iter().map(|(name, _)| *name).chain(REDIS_CRATE_PARAMETERS).collect();
    LockError::invalid(format!("{subject} is unknown; the parameters are {}", known_names.join(", ")))
}

fn assign<T>(setting: &mut T, parsed: Result<T, &'static str>) -> Result<(), &'static str> {
    parsed.map(|value| *setting = value)
}

fn parse_duration(text: &str) -> Result<Duration, &'static str> {
    let from_seconds = text.parse().ok().and_then(|seconds| Duration::try_from_secs_f64(seconds).ok());
    from_seconds
        .or_else(|| humantime::parse_duration(text).ok())
        .ok_or("seconds, such as 5 or 0.5, or a duration with units, such as 500ms or 2m")
}

fn parse_wait(text: &str) -> Result<Duration, &'static str> {
    if text.eq_ignore_ascii_case("forever") { Ok(Duration::MAX) } else { parse_duration(text) }
}

fn parse_flag(text: &str) -> Result<bool, &'static str> {
    match text.to_ascii_lowercase().as_str() {
        "true" | "1" => Ok(true),
        "false" | "0" => Ok(false),
        _ => Err("true or false"),
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::ReplicaAck;

    #[test]
    fn each_parameter_sets_its_own_setting() {
        let mut settings = ClientSettings::default();
        let url = "redis://host?namespace=a%26b+c@:&default_wait=forever&default_lease=1m+30s&command_timeout=0.5\
                   &replica_ack=2&replica_timeout=300ms&max_recovery_period=7&allow_eviction=true\
                   &deadlock_detection=false&tls_server_name=name&sentinel_user=user&sentinel_password=secret&";
        assert!(settings.apply_url(url).is_ok());
        let ClientSettings { namespace, defaults, tls_server_name, backend } = settings;
        assert_eq!((namespace.as_str(), tls_server_name.as_deref()), ("a&b c@:", Some("name")));
        assert_eq!((defaults.wait, defaults.lease), (Duration::MAX, Duration::from_secs(90)));
        assert_eq!(
            [backend.command_timeout, backend.replica_timeout, backend.max_recovery_period],
            [500, 300, 7000].map(Duration::from_millis)
        );
        assert_eq!(backend.replica_ack, ReplicaAck::AtLeast(2));
        assert!(backend.allow_eviction && !backend.detects_deadlocks);
        assert_eq!(backend.sentinel_user.as_deref(), Some("user"));
        assert_eq!(backend.sentinel_password.as_deref(), Some("secret"));
    }

    #[test]
    fn a_name_may_have_capitals_hyphens_and_surrounding_spaces() {
        let mut settings = ClientSettings::default();
        assert!(settings.apply_url("memory://?Namespace=Shop:& DEFAULT-WAIT =7").is_ok());
        assert_eq!((settings.namespace.as_str(), settings.defaults.wait), ("Shop:", Duration::from_secs(7)));
    }

    #[test]
    fn a_parameter_that_only_a_unix_socket_reads_is_an_error_with_a_host() {
        let apply_url = |url| ClientSettings::default().apply_url(url).map(drop);
        assert!(apply_url("redis://host?db=3").unwrap_err().to_string().contains("`db` is only for unix://"));
        assert!(apply_url("unix:///socket?db=3").is_ok());
    }
}
