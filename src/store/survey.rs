//! Verifying one segment in bounded steps, and finding the good batches on both sides of damage.

use std::io;

use super::disk::{Disk, Open, PAGE_BYTES, if_present};
use super::index::{Additions, Slot};
use super::read::ReadError;
use super::segment::{Cursor, Guard, Scan, Segment, State};
use super::summary::Epochs;
use crate::wire::batch::{self, Batch, HEADER_BYTES, MAGIC, at};
use crate::wire::ids::LogId;

/// About 15 ms on an SD card, which is what a commit may have to wait.
pub const STEP_BYTES: u32 = 256 << 10;

pub struct Survey {
    path: String,
    pub segment: Segment,
    /// Good and damaged runs in turn. Two good ones meet where only filler was damaged.
    pub parts: Vec<Segment>,
    /// What the index should hold, if there is no damage.
    pub index: Additions,
    pub skips_unreadable: bool,
    run_start: Cursor,
    cursor: Cursor,
    /// While in a damaged run: the position from which to look on for a good batch.
    searching: Option<u32>,
    max_timestamp: i64,
}

fn found<T>(result: Result<T, ReadError>) -> io::Result<Option<T>> {
    match result {
        Ok(value) => Ok(Some(value)),
        Err(ReadError::Damaged { .. }) => Ok(None),
        Err(ReadError::Failed(error)) => Err(error),
    }
}

/// The batch at the cursor, if it is as it was written. With no `epochs` any epoch will do.
fn sound<'a>(scan: &'a mut Scan<'_>, epochs: Option<&Epochs>) -> io::Result<Option<Batch<'a>>> {
    Ok(found(scan.peek())?.flatten().filter(|batch| {
        let has_its_epoch =
            |epochs: &Epochs| epochs.at(batch.base_offset()) == batch.leader_epoch();
        epochs.is_none_or(has_its_epoch) && batch.checksum_holds()
    }))
}

impl Survey {
    pub fn new(log: LogId, segment: Segment) -> Self {
        Self::at(segment.file.path(log), segment)
    }

    pub fn at(path: String, segment: Segment) -> Self {
        Self {
            path,
            segment,
            parts: Vec::new(),
            index: Additions::to(&Segment { to: segment.from, ..segment }),
            skips_unreadable: false,
            run_start: segment.first(),
            cursor: segment.first(),
            searching: None,
            max_timestamp: i64::MIN,
        }
    }

    pub fn position(&self) -> u32 {
        self.searching.unwrap_or(self.cursor.position)
    }

    /// For a finished survey.
    pub fn is_sound(&self) -> bool {
        matches!(self.parts[..], [only] if only.is_readable() && only.from == self.segment.from)
    }

    /// Shows each good batch to `visit`, and says whether the survey is finished.
    pub fn step(
        &mut self,
        disk: &dyn Disk,
        guard: Option<&Guard>,
        epochs: Option<&Epochs>,
        mut visit: impl FnMut(Batch<'_>),
    ) -> io::Result<bool> {
        let Some(mut file) = if_present(disk.open(&self.path, Open::Read))? else {
            self.end_run(self.segment.last(), State::Damaged);
            return Ok(true);
        };
        if self.position() == self.segment.from {
            // It is the card that is in question.
            file.forget_cache();
        }
        let guarded = guard.map_or(0, |it| u64::from(it.position) + it.bytes.len() as u64);
        let length = file.size().map_or(u64::MAX, |length| length.max(guarded));
        let mut window = Vec::new();
        let mut scan = Scan::new(file, self.segment, guard, &mut window);
        scan.skips_unreadable = self.skips_unreadable;
        let pause_at = self.position().saturating_add(STEP_BYTES);
        while self.cursor.offset < self.segment.end {
            if self.position() >= pause_at {
                return Ok(false);
            }
            match self.searching {
                Some(position) if u64::from(position) >= length => {
                    self.end_run(self.segment.last(), State::Damaged)
                }
                Some(position) => self.search(&mut scan, position, epochs)?,
                None => self.check(&mut scan, epochs, &mut visit)?,
            }
        }
        self.end_run(self.segment.last(), State::Closed);
        Ok(true)
    }

    fn end_run(&mut self, at: Cursor, state: State) {
        if at.offset > self.run_start.offset {
            let mut part = self.segment.part(self.run_start, at, state);
            part.max_timestamp = part.max_timestamp.max(self.max_timestamp);
            self.parts.push(part);
        }
        (self.run_start, self.cursor, self.searching) = (at, at, None);
    }

    fn check(
        &mut self,
        scan: &mut Scan<'_>,
        epochs: Option<&Epochs>,
        visit: &mut impl FnMut(Batch<'_>),
    ) -> io::Result<()> {
        scan.seek(self.cursor);
        found(scan.pass_filler())?;
        let cursor = scan.cursor;
        if let Some(batch) = sound(scan, epochs)? {
            visit(batch);
            self.index.note(Slot { cursor, max_timestamp: self.max_timestamp }, batch.size());
            self.max_timestamp = self.max_timestamp.max(batch.max_timestamp());
            scan.advance();
            self.cursor = scan.cursor;
            return Ok(());
        }
        self.end_run(self.cursor, State::Closed);
        // Most damage is in the records. Following the header then keeps the search from taking
        // batches that a record carries for the log's own.
        if found(scan.peek())?.flatten().is_some() {
            scan.advance();
            let next = scan.cursor;
            let is_last = self.segment.to.saturating_sub(next.position) < PAGE_BYTES as u32;
            if next.offset == self.segment.end && is_last || sound(scan, epochs)?.is_some() {
                self.end_run(next, State::Damaged);
                return Ok(());
            }
        }
        self.searching = Some(self.cursor.position + 1);
        Ok(())
    }

    /// Tries the next place that looks like the start of a batch.
    fn search(
        &mut self,
        scan: &mut Scan<'_>,
        position: u32,
        epochs: Option<&Epochs>,
    ) -> io::Result<()> {
        scan.seek(Cursor { position, ..self.cursor });
        let Some(bytes) = found(scan.bytes(HEADER_BYTES))? else {
            self.end_run(self.segment.last(), State::Damaged);
            return Ok(());
        };
        let offsets = self.cursor.offset..self.segment.end;
        let candidate =
            bytes.windows(HEADER_BYTES).zip(position..).find_map(|(header, position)| {
                let offset =
                    batch::base_offset_of(header).filter(|_| header[at::MAGIC] == MAGIC)?;
                offsets.contains(&offset).then_some(Cursor { position, offset, ..self.cursor })
            });
        let passed = (bytes.len() + 1 - HEADER_BYTES) as u32;
        self.searching = Some(candidate.map_or(position + passed, |at| at.position + 1));
        let Some(candidate) = candidate else { return Ok(()) };
        scan.seek(candidate);
        if sound(scan, epochs)?.is_some() {
            // No checksum covers a base offset, so the next batch has to bear it out.
            scan.advance();
            if candidate.offset == self.cursor.offset || found(scan.peek())?.is_some() {
                self.end_run(candidate, State::Damaged);
            }
        }
        Ok(())
    }
}
