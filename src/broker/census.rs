//! Gathering the site's status: every node is asked for its facts, and those that answer in time
//! count. Everyone who waits shares the next census, so a crowd costs no more than one asker.

use std::time::Duration;

use super::Broker;
use super::jobs::Task;
use crate::cluster::LinkId;
use crate::status::{Census, Format, History};
use crate::wire::census::{CensusMessage, Facts, Led, Sample, Totals};
use crate::wire::ids::NodeId;
use crate::wire::kafka::ReplyTo;
use crate::wire::peer::Message;

/// For a node that the cluster still takes for live.
const ANSWER_TIMEOUT: Duration = Duration::from_millis(800);
/// Between the starts of two, so that askers cannot take the network thread from producers.
const PAUSE: Duration = Duration::from_millis(50);
/// Each gets a copy of the answer.
const ASKERS_MAX: usize = 16;

#[derive(Default)]
pub struct Gathering {
    pub totals: Totals,
    pub is_date_synchronised: bool,
    pub warnings: Vec<String>,
    history: History,
    /// Those of the next census, and those of the one under way.
    waiting: Vec<(ReplyTo, Format)>,
    served: Vec<(ReplyTo, Format)>,
    round: Option<Round>,
    last_id: u64,
    next_at: Duration,
}

struct Round {
    deadline: Duration,
    /// Each with the link on which it has been asked.
    awaited: Vec<(NodeId, Option<LinkId>)>,
    facts: Vec<(NodeId, Facts)>,
}

impl Gathering {
    pub fn next_deadline(&self) -> Option<Duration> {
        let starts = self.served.is_empty() && !self.waiting.is_empty();
        self.round.as_ref().map(|round| round.deadline).or(starts.then_some(self.next_at))
    }

    pub fn forget(&mut self, connection: u64) {
        self.waiting.retain(|(to, _)| to.connection != connection);
    }
}

impl Broker {
    /// What the operator should know for as long as the node runs.
    pub fn set_warnings(&mut self, warnings: Vec<String>) {
        self.gathering.warnings = warnings;
    }

    fn totals(&self) -> Totals {
        let (totals, wear) = (self.gathering.totals, self.logs.wear());
        let (flash_bytes, used_bytes) = (wear.written_bytes, self.logs.usage().used_bytes);
        let dropped_offsets = self.replicas.dropped_offsets();
        let sample = Sample { flash_bytes, used_bytes, dropped_offsets, ..totals.sample };
        Totals { sample, flushes: wear.flushes, ..totals }
    }

    pub(super) fn keep_history(&mut self) {
        if self.gathering.history.is_due(self.clock.now) {
            let sample = self.totals().sample;
            self.gathering.history.take(self.clock.now, sample);
        }
    }

    fn facts(&self) -> Facts {
        let led = self.logs.ids().filter(|&log| self.replicas.leader(log).is_some());
        let led = led.filter_map(|log| {
            let held = self.logs.get(log)?;
            let (offsets, lost) =
                (held.summary.start..held.summary.watermark, held.summary.lost.clone());
            Some(Led { log, offsets, bytes: held.size_bytes(), lost })
        });
        let (groups, more_groups) =
            self.cluster.image().map(|it| self.groups.facts(it)).unwrap_or_default();
        Facts {
            version: env!("CARGO_PKG_VERSION").to_owned(),
            uptime_ms: self.clock.now.as_millis() as u64,
            date_ms: self.clock.wall_ms,
            is_date_synchronised: self.gathering.is_date_synchronised,
            connections: self.connections.count() as u32,
            room_bytes: self.logs.room_bytes(),
            trouble: self.logs.trouble().map(|it| it.cause.clone()),
            set_aside: self.logs.usage().set_aside,
            warnings: self.gathering.warnings.clone(),
            vacancy: self.settings.cluster.vacancy(),
            edition: self.cluster.edition(),
            has_rival: self.cluster.has_rival(self.clock.now),
            hears_retired: self.cluster.hears_retired(self.clock.now),
            totals: self.totals(),
            history: self.gathering.history.samples(),
            led: led.collect(),
            damaged: self.logs.holes().map(|(log, _)| log).collect(),
            groups,
            more_groups,
            uplink: self.uplink_report(),
        }
    }

