//! The status as `pipit status` prints it: the verdict, what to do, and then the facts.

use super::problems::Level;
use super::site::{Node, Presence, Site};
use super::table::table;
use super::words::{counted, or_dash, size, span};
use crate::client::harmless;

const GROUPS_SHOWN: usize = 10;

pub fn lines(site: &Site) -> Vec<String> {
    let mut lines = vec![format!("{}: {}", site.verdict.name().to_uppercase(), site.summary)];
    let problems = |lines: &mut Vec<String>, are_notes: bool| {
        let mut all =
            site.problems.iter().filter(|it| (it.level == Level::Note) == are_notes).peekable();
        lines.extend(all.peek().map(|_| String::new()));
        for problem in all {
            lines.push(format!("{} {}", if are_notes { "note:" } else { "  *  " }, problem.text));
            lines.push(format!("      -> {}", problem.next_step));
        }
    };
    problems(&mut lines, false);
    lines.push(String::new());
    let heading =
        ["NODE", "ADDRESS", "STATE", "ROLE", "LEADS", "DISK", "FULL IN", "FLASH A DAY", "CLOCK"];
    lines.extend(table(&heading, &mut site.nodes.iter().map(|node| node_row(site, node))));
    lines.push(String::new());
    lines.extend(totals(site).map(|(title, text)| format!("{title:12}{text}")));
    if !site.groups.is_empty() {
        let mut rows = site.groups.iter().take(GROUPS_SHOWN).map(|it| {
            vec![
                it.name.clone(),
                it.state.clone(),
                it.members.to_string(),
                or_dash(it.lag, |it| it.to_string()),
            ]
        });
        lines.push(String::new());
        lines.extend(table(&["GROUP", "STATE", "MEMBERS", "LAG"], &mut rows));
        let more =
            site.more_groups.unwrap_or(0) + site.groups.len().saturating_sub(GROUPS_SHOWN) as u64;
        lines.extend((more > 0).then(|| format!("and {more} more; see `pipit group list`")));
    }
    if site.more_groups.is_none() {
        lines.push("the groups whose coordinator is missing are not known".to_owned());
    }
    problems(&mut lines, true);
    lines.iter().map(|line| harmless(line)).collect()
}

fn node_row(site: &Site, node: &Node) -> Vec<String> {
    let role = match () {
        () if node.leaving => "leaving",
        () if site.quorum.controller == Some(node.id) => "controller",
        () if node.witness => "witness",
        () if node.voter => "voter",
        () => "broker",
    };
    let state = match node.state {
        Presence::Up => "up",
        Presence::Silent => "SILENT",
        Presence::Down => "DOWN",
    };
    let vitals = node.vitals.as_ref();
    vec![
        node.id.to_string(),
        or_dash(node.address.clone(), |address| address),
        state.to_owned(),
        role.to_owned(),
        format!("{} of {}", node.leaders, node.replicas),
        or_dash(vitals, |it| format!("{} of {}", size(it.used_bytes), size(it.limit_bytes))),
        or_dash(vitals.and_then(|it| it.full_in_seconds), span),
        or_dash(vitals.and_then(|it| it.flash_bytes_per_day), size),
        or_dash(vitals, |it| {
            if it.date_synchronised { "trusted" } else { "not trusted" }.to_owned()
        }),
    ]
}

fn totals(site: &Site) -> [(&'static str, String); 4] {
    let (quorum, counts, uplink) = (&site.quorum, &site.partitions, &site.uplink);
    let controller = quorum
        .controller
        .map_or("no controller".to_owned(), |it| format!("node {it} is the controller"));
    let backlog =
        uplink.topics.iter().try_fold(0_u64, |sum, it| Some(sum.saturating_add(it.backlog?)));
    let oldest = uplink.topics.iter().filter_map(|it| it.oldest_unsent_seconds).max();
    let forwarding = match (uplink.forwarder, backlog, oldest) {
        (None, ..) => "none".to_owned(),
        (Some(node), None, _) => format!("from node {node}; the backlog is not known"),
        (Some(node), Some(count), Some(oldest)) => {
            format!(
                "from node {node}; a backlog of {}, the oldest {} old",
                counted(count, "offset"),
                span(oldest)
            )
        }
        (Some(node), ..) => format!("from node {node}; no backlog"),
    };
    let for_room = site.nodes.iter().flat_map(|it| &it.vitals).map(|it| it.dropped_offsets);
    let data = match (site.lost.len() as u64, for_room.fold(0, u64::saturating_add), uplink.dropped)
    {
        (0, 0, 0) => "none lost, and none dropped for room since the nodes started".to_owned(),
        (lost, for_room, unsent) => format!(
            "{} lost; offsets dropped: {for_room} for room since the nodes started, {unsent} unsent",
            counted(lost, "range")
        ),
    };
    [
        (
            "Quorum",
            format!("{} of {} up; {controller}", quorum.voters_up, counted(quorum.voters, "voter")),
        ),
        (
            "Partitions",
            format!(
                "{}; {} under-replicated, {} offline",
                counts.total, counts.under_replicated, counts.offline
            ),
        ),
        ("Uplink", forwarding),
        ("Data", data),
    ]
}
