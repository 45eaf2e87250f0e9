//! Looking for damage: slowly through everything that is held, and at once where a reader failed.

use std::io;
use std::time::Duration;

use super::aside::keep_bad_bytes;
use super::catalog::Entry;
use super::checkpoint;
use super::disk::{Disk, File, Open, if_present};
use super::garbage::Garbage;
use super::journal;
use super::segment::{self, FIRST_POSITION, LOGS_FOLDER, Segment, State};
use super::survey::Survey;
use super::writer::Store;
use crate::wire::ids::LogId;

/// As much reading as the scrub leaves out after a start, and between two rounds.
const FIRST_REST_BYTES: u64 = 4 << 20;
const REST_BYTES: u64 = 256 << 20;
/// What opening a file or a folder counts as.
const VISIT_BYTES: u64 = 16 << 10;
const RETRY_EVERY: Duration = Duration::from_secs(5);
/// Pages that the card has refused for this long count as damaged.
const PATIENCE: Duration = Duration::from_secs(60);

pub struct Scrub {
    bytes_per_second: u64,
    pub due: Duration,
    pub check: Option<Check>,
}

/// A survey that outwaits read errors.
pub struct Check {
    pub log: LogId,
    pub survey: Survey,
    pub retry_at: Duration,
    failing_since: Option<Duration>,
}

impl Scrub {
    pub fn new(bytes_per_second: u64) -> Self {
        let mut scrub = Self { bytes_per_second, due: Duration::ZERO, check: None };
        scrub.rest(Duration::ZERO, FIRST_REST_BYTES);
        scrub
    }

    fn rest(&mut self, now: Duration, bytes: u64) {
        self.due = now + Duration::from_micros(bytes * 1_000_000 / self.bytes_per_second.max(1));
    }
}

impl Check {
    fn of(log: LogId, segment: Segment) -> Self {
        Self {
            log,
            survey: Survey::new(log, segment),
            retry_at: Duration::ZERO,
            failing_since: None,
        }
    }
}

fn from_the_card(disk: &dyn Disk, path: &str) -> Option<Box<dyn File>> {
    let mut file = disk.open(path, Open::Read).ok()?;
    file.forget_cache();
    Some(file)
}

impl Store {
    pub(super) fn check_suspect(&mut self) {
        let check = self.chores.check.take().or_else(|| {
            let (log, offset) = self.chores.suspects.pop_first()?;
            let segment = self.catalog.logs.get(&log)?.layout.from(offset).first()?;
            segment.is_readable().then(|| Check::of(log, *segment))
        });
        self.chores.check = check.and_then(|check| self.advance_check(check));
    }

    /// Gives the check back unless it is finished.
    fn advance_check(&mut self, mut check: Check) -> Option<Check> {
        let (log, file) = (check.log, check.survey.segment.file);
        let state = self.catalog.logs.get(&log).filter(|state| state.layout.uses(file))?;
        let (guard, epochs) = (state.layout.guard_of(file), Some(&state.summary.epochs));
        match check.survey.step(&*self.disk, guard, epochs, |_| {}) {
            Ok(true) => {
                self.conclude(log, check.survey);
                return None;
            }
            Ok(false) => check.failing_since = None,
            Err(_) if check.survey.skips_unreadable => return None,
            Err(error) => {
                if check.failing_since.is_none() {
                    log::error!("cannot read {}: {error}", file.path(log));
                }
                let since = *check.failing_since.get_or_insert(self.now);
                // A card that answers nothing at all says nothing about this file.
                check.survey.skips_unreadable = self.now >= since + PATIENCE && self.has_journal();
                check.retry_at = self.now + RETRY_EVERY;
            }
        }
        Some(check)
    }

    fn has_journal(&self) -> bool {
        from_the_card(&*self.disk, journal::PATH)
            .is_some_and(|mut file| journal::has_header(&mut *file))
    }

