//! `pipit topic`: makes, shows, changes and deletes topics.

mod alter;
mod report;
mod sizing;

use self::sizing::{Site, Sizing};
use super::client::Cluster;
use super::options::{self, Bootstrap, topic_name};
use super::{Failure, confirm, counted, print_report, say};
use crate::config;
use crate::status::words::size;
use crate::wire::kafka::is_internal;
use crate::wire::manage::{Question, Status};

/// Make, show, change or delete topics
#[derive(clap::Args)]
#[command(after_help = "\
Examples:
  pipit topic create readings
  pipit topic create alarms --partitions 1 --set retention.ms=30d
  pipit topic list
  pipit topic describe readings
  pipit topic alter readings --partitions 12
  pipit topic alter readings --set retention.bytes=500MB --unset retention.ms
  pipit topic delete readings --yes")]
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
    /// Make a topic, and say what it survives and costs
    Create {
        #[arg(value_parser = topic_name)]
        topic: String,
        #[command(flatten)]
        choice: Choice,
        /// Do nothing if it exists
        #[arg(long)]
        if_not_exists: bool,
    },
    /// List the topics
    List {
        /// Include the brokers' own
        #[arg(short, long)]
        all: bool,
    },
    /// Show a topic's partitions and settings
    Describe {
        #[arg(value_parser = topic_name)]
        topic: String,
        /// Include the settings that are at their defaults
        #[arg(short, long)]
        all: bool,
    },
    /// Add partitions, or change the replicas or settings
    Alter {
        #[arg(value_parser = topic_name)]
        topic: String,
        #[command(flatten)]
        choice: Choice,
        /// Put a setting back to its default. May be repeated
        #[arg(long, value_name = "NAME")]
        unset: Vec<String>,
        /// Return once the copying has started
        #[arg(long)]
        no_wait: bool,
    },
    /// Delete a topic with all of its records
    Delete {
        #[arg(value_parser = topic_name)]
        topic: String,
        /// Go ahead without asking
        #[arg(long)]
        yes: bool,
    },
}

#[derive(clap::Args)]
struct Choice {
    /// How many partitions it is to have [for a new topic: by the number of brokers]
    #[arg(short, long, value_name = "N", value_parser = clap::value_parser!(i32).range(1..))]
    partitions: Option<i32>,
    /// How many nodes hold each [for a new topic: three, or as many as there are]
    #[arg(short, long, value_name = "N", value_parser = clap::value_parser!(i16).range(1..))]
    replicas: Option<i16>,
    /// A topic setting. Times and sizes may have units. May be repeated
    #[arg(long = "set", value_name = "NAME=VALUE", value_parser = setting)]
    settings: Vec<(String, String)>,
    /// Only say what would be done
    #[arg(long)]
    dry_run: bool,
    /// Go ahead without asking
    #[arg(long)]
    yes: bool,
}

/// A value that is neither a number nor one with a unit goes on, for the broker to explain.
fn setting(text: &str) -> Result<(String, String), &'static str> {
    let (name, value) = options::assignment(text)?;
    let value = config::topic_value(&name, &value);
    Ok((name, value))
}

pub fn run(Args { command, bootstrap, json }: Args) -> Result<(), Failure> {
    let cluster = &mut Cluster::connect_briefly(bootstrap)?;
    match command {
        Command::Create { topic, choice, if_not_exists } => {
            match create(cluster, &topic, &choice, json)? {
                true => {}
                false if if_not_exists && json => {
                    super::print(&format!("{{\"topic\":{topic:?},\"existed\":true}}"))?
                }
                false if if_not_exists => say(format_args!("topic {topic:?} exists already")),
                false => {
                    return Err(Failure::failed(format!(
                        "topic {topic:?} exists already; see `pipit topic describe {topic}`, or \
                         change it with `pipit topic alter`"
                    )));
                }
            }
            Ok(())
        }
        Command::List { all } => {
            print_report(json, &report::list(cluster, all)?, |it| report::show_list(it))
        }
        Command::Describe { topic, all } => {
            let mut details = report::describe(cluster, &topic)?;
            details
                .settings
                .iter_mut()
                .for_each(|settings| settings.retain(|it| all || json || !it.default));
            print_report(json, &details, report::show_details)
        }
        Command::Alter { topic, choice, unset, no_wait } => {
            alter::run(cluster, &topic, &choice, &unset, no_wait, json)
        }
        Command::Delete { topic, .. } if is_internal(&topic) => Err(Failure::failed(format!(
            "topic {topic:?} is the brokers' own, and holds all groups or transactions; `pipit group delete` forgets one group"
        ))),
        Command::Delete { topic, yes } => {
            let report::Details { summary, offsets, .. } = report::describe(cluster, &topic)?;
            let held = offsets.map_or("records".to_owned(), |count| counted(count, "offset"));
            let bytes =
                summary.bytes.map(|bytes| format!(" ({})", size(bytes))).unwrap_or_default();
            if !yes {
                say(format_args!("this deletes topic {topic:?} and its {held}{bytes} for good"));
                confirm()?;
            }
            cluster.delete_topic(&topic)?;
            say(format_args!("deleted topic {topic:?}"));
            Ok(())
        }
    }
}

/// False if it exists.
fn create(cluster: &mut Cluster, name: &str, choice: &Choice, json: bool) -> Result<bool, Failure> {
    let counts = (choice.partitions.unwrap_or(-1), choice.replicas.unwrap_or(-1));
    let Some(topic) = cluster.create_topic(name, counts, &choice.settings, true)? else {
        return Ok(false);
    };
    let room_bytes = cluster.disks().iter().filter_map(|disk| disk.room_bytes).min();
    let nodes = cluster.try_asking(&Question::Status).ok().map(|status: Status| status.nodes);
    let voters = nodes.map(|nodes| nodes.iter().filter(|node| node.voter).count() as u64);
    let sizing =
        Sizing::of(name, &topic, &Site { brokers: cluster.count() as u64, voters, room_bytes });
    print_report(json, &sizing, Sizing::lines)?;
    if choice.dry_run {
        return Ok(true);
    }
    if !choice.yes && !sizing.warnings.is_empty() {
        confirm()?;
    }
    if cluster.create_topic(name, counts, &choice.settings, false)?.is_none() {
        return Ok(false);
    }
    say(format_args!("created topic {name:?}"));
    Ok(true)
}
