//! Compaction: dropping each record that a later one with its key has replaced.
//!
//! A pass first maps the keys that are new since the last pass, as many as fit. It then weighs each
//! older segment, and rewrites those that would shrink or are small enough to join. Dropped offsets
//! stay covered by batches without records, so a log has no gaps and keeps its epochs.
//!
//! Records of aborted transactions go too. Those of committed ones become plain records, after
//! which their markers are needed no more than a tombstone is, and go in the same way.

use std::collections::BTreeMap;
use std::io;
use std::ops::Range;

use ring::digest::{SHA256, digest};

use super::catalog::{Entry, LogState};
use super::disk::Disk;
use super::format::field;
use super::garbage::Garbage;
use super::layout::Compacted;
use super::segment::{self, FileId, Segment, State};
use super::settle::{Appender, Round};
use super::summary::Summary;
use super::survey::Survey;
use super::writer::Store;
use crate::wire::batch::{Batch, HEADER_BYTES, MAX_BATCH_BYTES};
use crate::wire::compression::Compression;
use crate::wire::ids::LogId;
use crate::wire::records::{
    BatchBuilder, EMPTY_OFFSETS_MAX, Record, empty_batch, outside_transaction, records,
};

/// About 3 MiB. A log with more new keys takes several passes.
const KEYS_MAX: usize = 1 << 16;

#[derive(Clone, Copy, Debug)]
pub struct Order {
    /// The end of the last segment that may be compacted.
    pub until: i64,
    /// Tombstones that have been alone since this time, or longer, may go.
    pub purges_since: Option<i64>,
    /// Segments join only within such a span of arrivals, so that old records still expire.
    pub joins_within: i64,
    /// Makes it a pass that drops only aborted records, from the segment at this offset on.
    pub only_aborted_from: Option<i64>,
}

pub struct Compaction {
    pub log: LogId,
    order: Order,
    sieve: Sieve,
    phase: Phase,
    /// The next offset to read in this phase, and the reading of its segment.
    next: i64,
    survey: Option<Survey>,
}

enum Phase {
    Mapping,
    Weighing { group: Option<Group>, segment: Weight },
    Writing { group: Group, output: Box<Appender>, empty: EmptyRun },
}

/// Neighbouring segments that become one.
#[derive(Clone)]
struct Group {
    offsets: Range<i64>,
    arrived: i64,
    weight: Weight,
}

#[derive(Clone, Copy, Default)]
struct Weight {
    kept_bytes: u64,
    is_worth_writing: bool,
}

/// Offsets without records that are yet to be written, as one batch.
#[derive(Default)]
struct EmptyRun(Option<(Range<i64>, i32)>);

/// Decides which records stay.
#[derive(Default)]
struct Sieve {
    takes_only_aborted: bool,
    latest: BTreeMap<[u8; 16], i64>,
    mapped_until: i64,
    is_full: bool,
    purges_below: i64,
    keeps_tombstones: bool,
    scratch: Vec<u8>,
}

enum Sifted {
    Whole,
    Thinned(BatchBuilder),
    Nothing,
}

fn hash(key: &[u8]) -> [u8; 16] {
    field(digest(&SHA256, key).as_ref(), 0)
}

impl Sieve {
    fn map(&mut self, batch: Batch<'_>, summary: &Summary) {
        if self.is_full || batch.end_offset() <= self.mapped_until {
            return;
        }
        if batch.is_control() || summary.transactions.has_aborted(batch) {
            self.mapped_until = batch.end_offset();
            return;
        }
        let unmapped = records(batch, &mut self.scratch).into_iter().flatten().flatten();
        for record in unmapped.filter(|record| record.offset >= self.mapped_until) {
            if self.latest.len() >= KEYS_MAX {
                (self.is_full, self.mapped_until) = (true, record.offset);
                return;
            }
            self.latest.extend(record.key.map(|key| (hash(key), record.offset)));
        }
        self.mapped_until = batch.end_offset();
    }

