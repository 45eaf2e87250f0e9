//! The node's journal: frames of entries, each written with one page-aligned write and one flush.
//!
//! The file is zeroed ahead of use, so that a flush has no file system metadata to write, and is
//! used again from the top after each checkpoint. Old frames stay behind; their sequence numbers
//! show that they are old. Checksums are salted, so that a record's bytes cannot pose as a frame.

use std::collections::BTreeMap;
use std::io;

use super::catalog::Entry;
use super::disk::{Disk, File, Open, PAGE_BYTES};
use super::format::{Kind, checksum, field};
use crate::wire::peer::encode_into;

pub const PATH: &str = "journal";
/// The first page holds the file header alone, so that no frame's write can tear it.
const FIRST_FRAME: u64 = PAGE_BYTES as u64;
/// Sequence number, body length, body checksum, header checksum.
const FRAME_HEADER_BYTES: usize = 20;
/// The file doubles from the first size up to the second, so that a first start stays quick.
const GROWTH_BYTES: std::ops::RangeInclusive<u64> = 128 << 10..=1 << 20;
/// A frame buffer that grew past this is given back.
const KEPT_BYTES_MAX: usize = 512 << 10;
const BLOCK_BYTES: usize = 16 * PAGE_BYTES;

pub struct Journal {
    file: Option<Box<dyn File>>,
    salt: u64,
    sequence: u64,
    position: u64,
    /// How much of the file is known to be allocated and flushed.
    size: u64,
    /// The frame being filled. It outlives a failed flush, to be written again.
    frame: Vec<u8>,
}

/// What replay found after the last good frame.
pub enum Ending {
    /// Nothing, or one frame whose write was cut short and so was never acknowledged.
    Clean,
    /// Frames that had been flushed are unreadable. These are the entries of those after them.
    Gap { later: Vec<Entry>, is_readable: bool },
}

struct FrameHeader {
    position: u64,
    body_bytes: usize,
    body_checksum: u32,
}

impl Journal {
    pub fn new(salt: u64, sequence: u64) -> Self {
        let frame = vec![0; FRAME_HEADER_BYTES];
        Self { file: None, salt, sequence, position: FIRST_FRAME, size: 0, frame }
    }

    pub fn salt(&self) -> u64 {
        self.salt
    }

    pub fn next_sequence(&self) -> u64 {
        self.sequence
    }

    pub fn size(&self) -> u64 {
        self.size
    }

    pub fn used_bytes(&self) -> u64 {
        self.position - FIRST_FRAME
    }

    pub fn staged_bytes(&self) -> usize {
        self.frame.len() - FRAME_HEADER_BYTES
    }

    pub fn stage(&mut self, entry: &Entry) {
        encode_into(entry, &mut self.frame);
    }

    /// Writes and flushes the staged entries, and `last`. After a failure they are still staged:
    /// the next call writes every byte again rather than trusting what the failed flush left behind.
    pub fn commit(&mut self, disk: &dyn Disk, last: &Entry) -> io::Result<()> {
        let staged = self.frame.len();
        self.stage(last);
        let length = self.frame.len();
        let body = &self.frame[FRAME_HEADER_BYTES..];
        let salt = self.salt.to_le_bytes();
        let (body_bytes, body_checksum) = (body.len() as u32, checksum(&[&salt, body]));
        self.frame[..8].copy_from_slice(&self.sequence.to_le_bytes());
        self.frame[8..12].copy_from_slice(&body_bytes.to_le_bytes());
        self.frame[12..16].copy_from_slice(&body_checksum.to_le_bytes());
        let header_checksum = checksum(&[&salt, &self.frame[..16]]);
        self.frame[16..20].copy_from_slice(&header_checksum.to_le_bytes());
        self.frame.resize(length.next_multiple_of(PAGE_BYTES), 0);
        if let Err(error) = self.write_frame(disk) {
            self.frame.truncate(staged);
            return Err(error);
        }
        self.position += self.frame.len() as u64;
        self.sequence += 1;
        self.frame.truncate(FRAME_HEADER_BYTES);
        self.frame.shrink_to(KEPT_BYTES_MAX);
        Ok(())
    }

    fn write_frame(&mut self, disk: &dyn Disk) -> io::Result<()> {
        let mut file = self.take_file(disk)?;
        let end = self.position + self.frame.len() as u64;
        file.write_at(self.position, &self.frame)?;
        let mut size = self.size.max(end);
        if end > self.size {
            let target = end + self.size.clamp(*GROWTH_BYTES.start(), *GROWTH_BYTES.end());
            // The frame itself fits, so a volume too full for the zeros is no reason to fail.
            let zeros = vec![0; BLOCK_BYTES];
            while size < target && file.write_at(size, &zeros).is_ok() {
                size += BLOCK_BYTES as u64;
            }
        }
        file.sync()?;
        (self.file, self.size) = (Some(file), size);
        Ok(())
    }

