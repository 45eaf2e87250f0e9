//! The sparse index beside a segment. Slot `n` names the batch that holds byte `(n + 1) * STRIDE`.
//!
//! An index is only a hint: it is never synced, each slot has a checksum, and a reader that finds
//! no such batch at the place named starts from the top of the segment instead.

use std::io;

use super::disk::{Disk, File, Open};
use super::format::{self, Kind, field};
use super::segment::{Cursor, FileId, Segment};
use crate::wire::ids::LogId;

/// A slow partition touches its index once in many checkpoints, and a lookup reads one window.
const STRIDE: u32 = 64 << 10;
const SLOT_BYTES: usize = 24;

#[derive(Clone, Copy)]
pub struct Slot {
    pub cursor: Cursor,
    /// Of the segment's batches before this one.
    pub max_timestamp: i64,
}

fn slots_in(size: u32) -> u32 {
    size.saturating_sub(1) / STRIDE
}

fn position_of(slot: u32) -> u64 {
    format::HEADER_BYTES as u64 + u64::from(slot) * SLOT_BYTES as u64
}

impl Slot {
    fn encode(&self) -> [u8; SLOT_BYTES] {
        let mut bytes = [0; SLOT_BYTES];
        bytes[..8].copy_from_slice(&self.cursor.offset.to_le_bytes());
        bytes[8..16].copy_from_slice(&self.max_timestamp.to_le_bytes());
        bytes[16..20].copy_from_slice(&self.cursor.position.to_le_bytes());
        let sum = format::checksum(&[&self.cursor.serial.to_le_bytes(), &bytes[..20]]);
        bytes[20..].copy_from_slice(&sum.to_le_bytes());
        bytes
    }

    fn decode(bytes: &[u8; SLOT_BYTES], serial: u64) -> Option<Self> {
        let cursor = Cursor {
            serial,
            offset: i64::from_le_bytes(field(bytes, 0)),
            position: u32::from_le_bytes(field(bytes, 16)),
        };
        let slot = Self { cursor, max_timestamp: i64::from_le_bytes(field(bytes, 8)) };
        (slot.encode() == *bytes).then_some(slot)
    }
}

/// The slots that some appends add to an index.
pub struct Additions {
    first: u32,
    bytes: Vec<u8>,
}

impl Additions {
    pub fn to(segment: &Segment) -> Self {
        Self { first: slots_in(segment.to), bytes: Vec::new() }
    }

    pub fn note(&mut self, batch: Slot, size: usize) {
        let position = batch.cursor.position;
        for _ in slots_in(position)..slots_in(position + size as u32) {
            self.bytes.extend_from_slice(&batch.encode());
        }
    }

    pub fn write(&self, disk: &dyn Disk, log: LogId, file: FileId) -> io::Result<()> {
        if self.bytes.is_empty() {
            return Ok(());
        }
        let mut file = disk.open(&file.index_path(log), Open::Write)?;
        if self.first == 0 {
            file.write_at(0, &Kind::Index.header())?;
        }
        file.write_at(position_of(self.first), &self.bytes)
    }

    /// For the slots of a whole segment: whether its index has them.
    pub fn are_stored(&self, disk: &dyn Disk, log: LogId, file: FileId) -> bool {
        let expected = [&Kind::Index.header()[..], &self.bytes].concat();
        let mut stored = vec![0; expected.len()];
        let read = |mut file: Box<dyn File>| file.read_at(0, &mut stored);
        self.bytes.is_empty()
            || disk.open(&file.index_path(log), Open::Read).and_then(read).is_ok()
                && stored == expected
    }
}

/// The last readable slot for which `is_before` holds.
pub fn search(
    disk: &dyn Disk,
    log: LogId,
    segment: &Segment,
    is_before: impl Fn(&Slot) -> bool,
) -> Option<Cursor> {
    let mut range = slots_in(segment.from + 1)..slots_in(segment.to);
    if range.is_empty() {
        return None;
    }
    let mut file = disk.open(&segment.file.index_path(log), Open::Read).ok()?;
    let mut best = None;
    while !range.is_empty() {
        let middle = range.start.midpoint(range.end);
        let mut bytes = [0; SLOT_BYTES];
        let read = file.read_at(position_of(middle), &mut bytes).ok();
        match read.and_then(|_| Slot::decode(&bytes, segment.file.serial)) {
            Some(slot) if slot.cursor.offset < segment.end && is_before(&slot) => {
                best = Some(slot.cursor).filter(|cursor| cursor.offset >= segment.base);
                range.start = middle + 1;
            }
            _ => range.end = middle,
        }
    }
    best
}
