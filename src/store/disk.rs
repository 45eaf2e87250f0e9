//! The little that the store needs from a file system. Paths are relative to the data folder.
//!
//! Nothing is durable until it is synced: not a file's bytes, and not its entry in a folder.
//! Syncs carry their caller, so that the simulator can leave each one out and see it missed.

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

/// Of the volume, in bytes.
#[derive(Clone, Copy, Debug)]
pub struct Space {
    pub total: u64,
    pub free: u64,
}

pub trait Disk: Send + Sync {
    fn open(&self, path: &str, mode: Open) -> io::Result<Box<dyn File>>;
    /// Succeeds if the folder is already there.
    fn create_folder(&self, path: &str) -> io::Result<()>;
    /// The names in a folder, in order.
    fn list(&self, folder: &str) -> io::Result<Vec<String>>;
    /// Removes a file or an empty folder.
    fn remove(&self, path: &str) -> io::Result<()>;
    fn rename(&self, from: &str, to: &str) -> io::Result<()>;
    /// Gives a file a second name. Succeeds if that name is already there.
    fn link(&self, from: &str, to: &str) -> io::Result<()>;
    fn space(&self) -> io::Result<Space>;
    #[track_caller]
    fn sync_folder(&self, path: &str) -> io::Result<()>;
    /// Syncs every file and folder with one flush of the device.
    #[track_caller]
    fn sync_everything(&self) -> io::Result<()>;
}

pub trait File: ErrorType<Error = io::Error> + Read + Write + Seek + Send {
    fn size(&mut self) -> io::Result<u64>;
    #[track_caller]
    fn sync(&mut self) -> io::Result<()>;
    /// Takes space for the first `bytes` of the file without writing or lengthening it.
    fn reserve(&mut self, bytes: u64) -> io::Result<()>;
    /// Says that much will be written from `position` on, and not read soon. Those writes may then
    /// wait for `flush`, which must come before any other use of the file.
    fn avoid_cache(&mut self, position: u64);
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

    /// Fills `buffer`, with zeros for what is missing. False if the card refused any page.
    pub fn read_what_is_readable(&mut self, position: u64, buffer: &mut [u8]) -> bool {
        buffer.fill(0);
        if self.read_at(position, buffer).is_ok() {
            return true;
        }
        let (mut done, mut is_whole) = (0, true);
        while done < buffer.len() {
            let at = position + done as u64;
            let end = buffer.len().min(done + PAGE_BYTES - (at % PAGE_BYTES as u64) as usize);
            is_whole &= self.read_at(at, &mut buffer[done..end]).is_ok();
            done = end;
        }
        is_whole
    }
}

/// `None` where the thing asked for does not exist.
pub fn if_present<T>(result: io::Result<T>) -> io::Result<Option<T>> {
    match result {
        Err(error) if error.kind() == io::ErrorKind::NotFound => Ok(None),
        other => other.map(Some),
    }
}

pub fn is_out_of_space(error: &io::Error) -> bool {
    matches!(error.kind(), io::ErrorKind::StorageFull | io::ErrorKind::QuotaExceeded)
}
