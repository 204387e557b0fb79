//! The command line. The doc comments of its fields are the text of `--help`.

use clap::{Parser, Subcommand};
use clap_complete::Shell;

use crate::connection::ConnectionOptions;
use crate::failure::Failure;
use crate::inspect::InspectCommand;
use crate::output::{self, PROGRAM_NAME};
use crate::run::RunOptions;

const EXAMPLES: &str = "\
Examples:
  export REDIS_URL=redis://127.0.0.1
  redission-lock run --min-hold 10m lock:backup -- ./backup.sh
  redission-lock list 'lock:*'
  redission-lock status lock:backup --json";

/// Run a command under a Redis lock, and inspect or repair locks.
#[derive(Parser)]
#[command(name = PROGRAM_NAME, version, after_help = EXAMPLES, max_term_width = 110)]
pub struct Arguments {
    #[command(subcommand)]
    pub command: Command,
    #[command(flatten)]
    pub connection: ConnectionOptions,
}

#[derive(Subcommand)]
pub enum Command {
    Run(RunOptions),
    #[command(flatten)]
    Inspect(InspectCommand),
    /// Print a shell completion script
    #[command(after_help = "Example:\n  source <(redission-lock completions bash)")]
    Completions {
        /// The shell that will load the script
        shell: Shell,
    },
}

impl Arguments {
    /// Like `Parser::parse`, but an error that quotes an argument is sanitized.
    pub fn parse_or_exit() -> Self {
        Self::try_parse().unwrap_or_else(|error| {
            if !error.use_stderr() {
                error.exit();
            }
            let message = output::redact_passwords(&error.to_string());
            for line in message.lines() {
                output::write_stderr_line(line);
            }
            std::process::exit(Failure::USAGE.into())
        })
    }
}
