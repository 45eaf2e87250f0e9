//! Reading settled batches from one segment, on any thread. Every batch given out is verified.

use std::{fmt, io};

use bytes::Bytes;

use super::buffer::Pool;
use super::disk::{Disk, Open, if_present};
use super::index;
use super::layout::Layout;
use super::segment::{Cursor, Guard, Scan, Segment, State};
use super::summary::Epochs;
use crate::wire::batch::Batch;
use crate::wire::ids::LogId;
use crate::wire::records::empty_batch;

/// Which batches a reader is after.
#[derive(Clone, Copy, Debug)]
pub struct Wanted {
    /// From the batch that holds this offset...
    pub offset: i64,
    /// ...up to this one, which is left out.
    pub until: i64,
    /// Leading batches in which every record is older than this are passed over.
    pub min_timestamp: i64,
    pub max_bytes: usize,
    /// Whether the first batch is given even if it is larger than `max_bytes`.
    pub at_least_one: bool,
}

#[derive(Clone, Debug)]
pub struct Read {
    pub log: LogId,
    pub wanted: Wanted,
    pub(super) generation: u64,
    pub(super) segment: Segment,
    pub(super) guard: Option<Guard>,
    pub(super) epochs: Epochs,
    /// Where an earlier read stopped.
    pub(super) resume: Option<Cursor>,
}

#[derive(Clone, Debug)]
pub struct Chunk {
    pub batches: Bytes,
    pub(super) next: Cursor,
}

#[derive(Debug)]
pub enum ReadError {
    /// The batch at this offset is not as it was written.
    Damaged { offset: i64 },
    /// The card did not answer; the data may be whole.
    Failed(io::Error),
}

/// Where some wanted batches are.
pub enum Found {
    /// In memory, in these pieces. None at all if there is nothing to give.
    Memory(Vec<Bytes>),
    Disk(Box<Read>),
    /// Nowhere on this node until they are repaired, from the offset asked for up to this one.
    Damaged {
        end: i64,
    },
}

/// What a reader does with the next batch of a log.
pub(super) enum Choice {
    Pass,
    Take,
    Stop,
}

impl Wanted {
    pub fn range(offset: i64, until: i64, max_bytes: usize) -> Self {
        Self { offset, until, min_timestamp: i64::MIN, max_bytes, at_least_one: true }
    }

    pub(super) fn choose(&self, batch: Batch<'_>, taken_bytes: usize) -> Choice {
        let first = taken_bytes == 0;
        if batch.end_offset() > self.until {
            Choice::Stop
        } else if batch.end_offset() <= self.offset
            || first && batch.max_timestamp() < self.min_timestamp
        {
            Choice::Pass
        } else if taken_bytes + batch.size() <= self.max_bytes || first && self.at_least_one {
            Choice::Take
        } else {
            Choice::Stop
        }
    }
}

impl Layout {
    /// Finds the first of the wanted batches, if they are settled. Moves `wanted` past what is not.
    pub(super) fn find(
        &self,
        log: LogId,
        epochs: &Epochs,
        wanted: &mut Wanted,
        resume_points: &[Cursor],
    ) -> Option<Found> {
        let until = wanted.until.min(self.end);
        for segment in self.from(wanted.offset) {
            let offset = wanted.offset.max(segment.base);
            if offset >= until {
                break;
            }
            if segment.max_timestamp < wanted.min_timestamp {
                wanted.offset = segment.end.min(until);
                continue;
            }
            let resumes = |at: &&Cursor| (at.serial, at.offset) == (segment.file.serial, offset);
            return Some(match segment.state {
                State::Damaged => Found::Damaged { end: segment.end },
                State::Lost => {
                    let end = segment.end.min(until).min(epochs.next_change(offset));
                    Found::Memory(vec![empty_batch(offset..end, epochs.at(offset)).into()])
                }
                State::Open | State::Closed => Found::Disk(Box::new(Read {
                    log,
                    wanted: Wanted { until, ..*wanted },
                    generation: 0,
                    segment: *segment,
                    guard: self.guard_of(segment.file).cloned(),
                    epochs: epochs.clone(),
                    resume: resume_points.iter().find(resumes).copied(),
                })),
            });
        }
        None
    }
}

