//! What a producer's batch must satisfy before it enters a log.

use super::{BadRecords, DELETE_HORIZON, LOG_APPEND_TIME, NO_TIMESTAMP, records, set_field};
use crate::wire::batch::{self, Batch, Unframed, at};
use crate::wire::compression::Compression;
use crate::wire::kafka::ErrorCode;

/// What the topic and the request allow.
#[derive(Clone, Copy, Debug)]
pub struct Rules {
    pub max_batch_bytes: usize,
    /// Compaction keeps the last record of each key, so every record needs one.
    pub compacted: bool,
    /// True from Produce version 7.
    pub zstd_allowed: bool,
    pub timestamps: Timestamps,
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

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Refusal {
    pub code: ErrorCode,
    pub message: &'static str,
    /// The place in the batch of the first record that breaks the topic's rules.
    pub record: Option<i32>,
}

impl From<BadRecords> for Refusal {
    fn from(bad: BadRecords) -> Self {
        let code = match bad {
            // The Java producer answers this code by splitting the batch.
            BadRecords::TooLarge => ErrorCode::MESSAGE_TOO_LARGE,
            BadRecords::UnknownCodec => ErrorCode::UNSUPPORTED_COMPRESSION_TYPE,
            _ => ErrorCode::INVALID_RECORD,
        };
        Self { code, message: bad.cause(), record: None }
    }
}

fn refuse<T>(code: ErrorCode, message: &'static str) -> Result<T, Refusal> {
    Err(Refusal { code, message, record: None })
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
    let batch = only_batch(bytes, rules)?;
    check_header(batch, rules)?;
    let max_timestamp = check_records(batch, rules, scratch)?;
    let attributes = batch.attributes() & !(LOG_APPEND_TIME | DELETE_HORIZON);
    let (max_timestamp, attributes) = match rules.timestamps {
        Timestamps::Between(..) => (max_timestamp, attributes),
        Timestamps::Stamp(now) => (now, attributes | LOG_APPEND_TIME),
    };
    if max_timestamp != batch.max_timestamp() || attributes != batch.attributes() {
        set_field(bytes, at::MAX_TIMESTAMP, &max_timestamp.to_be_bytes());
        set_field(bytes, at::ATTRIBUTES, &attributes.to_be_bytes());
        batch::seal(bytes);
    }
    Ok(())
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
    let mut records = records(batch, scratch)?;
    records.append_time = None;
    let mut max_timestamp = NO_TIMESTAMP;
    for (place, record) in (0..).zip(records) {
        let record = record?;
        let blame = |code, message| Err(Refusal { code, message, record: Some(place) });
        if record.offset != i64::from(place) {
            return invalid("the offsets of the batch's records do not count up from 0");
        }
        if rules.compacted && record.key.is_none() {
            return blame(
                ErrorCode::INVALID_RECORD,
                "the topic is compacted and a record has no key; give each a key",
            );
        }
        if let Timestamps::Between(earliest, latest) = rules.timestamps
            && record.timestamp != NO_TIMESTAMP
            && !(earliest..=latest).contains(&record.timestamp)
        {
            return blame(
                ErrorCode::INVALID_TIMESTAMP,
                "a record's timestamp is further from the broker's date than the topic allows; check both clocks",
            );
        }
        max_timestamp = max_timestamp.max(record.timestamp);
    }
    Ok(max_timestamp)
}
