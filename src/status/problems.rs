//! What is wrong with a site, how grave each thing is, and the next step for it.

use serde::Serialize;

use super::Census;
use super::site::{Node, Partition, Presence, Site, Topic, Vitals, address_of};
use super::words::{counted, listed, size, span};
use crate::wire::census::Facts;
use crate::wire::lean::sort_few;
use crate::wire::peer::Boot;
use crate::wire::site::Vacancy;

/// Time enough to get someone there.
const FULL_SOON_SECONDS: u64 = 2 * 86_400;
/// Wears out a 32 GB card in about two years, by the reckoning of `docs/wear.md`.
const HEAVY_BYTES_PER_DAY: u64 = 2_000_000_000;
const DATES_APART_MS: u64 = 60_000;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize)]
#[serde(rename_all = "lowercase")]
pub enum Verdict {
    /// Some records cannot be written or read.
    Failing,
    /// It works, but needs someone.
    Degraded,
    Healthy,
}

impl Verdict {
    pub const ALL: [Self; 3] = [Self::Failing, Self::Degraded, Self::Healthy];

    pub fn name(self) -> &'static str {
        ["failing", "degraded", "healthy"][self as usize]
    }
}

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Serialize)]
#[serde(rename_all = "lowercase")]
pub enum Level {
    Failing,
    Degraded,
    /// Worth knowing, and no reason to go there.
    Note,
}

#[derive(Serialize)]
pub struct Problem {
    pub level: Level,
    /// For programs. It never changes.
    pub kind: &'static str,
    pub text: String,
    pub next_step: String,
}

struct Judge<'a> {
    site: &'a Site,
    census: &'a Census,
    found: Vec<Problem>,
}

pub fn judge(site: &mut Site, census: &Census) {
    let mut judge = Judge { site, census, found: Vec::new() };
    judge.quorum();
    site.nodes.iter().for_each(|node| judge.presence(node));
    judge.partitions();
    judge.plan();
    for node in &site.nodes {
        if let Some((vitals, facts)) = node.vitals.as_ref().zip(census.facts_of(node.id)) {
            judge.card(node, vitals, facts);
        }
    }
    judge.losses();
    judge.uplink();
    judge.dates();
    let mut problems = judge.found;
    sort_few(&mut problems, |problem| problem.level);
    let gravest = problems.first().filter(|problem| problem.level != Level::Note);
    site.verdict = gravest.map_or(Verdict::Healthy, |it| Verdict::ALL[it.level as usize]);
    site.summary = gravest.map_or_else(|| all_is_well(site), |problem| problem.text.clone());
    site.problems = problems;
}

fn all_is_well(site: &Site) -> String {
    match site.nodes.len() {
        1 => "the node is up and takes writes".to_owned(),
        count => format!("all {count} nodes are up, and every replica is in sync"),
    }
}

