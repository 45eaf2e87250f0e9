//! Builds record batches: new ones, and thinned copies for compaction.

use super::{CODEC_BITS, DELETE_HORIZON, Headers, NO_TIMESTAMP, Record, set_field};
use crate::wire::batch::{self, Batch, HEADER_BYTES, MAGIC, TRANSACTIONAL, at};
use crate::wire::compression::Compression;

pub const EMPTY_OFFSETS_MAX: i64 = 1 << 30;

/// What lets a broker recognise a batch that it already has.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Producer {
    pub id: i64,
    pub epoch: i16,
    pub base_sequence: i32,
}

impl Producer {
    pub const NONE: Self = Self { id: -1, epoch: -1, base_sequence: -1 };
}

#[derive(Clone, Debug)]
pub struct BatchBuilder {
    /// The header, of which the fields below are filled in last, and then the records.
    bytes: Vec<u8>,
    pub(super) attributes: i16,
    base_offset: i64,
    last_offset_delta: i32,
    base_timestamp: i64,
    max_timestamp: i64,
    count: i32,
}

impl Default for BatchBuilder {
    fn default() -> Self {
        Self::new()
    }
}

impl BatchBuilder {
    /// The most that a record without headers takes besides its key and value.
    pub const RECORD_OVERHEAD_BYTES: usize = 32;

    /// A batch at offset 0, with no leader epoch and no producer.
    pub fn new() -> Self {
        let mut bytes = vec![0; HEADER_BYTES];
        bytes[at::MAGIC] = MAGIC;
        batch::place(&mut bytes, 0, -1);
        let mut builder = Self {
            bytes,
            attributes: 0,
            base_offset: 0,
            last_offset_delta: -1,
            base_timestamp: NO_TIMESTAMP,
            max_timestamp: NO_TIMESTAMP,
            count: 0,
        };
        builder.set_producer(Producer::NONE);
        builder
    }

    /// A batch with the offsets, epoch and producer of `original`, for the records given to `keep`.
    pub fn replacing(original: Batch<'_>) -> Self {
        Self {
            bytes: original.bytes()[..HEADER_BYTES].to_vec(),
            // The horizon lives in the base timestamp, which is chosen anew.
            attributes: original.attributes() & !(CODEC_BITS | DELETE_HORIZON),
            base_offset: original.base_offset(),
            last_offset_delta: original.last_offset_delta(),
            base_timestamp: NO_TIMESTAMP,
            max_timestamp: original.max_timestamp(),
            count: 0,
        }
    }

    pub fn set_producer(&mut self, producer: Producer) {
        set_field(&mut self.bytes, at::PRODUCER_ID, &producer.id.to_be_bytes());
        set_field(&mut self.bytes, at::PRODUCER_EPOCH, &producer.epoch.to_be_bytes());
        set_field(&mut self.bytes, at::BASE_SEQUENCE, &producer.base_sequence.to_be_bytes());
    }

    pub fn set_transactional(&mut self, is_transactional: bool) {
        self.attributes &= !TRANSACTIONAL;
        self.attributes |= if is_transactional { TRANSACTIONAL } else { 0 };
    }

    pub fn record_count(&self) -> i32 {
        self.count
    }

    pub fn is_empty(&self) -> bool {
        self.count == 0
    }

    /// The batch's size so far, before compression.
    pub fn size(&self) -> usize {
        self.bytes.len()
    }

    /// Adds a record at the next offset.
    pub fn push(&mut self, timestamp: i64, key: Option<&[u8]>, value: Option<&[u8]>) {
        self.add(&Record { offset: 0, timestamp, key, value, headers: Headers::default() });
    }

    /// The same, with headers.
    pub fn add(&mut self, record: &Record<'_>) {
        let offset = self.base_offset + i64::from(self.last_offset_delta) + 1;
        self.keep(&Record { offset, ..*record });
    }

