//! Moving tails into segment files. Large appends come here at once, small ones at a checkpoint.

use std::io;

use embedded_io::Write;

use super::catalog::LogState;
use super::disk::{Disk, File, Open, PAGE_BYTES, if_present};
use super::format::Kind;
use super::index::{Additions, Slot};
use super::segment::{self, FILLER, FileId, Guard, LOGS_FOLDER, Segment, State};
use super::writer::Fresh;
use crate::wire::batch::batches;
use crate::wire::ids::LogId;

/// A write of this size is padded to a whole page, which wastes a sixteenth at the very worst and
/// spares the next write its guard.
const PADDED_BYTES_MIN: usize = 64 << 10;
/// Syncing the whole volume also waits for other programs' writes, so it pays only when it saves
/// more flushes than this.
const SEPARATE_SYNCS_MAX: usize = 12;
/// A write around the page cache is waited for, and a smaller one would mostly wait.
const UNCACHED_BYTES_MIN: usize = 256 << 10;
/// Small batches are gathered into writes of about this size.
const GATHERED_BYTES: usize = 32 << 10;

/// The segment that the log's tail would be added to, if it needs no new one.
fn open_segment(state: &LogState, segment_bytes: u32) -> Option<Segment> {
    let last = state.layout.segments.last().copied();
    last.filter(|last| last.state == State::Open && last.to < segment_bytes)
}

/// The guard that must be flushed before this log's tail is written.
pub fn missing_guard(
    disk: &dyn Disk,
    log: LogId,
    state: &LogState,
    segment_bytes: u32,
) -> io::Result<Option<Guard>> {
    let Some(Segment { file, to, .. }) = open_segment(state, segment_bytes) else {
        return Ok(None);
    };
    let partial = to % PAGE_BYTES as u32;
    if partial == 0 || state.layout.guard_of(file).is_some() {
        return Ok(None);
    }
    let position = to - partial;
    let mut bytes = vec![0; partial as usize];
    // What is missing stays zero: damage is for readers to find, and must not stop new writes.
    if let Some(mut file) = if_present(disk.open(&file.path(log), Open::Read))? {
        file.read_at(position.into(), &mut bytes)?;
    }
    Ok(Some(Guard { file, position, bytes: bytes.into() }))
}

/// Adds batches to one segment file.
pub struct Appender {
    pub segment: Segment,
    file: Box<dyn File>,
    index: Additions,
    started_at: u32,
    /// The last bytes of the segment, not yet written.
    gathered: Vec<u8>,
}

impl Appender {
    pub fn new(file: Box<dyn File>, segment: Segment) -> Self {
        let is_new = segment.bytes() == 0;
        let gathered = if is_new { Kind::Segment.header().to_vec() } else { Vec::new() };
        Self { segment, file, index: Additions::to(&segment), started_at: segment.to, gathered }
    }

    fn avoid_cache(&mut self) {
        self.file.avoid_cache(u64::from(self.segment.to) - self.gathered.len() as u64);
    }

    /// Takes whole batches until the file has reached `limit` bytes, and gives back the rest.
    pub fn add<'c>(&mut self, chunk: &'c [u8], limit: u32) -> io::Result<&'c [u8]> {
        let (start, segment) = (self.segment.to, &mut self.segment);
        for batch in batches(chunk) {
            if segment.to >= limit && segment.bytes() > 0 {
                break;
            }
            let slot = Slot { cursor: segment.last(), max_timestamp: segment.max_timestamp };
            self.index.note(slot, batch.size());
            segment.to += batch.size() as u32;
            segment.end = batch.end_offset();
            segment.max_timestamp = segment.max_timestamp.max(batch.max_timestamp());
        }
        let (taken, rest) = chunk.split_at((segment.to - start) as usize);
        let is_large = taken.len() >= GATHERED_BYTES;
        if is_large || self.gathered.len() >= GATHERED_BYTES {
            self.write_gathered(start)?;
        }
        if is_large {
            self.file.write_at(start.into(), taken)?;
        } else {
            self.gathered.extend_from_slice(taken);
        }
        Ok(rest)
    }

    fn write_gathered(&mut self, end: u32) -> io::Result<()> {
        self.file.write_at(u64::from(end) - self.gathered.len() as u64, &self.gathered)?;
        self.gathered.clear();
        Ok(())
    }

    /// Gives the file, written but not synced.
    pub fn finish(mut self, disk: &dyn Disk, log: LogId) -> io::Result<(Segment, Box<dyn File>)> {
        let end = self.segment.to;
        if (end - self.started_at) as usize >= PADDED_BYTES_MIN {
            self.segment.to = end.next_multiple_of(PAGE_BYTES as u32);
            self.gathered.resize(self.gathered.len() + (self.segment.to - end) as usize, FILLER);
        }
        self.write_gathered(self.segment.to)?;
        self.file.flush()?;
        // Only a hint, which the scrub mends.
        let _ = self.index.write(disk, log, self.segment.file);
        Ok((self.segment, self.file))
    }
}

