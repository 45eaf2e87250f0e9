//! Segment files, and how to walk through one.
//!
//! A file is a header, then batches back to back. After a large write, filler runs to the end of
//! the page, so that the next write does not touch bytes that were acknowledged. A file's length
//! says nothing: good data ends where the layout says.

use std::ops::Range;

use bytes::Bytes;
use serde::{Deserialize, Serialize};

use super::disk::{File, PAGE_BYTES};
use super::format;
use super::read::ReadError;
use crate::wire::batch::{self, Batch, HEADER_BYTES, Unframed};
use crate::wire::ids::{LogId, TopicId};

pub const LOGS_FOLDER: &str = "logs";
/// No batch starts with this byte, since offsets are not negative, and erased flash does not
/// read as it.
pub const FILLER: u8 = 0xa5;
pub const FIRST_POSITION: u32 = format::HEADER_BYTES as u32;
/// Reads double up to this, which stays in the processor's cache between the read and the copy.
const WINDOW_BYTES: usize = 128 << 10;
/// After a batch of this size only the next header is read, since a large batch needs no window.
const LARGE_BATCH_BYTES: usize = 16 << 10;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct FileId {
    /// Counted over the whole node, so that a name never stands for two files.
    pub serial: u64,
    pub base: i64,
}

/// A run of offsets in a file: the whole file, unless damage has split it.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub struct Segment {
    pub file: FileId,
    pub base: i64,
    pub end: i64,
    /// Where in the file it starts and stops.
    pub from: u32,
    pub to: u32,
    pub max_timestamp: i64,
    /// When its last record came, on the retention clock.
    pub arrived: i64,
    pub state: State,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum State {
    /// It takes appends while it is the last, and small enough.
    Open,
    Closed,
    /// Unreadable here. Another replica may have it.
    Damaged,
    /// Unreadable everywhere. Readers are moved past it.
    Lost,
}

/// A copy of the partly filled last page of a file, flushed to the journal before that page is
/// written again. While it exists it, and not the file, has the truth.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Guard {
    pub file: FileId,
    pub position: u32,
    pub bytes: Bytes,
}

/// A place in a file at which the batch with this base offset, or filler before it, starts.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Cursor {
    pub serial: u64,
    pub position: u32,
    pub offset: i64,
}

pub fn folder(log: LogId) -> String {
    format!("{LOGS_FOLDER}/{log}")
}

/// The log whose folder has this name.
pub fn log_named(name: &str) -> Option<LogId> {
    let (topic, partition) = name.split_once('-')?;
    let topic = TopicId(u128::from_str_radix(topic, 16).ok()?.to_be_bytes());
    Some(LogId { topic, partition: partition.parse().ok()? }).filter(|log| log.to_string() == name)
}

impl FileId {
    pub fn stem(self) -> String {
        format!("{:020}.{}", self.base, self.serial)
    }

    pub fn path(self, log: LogId) -> String {
        format!("{}/{}.log", folder(log), self.stem())
    }

    pub fn index_path(self, log: LogId) -> String {
        format!("{}/{}.index", folder(log), self.stem())
    }

    /// From the name of a segment file or of its index.
    pub fn named(name: &str) -> Option<Self> {
        let stem = name.strip_suffix(".log").or(name.strip_suffix(".index"))?;
        let (base, serial) = stem.split_once('.')?;
        let file = Self { serial: serial.parse().ok()?, base: base.parse().ok()? };
        (file.base >= 0 && file.stem() == stem).then_some(file)
    }
}

impl Segment {
    /// For a file that is yet to be written.
    pub fn empty(serial: u64, base: i64, arrived: i64) -> Self {
        Self {
            file: FileId { serial, base },
            base,
            end: base,
            from: FIRST_POSITION,
            to: FIRST_POSITION,
            max_timestamp: i64::MIN,
            arrived,
            state: State::Open,
        }
    }

    /// For a file of which nothing is known but its name and length.
    pub fn found(file: FileId, length: u64, arrived: i64) -> Self {
        let to = length.clamp(FIRST_POSITION.into(), i32::MAX as u64) as u32;
        let empty = Self::empty(file.serial, file.base, arrived);
        Self { end: i64::MAX, to, state: State::Closed, ..empty }
    }

    pub fn bytes(&self) -> u32 {
        self.to - self.from
    }

    pub fn is_readable(&self) -> bool {
        matches!(self.state, State::Open | State::Closed)
    }

    pub fn first(&self) -> Cursor {
        Cursor { serial: self.file.serial, position: self.from, offset: self.base }
    }

    pub fn last(&self) -> Cursor {
        Cursor { position: self.to, offset: self.end, ..self.first() }
    }

    /// The part between two places.
    pub fn part(&self, from: Cursor, to: Cursor, state: State) -> Self {
        Self {
            base: from.offset,
            end: to.offset,
            from: from.position,
            to: to.position.max(from.position),
            max_timestamp: if state == State::Lost { i64::MIN } else { self.max_timestamp },
            state,
            ..*self
        }
    }
}

/// Walks a segment's batches, checking that each starts where the last one ended.
pub struct Scan<'a> {
    file: Box<dyn File>,
    segment: Segment,
    guard: Option<&'a Guard>,
    window: &'a mut Vec<u8>,
    /// The part of the window that holds the file from the cursor on.
    ahead: Range<usize>,
    next_read_bytes: usize,
    pub cursor: Cursor,
    /// Whether pages that the card will not give count as zeros.
    pub skips_unreadable: bool,
}

