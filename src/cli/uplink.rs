//! `pipit uplink`: shows how far the site's topics have been forwarded.

use super::client::Cluster;
use super::options::Bootstrap;
use super::{Failure, print_report};
use crate::client::harmless;
use crate::status::table::table;
use crate::status::words::{or_dash, span};
use crate::uplink::{Report, TopicReport};
use crate::wire::manage::Question;

/// Show the forwarding to a central Kafka
#[derive(clap::Args)]
#[command(after_help = "\
Examples:
  pipit uplink status
  pipit uplink status --json -b 192.0.2.11")]
pub struct Args {
    #[command(subcommand)]
    command: Command,
    #[command(flatten)]
    bootstrap: Bootstrap,
    /// Print JSON
    #[arg(long, global = true)]
    json: bool,
}

#[derive(clap::Subcommand)]
enum Command {
    /// List each forwarded topic with its backlog, and what holds it up
    Status,
}

pub fn run(Args { command: Command::Status, bootstrap, json }: Args) -> Result<(), Failure> {
    let report: Report = Cluster::connect(bootstrap)?.ask(&Question::Uplink)?;
    print_report(json, &report, show)
}

fn show(report: &Report) -> Vec<String> {
    let mut lines = vec![match (report.forwarder, report.delivery) {
        (Some(node), Some(delivery)) => format!("node {node} forwards, {}", delivery.name()),
        (Some(node), None) => format!("node {node} is the forwarder"),
        (None, _) if report.error.is_some() => "nothing is being forwarded".to_owned(),
        (None, _) => "this site has no uplink; docs/uplink.md sets one up".to_owned(),
    }];
    let mut note = |title: &str, text: &str| lines.push(format!("{title}: {}", harmless(text)));
    report.delivery_reason.iter().for_each(|reason| note("not exactly once", reason));
    report.error.iter().for_each(|error| note("held up, and trying again", error));
    for topic in &report.topics {
        let error = topic.last_error.as_ref().filter(|_| topic.last_error != report.error);
        let ago = or_dash(topic.last_error_seconds_ago, span);
        let state =
            if topic.failing { "is held up".to_owned() } else { format!("had an error {ago} ago") };
        error.iter().for_each(|error| note(&format!("{} {state}", topic.name), error));
        for gap in &topic.dropped_offsets {
            let title = format!("{}-{} dropped unsent", topic.name, gap.partition);
            note(&title, &format!("offsets {} to {}", gap.first, gap.last));
        }
    }
    report.notices.iter().for_each(|notice| note("note", notice));
    if !report.topics.is_empty() {
        let heading = [
            "TOPIC",
            "BACKLOG",
            "OLDEST",
            "LAST SENT",
            "RECORDS",
            "BYTES",
            "DROPPED",
            "DEAD LETTERS",
        ];
        lines.push(String::new());
        lines.extend(table(&heading, &mut report.topics.iter().map(row)));
    }
    lines
}

fn row(topic: &TopicReport) -> Vec<String> {
    let last_sent = match (topic.last_success_ms, topic.last_success_seconds_ago) {
        (None, _) => "never".to_owned(),
        (_, None) => "unknown".to_owned(),
        (_, Some(ago)) => span(ago) + " ago",
    };
    let backlog = topic.backlog.map_or("unknown".to_owned(), |count| count.to_string());
    let mut cells =
        vec![topic.name.clone(), backlog, or_dash(topic.oldest_unsent_seconds, span), last_sent];
    let counts = [topic.records_sent, topic.bytes_sent, topic.dropped, topic.dead_letters];
    cells.extend(counts.iter().map(u64::to_string));
    cells
}
