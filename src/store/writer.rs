//! The store's state machine: one queue of commands in, and one bounded piece of work at a time.
//!
//! Commits and background work take turns, so that neither starves the other.

use std::collections::{BTreeMap, BTreeSet, VecDeque};
use std::io;
use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;

use super::aside::Aside;
use super::catalog::{Catalog, Entry};
use super::chores::Chores;
use super::commit::Foundation;
use super::disk::Disk;
use super::garbage::Garbage;
use super::intake::SHARED_BYTES_MIN;
use super::journal::Journal;
use super::meter::{Allowance, MeteredDisk};
use super::queue::{Command, Event, Leftovers, Ticket, Trouble};
use super::space::{Budget, MaxSize};
use crate::wire::ids::LogId;
use crate::wire::lean::Table;

/// After this long without a commit, traffic counts as stopped and a closing frame is written.
pub(super) const QUIET: Duration = Duration::from_secs(5);
/// An idle node saves its retention clock this often: a little less than once an hour.
const CLOCK_EVERY: Duration = Duration::from_secs(3660);
/// A node that goes quiet this long after its last checkpoint makes one, however little it holds.
const CHECKPOINT_AGE: Duration = Duration::from_secs(600);
/// Notes reach a checkpoint this soon, so that little metadata rests on the journal alone.
pub(super) const NOTES_AGE: Duration = Duration::from_secs(60);
pub(super) const RETRY_DELAY: Duration = Duration::from_secs(1);
/// A commit of this size is worth its flush.
const LARGE_COMMIT_BYTES: usize = 256 << 10;
/// Bounds what must be scanned if the journal is lost.
const BYPASSED_BYTES_MAX: u64 = 256 << 20;
/// In one step.
const REMOVALS_MAX: usize = 64;

#[derive(Clone, Debug)]
pub struct StoreSettings {
    /// A segment that has reached this size takes no more.
    pub segment_bytes: u32,
    /// A checkpoint is made when the tails of all logs together reach this size...
    pub tail_bytes: usize,
    /// ...or the journal this one.
    pub journal_bytes: u64,
    /// A log that gets this much in one commit is written in place and not journaled.
    pub bypass_bytes: usize,
    pub max_size: MaxSize,
    pub flushes_per_second: Option<u32>,
    pub scrub_bytes_per_second: u64,
}

impl Default for StoreSettings {
    fn default() -> Self {
        Self {
            segment_bytes: 16 << 20,
            tail_bytes: 4 << 20,
            journal_bytes: 12 << 20,
            bypass_bytes: SHARED_BYTES_MIN,
            max_size: MaxSize::Percent(80),
            flushes_per_second: None,
            scrub_bytes_per_second: 64 << 10,
        }
    }
}

/// Appends to one log that are neither staged in the journal nor in a segment.
#[derive(Default)]
pub(super) struct Fresh {
    pub chunks: Vec<Bytes>,
    pub bytes: usize,
    pub arrived: i64,
    pub is_read: bool,
}

pub struct Store {
    pub(super) disk: Arc<MeteredDisk>,
    pub(super) settings: StoreSettings,
    pub(super) catalog: Catalog,
    pub(super) journal: Journal,
    pub(super) budget: Budget,
    pub(super) chores: Chores,
    allowance: Allowance,
    pub(super) now: Duration,
    /// The retention clock when `now` was zero.
    pub(super) first_age: i64,
    pub(super) date_lead: Option<i64>,
    /// What must be on the card before the first frame.
    pub(super) foundation: Option<Foundation>,
    /// Which copy of the checkpoint to overwrite first.
    pub(super) stale_copy: usize,

    pub(super) submitted: Ticket,
    pub(super) fresh: Table<LogId, Fresh>,
    pub(super) watermarks: Table<LogId, i64>,
    pub(super) asides: Vec<Aside>,
    pub(super) aside_failures: u32,
    /// How often in a row a log's files have taken no write.
    pub(super) unwritable: BTreeMap<LogId, u32>,
    pub(super) segment_bytes: BTreeMap<LogId, u32>,
    /// Whether someone waits for a flush, and whether that may not be put off.
    pub(super) owes_flush: bool,
    pub(super) is_pressed: bool,
    /// Whether the staged entries hold a guard, which must be flushed before any segment write.
    pub(super) guards_staged: bool,
    pub(super) committed_at: Duration,
    /// When the closing work is due, if any is left.
    pub(super) quiet_at: Option<Duration>,
    committed_last: bool,

