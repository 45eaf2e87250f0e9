//! `pipit topic list` and `describe`. What a node that is down would have told is left open.

use serde::Serialize;

use crate::cli::Failure;
use crate::cli::client::{Cluster, Disk, Layout, Place, Setting};
use crate::client::harmless;
use crate::status::table::table;
use crate::status::words::{counted, or_dash, size, span};

#[derive(Serialize)]
pub struct Summary {
    pub name: String,
    pub internal: bool,
    pub partitions: u64,
    pub replicas: u64,
    pub offline: u64,
    pub under_replicated: u64,
    /// Of one replica.
    pub bytes: Option<u64>,
}

#[derive(Serialize)]
pub struct Details {
    pub summary: Summary,
    pub offsets: Option<u64>,
    partitions: Vec<Partition>,
    /// `None` if the user may not see them.
    pub settings: Option<Vec<Setting>>,
}

#[derive(Serialize)]
struct Partition {
    partition: usize,
    leader: Option<i32>,
    replicas: Vec<i32>,
    in_sync: Vec<i32>,
    first_offset: Option<i64>,
    end_offset: Option<i64>,
    bytes: Option<u64>,
}

fn total(mut parts: impl Iterator<Item = Option<u64>>) -> Option<u64> {
    parts.try_fold(0, |sum, part| Some(u64::saturating_add(sum, part?)))
}

fn bytes_of(disks: &[Disk], topic: &str, index: usize) -> Option<u64> {
    Disk::size_of(disks, &format!("{topic}-{index}"))
}

impl Summary {
    fn of(Layout { name, is_internal, partitions }: &Layout, disks: &[Disk]) -> Self {
        let count = |holds: fn(&&Place) -> bool| partitions.iter().filter(holds).count() as u64;
        Self {
            name: name.clone(),
            internal: *is_internal,
            partitions: partitions.len() as u64,
            replicas: partitions.iter().map(|it| it.replicas.len() as u64).min().unwrap_or(0),
            offline: count(|it| it.leader.is_none()),
            under_replicated: count(|it| it.in_sync.len() < it.replicas.len()),
            bytes: total((0..partitions.len()).map(|index| bytes_of(disks, name, index))),
        }
    }

    fn state(&self) -> String {
        match (self.offline, self.under_replicated) {
            (0, 0) => "in sync".to_owned(),
            (0, count) => format!("{count} under-replicated"),
            (count, _) => format!("{count} OFFLINE"),
        }
    }
}

pub fn list(cluster: &mut Cluster, with_internal: bool) -> Result<Vec<Summary>, Failure> {
    let (layouts, disks) = (cluster.layouts(None)?, cluster.disks());
    let shown = layouts.iter().filter(|it| with_internal || !it.is_internal);
    Ok(shown.map(|layout| Summary::of(layout, &disks)).collect())
}

pub fn describe(cluster: &mut Cluster, name: &str) -> Result<Details, Failure> {
    let topic = cluster.find_topic(name)?;
    let gone = || Failure::failed(format!("topic {name:?} has just been deleted"));
    let layout = cluster.layouts(Some(name))?.pop().ok_or_else(gone)?;
    let (disks, bounds) = (cluster.disks(), cluster.known_bounds(&topic));
    let summary = Summary::of(&layout, &disks);
    let offsets = total(bounds.iter().map(|it| it.map(|it| it.end.abs_diff(it.first))));
    let partitions = layout.partitions.into_iter().zip(bounds).enumerate();
    let partitions =
        partitions.map(|(partition, (Place { leader, replicas, in_sync }, bounds))| {
            let (first_offset, end_offset) = bounds.map(|it| (it.first, it.end)).unzip();
            let bytes = bytes_of(&disks, name, partition);
            Partition { partition, leader, replicas, in_sync, first_offset, end_offset, bytes }
        });
    Ok(Details {
        summary,
        offsets,
        partitions: partitions.collect(),
        settings: cluster.settings(name).ok(),
    })
}

pub fn show_list(topics: &[Summary]) -> Vec<String> {
    if topics.is_empty() {
        return vec!["there are no topics; `pipit topic create NAME` makes one".to_owned()];
    }
    let row = |it: &Summary| {
        vec![
            it.name.clone(),
            it.partitions.to_string(),
            it.replicas.to_string(),
            or_dash(it.bytes, size),
            it.state(),
        ]
    };
    table(&["TOPIC", "PARTITIONS", "REPLICAS", "SIZE", "STATE"], &mut topics.iter().map(row))
}

pub fn show_details(Details { summary, partitions, settings, .. }: &Details) -> Vec<String> {
    let nodes = |ids: &[i32]| ids.iter().map(i32::to_string).collect::<Vec<_>>().join(",");
    let offset = |offset: Option<i64>| or_dash(offset, |it| it.to_string());
    let row = |it: &Partition| {
        vec![
            it.partition.to_string(),
            it.leader.map_or("NONE".to_owned(), |id| id.to_string()),
            nodes(&it.replicas),
            nodes(&it.in_sync),
            offset(it.first_offset),
            offset(it.end_offset),
            or_dash(it.bytes, size),
        ]
    };
    let mut lines = vec![format!(
        "topic {:?}: {}, with {} each; {}\n",
        summary.name,
        counted(summary.partitions, "partition"),
        counted(summary.replicas, "replica"),
        summary.state()
    )];
    let heading = ["PARTITION", "LEADER", "REPLICAS", "IN SYNC", "FIRST", "END", "SIZE"];
    lines.extend(table(&heading, &mut partitions.iter().map(row)));
    lines.push(String::new());
    match settings.as_deref() {
        None => lines.push("the broker does not show this user the settings".to_owned()),
        Some([]) => lines.push("every setting is at its default; --all lists them".to_owned()),
        Some(settings) => lines.extend(settings.iter().map(show_setting)),
    }
    lines
}

fn show_setting(Setting { name, value, .. }: &Setting) -> String {
    let gloss = match (name.rsplit('.').next(), value.parse::<u64>()) {
        (Some("ms"), Ok(ms @ 120_000..0x1000_0000_0000)) => format!("  ({})", span(ms / 1000)),
        (Some("bytes"), Ok(bytes @ 1000..)) => format!("  ({})", size(bytes)),
        _ => String::new(),
    };
    harmless(&format!("{name} = {value}{gloss}"))
}
