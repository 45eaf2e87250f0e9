//! The numbers that a store can have written. A checksum shows only that the bytes are those that
//! were written, perhaps from faulty memory, and arithmetic on wilder ones would overflow.
//!
//! What is taken from elsewhere is held to half of a bound, so that it cannot grow past the whole.

use super::catalog::{Entry, LogState, Vitals};
use super::checkpoint::Checkpoint;
use super::segment::{FIRST_POSITION, Guard, Segment};
use crate::wire::batch::batches;

const NUMBER_MAX: i64 = 1 << 61;
/// For offsets that come from a peer, or from a segment that no entry names.
pub const NEW_OFFSET_MAX: i64 = NUMBER_MAX / 2;
pub const NEW_TIME_MIN: i64 = -NUMBER_MAX / 2;
const POSITION_MAX: u32 = i32::MAX as u32;
/// 35 years.
const BACKDATING_MAX: i64 = 1 << 40;

fn are_offsets(offsets: &[i64]) -> bool {
    offsets.iter().all(|offset| (0..=NUMBER_MAX).contains(offset))
}

fn are_times(times: &[i64]) -> bool {
    times.iter().all(|time| (-NUMBER_MAX..=NUMBER_MAX).contains(time))
}

fn are_counts(counts: &[u64]) -> bool {
    counts.iter().all(|&count| count <= NUMBER_MAX as u64)
}

fn is_chunk(bytes: &[u8]) -> bool {
    let sound = batches(bytes).take_while(|batch| {
        batch.last_offset_delta() >= 0 && are_offsets(&[batch.base_offset(), batch.end_offset()])
    });
    !bytes.is_empty() && sound.map(|batch| batch.size()).sum::<usize>() == bytes.len()
}

fn is_segment(&Segment { file, base, end, from, to, arrived, .. }: &Segment) -> bool {
    are_offsets(&[file.base, base, end])
        && are_counts(&[file.serial])
        && are_times(&[arrived])
        && base <= end
        && [FIRST_POSITION, from, to, POSITION_MAX].is_sorted()
}

fn is_guard(guard: &Guard) -> bool {
    guard.file.base >= 0 && guard.position <= POSITION_MAX
}

fn are_vitals(&Vitals { age, dated, wear, .. }: &Vitals) -> bool {
    let (dated_age, date) = dated.unwrap_or_default();
    are_times(&[age, dated_age, date]) && are_counts(&[wear.written_bytes, wear.flushes])
}

fn is_log(LogState { summary, layout, tail }: &LogState) -> bool {
    are_offsets(&[summary.start, summary.end, summary.watermark, layout.end])
        && are_times(&[summary.arrived, summary.open_since.unwrap_or_default()])
        && summary.lost.iter().all(|lost| are_offsets(&[lost.start, lost.end]))
        && layout.segments.iter().all(is_segment)
        && layout.guard.as_deref().is_none_or(is_guard)
        && tail.iter().all(|chunk| is_chunk(chunk))
}

impl Checkpoint {
    pub fn is_within_bounds(&self) -> bool {
        are_counts(&[self.journal_sequence, self.catalog.next_serial])
            && are_vitals(&self.catalog.vitals)
            && self.catalog.logs.values().all(is_log)
    }
}

impl Entry {
    pub fn is_within_bounds(&self) -> bool {
        match self {
            Self::Append { batches, arrived, .. } => is_chunk(batches) && are_times(&[*arrived]),
            Self::Bypassed { batches, arrived, .. } => {
                batches.iter().all(|it| are_offsets(&[it.base_offset])) && are_times(&[*arrived])
            }
            Self::Guard { guard, .. } => is_guard(guard),
            Self::Settled { segments, .. } | Self::Replace { segments, .. } => {
                segments.iter().all(is_segment)
            }
            Self::Truncate { end: offset, .. }
            | Self::Watermark { offset, .. }
            | Self::Start { offset, .. }
            | Self::Restart { offset, .. } => are_offsets(&[*offset]),
            Self::Lost { offsets, .. } => are_offsets(&[offsets.start, offsets.end]),
            Self::Vitals(vitals) => are_vitals(vitals),
            Self::Backdate { by, .. } => (0..=BACKDATING_MAX).contains(by),
            Self::Delete { .. }
            | Self::Share { .. }
            | Self::Note { .. }
            | Self::Roll { .. }
            | Self::Compacted { .. } => true,
        }
    }
}