    fn take_file(&mut self, disk: &dyn Disk) -> io::Result<Box<dyn File>> {
        self.file.take().map_or_else(|| disk.open(PATH, Open::Write), Ok)
    }

    /// Makes the file, or mends its header.
    pub fn create(&mut self, disk: &dyn Disk) -> io::Result<()> {
        let mut first_page = [0; PAGE_BYTES];
        let header = Kind::Journal.header();
        first_page[..header.len()].copy_from_slice(&header);
        let mut file = self.take_file(disk)?;
        file.write_at(0, &first_page)?;
        file.sync()?;
        disk.sync_folder("")
    }

    /// For a recycled journal whose file may have been removed or cut.
    pub fn forget_file(&mut self) {
        (self.file, self.size) = (None, 0);
    }

    /// To be called once both copies of a checkpoint cover every frame.
    pub fn recycle(&mut self) {
        self.position = FIRST_FRAME;
        self.frame.shrink_to(PAGE_BYTES);
    }

    /// To be called after replay if one copy of the checkpoint is behind: that copy still needs
    /// the frames at the top of the file.
    pub fn keep_older_frames(&mut self) {
        if self.position == FIRST_FRAME {
            self.position = self.size.next_multiple_of(PAGE_BYTES as u64).max(FIRST_FRAME);
        }
    }

    /// Hands over the entries of every frame from this journal's sequence number on.
    pub fn replay(
        &mut self,
        file: &mut (dyn File + 'static),
        mut apply: impl FnMut(Entry),
    ) -> io::Result<Ending> {
        self.size = file.size()?;
        let (mut frames, is_readable) = self.find_frames(file);
        let is_wiped = frames.is_empty() && !has_header(file);
        while let Some(copies) = frames.remove(&self.sequence) {
            let Some((end, entries)) = self.read_frame(file, &copies)? else { break };
            entries.into_iter().for_each(&mut apply);
            self.position = end;
            self.sequence += 1;
        }
        if frames.is_empty() && is_readable && !is_wiped {
            return Ok(Ending::Clean);
        }
        let mut later = Vec::new();
        for copies in frames.values() {
            later.extend(
                self.read_frame(file, copies)?.into_iter().flat_map(|(_, entries)| entries),
            );
        }
        Ok(Ending::Gap { later, is_readable })
    }

    /// The entries of the first copy that is whole, and where it ends.
    fn read_frame(
        &self,
        file: &mut (dyn File + 'static),
        copies: &[FrameHeader],
    ) -> io::Result<Option<(u64, Vec<Entry>)>> {
        for frame in copies {
            let mut body = vec![0; frame.body_bytes];
            file.read_what_is_readable(frame.position + FRAME_HEADER_BYTES as u64, &mut body);
            if checksum(&[&self.salt.to_le_bytes(), &body]) != frame.body_checksum {
                continue;
            }
            let (mut rest, mut entries) = (&body[..], Vec::new());
            while !rest.is_empty() {
                let entry;
                (entry, rest) = postcard::take_from_bytes(rest).map_err(io::Error::other)?;
                entries.push(entry);
            }
            if !entries.iter().all(Entry::is_within_bounds) {
                continue;
            }
            let frame_bytes = (FRAME_HEADER_BYTES + body.len()).next_multiple_of(PAGE_BYTES);
            return Ok(Some((frame.position + frame_bytes as u64, entries)));
        }
        Ok(None)
    }

    /// A sequence number has several frames when an attempt at it was torn and the journal was
    /// recycled before the next. Also says whether the card gave every page.
    fn find_frames(
        &self,
        file: &mut (dyn File + 'static),
    ) -> (BTreeMap<u64, Vec<FrameHeader>>, bool) {
        let (mut frames, mut is_readable) = (BTreeMap::<u64, Vec<FrameHeader>>::new(), true);
        let mut block = vec![0; BLOCK_BYTES];
        for start in (FIRST_FRAME..self.size).step_by(block.len()) {
            is_readable &= file.read_what_is_readable(start, &mut block);
            for (header, position) in block.chunks(PAGE_BYTES).zip((start..).step_by(PAGE_BYTES)) {
                let sequence = u64::from_le_bytes(field(header, 0));
                let body_bytes = u32::from_le_bytes(field(header, 8));
                let sum = checksum(&[&self.salt.to_le_bytes(), &header[..16]]);
                if sequence >= self.sequence
                    && sum == u32::from_le_bytes(field(header, 16))
                    && (1..self.size).contains(&u64::from(body_bytes))
                {
                    frames.entry(sequence).or_default().push(FrameHeader {
                        position,
                        body_bytes: body_bytes as usize,
                        body_checksum: u32::from_le_bytes(field(header, 12)),
                    });
                }
            }
        }
        (frames, is_readable)
    }
}

pub fn has_header(file: &mut (dyn File + 'static)) -> bool {
    let mut header = [0; super::format::HEADER_BYTES];
    file.read_at(0, &mut header).is_ok() && Kind::Journal.version_of(&header).is_some()
}
