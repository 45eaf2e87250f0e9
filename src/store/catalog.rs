//! Everything the writer knows, and the journal entries that change it.
//!
//! A checkpoint is a catalog; the state after a crash is that catalog with the journal's entries
//! applied. Applying an entry touches no file, so replay cannot bring back stale bytes.

use std::collections::BTreeMap;
use std::ops::Range;

use bytes::Bytes;
use serde::{Deserialize, Serialize};

use super::garbage::Garbage;
use super::layout::{Compacted, Layout};
use super::meter::Wear;
use super::segment::{FileId, Guard, Segment};
use super::summary::{BatchFacts, Summary};
use crate::wire::batch::batches;
use crate::wire::ids::LogId;

#[derive(Default, Serialize, Deserialize)]
pub struct Catalog {
    pub logs: BTreeMap<LogId, LogState>,
    pub notes: BTreeMap<u64, Bytes>,
    pub next_serial: u64,
    pub vitals: Vitals,
    /// Where the scrub is, so that a node that restarts daily still gets round.
    pub scrub_at: Option<(LogId, i64)>,
    /// Files that the entries applied so far have made useless.
    #[serde(skip)]
    pub garbage: Vec<Garbage>,
    /// Files that were rewritten. They stay until the next checkpoint, which is all that would
    /// name them if the journal were lost.
    #[serde(skip)]
    pub superseded: Vec<Garbage>,
    /// The size of all tails.
    #[serde(skip)]
    pub tail_bytes: usize,
}

/// The last entry of every frame.
#[derive(Clone, Copy, Debug, Default, Serialize, Deserialize)]
pub struct Vitals {
    /// The retention clock: milliseconds that this store has run.
    pub age: i64,
    /// The last age at which the kernel called the date synchronised, and that date.
    pub dated: Option<(i64, i64)>,
    pub wear: Wear,
    /// A journal that is shorter has been cut.
    pub journal_bytes: u64,
}

#[derive(Clone, Default, Serialize, Deserialize)]
pub struct LogState {
    pub summary: Summary,
    pub layout: Layout,
    /// Batches that are not in a segment yet.
    pub tail: Vec<Bytes>,
}

#[derive(Serialize, Deserialize)]
pub enum Entry {
    Append {
        log: LogId,
        batches: Bytes,
        arrived: i64,
    },
    /// Batches that went straight to a segment. A `Settled` follows in the same frame.
    Bypassed {
        log: LogId,
        batches: Vec<BatchFacts>,
        arrived: i64,
    },
    Guard {
        log: LogId,
        guard: Guard,
    },
    /// The tail and any guarded page are synced in their files; these are now the last segments.
    Settled {
        log: LogId,
        segments: Vec<Segment>,
    },
    Truncate {
        log: LogId,
        end: i64,
    },
    Delete {
        log: LogId,
    },
    Watermark {
        log: LogId,
        offset: i64,
    },
    Share {
        log: LogId,
    },
    Note {
        key: u64,
        value: Option<Bytes>,
    },
    Vitals(Vitals),
    Start {
        log: LogId,
        offset: i64,
    },
    Restart {
        log: LogId,
        offset: i64,
        epoch: i32,
    },
    Roll {
        log: LogId,
    },
    /// These take the place of the segments that cover the same offsets.
    Replace {
        log: LogId,
        segments: Vec<Segment>,
    },
    Compacted {
        log: LogId,
        compacted: Compacted,
    },
    Lost {
        log: LogId,
        offsets: Range<i64>,
    },
    Backdate {
        before: i64,
        by: i64,
    },
}

impl Catalog {
    pub fn apply(&mut self, entry: Entry) {
        match entry {
            Entry::Append { log, batches: bytes, arrived } => {
                self.tail_bytes += bytes.len();
                let state = self.log(log);
                batches(&bytes).for_each(|batch| state.summary.append(&batch.into(), arrived));
                state.tail.push(bytes);
            }
            Entry::Bypassed { log, batches, arrived } => {
                let summary = &mut self.log(log).summary;
                batches.iter().for_each(|batch| summary.append(batch, arrived));
            }
            Entry::Guard { log, guard } => self.log(log).layout.guard = Some(Box::new(guard)),
            Entry::Settled { log, segments } => self.settled(log, &segments),
            Entry::Truncate { log, end } => self.truncate(log, end),
            Entry::Delete { log } => {
                self.tail_bytes -= self.logs.remove(&log).map_or(0, |state| state.tail_bytes());
                self.garbage.push(Garbage::Folder(log));
            }
            Entry::Watermark { log, offset } => self.log(log).summary.raise_watermark(offset),
            Entry::Share { log } => self.log(log).summary.shared = true,
            Entry::Note { key, value: Some(value) } => drop(self.notes.insert(key, value)),
            Entry::Note { key, value: None } => drop(self.notes.remove(&key)),
            Entry::Vitals(vitals) => self.vitals = vitals,
            Entry::Start { log, offset } => {
                self.log(log).summary.raise_start(offset);
                self.drop_front(log);
            }
            Entry::Restart { log, offset, epoch } => {
                self.truncate(log, 0);
                let state = self.log(log);
                state.summary.restart(offset, epoch);
                state.layout.end = offset;
            }
            Entry::Roll { log } => {
                let state = self.log(log);
                state.layout.close();
                state.summary.open_since = None;
            }
            Entry::Replace { log, segments } => self.replace(log, &segments),
            Entry::Compacted { log, compacted } => {
                let state = self.log(log);
                state.summary.transactions.forget_before(compacted.erased_until);
                state.layout.compacted = compacted;
            }
            Entry::Lost { log, offsets } => self.log(log).summary.note_lost(offsets),
            Entry::Backdate { before, by } => {
                for LogState { summary, layout, .. } in self.logs.values_mut() {
                    summary.backdate(before, by);
                    let times = layout.segments.iter_mut().map(|segment| &mut segment.arrived);
                    times.filter(|time| **time <= before).for_each(|time| *time -= by);
                }
            }
        }
    }

