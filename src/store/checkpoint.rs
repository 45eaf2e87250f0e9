//! The node's checkpoint: the whole catalog, in two files that are overwritten one after the
//! other. Either file is enough, and the journal is kept until both are new.

use std::io;

use serde::{Deserialize, Serialize};

use super::catalog::Catalog;
use super::disk::{Disk, File, Open};
use super::format::{self, Kind, checksum, field};
use super::journal::Journal;
use crate::wire::peer::encode_into;

pub const PATHS: [&str; 2] = ["checkpoint.a", "checkpoint.b"];
/// The file header, then the body's length and checksum.
const BODY_START: usize = format::HEADER_BYTES + 8;

#[derive(Serialize, Deserialize)]
pub struct Checkpoint<C = Catalog> {
    pub journal_salt: u64,
    /// The first journal frame that this checkpoint does not cover.
    pub journal_sequence: u64,
    pub catalog: C,
}

/// Writes the copy `first`, then the other. `first` is left naming the copy that may be bad, so
/// that the next attempt does not put the only good one at risk.
pub fn write(disk: &dyn Disk, bytes: &[u8], first: &mut usize) -> io::Result<()> {
    for _ in PATHS {
        let mut file = disk.open(PATHS[*first], Open::Write)?;
        file.write_at(0, bytes)?;
        file.sync()?;
        // Costs nothing unless the file is new.
        disk.sync_folder("")?;
        *first ^= 1;
    }
    Ok(())
}

/// The body of a copy, unless it is torn or damaged.
pub fn read_body(file: &mut (dyn File + 'static)) -> io::Result<Option<Vec<u8>>> {
    let mut head = [0; BODY_START];
    file.read_at(0, &mut head)?;
    let length = u32::from_le_bytes(field(&head, BODY_START - 8));
    if Kind::Checkpoint.version_of(&head).is_none() || u64::from(length) > file.size()? {
        return Ok(None);
    }
    let mut body = vec![0; length as usize];
    file.read_at(BODY_START as u64, &mut body)?;
    let is_sound = checksum(&[&body]) == u32::from_le_bytes(field(&head, BODY_START - 4));
    Ok(is_sound.then_some(body))
}

impl Checkpoint {
    /// A file that covers every frame that `journal` has written.
    pub fn encode(journal: &Journal, catalog: &Catalog) -> Vec<u8> {
        let (journal_salt, journal_sequence) = (journal.salt(), journal.next_sequence());
        let mut bytes = Kind::Checkpoint.header().to_vec();
        bytes.resize(BODY_START, 0);
        encode_into(&Checkpoint { journal_salt, journal_sequence, catalog }, &mut bytes);
        let (head, body) = bytes.split_at_mut(BODY_START);
        head[BODY_START - 8..][..4].copy_from_slice(&(body.len() as u32).to_le_bytes());
        head[BODY_START - 4..].copy_from_slice(&checksum(&[body]).to_le_bytes());
        bytes
    }

    /// `None` if the copy is torn or damaged.
    pub fn read(file: &mut (dyn File + 'static)) -> io::Result<Option<Self>> {
        let copy = read_body(file)?.and_then(|body| postcard::from_bytes::<Self>(&body).ok());
        Ok(copy.filter(Self::is_within_bounds).map(|mut copy| {
            copy.catalog.count_tails();
            copy
        }))
    }
}
