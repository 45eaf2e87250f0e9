//! The writer's background work. Each call does one bounded step of what matters most.

use std::collections::{BTreeMap, BTreeSet};
use std::io;
use std::time::Duration;

use super::catalog::Entry;
use super::commit::LOGS_PER_ROUND;
use super::compact::{Compaction, Order};
use super::garbage::Garbage;
use super::mend::Mend;
use super::scrub::{Check, Scrub};
use super::segment::FileId;
use super::writer::{QUIET, RETRY_DELAY, Store, StoreSettings};
use crate::wire::ids::LogId;

/// At most one of each kind for each log. One that fails is dropped: the core asks again.
pub struct Chores {
    pub mends: BTreeMap<LogId, Mend>,
    pub rolls: BTreeSet<LogId>,
    /// Offsets that a reader could not get.
    pub suspects: BTreeMap<LogId, i64>,
    pub check: Option<Check>,
    pub orders: BTreeMap<LogId, Order>,
    pub compaction: Option<Compaction>,
    pub scrub: Scrub,
    rest_until: Duration,
}

impl Chores {
    pub fn new(settings: &StoreSettings) -> Self {
        let (mends, rolls, suspects, orders) = Default::default();
        let scrub = Scrub::new(settings.scrub_bytes_per_second);
        let rest_until = Duration::ZERO;
        Self { mends, rolls, suspects, check: None, orders, compaction: None, scrub, rest_until }
    }

    /// When the check that a reader asked for can go on.
    fn check_due(&self) -> Option<Duration> {
        let waiting = (!self.suspects.is_empty()).then_some(Duration::ZERO);
        self.check.as_ref().map(|check| check.retry_at).or(waiting)
    }

    pub fn due(&self) -> Duration {
        let is_idle = self.mends.is_empty()
            && self.rolls.is_empty()
            && self.orders.is_empty()
            && self.compaction.is_none();
        let timed = self.check_due().map_or(self.scrub.due, |due| due.min(self.scrub.due));
        if is_idle { timed.max(self.rest_until) } else { self.rest_until }
    }

    /// The file that is being written and is in no layout yet.
    pub fn busy_file(&self) -> Option<FileId> {
        self.compaction.as_ref()?.output_file()
    }
}

impl Store {
    pub(super) fn do_chore(&mut self) {
        let (now, staged_bytes) = (self.now, self.journal.staged_bytes());
        let result = if let Some((log, mend)) = self.chores.mends.pop_first() {
            self.mend(log, &mend)
        } else if self.chores.check_due().is_some_and(|due| due <= now) {
            self.check_suspect();
            Ok(())
        } else if !self.chores.rolls.is_empty() {
            self.roll()
        } else if self.chores.scrub.due <= now && self.chores.compaction.is_none() {
            self.scrub()
        } else {
            self.compact()
        };
        if let Err(error) = result {
            log::debug!("background work failed: {error}");
            self.make_way(&error);
            self.chores.rest_until = now + RETRY_DELAY;
        }
        if self.journal.staged_bytes() > staged_bytes {
            self.quiet_at.get_or_insert(now + QUIET);
        }
    }

    fn roll(&mut self) -> io::Result<()> {
        let logs = self.chores.rolls.iter().copied().take(LOGS_PER_ROUND);
        let (unsettled, settled): (Vec<_>, Vec<_>) = logs.partition(|&log| self.is_unsettled(log));
        self.settle(&unsettled)?;
        for log in unsettled.into_iter().chain(settled) {
            self.chores.rolls.remove(&log);
            self.stage(Entry::Roll { log });
            self.moved.insert(log);
        }
        Ok(())
    }

    /// For a log whose offsets may come to mean other records.
    pub(super) fn cancel_chores(&mut self, log: LogId) {
        let chores = &mut self.chores;
        chores.mends.remove(&log);
        chores.rolls.remove(&log);
        chores.suspects.remove(&log);
        chores.orders.remove(&log);
        for check in [&mut chores.check, &mut chores.scrub.check] {
            check.take_if(|check| check.log == log);
        }
        if chores.compaction.take_if(|compaction| compaction.log == log).is_some() {
            self.removable.push_back(Garbage::Folder(log));
        }
    }
}