    fn sift(&mut self, batch: Batch<'_>, summary: &Summary) -> Sifted {
        let mut kept = BatchBuilder::replacing(batch);
        kept.set_transactional(false);
        let is_recent = summary.producers.is_recent(batch.producer_id(), batch.base_offset());
        if summary.transactions.has_aborted(batch) {
            return if is_recent { Sifted::Thinned(kept) } else { Sifted::Nothing };
        }
        if self.takes_only_aborted {
            let is_spent = batch.record_count() == 0 && !is_recent;
            return if is_spent { Sifted::Nothing } else { Sifted::Whole };
        }
        if batch.is_control() {
            let stays = batch.base_offset() >= self.purges_below;
            self.keeps_tombstones |= stays && batch.base_offset() < self.mapped_until;
            return if stays { Sifted::Whole } else { Sifted::Nothing };
        }
        let Ok(all) = records(batch, &mut self.scratch) else { return Sifted::Whole };
        for record in all {
            let Ok(record @ Record { offset, key, value, .. }) = record else {
                return Sifted::Whole;
            };
            let is_replaced = key.and_then(|key| self.latest.get(&hash(key))) > Some(&offset);
            let is_tombstone = key.is_some() && value.is_none();
            if !(is_replaced || is_tombstone && offset < self.purges_below) {
                self.keeps_tombstones |= is_tombstone && offset < self.mapped_until;
                kept.keep(&record);
            }
        }
        if kept.is_empty() && !is_recent {
            Sifted::Nothing
        } else if kept.record_count() == batch.record_count() && !batch.is_transactional() {
            Sifted::Whole
        } else {
            Sifted::Thinned(kept)
        }
    }
}

impl Weight {
    fn add(&mut self, batch: Batch<'_>, sifted: &Sifted) {
        let (bytes, shrinks) = match sifted {
            Sifted::Whole => (batch.size(), false),
            Sifted::Thinned(kept) => (kept.size().min(batch.size()), true),
            Sifted::Nothing => (0, batch.size() > HEADER_BYTES),
        };
        self.kept_bytes += bytes as u64;
        self.is_worth_writing |= shrinks;
    }
}

impl EmptyRun {
    fn end(&mut self, out: &mut Vec<u8>) {
        out.extend(self.0.take().into_iter().flat_map(|(run, epoch)| empty_batch(run, epoch)));
    }

    fn write(&mut self, batch: Batch<'_>, sifted: Sifted, out: &mut Vec<u8>) {
        let (end, epoch) = (batch.end_offset(), batch.leader_epoch());
        if let (Sifted::Nothing, Some((run, run_epoch))) = (&sifted, &mut self.0)
            && *run_epoch == epoch
            && end - run.start <= EMPTY_OFFSETS_MAX
        {
            run.end = end;
            return;
        }
        self.end(out);
        match sifted {
            Sifted::Whole => out.extend_from_slice(batch.bytes()),
            Sifted::Thinned(kept) => {
                let codec = Compression::from_attributes(batch.attributes());
                let thinned = kept.finish(codec.unwrap_or(Compression::None));
                // Its producer may have had a stronger compressor.
                let fits = thinned.len() <= MAX_BATCH_BYTES;
                out.extend(if fits { thinned } else { outside_transaction(batch) });
            }
            Sifted::Nothing => self.0 = Some((batch.base_offset()..end, epoch)),
        }
    }
}

impl Compaction {
    fn new(log: LogId, state: &LogState, order: Order) -> Option<Self> {
        if let Some(next) = order.only_aborted_from {
            let sieve =
                Sieve { takes_only_aborted: true, mapped_until: order.until, ..Sieve::default() };
            let phase = Phase::Weighing { group: None, segment: Weight::default() };
            return Some(Self { log, order, sieve, phase, next, survey: None });
        }
        let Compacted { until, tombstones, .. } = state.layout.compacted;
        let due = tombstones.filter(|&(_, since)| Some(since) <= order.purges_since);
        let (next, purges_below) = (until.max(state.layout.first()), due.map_or(0, |due| due.0));
        let sieve = Sieve { mapped_until: next, purges_below, ..Sieve::default() };
        (order.until > next || due.is_some()).then_some(Self {
            log,
            order,
            sieve,
            phase: Phase::Mapping,
            next,
            survey: None,
        })
    }

