//! Carrying on when the journal has lost frames that were flushed.
//!
//! What the checkpoint does not know is looked for in the segment files, and in the frames after
//! the gap. How far each log once went cannot be known; the core is told by a note.

use std::collections::BTreeMap;
use std::io;
use std::ops::Range;

use bytes::Bytes;

use super::aside::Aside;
use super::bounds::NEW_OFFSET_MAX;
use super::catalog::{Catalog, Entry, LogState};
use super::disk::{Disk, Open, if_present};
use super::segment::{self, FileId, LOGS_FOLDER, Segment, State};
use super::summary::BatchFacts;
use super::survey::Survey;
use crate::wire::batch::{Batch, batches};
use crate::wire::ids::LogId;
use crate::wire::lean::Gather;
use crate::wire::records::empty_batch;

/// The note that says that this store has lost writes which it had reported as flushed.
pub const LOST_WRITES: u64 = u64::MAX;
/// Counters leap by this, past any value that the lost frames could have held.
pub const LEAP: u64 = 1 << 32;

/// Brings `catalog` as far as the folder allows, and gives the files that found no place.
pub fn rebuild(
    disk: &dyn Disk,
    catalog: &mut Catalog,
    later: Vec<Entry>,
) -> io::Result<Vec<Aside>> {
    let mut appends = BTreeMap::<LogId, Vec<Bytes>>::new();
    for entry in later {
        match entry {
            Entry::Append { log, batches, .. } => appends.entry(log).or_default().push(batches),
            Entry::Note { .. } | Entry::Vitals(_) | Entry::Share { .. } => catalog.apply(entry),
            _ => {}
        }
    }
    let folders = if_present(disk.list(LOGS_FOLDER))?.unwrap_or_default();
    for log in folders.iter().filter_map(|name| segment::log_named(name)) {
        appends.entry(log).or_default();
    }
    let (first_new, age, mut asides) = (catalog.next_serial, catalog.vitals.age, Vec::new());
    for (log, chunks) in appends {
        let state = catalog.log(log);
        let names = if_present(disk.list(&segment::folder(log)))?.unwrap_or_default();
        let files = names.iter().filter(|name| name.ends_with(".log"));
        let mut files: Vec<FileId> = files.filter_map(|name| FileId::named(name)).collect();
        files.retain(|file| file.serial >= first_new);
        adopt_files(disk, log, state, &files, &chunks, age)?;
        adopt_chunks(state, chunks, age);
        files.retain(|&file| !state.layout.uses(file));
        asides.extend((!files.is_empty()).then(|| Aside::of_files(log, files, first_new)));
    }
    // Bytes past a segment's end are no longer known to be unused.
    catalog.logs.values_mut().for_each(|state| state.layout.close());
    catalog.count_tails();
    catalog.next_serial += LEAP;
    catalog.vitals.journal_bytes = 0;
    catalog.notes.insert(LOST_WRITES, Bytes::new());
    Ok(asides)
}

/// A shared log may have been truncated in the lost frames, so only what surely continues it will
/// do: the next offset, from the same leader. Its other replicas have the rest.
fn may_follow(state: &LogState, end: i64, batch: &BatchFacts) -> bool {
    let summary = &state.summary;
    let is_known = batch.base_offset < summary.end
        && summary.epochs.at(batch.base_offset) == batch.leader_epoch;
    let continues = end == 0 || is_known || batch.leader_epoch == summary.last_epoch();
    (end..=NEW_OFFSET_MAX).contains(&batch.base_offset)
        && (!summary.shared || batch.base_offset == end && continues)
}

