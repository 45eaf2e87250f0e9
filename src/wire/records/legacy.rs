//! Message format 1, for consumers that fetch as Kafka 0.10 did. It has no headers.

use super::{LOG_APPEND_TIME, records};
use crate::wire::batch::Batch;

const MAGIC: u8 = 1;

/// Appends the records from offset `from` on, uncompressed, until `out` holds `enough` bytes.
pub fn append_messages(
    batch: Batch<'_>,
    from: i64,
    enough: usize,
    out: &mut Vec<u8>,
    scratch: &mut Vec<u8>,
) {
    let attributes = (batch.attributes() & LOG_APPEND_TIME) as u8;
    let all = records(batch, scratch).into_iter().flatten().flatten();
    for record in all.filter(|record| record.offset >= from && !batch.is_control()) {
        if out.len() >= enough {
            return;
        }
        out.extend(record.offset.to_be_bytes());
        let length_at = out.len();
        out.extend([0; 8]);
        let covered_at = out.len();
        out.extend([MAGIC, attributes]);
        out.extend(record.timestamp.to_be_bytes());
        for field in [record.key, record.value] {
            out.extend(field.map_or(-1, |bytes| bytes.len() as i32).to_be_bytes());
            out.extend_from_slice(field.unwrap_or_default());
        }
        let mut checksum = flate2::Crc::new();
        checksum.update(&out[covered_at..]);
        let length = (out.len() - covered_at + 4) as u32;
        out[length_at..covered_at]
            .copy_from_slice([length.to_be_bytes(), checksum.sum().to_be_bytes()].as_flattened());
    }
}