    pub fn output_file(&self) -> Option<FileId> {
        match &self.phase {
            Phase::Writing { output, .. } => Some(output.segment.file),
            _ => None,
        }
    }

    /// Reads on in the current segment, and gives its survey once that is finished.
    fn read(
        &mut self,
        disk: &dyn Disk,
        state: &LogState,
        mut survey: Survey,
    ) -> io::Result<Option<Survey>> {
        let (sieve, summary, mut out) = (&mut self.sieve, &state.summary, Vec::new());
        let visit = |batch: Batch<'_>| match &mut self.phase {
            Phase::Mapping => sieve.map(batch, summary),
            Phase::Weighing { segment, .. } => segment.add(batch, &sieve.sift(batch, summary)),
            Phase::Writing { empty, .. } => {
                empty.write(batch, sieve.sift(batch, summary), &mut out)
            }
        };
        let guard = state.layout.guard_of(survey.segment.file);
        let is_finished = survey.step(disk, guard, Some(&state.summary.epochs), visit)?;
        if let Phase::Writing { output, .. } = &mut self.phase
            && !output.add(&out, u32::MAX)?.is_empty()
        {
            return Err(io::Error::other("a compacted batch does not fit"));
        }
        self.survey = Some(survey);
        Ok(self.survey.take_if(|_| is_finished))
    }

    /// Adds a weighed segment to the group. False if it must start another.
    fn join(&mut self, weighed: &Segment, segment_bytes: u32) -> bool {
        let Phase::Weighing { group, segment } = &mut self.phase else { return true };
        let (weight, span) = (std::mem::take(segment), self.order.joins_within.max(1));
        let Some(group) = group else {
            *group = Some(Group {
                offsets: weighed.base..weighed.end,
                arrived: weighed.arrived,
                weight,
            });
            return true;
        };
        let kept_bytes = group.weight.kept_bytes + weight.kept_bytes;
        let fits =
            kept_bytes <= segment_bytes.into() && group.arrived / span == weighed.arrived / span;
        if fits {
            (group.offsets.end, group.arrived) = (weighed.end, weighed.arrived.max(group.arrived));
            group.weight = Weight { kept_bytes, is_worth_writing: true };
        }
        fits
    }
}

impl Store {
    pub(super) fn compact(&mut self) -> io::Result<()> {
        let compaction = self.chores.compaction.take().or_else(|| {
            let (log, order) = self.chores.orders.pop_first()?;
            Compaction::new(log, self.catalog.logs.get(&log)?, order)
        });
        let Some(mut compaction) = compaction else { return Ok(()) };
        let result = self.advance_compaction(&mut compaction);
        if matches!(result, Ok(true)) {
            self.chores.compaction = Some(compaction);
        } else if compaction.output_file().is_some() {
            self.removable.push_back(Garbage::Folder(compaction.log));
        }
        result.map(drop)
    }

