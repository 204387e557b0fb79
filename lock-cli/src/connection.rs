//! The options that select a server, and the client that is made from them.

use std::path::{Path, PathBuf};
use std::time::Duration;

use clap::Args;
use lock_core::{Client, ClientBuilder, ReplicaAck};
use tokio::runtime::Runtime;
use tracing_subscriber::field::MakeExt;
use tracing_subscriber::filter::LevelFilter;
use tracing_subscriber::fmt::format::debug_fn;

use crate::duration::parse_duration;
use crate::failure::Failure;
use crate::output::escape_text;

#[derive(Args)]
#[command(next_help_heading = "Connection")]
pub struct ConnectionOptions {
    /// The server: redis://, rediss://, unix://, redis+sentinel:// or redis+cluster://
    ///
    /// Query parameters set the client's settings, as in redis://host?namespace=shop:&default_wait=1m. An
    /// option overrides its parameter.
    ///
    /// Other users of this host can read arguments, so put a URL that has a password in the environment.
    #[arg(long, global = true, env = "REDIS_URL", hide_env_values = true)]
    url: Option<String>,

    /// The prefix that the application's client puts before every name
    #[arg(long, global = true, value_name = "PREFIX", env = "REDISSION_LOCK_NAMESPACE")]
    namespace: Option<String>,

    /// Log the client's warnings, such as failed renewals, to standard error
    #[arg(short, long, global = true)]
    verbose: bool,

    /// Trust these PEM certificates instead of the system's
    #[arg(long, global = true, value_name = "FILE", hide_short_help = true)]
    tls_ca: Option<PathBuf>,

    /// Present this PEM certificate chain to the servers
    #[arg(long, global = true, value_name = "FILE", hide_short_help = true)]
    tls_cert: Option<PathBuf>,

    /// The PEM private key of --tls-cert
    #[arg(long, global = true, value_name = "FILE", hide_short_help = true)]
    tls_key: Option<PathBuf>,

    /// The sentinels' user, if it differs from the URL's
    #[arg(long, global = true, value_name = "USER", hide_short_help = true)]
    sentinel_user: Option<String>,

    /// The sentinels' password, if it differs from the URL's
    #[arg(long, global = true, value_name = "PASSWORD", hide_short_help = true)]
    #[arg(env = "REDIS_SENTINEL_PASSWORD", hide_env_values = true, allow_hyphen_values = true)]
    sentinel_password: Option<String>,

    /// The timeout of one connection attempt or Redis command [default: 2s]
    #[arg(long, global = true, value_name = "DURATION", value_parser = parse_duration, hide_short_help = true)]
    command_timeout: Option<Duration>,

    /// How many replicas must acknowledge a grant: auto, off or a number [default: auto]
    #[arg(long, global = true, value_name = "COUNT", hide_short_help = true)]
    replica_ack: Option<ReplicaAck>,

    /// How long one attempt waits for the replicas [default: 1s]
    #[arg(long, global = true, value_name = "DURATION", value_parser = parse_duration, hide_short_help = true)]
    replica_timeout: Option<Duration>,

    /// The longest time without grants after the server may have lost locks [default: 30s]
    #[arg(long, global = true, value_name = "DURATION", value_parser = parse_duration, hide_short_help = true)]
    max_recovery_period: Option<Duration>,

    /// Acquire locks even on a server that is evicting keys
    #[arg(long, global = true, hide_short_help = true)]
    allow_eviction: bool,
}

impl ConnectionOptions {
    /// Returns a client that connects at its first call, and a runtime for it. This starts threads.
    pub fn create_client(&self) -> Result<(Client, Runtime), Failure> {
        if self.verbose {
            install_logger();
        }
        let client = self.configure_builder()?.connect_lazy()?;
        let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build();
        Ok((client, runtime.map_err(|error| Failure::from_os_error("start the async runtime", error))?))
    }

    pub fn is_in_memory(&self) -> bool {
        self.url.as_ref().is_some_and(|url| url.trim().to_ascii_lowercase().starts_with("memory:"))
    }

    fn configure_builder(&self) -> Result<ClientBuilder, Failure> {
        let Some(url) = self.url.as_ref().filter(|url| !url.is_empty()) else {
            return Err(Failure::from_usage("no server is given; pass --url or set REDIS_URL"));
        };
        let mut builder = Client::builder(url);
        builder = apply_option(builder, self.allow_eviction.then_some(true), ClientBuilder::allow_eviction);
        builder = apply_option(builder, self.namespace.as_ref(), ClientBuilder::namespace);
        builder = apply_option(builder, self.command_timeout, ClientBuilder::command_timeout);
        builder = apply_option(builder, self.replica_ack, ClientBuilder::replica_ack);
        builder = apply_option(builder, self.replica_timeout, ClientBuilder::replica_timeout);
        builder = apply_option(builder, self.max_recovery_period, ClientBuilder::max_recovery_period);
        if let Some(path) = &self.tls_ca {
            builder = builder.tls_ca(read_file("--tls-ca", path)?);
        }
        // Checked here, since clap's `requires` misses global options on either side of the subcommand.
        builder = match (&self.tls_cert, &self.tls_key) {
            (Some(certificate), Some(key)) => {
                builder.tls_identity(read_file("--tls-cert", certificate)?, read_file("--tls-key", key)?)
            }
            (None, None) => builder,
            _ => return Err(Failure::from_usage("--tls-cert and --tls-key must be given together")),
        };
        match (self.sentinel_user.as_deref(), &self.sentinel_password) {
            (user, Some(password)) => Ok(builder.sentinel_credentials(user, password)),
            (None, None) => Ok(builder),
            (Some(_), None) => Err(Failure::from_usage("--sentinel-user requires --sentinel-password")),
        }
    }
}

/// Calls `setter` if the option has a value, and otherwise leaves the URL's value or the library's default.
pub fn apply_option<B, T>(builder: B, value: Option<T>, setter: fn(B, T) -> B) -> B {
    match value {
        Some(value) => setter(builder, value),
        None => builder,
    }
}

fn read_file(flag: &str, path: &Path) -> Result<Vec<u8>, Failure> {
    std::fs::read(path).map_err(|error| Failure::from_usage(format!("cannot read {flag} {path:?}: {error}")))
}

fn install_logger() {
    let escaped_fields = debug_fn(|writer, field, value| {
        let text = escape_text(&format!("{value:?}"));
        if field.name() == "message" { write!(writer, "{text}") } else { write!(writer, "{field}={text}") }
    });
    tracing_subscriber::fmt()
        .with_max_level(LevelFilter::INFO)
        .with_ansi(false)
        .with_target(false)
        .with_writer(std::io::stderr)
        .fmt_fields(escaped_fields.delimited(" "))
        .init();
}
