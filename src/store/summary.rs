//! What is known of a log without reading it. The core and the writer each keep one and feed it
//! the same changes, so a checkpoint never has to wait for the core.

use std::ops::Range;

use serde::{Deserialize, Serialize};

use super::producers::{Producers, Sequencing};
use super::transactions::Transactions;
use crate::wire::batch::Batch;
use crate::wire::lean::sort_few;
use crate::wire::records::Marker;

/// The epoch of a log that holds no batch.
pub const NO_EPOCH: i32 = -1;
/// Past this the two oldest ranges are reported as one.
const LOST_RANGES_MAX: usize = 32;

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Summary {
    pub start: i64,
    /// The next offset. Batches cover every offset below it, with no gaps.
    pub end: i64,
    pub watermark: i64,
    /// Whether another node may hold records of this log.
    pub shared: bool,
    pub epochs: Epochs,
    pub producers: Producers,
    pub transactions: Transactions,
    /// When the last record came, and the first since the log was rolled, on the retention clock.
    pub arrived: i64,
    pub open_since: Option<i64>,
    /// Offsets whose records no replica could supply.
    pub lost: Vec<Range<i64>>,
}

/// Each leader epoch that wrote to the log, with its first offset. Both rise.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Epochs(Vec<(i32, i64)>);

/// The part of a batch that changes a summary.
#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub struct BatchFacts {
    pub base_offset: i64,
    pub offsets: u32,
    pub leader_epoch: i32,
    pub sender: Option<Sender>,
}

#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub struct Sender {
    pub id: i64,
    pub epoch: i16,
    pub sequence: i32,
    pub timestamp: i64,
    pub part: Part,
}

/// What a batch is to a transaction.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub enum Part {
    None,
    Records,
    Marker { commits: bool, coordinator_epoch: i32 },
}

impl From<Batch<'_>> for BatchFacts {
    fn from(batch: Batch<'_>) -> Self {
        let sender = Sender {
            id: batch.producer_id(),
            epoch: batch.producer_epoch(),
            sequence: batch.base_sequence(),
            timestamp: batch.max_timestamp(),
            part: match Marker::of(batch) {
                Some(Marker { commits, coordinator_epoch, .. }) => {
                    Part::Marker { commits, coordinator_epoch }
                }
                None if batch.is_transactional() => Part::Records,
                None => Part::None,
            },
        };
        Self {
            base_offset: batch.base_offset(),
            offsets: batch.last_offset_delta().unsigned_abs() + 1,
            leader_epoch: batch.leader_epoch(),
            sender: (sender.id >= 0).then_some(sender),
        }
    }
}

impl Summary {
    pub fn judge(&self, batch: Batch<'_>) -> Sequencing {
        self.producers.judge(&batch.into())
    }

    /// Every transaction that has records below this offset has ended for good.
    pub fn stable(&self) -> i64 {
        let first = self.transactions.first_unstable();
        first.map_or(self.watermark, |first| first.max(self.start).min(self.watermark))
    }

    pub(super) fn append(&mut self, batch: &BatchFacts, arrived: i64) {
        self.arrived = if self.end > self.start { self.arrived.max(arrived) } else { arrived };
        self.open_since.get_or_insert(arrived);
        // A skip that begins a log has no epoch, and without an entry would pass for expired.
        if batch.leader_epoch > self.last_epoch() || self.epochs.0.is_empty() {
            self.epochs.0.push((batch.leader_epoch, batch.base_offset));
        }
        self.producers.record(batch, |id| self.transactions.open_of(id).is_some());
        self.transactions.record(batch);
        self.end = batch.base_offset + i64::from(batch.offsets);
    }

    pub(super) fn truncate(&mut self, end: i64) {
        self.end = self.end.min(end);
        self.start = self.start.min(end);
        self.watermark = self.watermark.min(end);
        self.epochs.0.retain(|&(_, first)| first < end);
        self.producers.truncate(end);
        self.transactions.truncate(end);
        self.lost.retain(|lost| lost.start < end);
        self.lost.iter_mut().for_each(|lost| lost.end = lost.end.min(end));
    }

    pub(super) fn raise_watermark(&mut self, offset: i64) {
        self.watermark = self.watermark.max(offset);
        self.transactions.raise_watermark(self.watermark);
    }

    pub(super) fn raise_start(&mut self, offset: i64) {
        self.start = self.start.max(offset);
        self.raise_watermark(offset);
        self.transactions.forget_before(offset);
        self.lost.retain(|lost| lost.end > offset);
        self.open_since.take_if(|_| offset >= self.end);
    }

    /// Empty from here on, as if `epoch` had written the offset before.
    pub(super) fn restart(&mut self, offset: i64, epoch: i32) {
        *self = Self {
            start: offset,
            end: offset,
            watermark: offset,
            shared: true,
            epochs: Epochs(vec![(epoch, offset - 1)]),
            ..Self::default()
        };
    }

    pub(super) fn note_lost(&mut self, offsets: Range<i64>) {
        if offsets.end >= self.end {
            // Whatever the producers sent last may be among the lost.
            self.producers = Producers::default();
        }
        self.lost.push(offsets);
        sort_few(&mut self.lost, |lost| lost.start);
        let mut is_crowded = self.lost.len() > LOST_RANGES_MAX;
        self.lost.dedup_by(|next, kept| {
            let joins = next.start <= kept.end || std::mem::take(&mut is_crowded);
            kept.end = if joins { kept.end.max(next.end) } else { kept.end };
            joins
        });
    }

    pub(super) fn backdate(&mut self, before: i64, by: i64) {
        let times = self.open_since.iter_mut().chain([&mut self.arrived]);
        times.filter(|time| **time <= before).for_each(|time| *time -= by);
    }

    pub fn last_epoch(&self) -> i32 {
        self.epochs.0.last().map_or(NO_EPOCH, |&(epoch, _)| epoch)
    }

    /// The latest epoch of this log that is not after `epoch`, and the offset at which it ends.
    pub fn end_of_epoch(&self, epoch: i32) -> (i32, i64) {
        let (upto, later) = self.epochs.0.split_at(self.epochs.0.partition_point(|e| e.0 <= epoch));
        (upto.last().map_or(NO_EPOCH, |e| e.0), later.first().map_or(self.end, |e| e.1))
    }
}

impl Epochs {
    /// Keeps the epoch that wrote the offset before `first`, which a follower restarts from.
    pub(super) fn forget_before(&mut self, first: i64) {
        self.0.drain(..self.0.partition_point(|&(_, start)| start < first).saturating_sub(1));
    }

    /// Whether `epoch` is from before the part of the history that is still known.
    pub fn has_forgotten(&self, epoch: i32) -> bool {
        self.0.first().is_some_and(|&(oldest, start)| start > 0 && epoch < oldest)
    }

    /// Where the epoch that wrote `offset` gives way to the next.
    pub fn next_change(&self, offset: i64) -> i64 {
        self.0.iter().map(|&(_, start)| start).find(|&start| start > offset).unwrap_or(i64::MAX)
    }

    /// The epoch that wrote `offset`.
    pub fn at(&self, offset: i64) -> i32 {
        let upto = &self.0[..self.0.partition_point(|&(_, first)| first <= offset)];
        upto.last().map_or(NO_EPOCH, |&(epoch, _)| epoch)
    }
}