    pub fn log(&mut self, log: LogId) -> &mut LogState {
        self.logs.entry(log).or_default()
    }

    pub fn count_tails(&mut self) {
        self.tail_bytes = self.logs.values().map(LogState::tail_bytes).sum();
    }

    fn discard(&mut self, log: LogId, files: Vec<(FileId, u32)>) {
        self.garbage.extend(files.into_iter().map(|(file, bytes)| Garbage::File(log, file, bytes)));
    }

    fn count_serials(&mut self, segments: &[Segment]) {
        let next = segments.iter().map(|segment| segment.file.serial.saturating_add(1));
        self.next_serial = next.fold(self.next_serial, u64::max);
    }

    fn settled(&mut self, log: LogId, segments: &[Segment]) {
        self.count_serials(segments);
        let state = self.log(log);
        let settled_bytes = state.tail_bytes();
        state.tail = Vec::new();
        state.layout.guard = None;
        segments.iter().for_each(|&segment| state.layout.push(segment));
        self.tail_bytes -= settled_bytes;
        self.drop_front(log);
    }

    fn replace(&mut self, log: LogId, segments: &[Segment]) {
        self.count_serials(segments);
        let layout = &mut self.log(log).layout;
        let offsets =
            segments.first().zip(segments.last()).map(|(first, last)| first.base..last.end);
        if let Some(places) = offsets.and_then(|offsets| layout.span(offsets)) {
            let unused = layout.splice(places, segments).into_iter();
            self.superseded.extend(unused.map(|(file, bytes)| Garbage::File(log, file, bytes)));
            self.drop_front(log);
        }
    }

    /// Lets go of the segments and chunks that lie wholly before the log's start.
    fn drop_front(&mut self, log: LogId) {
        let LogState { summary, layout, tail } = self.logs.entry(log).or_default();
        let count = layout.segments.len() - layout.from(summary.start).len();
        let unused = layout.splice(0..count, &[]);
        if layout.segments.is_empty() {
            let is_expired = |chunk: &Bytes| end_of(chunk) <= summary.start;
            for chunk in tail.drain(..tail.partition_point(is_expired)) {
                layout.end = end_of(&chunk);
                self.tail_bytes -= chunk.len();
            }
        }
        summary.epochs.forget_before(layout.first());
        self.discard(log, unused);
    }

    fn truncate(&mut self, log: LogId, end: i64) {
        let LogState { summary, layout, tail } = self.logs.entry(log).or_default();
        summary.truncate(end);
        self.tail_bytes -= cut_tail(tail, end);
        let unused = layout.truncate(end);
        self.discard(log, unused);
    }
}

impl LogState {
    pub fn tail_bytes(&self) -> usize {
        self.tail.iter().map(Bytes::len).sum()
    }

    /// Whether the journal holds something that this log's files lack.
    pub fn is_unsettled(&self) -> bool {
        !self.tail.is_empty() || self.layout.guard.is_some()
    }
}

/// The offset after a chunk's last batch.
pub fn end_of(chunk: &[u8]) -> i64 {
    batches(chunk).last().map_or(i64::MIN, |batch| batch.end_offset())
}

/// Drops the batches from `end` on, and says how many bytes they took.
pub fn cut_tail(tail: &mut Vec<Bytes>, end: i64) -> usize {
    let mut dropped = 0;
    while let Some(last) = tail.last_mut() {
        let kept = batches(last).take_while(|batch| batch.base_offset() < end);
        let kept_bytes = kept.map(|batch| batch.size()).sum();
        dropped += last.len() - kept_bytes;
        if kept_bytes > 0 {
            last.truncate(kept_bytes);
            break;
        }
        tail.pop();
    }
    dropped
}
