//! The options of `run`.

use std::ffi::OsString;
use std::iter;
use std::time::Duration;

use clap::{Args, ValueEnum, ValueHint};
use lock_core::{Client, OnLost, Request};

use crate::connection::apply_option;
use crate::duration::{parse_duration, parse_nonzero_duration, parse_wait};
use crate::failure::Failure;

const AFTER_HELP: &str = "\
A duration is seconds, or has units: 500ms, 10m, 1h30m.
The command gets REDISSION_LOCK_NAME and, with --fenced, REDISSION_LOCK_TOKEN.

Exit status:
  the command's, or 128 + the signal that killed it
  2    invalid option or URL
  69   Redis is unavailable
  75   the lock is busy
  76   the lock was lost, or --max-hold was reached
  126  the command cannot be executed
  127  the command was not found

Examples:
  redission-lock run --wait forever lock:migrate -- ./migrate up
  redission-lock run --min-hold 10m --conflict-exit-code 0 --quiet lock:backup -- ./backup.sh";

/// Run a command under a lock
///
/// The lock is renewed until the command and the rest of its process group have exited. Signals are
/// forwarded to that group. If the lock is lost, or this process is killed, the group is killed.
#[derive(Args)]
#[command(after_help = AFTER_HELP)]
pub struct RunOptions {
    /// The lock's name
    pub(super) name: String,

    /// The command and its arguments, which no shell interprets
    #[arg(last = true, required = true, value_hint = ValueHint::CommandName)]
    pub(super) command: Vec<OsString>,

    /// How long to wait for the lock: 0 tries once, "forever" has no limit [default: the URL's default_wait, or 5s; 0 with --min-hold]
    #[arg(short, long, value_name = "DURATION", value_parser = parse_wait, allow_negative_numbers = true)]
    wait: Option<Duration>,

    /// How long the lock outlives a crash of this host [default: the URL's default_lease, or 10s]
    #[arg(long, value_name = "DURATION", value_parser = parse_duration, allow_negative_numbers = true)]
    lease: Option<Duration>,

    /// Keep the lock for this long after acquiring it, even if the command exits sooner
    #[arg(long, value_name = "DURATION", value_parser = parse_duration, allow_negative_numbers = true)]
    min_hold: Option<Duration>,

    /// Send SIGTERM to the command after this long
    #[arg(long, value_name = "DURATION", value_parser = parse_nonzero_duration, allow_negative_numbers = true)]
    pub(super) max_hold: Option<Duration>,

    /// After the command has succeeded, skip it for this long and exit with 0
    #[arg(long, value_name = "DURATION", value_parser = parse_duration, allow_negative_numbers = true)]
    once: Option<Duration>,

    /// Take the shared side of a read-write lock
    #[arg(long, group = "kind")]
    read: bool,

    /// Take the exclusive side of a read-write lock
    #[arg(long, group = "kind")]
    write: bool,

    /// Acquire in order of arrival
    #[arg(long, group = "kind")]
    fair: bool,

    /// Allow this many holders at once
    #[arg(long, group = "kind", value_name = "COUNT")]
    permits: Option<u32>,

    /// Give the command a fencing token in REDISSION_LOCK_TOKEN
    #[arg(long)]
    fenced: bool,

    /// Take this lock too, all or none; can be repeated
    #[arg(long = "key", value_name = "NAME")]
    other_names: Vec<String>,

    /// What happens to the command if the lock is lost
    #[arg(long, value_name = "ACTION", value_enum, default_value = "cancel")]
    pub(super) on_lost: LossAction,

    /// The time from SIGTERM to SIGKILL while the lock is held; a loss shortens it
    #[arg(long, value_name = "DURATION", value_parser = parse_duration, default_value = "5s")]
    pub(super) kill_after: Duration,

    /// The exit status if the lock is busy
    #[arg(short = 'E', long, value_name = "STATUS", default_value_t = Failure::BUSY)]
    pub(super) conflict_exit_code: u8,

    /// Print nothing if the lock is busy, or if --once skips the command
    #[arg(short, long)]
    pub(super) quiet: bool,
}

#[derive(Clone, Copy, PartialEq, Eq, ValueEnum)]
pub(super) enum LossAction {
    /// Kill it, and exit with 76
    Cancel,
    /// Let it continue, possibly concurrently with another holder
    Finish,
}

impl RunOptions {
    /// Leaves `max_hold` to the job, which keeps the lock between SIGTERM and SIGKILL.
    pub(super) fn build_request(&self, client: &Client) -> Request {
        let mut request = match self.other_names.as_slice() {
            [] => client.lock(&self.name),
            other_names => client.lock_all(iter::once(&self.name).chain(other_names)),
        };
        request = apply_option(request, self.wait, Request::wait);
        request = apply_option(request, self.lease, Request::lease);
        request = apply_option(request, self.min_hold, Request::min_hold);
        request = apply_option(request, self.once, Request::once);
        request = apply_option(request, self.permits, Request::permits);
        request = if self.read { request.read() } else { request };
        request = if self.write { request.write() } else { request };
        request = if self.fair { request.fair() } else { request };
        request = if self.fenced { request.fenced() } else { request };
        request.label("redission-lock run").on_lost(match self.on_lost {
            LossAction::Cancel => OnLost::Cancel,
            LossAction::Finish => OnLost::Finish,
        })
    }
}
