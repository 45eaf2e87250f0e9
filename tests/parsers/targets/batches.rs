//! Record batches and their codecs. An input is a byte of options, and then a batch.

use std::io::Write;

use lz4_flex::frame::{BlockMode, FrameEncoder, FrameInfo};
use pipit::wire::batch::{self, Batch, HEADER_BYTES, at};
use pipit::wire::compression::Compression::{self, Gzip, Lz4, Snappy, Zstd};
use pipit::wire::records::{
    BatchBuilder, MAX_RECORDS_BYTES, Marker, Producer, Record, Rules, Timestamps, append_messages,
    check_produced, clip, outside_transaction, recode, records,
};

use super::Target;

pub const TARGET: Target =
    Target { name: "batches", seeds, run, memory_bytes: 5 * MAX_RECORDS_BYTES };

/// Bits of the options. The lowest three name the topic's codec.
const UNSEALED: u8 = 0x08;
const COMPACTED: u8 = 0x10;
const STAMPED: u8 = 0x20;
const RECENT_ONLY: u8 = 0x40;
const SMALL_LIMIT: u8 = 0x80;

/// Larger contents are only decompressed, since copying them would take all of the fuzzer's time.
const COMPARED_BYTES: usize = 16 << 10;

pub fn readings(count: i64, producer: Producer) -> BatchBuilder {
    let mut builder = BatchBuilder::new();
    builder.set_producer(producer);
    for index in 0..count {
        let value = (index != 2).then_some(&b"21.5 degrees, 21.5 degrees"[..]);
        builder.push(1000 + index, Some(&[b'a' + index as u8 % 3]), value);
    }
    builder
}

fn with_payload(codec: Compression, payload: &[u8]) -> Vec<u8> {
    let mut bytes = readings(1, Producer::NONE).finish(codec);
    bytes.splice(HEADER_BYTES.., payload.iter().copied());
    bytes
}

fn seeds() -> Vec<Vec<u8>> {
    const RECORD_WITH_HEADERS: &[u8] = b"\x1e\0\0\0\x02k\x02v\x04\x02a\x02b\x02c\x01";
    let producer = Producer { id: 7, epoch: 1, base_sequence: 0 };
    let mut batches = vec![with_payload(Compression::None, RECORD_WITH_HEADERS)];
    for codec in [Compression::None, Gzip, Snappy, Lz4, Zstd] {
        batches.extend([1, 4, 200].map(|count| readings(count, producer).finish(codec)));
    }
    let mut xerial = b"\x82SNAPPY\0\0\0\0\x01\0\0\0\x01".to_vec();
    for part in RECORD_WITH_HEADERS.chunks(9) {
        let mut block = Vec::new();
        Snappy.compress(part, &mut block);
        xerial.extend((block.len() as u32).to_be_bytes().into_iter().chain(block));
    }
    batches.push(with_payload(Snappy, &xerial));
    for info in [
        FrameInfo::new().block_mode(BlockMode::Linked),
        FrameInfo::new().block_checksums(true).content_checksum(true),
        FrameInfo::new().content_size(Some(RECORD_WITH_HEADERS.len() as u64)),
    ] {
        let mut encoder = FrameEncoder::with_frame_info(info, Vec::new());
        encoder.write_all(RECORD_WITH_HEADERS).unwrap();
        batches.push(with_payload(Lz4, &encoder.finish().unwrap()));
    }
    let marker = Marker { producer_id: 7, producer_epoch: 1, coordinator_epoch: 2, commits: true };
    batches.push(marker.batch(1000));
    let options = (0..6).chain([COMPACTED, STAMPED, RECENT_ONLY]).cycle();
    options.zip(batches).map(|(options, batch)| [&[options], &batch[..]].concat()).collect()
}

fn run(input: &[u8]) -> bool {
    let Some((&options, bytes)) = input.split_first() else { return false };
    let mut bytes = bytes.to_vec();
    if options & UNSEALED == 0 && bytes.len() >= HEADER_BYTES {
        batch::seal(&mut bytes);
    }
    let rules = Rules {
        max_batch_bytes: 1 << 20,
        max_records_bytes: if options & SMALL_LIMIT == 0 { MAX_RECORDS_BYTES } else { 1000 },
        compacted: options & COMPACTED != 0,
        zstd_allowed: true,
        timestamps: match options & (STAMPED | RECENT_ONLY) {
            0 => Timestamps::ANY,
            RECENT_ONLY => Timestamps::Between(0, 2000),
            _ => Timestamps::Stamp(5000),
        },
        compression: Compression::from_attributes(options.into()),
    };
    let mut scratch = Vec::new();
    let is_accepted = check_produced(&mut bytes, rules, &mut scratch).is_ok();
    assert!(scratch.capacity() <= rules.max_records_bytes);
    if scratch.len() > COMPARED_BYTES {
        return is_accepted;
    }
    if is_accepted {
        reads_back_alike(&bytes, rules);
    }
    // A disk or a peer may hold batches that no producer could have sent.
    clip(&bytes, 1..3);
    let Ok(batch) = Batch::first(&bytes) else { return false };
    let marker = Marker::of(batch);
    if let Some(marker) = marker {
        assert_eq!(Marker::of(Batch::first(&marker.batch(0)).unwrap()), Some(marker));
    }
    append_messages(batch, 1, 100, &mut Vec::new(), &mut scratch);
    assert!(!Batch::first(&outside_transaction(batch)).unwrap().is_transactional());
    let mut thinned = BatchBuilder::replacing(batch);
    records(batch, &mut scratch).into_iter().flatten().flatten().for_each(|it| thinned.keep(&it));
    assert!(Batch::first(&thinned.finish(Compression::None)).unwrap().checksum_holds());
    is_accepted || marker.is_some()
}

fn read<'a>(bytes: &'a [u8], scratch: &'a mut Vec<u8>) -> Vec<Record<'a>> {
    let batch = Batch::first(bytes).unwrap();
    assert!(batch.size() == bytes.len() && batch.checksum_holds());
    records(batch, scratch).unwrap().map(Result::unwrap).collect()
}

/// What a producer may send is the same after recoding, after compaction, and in the old format.
fn reads_back_alike(bytes: &[u8], rules: Rules) {
    let (mut scratch, mut other) = (Vec::new(), Vec::new());
    let (batch, sent) = (Batch::first(bytes).unwrap(), read(bytes, &mut scratch));
    assert!(sent.iter().map(|record| record.offset).eq(0..batch.end_offset()));
    assert!(sent.iter().all(|record| record.timestamp <= batch.max_timestamp()));
    assert!(!rules.compacted || sent.iter().all(|record| record.key.is_some()));

    if let Some(recoded) = recode(bytes, rules, &mut other).unwrap() {
        assert_eq!(read(&recoded, &mut other), sent);
        let rest = at::LAST_OFFSET_DELTA..HEADER_BYTES;
        assert_eq!(recoded[rest.clone()], bytes[rest]);
    }

    let mut copy = BatchBuilder::replacing(batch);
    sent.iter().for_each(|record| copy.keep(record));
    assert_eq!(read(&copy.finish(Compression::None), &mut other), sent);

    let mut messages = Vec::new();
    append_messages(batch, 0, usize::MAX, &mut messages, &mut other);
    let mut messages = &messages[..];
    for record in sent {
        let (head, rest) = messages.split_at(12);
        assert_eq!(head[..8], record.offset.to_be_bytes());
        let message;
        (message, messages) = rest.split_at(u32::from_be_bytes(*head.last_chunk().unwrap()) as _);
        assert!(message.ends_with(record.value.unwrap_or_default()));
    }
    assert!(messages.is_empty());
}
