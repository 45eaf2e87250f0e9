//! The records inside a batch: reading them, checking a producer's, and building batches.

mod build;
mod check;
mod legacy;
mod marker;

use std::fmt;

pub use build::{
    BatchBuilder, EMPTY_OFFSETS_MAX, Producer, clip, empty_batch, outside_transaction,
};
pub use check::{
    RECORDS_BLAMED_MAX, Refusal, Rules, Timestamps, check_produced, is_flawless, recode,
};
pub use legacy::append_messages;
pub use marker::Marker;

use super::batch::{Batch, MAX_BATCH_BYTES};
use super::compression::{Compression, DecompressError};

/// The most that one batch's records may take once decompressed.
pub const MAX_RECORDS_BYTES: usize = MAX_BATCH_BYTES;
pub const NO_TIMESTAMP: i64 = -1;

/// Bits of a batch's attributes.
const CODEC_BITS: i16 = 0x07;
const LOG_APPEND_TIME: i16 = 0x08;
const DELETE_HORIZON: i16 = 0x40;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum BadRecords {
    UnknownCodec,
    Undecompressable,
    TooLarge,
    Malformed,
    WrongCount,
}

impl BadRecords {
    fn cause(self) -> &'static str {
        match self {
            Self::UnknownCodec => "the batch names an unknown codec; use gzip, snappy, lz4 or zstd",
            Self::Undecompressable => "the batch does not decompress with the codec it names",
            Self::TooLarge => {
                "the batch is too large once decompressed (limits.decompressed_size); send smaller batches"
            }
            Self::Malformed => "a record's fields do not add up to its length",
            Self::WrongCount => "the batch does not hold the number of records it declares",
        }
    }
}

impl fmt::Display for BadRecords {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.write_str(self.cause())
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Record<'a> {
    pub offset: i64,
    pub timestamp: i64,
    pub key: Option<&'a [u8]>,
    pub value: Option<&'a [u8]>,
    pub headers: Headers<'a>,
}

/// A record's headers as they are on the wire, already checked.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Headers<'a> {
    count: usize,
    bytes: &'a [u8],
}

impl<'a> Headers<'a> {
    /// Each header's name and value.
    pub fn iter(self) -> impl Iterator<Item = (&'a [u8], Option<&'a [u8]>)> {
        let mut fields = Fields(self.bytes);
        std::iter::from_fn(move || fields.header())
    }

    /// These, followed by those of `more` that have a value.
    pub fn with(mut self, more: &[(&str, Option<&str>)], buffer: &'a mut Vec<u8>) -> Self {
        if more.iter().all(|(_, value)| value.is_none()) {
            return self;
        }
        buffer.clear();
        buffer.extend_from_slice(self.bytes);
        for (name, value) in more.iter().filter_map(|&(name, value)| Some((name, value?))) {
            put_header(buffer, name, Some(value.as_bytes()));
            self.count += 1;
        }
        Self { count: self.count, bytes: buffer }
    }
}

#[derive(Clone, Debug, Default)]
pub struct OwnedHeaders {
    count: usize,
    bytes: Vec<u8>,
}

impl OwnedHeaders {
    pub fn push(&mut self, name: &str, value: Option<&[u8]>) {
        put_header(&mut self.bytes, name, value);
        self.count += 1;
    }

    pub fn borrowed(&self) -> Headers<'_> {
        Headers { count: self.count, bytes: &self.bytes }
    }
}

fn put_header(out: &mut Vec<u8>, name: &str, value: Option<&[u8]>) {
    for field in [Some(name.as_bytes()), value] {
        build::put_varint(out, field.map_or(-1, |bytes| bytes.len() as i64));
        out.extend_from_slice(field.unwrap_or_default());
    }
}

impl Record<'_> {
    /// What it takes in any batch, at most.
    pub fn most_bytes(&self) -> usize {
        let fields = [self.key, self.value].map(|field| field.map_or(0, <[u8]>::len));
        BatchBuilder::RECORD_OVERHEAD_BYTES + fields[0] + fields[1] + self.headers.bytes.len()
    }
}

/// The records of `batch`, decompressed into `scratch` if need be. The checksum is not checked.
pub fn records<'a>(batch: Batch<'a>, scratch: &'a mut Vec<u8>) -> Result<Records<'a>, BadRecords> {
    records_within(batch, MAX_RECORDS_BYTES, scratch)
}

