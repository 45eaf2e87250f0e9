//! One log as the core holds it: its summary, where its settled records lie, and its fresh tail.

use std::num::NonZeroU32;

use bytes::Bytes;

use super::disk::Disk;
use super::layout::Layout;
use super::queue::Ticket;
use super::read::{Choice, Found, Wanted};
use super::segment::{Cursor, State};
use super::summary::Summary;
use super::survey::Survey;
use super::transactions::Span;
use crate::wire::batch::{self, Batch, batches};
use crate::wire::ids::LogId;
use crate::wire::records::{Marker, NO_TIMESTAMP, empty_batch};

#[derive(Default)]
pub struct Log {
    pub summary: Summary,
    /// Every offset below this is on the card.
    pub flushed: i64,
    /// The log will not start before this after a power cut.
    pub flushed_start: i64,
    pub layout: Layout,
    /// Batches past the layout's end.
    pub(super) tail: Vec<Bytes>,
    /// The command that created or last truncated the log. Older news of it is void.
    pub(super) generation: Ticket,
    pub(super) resume_points: Vec<Cursor>,
    /// When its files were last read, on the retention clock.
    pub(super) read_at: Option<i64>,
    /// What the writer was last told.
    pub(super) segment_bytes: Option<NonZeroU32>,
}

fn base_offset(chunk: &[u8]) -> i64 {
    batches(chunk).next().map_or(i64::MAX, Batch::base_offset)
}

impl Log {
    pub(super) fn settled(&mut self, layout: Layout) {
        self.tail.drain(..self.tail.partition_point(|chunk| base_offset(chunk) < layout.end));
        self.tail.shrink_to(self.tail.len() * 2);
        self.summary.epochs.forget_before(layout.first());
        self.summary.transactions.forget_before(layout.compacted.erased_until);
        self.layout = layout;
    }

    pub fn size_bytes(&self) -> u64 {
        self.layout.size_bytes() + self.tail.iter().map(|chunk| chunk.len() as u64).sum::<u64>()
    }

    /// The largest timestamp that any batch claims, leaving out fresh ones past the watermark.
    pub fn max_timestamp(&self) -> Option<i64> {
        let fresh = self.tail.iter().flat_map(|chunk| batches(chunk));
        let fresh = fresh
            .take_while(|batch| batch.end_offset() <= self.summary.watermark)
            .map(Batch::max_timestamp);
        self.layout.segments.iter().map(|segment| segment.max_timestamp).chain(fresh).max()
    }

    /// Finds the first of the wanted batches: as many as lie together in memory or in one file.
    pub fn find(&self, id: LogId, mut wanted: Wanted) -> Found {
        let mut found =
            self.layout.find(id, &self.summary.epochs, &mut wanted, &self.resume_points);
        match &mut found {
            Some(Found::Disk(read)) => read.generation = self.generation.0,
            Some(Found::Memory(stand_ins)) => {
                stand_ins.iter_mut().for_each(|it| self.restore_abort(it));
                stand_ins.retain(|it| wanted.at_least_one || it.len() <= wanted.max_bytes);
            }
            _ => {}
        }
        found.unwrap_or_else(|| Found::Memory(self.find_in_tail(wanted)))
    }

    /// Takes the empty batch that stands for lost offsets. Without an abort's marker among those, a
    /// new replica or a coordinator would take its records for part of the next transaction.
    fn restore_abort(&self, stand_in: &mut Bytes) {
        let Ok(lost) = Batch::first(stand_in) else { return };
        let (first, epoch) = (lost.base_offset(), lost.leader_epoch());
        match self.summary.transactions.aborted_from(first).first() {
            Some(&Span { producer_id, producer_epoch, marker, .. }) if marker == first => {
                let abort =
                    Marker { producer_id, producer_epoch, coordinator_epoch: 0, commits: false };
                let mut bytes = abort.batch(NO_TIMESTAMP);
                batch::place(&mut bytes, first, epoch);
                *stand_in = bytes.into();
            }
            Some(span) if span.marker < lost.end_offset() => {
                *stand_in = empty_batch(first..span.marker, epoch).into()
            }
            _ => {}
        }
    }

    /// Shows `visit` every sound batch, reading on this thread, and describes the damage.
    pub fn verify(
        &self,
        disk: &dyn Disk,
        id: LogId,
        mut visit: impl FnMut(Batch<'_>),
    ) -> Vec<String> {
        let mut problems = Vec::new();
        for &segment in self.layout.from(self.summary.start) {
            let (mut survey, guard) =
                (Survey::new(id, segment), self.layout.guard_of(segment.file));
            survey.skips_unreadable = true;
            let mut is_finished = Ok(!segment.is_readable());
            while let Ok(false) = is_finished {
                is_finished = survey.step(disk, guard, Some(&self.summary.epochs), &mut visit);
            }
            let path = segment.file.path(id);
            problems.extend(is_finished.err().map(|error| format!("cannot read {path}: {error}")));
            let holes =
                survey.parts.iter().chain([&segment]).filter(|part| part.state == State::Damaged);
            problems.extend(holes.map(|hole| {
                format!("offsets {} to {} are damaged in {path}", hole.base, hole.end - 1)
            }));
        }
        self.tail.iter().flat_map(|chunk| batches(chunk)).for_each(visit);
        problems
    }

    fn find_in_tail(&self, wanted: Wanted) -> Vec<Bytes> {
        let after = self.tail.partition_point(|chunk| base_offset(chunk) <= wanted.offset);
        let (mut pieces, mut taken_bytes) = (Vec::new(), 0);
        for chunk in &self.tail[after.saturating_sub(1)..] {
            let mut piece = 0..0;
            for batch in batches(chunk) {
                match wanted.choose(batch, taken_bytes) {
                    Choice::Pass => piece.start += batch.size(),
                    Choice::Take => taken_bytes += batch.size(),
                    Choice::Stop => break,
                }
                piece.end += batch.size();
            }
            if !piece.is_empty() {
                pieces.push(chunk.slice(piece.clone()));
            }
            if piece.end < chunk.len() {
                break;
            }
        }
        pieces
    }
}

#[cfg(test)]
mod tests {
    use super::super::segment::{FileId, Segment};
    use super::*;
    use crate::wire::ids::TopicId;

    #[test]
    fn a_stand_in_for_lost_offsets_keeps_to_the_size_asked_for_unless_it_comes_first() {
        let (file, state) = (FileId { serial: 1, base: 0 }, State::Lost);
        let lost =
            Segment { file, base: 0, end: 9, from: 0, to: 0, max_timestamp: 0, arrived: 0, state };
        let mut log = Log::default();
        (log.layout.segments, log.layout.end) = (vec![lost], 9);
        let counts = [(0, true), (batch::HEADER_BYTES - 1, false), (batch::HEADER_BYTES, false)]
            .map(|(max_bytes, at_least_one)| {
                let wanted = Wanted { at_least_one, ..Wanted::range(0, 9, max_bytes) };
                match log.find(LogId { topic: TopicId([1; 16]), partition: 0 }, wanted) {
                    Found::Memory(pieces) => pieces.len(),
                    _ => panic!("a stand-in is made in memory"),
                }
            });
        assert_eq!(counts, [1, 0, 1]);
    }
}
