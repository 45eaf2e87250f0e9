//! What a producer's batch must satisfy before it enters a log.

use super::{
    BadRecords, CODEC_BITS, DELETE_HORIZON, LOG_APPEND_TIME, NO_TIMESTAMP, records_within,
    set_field,
};
use crate::wire::batch::{self, Batch, HEADER_BYTES, Unframed, at};
use crate::wire::compression::Compression;
use crate::wire::kafka::ErrorCode;

/// What the topic and the request allow.
#[derive(Clone, Copy, Debug)]
pub struct Rules {
    pub max_batch_bytes: usize,
    /// Once decompressed.
    pub max_records_bytes: usize,
    /// Compaction keeps the last record of each key, so every record needs one.
    pub compacted: bool,
    /// True from Produce version 7.
    pub zstd_allowed: bool,
    pub timestamps: Timestamps,
    /// The codec that the topic stores, unless that is the producer's.
    pub compression: Option<Compression>,
}

#[derive(Clone, Copy, Debug)]
pub enum Timestamps {
    /// The producer's own, from the first of these to the second.
    Between(i64, i64),
    /// Every record gets this one.
    Stamp(i64),
}

impl Timestamps {
    pub const ANY: Self = Self::Between(i64::MIN, i64::MAX);
}

/// Each is named in the answer, with a message.
pub const RECORDS_BLAMED_MAX: usize = 1000;

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Refusal {
    pub code: ErrorCode,
    pub message: &'static str,
    /// The places in the batch of the records that break the topic's rules.
    pub records: Vec<i32>,
}

impl From<BadRecords> for Refusal {
    fn from(bad: BadRecords) -> Self {
        let code = match bad {
            // The Java producer answers this code by splitting the batch.
            BadRecords::TooLarge => ErrorCode::MESSAGE_TOO_LARGE,
            BadRecords::UnknownCodec => ErrorCode::UNSUPPORTED_COMPRESSION_TYPE,
            _ => ErrorCode::INVALID_RECORD,
        };
        Self { code, message: bad.cause(), records: Vec::new() }
    }
}

fn refuse<T>(code: ErrorCode, message: &'static str) -> Result<T, Refusal> {
    Err(Refusal { code, message, records: Vec::new() })
}

fn invalid<T>(message: &'static str) -> Result<T, Refusal> {
    refuse(ErrorCode::INVALID_RECORD, message)
}

/// Checks the `records` field of a produce request, which is then exactly one sound batch.
///
/// The header's largest timestamp is corrected, and so are the flags that only a broker may set.
/// `scratch` is used only for compressed batches.
pub fn check_produced(
    bytes: &mut [u8],
    rules: Rules,
    scratch: &mut Vec<u8>,
) -> Result<(), Refusal> {
    if let Some((max_timestamp, attributes)) = examine(bytes, rules, scratch)? {
        set_field(bytes, at::MAX_TIMESTAMP, &max_timestamp.to_be_bytes());
        set_field(bytes, at::ATTRIBUTES, &attributes.to_be_bytes());
        batch::seal(bytes);
    }
    Ok(())
}

/// Whether a batch passes that check, and needs no correction.
pub fn is_flawless(bytes: &[u8], rules: Rules) -> bool {
    matches!(examine(bytes, rules, &mut Vec::new()), Ok(None))
}

/// Gives the largest timestamp and the attributes that the batch should have, unless it has them.
fn examine(
    bytes: &[u8],
    rules: Rules,
    scratch: &mut Vec<u8>,
) -> Result<Option<(i64, i16)>, Refusal> {
    let batch = only_batch(bytes, rules)?;
    check_header(batch, rules)?;
    let max_timestamp = check_records(batch, rules, scratch)?;
    let attributes = batch.attributes() & !(LOG_APPEND_TIME | DELETE_HORIZON);
    let right = match rules.timestamps {
        Timestamps::Between(..) => (max_timestamp, attributes),
        Timestamps::Stamp(now) => (now, attributes | LOG_APPEND_TIME),
    };
    Ok((right != (batch.max_timestamp(), batch.attributes())).then_some(right))
}

