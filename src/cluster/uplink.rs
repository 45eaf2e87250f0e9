//! The uplink's place in the metadata: which node forwards, and how far each topic had come when
//! that was last noted. Every node spares unsent records by it, whatever its own settings.

use std::sync::Arc;

use super::draft::Draft;
use super::image::{Change, Image};
use super::members::leap_of;
use crate::wire::ids::{LogId, TopicId};
use crate::wire::uplink::{BULK, UplinkChange};

impl Image {
    pub fn has_uplink(&self) -> bool {
        self.uplink.forwarder.is_some_and(|node| self.members.contains_key(&node))
    }

    /// `None` unless the log is to be forwarded. That holds for a topic until the forwarder has
    /// seen it and said otherwise.
    pub fn unsent_from(&self, log: LogId) -> Option<i64> {
        self.uplink_rank(log)?;
        let positions = self.topic(log.topic)?.tracking.as_ref().map(|it| &it.progress.positions);
        Some(
            positions
                .and_then(|it| it.get(log.partition as usize))
                .map_or(0, |it| it.offset.max(0)),
        )
    }

    pub fn uplink_rank(&self, log: LogId) -> Option<u8> {
        let topic = self.topic(log.topic).filter(|it| self.has_uplink() && !it.is_internal())?;
        topic.tracking.as_ref().map_or(Some(BULK), |tracking| tracking.rank)
    }
}

impl Draft {
    /// A running forwarder does this itself, and knows what was unsent.
    pub(super) fn note_unwatched_deletion(&mut self, id: TopicId) {
        let (image, mut uplink) = (&self.image, (*self.image.uplink).clone());
        let is_unwatched = uplink.forwarder.is_some_and(|node| !image.is_live(node));
        let is_chosen = image.uplink_rank(LogId { topic: id, partition: 0 }).is_some();
        let Some(topic) = image.topic(id).filter(|_| is_unwatched && is_chosen) else { return };
        let next: Vec<_> =
            topic.logs(id).take(16).filter_map(|log| image.unsent_from(log)).collect();
        uplink.add_notice(format!(
            "topic {:?} was deleted on this site while the forwarder was down; whatever its \
             partitions held from the offsets {next:?} on is unsent, and not counted",
            topic.name
        ));
        let dropped = topic.tracking.as_ref().map_or(0, |it| it.progress.dropped);
        (uplink.version, uplink.dropped) =
            (uplink.version + 1, uplink.dropped.saturating_add(dropped));
        self.apply(Change::Uplink(Arc::new(uplink)));
    }

    /// A change that was made from another version is dropped, and its maker tries again.
    pub fn change_uplink(&mut self, UplinkChange { uplink, topics }: &UplinkChange) {
        if uplink.version == self.image.uplink.version + 1 {
            let is_first = self.image.members.len() == 1 && !self.image.has_uplink();
            if let Some(member) = self.image.members.values().next().filter(|_| is_first) {
                // As it does at each start from now on, or an older image would use these epochs.
                let leap = leap_of(member.boot);
                self.edit_partitions(|_, _, it| {
                    it.leader_epoch = it.leader_epoch.saturating_add(leap)
                });
            }
            self.apply(Change::Uplink(Arc::new(uplink.clone())));
            for (id, tracking) in topics {
                self.apply(Change::Tracking(*id, Arc::new(tracking.clone())));
            }
        }
    }
}
