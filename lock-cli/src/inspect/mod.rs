//! The subcommands that make one call of the library and print its result.

mod check;
mod deadlocks;
mod locks;
mod report;
mod unlock;

use clap::{Args, Subcommand};
use lock_core::{Client, LockError};

use crate::connection::ConnectionOptions;
use crate::failure::Failure;
use report::Report;

#[derive(Subcommand)]
pub enum InspectCommand {
    /// List the locks that are held, with one row for each holder
    ///
    /// This scans the keys of every primary incrementally. It includes Redisson's locks.
    List {
        /// The names to list: * matches any text, ? matches one character, and \ escapes
        #[arg(default_value = "*")]
        pattern: String,
        #[command(flatten)]
        format: Format,
    },

    /// Show a lock's holders and waiters
    Status {
        /// The lock's name
        name: String,
        #[command(flatten)]
        format: Format,
    },

    /// Free one hold, or a whole lock
    ///
    /// A live holder is stopped when it notices, and until then runs concurrently with the next one.
    /// Exits with 1 if there was nothing to free.
    Unlock {
        /// The lock's name
        name: String,
        #[command(flatten)]
        target: unlock::Target,
        #[command(flatten)]
        format: Format,
    },

    /// Print the cycles of calls that wait for each other's locks
    ///
    /// Exits with 1 if there is one.
    Deadlocks {
        #[command(flatten)]
        format: Format,
    },

    /// Report whether this deployment is safe for locks
    ///
    /// Checks the topology, replicas, eviction, persistence, rights and latency. Exits with 1 if a finding
    /// is an error, which means that locks are unsafe or do not work.
    Check {
        /// How the application's lock names start; the user's rights are tested on a random name with it
        #[arg(long, value_name = "PREFIX", default_value = "lock:")]
        name_prefix: String,
        /// Exit with 1 for a warning too
        #[arg(long)]
        strict: bool,
        #[command(flatten)]
        format: Format,
    },
}

#[derive(Args)]
pub struct Format {
    /// Print JSON instead of text
    #[arg(long)]
    json: bool,
}

impl InspectCommand {
    pub fn execute_command(&self, connection: &ConnectionOptions) -> Result<(), Failure> {
        let (client, runtime) = connection.create_client()?;
        let (report, format) = runtime.block_on(self.create_report(&client))?;
        report.print_report(format.json)
    }

    async fn create_report(&self, client: &Client) -> Result<(Report, &Format), LockError> {
        Ok(match self {
            Self::List { pattern, format } => {
                (locks::report_list(&client.list_locks(pattern).await?), format)
            }
            Self::Status { name, format } => {
                (locks::report_status(name, client.status(name).await?.as_ref()), format)
            }
            Self::Unlock { name, target, format } => (target.force_unlock(client, name).await?, format),
            Self::Deadlocks { format } => {
                (deadlocks::report_deadlocks(&client.find_deadlocks().await?), format)
            }
            Self::Check { name_prefix, strict, format } => {
                (check::report_findings(&client.check_deployment(name_prefix).await?, *strict), format)
            }
        })
    }
}
