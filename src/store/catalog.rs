//! Everything the writer knows, and the journal entries that change it.
//!
//! A checkpoint is a catalog; the state after a crash is that catalog with the journal's entries
//! applied. Applying an entry touches no file, so replay cannot bring back stale bytes.

use std::collections::BTreeMap;

use bytes::Bytes;
use serde::{Deserialize, Serialize};

use super::segment::{Guard, Layout, Segment};
use super::summary::{BatchFacts, Summary};
use crate::wire::batch::batches;
use crate::wire::ids::LogId;

#[derive(Default, Serialize, Deserialize)]
pub struct Catalog {
    pub logs: BTreeMap<LogId, LogState>,
    pub notes: BTreeMap<u64, Bytes>,
    pub next_serial: u64,
    /// Files that the entries applied so far have made useless.
    #[serde(skip)]
    pub garbage: Vec<Garbage>,
    /// The size of all tails.
    #[serde(skip)]
    pub tail_bytes: usize,
}

#[derive(Clone, Default, Serialize, Deserialize)]
pub struct LogState {
    pub summary: Summary,
    pub layout: Layout,
    /// Batches that are not in a segment yet. Empty in a checkpoint.
    #[serde(skip)]
    pub tail: Vec<Bytes>,
}

pub enum Garbage {
    Segment(LogId, Segment),
    Folder(LogId),
}

#[derive(Serialize, Deserialize)]
pub enum Entry {
    Append {
        log: LogId,
        batches: Bytes,
    },
    /// Batches that went straight to a segment. A `Settled` follows in the same frame.
    Bypassed {
        log: LogId,
        batches: Vec<BatchFacts>,
    },
    Guard {
        log: LogId,
        guard: Guard,
    },
    /// The tail and any guarded page are synced in their files; this is now the last segment.
    Settled {
        log: LogId,
        segment: Option<Segment>,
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
}

impl Catalog {
    fn log(&mut self, log: LogId) -> &mut LogState {
        self.logs.entry(log).or_default()
    }

    pub fn apply(&mut self, entry: Entry) {
        match entry {
            Entry::Append { log, batches: bytes } => {
                self.tail_bytes += bytes.len();
                let state = self.log(log);
                batches(&bytes).for_each(|batch| state.summary.append(&batch.into()));
                state.tail.push(bytes);
            }
            Entry::Bypassed { log, batches } => {
                let summary = &mut self.log(log).summary;
                batches.iter().for_each(|batch| summary.append(batch));
            }
            Entry::Guard { log, guard } => self.log(log).layout.guard = Some(guard),
            Entry::Settled { log, segment } => self.settled(log, segment),
            Entry::Truncate { log, end } => self.truncate(log, end),
            Entry::Delete { log } => {
                self.tail_bytes -= self.logs.remove(&log).map_or(0, |state| state.tail_bytes());
                self.garbage.push(Garbage::Folder(log));
            }
            Entry::Watermark { log, offset } => self.log(log).summary.watermark = offset,
            Entry::Share { log } => self.log(log).summary.shared = true,
            Entry::Note { key, value: Some(value) } => drop(self.notes.insert(key, value)),
            Entry::Note { key, value: None } => drop(self.notes.remove(&key)),
        }
    }

    fn settled(&mut self, log: LogId, segment: Option<Segment>) {
        let state = self.log(log);
        let settled_bytes = state.tail_bytes();
        state.tail = Vec::new();
        state.layout.guard = None;
        if let Some(segment) = segment {
            state.layout.segments.pop_if(|last| last.serial == segment.serial);
            state.layout.segments.reserve_exact(1);
            state.layout.segments.push(segment);
            self.next_serial = self.next_serial.max(segment.serial + 1);
        }
        self.tail_bytes -= settled_bytes;
    }

    fn truncate(&mut self, log: LogId, end: i64) {
        let state = self.logs.entry(log).or_default();
        state.summary.truncate(end);
        self.tail_bytes -= cut_tail(&mut state.tail, end);
        while let Some(segment) = state.layout.segments.pop_if(|last| last.base >= end) {
            self.garbage.push(Garbage::Segment(log, segment));
        }
        if let Some(last) = state.layout.segments.last_mut().filter(|last| last.end > end) {
            (last.end, last.cut) = (end, true);
        }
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
