//! One topic's share of a shipment: its records, gathered into a batch for each far partition, and
//! the progress that holds if they are committed.

use std::sync::Arc;
use std::time::Duration;

use super::far::Want;
use super::outgoing::{Outgoing, Refusal, milliseconds};
use super::pipe::Label;
use super::{Ledger, Settings};
use crate::client::{Topic, partition_for_key};
use crate::wire::ids::TopicId;
use crate::wire::records::{BatchBuilder, Record};
use crate::wire::uplink::{BULK, Piece, Position, Progress};

/// Kafka expires records by their own timestamps, and refuses those from the future.
const FOR_LATE_DATA: [(&str, &str); 3] = [
    ("message.timestamp.type", "CreateTime"),
    ("message.timestamp.before.max.ms", "9223372036854775807"),
    ("message.timestamp.after.max.ms", "9223372036854775807"),
];

pub struct Load {
    pub id: TopicId,
    pub name: Arc<str>,
    pub far_name: String,
    pub rank: u8,
    settings: Vec<(&'static str, String)>,
    pub route: usize,
    pub progress: Progress,
    pub legs: Vec<Leg>,
    pub batch_bytes: usize,
    pub refusals: Vec<Refusal>,
    /// By far partition.
    pub batches: Vec<Option<Box<(Label, BatchBuilder)>>>,
    pub notices: Vec<String>,
}

/// One local partition.
pub struct Leg {
    /// `None` if it has nothing to send, or no more.
    pub until: Option<i64>,
    pub turn: u64,
    pub noted: Option<i64>,
    pub has_moved: bool,
    /// When the record at its position came, at the earliest.
    since_ms: i64,
}

impl Load {
    pub fn of(topic: &Outgoing, settings: &Settings, now: Duration) -> Self {
        let legs = topic.partitions.iter().enumerate().map(|(index, backlog)| Leg {
            until: topic.reach(index, now).ok(),
            turn: backlog.turn,
            noted: backlog.noted,
            has_moved: false,
            since_ms: i64::MIN,
        });
        Self {
            id: topic.id,
            name: topic.name.clone(),
            far_name: settings.far_name(&topic.name),
            rank: topic.rank.unwrap_or(BULK),
            settings: topic.settings.clone(),
            route: 0,
            progress: topic.progress.clone(),
            legs: legs.collect(),
            batch_bytes: topic.batch_bytes(now),
            refusals: topic.refusals.clone(),
            batches: Vec::new(),
            notices: Vec::new(),
        }
    }

    pub fn want(&self) -> Want<'_> {
        let mut settings = vec![("retention.ms", "-1")];
        settings.extend(self.settings.iter().map(|(name, value)| (*name, &**value)));
        let essential = settings.len();
        settings.extend(FOR_LATE_DATA);
        Want { name: &self.far_name, partitions: self.legs.len() as i32, settings, essential }
    }

    pub fn set_route(&mut self, route: usize, far: &Topic) {
        let old_id = std::mem::replace(&mut self.progress.far_id, far.id);
        if ![far.id, [0; 16]].contains(&old_id) {
            self.notices.push(format!(
                "far topic {:?} has been deleted and made again; the first {} records that this \
                 site sent went with the old one, and are not sent again",
                far.name, self.progress.records
            ));
        }
        self.route = route;
        self.batches.resize_with(far.partition_count() as usize, || None);
    }

    pub fn has_moved(&self) -> bool {
        self.legs.iter().any(|leg| leg.has_moved)
    }

    /// With as many partitions on both sides a record keeps its own, however its producer chose it.
    /// `spread` keeps many sites' records without keys from landing in the same few.
    pub fn far_partition(&self, partition: i32, record: &Record<'_>, spread: i32) -> usize {
        let count = self.batches.len() as i32;
        match record.key {
            _ if self.batches.len() == self.legs.len() => partition as usize,
            Some(key) => partition_for_key(key, count) as usize,
            None => ((spread % count + partition) % count) as usize,
        }
    }

    /// Accounts for a piece that does not start at the position. False if it starts before: that is
    /// committed by itself, since the ledger forgets refusals that lie below its position.
    pub fn begin_piece(&mut self, partition: i32, piece: &Piece) -> bool {
        let (offset, start) =
            (self.progress.positions[partition as usize].offset, piece.offsets.start);
        if start > offset {
            self.progress.note_gap(partition, offset..start);
        } else if start < offset {
            self.notices.push(format!(
                "{}-{partition} has been cut back below offset {offset}, which was forwarded; \
                 forwarding goes on at {start}",
                self.name
            ));
            self.progress.positions[partition as usize] = Position { offset: start, epoch: -1 };
            let leg = &mut self.legs[partition as usize];
            (leg.until, leg.has_moved) = (None, true);
        }
        start >= offset
    }

    /// All of the piece before `position` is on its way.
    pub fn advance(&mut self, partition: i32, position: Position, piece: &Piece, now: Duration) {
        for lost in piece.lost.iter().filter(|lost| lost.start < position.offset) {
            self.progress.note_gap(partition, lost.start..lost.end.min(position.offset));
        }
        let leg = &mut self.legs[partition as usize];
        if position.offset == piece.offsets.end {
            leg.since_ms = milliseconds(now).saturating_sub(piece.age_ms);
        }
        leg.has_moved = true;
        leg.until.take_if(|until| *until <= position.offset);
        self.progress.positions[partition as usize] = position;
    }

    /// The far side has committed it. Whatever came after `started` was not part of it.
    pub fn conclude(self, ledger: &mut Ledger, turn: u64, started: Duration, now: Duration) {
        self.notices.into_iter().for_each(|notice| ledger.notice(notice));
        let interval = ledger.settings.interval;
        let Some(topic) = ledger.topic(self.id) else { return };
        let is_limited = topic.partitions.iter().any(|it| it.held_at.or(it.horizon).is_some());
        for (backlog, leg) in topic.partitions.iter_mut().zip(&self.legs) {
            let is_through = leg.until.is_none() && !is_limited;
            let since_ms = if is_through { milliseconds(started) } else { leg.since_ms };
            if leg.has_moved {
                backlog.since_ms = backlog.since_ms.max(Some(since_ms));
                (backlog.turn, backlog.noted, backlog.unreadable_until) = (turn, None, None);
            }
        }
        (topic.sent_at, topic.retry, topic.has_stumbled) = (Some(now), Default::default(), false);
        let has_more = self.legs.iter().any(|leg| leg.until.is_some())
            || topic.partitions.iter().any(|it| it.horizon.is_some());
        topic.rests_until = if has_more { now } else { started + interval };
        ledger.adopt(self.id, self.progress, now);
        if let Some(topic) = ledger.topic(self.id)
            && topic.partitions.iter().all(|it| it.held_at.is_none())
        {
            topic.trial = Default::default();
        }
    }
}
