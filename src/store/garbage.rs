//! Removing files that are no longer needed. One that stays behind costs space and nothing else.

use std::io;

use super::catalog::Catalog;
use super::disk::{Disk, if_present};
use super::segment::{self, FileId};
use crate::wire::ids::LogId;

pub enum Garbage {
    /// With its size.
    File(LogId, FileId, u32),
    /// Whatever in the folder the catalog does not name.
    Folder(LogId),
}

pub fn bytes_in<'a>(garbage: impl IntoIterator<Item = &'a Garbage>) -> u64 {
    let size = |garbage: &Garbage| match *garbage {
        Garbage::File(.., bytes) => u64::from(bytes),
        Garbage::Folder(_) => 0,
    };
    garbage.into_iter().map(size).sum()
}

impl Garbage {
    pub fn log(&self) -> LogId {
        let (Self::File(log, ..) | Self::Folder(log)) = *self;
        log
    }

    /// Only to be called when the entry that made it garbage is flushed. `busy` is being written.
    pub fn remove(
        &self,
        disk: &dyn Disk,
        catalog: &Catalog,
        busy: Option<FileId>,
    ) -> io::Result<()> {
        let remove = |path: &str| if_present(disk.remove(path)).map(drop);
        match *self {
            Self::File(log, file, _) => {
                remove(&file.path(log))?;
                remove(&file.index_path(log))
            }
            Self::Folder(log) => {
                let (folder, state) = (segment::folder(log), catalog.logs.get(&log));
                let is_needed_after_a_crash = |file: FileId| {
                    catalog.garbage.iter().chain(&catalog.superseded).any(|old| match *old {
                        Self::File(_, old, _) => old == file,
                        Self::Folder(old) => old == log,
                    })
                };
                let is_unused = |file| {
                    state.is_none_or(|state| !state.layout.uses(file))
                        && !is_needed_after_a_crash(file)
                        && busy != Some(file)
                };
                let names = if_present(disk.list(&folder))?.unwrap_or_default();
                let (unused, kept): (Vec<_>, Vec<_>) =
                    names.iter().partition(|name| FileId::named(name).is_some_and(is_unused));
                unused.iter().try_for_each(|name| remove(&format!("{folder}/{name}")))?;
                if state.is_none() && kept.is_empty() { remove(&folder) } else { Ok(()) }
            }
        }
    }
}
