//! `pipit group`: shows consumer groups with their lag, moves their positions, and deletes them.

use std::collections::BTreeMap;

use clap::builder::NonEmptyStringValueParser;
use serde::Serialize;

use super::client::{Bounds, Cluster, Coordinator, Group, Positions, Reader, Start};
use super::options::{Bootstrap, topic_name};
use super::{Failure, confirm, counted, position, print_report, say};
use crate::client::harmless;
use crate::status::table::table;
use crate::status::words::or_dash;

/// Show, rewind or delete consumer groups
#[derive(clap::Args)]
#[command(after_help = "\
Examples:
  pipit group list
  pipit group describe export
  pipit group reset export --to 2h                      read the last two hours again
  pipit group reset export --to end --topic readings    skip the backlog
  pipit group delete export --yes")]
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
    /// List the groups, with their lag
    List,
    /// Show a group's position, lag and reader in each partition
    Describe {
        #[arg(value_parser = NonEmptyStringValueParser::new())]
        group: String,
    },
    /// Move the position of a group whose consumers are stopped
    Reset(Reset),
    /// Forget a group whose consumers are stopped
    Delete {
        group: String,
        /// Go ahead without asking
        #[arg(long)]
        yes: bool,
    },
}

#[derive(clap::Args)]
struct Reset {
    #[arg(value_parser = NonEmptyStringValueParser::new())]
    group: String,
    /// Where it is to go on from
    #[arg(long, value_name = position::NAME, value_parser = position::parse)]
    to: Start,
    /// Only in this topic [default: in all that it has read]
    #[arg(long, value_parser = topic_name)]
    topic: Option<String>,
    /// Only in this partition
    #[arg(long, value_name = "N", requires = "topic")]
    partition: Option<u16>,
    /// Only say what would be done
    #[arg(long)]
    dry_run: bool,
    /// Go ahead without asking
    #[arg(long)]
    yes: bool,
}

#[derive(Default, Serialize)]
struct Report {
    name: String,
    state: String,
    lag: Option<u64>,
    members: Vec<Reader>,
    partitions: Vec<Reading>,
}

#[derive(Default, Serialize)]
struct Reading {
    topic: String,
    partition: i32,
    position: Option<i64>,
    end_offset: Option<i64>,
    lag: Option<u64>,
    member: Option<String>,
}

#[derive(Serialize)]
struct Step {
    topic: String,
    partition: i32,
    from: Option<i64>,
    to: i64,
    /// Or fewer than none, for those that it will read again.
    skipped: Option<i64>,
}

/// By topic, since many groups read the same ones.
type KnownBounds = BTreeMap<String, Vec<Option<Bounds>>>;

pub fn run(Args { command, bootstrap, json }: Args) -> Result<(), Failure> {
    let coordinator = &mut Coordinator::new(Cluster::connect_briefly(bootstrap)?, "");
    let known = &mut KnownBounds::new();
    let missing =
        |name: &str| Failure::failed(format!("there is no group {name:?}; see `pipit group list`"));
    match command {
        Command::List => {
            let (names, mut gap) = coordinator.cluster.group_names()?;
            let mut reports = Vec::new();
            for name in &names {
                // One that is closed to this user, or out of reach, does not hide the others.
                let found = report(coordinator, name, known).unwrap_or_else(|failure| {
                    gap.get_or_insert(failure);
                    Some(Report {
                        name: name.clone(),
                        state: "unknown".to_owned(),
                        ..Report::default()
                    })
                });
                reports.extend(found);
            }
            if gap.is_none() || !reports.is_empty() {
                print_report(json, &reports, |reports| show_list(reports))?;
            }
            gap.map_or(Ok(()), |failure| Err(failure.and("so this list is not whole")))
        }
        Command::Describe { group } => {
            let report = report(coordinator, &group, known)?.ok_or_else(|| missing(&group))?;
            print_report(json, &report, show_details)
        }
        Command::Reset(args) => {
            if !is_stopped(coordinator, &args.group)? && args.topic.is_none() {
                return Err(missing(&args.group).and("give --topic to start a new one"));
            }
            reset(coordinator, &args, json)
        }
        Command::Delete { group, yes } => {
            if !is_stopped(coordinator, &group)? {
                return Err(missing(&group));
            }
            if !yes {
                say(format_args!("this forgets how far group {group:?} has read"));
                confirm()?;
            }
            coordinator.delete()?;
            say(format_args!("deleted group {group:?}"));
            Ok(())
        }
    }
}

/// False if it does not exist, and an error if it runs.
fn is_stopped(coordinator: &mut Coordinator, name: &str) -> Result<bool, Failure> {
    coordinator.turn_to(name);
    let Some(Group { members, .. }) = coordinator.describe()? else { return Ok(false) };
    let Some(Reader { client_id, host, .. }) = members.first() else { return Ok(true) };
    Err(Failure::failed(format!(
        "group {name:?} has {}, such as {client_id:?} at {}; stop its consumers first",
        counted(members.len() as u64, "member"),
        harmless(host)
    )))
}

