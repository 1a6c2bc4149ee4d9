//! The command line. Data goes to standard output; logs and progress go to standard error.

mod agent;
mod config;
mod connect;
mod logging;
mod read;
mod runtime;
mod send;
mod verify;

use std::process::ExitCode;

use clap::{Parser, Subcommand};

const EXAMPLES: &str = "\
Examples:
  ackline agent                    run an agent on ./ackline-data
  ackline send app.log             store each line, exactly once
  ackline read --consumer indexer  print what is new, and commit it

The credential, if the agent needs one, is read from ACKLINE_SECRET.";

/// Carries logs and events to disk exactly once, and on to consumers who commit.
#[derive(Parser)]
#[command(name = "ackline", version, after_help = EXAMPLES)]
struct Cli {
    #[command(subcommand)]
    command: Command,
}

#[derive(Subcommand)]
enum Command {
    /// Store what producers send, and serve it to consumers
    Agent(agent::Args),
    /// Send each line of files, or of standard input, as a record
    Send(send::Args),
    /// Print the records of a queue
    Read(read::Args),
    /// Check a stopped agent's files, and report each damaged range
    Verify(verify::Args),
}

/// Runs the command that the arguments name.
pub fn main() -> ExitCode {
    let outcome = match Cli::parse().command {
        Command::Agent(args) => agent::run(args),
        Command::Send(args) => send::run(args),
        Command::Read(args) => read::run(args),
        Command::Verify(args) => verify::run(args),
    };
    outcome.unwrap_or_else(|error| {
        logging::say(format_args!("error: {error:#}"));
        ExitCode::FAILURE
    })
}