impl Judge<'_> {
    fn add(&mut self, level: Level, kind: &'static str, text: String, next_step: &str) {
        self.found.push(Problem { level, kind, text, next_step: next_step.to_owned() });
    }

    fn vacancy(&self) -> Option<Vacancy> {
        self.census.facts.iter().filter_map(|(_, facts)| facts.vacancy).max_by_key(|it| it.size)
    }

    /// Where the site is not what its file says.
    fn plan(&mut self) {
        let (count, applied) = (self.site.nodes.len(), &self.census.image.applied);
        if self.census.facts.iter().any(|(_, facts)| facts.has_rival) {
            let text = "another cluster on this network has this site's secret".to_owned();
            let next = "the nodes' logs have its address; read out the one that is not wanted, and give its gateways blank cards";
            self.add(Level::Degraded, "rival-cluster", text, next);
        }
        if self.vacancy().is_some()
            && self.census.facts.iter().any(|(_, facts)| facts.hears_retired)
        {
            let text =
                "a card whose place was taken is back, and may hold records that only it took"
                    .to_owned();
            let next = "read it with `pipit inspect` if it was ever cut off and served clients, and then flash it anew";
            self.add(Level::Degraded, "card-returned", text, next);
        }
        if let Some(Vacancy { size, .. }) = self.vacancy().filter(|it| count < it.size.into()) {
            let text = format!("only {count} of the site's {size} nodes have joined");
            let next = "switch the others on; if they run, the network may block multicast, so list the nodes in cluster.join";
            self.add(Level::Degraded, "too-few-nodes", text, next);
        }
        let differs = |facts: &Facts| {
            facts
                .edition
                .is_some_and(|it| it.revision == applied.edition.revision && it != applied.edition)
        };
        for (id, _) in self.census.facts.iter().filter(|(_, facts)| differs(facts)) {
            let text = format!(
                "the file of node {id} declares other topics or users than revision {} did",
                applied.edition.revision
            );
            self.add(
                Level::Note,
                "declaration",
                text,
                "to apply it, raise cluster.revision there and restart that node",
            );
        }
        for reason in &applied.left_out {
            let text = format!("not applied from the site's file: {reason}");
            self.add(
                Level::Note,
                "declaration",
                text,
                "make that change with `pipit topic alter`; this shows until the next revision",
            );
        }
    }

    fn quorum(&mut self) {
        let quorum = &self.site.quorum;
        if quorum.controller.is_none() {
            let text = format!(
                "no controller is in reach, with {} of {} up, so nothing can fail over",
                quorum.voters_up,
                counted(quorum.voters, "voter")
            );
            let next = "start the voters that are down, or mend the network; if they are gone for good, run `pipit cluster recover`";
            self.add(Level::Failing, "no-quorum", text, next);
        } else if quorum.voters < self.census.image.voters_wanted() as u64
            && self.site.nodes.iter().all(|it| it.state == Presence::Up)
        {
            let text = "the newest nodes have no vote yet, so nothing can fail over".to_owned();
            self.add(Level::Degraded, "node-returning", text, "wait a few seconds");
        } else if self.site.nodes.len() == 2 {
            let text = "two nodes cannot fail over by themselves".to_owned();
            self.add(
                Level::Note,
                "no-failover",
                text,
                "add a third, or a small one with node.witness = true, or see cluster.recover_after",
            );
        }
    }

    fn presence(&mut self, &Node { id, state, .. }: &Node) {
        let members = &self.census.image.members;
        let peer = members.get(&self.site.node).and_then(|me| address_of(&me.endpoints.peer));
        let (kind, text) = match state {
            Presence::Up if members[&id].is_live || self.site.quorum.controller.is_none() => return,
            Presence::Up => {
                let text = format!("node {id} runs, but is not back in the cluster yet");
                let next = "wait a few seconds; if that lasts, see `pipit doctor` on that node";
                return self.add(Level::Degraded, "node-returning", text, next);
            }
            // It has been admitted, and has yet to register.
            _ if members[&id].boot == Boot::default() => {
                let next = "wait a few seconds; if that lasts, see `pipit doctor` on that node";
                return self.add(
                    Level::Degraded,
                    "node-returning",
                    format!("node {id} is joining"),
                    next,
                );
            }
            Presence::Silent => ("node-silent", format!("node {id} does not answer")),
            Presence::Down => ("node-down", format!("node {id} is down")),
        };
        // A blank card would not be let in.
        if self.site.quorum.controller.is_none() {
            return self.add(Level::Degraded, kind, text, "check its power and its network");
        } else if self.census.image.partitions().any(|(.., it)| it.depends_on(id)) {
            let next = format!(
                "check its power and its network, and keep its card, which has the only whole copy of some records; `pipit cluster remove {id} --abandon` gives those up"
            );
            return self.add(Level::Degraded, kind, text, &next);
        } else if let Some(Vacancy { absent_ms, .. }) = self.vacancy() {
            let next = format!(
                "check its power and its network; or give it a blank card with the site's file, which takes over once it has been absent for {}",
                span(absent_ms / 1000)
            );
            return self.add(Level::Degraded, kind, text, &next);
        }
        let next = format!(
            "check its power and its network; to replace it, start pipit on a blank folder with the \
             cluster's secret and `--node-id {id} --join {}`",
            peer.unwrap_or_default()
        );
        self.add(Level::Degraded, kind, text, &next);
    }

    fn add_for(
        &mut self,
        holds: fn(&Partition) -> bool,
        level: Level,
        kind: &'static str,
        [what, next]: [&str; 2],
    ) {
        let count_in =
            |topic: &Topic| topic.partitions.iter().filter(|it| holds(it)).count() as u64;
        let count = self.site.topics.iter().map(count_in).sum();
        if count > 0 {
            let struck = self.site.topics.iter().filter(|topic| count_in(topic) > 0);
            // The user's own first.
            let struck =
                struck.clone().filter(|it| !it.internal).chain(struck.filter(|it| it.internal));
            let names = listed(&mut struck.map(|topic| topic.name.clone()));
            let verb = if count == 1 { "is" } else { "are" };
            self.add(
                level,
                kind,
                format!("{} {verb} {what}, in {names}", counted(count, "partition")),
                next,
            );
        }
    }

    fn partitions(&mut self) {
        let next = "start the nodes that hold them; if those are gone for good, `pipit cluster remove NODE --abandon` goes on without their records";
        self.add_for(Partition::is_offline, Level::Failing, "offline", ["offline", next]);
        let what = "refusing acks=all for lack of replicas in sync";
        let next = "start or replace the nodes that are down";
        self.add_for(Partition::is_below_minimum, Level::Failing, "below-minimum", [what, next]);
        let next = match self.site.nodes.iter().all(|node| node.state == Presence::Up) {
            true => {
                "replicas catch up by themselves; if this number does not fall, check the cards for room and speed with `pipit doctor`"
            }
            false => "that mends itself once the missing nodes are back or replaced",
        };
        let is_short = |it: &Partition| it.is_under_replicated() && !it.is_offline();
        self.add_for(is_short, Level::Degraded, "under-replicated", ["under-replicated", next]);
        if self.site.partitions.moving > 0 {
            let text = format!("{} on the move", counted(self.site.partitions.moving, "partition"));
            self.add(Level::Note, "moving", text, "that ends by itself, if the nodes are up");
        }
        let is_single = |topic: &&Topic| topic.partitions.iter().any(|it| it.replicas.len() == 1);
        let mut singles =
            self.site.topics.iter().filter(is_single).map(|it| it.name.clone()).peekable();
        let brokers = self.census.image.brokers().count();
        if brokers > 1 && singles.peek().is_some() {
            let text = format!("these topics are lost with one card: {}", listed(&mut singles));
            let next = format!("`pipit topic alter TOPIC --replicas {}`", brokers.min(3));
            self.add(Level::Note, "single-replica", text, &next);
        }
    }

    fn card(&mut self, &Node { id, .. }: &Node, vitals: &Vitals, facts: &Facts) {
        let make_room = "shorten a topic's retention.ms with `pipit topic alter`, delete other files there, or raise storage.max_size";
        if let Some(cause) = &facts.trouble {
            let text = format!("the card of node {id} takes no writes ({cause})");
            self.add(
                Level::Failing,
                "card-failing",
                text,
                "run `pipit doctor` there; replace the card if it is not merely full",
            );
        } else if facts.room_bytes <= 0 {
            self.add(
                Level::Failing,
                "disk-full",
                format!("node {id} is full, and refuses records"),
                make_room,
            );
        }
        let is_dropping =
            facts.history.first().map_or(0, |it| it.dropped_offsets) < vitals.dropped_offsets;
        let is_full = is_dropping || facts.room_bytes <= 0;
        if vitals.dropped_offsets > 0 {
            let dropped = counted(vitals.dropped_offsets, "offset");
            let text = format!(
                "node {id} has been full, and has dropped the oldest {dropped} since it started"
            );
            self.add(
                if is_dropping { Level::Degraded } else { Level::Note },
                "dropped",
                text,
                make_room,
            );
        }
        if let Some(seconds) =
            vitals.full_in_seconds.filter(|&it| it < FULL_SOON_SECONDS && !is_full)
        {
            // A burst in a node's first minutes says little about its days.
            let level = if vitals.uptime_seconds < 1800 { Level::Note } else { Level::Degraded };
            let text = format!("node {id} will be full in {} at its recent rate", span(seconds));
            self.add(level, "disk-filling", text, make_room);
        }
        if let Some(bytes) = vitals.flash_bytes_per_day.filter(|&it| it > HEAVY_BYTES_PER_DAY) {
            let text = format!(
                "node {id} writes {} a day at its recent rate, which wears out an SD card",
                size(bytes)
            );
            self.add(Level::Note, "wear", text, "lower storage.flushes_per_second, or use an SSD");
        }
        if !facts.damaged.is_empty() {
            let names =
                listed(&mut facts.damaged.iter().map(|&log| self.census.image.describe(log)));
            let next = "they are mended from other replicas when those are up; replace the card if it happens again";
            self.add(
                Level::Degraded,
                "damaged",
                format!("node {id} has damaged records in {names}"),
                next,
            );
        }
        if facts.set_aside > 0 {
            let text = format!("node {id} has set records aside that the cluster does not have");
            let next = "read them with `pipit consume TOPIC --set-aside`, and then remove the folder set-aside there";
            self.add(Level::Note, "set-aside", text, next);
        }
        for warning in &facts.warnings {
            let next = "mend that in its settings, and restart it";
            self.add(Level::Note, "settings", format!("node {id}: {warning}"), next);
        }
    }

    fn losses(&mut self) {
        if !self.site.lost.is_empty() {
            let mut ranges = self
                .site
                .lost
                .iter()
                .map(|it| format!("{} at {} to {}", it.partition, it.first, it.last));
            let next = "have their producers send them again if they can, and replace the card; this shows until those offsets expire";
            self.add(
                Level::Degraded,
                "lost",
                format!("records may be lost: {}", listed(&mut ranges)),
                next,
            );
        }
        let late = self.site.groups.iter().filter(|group| group.missed > 0);
        let mut late = late.map(|it| format!("{:?} by {}", it.name, it.missed)).peekable();
        if late.peek().is_some() {
            let text =
                format!("groups are behind records that have expired: {}", listed(&mut late));
            let next = "run their consumers more often or keep records longer; `pipit group delete` ends one that is not used";
            self.add(Level::Note, "group-missed", text, next);
        }
    }

    fn uplink(&mut self) {
        let (report, details) = (&self.site.uplink, "`pipit uplink status` has the details");
        let mut failing =
            report.topics.iter().filter(|it| it.failing).map(|it| it.name.clone()).peekable();
        if let Some(error) = &report.error {
            let next =
                "mend that if it is not just the link; the backlog waits, and drains by itself";
            self.add(
                Level::Degraded,
                "uplink-down",
                format!("the uplink is held up: {error}"),
                next,
            );
        } else if failing.peek().is_some() {
            let text = format!("the uplink cannot forward all of {}", listed(&mut failing));
            self.add(Level::Degraded, "uplink-refused", text, details);
        }
        if report.dropped > 0 {
            let text = format!(
                "{} dropped before the uplink could send them",
                counted(report.dropped, "offset")
            );
            self.add(Level::Note, "uplink-dropped", text, details);
        }
    }

    fn dates(&mut self) {
        let dates =
            self.site.nodes.iter().filter_map(|node| Some((node.id, node.vitals.as_ref()?)));
        let mut unsure = dates
            .clone()
            .filter(|it| !it.1.date_synchronised)
            .map(|it| it.0.to_string())
            .peekable();
        let dates = dates.map(|(_, vitals)| vitals.date_ms);
        let apart_ms =
            dates.clone().max().zip(dates.min()).map_or(0, |(last, first)| last.abs_diff(first));
        if unsure.peek().is_some() {
            let mut text = format!("the date is not synchronised on node {}", listed(&mut unsure));
            if apart_ms > DATES_APART_MS {
                text += &format!(", and the dates differ by {}", span(apart_ms / 1000));
            }
            let next = "pipit needs no date; give the site a time server if records must expire by the calendar";
            self.add(Level::Note, "clock", text, next);
        }
    }
}
