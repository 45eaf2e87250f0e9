//! Batches: read and built against the reference, and checked as a producer's are.

use bytes::Bytes;
use fastrand::Rng;
use kafka_protocol::protocol::StrBytes;
use kafka_protocol::records as reference;
use pipit::wire::batch::{self, Batch, at};
use pipit::wire::compression::Compression;
use pipit::wire::kafka::ErrorCode;
use pipit::wire::records::{
    BatchBuilder, Producer, Rules, Timestamps, check_produced, empty_batch, records,
};

use crate::damage::{cap_memory, damaged};
use crate::seeds;

const RULES: Rules = Rules {
    compression: None,
    max_batch_bytes: 1 << 20,
    compacted: false,
    zstd_allowed: true,
    max_records_bytes: 16 << 20,
    timestamps: Timestamps::ANY,
};
const CODECS: [(Compression, reference::Compression); 5] = [
    (Compression::None, reference::Compression::None),
    (Compression::Gzip, reference::Compression::Gzip),
    (Compression::Snappy, reference::Compression::Snappy),
    (Compression::Lz4, reference::Compression::Lz4),
    (Compression::Zstd, reference::Compression::Zstd),
];

fn random_records(rng: &mut Rng) -> Vec<reference::Record> {
    let bytes = |rng: &mut Rng| {
        let length = rng.usize(..300) >> rng.u8(..9);
        (rng.u8(..5) != 0).then(|| (0..length).map(|_| rng.u8(b'a'..b'e')).collect::<Bytes>())
    };
    (0..rng.i32(1..80))
        .map(|index| reference::Record {
            transactional: false,
            control: false,
            delete_horizon: false,
            partition_leader_epoch: -1,
            producer_id: 77,
            producer_epoch: 3,
            timestamp_type: reference::TimestampType::Creation,
            offset: index.into(),
            sequence: 10 + index,
            timestamp: 1_700_000_000_000 + rng.i64(0..1 << 30),
            key: bytes(rng),
            value: bytes(rng),
            headers: (0..rng.u8(..3))
                .map(|index| (StrBytes::from_string(format!("h{index}")), bytes(rng)))
                .collect(),
        })
        .collect()
}

fn reference_batch(records: &[reference::Record], compression: reference::Compression) -> Vec<u8> {
    let mut bytes = bytes::BytesMut::new();
    let options = reference::RecordEncodeOptions { version: 2, compression };
    reference::RecordBatchEncoder::encode(&mut bytes, records, &options).unwrap();
    bytes.into()
}

fn reference_records(batch: Vec<u8>) -> Vec<reference::Record> {
    reference::RecordBatchDecoder::decode(&mut Bytes::from(batch)).unwrap().records
}

fn two_readings() -> Vec<u8> {
    let mut builder = BatchBuilder::new();
    builder.push(2000, Some(b"a"), Some(b"21.5"));
    builder.push(1000, None, Some(b"19.0"));
    builder.finish(Compression::None)
}

fn with_field(mut batch: Vec<u8>, start: usize, bytes: &[u8]) -> Vec<u8> {
    batch[start..start + bytes.len()].copy_from_slice(bytes);
    batch::seal(&mut batch);
    batch
}

fn verdict(mut batch: Vec<u8>, rules: Rules) -> ErrorCode {
    ErrorCode::of(&check_produced(&mut batch, rules, &mut Vec::new()).map_err(|it| it.code))
}

#[test]
fn the_references_batches_are_read_and_accepted_unchanged() {
    for (seed, mut rng) in seeds() {
        let expected = random_records(&mut rng);
        for (codec, their_codec) in CODECS {
            let (bytes, mut scratch) = (reference_batch(&expected, their_codec), Vec::new());
            let mut checked = bytes.clone();
            assert_eq!(check_produced(&mut checked, RULES, &mut scratch), Ok(()), "seed {seed}");
            assert!(checked == bytes);
            assert_eq!(scratch.capacity() == 0, codec == Compression::None);

            let read = records(Batch::first(&bytes).unwrap(), &mut scratch).unwrap();
            assert_eq!(read.clone().count(), expected.len());
            for (ours, theirs) in read.map(Result::unwrap).zip(&expected) {
                assert_eq!((ours.offset, ours.timestamp), (theirs.offset, theirs.timestamp));
                assert_eq!(
                    (ours.key, ours.value),
                    (theirs.key.as_deref(), theirs.value.as_deref())
                );
                let headers =
                    theirs.headers.iter().map(|(name, it)| (name.as_bytes(), it.as_deref()));
                assert!(ours.headers.iter().eq(headers), "{codec:?}, seed {seed}");
            }
        }
    }
}

#[test]
fn the_reference_reads_built_batches() {
    for (seed, mut rng) in seeds() {
        let mut expected = random_records(&mut rng);
        let mut builder = BatchBuilder::new();
        builder.set_producer(Producer { id: 77, epoch: 3, base_sequence: 10 });
        for record in &mut expected {
            record.headers.clear();
            builder.push(record.timestamp, record.key.as_deref(), record.value.as_deref());
        }
        for (codec, _) in CODECS {
            let built = builder.clone().finish(codec);
            assert_eq!(verdict(built.clone(), RULES), ErrorCode::NONE);
            assert_eq!(reference_records(built), expected, "{codec:?}, seed {seed}");
        }
    }
}