    /// The logs that the checkpoint under way has yet to settle.
    pub(super) unsettled: Option<Vec<LogId>>,
    pub(super) checkpoint_at: Option<Duration>,
    pub(super) checkpointed_at: Duration,
    pub(super) notes_wait_until: Duration,
    pub(super) bypassed_bytes: u64,
    /// Small batches settled since the last checkpoint. They stay in memory while a tail shares their block.
    pub(super) settled_packed_bytes: usize,
    /// Garbage that no state after a crash would need.
    pub(super) removable: VecDeque<Garbage>,

    /// When to try again, and why.
    commit_failure: Option<(Duration, String)>,
    checkpoint_failure: Option<(Duration, String)>,
    trouble: Option<Trouble>,
    /// Logs whose layout the core has yet to hear of.
    pub(super) moved: BTreeSet<LogId>,
    pub(super) events: Vec<Event>,
}

impl Store {
    pub(super) fn new(
        disk: Arc<dyn Disk>,
        mut settings: StoreSettings,
        catalog: Catalog,
        journal: Journal,
    ) -> Self {
        let budget = Budget::new(&*disk, &mut settings);
        let arrivals = catalog.logs.values().map(|state| state.summary.arrived);
        Self {
            disk: Arc::new(MeteredDisk::new(disk, catalog.vitals.wear)),
            allowance: Allowance::new(settings.flushes_per_second, catalog.vitals.wear),
            chores: Chores::new(&settings),
            first_age: arrivals.fold(catalog.vitals.age, i64::max),
            settings,
            catalog,
            journal,
            budget,
            now: Duration::ZERO,
            date_lead: None,
            foundation: None,
            stale_copy: 0,
            submitted: Ticket::default(),
            fresh: Table::default(),
            watermarks: Table::default(),
            asides: Vec::new(),
            aside_failures: 0,
            unwritable: BTreeMap::new(),
            segment_bytes: BTreeMap::new(),
            owes_flush: false,
            is_pressed: false,
            guards_staged: false,
            committed_at: Duration::ZERO,
            quiet_at: None,
            committed_last: false,
            unsettled: None,
            checkpoint_at: None,
            checkpointed_at: Duration::ZERO,
            notes_wait_until: NOTES_AGE,
            bypassed_bytes: 0,
            settled_packed_bytes: 0,
            removable: VecDeque::new(),
            commit_failure: None,
            checkpoint_failure: None,
            trouble: None,
            moved: BTreeSet::new(),
            events: Vec::new(),
        }
    }

    pub(super) fn age(&self) -> i64 {
        self.first_age + self.now.as_millis() as i64
    }

    /// Takes the next command of the queue. Touches no file.
    pub fn submit(&mut self, command: Command) {
        self.submitted.0 += 1;
        match command {
            Command::Append { log, batches, arrived, is_read } => {
                self.budget.note_append(batches.len());
                let fresh = self.fresh.entry(log).or_default();
                (fresh.bytes, fresh.arrived) = (fresh.bytes + batches.len(), arrived);
                fresh.is_read = is_read;
                fresh.chunks.push(batches);
                self.owes_flush = true;
            }
            Command::Truncate { log, end, leftovers } => {
                self.drop_records(log, end, leftovers, Entry::Truncate { log, end });
            }
            Command::Delete { log, leftovers } => {
                self.segment_bytes.remove(&log);
                self.unwritable.remove(&log);
                self.drop_records(log, 0, leftovers, Entry::Delete { log });
            }
            Command::Restart { log, offset, epoch, leftovers } => {
                self.drop_records(log, 0, leftovers, Entry::Restart { log, offset, epoch });
            }
            Command::Share { log } => self.stage_pressing(Entry::Share { log }),
            Command::Lost { log, offsets } => {
                self.stage_fresh(log);
                self.stage_pressing(Entry::Lost { log, offsets });
            }
            Command::Note { key, value } => {
                self.checkpoint_by((self.now + QUIET).max(self.notes_wait_until));
                self.stage_pressing(Entry::Note { key, value });
            }
            Command::Start { log, offset, is_urgent } => {
                if offset > self.catalog.log(log).summary.end {
                    self.stage_fresh(log);
                }
                self.stage_move(log, Entry::Start { log, offset });
                self.owes_flush |= is_urgent;
            }
            Command::Watermark { log, offset } => drop(self.watermarks.insert(log, offset)),
            Command::Roll { log } => drop(self.chores.rolls.insert(log)),
            Command::SegmentBytes { log, bytes } => {
                self.segment_bytes.remove(&log);
                self.segment_bytes.extend(bytes.map(|bytes| (log, bytes)));
            }
            Command::Dated { lead } => self.date_lead = lead,
            Command::Backdate { before, by } => {
                self.stage(Entry::Backdate { before, by });
                self.moved.extend(self.catalog.logs.keys());
            }
            Command::Check { log, offset } => drop(self.chores.suspects.insert(log, offset)),
            Command::Mend { log, mend } => drop(self.chores.mends.insert(log, mend)),
            Command::Compact { log, order } => drop(self.chores.orders.insert(log, order)),
        }
    }

