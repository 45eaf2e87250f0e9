//! The status in Prometheus's text format. `docs/metrics.md` lists the metrics.

use std::fmt::Write;

use super::site::{Presence, Site};
use crate::client::harmless;
use crate::uplink::{Delivery, TopicReport};
use crate::wire::census::Facts;

/// Of each metric that has a label.
const SERIES_MAX: usize = 200;

#[derive(Default)]
struct Writer(String);

/// The name, the help and the value.
type Plain = (&'static str, &'static str, Option<u64>);

impl Writer {
    /// A name that ends in `_total` is a counter's.
    fn head(&mut self, name: &str, help: &str) {
        let kind = if name.ends_with("_total") { "counter" } else { "gauge" };
        let _ = writeln!(self.0, "# HELP pipit_{name} {help}\n# TYPE pipit_{name} {kind}");
    }

    fn plain(&mut self, all: &[Plain]) {
        for &(name, help, value) in all {
            if let Some(value) = value {
                self.head(name, help);
                let _ = writeln!(self.0, "pipit_{name} {value}");
            }
        }
    }

    fn labelled(
        &mut self,
        name: &str,
        help: &str,
        label: &str,
        series: &mut dyn Iterator<Item = (&str, Option<u64>)>,
    ) {
        let mut series =
            series.take(SERIES_MAX).filter_map(|(text, value)| Some((text, value?))).peekable();
        series.peek().into_iter().for_each(|_| self.head(name, help));
        for (text, value) in series {
            // Backslashes are doubled first, so that no two names end up alike.
            let shown =
                harmless(&text.replace('\\', r"\\")).replace('\\', r"\\").replace('"', "\\\"");
            let _ = writeln!(self.0, "pipit_{name}{{{label}=\"{shown}\"}} {value}");
        }
    }
}

pub fn render(site: &Site, own: Option<&Facts>) -> String {
    let mut out = Writer::default();
    own.into_iter().for_each(|facts| node(&mut out, site, facts));
    whole_site(&mut out, site);
    if site.uplink.forwarder.is_some() {
        uplink(&mut out, site);
    }
    out.0
}

fn node(out: &mut Writer, site: &Site, facts: &Facts) {
    out.head("node_info", "This node's id, its cluster's and its version. Always 1.");
    let (cluster, node, version) = (&site.cluster_id, site.node, &facts.version);
    let _ = writeln!(
        out.0,
        "pipit_node_info{{cluster=\"{cluster}\",node=\"{node}\",version=\"{version}\"}} 1"
    );
    let (totals, sample) = (&facts.totals, &facts.totals.sample);
    let limit = sample.used_bytes.saturating_add(facts.room_bytes.max(0) as u64);
    out.plain(&[
        ("node_uptime_seconds", "Time since this node started.", Some(facts.uptime_ms / 1000)),
        ("node_connections", "Open connections of clients.", Some(facts.connections.into())),
        (
            "node_produced_records_total",
            "Records that this node took as leader.",
            Some(sample.records_in),
        ),
        ("node_produced_bytes_total", "Size of their batches.", Some(totals.bytes_in)),
        (
            "node_fetched_bytes_total",
            "Size of the batches served to consumers.",
            Some(sample.bytes_out),
        ),
        (
            "node_refused_batches_total",
            "Batches answered with an error.",
            Some(totals.refused_batches),
        ),
        ("node_failed_logins_total", "Logins that failed.", Some(totals.failed_logins)),
        ("node_disk_used_bytes", "What the data folder takes.", Some(sample.used_bytes)),
        ("node_disk_limit_bytes", "What it may take.", Some(limit)),
        (
            "node_disk_failing",
            "1 while the card takes no writes.",
            Some(facts.trouble.is_some().into()),
        ),
        (
            "node_flash_written_bytes_total",
            "Written in the life of the data folder.",
            Some(sample.flash_bytes),
        ),
        (
            "node_flash_flushes_total",
            "Flushes in the life of the data folder.",
            Some(totals.flushes),
        ),
        (
            "node_dropped_offsets_total",
            "Offsets dropped to make room.",
            Some(sample.dropped_offsets),
        ),
        (
            "node_damaged_partitions",
            "Partitions with damage not yet mended.",
            Some(facts.damaged.len() as u64),
        ),
        (
            "node_clock_synchronised",
            "1 if the kernel trusts the date.",
            Some(facts.is_date_synchronised.into()),
        ),
    ]);
}

