//! Segment files: where a log's settled batches lie, and how to walk through one file.
//!
//! A segment is a header, then batches back to back. After a large write, filler runs to the end
//! of the page, so that the next write does not touch bytes that were acknowledged. A file's
//! length says nothing: good data ends where the layout says.

use bytes::Bytes;
use serde::{Deserialize, Serialize};

use super::disk::{File, PAGE_BYTES};
use super::format;
use super::read::ReadError;
use crate::wire::batch::{Batch, Unframed};
use crate::wire::ids::LogId;

pub const LOGS_FOLDER: &str = "logs";
/// No batch starts with this byte, since offsets are not negative, and erased flash does not
/// read as it.
pub const FILLER: u8 = 0xa5;
/// Stays in the processor's cache between the read, the checksum and the copy.
const WINDOW_BYTES: usize = 128 << 10;

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Layout {
    pub(super) segments: Vec<Segment>,
    pub(super) guard: Option<Guard>,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub struct Segment {
    /// Counted over the whole node, so that a name never stands for two files.
    pub serial: u64,
    pub base: i64,
    pub end: i64,
    pub size: u32,
    pub max_timestamp: i64,
    /// Cut short by a truncation: what lies past `end` is void, and nothing is appended.
    pub cut: bool,
}

/// A copy of the partly filled last page of a segment, flushed to the journal before that page is
/// written again. While it exists it, and not the file, has the truth.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Guard {
    pub serial: u64,
    pub position: u32,
    pub bytes: Bytes,
}

/// A place in a segment at which the batch with this base offset, or filler before it, starts.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Cursor {
    pub serial: u64,
    pub position: u32,
    pub offset: i64,
}

pub fn folder(log: LogId) -> String {
    format!("{LOGS_FOLDER}/{log}")
}

impl Layout {
    /// The first offset that is not in a file.
    pub fn end(&self) -> Option<i64> {
        self.segments.last().map(|segment| segment.end)
    }

    pub fn size_bytes(&self) -> u64 {
        self.segments.iter().map(|segment| u64::from(segment.size)).sum()
    }

    pub(super) fn holding(&self, offset: i64) -> Option<&Segment> {
        self.segments.get(self.segments.partition_point(|segment| segment.end <= offset))
    }

    pub(super) fn guard_of(&self, segment: &Segment) -> Option<&Guard> {
        self.guard.as_ref().filter(|guard| guard.serial == segment.serial)
    }
}

impl Segment {
    pub fn path(&self, log: LogId) -> String {
        format!("{}/{:020}.{}.log", folder(log), self.base, self.serial)
    }

    pub fn index_path(&self, log: LogId) -> String {
        format!("{}/{:020}.{}.index", folder(log), self.base, self.serial)
    }

    pub fn first(&self) -> Cursor {
        Cursor { serial: self.serial, position: format::HEADER_BYTES as u32, offset: self.base }
    }
}

/// Walks a segment's batches, checking that each starts where the last one ended.
pub struct Scan<'a> {
    file: Box<dyn File>,
    segment: Segment,
    guard: Option<&'a Guard>,
    window: &'a mut Vec<u8>,
    /// The part of the window that holds the file from the cursor on.
    ahead: std::ops::Range<usize>,
    pub cursor: Cursor,
}

impl<'a> Scan<'a> {
    pub fn new(
        file: Box<dyn File>,
        segment: Segment,
        guard: Option<&'a Guard>,
        window: &'a mut Vec<u8>,
    ) -> Self {
        Self { file, segment, guard, window, ahead: 0..0, cursor: segment.first() }
    }

    pub fn seek(&mut self, cursor: Cursor) {
        self.cursor = cursor;
        self.ahead = 0..0;
    }

    fn damaged(&self) -> ReadError {
        ReadError::Damaged { offset: self.cursor.offset }
    }

    /// Makes sure that the window holds `count` bytes from the cursor on.
    fn fill(&mut self, count: usize) -> Result<(), ReadError> {
        let held = self.ahead.len();
        if held >= count {
            return Ok(());
        }
        let left = self.segment.size.saturating_sub(self.cursor.position) as usize;
        if count > left {
            return Err(self.damaged());
        }
        let wanted = count.max(WINDOW_BYTES).min(left);
        self.window.copy_within(self.ahead.clone(), 0);
        if self.window.len() < wanted {
            self.window.resize(wanted, 0);
        }
        let position = self.cursor.position as usize + held;
        let fresh = &mut self.window[held..wanted];
        let mut read = self.file.read_at(position as u64, fresh)?;
        if let Some(guard) = self.guard {
            let from = position.max(guard.position as usize);
            let to = (position + fresh.len()).min(guard.position as usize + guard.bytes.len());
            if from < to && from <= position + read {
                fresh[from - position..to - position]
                    .copy_from_slice(&guard.bytes[from - guard.position as usize..][..to - from]);
                read = read.max(to - position);
            }
        }
        self.ahead = 0..held + read;
        if self.ahead.len() < count { Err(self.damaged()) } else { Ok(()) }
    }

    fn step(&mut self, count: usize) {
        self.ahead.start += count;
        self.cursor.position += count as u32;
    }

    /// The batch at the cursor, which stays there. Its checksum is not looked at.
    pub fn peek(&mut self) -> Result<Option<Batch<'_>>, ReadError> {
        if self.cursor.offset >= self.segment.end {
            return Ok(None);
        }
        self.fill(1)?;
        let into_page = self.cursor.position as usize % PAGE_BYTES;
        if into_page != 0 && self.window[self.ahead.start] == FILLER {
            self.fill(PAGE_BYTES - into_page)?;
            self.step(PAGE_BYTES - into_page);
        }
        while let Err(Unframed::Short(size)) = Batch::first(&self.window[self.ahead.clone()]) {
            self.fill(size)?;
        }
        Batch::first(&self.window[self.ahead.clone()])
            .ok()
            .filter(|batch| batch.base_offset() == self.cursor.offset)
            .filter(|batch| {
                batch.last_offset_delta() >= 0 && batch.end_offset() <= self.segment.end
            })
            .map(Some)
            .ok_or_else(|| self.damaged())
    }

    /// Moves past the batch that `peek` gave.
    pub fn advance(&mut self) {
        if let Ok(batch) = Batch::first(&self.window[self.ahead.clone()]) {
            self.cursor.offset = batch.end_offset();
            self.step(batch.size());
        }
    }
}
