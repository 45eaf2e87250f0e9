//! What one log remembers of transactions: those that hold its stable offset back, and those whose
//! records a reader must pass over.

use serde::{Deserialize, Serialize};

use super::summary::{BatchFacts, Part};
use crate::wire::batch::Batch;

/// Past either, no transaction may begin in the log. The first leaves room to forget producers.
const UNSTABLE_MAX: usize = 512;
const ABORTED_MAX: usize = 8192;

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Transactions {
    /// Open, or ended at or past the watermark. In the order in which they began.
    unstable: Vec<Span>,
    /// In the order in which they ended.
    aborted: Vec<Span>,
}

/// One transaction's part of a log.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub struct Span {
    pub producer_id: i64,
    pub producer_epoch: i16,
    pub first: i64,
    /// The offset of its marker, or `OPEN`.
    pub marker: i64,
}

const OPEN: i64 = i64::MAX;

impl Transactions {
    pub fn open(&self) -> impl Iterator<Item = &Span> {
        self.unstable.iter().filter(|span| span.marker == OPEN)
    }

    pub fn open_of(&self, producer_id: i64) -> Option<&Span> {
        self.open().find(|span| span.producer_id == producer_id)
    }

    pub(super) fn first_unstable(&self) -> Option<i64> {
        self.unstable.first().map(|span| span.first)
    }

    /// Those that have not ended before `offset`.
    pub fn aborted_from(&self, offset: i64) -> &[Span] {
        &self.aborted[self.aborted.partition_point(|span| span.marker < offset)..]
    }

    pub fn has_aborted(&self, batch: Batch<'_>) -> bool {
        let offset = batch.base_offset();
        let holds = |span: &Span| span.producer_id == batch.producer_id() && span.first <= offset;
        batch.is_transactional()
            && !batch.is_control()
            && self.aborted_from(offset).iter().any(holds)
    }

    /// Whether a producer's transaction is open, or its marker may yet be cut off.
    pub fn is_unstable(&self, producer_id: i64) -> bool {
        self.unstable.iter().any(|span| span.producer_id == producer_id)
    }

    pub fn has_room(&self) -> bool {
        self.unstable.len() < UNSTABLE_MAX && self.aborted.len() < ABORTED_MAX
    }

    /// The first aborted offset, if there are more than `kept` such transactions.
    pub fn to_erase(&self, kept: usize) -> Option<i64> {
        let aborted = Some(&self.aborted).filter(|aborted| aborted.len() > kept)?;
        aborted.iter().map(|span| span.first).min()
    }

    pub(super) fn record(&mut self, batch: &BatchFacts) {
        let Some(sender) = batch.sender.filter(|sender| sender.part != Part::None) else { return };
        let is_open = |span: &&mut Span| span.producer_id == sender.id && span.marker == OPEN;
        match (sender.part, self.unstable.iter_mut().find(is_open)) {
            (Part::Records, None) => self.unstable.push(Span {
                producer_id: sender.id,
                producer_epoch: sender.epoch,
                first: batch.base_offset,
                marker: OPEN,
            }),
            (Part::Marker { commits, .. }, Some(span)) => {
                span.marker = batch.base_offset;
                self.aborted.extend((!commits).then_some(*span));
            }
            _ => {}
        }
    }

    pub(super) fn raise_watermark(&mut self, watermark: i64) {
        self.unstable.retain(|span| span.marker >= watermark);
    }

    /// Readers can no longer meet an aborted record below `offset`.
    pub(super) fn forget_before(&mut self, offset: i64) {
        let count = self.aborted.len() - self.aborted_from(offset).len();
        if count > 0 {
            self.aborted.drain(..count);
            self.aborted.shrink_to_fit();
        }
    }

    /// A transaction whose marker is cut off is open again.
    pub(super) fn truncate(&mut self, end: i64) {
        let kept = self.aborted.len() - self.aborted_from(end).len();
        // Only an election by force cuts below the watermark, and brings back any of these.
        self.unstable.extend(self.aborted.drain(kept..));
        self.unstable.sort_unstable_by_key(|span| span.first);
        self.unstable.dedup();
        self.unstable.retain(|span| span.first < end);
        let cut = self.unstable.iter_mut().filter(|span| span.marker >= end);
        cut.for_each(|span| span.marker = OPEN);
    }
}

#[cfg(test)]
mod tests {
    use super::super::Summary;
    use super::super::summary::Sender;
    use super::*;

    const RECORDS: Part = Part::Records;
    const COMMIT: Part = Part::Marker { commits: true, coordinator_epoch: 0 };
    const ABORT: Part = Part::Marker { commits: false, coordinator_epoch: 0 };

    fn log_of(batches: &[(i64, Part)]) -> Summary {
        let mut summary = Summary::default();
        for (&(id, part), base_offset) in batches.iter().zip(0..) {
            let sender = Some(Sender { id, epoch: 0, sequence: 0, timestamp: 0, part });
            summary.append(&BatchFacts { base_offset, offsets: 1, leader_epoch: 0, sender }, 0);
        }
        summary
    }

    #[test]
    fn the_stable_offset_waits_until_the_marker_is_below_the_watermark() {
        let mut log = log_of(&[(1, Part::None), (2, RECORDS), (3, RECORDS), (2, COMMIT)]);
        let stable = [0, 1, 3, 4].map(|watermark| {
            log.raise_watermark(watermark);
            log.stable()
        });
        assert_eq!(stable, [0, 1, 1, 2]);
    }

    #[test]
    fn a_transaction_whose_marker_is_cut_off_is_open_again() {
        for marker in [COMMIT, ABORT] {
            let mut log = log_of(&[(1, RECORDS), (1, marker), (1, RECORDS)]);
            log.truncate(1);
            assert_eq!(log.transactions, log_of(&[(1, RECORDS)]).transactions);
        }
    }

    #[test]
    fn an_abort_is_remembered_until_its_marker_expires() {
        let mut log = log_of(&[(1, RECORDS), (2, ABORT), (1, ABORT)]);
        let firsts = [2, 3].map(|start| {
            log.raise_start(start);
            log.transactions.aborted_from(0).iter().map(|span| span.first).collect::<Vec<_>>()
        });
        assert_eq!(firsts, [vec![0], vec![]]);
    }
}
