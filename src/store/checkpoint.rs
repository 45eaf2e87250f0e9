//! The node's checkpoint: the whole catalog, in two files that are overwritten one after the
//! other. Either file is enough, and the journal is kept until both are new.

use std::io;

use serde::{Deserialize, Serialize};

use super::catalog::Catalog;
use super::disk::{Disk, File, Open};
use super::format::{self, Kind, checksum, field};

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

impl Checkpoint<&Catalog> {
    /// Writes the copy `first`, then the other. `first` is left naming the copy that may be bad,
    /// so that the next attempt does not put the only good one at risk.
    pub fn write(&self, disk: &dyn Disk, first: &mut usize) -> io::Result<()> {
        let mut bytes = Kind::Checkpoint.header().to_vec();
        bytes.resize(BODY_START, 0);
        postcard::to_io(self, &mut bytes).map_err(io::Error::other)?;
        let (head, body) = bytes.split_at_mut(BODY_START);
        head[BODY_START - 8..][..4].copy_from_slice(&(body.len() as u32).to_le_bytes());
        head[BODY_START - 4..].copy_from_slice(&checksum(&[body]).to_le_bytes());
        for _ in PATHS {
            let mut file = disk.open(PATHS[*first], Open::Write)?;
            file.write_at(0, &bytes)?;
            file.sync()?;
            // Costs nothing unless the file is new.
            disk.sync_folder("")?;
            *first ^= 1;
        }
        Ok(())
    }
}

impl Checkpoint {
    /// `None` if the copy is torn or damaged.
    pub fn read(file: &mut (dyn File + 'static)) -> io::Result<Option<Self>> {
        let mut head = [0; BODY_START];
        file.read_at(0, &mut head)?;
        let length = u32::from_le_bytes(field(&head, BODY_START - 8));
        if Kind::Checkpoint.version_of(&head).is_none() || u64::from(length) > file.size()? {
            return Ok(None);
        }
        let mut body = vec![0; length as usize];
        file.read_at(BODY_START as u64, &mut body)?;
        let sound = checksum(&[&body]) == u32::from_le_bytes(field(&head, BODY_START - 4));
        Ok(sound.then(|| postcard::from_bytes(&body).ok()).flatten())
    }
}
