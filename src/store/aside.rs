//! Keeping what the store can no longer serve, for a person to look at.
//!
//! `set-aside/` gets records that the cluster has disowned; pipit never removes them. `damaged/`
//! gets the latest few runs of bad bytes.

use std::io;

use bytes::Bytes;

use super::catalog::LogState;
use super::disk::{Disk, Open, if_present};
use super::format::Kind;
use super::journal;
use super::segment::{FileId, LOGS_FOLDER, log_named};
use crate::wire::batch::base_offset_of;
use crate::wire::ids::LogId;

pub const SET_ASIDE: &str = "set-aside";
const DAMAGED: &str = "damaged";
const DAMAGED_FILES_MAX: usize = 16;
const DAMAGED_BYTES_MAX: u32 = 256 << 10;

/// Records that are about to be dropped from a log.
pub struct Aside {
    pub log: LogId,
    folder: String,
    files: Vec<FileId>,
    tail: Vec<Bytes>,
}

impl Aside {
    /// Everything from `offset` on. `number` tells it from earlier ones of the same log.
    pub fn of(log: LogId, state: &LogState, offset: i64, number: u64) -> Self {
        Self {
            log,
            folder: format!("{SET_ASIDE}/{log}.from-{offset}.{number}"),
            files: state.layout.from(offset).iter().map(|segment| segment.file).collect(),
            tail: state.tail.clone(),
        }
    }

    /// Files that have no place in their log.
    pub fn of_files(log: LogId, files: Vec<FileId>, number: u64) -> Self {
        Self { log, folder: format!("{SET_ASIDE}/{log}.strays.{number}"), files, tail: Vec::new() }
    }

    /// Links the files, which takes neither time nor space, and writes the tail as one more.
    /// Syncs nothing.
    pub fn write(&self, disk: &dyn Disk) -> io::Result<()> {
        let folder = &self.folder;
        disk.create_folder(SET_ASIDE)?;
        disk.create_folder(folder)?;
        for file in &self.files {
            if_present(disk.link(&file.path(self.log), &format!("{folder}/{}.log", file.stem())))?;
        }
        if let Some(base) = self.tail.first().and_then(|chunk| base_offset_of(chunk)) {
            let mut bytes = Kind::Segment.header().to_vec();
            self.tail.iter().for_each(|chunk| bytes.extend_from_slice(chunk));
            let path = format!("{folder}/{}.log", FileId { serial: 0, base }.stem());
            disk.open(&path, Open::Write)?.write_at(0, &bytes)?;
        }
        Ok(())
    }

    pub fn report(&self) {
        log::warn!("records that the cluster may not have were set aside in {}", self.folder);
    }
}

/// From the name of a folder of segments: their log, and the offset from which their records count.
pub fn place_of(folder: &str) -> Option<(LogId, i64)> {
    let mut parts = folder.split('.');
    let log = log_named(parts.next()?)?;
    let start = parts.next().and_then(|part| part.strip_prefix("from-")?.parse().ok());
    Some((log, start.unwrap_or(0)))
}

pub fn keep_journal(disk: &dyn Disk, number: u64) -> io::Result<()> {
    disk.create_folder(SET_ASIDE)?;
    disk.rename(journal::PATH, &format!("{SET_ASIDE}/{number:016x}.damaged-journal"))
}

/// Moves a store that has no checkpoint out of the way of a blank one.
pub fn keep_wreck(disk: &dyn Disk, number: u64) -> io::Result<()> {
    let folder = format!("{SET_ASIDE}/store.{number:016x}");
    disk.create_folder(SET_ASIDE)?;
    disk.create_folder(&folder)?;
    for name in [LOGS_FOLDER, journal::PATH] {
        if_present(disk.rename(name, &format!("{folder}/{name}")))?;
    }
    disk.sync_everything()
}

/// Copies the start of a bad stretch of a file. `number` rises from one call to the next.
pub fn keep_bad_bytes(
    disk: &dyn Disk,
    log: LogId,
    file: FileId,
    positions: std::ops::Range<u32>,
    number: u64,
) -> io::Result<()> {
    let Some(mut source) = if_present(disk.open(&file.path(log), Open::Read))? else {
        return Ok(());
    };
    let mut bytes = vec![0; (positions.end - positions.start).min(DAMAGED_BYTES_MAX) as usize];
    source.read_what_is_readable(positions.start.into(), &mut bytes);
    disk.create_folder(DAMAGED)?;
    for old in disk.list(DAMAGED)?.iter().rev().skip(DAMAGED_FILES_MAX - 1) {
        disk.remove(&format!("{DAMAGED}/{old}"))?;
    }
    let path = format!("{DAMAGED}/{number:020}.{log}.{}.at-{}", file.stem(), positions.start);
    disk.open(&path, Open::Write)?.write_at(0, &bytes)
}
