//! The store's state machine: one queue of commands in, flushes and checkpoints out.
//!
//! All commands that are waiting share one commit. Nothing in memory moves on until the write
//! behind it has been synced, so after any failure the same step is simply done again in full.

use std::collections::{BTreeMap, BTreeSet};
use std::io;
use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;

use super::catalog::{Catalog, Entry, Garbage};
use super::checkpoint::Checkpoint;
use super::disk::{Disk, if_present};
use super::journal::Journal;
use super::segment;
use super::settle::{self, Round};
use super::{Command, Event, Ticket};
use crate::wire::batch::batches;
use crate::wire::ids::LogId;

/// After this long without a commit, traffic counts as stopped and a closing frame is written.
const QUIET: Duration = Duration::from_secs(5);
/// A node that goes quiet this long after its last checkpoint makes one, however little it holds.
const CHECKPOINT_AGE: Duration = Duration::from_secs(600);
const RETRY_DELAY: Duration = Duration::from_secs(1);
/// Bounds the guards held at once to 2 MiB.
const LOGS_PER_ROUND: usize = 512;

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
}

impl Default for StoreSettings {
    fn default() -> Self {
        Self {
            segment_bytes: 16 << 20,
            tail_bytes: 4 << 20,
            journal_bytes: 12 << 20,
            bypass_bytes: 64 << 10,
        }
    }
}

pub struct Store {
    disk: Arc<dyn Disk>,
    settings: StoreSettings,
    catalog: Catalog,
    journal: Journal,
    /// Which copy of the checkpoint to overwrite first; `None` until the folder has any files.
    stale_copy: Option<usize>,
    /// Appends that are neither staged in the journal nor in a segment.
    fresh: BTreeMap<LogId, Vec<Bytes>>,
    watermarks: BTreeMap<LogId, i64>,
    /// Logs whose layout the core has yet to hear of.
    moved: BTreeSet<LogId>,
    submitted: Ticket,
    /// Whether someone waits for a flush.
    owes_flush: bool,
    /// Whether the staged entries hold a guard, which must be flushed before any segment write.
    guards_staged: bool,
    notes_changed: bool,
    /// When the closing work is due, if any is left.
    quiet_at: Option<Duration>,
    checkpointed_at: Duration,
    commit_retry_at: Option<Duration>,
    checkpoint_retry_at: Option<Duration>,
    trouble: Option<String>,
    events: Vec<Event>,
}

impl Store {
    pub(super) fn new(
        disk: Arc<dyn Disk>,
        settings: StoreSettings,
        catalog: Catalog,
        journal: Journal,
        stale_copy: Option<usize>,
    ) -> Self {
        Self {
            disk,
            settings,
            catalog,
            journal,
            stale_copy,
            fresh: BTreeMap::new(),
            watermarks: BTreeMap::new(),
            moved: BTreeSet::new(),
            submitted: Ticket::default(),
            owes_flush: false,
            guards_staged: false,
            notes_changed: false,
            quiet_at: None,
            checkpointed_at: Duration::ZERO,
            commit_retry_at: None,
            checkpoint_retry_at: None,
            trouble: None,
            events: Vec::new(),
        }
    }

    /// Takes the next command of the queue. Touches no file.
    pub fn submit(&mut self, command: Command) {
        self.submitted.0 += 1;
        self.owes_flush |= !matches!(command, Command::Watermark { .. });
        match command {
            Command::Append { log, batches } => self.fresh.entry(log).or_default().push(batches),
            Command::Watermark { log, offset } => drop(self.watermarks.insert(log, offset)),
            Command::Truncate { log, end } => {
                self.stage_fresh(log);
                self.watermarks.entry(log).and_modify(|offset| *offset = end.min(*offset));
                self.stage(Entry::Truncate { log, end });
                self.moved.insert(log);
            }
            Command::Delete { log } => {
                self.fresh.remove(&log);
                self.watermarks.remove(&log);
                self.stage(Entry::Delete { log });
            }
            Command::Share { log } => self.stage(Entry::Share { log }),
            Command::Note { key, value } => {
                self.notes_changed = true;
                self.stage(Entry::Note { key, value });
            }
        }
    }

    fn stage(&mut self, entry: Entry) {
        self.journal.stage(&entry);
        self.catalog.apply(entry);
    }