fn report(
    coordinator: &mut Coordinator,
    name: &str,
    known: &mut KnownBounds,
) -> Result<Option<Report>, Failure> {
    coordinator.turn_to(name);
    let Some(Group { state, members }) = coordinator.describe()? else { return Ok(None) };
    let mut readings: BTreeMap<(String, i32), Reading> = BTreeMap::new();
    for (topic, positions) in coordinator.positions(None)? {
        for (partition, position) in positions {
            readings.entry((topic.clone(), partition)).or_default().position = Some(position);
        }
    }
    for member in &members {
        for (topic, partitions) in &member.partitions {
            for &partition in partitions {
                readings.entry((topic.clone(), partition)).or_default().member =
                    Some(member.id.clone());
            }
        }
    }
    let (cluster, mut topics) =
        (&mut coordinator.cluster, Vec::from_iter(readings.keys().map(|it| it.0.clone())));
    topics.dedup();
    for topic in topics {
        let bounds = known.entry(topic.clone()).or_insert_with(|| {
            let found = cluster.look_up(&[&topic], false).ok().and_then(|mut all| all.pop()?.ok());
            found.map_or(Vec::new(), |topic| cluster.known_bounds(&topic))
        });
        (0..bounds.len() as i32)
            .for_each(|partition| _ = readings.entry((topic.clone(), partition)).or_default());
    }
    // A broker leaves out the topics that this user may not see, so no position is no proof of no lag.
    let (mut lag, mut partitions) =
        (readings.values().any(|it| it.position.is_some()).then_some(0), Vec::new());
    for ((topic, partition), reading) in readings {
        let bounds = known[&topic].get(partition as usize).copied().flatten();
        // What has expired can no longer be read, and so is no lag.
        let behind = bounds.zip(reading.position).map(|(held, position)| {
            held.end.saturating_sub(position.max(held.first)).max(0) as u64
        });
        if reading.position.is_some() {
            lag = lag.zip(behind).map(|(sum, more)| u64::saturating_add(sum, more));
        }
        partitions.push(Reading {
            topic,
            partition,
            end_offset: bounds.map(|it| it.end),
            lag: behind,
            ..reading
        });
    }
    Ok(Some(Report { name: name.to_owned(), state, lag, members, partitions }))
}

fn reset(coordinator: &mut Coordinator, args: &Reset, json: bool) -> Result<(), Failure> {
    let mut saved = coordinator.positions(None)?;
    if let Some(topic) = &args.topic {
        let positions = saved.into_iter().find(|it| it.0 == *topic).unwrap_or_default().1;
        saved = vec![(topic.clone(), positions)];
    } else if saved.is_empty() {
        return Err(Failure::usage(format!(
            "group {:?} has read nothing yet; give --topic",
            args.group
        )));
    }
    let (mut steps, mut commits) = (Vec::new(), Vec::new());
    for (name, before) in saved {
        let mut topic = coordinator.cluster.find_topic(&name)?;
        let partitions = match args.partition {
            Some(index) => vec![topic.partition(index)?],
            None => (0..topic.partition_count()).collect(),
        };
        let bounds = coordinator.cluster.bounds(&mut topic, &partitions, args.to)?;
        let mut after = Positions::new();
        for (partition, Bounds { wanted: to, first, .. }) in partitions.into_iter().zip(bounds) {
            let from = before.get(&partition).copied();
            let skipped = from.map(|from| to.saturating_sub(from.max(first)));
            steps.push(Step { topic: name.clone(), partition, from, to, skipped });
            after.insert(partition, to);
        }
        commits.push((topic, after));
    }
    print_report(json, &steps, |steps| show_steps(steps))?;
    if args.dry_run {
        return Ok(());
    }
    if !args.yes {
        confirm()?;
    }
    for (topic, positions) in &commits {
        if !coordinator.commit("", -1, topic, positions)? {
            return Err(Failure::failed(format!(
                "a consumer has joined group {:?} meanwhile; stop it, and run this again",
                args.group
            )));
        }
    }
    say(format_args!("moved group {:?}", args.group));
    Ok(())
}

fn number(value: Option<impl ToString>) -> String {
    or_dash(value, |it| it.to_string())
}

fn show_list(groups: &[Report]) -> Vec<String> {
    if groups.is_empty() {
        return vec![
            "there are no groups; `pipit consume TOPIC --group NAME` starts one".to_owned(),
        ];
    }
    let row = |it: &Report| {
        vec![it.name.clone(), it.state.clone(), it.members.len().to_string(), number(it.lag)]
    };
    table(&["GROUP", "STATE", "MEMBERS", "LAG"], &mut groups.iter().map(row))
}

fn show_details(Report { name, state, lag, members, partitions }: &Report) -> Vec<String> {
    let row = |it: &Reading| {
        let member = members.iter().find(|member| Some(&member.id) == it.member.as_ref());
        vec![
            it.topic.clone(),
            it.partition.to_string(),
            number(it.position),
            number(it.end_offset),
            number(it.lag),
            or_dash(member, |it| format!("{} at {}", it.client_id, it.host)),
        ]
    };
    let lag = lag.map_or("its lag is not known".to_owned(), |lag| format!("a lag of {lag}"));
    let count = counted(members.len() as u64, "member");
    let mut lines = vec![format!("group {name:?}: {}, with {count}; {lag}\n", harmless(state))];
    let heading = ["TOPIC", "PARTITION", "POSITION", "END", "LAG", "READER"];
    lines.extend(table(&heading, &mut partitions.iter().map(row)));
    lines
}

fn show_steps(steps: &[Step]) -> Vec<String> {
    let row = |it: &Step| {
        let effect = match it.skipped {
            None => "starts there".to_owned(),
            Some(0) => "skips none".to_owned(),
            Some(count @ 1..) => format!("skips {count}"),
            Some(count) => format!("reads {} again", count.unsigned_abs()),
        };
        vec![it.topic.clone(), it.partition.to_string(), number(it.from), it.to.to_string(), effect]
    };
    table(&["TOPIC", "PARTITION", "FROM", "TO", "EFFECT"], &mut steps.iter().map(row))
}