/// Writes to several files that become durable together.
pub struct Round<'a> {
    disk: &'a dyn Disk,
    /// Counts only once the round is synced, so that a failed one's files are written over.
    next_serial: u64,
    /// `None` when the whole volume is synced instead.
    unsynced: Option<Unsynced>,
}

#[derive(Default)]
struct Unsynced {
    files: Vec<Box<dyn File>>,
    folders: Vec<String>,
}

impl<'a> Round<'a> {
    pub fn new(disk: &'a dyn Disk, next_serial: u64) -> Self {
        Self { disk, next_serial, unsynced: Some(Unsynced::default()) }
    }

    /// Writes the guarded page, the tail and then `fresh`. Gives the segments as they will be.
    /// If the guarded file `is_hopeless`, a failure to write it is left for readers to find.
    pub fn write(
        &mut self,
        log: LogId,
        state: &LogState,
        fresh: Option<&Fresh>,
        segment_bytes: u32,
        is_hopeless: bool,
    ) -> io::Result<Vec<Segment>> {
        let arrived = fresh.map_or(state.summary.arrived, |fresh| fresh.arrived);
        let avoids_cache = fresh.is_some_and(|it| it.bytes >= UNCACHED_BYTES_MIN && !it.is_read);
        let fresh = fresh.map_or(&[][..], |fresh| &fresh.chunks);
        let has_batches = !(state.tail.is_empty() && fresh.is_empty());
        let open = open_segment(state, segment_bytes).filter(|_| has_batches);
        let mut reopened = None;
        if let Some(guard) = &state.layout.guard {
            let restored = self.open(log, guard.file, false).and_then(|mut file| {
                file.write_at(guard.position.into(), &guard.bytes).map(|()| file)
            });
            match restored {
                Ok(file) if open.is_none_or(|open| open.file != guard.file) => self.written(file),
                Ok(file) => reopened = Some(file),
                Err(error) if !is_hopeless => return Err(error),
                Err(_) => {}
            }
        }
        let mut appender = match open {
            Some(open) => {
                let file = reopened.map_or_else(|| self.open(log, open.file, false), Ok)?;
                Some(Appender::new(file, Segment { arrived, ..open }))
            }
            None => None,
        };
        let mut segments = Vec::new();
        for chunk in state.tail.iter().chain(fresh) {
            let mut rest = &chunk[..];
            while let Some(first) = batches(rest).next() {
                let current = match &mut appender {
                    Some(current) => current,
                    none => none.insert(self.create(log, first.base_offset(), arrived)?),
                };
                if avoids_cache {
                    current.avoid_cache();
                }
                rest = current.add(rest, segment_bytes)?;
                if let Some(full) = appender.take_if(|last| last.segment.to >= segment_bytes) {
                    segments.push(Segment { state: State::Closed, ..self.finish(log, full)? });
                }
            }
        }
        segments.extend(appender.map(|last| self.finish(log, last)).transpose()?);
        Ok(segments)
    }

    pub fn create(&mut self, log: LogId, base: i64, arrived: i64) -> io::Result<Appender> {
        let segment = Segment::empty(self.next_serial, base, arrived);
        self.next_serial += 1;
        Ok(Appender::new(self.open(log, segment.file, true)?, segment))
    }

    pub fn finish(&mut self, log: LogId, appender: Appender) -> io::Result<Segment> {
        let (segment, file) = appender.finish(self.disk, log)?;
        self.written(file);
        Ok(segment)
    }

    fn open(&mut self, log: LogId, file: FileId, is_new: bool) -> io::Result<Box<dyn File>> {
        let path = file.path(log);
        // Opening for writing would bring a deleted file back unnoticed, and unsynced in its folder.
        if is_new || if_present(self.disk.open(&path, Open::Read))?.is_none() {
            let folder = segment::folder(log);
            self.disk.create_folder(LOGS_FOLDER)?;
            self.disk.create_folder(&folder)?;
            if let Some(unsynced) = &mut self.unsynced {
                unsynced.folders.extend([folder, LOGS_FOLDER.to_owned(), String::new()]);
            }
        }
        self.disk.open(&path, Open::Write)
    }

    fn written(&mut self, mut file: Box<dyn File>) {
        file.start_writing();
        self.unsynced.take_if(|unsynced| unsynced.files.len() >= SEPARATE_SYNCS_MAX);
        if let Some(unsynced) = &mut self.unsynced {
            unsynced.files.push(file);
        }
    }

    pub fn sync(self) -> io::Result<()> {
        let Some(Unsynced { files, mut folders }) = self.unsynced else {
            return self.disk.sync_everything();
        };
        files.into_iter().try_for_each(|mut file| file.sync())?;
        folders.sort_unstable();
        folders.dedup();
        folders.iter().try_for_each(|folder| self.disk.sync_folder(folder))
    }
}