    fn drop_records(&mut self, log: LogId, from: i64, leftovers: Leftovers, entry: Entry) {
        self.stage_fresh(log);
        let state = self.catalog.log(log);
        if leftovers == Leftovers::SetAside && state.summary.end > from.max(state.summary.start) {
            self.asides.push(Aside::of(log, state, from, self.journal.next_sequence()));
        }
        if let Some(watermark) = self.watermarks.remove(&log) {
            self.stage(Entry::Watermark { log, offset: watermark });
        }
        self.cancel_chores(log);
        self.stage_move(log, entry);
        self.owes_flush = true;
    }

    pub(super) fn stage(&mut self, entry: Entry) {
        self.journal.stage(&entry);
        self.catalog.apply(entry);
    }

    fn stage_pressing(&mut self, entry: Entry) {
        (self.owes_flush, self.is_pressed) = (true, true);
        self.stage(entry);
    }

    /// For an entry that takes files from a layout.
    pub(super) fn stage_move(&mut self, log: LogId, entry: Entry) {
        self.stage(entry);
        self.moved.insert(log);
        self.budget.measure_soon();
    }

    pub(super) fn stage_fresh(&mut self, log: LogId) {
        let fresh = self.fresh.remove(&log).unwrap_or_default();
        self.stage_appends(log, fresh);
    }

    pub(super) fn stage_appends(&mut self, log: LogId, Fresh { chunks, arrived, .. }: Fresh) {
        chunks.into_iter().for_each(|batches| self.stage(Entry::Append { log, batches, arrived }));
    }

    pub(super) fn checkpoint_by(&mut self, time: Duration) {
        self.checkpoint_at = Some(self.checkpoint_at.map_or(time, |planned| planned.min(time)));
    }

    pub fn take_events(&mut self) -> Vec<Event> {
        let settled = std::mem::take(&mut self.moved).into_iter().filter_map(|log| {
            let layout = self.catalog.logs.get(&log)?.layout.clone();
            Some(Event::Settled { log, layout, as_of: self.submitted })
        });
        settled.chain(self.events.drain(..)).collect()
    }

    /// Does one piece of work if any is due, and says when to be called again, commands aside.
    pub fn step(&mut self, now: Duration) -> Option<Duration> {
        self.now = now;
        // Only now, when the core has been told of the layouts without these files.
        self.remove_garbage(REMOVALS_MAX);
        if !self.watermarks.is_empty() {
            self.quiet_at.get_or_insert(now + QUIET);
        }
        if self.quiet_at.take_if(|at| *at <= now).is_some() && !self.owes_flush {
            self.close_down();
        }
        let due = [self.commit_due(), self.checkpoint_due(), self.chore_due()];
        let [commit, checkpoint, chore] = due.map(|at| at.is_some_and(|at| at <= now));
        self.committed_last = commit && !(self.committed_last && (checkpoint || chore));
        if self.committed_last {
            if self.owes_flush {
                self.quiet_at = Some(now + QUIET);
            }
            let result = self.commit();
            self.commit_failure = self.failure(result);
        } else if checkpoint {
            let result = self.advance_checkpoint();
            if result.is_err() || self.unsettled.is_none() {
                self.checkpoint_failure = self.failure(result);
            }
        } else if chore {
            self.do_chore();
        }
        self.measure_room();
        self.report_trouble();
        if !self.removable.is_empty() {
            return Some(now);
        }
        let due = [self.commit_due(), self.checkpoint_due(), self.chore_due()];
        due.into_iter().chain([self.quiet_at, self.budget.measure_at]).flatten().min()
    }