    /// Says whether there is more to do. A pass gives up if its segments change under it.
    fn advance_compaction(&mut self, pass: &mut Compaction) -> io::Result<bool> {
        let (log, segment_bytes) = (pass.log, self.segment_bytes_of(pass.log));
        // A tombstone must not go while an older value may come back with a repair.
        let is_intact = |state: &&LogState| {
            state.layout.first_hole().is_none() && state.layout.first() <= pass.next
        };
        let Some(state) = self.catalog.logs.get(&log).filter(is_intact) else { return Ok(false) };
        let end = match &pass.phase {
            Phase::Mapping if !pass.sieve.is_full => pass.order.until,
            Phase::Mapping => i64::MIN,
            Phase::Weighing { .. } => pass.sieve.mapped_until,
            Phase::Writing { group, .. } => group.offsets.end,
        };
        let segment = state.layout.from(pass.next).first().filter(|_| pass.next < end);
        let Some(&segment) = segment.filter(|segment| segment.state != State::Open) else {
            return self.end_phase(pass, true);
        };
        if segment.state == State::Lost {
            if matches!(pass.phase, Phase::Mapping | Phase::Weighing { group: None, .. }) {
                pass.next = segment.end;
                return Ok(true);
            }
            return self.end_phase(pass, false);
        }
        let survey = pass.survey.take().unwrap_or_else(|| Survey::new(log, segment));
        if survey.segment != segment {
            return Ok(false);
        }
        let Some(survey) = pass.read(&*self.disk, state, survey)? else { return Ok(true) };
        if !survey.is_sound() {
            self.conclude(log, survey);
            return Ok(false);
        }
        if !pass.join(&segment, segment_bytes) {
            return self.end_phase(pass, false);
        }
        pass.next = segment.end;
        Ok(true)
    }

    fn end_phase(&mut self, pass: &mut Compaction, is_at_end: bool) -> io::Result<bool> {
        let (log, disk) = (pass.log, self.disk.clone());
        pass.survey = None;
        let weighing = Phase::Weighing { group: None, segment: Weight::default() };
        match std::mem::replace(&mut pass.phase, weighing) {
            Phase::Mapping => {
                if !pass.sieve.is_full {
                    pass.sieve.mapped_until = pass.sieve.mapped_until.max(pass.next);
                }
                pass.next = self.catalog.log(log).layout.first();
            }
            Phase::Weighing { group: Some(group), .. } if group.weight.is_worth_writing => {
                pass.next = group.offsets.start;
                let mut round = Round::new(&*disk, self.catalog.next_serial);
                self.catalog.next_serial += 1;
                let output = Box::new(round.create(log, pass.next, group.arrived)?);
                pass.phase = Phase::Writing { group, output, empty: EmptyRun::default() };
            }
            Phase::Weighing { .. } if !is_at_end => {}
            Phase::Weighing { .. } => {
                self.finish_pass(pass);
                return Ok(false);
            }
            Phase::Writing { group, mut output, mut empty } => {
                // Sweeps the new file away unless it gets into the layout.
                self.removable.push_back(Garbage::Folder(log));
                let mut last = Vec::new();
                empty.end(&mut last);
                output.add(&last, u32::MAX)?;
                let (segment, mut file) = output.finish(&*disk, log)?;
                file.sync()?;
                disk.sync_folder(&segment::folder(log))?;
                if segment.end != group.offsets.end {
                    return Ok(false);
                }
                let segments = vec![Segment { state: State::Closed, ..segment }];
                self.stage_move(log, Entry::Replace { log, segments });
            }
        }
        Ok(true)
    }

    fn finish_pass(&mut self, Compaction { log, sieve, order, next, .. }: &Compaction) {
        let (log, age, until) = (*log, self.age(), sieve.mapped_until);
        log::debug!("compacted {log} up to offset {until}");
        let mut compacted = self.catalog.log(log).layout.compacted;
        compacted.erased_until = compacted.erased_until.max(until.min(*next));
        if !sieve.takes_only_aborted {
            // Those that wait already keep their turn, or steady new ones would put it off for ever.
            let waiting = compacted.tombstones.filter(|_| sieve.purges_below == 0);
            compacted.tombstones = sieve.keeps_tombstones.then(|| waiting.unwrap_or((until, age)));
            compacted.until = until;
        }
        self.stage_move(log, Entry::Compacted { log, compacted });
        if sieve.is_full {
            self.chores.orders.entry(log).or_insert(*order);
        }
    }
}
