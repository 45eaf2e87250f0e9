//! The site's status, as `/status.json` has it. `docs/status.md` describes each field.

use std::ops::Range;

use serde::Serialize;

use super::Census;
use super::history::{Charts, growth_per_day};
use super::problems::{self, Problem, Verdict};
use crate::cluster::{self, Member, Standing};
use crate::uplink::Report;
use crate::wire::census::{Facts, GroupFacts, Led};
use crate::wire::ids::{LogId, NodeId, show_id};
use crate::wire::kafka::OFFSETS_TOPIC;
use crate::wire::peer::{Listener, Nodes};

/// Those with the most lag.
const GROUPS_MAX: usize = 200;
const LOST_MAX: usize = 100;

#[derive(Serialize)]
pub struct Site {
    pub verdict: Verdict,
    pub summary: String,
    pub problems: Vec<Problem>,
    pub cluster_id: String,
    pub node: NodeId,
    pub quorum: Quorum,
    pub partitions: Counts,
    pub nodes: Vec<Node>,
    pub topics: Vec<Topic>,
    pub groups: Vec<Group>,
    /// `None` while some coordinator has not answered.
    pub more_groups: Option<u64>,
    pub uplink: Report,
    pub lost: Vec<Lost>,
    pub history: Charts,
}

#[derive(Serialize)]
pub struct Quorum {
    pub controller: Option<NodeId>,
    pub voters: u64,
    pub voters_up: u64,
}

/// The internal topics' partitions count too.
#[derive(Default, Serialize)]
pub struct Counts {
    pub total: u64,
    pub offline: u64,
    pub under_replicated: u64,
    pub below_minimum: u64,
    pub moving: u64,
}

#[derive(Clone, Copy, PartialEq, Serialize)]
#[serde(rename_all = "lowercase")]
pub enum Presence {
    Up,
    /// The cluster has not given it up, but it did not answer.
    Silent,
    Down,
}

#[derive(Serialize)]
pub struct Node {
    pub id: NodeId,
    pub address: Option<String>,
    pub state: Presence,
    pub voter: bool,
    pub witness: bool,
    pub leaving: bool,
    pub replicas: u64,
    pub leaders: u64,
    pub vitals: Option<Vitals>,
}

#[derive(Serialize)]
pub struct Vitals {
    pub version: String,
    pub uptime_seconds: u64,
    pub connections: u32,
    pub used_bytes: u64,
    pub limit_bytes: u64,
    pub full_in_seconds: Option<u64>,
    pub flash_bytes_per_day: Option<u64>,
    pub date_ms: i64,
    pub date_synchronised: bool,
    pub dropped_offsets: u64,
}

#[derive(Serialize)]
pub struct Topic {
    pub name: String,
    pub internal: bool,
    /// This and the next are `None` while any partition's leader has not answered.
    pub offsets: Option<u64>,
    pub bytes: Option<u64>,
    pub partitions: Vec<Partition>,
}

#[derive(Serialize)]
pub struct Partition {
    pub leader: Option<NodeId>,
    pub replicas: Nodes,
    pub in_sync: Nodes,
    #[serde(skip)]
    pub wanted: usize,
    #[serde(skip)]
    pub minimum: usize,
}

#[derive(Default, Serialize)]
pub struct Group {
    pub name: String,
    pub state: String,
    pub members: u32,
    pub client_ids: Vec<String>,
    pub lag: Option<u64>,
    /// Offsets that expired before it read them.
    pub missed: u64,
}

#[derive(Serialize)]
pub struct Lost {
    pub partition: String,
    pub first: i64,
    pub last: i64,
}

impl Partition {
    pub fn is_offline(&self) -> bool {
        self.leader.is_none()
    }

    pub fn is_under_replicated(&self) -> bool {
        self.in_sync.len() < self.wanted
    }

    /// It has a leader, which refuses `acks=all`.
    pub fn is_below_minimum(&self) -> bool {
        !self.is_offline() && self.in_sync.len() < self.minimum
    }
}

pub fn address_of(listener: &Listener) -> Option<String> {
    let ip = listener.interfaces.first()?.address;
    Some(std::net::SocketAddr::new(ip, listener.port).to_string())
}

fn length(offsets: &Range<i64>) -> u64 {
    offsets.end.max(offsets.start).abs_diff(offsets.start)
}

fn sum(total: Option<u64>, more: Option<u64>) -> Option<u64> {
    Some(total?.saturating_add(more?))
}