fn whole_site(out: &mut Writer, site: &Site) {
    let (counts, up) = (&site.partitions, site.nodes.iter().filter(|it| it.state == Presence::Up));
    let mut verdicts =
        super::Verdict::ALL.into_iter().map(|it| (it.name(), Some((it == site.verdict).into())));
    out.labelled("site_verdict", "1 for the verdict of pipit status.", "verdict", &mut verdicts);
    let lost = site.lost.iter().map(|it| it.last.abs_diff(it.first).saturating_add(1));
    out.plain(&[
        ("site_nodes", "Members of the cluster.", Some(site.nodes.len() as u64)),
        ("site_nodes_up", "Members that answer this node.", Some(up.count() as u64)),
        (
            "site_has_controller",
            "1 while a controller is in reach.",
            Some(site.quorum.controller.is_some().into()),
        ),
        ("site_topics", "Topics, internal ones included.", Some(site.topics.len() as u64)),
        (
            "site_groups",
            "Consumer groups.",
            site.more_groups.map(|more| site.groups.len() as u64 + more),
        ),
        ("site_partitions", "Partitions.", Some(counts.total)),
        ("site_offline_partitions", "Partitions without a leader.", Some(counts.offline)),
        (
            "site_under_replicated_partitions",
            "Partitions with a replica out of sync.",
            Some(counts.under_replicated),
        ),
        (
            "site_below_minimum_partitions",
            "Partitions that refuse acks=all.",
            Some(counts.below_minimum),
        ),
        (
            "site_lost_offsets",
            "Offsets whose records may be lost.",
            Some(lost.fold(0, u64::saturating_add)),
        ),
    ]);
    let topics = site.topics.iter().filter(|topic| !topic.internal);
    out.labelled(
        "topic_offsets",
        "Offsets that the topic holds.",
        "topic",
        &mut topics.clone().map(|it| (&*it.name, it.offsets)),
    );
    out.labelled(
        "topic_size_bytes",
        "Size of one copy of the topic.",
        "topic",
        &mut topics.map(|it| (&*it.name, it.bytes)),
    );
    let groups = site.groups.iter();
    out.labelled(
        "group_lag_offsets",
        "Offsets past those that the group has committed.",
        "group",
        &mut groups.clone().map(|it| (&*it.name, it.lag)),
    );
    out.labelled(
        "group_members",
        "Members of the group.",
        "group",
        &mut groups.map(|it| (&*it.name, Some(it.members.into()))),
    );
}

fn uplink(out: &mut Writer, Site { uplink, .. }: &Site) {
    let topics = &uplink.topics;
    let backlog = topics.iter().try_fold(0_u64, |sum, it| Some(sum.saturating_add(it.backlog?)));
    let oldest = topics.iter().filter_map(|it| it.oldest_unsent_seconds).max();
    let is_held_up = uplink.error.is_some() || topics.iter().any(|it| it.failing);
    out.plain(&[
        ("uplink_failing", "1 while an error holds up any topic.", Some(is_held_up.into())),
        (
            "uplink_exactly_once",
            "1 for exactly once, 0 for at least once.",
            uplink.delivery.map(|it| (it == Delivery::ExactlyOnce).into()),
        ),
        ("uplink_backlog_offsets", "Offsets that wait to be forwarded.", backlog),
        (
            "uplink_oldest_unsent_seconds",
            "Age of the oldest of those.",
            oldest.or(backlog.map(|_| 0)),
        ),
        ("uplink_dropped_offsets", "Offsets that were dropped unsent.", Some(uplink.dropped)),
    ]);
    let mut by_topic = |name, help, figure: fn(&TopicReport) -> Option<u64>| {
        out.labelled(name, help, "topic", &mut topics.iter().map(|it| (&*it.name, figure(it))));
    };
    by_topic("uplink_topic_backlog_offsets", "Offsets of the topic that wait.", |it| it.backlog);
    by_topic("uplink_sent_records_total", "Records that have been forwarded.", |it| {
        Some(it.records_sent)
    });
    by_topic("uplink_sent_bytes_total", "Size of their batches.", |it| Some(it.bytes_sent));
    by_topic("uplink_dead_letters_total", "Records that went to the dead-letter topic.", |it| {
        Some(it.dead_letters)
    });
}