    fn stage_fresh(&mut self, log: LogId) {
        for batches in self.fresh.remove(&log).unwrap_or_default() {
            self.stage(Entry::Append { log, batches });
        }
    }

    pub fn take_events(&mut self) -> Vec<Event> {
        for log in std::mem::take(&mut self.moved) {
            if let Some(state) = self.catalog.logs.get(&log) {
                self.events.push(Event::Settled {
                    log,
                    layout: state.layout.clone(),
                    as_of: self.submitted,
                });
            }
        }
        std::mem::take(&mut self.events)
    }

    /// Does one piece of work if any is due, and says when to be called again, commands aside.
    pub fn step(&mut self, now: Duration) -> Option<Duration> {
        let is_due = |at: Option<Duration>| at.is_some_and(|at| at <= now);
        if let Some(at) = self.commit_retry_at.filter(|&at| at > now) {
            return Some(at);
        }
        if !self.watermarks.is_empty() {
            self.quiet_at.get_or_insert(now + QUIET);
        }
        let is_full = self.catalog.tail_bytes >= self.settings.tail_bytes
            || self.journal.used_bytes() >= self.settings.journal_bytes;
        if self.checkpoint_retry_at.map_or(is_full, |at| at <= now) {
            self.checkpoint_now(now);
        } else if self.owes_flush || self.commit_retry_at.is_some() {
            self.commit_now(now);
            self.quiet_at = Some(now + QUIET);
        } else if is_due(self.quiet_at) {
            self.quiet_at = None;
            self.close_down(now);
        } else {
            return self.quiet_at.into_iter().chain(self.checkpoint_retry_at).min();
        }
        Some(now)
    }

    /// When traffic has stopped: saves the watermarks, and frees the tails' memory if it is much.
    fn close_down(&mut self, now: Duration) {
        if self.notes_changed
            || self.catalog.tail_bytes >= self.settings.tail_bytes / 8
            || now >= self.checkpointed_at + CHECKPOINT_AGE
        {
            self.checkpoint_now(now);
        } else {
            self.commit_now(now);
        }
    }

    /// Flushes what is left. The next start then has the latest watermarks.
    pub fn stop(&mut self) -> io::Result<()> {
        self.commit()
    }

    fn commit_now(&mut self, now: Duration) {
        let result = self.commit();
        self.commit_retry_at = result.is_err().then_some(now + RETRY_DELAY);
        if result.is_err() || self.checkpoint_retry_at.is_none() {
            self.report(result);
        }
    }

    fn checkpoint_now(&mut self, now: Duration) {
        let result = self.checkpoint();
        self.checkpoint_retry_at = result.is_err().then_some(now + RETRY_DELAY);
        self.checkpointed_at = now;
        self.report(result);
    }

    fn report(&mut self, result: io::Result<()>) {
        let trouble = result.err().map(|error| error.to_string());
        if trouble != self.trouble {
            self.trouble.clone_from(&trouble);
            self.events.push(Event::Trouble(trouble));
        }
    }

    fn commit(&mut self) -> io::Result<()> {
        let is_large = |chunks: &[Bytes]| {
            chunks.iter().map(Bytes::len).sum::<usize>() >= self.settings.bypass_bytes
        };
        let large: Vec<LogId> =
            self.fresh.iter().filter(|(_, chunks)| is_large(chunks)).map(|(&log, _)| log).collect();
        if !large.is_empty() && self.stale_copy.is_some() {
            // What could not be written in place goes through the journal like the rest.
            if let Err(error) = self.settle(&large) {
                log::debug!("cannot write to a segment: {error}");
            }
        }
        for (log, chunks) in std::mem::take(&mut self.fresh) {
            chunks.into_iter().for_each(|batches| self.stage(Entry::Append { log, batches }));
        }
        for (log, offset) in std::mem::take(&mut self.watermarks) {
            self.stage(Entry::Watermark { log, offset });
        }
        self.flush_journal()?;
        if std::mem::take(&mut self.owes_flush) {
            self.events.push(Event::Flushed {
                ticket: self.submitted,
                commits: self.journal.next_sequence(),
            });
        }
        self.remove_garbage();
        Ok(())
    }

