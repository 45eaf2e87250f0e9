//! `pipit status`: whether the site is well, and what to do if not.

use std::io::{self, IsTerminal};
use std::time::{Duration, Instant};

use super::client::Cluster;
use super::options::Bootstrap;
use super::{Exit, Failure, print};
use crate::client::harmless;
use crate::config;
use crate::status::Verdict;
use crate::wire::manage::Question;

const POLL_EVERY: Duration = Duration::from_millis(500);

/// Say whether the site is well, and what to do if not
#[derive(clap::Args)]
#[command(after_help = "\
Examples:
  pipit status
  pipit status -b gw2.local --json
  pipit status --wait 5m        before restarting the next node

The exit code is 0 for healthy, 4 for degraded, 5 for failing, and 3 if no broker answers.")]
pub struct Args {
    #[command(flatten)]
    bootstrap: Bootstrap,
    /// Print JSON
    #[arg(long)]
    json: bool,
    /// Wait up to this long for the site to be healthy
    #[arg(long, value_name = "TIME", value_parser = config::duration)]
    wait: Option<Duration>,
}

/// Gives the exit code for a site that is not healthy.
pub fn run(args: Args) -> Result<Option<Exit>, Failure> {
    let (began, limit) = (Instant::now(), args.wait.unwrap_or_default());
    let (addresses, credentials) = args.bootstrap.completed()?;
    let mut cluster = Cluster::new(addresses, credentials.access()?);
    let question = Question::Site { as_json: args.json };
    let (text, verdict) = loop {
        let answer = cluster.reach().and_then(|()| cluster.ask_for_text(&question));
        let is_last = began.elapsed() >= limit;
        match answer.map(|text| (verdict_of(&text), text)) {
            Ok((verdict, text)) if is_last || verdict == Verdict::Healthy => break (text, verdict),
            Err(failure) if is_last && failure.message.contains("does not answer") => {
                return Err(failure.and("a node that has yet to join its cluster answers nobody, and `pipit doctor` there says why"));
            }
            Err(failure) if is_last || failure.exit != Exit::Unreachable => return Err(failure),
            _ => std::thread::sleep(POLL_EVERY),
        }
    };
    let (colour, exit) = match verdict {
        Verdict::Healthy => (32, None),
        Verdict::Degraded => (33, Some(Exit::Degraded)),
        Verdict::Failing => (31, Some(Exit::Failing)),
    };
    if args.json {
        return print(&text).map(|()| exit);
    }
    let text = text.lines().map(harmless).collect::<Vec<_>>().join("\n");
    match text.split_once(':').filter(|_| wants_colour()) {
        Some((word, rest)) => print(&format!("\x1b[1;{colour}m{word}\x1b[0m:{rest}"))?,
        None => print(&text)?,
    }
    Ok(exit)
}

/// Both forms begin with it.
fn verdict_of(answer: &str) -> Verdict {
    let start = answer.trim_start_matches("{\"verdict\":\"");
    let word = start.split(|it: char| !it.is_ascii_alphabetic()).next().unwrap_or_default();
    let found = Verdict::ALL.into_iter().find(|it| it.name().eq_ignore_ascii_case(word));
    found.unwrap_or(Verdict::Failing)
}

fn wants_colour() -> bool {
    io::stdout().is_terminal()
        && std::env::var_os("NO_COLOR").is_none_or(|it| it.is_empty())
        && std::env::var_os("TERM").is_none_or(|it| it != "dumb")
}
