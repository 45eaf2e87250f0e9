//! The four codecs that a batch's records may be compressed with.
//!
//! Compressed bytes come from strangers, so every size they declare is checked against the caller's
//! limit before memory is taken for it.

use std::io::{Read, Write};

use twox_hash::XxHash32;

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Compression {
    #[default]
    None = 0,
    Gzip = 1,
    Snappy = 2,
    Lz4 = 3,
    Zstd = 4,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum DecompressError {
    Damaged,
    TooLarge,
}

use DecompressError::{Damaged, TooLarge};

/// Starts snappy-java's framing, and is followed by two version numbers.
const XERIAL_MAGIC: &[u8] = b"\x82SNAPPY\0";
const XERIAL_VERSIONS_BYTES: usize = 8;
/// No snappy element yields more than 64 bytes for 3.
const SNAPPY_MAX_RATIO: usize = 22;
const LZ4_MAGIC: &[u8] = &[0x04, 0x22, 0x4d, 0x18];
/// Each byte of an LZ4 match length adds at most 255.
const LZ4_MAX_RATIO: usize = 255;
/// What zstd's own decoder takes, and its highest level declares.
const ZSTD_MAX_WINDOW_BYTES: u64 = 128 << 20;

impl Compression {
    /// The codec that a batch's attributes name, if there is such a one.
    pub fn from_attributes(attributes: i16) -> Option<Self> {
        [Self::None, Self::Gzip, Self::Snappy, Self::Lz4, Self::Zstd]
            .get((attributes & 0x07) as usize)
            .copied()
    }

    /// Replaces the contents of `out` with at most `limit` bytes.
    pub fn decompress(
        self,
        input: &[u8],
        limit: usize,
        out: &mut Vec<u8>,
    ) -> Result<(), DecompressError> {
        out.clear();
        match self {
            Self::None => append(input, limit, out),
            Self::Gzip => drain(&mut flate2::bufread::MultiGzDecoder::new(input), limit, out),
            Self::Snappy => snappy(input, limit, out),
            Self::Lz4 => lz4(input, limit, out),
            Self::Zstd => zstd(input, limit, out),
        }
    }

    /// Appends `input` to `out`, compressed for speed rather than size.
    pub fn compress(self, input: &[u8], out: &mut Vec<u8>) {
        self.compress_at(flate2::Compression::fast(), input, out);
    }

    /// The same for size, where the codec has the choice.
    pub fn compress_well(self, input: &[u8], out: &mut Vec<u8>) {
        self.compress_at(flate2::Compression::default(), input, out);
    }

    fn compress_at(self, gzip_level: flate2::Compression, input: &[u8], out: &mut Vec<u8>) {
        const IN_MEMORY: &str = "compressing a batch into memory cannot fail";
        match self {
            Self::None => out.extend_from_slice(input),
            Self::Gzip => {
                let mut encoder = flate2::write::GzEncoder::new(out, gzip_level);
                encoder.write_all(input).and_then(|()| encoder.try_finish()).expect(IN_MEMORY);
            }
            Self::Snappy => {
                out.extend(snap::raw::Encoder::new().compress_vec(input).expect(IN_MEMORY));
            }
            Self::Lz4 => {
                use lz4_flex::frame::{BlockSize, FrameEncoder, FrameInfo};
                let info = FrameInfo::new().block_size(BlockSize::Max64KB);
                let mut encoder = FrameEncoder::with_frame_info(info, out);
                encoder.write_all(input).expect(IN_MEMORY);
                encoder.finish().expect(IN_MEMORY);
            }
            Self::Zstd => {
                ruzstd::encoding::compress(input, out, ruzstd::encoding::CompressionLevel::Fastest);
            }
        }
    }
}

fn take<'a>(input: &mut &'a [u8], length: usize) -> Result<&'a [u8], DecompressError> {
    input.split_off(..length).ok_or(Damaged)
}

fn take_array<const N: usize>(input: &mut &[u8]) -> Result<[u8; N], DecompressError> {
    take(input, N)?.try_into().map_err(|_| Damaged)
}

fn require(holds: bool) -> Result<(), DecompressError> {
    if holds { Ok(()) } else { Err(Damaged) }
}

/// Makes room for `more` bytes. Capacity doubles, but never past the limit.
fn reserve(more: usize, limit: usize, out: &mut Vec<u8>) -> Result<(), DecompressError> {
    let allowed = limit - out.len();
    if more > allowed {
        return Err(TooLarge);
    }
    if more > out.capacity() - out.len() {
        out.reserve_exact(more.max(out.len()).min(allowed));
    }
    Ok(())
}

fn append(bytes: &[u8], limit: usize, out: &mut Vec<u8>) -> Result<(), DecompressError> {
    reserve(bytes.len(), limit, out)?;
    out.extend_from_slice(bytes);
    Ok(())
}

fn drain(decoder: &mut dyn Read, limit: usize, out: &mut Vec<u8>) -> Result<(), DecompressError> {
    let mut chunk = [0; 8 << 10];
    loop {
        match decoder.read(&mut chunk).map_err(|_| Damaged)? {
            0 => return Ok(()),
            length => append(&chunk[..length], limit, out)?,
        }
    }
}

