//! The fixed header of a Kafka record batch (message format 2).
//!
//! Batches are stored and replicated as they arrive, so most of pipit needs only this header. The
//! records behind it are the business of `records`.

use super::checksum;

/// Bytes before the first record.
pub const HEADER_BYTES: usize = 61;
/// The largest batch that any topic may allow. Lengths read from a disk or a peer are held to it.
pub const MAX_BATCH_BYTES: usize = 16 << 20;
pub const MAGIC: u8 = 2;
/// Bits of the attributes.
pub const TRANSACTIONAL: i16 = 0x10;
pub const CONTROL: i16 = 0x20;

/// Where each field of the header starts.
pub mod at {
    pub const BASE_OFFSET: usize = 0;
    pub const LENGTH: usize = 8;
    pub const LEADER_EPOCH: usize = 12;
    pub const MAGIC: usize = 16;
    pub const CHECKSUM: usize = 17;
    pub const ATTRIBUTES: usize = 21;
    pub const LAST_OFFSET_DELTA: usize = 23;
    pub const BASE_TIMESTAMP: usize = 27;
    pub const MAX_TIMESTAMP: usize = 35;
    pub const PRODUCER_ID: usize = 43;
    pub const PRODUCER_EPOCH: usize = 51;
    pub const BASE_SEQUENCE: usize = 53;
    pub const RECORD_COUNT: usize = 57;
}

/// Why some bytes do not start with a batch.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Unframed {
    /// The batch may be whole once this many bytes are at hand.
    Short(usize),
    OtherFormat(u8),
    BadLength,
}

/// One whole batch. Its length is checked; its checksum is not.
#[derive(Clone, Copy, Debug)]
pub struct Batch<'a>(&'a [u8]);

impl<'a> Batch<'a> {
    /// The batch at the start of `bytes`.
    pub fn first(bytes: &'a [u8]) -> Result<Self, Unframed> {
        let Some(&magic) = bytes.get(at::MAGIC) else {
            return Err(Unframed::Short(HEADER_BYTES));
        };
        if magic != MAGIC {
            return Err(Unframed::OtherFormat(magic));
        }
        let size = usize::try_from(i32::from_be_bytes(Self(bytes).field(at::LENGTH)))
            .map(|length| length + at::LEADER_EPOCH)
            .ok()
            .filter(|size| (HEADER_BYTES..=MAX_BATCH_BYTES).contains(size))
            .ok_or(Unframed::BadLength)?;
        bytes.get(..size).map(Self).ok_or(Unframed::Short(size))
    }

    #[inline(always)]
    fn field<const N: usize>(self, start: usize) -> [u8; N] {
        self.0[start..].first_chunk().copied().unwrap_or([0; N])
    }

    pub fn bytes(self) -> &'a [u8] {
        self.0
    }

    pub fn size(self) -> usize {
        self.0.len()
    }

    /// The records, compressed if the attributes say so.
    pub fn payload(self) -> &'a [u8] {
        &self.0[HEADER_BYTES..]
    }

    pub fn base_offset(self) -> i64 {
        i64::from_be_bytes(self.field(at::BASE_OFFSET))
    }

    pub fn last_offset_delta(self) -> i32 {
        i32::from_be_bytes(self.field(at::LAST_OFFSET_DELTA))
    }

    /// The offset after this batch's last.
    pub fn end_offset(self) -> i64 {
        self.base_offset().saturating_add(i64::from(self.last_offset_delta()) + 1)
    }

    pub fn leader_epoch(self) -> i32 {
        i32::from_be_bytes(self.field(at::LEADER_EPOCH))
    }

    pub fn attributes(self) -> i16 {
        i16::from_be_bytes(self.field(at::ATTRIBUTES))
    }

    pub fn is_compressed(self) -> bool {
        self.attributes() & 0x07 != 0
    }

    pub fn is_transactional(self) -> bool {
        self.attributes() & TRANSACTIONAL != 0
    }

    pub fn is_control(self) -> bool {
        self.attributes() & CONTROL != 0
    }

    pub fn base_timestamp(self) -> i64 {
        i64::from_be_bytes(self.field(at::BASE_TIMESTAMP))
    }

    pub fn max_timestamp(self) -> i64 {
        i64::from_be_bytes(self.field(at::MAX_TIMESTAMP))
    }

    /// Negative unless the producer is idempotent.
    pub fn producer_id(self) -> i64 {
        i64::from_be_bytes(self.field(at::PRODUCER_ID))
    }

    pub fn producer_epoch(self) -> i16 {
        i16::from_be_bytes(self.field(at::PRODUCER_EPOCH))
    }

    pub fn base_sequence(self) -> i32 {
        i32::from_be_bytes(self.field(at::BASE_SEQUENCE))
    }

    pub fn record_count(self) -> i32 {
        i32::from_be_bytes(self.field(at::RECORD_COUNT))
    }

    /// Kafka's checksum leaves out the base offset, the length and the leader epoch.
    pub fn checksum_holds(self) -> bool {
        u32::from_be_bytes(self.field(at::CHECKSUM))
            == checksum::of_batch(&self.0[at::ATTRIBUTES..])
    }
}

/// The whole batches at the start of `bytes`.
pub fn batches(mut bytes: &[u8]) -> impl Iterator<Item = Batch<'_>> {
    std::iter::from_fn(move || {
        let batch = Batch::first(bytes).ok()?;
        bytes = &bytes[batch.size()..];
        Some(batch)
    })
}

/// What a batch that starts `bytes` would have as its base offset.
pub fn base_offset_of(bytes: &[u8]) -> Option<i64> {
    bytes.first_chunk().copied().map(i64::from_be_bytes)
}

/// Gives a batch its place in a log. The checksum stays valid.
pub fn place(batch: &mut [u8], base_offset: i64, leader_epoch: i32) {
    batch[at::BASE_OFFSET..at::LENGTH].copy_from_slice(&base_offset.to_be_bytes());
    batch[at::LEADER_EPOCH..at::MAGIC].copy_from_slice(&leader_epoch.to_be_bytes());
}

/// Writes the length and the checksum of a batch whose other bytes are final.
pub fn seal(batch: &mut [u8]) {
    let length = (batch.len() - at::LEADER_EPOCH) as u32;
    batch[at::LENGTH..at::LEADER_EPOCH].copy_from_slice(&length.to_be_bytes());
    let checksum = checksum::of_batch(&batch[at::ATTRIBUTES..]);
    batch[at::CHECKSUM..at::ATTRIBUTES].copy_from_slice(&checksum.to_be_bytes());
}