    fn flush_journal(&mut self) -> io::Result<()> {
        if self.journal.staged_bytes() == 0 {
            return Ok(());
        }
        if self.stale_copy.is_none() {
            self.journal.create(&*self.disk)?;
            self.checkpoint_of(&Catalog::default()).write(&*self.disk, &mut 0)?;
            self.stale_copy = Some(0);
        }
        self.journal.commit(&*self.disk)?;
        self.guards_staged = false;
        Ok(())
    }

    /// Brings these logs' files up to date and syncs them. Leaves the entries that say so staged.
    fn settle(&mut self, logs: &[LogId]) -> io::Result<()> {
        let (disk, segment_bytes) = (self.disk.clone(), self.settings.segment_bytes);
        for &log in logs {
            let state = self.catalog.logs.entry(log).or_default();
            if let Some(guard) = settle::missing_guard(&*disk, log, state, segment_bytes)? {
                self.stage(Entry::Guard { log, guard });
                self.guards_staged = true;
            }
        }
        // A folder that waits to be removed must go before the same log is written again.
        if self.guards_staged || !self.catalog.garbage.is_empty() {
            self.flush_journal()?;
            self.remove_garbage();
        }
        let mut round = Round::new(&*disk, logs.len(), segment_bytes);
        let mut segments = Vec::with_capacity(logs.len());
        for log in logs {
            let fresh = self.fresh.get(log).map_or(&[][..], Vec::as_slice);
            let Catalog { logs, next_serial, .. } = &mut self.catalog;
            segments.push(round.write(*log, &logs[log], fresh, next_serial)?);
        }
        round.sync()?;
        for (&log, segment) in logs.iter().zip(segments) {
            if let Some(chunks) = self.fresh.remove(&log) {
                let batches =
                    chunks.iter().flat_map(|chunk| batches(chunk)).map(Into::into).collect();
                self.stage(Entry::Bypassed { log, batches });
            }
            self.stage(Entry::Settled { log, segment });
            self.moved.insert(log);
        }
        Ok(())
    }

    fn checkpoint_of<'a>(&self, catalog: &'a Catalog) -> Checkpoint<&'a Catalog> {
        Checkpoint {
            journal_salt: self.journal.salt(),
            journal_sequence: self.journal.next_sequence(),
            catalog,
        }
    }

    fn checkpoint(&mut self) -> io::Result<()> {
        self.commit()?;
        let unsettled = self.catalog.logs.iter().filter(|(_, state)| state.is_unsettled());
        let unsettled: Vec<LogId> = unsettled.map(|(&log, _)| log).collect();
        unsettled.chunks(LOGS_PER_ROUND).try_for_each(|logs| self.settle(logs))?;
        self.flush_journal()?;
        let Some(mut stale_copy) = self.stale_copy else { return Ok(()) };
        let written = self.checkpoint_of(&self.catalog).write(&*self.disk, &mut stale_copy);
        self.stale_copy = Some(stale_copy);
        written?;
        self.journal.recycle();
        self.notes_changed = false;
        Ok(())
    }

    /// Only to be called when the entries that made the garbage are flushed. A file that stays
    /// behind costs space and nothing else, so failures are not the caller's concern.
    fn remove_garbage(&mut self) {
        for garbage in std::mem::take(&mut self.catalog.garbage) {
            if let Err(error) = self.remove(&garbage) {
                log::warn!("cannot remove a file that is no longer needed: {error}");
            }
        }
    }

    fn remove(&self, garbage: &Garbage) -> io::Result<()> {
        let paths = match *garbage {
            Garbage::Segment(log, segment) => vec![segment.path(log), segment.index_path(log)],
            // Replay names a folder again even if its log has come back since.
            Garbage::Folder(log)
                if self
                    .catalog
                    .logs
                    .get(&log)
                    .is_some_and(|state| state.layout.end().is_some()) =>
            {
                Vec::new()
            }
            Garbage::Folder(log) => {
                let folder = segment::folder(log);
                let names = if_present(self.disk.list(&folder))?.unwrap_or_default();
                names
                    .iter()
                    .map(|name| format!("{folder}/{name}"))
                    .chain([folder.clone()])
                    .collect()
            }
        };
        paths.iter().try_for_each(|path| if_present(self.disk.remove(path)).map(drop))
    }
}
