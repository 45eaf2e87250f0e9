//! `pipit cluster`: shows a cluster's nodes, and changes who holds what.
//!
//! A change prints its plan first, and starts only on `--yes` or a yes at the terminal.

use std::collections::BTreeSet;
use std::path::{Path, PathBuf};
use std::time::{Duration, Instant};

use super::client::{Cluster, Disk};
use super::options::{Bootstrap, topic_name};
use super::{Failure, confirm, counted, print_report, say};
use crate::config;
use crate::status::words::size;
use crate::wire::ids::NodeId;
use crate::wire::lean::Gather;
use crate::wire::manage::{Move, Order, Plan, Question, Status};
use crate::wire::secret::LinkKey;

const POLL_EVERY: Duration = Duration::from_millis(200);
const REPORT_EVERY: Duration = Duration::from_secs(5);
/// Of a long list. `--json` has them all.
const SHOWN_MAX: usize = 20;

/// Show or change a cluster
#[derive(clap::Args)]
#[command(after_help = "\
Examples:
  pipit cluster status -b 192.0.2.11
  pipit cluster rebalance              after adding a broker
  pipit cluster remove 104 --yes
  pipit cluster replicas readings 3
  pipit cluster change-secret          after removing a stolen gateway")]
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
    /// List the nodes, and the partitions that need attention
    Status,
    /// Spread partitions and leaders evenly over the live brokers
    Rebalance(Consent),
    /// Move a node's partitions to the others, and drop it from the cluster
    Remove {
        #[arg(value_parser = clap::value_parser!(i32).range(0..))]
        node: i32,
        /// Call off a removal that is under way
        #[arg(long)]
        cancel: bool,
        /// For a node that is gone for good: give up the records that only it holds
        #[arg(long, conflicts_with = "cancel")]
        abandon: bool,
        #[command(flatten)]
        consent: Consent,
    },
    /// Change a topic's replication factor
    Replicas {
        #[arg(value_parser = topic_name)]
        topic: String,
        count: u16,
        #[command(flatten)]
        consent: Consent,
    },
    /// Give the running nodes a new cluster secret, and shut out all that have only the old one
    ChangeSecret {
        /// Take it from this file [default: make one, and print it]
        #[arg(long, value_name = "FILE")]
        secret_file: Option<PathBuf>,
        #[command(flatten)]
        consent: Consent,
    },
    /// Let the node that is asked carry on after a majority of the voters is gone for good
    Recover(Consent),
}

#[derive(clap::Args)]
struct Consent {
    /// Go ahead without asking
    #[arg(long)]
    yes: bool,
    /// Return once the change has started
    #[arg(long)]
    no_wait: bool,
}

#[derive(serde::Serialize)]
struct NewSecret<'a> {
    /// `None` if the operator gave it.
    secret: Option<&'a String>,
    notes: Vec<String>,
}

pub fn run(args: Args) -> Result<(), Failure> {
    let mut cluster = Cluster::connect(args.bootstrap)?;
    let (order, consent) = match args.command {
        Command::Status => {
            let status: Status = cluster.ask(&Question::Status)?;
            return print_report(args.json, &status, show_status);
        }
        Command::ChangeSecret { secret_file, consent } => {
            return change_secret(&mut cluster, secret_file.as_deref(), &consent, args.json);
        }
        Command::Rebalance(consent) => (Order::Rebalance, consent),
        Command::Remove { node, cancel: true, consent, .. } => (Order::Keep(NodeId(node)), consent),
        Command::Remove { node, abandon: true, consent, .. } => {
            (Order::Abandon(NodeId(node)), consent)
        }
        Command::Remove { node, consent, .. } => (Order::Remove(NodeId(node)), consent),
        Command::Replicas { topic, count, consent } => (Order::Replicas { topic, count }, consent),
        Command::Recover(consent) => (Order::Recover, consent),
    };
    let plan: Plan = cluster.ask(&Question::Change { order: order.clone(), only_asking: true })?;
    let has_work = plan != Plan::default();
    print_report(args.json, &with_cost(&mut cluster, plan), show_plan)?;
    if !consent.yes && has_work {
        confirm()?;
    }
    carry_out(&mut cluster, order, consent.no_wait)
}