/// What the leaders have told, in the order of the logs.
struct Leaders<'a>(Vec<(NodeId, &'a Led)>);

impl<'a> Leaders<'a> {
    fn of(census: &'a Census) -> Self {
        let all =
            census.facts.iter().flat_map(|(node, facts)| facts.led.iter().map(|led| (*node, led)));
        // One that has not heard of its successor yet gives way.
        let is_rightful = |(node, led): &(NodeId, &Led)| {
            census.image.partition(led.log).is_some_and(|it| it.leader.is_none_or(|it| it == *node))
        };
        let mut all: Vec<_> = all.filter(is_rightful).collect();
        all.sort_unstable_by_key(|(_, led)| led.log);
        Self(all)
    }

    fn get(&self, log: LogId) -> Option<(NodeId, &'a Led)> {
        self.0.binary_search_by_key(&log, |(_, led)| led.log).ok().map(|place| self.0[place])
    }
}

impl Site {
    pub fn of(census: &Census) -> Self {
        let (image, leaders) = (&census.image, Leaders::of(census));
        let nodes: Vec<_> =
            image.members.iter().map(|(&id, it)| Node::of(census, id, it)).collect();
        let count = |holds: fn(&Node) -> bool| nodes.iter().filter(|it| holds(it)).count() as u64;
        let voters_up = count(|it| it.voter && it.state == Presence::Up);
        let forwarder =
            image.uplink.forwarder.and_then(|node| census.facts_of(node)?.uplink.as_ref());
        let uplink = forwarder.and_then(|json| serde_json::from_slice(json).ok());
        let lost = leaders.0.iter().flat_map(|(_, led)| led.lost.iter().map(|it| (led.log, it)));
        let lost = lost.take(LOST_MAX).map(|(log, offsets)| Lost {
            partition: image.describe(log),
            first: offsets.start,
            last: offsets.end.saturating_sub(1),
        });
        let mut site = Self {
            verdict: Verdict::Healthy,
            summary: String::new(),
            problems: Vec::new(),
            cluster_id: show_id(image.mark.id),
            node: census.me,
            quorum: Quorum {
                controller: census.controller,
                voters: count(|it| it.voter),
                voters_up,
            },
            partitions: Counts::default(),
            nodes,
            topics: Vec::new(),
            groups: Vec::new(),
            more_groups: None,
            uplink: uplink.unwrap_or_else(|| Report::as_noted(image, &census.uplink, census.clock)),
            lost: lost.collect(),
            history: Charts::of(&mut census.facts.iter().map(|(_, facts)| facts)),
        };
        site.add_topics(census, &leaders);
        site.add_groups(census, &leaders);
        problems::judge(&mut site, census);
        site
    }

    fn node_mut(&mut self, id: NodeId) -> Option<&mut Node> {
        let place = self.nodes.binary_search_by_key(&id, |node| node.id).ok()?;
        Some(&mut self.nodes[place])
    }

    fn add_topics(&mut self, census: &Census, leaders: &Leaders<'_>) {
        for (id, topic) in census.image.topics() {
            let (mut offsets, mut bytes, mut partitions) = (Some(0), Some(0), Vec::new());
            for (log, partition) in topic.logs(id).zip(&topic.partitions) {
                let (leader, led) = leaders.get(log).unzip();
                offsets = sum(offsets, led.map(|led| length(&led.offsets)));
                bytes = sum(bytes, led.map(|led| led.bytes));
                partitions.push(self.add_partition(partition, leader));
            }
            let (name, internal) = (topic.name.to_string(), topic.is_internal());
            self.topics.push(Topic { name, internal, offsets, bytes, partitions });
        }
    }

    /// `heard` is the node that has said that it leads, as one may do without a controller.
    fn add_partition(&mut self, known: &cluster::Partition, heard: Option<NodeId>) -> Partition {
        let mut is_there =
            |id: &NodeId| self.node_mut(*id).is_some_and(|it| it.state != Presence::Down);
        let leader = heard.or(known.leader.filter(&mut is_there));
        let in_sync = known.replicas.iter().copied();
        let partition = Partition {
            leader,
            replicas: known.replicas.clone(),
            in_sync: in_sync
                .filter(|id| Some(*id) == leader || known.in_sync.contains(id) && is_there(id))
                .collect(),
            wanted: known
                .replicas
                .len()
                .saturating_sub(known.moving.as_ref().map_or(0, |it| it.adding().len())),
            minimum: known.min_in_sync.into(),
        };
        for &id in &known.replicas {
            if let Some(node) = self.node_mut(id) {
                node.replicas += 1;
                node.leaders += u64::from(leader == Some(id));
            }
        }
        let counts = &mut self.partitions;
        counts.total += 1;
        counts.offline += u64::from(partition.is_offline());
        counts.under_replicated += u64::from(partition.is_under_replicated());
        counts.below_minimum += u64::from(partition.is_below_minimum());
        counts.moving += u64::from(known.moving.is_some());
        partition
    }