impl Chunk {
    /// The offset from which to read on.
    pub fn next_offset(&self) -> i64 {
        self.next.offset
    }
}

impl Read {
    pub fn path(&self) -> String {
        self.segment.file.path(self.log)
    }

    pub fn is_of_same_file(&self, other: &Self) -> bool {
        (self.log, self.segment.file) == (other.log, other.segment.file)
    }

    /// The offset at which this read stops unless it has had enough before.
    pub fn end(&self) -> i64 {
        self.segment.end.min(self.wanted.until)
    }

    pub fn arrived(&self) -> i64 {
        self.segment.arrived
    }

    /// Gives the good batches before any damage; only a read that starts at the damage fails.
    /// `window` is scratch space, worth keeping between reads.
    pub fn run(
        &self,
        disk: &dyn Disk,
        pool: &Pool,
        window: &mut Vec<u8>,
    ) -> Result<Chunk, ReadError> {
        let Wanted { offset, min_timestamp, max_bytes, .. } = self.wanted;
        let file = if_present(disk.open(&self.path(), Open::Read))?
            .ok_or(ReadError::Damaged { offset: self.segment.base })?;
        let mut scan = Scan::new(file, self.segment, self.guard.as_ref(), window);
        let hint = self.resume.or_else(|| {
            index::search(disk, self.log, &self.segment, |slot| {
                slot.cursor.offset <= offset || slot.max_timestamp < min_timestamp
            })
        });
        if let Some(hint) = hint {
            scan.seek(hint);
            if scan.peek_size().is_err() {
                scan.seek(self.segment.first());
            }
        }
        let left = self.segment.to.saturating_sub(scan.cursor.position) as usize;
        let first = scan.peek_size()?.filter(|&size| self.has_room(&scan, 0, size));
        let room = first.map_or(0, |first| first.max(max_bytes.min(left)));
        let (mut buffer, mut taken) = (pool.take_filled(room), 0);
        match self.collect(&mut scan, &mut buffer, &mut taken) {
            Err(error) if taken == 0 => Err(error),
            _ => Ok(Chunk { batches: buffer.freeze().slice(..taken), next: scan.cursor }),
        }
    }

    /// Spares the card a large batch that would only be left for the next read.
    fn has_room(&self, scan: &Scan<'_>, taken_bytes: usize, size: usize) -> bool {
        let Wanted { offset, min_timestamp, max_bytes, at_least_one, .. } = self.wanted;
        let size_decides = taken_bytes > 0
            || !at_least_one && scan.cursor.offset >= offset && min_timestamp == i64::MIN;
        !size_decides || taken_bytes + size <= max_bytes
    }

    /// Puts the batches at the start of `buffer`, and counts their bytes in `taken`.
    fn collect(
        &self,
        scan: &mut Scan<'_>,
        buffer: &mut Vec<u8>,
        taken: &mut usize,
    ) -> Result<(), ReadError> {
        while let Some(size) = scan.peek_size()?.filter(|&size| self.has_room(scan, *taken, size)) {
            let end = *taken + size;
            if end > buffer.len() {
                buffer.reserve_exact(end - buffer.len());
                buffer.resize(end, 0);
            }
            let batch = scan.peek_into(&mut buffer[*taken..end])?;
            let offset = batch.base_offset();
            let choice = self.wanted.choose(batch, *taken);
            // Passing over the first batch wanted also rests on its header being true.
            let relied_on = match choice {
                Choice::Take => true,
                Choice::Pass | Choice::Stop => {
                    *taken == 0 && batch.end_offset() > self.wanted.offset
                }
            };
            if relied_on
                && !(batch.checksum_holds() && batch.leader_epoch() == self.epochs.at(offset))
            {
                return Err(ReadError::Damaged { offset });
            }
            match choice {
                Choice::Take => *taken = end,
                Choice::Pass => {}
                Choice::Stop => break,
            }
            scan.pass(batch);
        }
        Ok(())
    }
}

impl From<io::Error> for ReadError {
    fn from(error: io::Error) -> Self {
        Self::Failed(error)
    }
}

impl fmt::Display for ReadError {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Damaged { offset } => write!(f, "the batch at offset {offset} is damaged"),
            Self::Failed(error) => error.fmt(f),
        }
    }
}
