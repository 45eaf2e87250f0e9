//! The `pipit` command line. Each subcommand has a file with its `Args` and its `run`.

mod acl;
mod client;
mod cluster;
mod config;
mod consume;
mod doctor;
mod group;
mod inspect;
mod json_lines;
mod lines;
mod options;
mod password;
mod position;
mod produce;
mod progress;
mod provision;
mod serve;
mod settings;
mod status;
mod tls;
mod topic;
mod uplink;
mod user;

use std::io::{self, IsTerminal, Write};
use std::process::ExitCode;

use clap::{CommandFactory, Parser, Subcommand};

use crate::client::{Exit, Failure};
use crate::status::words::counted;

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
    Status(status::Args),
    Topic(topic::Args),
    Group(group::Args),
    Produce(produce::Args),
    Consume(consume::Args),
    Cluster(cluster::Args),
    Uplink(uplink::Args),
    User(user::Args),
    Acl(acl::Args),
    Tls(tls::Args),
    Provision(provision::Args),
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
        Command::Status(args) => match status::run(args) {
            Ok(Some(verdict)) => return ExitCode::from(verdict as u8),
            outcome => outcome.map(drop),
        },
        Command::Topic(args) => topic::run(args),
        Command::Group(args) => group::run(args),
        Command::Cluster(args) => cluster::run(args),
        Command::Uplink(args) => uplink::run(args),
        Command::User(args) => user::run(args),
        Command::Acl(args) => acl::run(args),
        Command::Tls(args) => tls::run(args),
        Command::Provision(args) => provision::run(&args),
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
    progress::erase();
    let _ = io::stderr().write_all(format!("{message}\n").as_bytes());
}

fn confirm() -> Result<(), Failure> {
    if !io::stdin().is_terminal() {
        return Err(Failure::usage("nothing was changed; pass --yes to go ahead"));
    }
    let (_, mut answer) = (io::stderr().write_all(b"Go ahead? [y/N] "), String::new());
    match io::stdin().read_line(&mut answer).map(|_| answer.trim().to_ascii_lowercase()).as_deref()
    {
        Ok("y" | "yes") => Ok(()),
        _ => Err(Failure::failed("nothing was changed")),
    }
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
    print(&text)
}

fn print(text: &str) -> Result<(), Failure> {
    match writeln!(io::stdout(), "{text}") {
        Err(error) if error.kind() != io::ErrorKind::BrokenPipe => {
            Err(Failure::failed(format!("cannot print: {error}")))
        }
        _ => Ok(()),
    }
}