    /// When traffic has stopped: saves the watermarks, and frees the tails' memory if it is much.
    fn close_down(&mut self) {
        if self.catalog.tail_bytes >= self.settings.tail_bytes / 8
            || !self.catalog.superseded.is_empty()
            || self.now >= self.checkpointed_at + CHECKPOINT_AGE
        {
            self.checkpoint_by(self.now);
        }
        self.is_pressed |= !self.watermarks.is_empty() || self.journal.staged_bytes() > 0;
    }

    fn commit_due(&mut self) -> Option<Duration> {
        let allowed_at = self.allowance.next_at(self.now, *self.disk.wear());
        let bytes = || self.fresh.values().map(|fresh| fresh.bytes).sum::<usize>();
        if let Some((retry_at, _)) = self.commit_failure {
            Some(retry_at)
        } else if self.is_pressed || allowed_at > self.now && bytes() >= LARGE_COMMIT_BYTES {
            Some(self.now)
        } else if self.owes_flush {
            Some(allowed_at)
        } else {
            let holds_records =
                || self.catalog.logs.values().any(|log| log.summary.end > log.summary.start);
            let matters = self.journal.staged_bytes() > 0 || holds_records();
            (matters && self.foundation.is_none()).then_some(self.committed_at + CLOCK_EVERY)
        }
    }

    fn checkpoint_due(&self) -> Option<Duration> {
        let tails = self.catalog.tail_bytes;
        let is_full = tails > 0 && tails + self.settled_packed_bytes >= self.settings.tail_bytes
            || self.journal.used_bytes() >= self.settings.journal_bytes
            || self.bypassed_bytes >= BYPASSED_BYTES_MAX;
        match self.checkpoint_failure {
            _ if self.foundation.is_some() => None,
            _ if self.unsettled.is_some() => Some(self.now),
            Some((retry_at, _)) => Some(retry_at),
            None if is_full => Some(self.now),
            None => self.checkpoint_at,
        }
    }

    fn chore_due(&self) -> Option<Duration> {
        let may_write = self.foundation.is_none() && self.commit_failure.is_none();
        may_write.then(|| self.chores.due())
    }

    fn failure(&mut self, result: io::Result<()>) -> Option<(Duration, String)> {
        let error = result.err()?;
        let delay = if self.make_way(&error) { Duration::ZERO } else { RETRY_DELAY };
        Some((self.now + delay, error.to_string()))
    }

    fn report_trouble(&mut self) {
        // The rest of the journal's reserve is for the deletions that will free the card.
        let is_spent = self.journal.used_bytes() >= self.settings.journal_bytes / 4 * 5
            || self.catalog.tail_bytes >= self.settings.tail_bytes * 3;
        let failure = self.commit_failure.as_ref().or(self.checkpoint_failure.as_ref());
        let is_total = self.commit_failure.is_some() || is_spent;
        let trouble = failure.map(|(_, cause)| Trouble { cause: cause.clone(), is_total });
        if trouble != self.trouble {
            self.trouble.clone_from(&trouble);
            self.events.push(Event::Trouble(trouble));
        }
    }

    /// Flushes what is left, and empties the journal if the card allows.
    pub fn stop(&mut self, now: Duration) -> io::Result<()> {
        self.now = now;
        if self.foundation.is_some() && !self.owes_flush {
            return Ok(());
        }
        self.commit()?;
        self.unsettled = None;
        while self.advance_checkpoint().is_ok() && self.unsettled.is_some() {}
        self.remove_garbage(usize::MAX);
        Ok(())
    }

    fn remove_garbage(&mut self, most: usize) {
        for garbage in self.removable.drain(..most.min(self.removable.len())) {
            if let Err(error) = garbage.remove(&*self.disk, &self.catalog, self.chores.busy_file())
            {
                log::debug!("cannot remove a file that is no longer needed: {error}");
            }
        }
    }
}
