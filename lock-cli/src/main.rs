//! `redission-lock`: runs a command under a Redis lock, and inspects or repairs locks.

mod arguments;
mod connection;
mod duration;
mod failure;
mod inspect;
mod output;
mod run;

use std::process::ExitCode;

use clap::CommandFactory;

use arguments::{Arguments, Command};
use failure::Failure;

fn main() -> ExitCode {
    match execute_command(Arguments::parse_or_exit()) {
        Ok(()) => ExitCode::SUCCESS,
        Err(failure) => failure.report_error(),
    }
}

fn execute_command(arguments: Arguments) -> Result<(), Failure> {
    let Arguments { connection, command } = arguments;
    match command {
        Command::Run(options) => run::run_command(&connection, &options),
        Command::Inspect(command) => command.execute_command(&connection),
        Command::Completions { shell } => {
            // `generate` panics if it cannot write, so it gets a buffer.
            let mut script = Vec::new();
            clap_complete::generate(shell, &mut Arguments::command(), output::PROGRAM_NAME, &mut script);
            output::write_stdout(&script)
        }
    }
}
