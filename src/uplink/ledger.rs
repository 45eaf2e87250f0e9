//! What the core and the forwarder's thread share. Neither holds it across anything that waits.

use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::time::Duration;

use super::outgoing::{Outgoing, Problem};
use super::settings::{Chooser, Delivery, Settings};
use crate::cluster::Image;
use crate::wire::ids::{LogId, NodeId, TopicId, show_id};
use crate::wire::kafka::ErrorCode;
use crate::wire::uplink::{Chore, Extent, Piece, Position, Progress, Uplink, UplinkChange};

#[derive(Clone)]
pub struct SharedLedger(Arc<Mutex<Ledger>>);

pub struct Ledger {
    pub(super) settings: Settings,
    chooser: Chooser,
    /// Rises whenever this node begins or ends as the forwarder. Work from an earlier one is void.
    pub(super) tenure: u64,
    pub is_forwarder: bool,
    /// Whether no other node can have been appointed meanwhile.
    pub is_sure: bool,
    pub is_cut_off: bool,
    /// The date less the running time.
    pub date_lead_ms: i64,
    pub(super) cluster_id: String,
    pub(super) uplink: Uplink,
    /// Every topic of the site, by id.
    pub(super) topics: Vec<Outgoing>,
    /// Whether the metadata may be behind.
    pub is_dirty: bool,
    /// With the reason, if it is less than was hoped for.
    pub(super) delivery: Option<(Delivery, Option<String>)>,
    /// Of the link as a whole, while it lasts.
    pub(super) problem: Option<Problem>,
    /// The forwarder's one errand: its number, what the core is yet to take, and the answer. No log
    /// means the dead-letter topic.
    pub errand_id: u64,
    pub errand: Option<(Option<LogId>, Chore)>,
    pub answer: Option<Result<Piece, ErrorCode>>,
}

impl SharedLedger {
    pub fn new(settings: Settings) -> Self {
        let (cluster_id, uplink, topics, delivery, problem, errand, answer) = Default::default();
        Self(Arc::new(Mutex::new(Ledger {
            chooser: Chooser::new(&settings),
            settings,
            tenure: 0,
            is_forwarder: false,
            is_sure: false,
            is_cut_off: false,
            date_lead_ms: 0,
            cluster_id,
            uplink,
            topics,
            is_dirty: false,
            delivery,
            problem,
            errand_id: 0,
            errand,
            answer,
        })))
    }

    pub fn lock(&self) -> MutexGuard<'_, Ledger> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

impl Ledger {
    /// What makes this node the forwarder.
    pub fn claim(&mut self, me: NodeId, image: &Image) -> Option<UplinkChange> {
        self.load(image, false);
        self.uplink.forwarder = Some(me);
        let change = self.change_from(image);
        self.topics = Vec::new();
        change
    }

    /// `as_noted` takes the topics that the metadata calls chosen, and not those of the settings.
    pub(super) fn load(&mut self, image: &Image, as_noted: bool) {
        (self.cluster_id, self.uplink) = (show_id(image.mark.id), (*image.uplink).clone());
        (self.topics, self.delivery, self.problem) = Default::default();
        self.follow_topics(image, as_noted);
    }

    /// Takes in the metadata, and says whether that must soon hear of new or deleted topics.
    pub fn review(&mut self, view: Option<(NodeId, &Image)>) -> bool {
        let image = view.filter(|(me, image)| image.uplink.forwarder == Some(*me)).map(|it| it.1);
        if self.is_forwarder != image.is_some() {
            (self.is_forwarder, self.tenure) = (image.is_some(), self.tenure + 1);
            self.topics = Vec::new();
            image.into_iter().for_each(|image| self.load(image, false));
        }
        let Some(image) = image else { return false };
        let had_deletions = self.topics.iter().any(|topic| image.topic(topic.id).is_none());
        self.follow_topics(image, false);
        let noted_rank = |id| Some(image.topic(id)?.tracking.as_ref()?.rank);
        had_deletions || self.topics.iter().any(|topic| noted_rank(topic.id) != Some(topic.rank))
    }

    fn follow_topics(&mut self, image: &Image, as_noted: bool) {
        let is_gone = |it: &mut Outgoing| image.topic(it.id).is_none();
        for gone in self.topics.extract_if(.., is_gone).collect::<Vec<_>>() {
            self.note_deletion(&gone);
        }
        let all = image.topics_from(TopicId([0; 16])).filter(|(_, topic)| !topic.is_internal());
        for (place, (id, topic)) in all.enumerate() {
            if self.topics.get(place).is_none_or(|known| known.id != id) {
                let noted = topic.tracking.as_ref().filter(|_| as_noted).map(|it| it.rank);
                let rank = noted.unwrap_or_else(|| self.chooser.rank(&topic.name));
                self.topics.insert(place, Outgoing::new(id, topic, rank, image.has_uplink()));
                self.is_dirty = true;
            }
            let known = &self.topics[place];
            if known.partitions.len() < topic.partitions.len()
                && known.partitions.iter().any(|it| it.since_ms.is_some())
            {
                self.notice(format!(
                    "topic {:?} gained partitions while it had a backlog, so a key's records from \
                     before that may arrive after later ones",
                    topic.name
                ));
            }
            self.topics[place].update(topic);
        }
    }