fn snappy(input: &[u8], limit: usize, out: &mut Vec<u8>) -> Result<(), DecompressError> {
    let Some(mut blocks) = input.strip_prefix(XERIAL_MAGIC) else {
        return snappy_block(input, limit, out);
    };
    take(&mut blocks, XERIAL_VERSIONS_BYTES)?;
    while !blocks.is_empty() {
        let length = u32::from_be_bytes(take_array(&mut blocks)?) as usize;
        snappy_block(take(&mut blocks, length)?, limit, out)?;
    }
    Ok(())
}

fn snappy_block(block: &[u8], limit: usize, out: &mut Vec<u8>) -> Result<(), DecompressError> {
    let declared = snap::raw::decompress_len(block).map_err(|_| Damaged)?;
    require(declared <= block.len().saturating_mul(SNAPPY_MAX_RATIO))?;
    reserve(declared, limit, out)?;
    let start = out.len();
    out.resize(start + declared, 0);
    snap::raw::Decoder::new().decompress(block, &mut out[start..]).map(drop).map_err(|_| Damaged)
}

struct Lz4Frame {
    linked_blocks: bool,
    block_checksums: bool,
    content_checksum: bool,
    content_size: Option<u64>,
    max_block_bytes: usize,
}

impl Lz4Frame {
    fn read(input: &mut &[u8]) -> Result<Self, DecompressError> {
        require(take(input, LZ4_MAGIC.len())? == LZ4_MAGIC)?;
        let descriptor = *input;
        let [flags, block_size] = take_array(input)?;
        // Version 1, no dictionary, and nothing in the reserved bits.
        require(flags & 0xc3 == 0x40 && block_size & 0xcf == 0x40)?;
        let content_size =
            (flags & 0x08 != 0).then(|| take_array(input).map(u64::from_le_bytes)).transpose()?;
        let hash = XxHash32::oneshot(0, &descriptor[..descriptor.len() - input.len()]);
        require(take_array(input)? == [(hash >> 8) as u8])?;
        Ok(Self {
            linked_blocks: flags & 0x20 == 0,
            block_checksums: flags & 0x10 != 0,
            content_checksum: flags & 0x04 != 0,
            content_size,
            max_block_bytes: 1 << (8 + 2 * (block_size >> 4)),
        })
    }

    fn inflate(
        &self,
        block: &[u8],
        limit: usize,
        out: &mut Vec<u8>,
    ) -> Result<(), DecompressError> {
        use lz4_flex::block::{DecompressError::OutputTooSmall, decompress_into_with_dict};
        let start = out.len();
        let possible = self.max_block_bytes.min(block.len() * LZ4_MAX_RATIO);
        let room = possible.min(limit - start);
        reserve(room, limit, out)?;
        out.resize(start + room, 0);
        let (earlier, fresh) = out.split_at_mut(start);
        match decompress_into_with_dict(
            block,
            fresh,
            if self.linked_blocks { earlier } else { &[] },
        ) {
            Ok(length) => out.truncate(start + length),
            Err(OutputTooSmall { .. }) if room < possible => return Err(TooLarge),
            Err(_) => return Err(Damaged),
        }
        Ok(())
    }
}

/// Go clients declare 4 MiB blocks for the smallest batch, and `lz4_flex`'s frame reader would take
/// and clear that much each time. So the frame is read here, and only its blocks are the crate's.
fn lz4(mut input: &[u8], limit: usize, out: &mut Vec<u8>) -> Result<(), DecompressError> {
    const STORED: u32 = 1 << 31;
    let checksum_follows = |input: &mut &[u8], bytes: &[u8]| {
        require(u32::from_le_bytes(take_array(input)?) == XxHash32::oneshot(0, bytes))
    };
    let frame = Lz4Frame::read(&mut input)?;
    while let size @ 1.. = u32::from_le_bytes(take_array(&mut input)?) {
        let block = take(&mut input, (size & !STORED) as usize)?;
        require(block.len() <= frame.max_block_bytes)?;
        if frame.block_checksums {
            checksum_follows(&mut input, block)?;
        }
        match size & STORED {
            0 => frame.inflate(block, limit, out)?,
            _ => append(block, limit, out)?,
        }
    }
    if frame.content_checksum {
        checksum_follows(&mut input, out)?;
    }
    require(input.is_empty() && frame.content_size.is_none_or(|size| size == out.len() as u64))
}

/// The decoder holds back a window's worth, so it is stopped by what it has decoded and not by what
/// it gives out. That takes at most `limit` besides `out`, whatever window the frame declares.
fn zstd(mut input: &[u8], limit: usize, out: &mut Vec<u8>) -> Result<(), DecompressError> {
    use ruzstd::decoding::{BlockDecodingStrategy, StreamingDecoder};
    while !input.is_empty() {
        // A new decoder grows its window as output appears; a reused one takes it all at once.
        let stream = StreamingDecoder::new_with_max_window_size(&mut input, ZSTD_MAX_WINDOW_BYTES);
        let mut frame = stream.map_err(|_| Damaged)?.into_frame_decoder();
        let enough = BlockDecodingStrategy::UptoBytes(limit - out.len() + 1);
        if !frame.decode_blocks(&mut input, enough).map_err(|_| Damaged)? {
            return Err(TooLarge);
        }
        reserve(frame.can_collect(), limit, out)?;
        drain(&mut frame, limit, out)?;
        let declared = frame.get_checksum_from_data();
        require(declared.is_none() || declared == frame.get_calculated_checksum())?;
    }
    Ok(())
}
