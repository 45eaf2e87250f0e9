//! The `pipit` command line. Each subcommand has a file with its `Args` and its `run`.

mod acl;
mod client;
mod cluster;
mod config;
mod consume;
mod doctor;
mod inspect;
mod lines;
mod options;
mod password;
mod produce;
mod serve;
mod settings;
mod table;
mod tls;
mod uplink;
mod user;

use std::io::Write;
use std::process::ExitCode;

use clap::{CommandFactory, Parser, Subcommand};

use crate::client::{Exit, Failure};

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
    Uplink(uplink::Args),
    User(user::Args),
    Acl(acl::Args),
    Tls(tls::Args),
    Inspect(inspect::Args),
    Config(config::Args),
    Doctor(doctor::Args),
}

/// For the man pages and the shell completions.
pub fn definition() -> clap::Command {
    Cli::command()
}

pub fn main() -> ExitCode {
    let result = match Cli::parse().command {
        Command::Serve(args) => serve::run(&args),
        Command::Secret => serve::print_secret(),
        Command::Cluster(args) => cluster::run(args),
        Command::Uplink(args) => uplink::run(args),
        Command::User(args) => user::run(args),
        Command::Acl(args) => acl::run(args),
        Command::Tls(args) => tls::run(args),
        Command::Inspect(args) => inspect::run(&args),
        Command::Config(args) => config::run(args),
        Command::Doctor(args) => doctor::run(&args),
        Command::Produce(args) => produce::run(args),
        Command::Consume(args) => consume::run(args),
    };
    match result {
        Ok(()) => ExitCode::SUCCESS,
        Err(failure) => {
            let level = crate::runtime::logging::journal_prefix(log::Level::Error);
            say(format_args!("{}{failure}", level.unwrap_or("error: ")));
            ExitCode::from(failure.exit as u8)
        }
    }
}

/// Prints a line for the user on standard error. Unlike `eprintln!`, it survives a closed pipe.
fn say(message: impl std::fmt::Display) {
    let _ = std::io::stderr().write_all(format!("{message}\n").as_bytes());
}

fn print_report<T: serde::Serialize>(
    as_json: bool,
    value: &T,
    show: fn(&T) -> Vec<String>,
) -> Result<(), Failure> {
    let text = if as_json {
        serde_json::to_string(value).unwrap_or_default()
    } else {
        show(value).join("\n")
    };
    match writeln!(std::io::stdout(), "{text}") {
        Err(error) if error.kind() != std::io::ErrorKind::BrokenPipe => {
            Err(Failure::failed(format!("cannot print: {error}")))
        }
        _ => Ok(()),
    }
}

/// "1 record", "2 records".
fn counted(count: u64, noun: &str) -> String {
    format!("{count} {noun}{}", if count == 1 { "" } else { "s" })
}