/// Adds how much will be copied, if the brokers say.
pub(super) fn with_cost(cluster: &mut Cluster, mut plan: Plan) -> Plan {
    let copies = |it: &Move| it.to.iter().filter(|node| !it.from.contains(node)).count() as u64;
    if plan.moves.iter().any(|it| copies(it) > 0) {
        let disks = cluster.disks();
        let bytes =
            plan.moves.iter().try_fold(0, |sum: u64, it| {
                Some(sum.saturating_add(
                    Disk::size_of(&disks, &it.partition)?.saturating_mul(copies(it)),
                ))
            });
        plan.notes.push(match bytes {
            Some(bytes) => format!("that copies {} between the nodes", size(bytes)),
            None => "the size of the copies is not known, since not every node has told its own"
                .to_owned(),
        });
    }
    plan
}

pub(super) fn carry_out(cluster: &mut Cluster, order: Order, no_wait: bool) -> Result<(), Failure> {
    if order != Order::Recover {
        // The broker that is asked may be the one that goes.
        cluster.meet_the_rest()?;
    }
    let started: Plan =
        cluster.ask(&Question::Change { order: order.clone(), only_asking: false })?;
    if no_wait { Ok(()) } else { wait(cluster, &order, &started) }
}

/// The new secret is shown once it is agreed to and before anything changes, so that a power cut cannot take it along.
fn change_secret(
    cluster: &mut Cluster,
    file: Option<&Path>,
    consent: &Consent,
    as_json: bool,
) -> Result<(), Failure> {
    let secret = match file {
        Some(path) => config::secret_in(path)
            .map_err(|cause| Failure::usage(format!("cannot use {}: {cause}", path.display())))?,
        None => super::serve::new_secret()?,
    };
    let change =
        |only_asking| Question::ChangeSecret { key: LinkKey::from_secret(&secret), only_asking };
    let Plan { mut notes, .. } = cluster.ask(&change(true))?;
    let is_needed = !notes.is_empty();
    if is_needed && !consent.yes {
        notes.drain(..).for_each(say);
        confirm()?;
    }
    notes.push(match is_needed {
        true => "afterwards, put it in every node's settings; those that took part ignore the old one there".to_owned(),
        false => "the cluster has this secret already".to_owned(),
    });
    print_report(as_json, &NewSecret { secret: file.is_none().then_some(&secret), notes }, |it| {
        it.secret
            .iter()
            .map(|secret| format!("the new secret: {secret}"))
            .chain(it.notes.clone())
            .collect()
    })?;
    cluster.ask::<Plan>(&change(false))?;
    let mut report_at = Instant::now() + REPORT_EVERY;
    while !consent.no_wait
        && let Status { changing_secret: Some(mut nodes), nodes: all, .. } =
            cluster.keep_asking(&Question::Status)?
    {
        nodes.retain(|id| all.iter().any(|node| node.id == *id && !node.live));
        if Instant::now() >= report_at {
            report_at = Instant::now() + REPORT_EVERY;
            say(format_args!(
                "the old secret holds until all have the new one; start the nodes that have gone down ({}), or run this again to shut them out",
                joined(&nodes)
            ));
        }
        std::thread::sleep(POLL_EVERY);
    }
    Ok(())
}