impl<'a> Scan<'a> {
    pub fn new(
        file: Box<dyn File>,
        segment: Segment,
        guard: Option<&'a Guard>,
        window: &'a mut Vec<u8>,
    ) -> Self {
        let cursor = segment.first();
        Self {
            file,
            segment,
            guard,
            window,
            ahead: 0..0,
            next_read_bytes: PAGE_BYTES,
            cursor,
            skips_unreadable: false,
        }
    }

    pub fn seek(&mut self, cursor: Cursor) {
        match cursor.position.checked_sub(self.cursor.position).map(|by| by as usize) {
            Some(by) if by <= self.ahead.len() => self.ahead.start += by,
            _ => self.ahead = 0..0,
        }
        self.cursor = cursor;
    }

    fn damaged(&self) -> ReadError {
        ReadError::Damaged { offset: self.cursor.offset }
    }

    /// At least `count` bytes from the cursor on. What the file lacks reads as zeros.
    pub fn bytes(&mut self, count: usize) -> Result<&[u8], ReadError> {
        let held = self.ahead.len();
        if held < count {
            let left = self.segment.to.saturating_sub(self.cursor.position) as usize;
            if count > left {
                return Err(self.damaged());
            }
            let wanted = count.max(self.next_read_bytes).min(left);
            self.next_read_bytes = (2 * wanted).min(WINDOW_BYTES);
            self.window.copy_within(self.ahead.clone(), 0);
            self.ahead = 0..held;
            if self.window.len() < wanted {
                self.window.resize(wanted, 0);
            }
            let mut window = std::mem::take(self.window);
            let result = self.read(held, &mut window[held..wanted]);
            *self.window = window;
            result?;
            self.ahead = 0..wanted;
        }
        Ok(&self.window[self.ahead.clone()])
    }

    fn read(&mut self, past_cursor: usize, fresh: &mut [u8]) -> Result<(), ReadError> {
        let position = self.cursor.position as usize + past_cursor;
        if self.skips_unreadable {
            self.file.read_what_is_readable(position as u64, fresh);
        } else {
            let read = self.file.read_at(position as u64, fresh)?;
            fresh[read..].fill(0);
        }
        if let Some(guard) = self.guard {
            let from = position.max(guard.position as usize);
            let to = (position + fresh.len()).min(guard.position as usize + guard.bytes.len());
            if from < to {
                fresh[from - position..to - position]
                    .copy_from_slice(&guard.bytes[from - guard.position as usize..][..to - from]);
            }
        }
        Ok(())
    }

    fn step(&mut self, count: usize) {
        self.seek(Cursor { position: self.cursor.position + count as u32, ..self.cursor });
    }

    pub fn pass_filler(&mut self) -> Result<(), ReadError> {
        let into_page = self.cursor.position as usize % PAGE_BYTES;
        if into_page != 0 && self.bytes(1)?[0] == FILLER {
            self.step(PAGE_BYTES - into_page);
        }
        Ok(())
    }

    /// The size that the batch at the cursor claims, which could be true. Only its header is read.
    pub fn peek_size(&mut self) -> Result<Option<usize>, ReadError> {
        if self.cursor.offset >= self.segment.end {
            return Ok(None);
        }
        self.pass_filler()?;
        let Cursor { offset, position, .. } = self.cursor;
        let left = self.segment.to.saturating_sub(position) as usize;
        let header = self.bytes(HEADER_BYTES)?;
        let size = match Batch::first(header) {
            Ok(batch) => batch.size(),
            Err(Unframed::Short(size)) => size,
            Err(_) => usize::MAX,
        };
        let is_plausible = batch::base_offset_of(header) == Some(offset) && size <= left;
        if is_plausible { Ok(Some(size)) } else { Err(self.damaged()) }
    }

    fn within_segment<'b>(&self, bytes: &'b [u8]) -> Result<Batch<'b>, ReadError> {
        Batch::first(bytes)
            .ok()
            .filter(|it| it.last_offset_delta() >= 0 && it.end_offset() <= self.segment.end)
            .ok_or_else(|| self.damaged())
    }

    /// The batch at the cursor, which stays there. Its checksum is not looked at.
    pub fn peek(&mut self) -> Result<Option<Batch<'_>>, ReadError> {
        let Some(size) = self.peek_size()? else { return Ok(None) };
        self.bytes(size)?;
        self.within_segment(&self.window[self.ahead.clone()]).map(Some)
    }

    /// The same in `place`, which has the size that `peek_size` gave. What the window lacks of the
    /// batch goes straight there.
    pub fn peek_into<'b>(&mut self, place: &'b mut [u8]) -> Result<Batch<'b>, ReadError> {
        let held = self.ahead.len().min(place.len());
        place[..held].copy_from_slice(&self.window[self.ahead.start..][..held]);
        if held < place.len() {
            self.read(held, &mut place[held..])?;
        }
        if place.len() >= LARGE_BATCH_BYTES {
            self.next_read_bytes = HEADER_BYTES;
        }
        self.within_segment(place)
    }

    /// Moves past the batch that `peek` gave.
    pub fn advance(&mut self) {
        if let Ok(batch) = Batch::first(&self.window[self.ahead.clone()]) {
            self.cursor.offset = batch.end_offset();
            self.step(batch.size());
        }
    }

    /// Moves past the batch that `peek_into` gave.
    pub fn pass(&mut self, batch: Batch<'_>) {
        self.cursor.offset = batch.end_offset();
        self.step(batch.size());
    }
}