#[test]
fn a_thinned_batch_keeps_its_offsets_headers_and_producer() {
    for (seed, mut rng) in seeds() {
        let mut bytes = reference_batch(&random_records(&mut rng), reference::Compression::Lz4);
        batch::place(&mut bytes, 500, 9);
        let original = Batch::first(&bytes).unwrap();
        let mut builder = BatchBuilder::replacing(original);
        for record in records(original, &mut Vec::new()).unwrap().map(Result::unwrap) {
            if record.offset % 3 == 0 {
                builder.keep(&record);
            }
        }
        let thinned = builder.finish(Compression::Gzip);
        assert_eq!(Batch::first(&thinned).unwrap().end_offset(), original.end_offset());
        let mut expected = reference_records(bytes);
        expected.retain(|record| record.offset % 3 == 0);
        assert_eq!(reference_records(thinned), expected, "seed {seed}");
    }
}

#[test]
fn an_empty_batch_covers_its_range() {
    let bytes = empty_batch(100..150, 4);
    let batch = Batch::first(&bytes).unwrap();
    assert_eq!((batch.base_offset(), batch.end_offset(), batch.leader_epoch()), (100, 150, 4));
    assert_eq!(records(batch, &mut Vec::new()).unwrap().count(), 0);
    assert_eq!(reference_records(bytes), []);
}

#[test]
fn timestamps_are_corrected_and_never_refused() {
    for (start, wrong) in [
        (at::MAX_TIMESTAMP, &(-1_i64).to_be_bytes()[..]),
        (at::MAX_TIMESTAMP, &i64::MAX.to_be_bytes()),
        (at::ATTRIBUTES, &[0, 0x08]),
    ] {
        let mut batch = with_field(two_readings(), start, wrong);
        assert_eq!(check_produced(&mut batch, RULES, &mut Vec::new()), Ok(()));
        assert_eq!(batch, two_readings());
    }
    let far_future = with_field(two_readings(), at::BASE_TIMESTAMP, &i64::MAX.to_be_bytes());
    assert_eq!(verdict(far_future, RULES), ErrorCode::NONE);
}

#[test]
fn unsound_batches_get_kafkas_errors() {
    let changed = |start, bytes: &[u8]| with_field(two_readings(), start, bytes);
    let counted = |count: i32| {
        let batch = changed(at::RECORD_COUNT, &count.to_be_bytes());
        with_field(batch, at::LAST_OFFSET_DELTA, &(count - 1).to_be_bytes())
    };
    for (what, batch) in [
        ("nothing", Vec::new()),
        ("half a batch", two_readings()[..70].to_vec()),
        ("two batches", two_readings().repeat(2)),
        ("an old format", changed(at::MAGIC, &[1])),
        ("a base offset", changed(at::BASE_OFFSET + 7, &[1])),
        ("no records", empty_batch(0..1, -1)),
        ("a gap at the end", changed(at::LAST_OFFSET_DELTA + 3, &[2])),
        ("too few records", counted(3)),
        ("too many records", counted(1)),
        ("a first offset of 1", changed(batch::HEADER_BYTES + 3, &[2])),
        ("a control batch", changed(at::ATTRIBUTES, &[0, 0x20])),
        ("a producer without a sequence", changed(at::PRODUCER_ID, &[0])),
        ("plain records called gzip", changed(at::ATTRIBUTES, &[0, 1])),
    ] {
        assert_eq!(verdict(batch, RULES), ErrorCode::INVALID_RECORD, "{what}");
    }
    let mut flipped = two_readings();
    flipped[70] ^= 1;
    assert_eq!(verdict(flipped, RULES), ErrorCode::CORRUPT_MESSAGE);
    let unknown_codec = changed(at::ATTRIBUTES, &[0, 5]);
    assert_eq!(verdict(unknown_codec, RULES), ErrorCode::UNSUPPORTED_COMPRESSION_TYPE);
}

#[test]
fn the_topics_rules_apply() {
    let size = two_readings().len();
    let limited = |max_batch_bytes| verdict(two_readings(), Rules { max_batch_bytes, ..RULES });
    assert_eq!((limited(size), limited(size - 1)), (ErrorCode::NONE, ErrorCode::MESSAGE_TOO_LARGE));
    let compacted = Rules { compacted: true, ..RULES };
    assert_eq!(verdict(two_readings(), compacted), ErrorCode::INVALID_RECORD);
    let zstd =
        reference_batch(&random_records(&mut Rng::with_seed(1)), reference::Compression::Zstd);
    let old_request = Rules { zstd_allowed: false, ..RULES };
    assert_eq!(verdict(zstd, old_request), ErrorCode::UNSUPPORTED_COMPRESSION_TYPE);
}

#[test]
fn a_damaged_batch_that_passes_can_be_read_to_its_end() {
    cap_memory();
    for (seed, mut rng) in seeds() {
        for (_, codec) in CODECS {
            let whole = reference_batch(&random_records(&mut rng)[..1], codec);
            for _ in 0..40 {
                let mut bytes = damaged(&mut rng, &whole);
                // A client that is wrong, unlike a cable, also gets the checksum right.
                if bytes.len() >= batch::HEADER_BYTES {
                    batch::seal(&mut bytes);
                }
                if check_produced(&mut bytes, RULES, &mut Vec::new()).is_ok() {
                    let batch = Batch::first(&bytes).unwrap();
                    assert!(batch.checksum_holds(), "seed {seed}");
                    let read = records(batch, &mut Vec::new()).unwrap().flatten().count();
                    assert_eq!(read as i64, batch.end_offset(), "seed {seed}");
                }
            }
        }
    }
}