    fn note_deletion(&mut self, gone: &Outgoing) {
        if gone.rank.is_none() {
            return;
        }
        let (mut count, mut ranges) = (0, String::new());
        for index in 0..gone.partitions.len() {
            let unsent = gone.unsent(index);
            count = unsent.end.abs_diff(unsent.start).saturating_add(count);
            if !unsent.is_empty() && ranges.len() < 200 {
                ranges += &format!(", {} to {} in partition {index}", unsent.start, unsent.end - 1);
            }
        }
        if gone.partitions.iter().any(|it| it.extent.is_none()) {
            ranges += ", and perhaps more in partitions that had no leader";
        }
        self.uplink.dropped =
            self.uplink.dropped.saturating_add(count).saturating_add(gone.progress.dropped);
        self.notice(format!(
            "topic {:?} was deleted on this site with {count} offsets unsent{ranges}; a new one of \
             that name is forwarded from its start",
            gone.name
        ));
    }

    pub(super) fn notice(&mut self, text: String) {
        if self.uplink.notices.last() != Some(&text) {
            log::warn!("uplink: {text}");
        }
        self.uplink.add_notice(text);
        self.is_dirty = true;
    }

    pub(super) fn topic(&mut self, id: TopicId) -> Option<&mut Outgoing> {
        let place = self.topics.binary_search_by_key(&id, |it| it.id).ok()?;
        Some(&mut self.topics[place])
    }

    pub(super) fn chosen(&self) -> impl Iterator<Item = &Outgoing> {
        self.topics.iter().filter(|it| it.rank.is_some())
    }

    pub fn set_extent(&mut self, log: LogId, extent: Extent, now: Duration) {
        let Some(topic) = self.topic(log.topic) else { return };
        let dropped = topic.set_extent(log.partition as usize, extent, now);
        if !dropped.is_empty() {
            log::warn!(
                "uplink: offsets {} to {} of {}-{} were dropped while they waited to be forwarded",
                dropped.start,
                dropped.end - 1,
                topic.name,
                log.partition
            );
        }
    }

    /// What the metadata lacks, if anything.
    pub fn change_from(&mut self, image: &Image) -> Option<UplinkChange> {
        let tracked = |id| image.topic(id).and_then(|topic| topic.tracking.as_deref());
        let all = self.topics.iter().map(|it| (it.id, it.tracking()));
        let topics: Vec<_> = all.filter(|(id, tracking)| tracked(*id) != Some(tracking)).collect();
        self.uplink.version = image.uplink.version;
        self.is_dirty = !topics.is_empty() || self.uplink != *image.uplink;
        let uplink = Uplink { version: image.uplink.version + 1, ..self.uplink.clone() };
        self.is_dirty.then_some(UplinkChange { uplink, topics })
    }

    /// Positions that were reached in one place say nothing of another.
    pub(super) fn set_destination(&mut self, destination: String, now: Duration) {
        let old = std::mem::replace(&mut self.uplink.destination, destination);
        if old.is_empty() || old == self.uplink.destination {
            return;
        }
        self.uplink.bookmark = Default::default();
        for topic in &mut self.topics {
            let positions = vec![Position::UNSET; topic.partitions.len()];
            topic.progress = Progress { positions, ..Progress::default() };
            topic.settle(now);
        }
        self.notice(format!(
            "the far side was {old} and is now {}; it gets all that this site holds and has not \
             sent there before",
            self.uplink.destination
        ));
    }

    pub(super) fn set_delivery(&mut self, in_force: (Delivery, Option<String>)) {
        if self.delivery.as_ref() != Some(&in_force) {
            match &in_force.1 {
                Some(reason) => log::warn!("uplink: forwarding at least once: {reason}"),
                None => log::info!("uplink: forwarding exactly once"),
            }
        }
        self.delivery = Some(in_force);
    }

    /// Takes progress that the far side has committed, unless there is newer.
    pub(super) fn adopt(&mut self, id: TopicId, progress: Progress, now: Duration) {
        if let Some(topic) = self.topic(id).filter(|it| it.progress.serial < progress.serial) {
            topic.progress = progress;
            topic.settle(now);
            self.is_dirty = true;
        }
    }

    /// The same for progress that was read there, and so may be from another life of the site.
    pub(super) fn recover(&mut self, id: TopicId, progress: Progress, now: Duration) {
        if let Some(topic) = self.topic(id).filter(|it| it.progress.serial < progress.serial) {
            let own = topic.partitions.iter_mut().zip(&topic.progress.positions);
            own.for_each(|(backlog, position)| _ = backlog.noted.get_or_insert(position.offset));
        }
        self.adopt(id, progress, now);
    }
}