fn adopt_files(
    disk: &dyn Disk,
    log: LogId,
    state: &mut LogState,
    files: &[FileId],
    later: &[Bytes],
    age: i64,
) -> io::Result<()> {
    let chunks = [&state.tail[..], later].concat();
    let journaled = chunks.iter().flat_map(|chunk| batches(chunk));
    let journaled: BTreeMap<i64, Batch<'_>> = journaled.map(|it| (it.base_offset(), it)).gather();
    // A file can hold a write that a crash cut short, and whose offsets then went to other records.
    let is_stale = |batch: Batch<'_>| {
        let rival = journaled.range(..batch.end_offset()).next_back().map(|(_, rival)| rival);
        rival.is_some_and(|it| it.end_offset() > batch.base_offset() && it.bytes() != batch.bytes())
    };
    let open = state.layout.segments.last().filter(|last| last.state == State::Open).copied();
    let starts = open.map(|open| (open.file, Some(open.last())));
    for (file, from) in starts.into_iter().chain(files.iter().map(|&file| (file, None))) {
        let Some(mut opened) = if_present(disk.open(&file.path(log), Open::Read))? else {
            continue;
        };
        let whole = Segment::found(file, opened.size()?, age);
        let unknown = whole.part(from.unwrap_or(whole.first()), whole.last(), State::Closed);
        let (mut survey, mut facts) = (Survey::new(log, unknown), Vec::<BatchFacts>::new());
        survey.skips_unreadable = true;
        let mut stale = Vec::new();
        let mut visit = |batch: Batch<'_>| {
            facts.push(batch.into());
            stale.extend(is_stale(batch).then(|| batch.base_offset()));
        };
        while !survey.step(disk, state.layout.guard_of(file), None, &mut visit)? {}
        survey
            .parts
            .retain(|part| !stale.iter().any(|offset| (part.base..part.end).contains(offset)));
        for part in survey.parts.into_iter().filter(Segment::is_readable) {
            let mut inside = facts
                .iter()
                .filter(|batch| (part.base..part.end).contains(&batch.base_offset))
                .peekable();
            let end = state.layout.end;
            if !inside.peek().is_some_and(|first| may_follow(state, end, first)) {
                continue;
            }
            if part.base > end {
                let lost = Segment { base: end, end: part.base, to: part.from, ..part };
                state.layout.push(Segment { state: State::Lost, max_timestamp: i64::MIN, ..lost });
                state.summary.note_lost(end..part.base);
            }
            let known = state.summary.end;
            inside
                .filter(|batch| batch.base_offset >= known)
                .for_each(|batch| state.summary.append(batch, age));
            state.layout.push(part);
        }
    }
    Ok(())
}

/// Makes the tail anew, from what the files lack of the old one and of `later`.
fn adopt_chunks(state: &mut LogState, later: Vec<Bytes>, age: i64) {
    let mut end = state.layout.end;
    for chunk in std::mem::take(&mut state.tail).into_iter().chain(later) {
        for batch in batches(&chunk) {
            if !may_follow(state, end, &batch.into()) {
                continue;
            }
            if batch.base_offset() > end {
                state.summary.note_lost(end..batch.base_offset());
                state.tail.push(
                    empty_batch(end..batch.base_offset(), state.summary.epochs.at(end)).into(),
                );
            }
            if batch.base_offset() >= state.summary.end {
                state.summary.append(&batch.into(), age);
            }
            state.tail.push(chunk.slice_ref(batch.bytes()));
            end = batch.end_offset();
        }
    }
    state.summary.truncate(end);
}

/// Shows `visit` the sound batches of one segment file of no known log, and gives the positions of
/// the damage between them. `None` if the name is not that of a segment.
pub fn salvage_file(
    disk: &dyn Disk,
    path: &str,
    mut visit: impl FnMut(Batch<'_>),
) -> io::Result<Option<Vec<Range<u32>>>> {
    let name = path.rsplit('/').next().filter(|name| name.ends_with(".log"));
    let Some(file) = name.and_then(FileId::named) else { return Ok(None) };
    let length = disk.open(path, Open::Read)?.size()?;
    let mut survey = Survey::at(path.to_owned(), Segment::found(file, length, 0));
    survey.skips_unreadable = true;
    while !survey.step(disk, None, None, &mut visit)? {}
    let is_between = |part: &&Segment| !part.is_readable() && part.end < i64::MAX;
    Ok(Some(survey.parts.iter().filter(is_between).map(|part| part.from..part.to).collect()))
}
