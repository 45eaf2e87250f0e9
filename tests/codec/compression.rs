//! The codecs' framings, and their limits.

use std::io::Write;

use lz4_flex::frame::{BlockMode, BlockSize, FrameEncoder, FrameInfo};
use pipit::wire::compression::Compression::{self, Gzip, Lz4, Snappy, Zstd};
use pipit::wire::compression::DecompressError::{self, Damaged, TooLarge};

use crate::damage::{cap_memory, damaged};
use crate::seeds;

const LIMIT: usize = 1 << 20;

fn readings(count: usize) -> Vec<u8> {
    (0..count).flat_map(|index| format!("sensor-{},{index}\n", index % 7).into_bytes()).collect()
}

fn compress(codec: Compression, plain: &[u8]) -> Vec<u8> {
    let mut packed = Vec::new();
    codec.compress(plain, &mut packed);
    packed
}

fn decompress(codec: Compression, packed: &[u8], limit: usize) -> Result<Vec<u8>, DecompressError> {
    let mut plain = Vec::new();
    let outcome = codec.decompress(packed, limit, &mut plain);
    assert!(plain.capacity() <= limit, "{codec:?} took {} bytes", plain.capacity());
    outcome.map(|()| plain)
}

fn lz4(info: FrameInfo, plain: &[u8]) -> Vec<u8> {
    let mut encoder = FrameEncoder::with_frame_info(info, Vec::new());
    encoder.write_all(plain).unwrap();
    encoder.finish().unwrap()
}

#[test]
fn the_limit_on_output_is_exact() {
    let plain = readings(10_000);
    for codec in [Gzip, Snappy, Lz4, Zstd] {
        let packed = compress(codec, &plain);
        assert!(decompress(codec, &packed, plain.len()).unwrap() == plain, "{codec:?}");
        assert_eq!(decompress(codec, &packed, plain.len() - 1), Err(TooLarge), "{codec:?}");
        assert_eq!(
            decompress(codec, &packed[..packed.len() / 2], LIMIT),
            Err(Damaged),
            "{codec:?}"
        );
    }
}

#[test]
fn snappy_comes_in_xerial_framing_too() {
    let mut framed = b"\x82SNAPPY\0\0\0\0\x01\0\0\0\x01".to_vec();
    for part in [&b"first "[..], b"second"] {
        let block = compress(Snappy, part);
        framed.extend((block.len() as u32).to_be_bytes().into_iter().chain(block));
    }
    assert_eq!(decompress(Snappy, &framed, LIMIT).unwrap(), b"first second");
}

#[test]
fn every_option_of_an_lz4_frame_is_read() {
    let mut plain = readings(10_000);
    // Noise does not shrink, so its blocks are stored as they are.
    let mut rng = fastrand::Rng::with_seed(1);
    plain.extend((0..140_000).map(|_| rng.u8(..)));
    let plain_frame = FrameInfo::new().block_size(BlockSize::Max64KB);
    for info in [
        plain_frame.clone().block_mode(BlockMode::Linked),
        plain_frame.clone().block_checksums(true),
        plain_frame.clone().content_checksum(true),
        plain_frame.content_size(Some(plain.len() as u64)),
    ] {
        assert!(decompress(Lz4, &lz4(info.clone(), &plain), LIMIT).unwrap() == plain, "{info:?}");
    }
}

#[test]
fn lz4_checksums_are_checked() {
    let whole = lz4(FrameInfo::new().content_checksum(true), b"reading");
    for at in [6, whole.len() - 1] {
        let mut packed = whole.clone();
        packed[at] ^= 1;
        assert_eq!(decompress(Lz4, &packed, LIMIT), Err(Damaged));
    }
}

#[test]
fn declared_sizes_take_no_memory() {
    let mut scratch = Vec::new();
    let large_blocks = lz4(FrameInfo::new().block_size(BlockSize::Max4MB), &[0; 100]);
    assert_eq!(Lz4.decompress(&large_blocks, 16 << 20, &mut scratch), Ok(()));
    assert_eq!(Snappy.decompress(b"\xff\xff\xff\x03\0a", 16 << 20, &mut scratch), Err(Damaged));
    let window_of_128_mib = b"\x28\xb5\x2f\xfd\0\x88\x09\0\0a";
    assert_eq!(Zstd.decompress(window_of_128_mib, 16 << 20, &mut scratch), Ok(()));
    assert_eq!(scratch, b"a");
    assert!(scratch.capacity() < 8 << 10);
}

#[test]
fn damaged_input_stays_within_the_limit() {
    cap_memory();
    for codec in [Gzip, Snappy, Lz4, Zstd] {
        let packed = compress(codec, &readings(100));
        for (_, mut rng) in seeds() {
            for _ in 0..40 {
                let _ = decompress(codec, &damaged(&mut rng, &packed), 4096);
            }
        }
    }
}
