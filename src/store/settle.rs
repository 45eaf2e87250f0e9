//! Moving tails into segment files. Large appends come here at once, small ones at a checkpoint.

use std::io;

use bytes::Bytes;

use super::catalog::LogState;
use super::disk::{Disk, File, Open, PAGE_BYTES, if_present};
use super::format::{self, Kind};
use super::index::{Additions, Slot};
use super::segment::{self, Cursor, FILLER, Guard, LOGS_FOLDER, Segment};
use crate::wire::batch::batches;
use crate::wire::ids::LogId;

/// A write of this size is padded to a whole page, which wastes a sixteenth at the very worst and
/// spares the next write its guard.
const PADDED_BYTES_MIN: usize = 64 << 10;
/// Syncing the whole volume also waits for other programs' writes, so it pays only when it saves
/// more flushes than this.
const SEPARATE_SYNCS_MAX: usize = 12;
/// Small batches are gathered into writes of about this size.
const GATHERED_BYTES: usize = 32 << 10;

/// The segment that the log's tail would be added to, if it needs no new one.
fn open_segment(state: &LogState, segment_bytes: u32) -> Option<Segment> {
    state.layout.segments.last().copied().filter(|last| !last.cut && last.size < segment_bytes)
}

/// The guard that must be flushed before this log's tail is written.
pub fn missing_guard(
    disk: &dyn Disk,
    log: LogId,
    state: &LogState,
    segment_bytes: u32,
) -> io::Result<Option<Guard>> {
    let Some(segment) = open_segment(state, segment_bytes) else { return Ok(None) };
    let partial = segment.size % PAGE_BYTES as u32;
    if partial == 0 || state.layout.guard_of(&segment).is_some() {
        return Ok(None);
    }
    let position = segment.size - partial;
    let mut bytes = vec![0; partial as usize];
    // What is missing stays zero: damage is for readers to find, and must not stop new writes.
    if let Some(mut file) = if_present(disk.open(&segment.path(log), Open::Read))? {
        file.read_at(position.into(), &mut bytes)?;
    }
    Ok(Some(Guard { serial: segment.serial, position, bytes: bytes.into() }))
}

/// Writes to several logs that become durable together.
pub struct Round<'a> {
    disk: &'a dyn Disk,
    segment_bytes: u32,
    /// `None` when the whole volume is synced instead.
    unsynced: Option<Unsynced>,
    gathered: Vec<u8>,
}

#[derive(Default)]
struct Unsynced {
    files: Vec<Box<dyn File>>,
    folders: Vec<String>,
}

impl<'a> Round<'a> {
    pub fn new(disk: &'a dyn Disk, log_count: usize, segment_bytes: u32) -> Self {
        let unsynced = (log_count <= SEPARATE_SYNCS_MAX).then(Unsynced::default);
        Self { disk, segment_bytes, unsynced, gathered: Vec::new() }
    }

    /// Writes the guarded page, the tail and then `fresh`. Gives the last segment as it will be.
    pub fn write(
        &mut self,
        log: LogId,
        state: &LogState,
        fresh: &[Bytes],
        next_serial: &mut u64,
    ) -> io::Result<Option<Segment>> {
        let open = open_segment(state, self.segment_bytes);
        let last = state.layout.segments.last();
        if let Some((last, guard)) =
            last.and_then(|last| Some((last, state.layout.guard_of(last)?)))
        {
            let mut file = self.open(log, last, false)?;
            file.write_at(guard.position.into(), &guard.bytes)?;
            if open.is_none() || state.tail.is_empty() && fresh.is_empty() {
                self.written(file);
            }
        }
        let mut chunks = state.tail.iter().chain(fresh).peekable();
        let Some(first) = chunks.peek().and_then(|chunk| batches(chunk).next()) else {
            return Ok(None);
        };
        let mut segment = open.unwrap_or_else(|| {
            let (serial, base) = (*next_serial, first.base_offset());
            *next_serial += 1;
            Segment { serial, base, end: base, size: 0, max_timestamp: i64::MIN, cut: false }
        });
        let mut file = self.open(log, &segment, open.is_none())?;
        let index = self.extend(&mut *file, &mut segment, chunks)?;
        self.written(file);
        index.write(self.disk, log, &segment)?;
        Ok(Some(segment))
    }

    fn open(&mut self, log: LogId, segment: &Segment, is_new: bool) -> io::Result<Box<dyn File>> {
        let path = segment.path(log);
        if !is_new && let Some(file) = if_present(self.disk.open(&path, Open::Write))? {
            return Ok(file);
        }
        let folder = segment::folder(log);
        self.disk.create_folder(LOGS_FOLDER)?;
        self.disk.create_folder(&folder)?;
        if let Some(unsynced) = &mut self.unsynced {
            unsynced.folders.extend([folder, LOGS_FOLDER.to_owned(), String::new()]);
        }
        self.disk.open(&path, Open::Write)
    }

    fn extend<'c>(
        &mut self,
        file: &mut (dyn File + 'static),
        segment: &mut Segment,
        chunks: impl Iterator<Item = &'c Bytes>,
    ) -> io::Result<Additions> {
        let mut index = Additions::to(segment);
        let start = segment.size;
        self.gathered.clear();
        if start == 0 {
            self.gathered.extend_from_slice(&Kind::Segment.header());
            segment.size = format::HEADER_BYTES as u32;
        }
        for chunk in chunks {
            let is_large = chunk.len() >= GATHERED_BYTES;
            if is_large || self.gathered.len() >= GATHERED_BYTES {
                self.write_gathered(file, segment)?;
            }
            if is_large {
                file.write_at(segment.size.into(), chunk)?;
            } else {
                self.gathered.extend_from_slice(chunk);
            }
            for batch in batches(chunk) {
                let cursor = Cursor {
                    position: segment.size,
                    offset: batch.base_offset(),
                    ..segment.first()
                };
                index.note(Slot { cursor, max_timestamp: segment.max_timestamp }, batch.size());
                segment.size += batch.size() as u32;
                segment.end = batch.end_offset();
                segment.max_timestamp = segment.max_timestamp.max(batch.max_timestamp());
            }
        }
        if (segment.size - start) as usize >= PADDED_BYTES_MIN {
            let filler = segment.size.next_multiple_of(PAGE_BYTES as u32) - segment.size;
            self.gathered.resize(self.gathered.len() + filler as usize, FILLER);
            segment.size += filler;
        }
        self.write_gathered(file, segment)?;
        Ok(index)
    }

    /// The gathered bytes are always the last of the segment.
    fn write_gathered(
        &mut self,
        file: &mut (dyn File + 'static),
        segment: &Segment,
    ) -> io::Result<()> {
        let position = u64::from(segment.size) - self.gathered.len() as u64;
        file.write_at(position, &self.gathered)?;
        self.gathered.clear();
        Ok(())
    }

    fn written(&mut self, mut file: Box<dyn File>) {
        file.start_writing();
        if let Some(unsynced) = &mut self.unsynced {
            unsynced.files.push(file);
        }
    }

    pub fn sync(self) -> io::Result<()> {
        let Some(Unsynced { files, mut folders }) = self.unsynced else {
            return self.disk.sync_everything();
        };
        files.into_iter().try_for_each(|mut file| file.sync())?;
        folders.sort();
        folders.dedup();
        folders.iter().try_for_each(|folder| self.disk.sync_folder(folder))
    }
}
