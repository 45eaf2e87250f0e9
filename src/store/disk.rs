//! The little that the store needs from a file system. Paths are relative to the data folder.
//!
//! Nothing is durable until it is synced: not a file's bytes, and not its entry in a folder.

use std::io;

use embedded_io::{ErrorType, Read, Seek, SeekFrom, Write};

/// The unit in which a power cut may tear a write.
pub const PAGE_BYTES: usize = 4096;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Open {
    Read,
    /// For reading and writing, created if it is missing.
    Write,
}

pub trait Disk: Send + Sync {
    fn open(&self, path: &str, mode: Open) -> io::Result<Box<dyn File>>;
    /// Succeeds if the folder is already there.
    fn create_folder(&self, path: &str) -> io::Result<()>;
    /// The names in a folder, in order.
    fn list(&self, folder: &str) -> io::Result<Vec<String>>;
    /// Removes a file or an empty folder.
    fn remove(&self, path: &str) -> io::Result<()>;
    fn sync_folder(&self, path: &str) -> io::Result<()>;
    /// Syncs every file and folder with one flush of the device.
    fn sync_everything(&self) -> io::Result<()>;
}

pub trait File: ErrorType<Error = io::Error> + Read + Write + Seek + Send {
    fn size(&mut self) -> io::Result<u64>;
    fn sync(&mut self) -> io::Result<()>;
    /// Starts writing what this handle changed, without waiting and with no promise.
    fn start_writing(&mut self);
    /// Makes later reads show what the card holds, and not what a failed flush left in the cache.
    fn forget_cache(&mut self);
}

impl dyn File {
    pub fn write_at(&mut self, position: u64, bytes: &[u8]) -> io::Result<()> {
        self.seek(SeekFrom::Start(position))?;
        self.write_all(bytes)
    }

    /// Fills `buffer` unless the file ends first, and says how much was read.
    pub fn read_at(&mut self, position: u64, buffer: &mut [u8]) -> io::Result<usize> {
        self.seek(SeekFrom::Start(position))?;
        let mut filled = 0;
        while filled < buffer.len() {
            match self.read(&mut buffer[filled..])? {
                0 => break,
                count => filled += count,
            }
        }
        Ok(filled)
    }
}

/// `None` where the thing asked for does not exist.
pub fn if_present<T>(result: io::Result<T>) -> io::Result<Option<T>> {
    match result {
        Err(error) if error.kind() == io::ErrorKind::NotFound => Ok(None),
        other => other.map(Some),
    }
}