    /// False if too many are waiting already.
    pub(super) fn await_census(&mut self, to: ReplyTo, format: Format) -> bool {
        let has_room = self.gathering.waiting.len() < ASKERS_MAX;
        self.gathering.waiting.extend(has_room.then_some((to, format)));
        has_room
    }

    pub(super) fn census_message(&mut self, link: LinkId, message: CensusMessage) {
        match message {
            CensusMessage::Ask { id } => {
                let answer = CensusMessage::Answer { id, facts: Box::new(self.facts()) };
                self.cluster.links.send_on(link, &Message::Census(answer));
            }
            CensusMessage::Answer { id, facts } => {
                let round = self.gathering.round.as_mut().filter(|_| id == self.gathering.last_id);
                if let Some(round) = round
                    && let Some(place) = round.awaited.iter().position(|it| it.1 == Some(link))
                {
                    round.facts.push((round.awaited.swap_remove(place).0, *facts));
                }
            }
        }
    }

    pub(super) fn poll_census(&mut self) {
        let (now, gathering) = (self.clock.now, &mut self.gathering);
        let Some((me, image, links)) = self.cluster.view_and_links() else {
            // Their connections are closed.
            gathering.waiting.clear();
            gathering.round.take().into_iter().for_each(|_| gathering.served.clear());
            return;
        };
        if gathering.served.is_empty() && !gathering.waiting.is_empty() && now >= gathering.next_at
        {
            let awaited =
                image.members.keys().filter(|&&node| node != me).map(|&node| (node, None));
            gathering.round = Some(Round {
                deadline: now + ANSWER_TIMEOUT,
                awaited: awaited.collect(),
                facts: Vec::new(),
            });
            gathering.served = std::mem::take(&mut gathering.waiting);
            (gathering.last_id, gathering.next_at) = (gathering.last_id + 1, now + PAUSE);
        }
        let Some(round) = &mut gathering.round else { return };
        round.awaited.retain_mut(|(node, asked_on)| {
            let Some(member) = image.members.get(node) else { return false };
            let link = links.to(member.store).filter(|it| it.1.cluster.is_some()).map(|it| it.0);
            match link {
                Some(link) if asked_on.replace(link) != Some(link) => links
                    .send_on(link, &Message::Census(CensusMessage::Ask { id: gathering.last_id })),
                None if member.is_live => {
                    links.want_store(now, member.store, &member.endpoints.peer)
                }
                _ => {}
            }
            link.is_some() || member.is_live
        });
        let Some(Round { mut facts, .. }) =
            gathering.round.take_if(|it| it.awaited.is_empty() || now >= it.deadline)
        else {
            return;
        };
        let image = image.clone();
        facts.push((me, self.facts()));
        let (uplink, clock) = (self.settings.uplink.clone(), self.clock);
        let census =
            Census { me, image, controller: self.cluster.controller_node(), facts, uplink, clock };
        let mut formats = Vec::new();
        for &(_, format) in &self.gathering.served {
            formats.extend(Some(format).filter(|format| !formats.contains(format)));
        }
        self.start(Task::Render(Box::new(census), formats));
    }

    pub(super) fn census_rendered(&mut self, bodies: &[(Format, Vec<u8>)]) {
        for (to, format) in std::mem::take(&mut self.gathering.served) {
            let Some((_, body)) = bodies.iter().find(|it| it.0 == format) else { continue };
            match to.version {
                super::http::VERSION => self.reply_http(to, |manner| manner.census(body)),
                _ => self.answer_with_json(to, body),
            }
        }
    }
}
