//! Opening a data folder: the newer checkpoint, then the journal. No segment is read, so a start
//! takes as long with ten gigabytes as with one. No byte is written, so a refusal changes nothing.
//!
//! | Checkpoints | Journal | Outcome |
//! |---|---|---|
//! | one or both good | whole | the newer one, and the journal after it |
//! | one or both good | frames lost | the same, and what the segments show; see `rebuild` |
//! | none good | no frame was ever written | a blank store |
//! | none good | | a blank store, with the old files set aside |
//!
//! A file in a newer format is refused.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::{fmt, io};

use bytes::Bytes;

use super::catalog::{Catalog, LogState, Vitals};
use super::checkpoint::{self, Checkpoint};
use super::commit::{Foundation, Origin};
use super::disk::{Disk, File, Open, PAGE_BYTES, if_present};
use super::format::{self, Kind};
use super::journal::{self, Ending, Journal};
use super::meter::Wear;
use super::rebuild::{LEAP, rebuild};
use super::segment::LOGS_FOLDER;
use super::writer::{QUIET, Store, StoreSettings};
use crate::wire::ids::LogId;

/// What a data folder holds, for the core to start from.
#[derive(Default)]
pub struct Recovered {
    pub notes: BTreeMap<u64, Bytes>,
    /// The damage that opening came across.
    pub problems: Vec<String>,
    /// The card refused part of the journal. Opening again later may find more.
    pub had_read_errors: bool,
    pub(super) logs: BTreeMap<LogId, LogState>,
    pub(super) commits: u64,
    pub(super) vitals: Vitals,
    pub(super) headroom: i64,
}

#[derive(Debug)]
pub enum OpenError {
    Newer { file: &'static str, version: u32 },
    Failed(io::Error),
}

impl Recovered {
    pub fn wear(&self) -> Wear {
        self.vitals.wear
    }
}

impl Store {
    /// `salt` is a random number, used if the folder needs a new journal.
    pub fn open(
        disk: Arc<dyn Disk>,
        settings: StoreSettings,
        salt: u64,
    ) -> Result<(Self, Recovered), OpenError> {
        let mut journal_file = open(&*disk, journal::PATH, Kind::Journal)?;
        let mut copies = read_checkpoints(&*disk)?;
        let sequences =
            copies.each_ref().map(|copy| copy.as_ref().map(|copy| copy.journal_sequence));
        let newer = usize::from(sequences[1] > sequences[0]);
        let Some(Checkpoint { journal_salt, journal_sequence, mut catalog }) = copies[newer].take()
        else {
            let journal_bytes = journal_file.map_or(Ok(0), |mut file| file.size())?;
            let was_used =
                journal_bytes > PAGE_BYTES as u64 || if_present(disk.list(LOGS_FOLDER))?.is_some();
            let mut store = Self::new(disk, settings, Catalog::default(), Journal::new(salt, 0));
            store.plan_foundation(if was_used { Origin::Wreck } else { Origin::Blank });
            let problem = "both copies of the checkpoint are unreadable; a broker on this folder starts blank, and moves the old files to set-aside/";
            return Ok(store.opened(was_used.then(|| problem.to_owned())));
        };
        drop(copies);
        let mut journal = Journal::new(journal_salt, journal_sequence);
        let ending = match &mut journal_file {
            Some(file) => journal.replay(&mut **file, |entry| catalog.apply(entry))?,
            None => Ending::Gap { later: Vec::new(), is_readable: true },
        };
        let (later, is_readable) = match ending {
            Ending::Clean if journal.size() >= catalog.vitals.journal_bytes => {
                let is_behind = sequences[0] != sequences[1];
                if is_behind {
                    journal.keep_older_frames();
                }
                let mut store = Self::new(disk, settings, catalog, journal);
                (store.stale_copy, store.checkpoint_at) = (newer ^ 1, is_behind.then_some(QUIET));
                let other = checkpoint::PATHS[newer ^ 1];
                let problem = format!("{other} is unreadable; the other copy is enough");
                return Ok(store.opened(sequences[newer ^ 1].is_none().then_some(problem)));
            }
            Ending::Clean => (Vec::new(), true),
            Ending::Gap { later, is_readable } => (later, is_readable),
        };
        let asides = rebuild(&*disk, &mut catalog, later)?;
        let journal = Journal::new(salt, journal.next_sequence() + LEAP);
        let mut store = Self::new(disk, settings, catalog, journal);
        (store.stale_copy, store.asides) = (newer ^ 1, asides);
        store.plan_foundation(Origin::Rebuilt);
        let problem = "the journal is damaged, and the latest writes to this node are missing";
        let (store, recovered) = store.opened(Some(problem.to_owned()));
        Ok((store, Recovered { had_read_errors: !is_readable, ..recovered }))
    }

    fn plan_foundation(&mut self, origin: Origin) {
        let checkpoint = Checkpoint::encode(&self.journal, &self.catalog);
        self.foundation = Some(Foundation { checkpoint, origin });
    }

    fn opened(self, problem: Option<String>) -> (Self, Recovered) {
        let recovered = Recovered {
            notes: self.catalog.notes.clone(),
            problems: problem.into_iter().collect(),
            had_read_errors: false,
            logs: self.catalog.logs.clone(),
            commits: self.journal.next_sequence(),
            vitals: Vitals { age: self.first_age, ..self.catalog.vitals },
            headroom: self.budget.headroom(),
        };
        (self, recovered)
    }
}

/// A copy that the card will not give counts as damaged only if the other one is good.
fn read_checkpoints(disk: &dyn Disk) -> Result<[Option<Checkpoint>; 2], OpenError> {
    let read = |path| match open(disk, path, Kind::Checkpoint)? {
        Some(mut file) => Ok(Checkpoint::read(&mut *file)?),
        None => Ok(None),
    };
    match checkpoint::PATHS.map(read) {
        [Ok(Some(good)), Err(OpenError::Failed(_))] => Ok([Some(good), None]),
        [Err(OpenError::Failed(_)), Ok(Some(good))] => Ok([None, Some(good)]),
        [first, second] => Ok([first?, second?]),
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
    file.read_what_is_readable(0, &mut header);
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
            Self::Failed(error) => {
                write!(f, "{error}; check the folder's permissions and the card")
            }
        }
    }
}