    /// Rebuilds the index of a sound segment, and splits a damaged one.
    pub(super) fn conclude(&mut self, log: LogId, survey: Survey) {
        let (seen, disk) = (survey.segment, &*self.disk);
        let now =
            self.catalog.logs.get(&log).and_then(|state| state.layout.from(seen.base).first());
        let is_same = |now: &&Segment| now.first() == seen.first() && now.is_readable();
        let Some(&now) = now.filter(is_same).filter(|now| now.end >= seen.end) else { return };
        if survey.is_sound() {
            if seen.from == FIRST_POSITION && !survey.index.are_stored(disk, log, seen.file) {
                log::info!("rebuilding {}", seen.file.index_path(log));
                let _ = survey.index.write(disk, log, seen.file);
            }
            return;
        }
        let mut segments = survey.parts;
        for bad in segments.iter().filter(|part| part.state == State::Damaged) {
            log::error!(
                "{} is damaged at offsets {} to {}",
                seen.file.path(log),
                bad.base,
                bad.end - 1
            );
            // The copy is for the curious, and must not stand in the way of the repair.
            let _ = keep_bad_bytes(disk, log, seen.file, bad.from..bad.to, self.age() as u64);
        }
        if now.end > seen.end {
            segments.push(now.part(seen.last(), now.last(), State::Closed));
        }
        self.stage_move(log, Entry::Replace { log, segments });
    }

    pub(super) fn scrub(&mut self) -> io::Result<()> {
        let Some(check) = self.chores.scrub.check.take().or_else(|| self.next_to_scrub()) else {
            let is_round_over = self.catalog.scrub_at.is_none();
            self.chores.scrub.rest(self.now, if is_round_over { REST_BYTES } else { VISIT_BYTES });
            return if is_round_over { self.check_own_files() } else { Ok(()) };
        };
        let (log, segment, started_at) = (check.log, check.survey.segment, check.survey.position());
        let check = self.advance_check(check);
        let reached = check.as_ref().map_or(segment.to, |check| check.survey.position());
        let scrub = &mut self.chores.scrub;
        scrub.rest(self.now, u64::from(reached.saturating_sub(started_at)).max(VISIT_BYTES));
        match &check {
            Some(check) => scrub.due = scrub.due.max(check.retry_at),
            None => self.catalog.scrub_at = Some((log, segment.end)),
        }
        scrub.check = check;
        Ok(())
    }

    /// `None` between two logs, and at the end of a round.
    fn next_to_scrub(&mut self) -> Option<Check> {
        let logs = &self.catalog.logs;
        let (log, offset) = self.catalog.scrub_at.or(logs.keys().next().map(|&log| (log, 0)))?;
        let rest = logs.get(&log).map_or(&[][..], |state| state.layout.from(offset));
        if let Some(segment) = rest.iter().find(|segment| segment.is_readable()) {
            return Some(Check::of(log, *segment));
        }
        // A crash can leave files behind that no entry names.
        self.removable.push_back(Garbage::Folder(log));
        self.catalog.scrub_at =
            logs.range(log..).map(|(&next, _)| (next, 0)).find(|next| next.0 != log);
        None
    }

    fn check_own_files(&mut self) -> io::Result<()> {
        let disk = self.disk.clone();
        for (copy, path) in checkpoint::PATHS.into_iter().enumerate() {
            let body =
                from_the_card(&*disk, path).map(|mut file| checkpoint::read_body(&mut *file));
            if !matches!(body, Some(Ok(Some(_)))) {
                log::warn!("{path} is damaged; writing it again");
                self.stale_copy = copy;
                self.checkpoint_by(self.now);
            }
        }
        if !self.has_journal() {
            log::warn!("the journal is damaged; writing it again");
            // Only once a checkpoint holds what its frames held may it look sound again.
            self.unsettled = None;
            self.advance_checkpoint()?;
            while self.unsettled.is_some() {
                self.advance_checkpoint()?;
            }
            self.journal.forget_file();
            self.journal.create(&*disk)?;
            self.is_pressed = true;
        }
        let names = if_present(disk.list(LOGS_FOLDER))?.unwrap_or_default();
        let logs = names.iter().filter_map(|name| segment::log_named(name));
        let strays = logs.filter(|log| !self.catalog.logs.contains_key(log));
        self.removable.extend(strays.map(Garbage::Folder));
        Ok(())
    }
}
