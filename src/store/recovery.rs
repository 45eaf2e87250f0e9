//! Opening a data folder: the newer checkpoint, then the journal. No segment is read and no byte
//! is written, so a start takes as long with ten gigabytes as with one, and a refusal changes
//! nothing.
//!
//! | Checkpoints | Journal or logs | Outcome |
//! |---|---|---|
//! | one or both good | journal whole | the newer one, and the journal after it |
//! | none good | no frame was ever written | a blank store |
//! | any | a file in a newer format | refused |
//! | otherwise | | refused as damaged, with every file left as it is |

use std::collections::BTreeMap;
use std::sync::Arc;
use std::{fmt, io};

use bytes::Bytes;

use super::catalog::{Catalog, LogState};
use super::checkpoint::{self, Checkpoint};
use super::disk::{Disk, File, Open, PAGE_BYTES, if_present};
use super::format::{self, Kind};
use super::journal::{self, Ending, Journal};
use super::segment::LOGS_FOLDER;
use super::writer::{Store, StoreSettings};
use crate::wire::ids::LogId;

/// What a data folder holds, for the core to start from.
#[derive(Default)]
pub struct Recovered {
    pub notes: BTreeMap<u64, Bytes>,
    pub(super) logs: BTreeMap<LogId, LogState>,
    pub(super) commits: u64,
}

#[derive(Debug)]
pub enum OpenError {
    Newer { file: &'static str, version: u32 },
    Damaged(&'static str),
    Failed(io::Error),
}

impl Store {
    /// `salt` is a random number, used if the folder is blank.
    pub fn open(
        disk: Arc<dyn Disk>,
        settings: StoreSettings,
        salt: u64,
    ) -> Result<(Self, Recovered), OpenError> {
        let mut journal_file = open(&*disk, journal::PATH, Kind::Journal)?;
        let mut copies = [None, None];
        for (copy, path) in copies.iter_mut().zip(checkpoint::PATHS) {
            if let Some(mut file) = open(&*disk, path, Kind::Checkpoint)? {
                *copy = Checkpoint::read(&mut *file)?;
            }
        }
        let sequences =
            copies.each_ref().map(|copy| copy.as_ref().map(|copy| copy.journal_sequence));
        let newer = usize::from(sequences[1] > sequences[0]);
        let Some(Checkpoint { journal_salt, journal_sequence, mut catalog }) = copies[newer].take()
        else {
            let journal_bytes = journal_file.map_or(Ok(0), |mut file| file.size())?;
            if journal_bytes > PAGE_BYTES as u64 || if_present(disk.list(LOGS_FOLDER))?.is_some() {
                return Err(OpenError::Damaged("both copies of the checkpoint are unreadable"));
            }
            let store = Self::new(disk, settings, Catalog::default(), Journal::new(salt, 0), None);
            return Ok((store, Recovered::default()));
        };
        drop(copies);
        let file = journal_file.as_mut().ok_or(OpenError::Damaged("the journal is missing"))?;
        let mut journal = Journal::new(journal_salt, journal_sequence);
        if journal.replay(&mut **file, |entry| catalog.apply(entry))? == Ending::Gap {
            return Err(OpenError::Damaged("a frame in the middle of the journal is unreadable"));
        }
        if sequences[0] != sequences[1] {
            journal.keep_older_frames();
        }
        let recovered = Recovered {
            notes: catalog.notes.clone(),
            logs: catalog.logs.clone(),
            commits: journal.next_sequence(),
        };
        Ok((Self::new(disk, settings, catalog, journal, Some(newer ^ 1)), recovered))
    }
}

/// Opens a file so that reading it shows only what would survive a power cut: the last run may
/// have been killed between a write and its flush.
fn open(
    disk: &dyn Disk,
    path: &'static str,
    kind: Kind,
) -> Result<Option<Box<dyn File>>, OpenError> {
    let Some(mut file) = if_present(disk.open(path, Open::Read))? else { return Ok(None) };
    // If this fails, the pages are dropped below and count as never written.
    let _ = file.sync().and_then(|()| disk.sync_folder(""));
    file.forget_cache();
    let mut header = [0; format::HEADER_BYTES];
    file.read_at(0, &mut header)?;
    match kind.version_of(&header) {
        Some(version) if version > format::VERSION => Err(OpenError::Newer { file: path, version }),
        _ => Ok(Some(file)),
    }
}

impl From<io::Error> for OpenError {
    fn from(error: io::Error) -> Self {
        Self::Failed(error)
    }
}

impl fmt::Display for OpenError {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Newer { file, version } => write!(
                f,
                "a newer pipit wrote it ({file} has format {version}, and this build reads up to {}); upgrade pipit, or choose another folder",
                format::VERSION
            ),
            Self::Damaged(what) => {
                write!(f, "{what}; move the folder aside and start with a blank one")
            }
            Self::Failed(error) => {
                write!(f, "{error}; check the folder's permissions and the card")
            }
        }
    }
}