fn wait(cluster: &mut Cluster, order: &Order, plan: &Plan) -> Result<(), Failure> {
    let planned: BTreeSet<&String> = plan.moves.iter().map(|it| &it.partition).gather();
    let mut report_at = Instant::now() + REPORT_EVERY;
    loop {
        let mut status: Status = cluster.keep_asking(&Question::Status)?;
        status.moving.retain(|partition| planned.contains(partition));
        let is_live = |id| status.nodes.iter().any(|node| node.id == id && node.live);
        let waiting = match order {
            Order::Recover if status.controller.is_none() || !is_live(status.node) => {
                "the node is taking over".to_owned()
            }
            Order::Recover => return Ok(()),
            _ if !status.moving.is_empty() => {
                format!("{} to move", counted(status.moving.len() as u64, "partition"))
            }
            Order::Remove(id) | Order::Abandon(id)
                if status.nodes.iter().any(|node| node.id == *id) =>
            {
                format!("node {id} is handing over its partitions and its vote")
            }
            _ => return Ok(()),
        };
        if Instant::now() >= report_at {
            report_at = Instant::now() + REPORT_EVERY;
            let down = status
                .nodes
                .iter()
                .filter(|node| !node.live)
                .map(|node| node.id)
                .collect::<Vec<_>>();
            let down =
                if down.is_empty() { String::new() } else { format!("; down: {}", joined(&down)) };
            say(format_args!("{waiting}{down} (this goes on if you press Ctrl-C)"));
        }
        std::thread::sleep(POLL_EVERY);
    }
}

fn joined(items: &[impl ToString]) -> String {
    let shown =
        items.iter().take(SHOWN_MAX).map(ToString::to_string).collect::<Vec<_>>().join(", ");
    if items.len() > SHOWN_MAX {
        format!("{shown} and {} more", items.len() - SHOWN_MAX)
    } else {
        shown
    }
}

pub(super) fn show_plan(plan: &Plan) -> Vec<String> {
    if *plan == Plan::default() {
        return vec!["nothing needs to move".to_owned()];
    }
    let moves = plan.moves.iter().take(SHOWN_MAX);
    let mut lines: Vec<String> = moves
        .map(|it| format!("{}: {} -> {}", it.partition, joined(&it.from), joined(&it.to)))
        .collect();
    if !plan.moves.is_empty() {
        let copies = plan
            .moves
            .iter()
            .flat_map(|it| it.to.iter().filter(|node| !it.from.contains(node)))
            .count();
        lines.push(format!(
            "in all: {} to change, {} to copy",
            counted(plan.moves.len() as u64, "partition"),
            counted(copies as u64, "replica")
        ));
    }
    [lines, plan.notes.clone()].concat()
}

fn show_status(status: &Status) -> Vec<String> {
    let controller = status.controller.map_or("no controller is in reach".to_owned(), |node| {
        format!("node {node} is the controller")
    });
    let width = status
        .nodes
        .iter()
        .flat_map(|node| &node.address)
        .map(String::len)
        .fold("ADDRESS".len(), usize::max);
    let mut lines = vec![
        format!("cluster {}, as node {} sees it; {controller}\n", status.cluster_id, status.node),
        format!("{:>6}  {:width$}  STATE  REPLICAS  LEADERS  ROLE", "NODE", "ADDRESS"),
    ];
    for node in &status.nodes {
        let roles = [
            (!node.witness, "broker"),
            (node.witness, "witness"),
            (node.voter, "voter"),
            (node.leaving, "leaving"),
        ];
        let roles: Vec<&str> =
            roles.into_iter().filter_map(|(has, role)| has.then_some(role)).collect();
        let (id, address, state) = (
            node.id.0,
            node.address.as_deref().unwrap_or("-"),
            if node.live { "up" } else { "down" },
        );
        lines.push(format!(
            "{id:6}  {address:width$}  {state:5}  {:8}  {:7}  {}",
            node.replicas,
            node.leaders,
            joined(&roles)
        ));
    }
    for (what, partitions) in [
        ("offline", &status.offline),
        ("under-replicated", &status.under_replicated),
        ("moving", &status.moving),
    ] {
        lines.extend((!partitions.is_empty()).then(|| format!("\n{what}: {}", joined(partitions))));
    }
    lines.extend(status.changing_secret.iter().map(|nodes| {
        format!("\nthe secret is being changed, which needs all of these nodes: {}", joined(nodes))
    }));
    lines
}
