//! The data folder on a real file system.

use std::fs::{self, OpenOptions, TryLockError};
use std::io;
use std::num::NonZeroU64;
use std::ops::Range;
use std::os::unix::fs::{DirBuilderExt, FileExt, OpenOptionsExt};
use std::path::{Path, PathBuf};

use embedded_io::{ErrorType, Read, Seek, SeekFrom, Write};
use rustix::fs::Advice;

use crate::store::{Disk, File, Open};

/// Holds the folder's lock for as long as it lives.
pub struct Folder {
    path: PathBuf,
    handle: fs::File,
    /// Folders that opening this one made, innermost first.
    created: Vec<PathBuf>,
}

struct RealFile {
    file: fs::File,
    /// Kept here, so that a seek costs no system call.
    position: u64,
    written: Option<Range<u64>>,
}

impl Folder {
    /// Makes the folder if need be, and locks it.
    pub fn create(path: &Path) -> Result<Self, String> {
        let created: Vec<PathBuf> = path
            .ancestors()
            .take_while(|at| !at.as_os_str().is_empty() && !at.exists())
            .map(PathBuf::from)
            .collect();
        let make = || {
            fs::DirBuilder::new().recursive(true).mode(0o750).create(path)?;
            created.iter().try_for_each(|folder| fs::File::open(folder.join(".."))?.sync_all())?;
            Ok(rustix::fs::access(path, rustix::fs::Access::WRITE_OK).or_else(|error| {
                if error == rustix::io::Errno::ROFS { Ok(()) } else { Err(error) }
            })?)
        };
        make().map_err(|error: io::Error| format!("cannot use the data folder {}: {error}; set node.data_dir to a folder that this user may write to", path.display()))?;
        let mut folder = Self::open(path)?;
        folder.created = created;
        Ok(folder)
    }

    pub fn open(path: &Path) -> Result<Self, String> {
        let shown = path.display();
        let handle = fs::File::open(path).map_err(|error| {
            format!("cannot open the data folder {shown}: {error}; check the path")
        })?;
        match handle.try_lock() {
            Ok(()) => Ok(Self { path: path.to_owned(), handle, created: Vec::new() }),
            Err(TryLockError::WouldBlock) => Err(format!(
                "the data folder {shown} is in use by another pipit; stop that one, or choose another folder"
            )),
            Err(TryLockError::Error(error)) => Err(format!(
                "cannot lock the data folder {shown}: {error}; choose a folder on a local file system"
            )),
        }
    }

    /// Takes back the folders that `create` made, unless something was stored in them.
    pub fn remove_if_unused(&self) {
        let _ = self.created.iter().try_for_each(fs::remove_dir);
    }
}

impl Disk for Folder {
    fn open(&self, path: &str, mode: Open) -> io::Result<Box<dyn File>> {
        let writes = mode == Open::Write;
        let file = OpenOptions::new()
            .read(true)
            .write(writes)
            .create(writes)
            .mode(0o640)
            .open(self.path.join(path))?;
        Ok(Box::new(RealFile { file, position: 0, written: None }))
    }

    fn create_folder(&self, path: &str) -> io::Result<()> {
        match fs::create_dir(self.path.join(path)) {
            Err(error) if error.kind() == io::ErrorKind::AlreadyExists => Ok(()),
            other => other,
        }
    }

    fn list(&self, folder: &str) -> io::Result<Vec<String>> {
        let names = fs::read_dir(self.path.join(folder))?
            .map(|entry| Ok(entry?.file_name().to_string_lossy().into_owned()));
        let mut names = names.collect::<io::Result<Vec<_>>>()?;
        names.sort();
        Ok(names)
    }

    fn remove(&self, path: &str) -> io::Result<()> {
        let path = self.path.join(path);
        match fs::remove_file(&path) {
            Err(error) if error.kind() == io::ErrorKind::IsADirectory => fs::remove_dir(path),
            other => other,
        }
    }

    fn sync_folder(&self, path: &str) -> io::Result<()> {
        fs::File::open(self.path.join(path))?.sync_all()
    }

    fn sync_everything(&self) -> io::Result<()> {
        Ok(rustix::fs::syncfs(&self.handle)?)
    }
}

impl ErrorType for RealFile {
    type Error = io::Error;
}

impl Read for RealFile {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        self.file.read_at(buffer, self.position).inspect(|&count| self.position += count as u64)
    }
}

impl Write for RealFile {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        self.file.write_all_at(bytes, self.position)?;
        let (start, end) = (self.position, self.position + bytes.len() as u64);
        self.written = Some(
            self.written.take().map_or(start..end, |old| old.start.min(start)..old.end.max(end)),
        );
        self.position = end;
        Ok(bytes.len())
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

impl Seek for RealFile {
    fn seek(&mut self, to: SeekFrom) -> io::Result<u64> {
        let position = match to {
            SeekFrom::Start(position) => Some(position),
            SeekFrom::Current(delta) => self.position.checked_add_signed(delta),
            SeekFrom::End(delta) => self.size()?.checked_add_signed(delta),
        };
        self.position = position.ok_or(io::ErrorKind::InvalidInput)?;
        Ok(self.position)
    }
}

impl File for RealFile {
    fn size(&mut self) -> io::Result<u64> {
        Ok(self.file.metadata()?.len())
    }

    fn sync(&mut self) -> io::Result<()> {
        self.file.sync_data()
    }

    fn start_writing(&mut self) {
        // For dirty pages this advice starts their write-out and leaves them cached.
        if let Some(range) = self.written.take() {
            let _ = rustix::fs::fadvise(
                &self.file,
                range.start,
                NonZeroU64::new(range.end - range.start),
                Advice::DontNeed,
            );
        }
    }

    fn forget_cache(&mut self) {
        let _ = rustix::fs::fadvise(&self.file, 0, None, Advice::DontNeed);
    }
}