/// A checked batch in the topic's codec, unless it has that already.
pub fn recode(
    bytes: &[u8],
    rules: Rules,
    scratch: &mut Vec<u8>,
) -> Result<Option<Vec<u8>>, Refusal> {
    let batch = Batch::first(bytes).map_err(|_| BadRecords::Malformed)?;
    let sent = Compression::from_attributes(batch.attributes());
    let Some((sent, wanted)) = sent.zip(rules.compression).filter(|(sent, wanted)| sent != wanted)
    else {
        return Ok(None);
    };
    sent.decompress(batch.payload(), rules.max_records_bytes, scratch)
        .map_err(|_| BadRecords::TooLarge)?;
    let mut recoded = bytes[..HEADER_BYTES].to_vec();
    wanted.compress(scratch, &mut recoded);
    let attributes = batch.attributes() & !CODEC_BITS | wanted as i16;
    set_field(&mut recoded, at::ATTRIBUTES, &attributes.to_be_bytes());
    batch::seal(&mut recoded);
    only_batch(&recoded, rules)?;
    Ok(Some(recoded))
}

fn only_batch(bytes: &[u8], rules: Rules) -> Result<Batch<'_>, Refusal> {
    if bytes.len() > rules.max_batch_bytes {
        return refuse(
            ErrorCode::MESSAGE_TOO_LARGE,
            "the batch is larger than the topic's max.message.bytes; send less or raise the limit",
        );
    }
    match Batch::first(bytes) {
        Ok(batch) if batch.size() == bytes.len() => Ok(batch),
        Ok(_) => invalid("a produce request may hold only one batch for each partition"),
        Err(Unframed::Short(_)) => invalid("the request holds no whole batch for this partition"),
        Err(Unframed::OtherFormat(0 | 1)) => {
            invalid("the batch is in a format older than Kafka 0.11; upgrade the client")
        }
        Err(Unframed::OtherFormat(_) | Unframed::BadLength) => {
            refuse(ErrorCode::CORRUPT_MESSAGE, "the batch's header is damaged; send it again")
        }
    }
}

fn check_header(batch: Batch<'_>, rules: Rules) -> Result<(), Refusal> {
    let is_zstd = Compression::from_attributes(batch.attributes()) == Some(Compression::Zstd);
    if !batch.checksum_holds() {
        refuse(ErrorCode::CORRUPT_MESSAGE, "the batch does not match its checksum; send it again")
    } else if batch.base_offset() != 0 {
        invalid("a produced batch must have base offset 0")
    } else if batch.record_count() <= 0 {
        invalid("the batch holds no records")
    } else if batch.last_offset_delta() != batch.record_count() - 1 {
        invalid("the batch's range of offsets does not match its number of records")
    } else if batch.is_control() {
        invalid("only a broker may write control records")
    } else if batch.producer_id() >= 0 && batch.base_sequence() < 0 {
        invalid("the batch has a producer id but no sequence number")
    } else if is_zstd && !rules.zstd_allowed {
        refuse(
            ErrorCode::UNSUPPORTED_COMPRESSION_TYPE,
            "zstd needs Produce version 7; set the client to Kafka 2.1 or later",
        )
    } else {
        Ok(())
    }
}

/// Gives the largest timestamp.
fn check_records(batch: Batch<'_>, rules: Rules, scratch: &mut Vec<u8>) -> Result<i64, Refusal> {
    let mut records = records_within(batch, rules.max_records_bytes, scratch)?;
    records.append_time = None;
    let (mut max_timestamp, mut at_fault, mut has_bad_time) = (NO_TIMESTAMP, Vec::new(), false);
    for (place, record) in (0..).zip(records) {
        let record = record?;
        if record.offset != i64::from(place) {
            return invalid("the offsets of the batch's records do not count up from 0");
        }
        let is_out_of_time = matches!(rules.timestamps, Timestamps::Between(earliest, latest)
            if record.timestamp != NO_TIMESTAMP && !(earliest..=latest).contains(&record.timestamp));
        if is_out_of_time || rules.compacted && record.key.is_none() {
            has_bad_time |= is_out_of_time;
            at_fault.extend((at_fault.len() < RECORDS_BLAMED_MAX).then_some(place));
        }
        max_timestamp = max_timestamp.max(record.timestamp);
    }
    let (code, message) = match has_bad_time {
        _ if at_fault.is_empty() => return Ok(max_timestamp),
        true => (
            ErrorCode::INVALID_TIMESTAMP,
            "a record's timestamp is further from the broker's date than the topic allows; check both clocks",
        ),
        false => (
            ErrorCode::INVALID_RECORD,
            "the topic is compacted and a record has no key; give each a key",
        ),
    };
    Err(Refusal { code, message, records: at_fault })
}
