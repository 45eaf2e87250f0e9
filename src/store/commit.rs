//! Making changes durable: commits, and the checkpoints that free the journal.
//!
//! All commands that are waiting share one commit. Nothing is reported until the write behind it
//! has been synced, and after any failure the same step is done again in full.

use std::io;
use std::time::Duration;

use super::aside::{self, Aside};
use super::catalog::{Entry, Vitals};
use super::checkpoint::{self, Checkpoint};
use super::disk::{Disk, is_out_of_space};
use super::garbage::Garbage;
use super::intake::packed_bytes;
use super::queue::Event;
use super::settle::{self, Round};
use super::writer::{Fresh, NOTES_AGE, QUIET, Store};
use crate::wire::batch::batches;
use crate::wire::ids::LogId;

/// Bounds the guards held at once to 2 MiB, and the time that a commit waits.
pub const LOGS_PER_ROUND: usize = 512;
/// After this many failures in a row the fault is taken to be in one file, which is worked around.
const ATTEMPTS: u32 = 10;
/// Soon, but not in the way of the first clients.
const FIRST_CHECKPOINT_AFTER: Duration = Duration::from_millis(200);

/// The first checkpoint of a journal.
pub struct Foundation {
    pub checkpoint: Vec<u8>,
    pub origin: Origin,
}

#[derive(Clone, Copy, PartialEq)]
pub enum Origin {
    Blank,
    /// Both checkpoints were lost, so nothing says what the other files are.
    Wreck,
    /// The journal was lost, and the catalog was rebuilt from the files.
    Rebuilt,
}

impl Store {
    pub(super) fn commit(&mut self) -> io::Result<()> {
        self.lay_foundation()?;
        let is_large = |(_, fresh): &(&LogId, &Fresh)| fresh.bytes >= self.settings.bypass_bytes;
        let large: Vec<LogId> = self.fresh.iter().filter(is_large).map(|(&log, _)| log).collect();
        // What could not be written in place goes through the journal like the rest.
        if !large.is_empty()
            && let Err(error) = self.settle(&large)
        {
            log::debug!("cannot write to a segment: {error}");
            self.make_way(&error);
        }
        for (log, fresh) in std::mem::take(&mut self.fresh) {
            self.stage_appends(log, fresh);
        }
        for (log, offset) in std::mem::take(&mut self.watermarks) {
            self.stage(Entry::Watermark { log, offset });
        }
        self.flush_journal()?;
        self.is_pressed = false;
        if std::mem::take(&mut self.owes_flush) {
            let (commits, wear) = (self.journal.next_sequence(), *self.disk.wear());
            self.events.push(Event::Flushed { ticket: self.submitted, commits, wear });
        }
        Ok(())
    }

    fn lay_foundation(&mut self) -> io::Result<()> {
        let Some(Foundation { checkpoint, origin }) = &self.foundation else { return Ok(()) };
        let disk = &*self.disk;
        match origin {
            Origin::Blank => {}
            Origin::Wreck => aside::keep_wreck(disk, self.journal.salt())?,
            Origin::Rebuilt => {
                // A sound journal beside the old checkpoint would hide the loss, so it comes last.
                write_asides(&mut self.asides, &mut self.aside_failures, disk)?;
                disk.sync_everything()?;
                checkpoint::write(disk, checkpoint, &mut self.stale_copy)?;
                // Failing that, it is written over.
                let _ = aside::keep_journal(disk, self.journal.salt());
            }
        }
        self.journal.create(disk)?;
        if *origin != Origin::Rebuilt {
            checkpoint::write(disk, checkpoint, &mut self.stale_copy)?;
            // Until the next one, a node that lost its journal would take itself for a blank one.
            self.checkpoint_by(self.now + FIRST_CHECKPOINT_AFTER);
            self.notes_wait_until = self.now;
        }
        self.foundation = None;
        self.budget.measure_soon();
        Ok(())
    }

    fn flush_journal(&mut self) -> io::Result<()> {
        if !self.asides.is_empty() {
            self.budget.measure_soon();
        }
        write_asides(&mut self.asides, &mut self.aside_failures, &*self.disk)?;
        let age = self.age();
        let vitals = Vitals {
            age,
            dated: self.date_lead.map(|lead| (age, age + lead)).or(self.catalog.vitals.dated),
            wear: *self.disk.wear(),
            journal_bytes: self.journal.size(),
        };
        self.journal.commit(&*self.disk, &Entry::Vitals(vitals))?;
        self.catalog.vitals = vitals;
        (self.guards_staged, self.committed_at) = (false, self.now);
        let is_free = |garbage: &mut Garbage| self.asides.iter().all(|it| it.log != garbage.log());
        self.removable.extend(self.catalog.garbage.extract_if(.., is_free));
        Ok(())
    }

