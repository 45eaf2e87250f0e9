//! The control batch that ends a transaction in one partition.

use serde::{Deserialize, Serialize};

use super::{BatchBuilder, Producer, records};
use crate::wire::batch::{Batch, CONTROL};
use crate::wire::compression::Compression;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Marker {
    pub producer_id: i64,
    pub producer_epoch: i16,
    /// The leader epoch of the coordinator that decided, which fences those before it.
    pub coordinator_epoch: i32,
    pub commits: bool,
}

impl Marker {
    /// Key and value each start with a version, which is 0.
    pub fn batch(self, timestamp: i64) -> Vec<u8> {
        let mut builder = BatchBuilder::new();
        let (id, epoch) = (self.producer_id, self.producer_epoch);
        builder.set_producer(Producer { id, epoch, base_sequence: -1 });
        builder.set_transactional(true);
        builder.attributes |= CONTROL;
        let [a, b, c, d] = self.coordinator_epoch.to_be_bytes();
        builder.push(timestamp, Some(&[0, 0, 0, self.commits.into()]), Some(&[0, 0, a, b, c, d]));
        builder.finish(Compression::None)
    }

    pub fn of(batch: Batch<'_>) -> Option<Self> {
        if !batch.is_control() {
            return None;
        }
        let mut scratch = Vec::new();
        let record = records(batch, &mut scratch).ok()?.next()?.ok()?;
        Some(Self {
            producer_id: batch.producer_id(),
            producer_epoch: batch.producer_epoch(),
            coordinator_epoch: i32::from_be_bytes(*record.value?.get(2..)?.first_chunk()?),
            commits: *record.key?.get(3)? == 1,
        })
    }
}
