//! The `pipit` command line. Each subcommand has a file with its `Args` and its `run`.

mod client;
mod cluster;
mod consume;
mod failure;
mod inspect;
mod lines;
mod options;
mod produce;
mod serve;

use std::io::Write;
use std::process::ExitCode;

use clap::{Parser, Subcommand};
pub use failure::{Exit, Failure};

/// A Kafka-compatible broker for small gateways
#[derive(Parser)]
#[command(name = "pipit", version)]
struct Cli {
    #[command(subcommand)]
    command: Command,
}

#[derive(Subcommand)]
enum Command {
    Serve(serve::Args),
    /// Print a new cluster secret
    Secret,
    Produce(produce::Args),
    Consume(consume::Args),
    Cluster(cluster::Args),
    Inspect(inspect::Args),
}

pub fn main() -> ExitCode {
    let result = match Cli::parse().command {
        Command::Serve(args) => serve::run(&args),
        Command::Secret => serve::print_secret(),
        Command::Cluster(args) => cluster::run(args),
        Command::Inspect(args) => inspect::run(&args),
        Command::Produce(args) => produce::run(args),
        Command::Consume(args) => consume::run(args),
    };
    match result {
        Ok(()) => ExitCode::SUCCESS,
        Err(failure) => {
            say(format_args!("error: {failure}"));
            ExitCode::from(failure.exit as u8)
        }
    }
}

/// Prints a line for the user on standard error. Unlike `eprintln!`, it survives a closed pipe.
fn say(message: impl std::fmt::Display) {
    let _ = std::io::stderr().write_all(format!("{message}\n").as_bytes());
}

/// "1 record", "2 records".
fn counted(count: u64, noun: &str) -> String {
    format!("{count} {noun}{}", if count == 1 { "" } else { "s" })
}
