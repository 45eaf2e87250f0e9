//! What is known of a log without reading it. The core and the writer each keep one and feed it
//! the same changes, so a checkpoint never has to wait for the core.

use serde::{Deserialize, Serialize};

use super::producers::{Producers, Sequencing};
use crate::wire::batch::Batch;

/// The epoch of a log that holds no batch.
pub const NO_EPOCH: i32 = -1;

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Summary {
    pub start: i64,
    /// The next offset. Batches cover every offset below it, with no gaps.
    pub end: i64,
    pub watermark: i64,
    /// Whether another node may hold records of this log.
    pub shared: bool,
    pub epochs: Epochs,
    producers: Producers,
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
}

impl From<Batch<'_>> for BatchFacts {
    fn from(batch: Batch<'_>) -> Self {
        let sender = Sender {
            id: batch.producer_id(),
            epoch: batch.producer_epoch(),
            sequence: batch.base_sequence(),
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

    pub(super) fn append(&mut self, batch: &BatchFacts) {
        if batch.leader_epoch > self.last_epoch() {
            self.epochs.0.push((batch.leader_epoch, batch.base_offset));
        }
        self.producers.record(batch);
        self.end = batch.base_offset + i64::from(batch.offsets);
    }

    pub(super) fn truncate(&mut self, end: i64) {
        self.end = self.end.min(end);
        self.start = self.start.min(end);
        self.watermark = self.watermark.min(end);
        self.epochs.0.retain(|&(_, first)| first < end);
        self.producers.truncate(end);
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
    /// The epoch that wrote `offset`.
    pub fn at(&self, offset: i64) -> i32 {
        let upto = &self.0[..self.0.partition_point(|&(_, first)| first <= offset)];
        upto.last().map_or(NO_EPOCH, |&(epoch, _)| epoch)
    }
}