    /// Adds a record at its own offset, which must be above those added before.
    pub fn keep(&mut self, record: &Record<'_>) {
        if self.is_empty() {
            (self.base_timestamp, self.max_timestamp) = (record.timestamp, record.timestamp);
        }
        let timestamp_delta = record.timestamp.wrapping_sub(self.base_timestamp);
        let offset_delta = record.offset.wrapping_sub(self.base_offset) as i32;
        self.max_timestamp = self.max_timestamp.max(record.timestamp);
        self.last_offset_delta = self.last_offset_delta.max(offset_delta);
        self.count += 1;

        let length_of = |field: Option<&[u8]>| field.map_or(-1, |bytes| bytes.len() as i64);
        // Each number, and the bytes that follow it.
        let parts = [
            (timestamp_delta, &[][..]),
            (i64::from(offset_delta), &[]),
            (length_of(record.key), record.key.unwrap_or_default()),
            (length_of(record.value), record.value.unwrap_or_default()),
            (record.headers.count as i64, record.headers.bytes),
        ];
        let length: usize =
            parts.iter().map(|(number, bytes)| varint_bytes(*number) + bytes.len()).sum();
        const ATTRIBUTES: [u8; 1] = [0];
        put_varint(&mut self.bytes, (ATTRIBUTES.len() + length) as i64);
        self.bytes.extend_from_slice(&ATTRIBUTES);
        for (number, bytes) in parts {
            put_varint(&mut self.bytes, number);
            self.bytes.extend_from_slice(bytes);
        }
    }

    /// The sealed batch. One without records is never compressed.
    pub fn finish(mut self, compression: Compression) -> Vec<u8> {
        let compression = if self.is_empty() { Compression::None } else { compression };
        if compression != Compression::None {
            let records = self.bytes.split_off(HEADER_BYTES);
            compression.compress(&records, &mut self.bytes);
        }
        self.seal(compression)
    }

    /// For a metered link: compressed with more effort, or not at all if that is smaller.
    pub fn finish_small(mut self, compression: Compression) -> Vec<u8> {
        if compression != Compression::None && self.size() > 2 * HEADER_BYTES {
            let mut packed = self.bytes[..HEADER_BYTES].to_vec();
            compression.compress_well(&self.bytes[HEADER_BYTES..], &mut packed);
            if packed.len() < self.size() {
                self.bytes = packed;
                return self.seal(compression);
            }
        }
        self.seal(Compression::None)
    }

    fn seal(self, compression: Compression) -> Vec<u8> {
        let mut bytes = self.bytes;
        let attributes = self.attributes | compression as i16;
        set_field(&mut bytes, at::ATTRIBUTES, &attributes.to_be_bytes());
        set_field(&mut bytes, at::LAST_OFFSET_DELTA, &self.last_offset_delta.to_be_bytes());
        set_field(&mut bytes, at::BASE_TIMESTAMP, &self.base_timestamp.to_be_bytes());
        set_field(&mut bytes, at::MAX_TIMESTAMP, &self.max_timestamp.to_be_bytes());
        set_field(&mut bytes, at::RECORD_COUNT, &self.count.to_be_bytes());
        batch::seal(&mut bytes);
        bytes
    }
}

/// A batch without records, so that consumers step over these offsets, or over as many of them as
/// one batch can cover.
pub fn empty_batch(offsets: std::ops::Range<i64>, leader_epoch: i32) -> Vec<u8> {
    let last_offset_delta = (offsets.end - offsets.start - 1).min(EMPTY_OFFSETS_MAX - 1) as i32;
    let builder = BatchBuilder { last_offset_delta, ..BatchBuilder::new() };
    let mut bytes = builder.finish(Compression::None);
    batch::place(&mut bytes, offsets.start, leader_epoch);
    bytes
}

/// The same batch, as if its producer had used no transaction.
pub fn outside_transaction(batch: Batch<'_>) -> Vec<u8> {
    let mut bytes = batch.bytes().to_vec();
    set_field(&mut bytes, at::ATTRIBUTES, &(batch.attributes() & !TRANSACTIONAL).to_be_bytes());
    batch::seal(&mut bytes);
    bytes
}

/// The batches that lie within `offsets`. Compaction merges batches without records, so one of
/// those may reach past either end, and is cut to fit.
pub fn clip(bytes: &[u8], offsets: std::ops::Range<i64>) -> Vec<u8> {
    let mut clipped = Vec::new();
    for batch in batch::batches(bytes) {
        let inside = batch.base_offset().max(offsets.start)..batch.end_offset().min(offsets.end);
        if inside == (batch.base_offset()..batch.end_offset()) {
            clipped.extend_from_slice(batch.bytes());
        } else if batch.record_count() == 0 && !inside.is_empty() {
            clipped.extend(empty_batch(inside, batch.leader_epoch()));
        }
    }
    clipped
}

fn zigzag(number: i64) -> u64 {
    ((number << 1) ^ (number >> 63)) as u64
}

fn varint_bytes(number: i64) -> usize {
    (zigzag(number) | 1).ilog2() as usize / 7 + 1
}

pub(super) fn put_varint(out: &mut Vec<u8>, number: i64) {
    let mut rest = zigzag(number);
    while rest >= 0x80 {
        out.push(rest as u8 | 0x80);
        rest >>= 7;
    }
    out.push(rest as u8);
}
