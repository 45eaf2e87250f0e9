//! What one log remembers of its idempotent producers, so that a retry is not stored twice.

use serde::{Deserialize, Serialize};

use super::summary::{BatchFacts, Part};

/// Kafka's producers keep at most this many batches in flight for each partition.
const RECENT_BATCHES: usize = 5;
/// Past this the producer that wrote longest ago is forgotten, and may resume at any sequence.
const PRODUCERS_MAX: usize = 1024;

/// Sorted by id. A map would reserve room for eleven in each of thousands of logs.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Producers(Vec<Producer>);

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Producer {
    pub id: i64,
    pub epoch: i16,
    /// Of its last marker, or -1.
    pub coordinator_epoch: i32,
    /// Of its last batch or marker.
    pub last_offset: i64,
    pub last_timestamp: i64,
    next_sequence: i32,
    recent: heapless::Vec<Written, RECENT_BATCHES>,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
struct Written {
    sequence: i32,
    offsets: u32,
    base_offset: i64,
}

/// How a batch stands to what its producer wrote before.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Sequencing {
    Next,
    /// The log knows nothing of this producer.
    Stranger,
    Retry {
        base_offset: i64,
    },
    OutOfOrder,
    Fenced,
}

impl Producer {
    /// -1 if it has written nothing in its epoch.
    pub fn last_sequence(&self) -> i32 {
        if self.recent.is_empty() { -1 } else { self.next_sequence.wrapping_sub(1) & i32::MAX }
    }
}

impl Producers {
    pub fn all(&self) -> &[Producer] {
        &self.0
    }

    pub fn get(&self, id: i64) -> Option<&Producer> {
        self.find(id).ok().map(|index| &self.0[index])
    }

    fn find(&self, id: i64) -> Result<usize, usize> {
        self.0.binary_search_by_key(&id, |producer| producer.id)
    }

    pub(super) fn judge(&self, batch: &BatchFacts) -> Sequencing {
        let Some(sender) = batch.sender else { return Sequencing::Next };
        let Ok(index) = self.find(sender.id) else { return Sequencing::Stranger };
        let known = &self.0[index];
        if sender.epoch < known.epoch {
            return Sequencing::Fenced;
        }
        let same_epoch = sender.epoch == known.epoch;
        let repeats =
            |old: &&Written| (old.sequence, old.offsets) == (sender.sequence, batch.offsets);
        match known.recent.iter().find(repeats) {
            Some(old) if same_epoch => Sequencing::Retry { base_offset: old.base_offset },
            _ if sender.sequence == if same_epoch { known.next_sequence } else { 0 } => {
                Sequencing::Next
            }
            _ => Sequencing::OutOfOrder,
        }
    }

    /// A producer that `is_needed` is the last to be forgotten.
    pub(super) fn record(&mut self, batch: &BatchFacts, is_needed: impl Fn(i64) -> bool) {
        let Some(sender) = batch.sender else { return };
        let index = self.find(sender.id).unwrap_or_else(|_| self.admit(sender.id, is_needed));
        let producer = &mut self.0[index];
        (producer.last_offset, producer.last_timestamp) = (batch.base_offset, sender.timestamp);
        if let Part::Marker { coordinator_epoch, .. } = sender.part {
            // Cutting the marker off does not undo this, since its coordinator's decision stands.
            producer.coordinator_epoch = producer.coordinator_epoch.max(coordinator_epoch);
            if sender.epoch > producer.epoch {
                (producer.epoch, producer.next_sequence) = (sender.epoch, 0);
                producer.recent.clear();
            }
            return;
        }
        if producer.epoch != sender.epoch {
            producer.epoch = sender.epoch;
            producer.recent.clear();
        }
        if producer.recent.is_full() {
            producer.recent.remove(0);
        }
        let BatchFacts { base_offset, offsets, .. } = *batch;
        let _ = producer.recent.push(Written { sequence: sender.sequence, offsets, base_offset });
        // Sequences wrap from i32::MAX to 0.
        producer.next_sequence = sender.sequence.wrapping_add_unsigned(offsets) & i32::MAX;
    }

