//! How much more the store may take: up to its limit, and as far as the volume allows.
//!
//! The journal's blocks and a ballast file are taken ahead of need. When another program fills the
//! volume the journal still takes offsets and deletions, and the ballast is given up so that a
//! checkpoint can empty it.

use std::io;
use std::time::Duration;

use super::aside::SET_ASIDE;
use super::disk::{Disk, Open, is_out_of_space};
use super::garbage::bytes_in;
use super::journal;
use super::queue::{Event, Usage};
use super::writer::{Store, StoreSettings};
use crate::wire::ids::LogId;

const BALLAST: &str = "reserve";
const MEASURE_EVERY: Duration = Duration::from_secs(1);
/// Rewritten files wait for a checkpoint, up to this size.
const SUPERSEDED_BYTES_MAX: u64 = 32 << 20;

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum MaxSize {
    /// Of the volume.
    Percent(u8),
    Bytes(u64),
}

pub struct Budget {
    limit: u64,
    pub checkpoint_bytes: u64,
    /// `None` until this run has looked.
    has_ballast: Option<bool>,
    pub measure_at: Option<Duration>,
    measured_at: Duration,
    appended_bytes: u64,
}

impl Budget {
    /// Scales the journal and the tails down to a small limit.
    pub fn new(disk: &dyn Disk, settings: &mut StoreSettings) -> Self {
        let total = disk.space().map_or(u64::MAX >> 2, |space| space.total);
        let limit = match settings.max_size {
            MaxSize::Percent(percent) => total / 100 * u64::from(percent),
            MaxSize::Bytes(bytes) => bytes.min(total),
        };
        settings.journal_bytes = settings.journal_bytes.min(limit / 8);
        settings.tail_bytes = (settings.tail_bytes as u64).min(limit / 16) as usize;
        Self {
            limit,
            checkpoint_bytes: 0,
            has_ballast: None,
            measure_at: Some(Duration::ZERO),
            measured_at: Duration::ZERO,
            appended_bytes: 0,
        }
    }

    /// Old data goes when less room than this is left, so that writers need not wait for it.
    pub fn headroom(&self) -> i64 {
        (self.limit / 16).min(16 << 20) as i64
    }

    pub fn measure_soon(&mut self) {
        self.measure_at = Some(Duration::ZERO);
    }

    pub fn note_append(&mut self, bytes: usize) {
        self.appended_bytes += bytes as u64;
        self.measure_at.get_or_insert(self.measured_at + MEASURE_EVERY);
        if self.appended_bytes > self.headroom() as u64 / 4 {
            self.measure_soon();
        }
    }
}

impl Store {
    /// Small enough that dropping the oldest segments frees space evenly over all logs.
    pub(super) fn segment_bytes_of(&self, log: LogId) -> u32 {
        let (limit, logs) = (self.budget.limit, self.catalog.logs.len().max(1) as u64);
        let fair = (limit / (4 * logs)).max(1 << 20).min(self.settings.segment_bytes.into());
        self.segment_bytes.get(&log).map_or(fair, |&bytes| bytes.into()).min(limit / 16) as u32
    }

    fn journal_reserve(&self) -> u64 {
        self.settings.journal_bytes / 2 * 3
    }

    fn ballast_bytes(&self) -> u64 {
        self.settings.tail_bytes as u64 * 2
    }

    /// Gives up the ballast if that may cure `error`, and says whether it did.
    pub(super) fn make_way(&mut self, error: &io::Error) -> bool {
        if !is_out_of_space(error) {
            return false;
        }
        self.budget.has_ballast = Some(false);
        self.budget.measure_soon();
        self.disk.remove(BALLAST).is_ok()
    }

    fn take_reserves(&mut self, free: u64) {
        let is_there = || self.disk.open(BALLAST, Open::Read).is_ok();
        let fits = free > self.ballast_bytes() + self.catalog.tail_bytes as u64 * 2;
        if fits || self.budget.has_ballast.is_none() && is_there() {
            // Where a file system cannot reserve space, the store does without.
            for (path, bytes) in
                [(journal::PATH, self.journal_reserve()), (BALLAST, self.ballast_bytes())]
            {
                let _ = self.disk.open(path, Open::Write).and_then(|mut file| file.reserve(bytes));
            }
            self.budget.has_ballast = Some(true);
        }
        self.budget.has_ballast.get_or_insert(false);
    }

    /// Files that are about to be removed count as free.
    pub(super) fn measure_room(&mut self) {
        if self.foundation.is_some() {
            self.budget.measure_at = None;
        }
        if self.budget.measure_at.take_if(|at| *at <= self.now).is_none() {
            return;
        }
        let free = |store: &Self| store.disk.space().map_or(u64::MAX >> 2, |space| space.free);
        if self.budget.has_ballast != Some(true) {
            self.take_reserves(free(self));
        }
        let (catalog, budget, ballast) = (&self.catalog, &self.budget, self.ballast_bytes() as i64);
        let fresh: usize = self.fresh.values().map(|fresh| fresh.bytes).sum();
        let unwritten = (catalog.tail_bytes + fresh) as i64;
        let segments: u64 = catalog.logs.values().map(|log| log.layout.footprint_bytes()).sum();
        let journal = self.journal.size().max(self.journal_reserve());
        let used = (segments + journal + 2 * budget.checkpoint_bytes) as i64 + ballast;
        let superseded = bytes_in(&catalog.superseded);
        let garbage = bytes_in(catalog.garbage.iter().chain(&self.removable)) + superseded;
        // With the ballast in place, half as much again is left for the file system's own needs.
        let kept_free =
            if budget.has_ballast == Some(true) { ballast / 2 } else { ballast / 2 * 3 };
        let on_volume = (free(self) + garbage) as i64 - kept_free;
        let bytes = on_volume.min(budget.limit as i64 - used) - unwritten;
        let set_aside = self.disk.list(SET_ASIDE).map_or(0, |entries| entries.len() as u32);
        let usage = Usage { used_bytes: (used + unwritten) as u64, set_aside };
        self.events.push(Event::Room { bytes, as_of: self.submitted, usage });

        let is_short = bytes - (garbage as i64) < budget.headroom();
        self.is_pressed |= is_short && !catalog.garbage.is_empty();
        if superseded >= SUPERSEDED_BYTES_MAX || superseded > 0 && is_short {
            self.checkpoint_by(self.now);
        }
        (self.budget.measured_at, self.budget.appended_bytes) = (self.now, 0);
        // Another program may free the space, and nothing else would show it.
        if bytes <= 0 || self.budget.has_ballast != Some(true) {
            self.budget.measure_at = Some(self.now + MEASURE_EVERY);
        }
    }
}