    /// Brings these logs' files up to date and syncs them. Leaves the entries that say so staged.
    pub(super) fn settle(&mut self, logs: &[LogId]) -> io::Result<()> {
        let disk = self.disk.clone();
        for &log in logs {
            let segment_bytes = self.segment_bytes_of(log);
            match settle::missing_guard(&*disk, log, self.catalog.log(log), segment_bytes) {
                Ok(None) => {}
                Ok(Some(guard)) => {
                    self.stage(Entry::Guard { log, guard });
                    self.guards_staged = true;
                }
                // A page that cannot be read cannot be guarded, so the log goes on in a new file.
                Err(_) => self.stage(Entry::Roll { log }),
            }
        }
        if self.guards_staged {
            self.flush_journal()?;
        }
        let mut round = Round::new(&*disk, self.catalog.next_serial);
        let mut written = Vec::with_capacity(logs.len());
        for log in logs {
            let (state, fresh) = (&self.catalog.logs[log], self.fresh.get(log));
            let is_hopeless = self.unwritable.get(log) >= Some(&ATTEMPTS);
            match round.write(*log, state, fresh, self.segment_bytes_of(*log), is_hopeless) {
                Ok(segments) => written.push(segments),
                Err(error) => return Err(self.note_unwritable(*log, error)),
            }
        }
        round.sync()?;
        for (&log, segments) in logs.iter().zip(written) {
            if let Some(Fresh { chunks, bytes, arrived, .. }) = self.fresh.remove(&log) {
                let batches = chunks.iter().flat_map(|chunk| batches(chunk)).map(Into::into);
                self.stage(Entry::Bypassed { log, batches: batches.collect(), arrived });
                self.bypassed_bytes += bytes as u64;
                self.settled_packed_bytes += packed_bytes(&chunks);
            }
            self.settled_packed_bytes += packed_bytes(&self.catalog.logs[&log].tail);
            self.stage(Entry::Settled { log, segments });
            self.unwritable.remove(&log);
            self.moved.insert(log);
        }
        Ok(())
    }

    fn note_unwritable(&mut self, log: LogId, error: io::Error) -> io::Error {
        if !is_out_of_space(&error) {
            let failures = self.unwritable.entry(log).or_default();
            *failures = failures.saturating_add(1);
            if *failures == ATTEMPTS {
                self.stage(Entry::Roll { log });
            }
        }
        error
    }

    pub(super) fn is_unsettled(&self, log: LogId) -> bool {
        self.catalog.logs.get(&log).is_some_and(|state| state.is_unsettled())
    }

    /// One round of settling, or else the checkpoint itself, which takes along whatever has reached
    /// the tails in between. It is under way while `unsettled` is set.
    pub(super) fn advance_checkpoint(&mut self) -> io::Result<()> {
        let mut left = self.unsettled.take().unwrap_or_else(|| {
            let unsettled = self.catalog.logs.iter().filter(|(_, state)| state.is_unsettled());
            unsettled.map(|(&log, _)| log).collect()
        });
        let mut round = left.split_off(left.len().saturating_sub(LOGS_PER_ROUND));
        round.retain(|&log| self.is_unsettled(log));
        if !round.is_empty() {
            self.settle(&round)?;
        }
        if !left.is_empty() {
            self.unsettled = Some(left);
            return Ok(());
        }
        self.commit()?;
        let checkpoint = Checkpoint::encode(&self.journal, &self.catalog);
        checkpoint::write(&*self.disk, &checkpoint, &mut self.stale_copy)?;
        self.budget.checkpoint_bytes = checkpoint.len() as u64;
        self.journal.recycle();
        if self.now >= self.notes_wait_until + QUIET {
            self.notes_wait_until = self.now + NOTES_AGE;
        }
        self.removable.extend(self.catalog.superseded.drain(..));
        (self.checkpoint_at, self.checkpointed_at) = (None, self.now);
        (self.bypassed_bytes, self.settled_packed_bytes) = (0, 0);
        Ok(())
    }
}

/// Commits wait for this, but not for ever: they may be what frees the space that it needs.
fn write_asides(asides: &mut Vec<Aside>, failures: &mut u32, disk: &dyn Disk) -> io::Result<()> {
    if asides.is_empty() {
        return Ok(());
    }
    let written = asides.iter().try_for_each(|aside| aside.write(disk));
    let result = written.and_then(|()| disk.sync_everything());
    *failures = if result.is_ok() { 0 } else { failures.saturating_add(1) };
    if result.is_ok() {
        asides.drain(..).for_each(|aside| aside.report());
    }
    if *failures > ATTEMPTS { Ok(()) } else { result }
}