    fn admit(&mut self, id: i64, is_needed: impl Fn(i64) -> bool) -> usize {
        if self.0.len() >= PRODUCERS_MAX {
            let worth = |&index: &usize| (is_needed(self.0[index].id), self.0[index].last_offset);
            if let Some(stalest) = (0..self.0.len()).min_by_key(worth) {
                self.0.remove(stalest);
            }
        }
        if self.0.len() == self.0.capacity() {
            self.0.reserve_exact(1 + self.0.len() / 4);
        }
        let index = self.0.partition_point(|producer| producer.id < id);
        let (last_offset, last_timestamp, next_sequence, recent) = Default::default();
        let (epoch, coordinator_epoch) = (-1, -1);
        self.0.insert(
            index,
            Producer {
                id,
                epoch,
                coordinator_epoch,
                last_offset,
                last_timestamp,
                next_sequence,
                recent,
            },
        );
        index
    }

    /// Whether a new replica needs the batch at this offset, to know a retry or its producer's place.
    pub(super) fn is_recent(&self, id: i64, base_offset: i64) -> bool {
        let mut recent = self.find(id).into_iter().flat_map(|index| &self.0[index].recent);
        recent.any(|written| written.base_offset == base_offset)
    }

    /// Only unacknowledged batches are ever cut off, and a producer has at most five of those, so
    /// the recent batches are enough to know where it must resume.
    pub(super) fn truncate(&mut self, end: i64) {
        for producer in &mut self.0 {
            while let Some(&cut) = producer.recent.last().filter(|old| old.base_offset >= end) {
                producer.next_sequence = cut.sequence;
                producer.recent.pop();
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use super::super::summary::Sender;
    use super::*;

    fn batch(id: i64, epoch: i16, sequence: i32, base_offset: i64) -> BatchFacts {
        let sender = Some(Sender { id, epoch, sequence, timestamp: 0, part: Part::None });
        BatchFacts { base_offset, offsets: 2, leader_epoch: 0, sender }
    }

    fn after(batches: i32) -> Producers {
        let mut producers = Producers::default();
        (0..batches)
            .for_each(|n| producers.record(&batch(7, 1, n * 2, 100 + i64::from(n) * 2), |_| false));
        producers
    }

    #[test]
    fn a_retry_of_the_last_five_gets_its_first_offset() {
        let producers = after(6);
        assert_eq!(producers.judge(&batch(7, 1, 0, 0)), Sequencing::OutOfOrder);
        assert_eq!(producers.judge(&batch(7, 1, 2, 0)), Sequencing::Retry { base_offset: 102 });
        assert_eq!(producers.judge(&batch(7, 1, 12, 0)), Sequencing::Next);
        assert_eq!(producers.judge(&batch(7, 1, 14, 0)), Sequencing::OutOfOrder);
    }

    #[test]
    fn a_new_epoch_starts_at_zero_and_fences_the_old() {
        let producers = after(2);
        assert_eq!(producers.judge(&batch(7, 2, 0, 0)), Sequencing::Next);
        assert_eq!(producers.judge(&batch(7, 2, 4, 0)), Sequencing::OutOfOrder);
        assert_eq!(producers.judge(&batch(7, 0, 4, 0)), Sequencing::Fenced);
    }

    #[test]
    fn sequences_wrap() {
        let mut producers = Producers::default();
        producers.record(&batch(7, 0, i32::MAX, 0), |_| false);
        assert_eq!(producers.judge(&batch(7, 0, 1, 0)), Sequencing::Next);
    }

    #[test]
    fn batches_that_were_cut_off_are_expected_again_in_order() {
        let mut producers = after(3);
        producers.truncate(100);
        assert_eq!(producers.judge(&batch(7, 1, 2, 0)), Sequencing::OutOfOrder);
        assert_eq!(producers.judge(&batch(7, 1, 0, 0)), Sequencing::Next);
    }

    #[test]
    fn the_stalest_producer_without_an_open_transaction_is_forgotten_first() {
        let mut producers = Producers::default();
        for n in 0..=PRODUCERS_MAX as i64 {
            producers.record(&batch(5000 - n, 0, 0, n * 2), |id| id == 5000);
        }
        let is_known = |id| producers.judge(&batch(id, 0, 90, 0)) != Sequencing::Stranger;
        assert_eq!([5000, 4999, 4998].map(is_known), [true, false, true]);
    }
}