    fn add_groups(&mut self, census: &Census, leaders: &Leaders<'_>) {
        let all = census.facts.iter().flat_map(|(_, facts)| &facts.groups);
        let mut groups: Vec<_> = all.map(|facts| Group::of(facts, leaders)).collect();
        let mut order: Vec<_> = groups.iter().map(|it| (false, 0, &*it.name)).zip(0..).collect();
        // Two nodes may both claim a group during a failover.
        order.sort_unstable();
        order.dedup_by_key(|it| it.0.2);
        order.iter_mut().for_each(|(key, place)| {
            let lag = groups[*place].lag;
            (key.0, key.1) = (lag.is_some(), u64::MAX - lag.unwrap_or(0));
        });
        order.sort_unstable();
        let untold: u64 = census.facts.iter().map(|(_, it)| u64::from(it.more_groups)).sum();
        let has_all = self.topics.iter().all(|it| it.name != OFFSETS_TOPIC || it.offsets.is_some());
        self.more_groups = has_all.then(|| untold + order.len().saturating_sub(GROUPS_MAX) as u64);
        let places: Vec<usize> = order.iter().take(GROUPS_MAX).map(|it| it.1).collect();
        self.groups = places.into_iter().map(|place| std::mem::take(&mut groups[place])).collect();
    }
}

impl Node {
    fn of(census: &Census, id: NodeId, member: &Member) -> Self {
        let facts = census.facts_of(id);
        let client = member.endpoints.clients.first();
        let advertised = client.and_then(|it| it.advertised.as_ref());
        Self {
            id,
            address: (advertised.map(|(host, port)| format!("{host}:{port}")))
                .or_else(|| address_of(&client?.listener)),
            state: match facts {
                Some(_) => Presence::Up,
                // Without a controller nobody is given up, and the answers are all there is to go by.
                None if member.is_live && census.controller.is_some() => Presence::Silent,
                None => Presence::Down,
            },
            voter: member.is_voter,
            witness: member.is_witness,
            leaving: member.standing == Standing::Leaving,
            replicas: 0,
            leaders: 0,
            vitals: facts.map(Vitals::of),
        }
    }
}

impl Vitals {
    fn of(facts: &Facts) -> Self {
        let (used_bytes, room_bytes) =
            (facts.totals.sample.used_bytes, facts.room_bytes.max(0) as u64);
        let growth = growth_per_day(facts, |it| it.used_bytes);
        Self {
            version: facts.version.clone(),
            uptime_seconds: facts.uptime_ms / 1000,
            connections: facts.connections,
            used_bytes,
            limit_bytes: used_bytes.saturating_add(room_bytes),
            full_in_seconds: growth
                .and_then(|it| room_bytes.saturating_mul(86_400).checked_div(it)),
            flash_bytes_per_day: growth_per_day(facts, |it| it.flash_bytes),
            date_ms: facts.date_ms,
            date_synchronised: facts.is_date_synchronised,
            dropped_offsets: facts.totals.sample.dropped_offsets,
        }
    }
}

impl Group {
    fn of(facts: &GroupFacts, leaders: &Leaders<'_>) -> Self {
        let (mut lag, mut missed) = (Some(0), 0_u64);
        for &(log, offset) in &facts.offsets {
            let held = leaders.get(log).map(|(_, led)| &led.offsets);
            lag = sum(lag, held.map(|held| length(&(offset.max(held.start)..held.end))));
            missed = missed.saturating_add(held.map_or(0, |held| length(&(offset..held.start))));
        }
        let GroupFacts { name, state, members, client_ids, .. } = facts;
        Self {
            name: name.clone(),
            state: state.clone(),
            members: *members,
            client_ids: client_ids.clone(),
            lag,
            missed,
        }
    }
}