fn records_within<'a>(
    batch: Batch<'a>,
    max_bytes: usize,
    scratch: &'a mut Vec<u8>,
) -> Result<Records<'a>, BadRecords> {
    let remaining = u32::try_from(batch.record_count()).map_err(|_| BadRecords::WrongCount)?;
    let bytes = match Compression::from_attributes(batch.attributes()) {
        None => return Err(BadRecords::UnknownCodec),
        Some(Compression::None) => batch.payload(),
        Some(_) if remaining == 0 => &[],
        Some(codec) => match codec.decompress(batch.payload(), max_bytes, scratch) {
            Ok(()) => scratch,
            Err(DecompressError::Damaged) => return Err(BadRecords::Undecompressable),
            Err(DecompressError::TooLarge) => return Err(BadRecords::TooLarge),
        },
    };
    Ok(Records {
        fields: Fields(bytes),
        remaining,
        base_offset: batch.base_offset(),
        base_timestamp: batch.base_timestamp(),
        append_time: (batch.attributes() & LOG_APPEND_TIME != 0).then(|| batch.max_timestamp()),
    })
}

/// Yields each record, and ends after the first error.
#[derive(Clone, Debug)]
pub struct Records<'a> {
    fields: Fields<'a>,
    remaining: u32,
    base_offset: i64,
    base_timestamp: i64,
    /// Overrides the records' own timestamps.
    append_time: Option<i64>,
}

impl<'a> Records<'a> {
    #[inline(always)]
    fn read(&mut self) -> Option<Record<'a>> {
        let mut fields = Fields(self.fields.bytes()??);
        let _attributes = fields.0.split_off_first()?;
        let timestamp = self.base_timestamp.wrapping_add(fields.varlong()?);
        let offset = self.base_offset.wrapping_add(fields.varint()?);
        let (key, value) = (fields.bytes()?, fields.bytes()?);
        let headers = Headers { count: usize::try_from(fields.varint()?).ok()?, bytes: fields.0 };
        for _ in 0..headers.count {
            fields.header()?;
        }
        let timestamp = self.append_time.unwrap_or(timestamp);
        fields.0.is_empty().then_some(Record { offset, timestamp, key, value, headers })
    }
}

impl<'a> Iterator for Records<'a> {
    type Item = Result<Record<'a>, BadRecords>;

    fn next(&mut self) -> Option<Self::Item> {
        let error = match (self.remaining, self.fields.0) {
            (0, []) => return None,
            (0, _) | (_, []) => BadRecords::WrongCount,
            _ => match self.read() {
                Some(record) => {
                    self.remaining -= 1;
                    return Some(Ok(record));
                }
                None => BadRecords::Malformed,
            },
        };
        (self.remaining, self.fields) = (0, Fields(&[]));
        Some(Err(error))
    }
}

/// Reads the fields of records. `None` means malformed.
#[derive(Clone, Copy, Debug)]
struct Fields<'a>(&'a [u8]);

impl<'a> Fields<'a> {
    /// A zigzag number of at most `MAX_BYTES`.
    #[inline(always)]
    fn zigzag<const MAX_BYTES: u32>(&mut self) -> Option<i64> {
        let (mut value, mut shift) = (0, 0);
        while let [byte, rest @ ..] = self.0
            && shift < 7 * MAX_BYTES
        {
            (self.0, value, shift) = (rest, value | u64::from(byte & 0x7f) << shift, shift + 7);
            if *byte < 0x80 {
                return Some((value >> 1) as i64 ^ -((value & 1) as i64));
            }
        }
        None
    }

    /// Consumers fail on a 32-bit number padded past five bytes, so it must not get into a log.
    #[inline(always)]
    fn varint(&mut self) -> Option<i64> {
        self.zigzag::<5>()
    }

    #[inline(always)]
    fn varlong(&mut self) -> Option<i64> {
        self.zigzag::<10>()
    }

    #[inline(always)]
    fn bytes(&mut self) -> Option<Option<&'a [u8]>> {
        match self.varint()? {
            -1 => Some(None),
            length => {
                let bytes;
                (bytes, self.0) = self.0.split_at_checked(usize::try_from(length).ok()?)?;
                Some(Some(bytes))
            }
        }
    }

    #[inline(always)]
    fn header(&mut self) -> Option<(&'a [u8], Option<&'a [u8]>)> {
        Some((self.bytes()??, self.bytes()?))
    }
}

fn set_field(batch: &mut [u8], start: usize, bytes: &[u8]) {
    batch[start..start + bytes.len()].copy_from_slice(bytes);
}
