//! Counting what is written to the card, and keeping flushes to their allowance.

use std::io;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::time::Duration;

use embedded_io::{ErrorType, Read, Seek, SeekFrom, Write};
use serde::{Deserialize, Serialize};

use super::disk::{Disk, File, Open, Space};

/// A quiet node may spend this much of its allowance at once.
const BURST: Duration = Duration::from_secs(10);

/// What a store has asked of its card since it was made. The file system's own writes come on top.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Wear {
    pub written_bytes: u64,
    pub flushes: u64,
}

/// A disk, or one of its files, that counts.
pub struct Metered<T> {
    inner: T,
    wear: Arc<Mutex<Wear>>,
}

pub type MeteredDisk = Metered<Arc<dyn Disk>>;

impl<T> Metered<T> {
    pub fn new(inner: T, wear: Wear) -> Self {
        Self { inner, wear: Arc::new(Mutex::new(wear)) }
    }

    pub fn wear(&self) -> MutexGuard<'_, Wear> {
        self.wear.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

impl Disk for MeteredDisk {
    fn open(&self, path: &str, mode: Open) -> io::Result<Box<dyn File>> {
        Ok(Box::new(Metered { inner: self.inner.open(path, mode)?, wear: self.wear.clone() }))
    }

    fn create_folder(&self, path: &str) -> io::Result<()> {
        self.inner.create_folder(path)
    }

    fn list(&self, folder: &str) -> io::Result<Vec<String>> {
        self.inner.list(folder)
    }

    fn remove(&self, path: &str) -> io::Result<()> {
        self.inner.remove(path)
    }

    fn rename(&self, from: &str, to: &str) -> io::Result<()> {
        self.inner.rename(from, to)
    }

    fn link(&self, from: &str, to: &str) -> io::Result<()> {
        self.inner.link(from, to)
    }

    fn space(&self) -> io::Result<Space> {
        self.inner.space()
    }

    fn sync_folder(&self, path: &str) -> io::Result<()> {
        self.wear().flushes += 1;
        self.inner.sync_folder(path)
    }

    fn sync_everything(&self) -> io::Result<()> {
        self.wear().flushes += 1;
        self.inner.sync_everything()
    }
}

type MeteredFile = Metered<Box<dyn File>>;

impl ErrorType for MeteredFile {
    type Error = io::Error;
}

impl Read for MeteredFile {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        self.inner.read(buffer)
    }
}

impl Write for MeteredFile {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        self.inner.write(bytes).inspect(|&count| self.wear().written_bytes += count as u64)
    }

    fn flush(&mut self) -> io::Result<()> {
        self.inner.flush()
    }
}

impl Seek for MeteredFile {
    fn seek(&mut self, to: SeekFrom) -> io::Result<u64> {
        self.inner.seek(to)
    }
}

impl File for MeteredFile {
    fn size(&mut self) -> io::Result<u64> {
        self.inner.size()
    }

    fn sync(&mut self) -> io::Result<()> {
        self.wear().flushes += 1;
        self.inner.sync()
    }

    fn reserve(&mut self, bytes: u64) -> io::Result<()> {
        self.inner.reserve(bytes)
    }

    fn avoid_cache(&mut self, position: u64) {
        self.inner.avoid_cache(position);
    }

    fn start_writing(&mut self) {
        self.inner.start_writing();
    }

    fn forget_cache(&mut self) {
        self.inner.forget_cache();
    }
}

pub struct Allowance {
    period: Duration,
    counted: u64,
    /// When the flushes so far will have been earned.
    paid_at: Duration,
}

impl Allowance {
    pub fn new(per_second: Option<u32>, wear: Wear) -> Self {
        let period = per_second.map_or(Duration::ZERO, |rate| Duration::from_secs(1) / rate.max(1));
        Self { period, counted: wear.flushes, paid_at: Duration::ZERO }
    }

    /// When the next small commit may be made. Large ones do not wait, so the debt that they can
    /// leave to the small is capped.
    pub fn next_at(&mut self, now: Duration, wear: Wear) -> Duration {
        let spent = (wear.flushes - std::mem::replace(&mut self.counted, wear.flushes)).min(64);
        let owed = self.paid_at.max(now) + self.period * spent as u32;
        self.paid_at = owed.min(now + BURST + 4 * self.period);
        self.paid_at.saturating_sub(BURST)
    }
}
