//! Which files hold a log's settled offsets.

use std::ops::Range;

use serde::{Deserialize, Serialize};

use super::disk::PAGE_BYTES;
use super::segment::{FileId, Guard, Segment, State};

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Layout {
    /// In order, with no gaps.
    pub(super) segments: Vec<Segment>,
    pub(super) guard: Option<Box<Guard>>,
    /// The first offset that is not settled.
    pub end: i64,
    pub compacted: Compacted,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Compacted {
    /// No key occurs twice below this offset.
    pub until: i64,
    /// There are tombstones below this offset, and they have been alone since this time.
    pub tombstones: Option<(i64, i64)>,
    /// No record of an aborted transaction is left below this offset.
    pub erased_until: i64,
}

impl Layout {
    pub fn segments(&self) -> &[Segment] {
        &self.segments
    }

    /// The first offset that is held, which may be before the log's start.
    pub fn first(&self) -> i64 {
        self.segments.first().map_or(self.end, |segment| segment.base)
    }

    pub fn size_bytes(&self) -> u64 {
        self.segments.iter().map(|segment| u64::from(segment.bytes())).sum()
    }

    /// With half-empty pages, indexes and the folder.
    pub(super) fn footprint_bytes(&self) -> u64 {
        let pages = self.segments.len() * 2 + usize::from(!self.segments.is_empty());
        self.size_bytes() + self.size_bytes() / 2048 + (pages * PAGE_BYTES) as u64
    }

    pub fn first_hole(&self) -> Option<Range<i64>> {
        let hole = self.segments.iter().find(|segment| segment.state == State::Damaged)?;
        Some(hole.base..hole.end)
    }

    /// The segments from the one that holds `offset` on.
    pub fn from(&self, offset: i64) -> &[Segment] {
        &self.segments[self.segments.partition_point(|segment| segment.end <= offset)..]
    }

    pub(super) fn uses(&self, file: FileId) -> bool {
        self.segments.iter().any(|segment| segment.file == file)
    }

    pub(super) fn guard_of(&self, file: FileId) -> Option<&Guard> {
        self.guard.as_deref().filter(|guard| guard.file == file)
    }

    /// The places of the segments that cover exactly these offsets.
    pub(super) fn span(&self, offsets: Range<i64>) -> Option<Range<usize>> {
        let first = self.segments.iter().position(|segment| segment.base == offsets.start)?;
        let count = self.segments[first..].iter().position(|segment| segment.end == offsets.end)?;
        Some(first..first + count + 1)
    }

    /// Takes a new segment, or the last one after it has grown.
    pub(super) fn push(&mut self, segment: Segment) {
        self.segments.pop_if(|last| last.base == segment.base);
        self.close();
        self.segments.reserve_exact(1);
        self.segments.push(segment);
        self.end = segment.end;
    }

    pub(super) fn close(&mut self) {
        if let Some(last) = self.segments.last_mut().filter(|last| last.state == State::Open) {
            last.state = State::Closed;
        }
    }

    /// Drops `end` and what follows, and gives the files that go with it.
    pub(super) fn truncate(&mut self, end: i64) -> Vec<(FileId, u32)> {
        let kept = self.segments.partition_point(|segment| segment.base < end);
        let unused = self.splice(kept..self.segments.len(), &[]);
        if let Some(last) = self.segments.last_mut().filter(|last| last.end > end) {
            last.end = end;
            self.close();
        }
        self.end = self.end.min(end);
        let Compacted { until, tombstones, erased_until } = &mut self.compacted;
        (*until, *erased_until) = (end.min(*until), end.min(*erased_until));
        tombstones.iter_mut().for_each(|(below, _)| *below = end.min(*below));
        unused
    }

    /// Gives the files that are no longer used, each with the bytes that go with it.
    pub(super) fn splice(&mut self, places: Range<usize>, new: &[Segment]) -> Vec<(FileId, u32)> {
        let old: Vec<Segment> = self.segments.splice(places, new.iter().copied()).collect();
        let unused = old.iter().filter(|segment| !self.uses(segment.file));
        let unused: Vec<_> = unused.map(|segment| (segment.file, segment.bytes())).collect();
        self.guard.take_if(|guard| unused.iter().any(|&(file, _)| file == guard.file));
        unused
    }
}
