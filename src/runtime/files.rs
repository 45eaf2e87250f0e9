//! The data folder on a real file system.

use std::fs::{self, OpenOptions, TryLockError};
use std::io;
use std::num::NonZeroU64;
use std::ops::Range;
use std::os::unix::fs::{DirBuilderExt, FileExt, MetadataExt, OpenOptionsExt};
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::Instant;

use embedded_io::{ErrorType, Read, Seek, SeekFrom, Write};
use rustix::fs::{Advice, FallocateFlags, OFlags};

use super::direct::{ALIGNMENT, Gathered};
use super::turns::{PIECE_BYTES, SLOW, Turns};
use crate::store::{Disk, File, Open, Pool, Space};

/// Holds the folder's lock for as long as it lives.
pub struct Folder {
    path: PathBuf,
    handle: fs::File,
    /// Folders that opening this one made, innermost first.
    created: Vec<PathBuf>,
    turns: Arc<Turns>,
    pub pool: Pool,
}

struct RealFile {
    file: fs::File,
    /// Kept here, so that a seek costs no system call.
    position: u64,
    written: Option<Range<u64>>,
    turns: Arc<Turns>,
    reads_ahead: bool,
    /// Since it last read from the card itself. What is cached need not wait again.
    has_waited: bool,
    pool: Pool,
    /// For a write around the cache.
    gathered: Option<Gathered>,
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
            fs::DirBuilder::new().recursive(true).mode(0o700).create(path)?;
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
            Ok(()) => Ok(Self {
                path: path.to_owned(),
                handle,
                created: Vec::new(),
                turns: Arc::default(),
                pool: Pool::default(),
            }),
            Err(TryLockError::WouldBlock) => Err(format!(
                "the data folder {shown} is in use by another pipit; stop that one, or choose another folder"
            )),
            Err(TryLockError::Error(error)) => Err(format!(
                "cannot lock the data folder {shown}: {error}; choose a folder on a local file system"
            )),
        }
    }

    /// Whether the folder is on an SD card or an eMMC.
    pub fn is_on_a_card(&self) -> bool {
        self.handle.metadata().is_ok_and(|folder| {
            let (major, minor) = (rustix::fs::major(folder.dev()), rustix::fs::minor(folder.dev()));
            is_card(Path::new(&format!("/sys/dev/block/{major}:{minor}")), 0)
        })
    }

    /// Takes back the folders that `create` made, unless something was stored in them.
    pub fn remove_if_unused(&self) {
        let _ = self.created.iter().try_for_each(fs::remove_dir);
    }
}

/// Looks through encryption and volume managers, which list what they rest on as their slaves.
fn is_card(device: &Path, depth: u8) -> bool {
    let name = fs::read_link(device).ok();
    let name = name.as_deref().and_then(Path::file_name).unwrap_or_default();
    let mut slaves = fs::read_dir(device.join("slaves")).into_iter().flatten().flatten();
    name.as_encoded_bytes().starts_with(b"mmcblk")
        || depth < 4 && slaves.any(|slave| is_card(&slave.path(), depth + 1))
}

impl Disk for Folder {
    fn open(&self, path: &str, mode: Open) -> io::Result<Box<dyn File>> {
        let writes = mode == Open::Write;
        let mut options = OpenOptions::new();
        // The metadata holds credentials, and may hold the key of the peer links.
        options.read(true).write(writes).create(writes).mode(0o600);
        // A read would otherwise write its time to the card. Only a file's owner may spare it that.
        let (path, no_atime) = (self.path.join(path), OFlags::NOATIME.bits() as i32);
        let file = match options.clone().custom_flags(no_atime).open(&path) {
            Err(error) if error.kind() == io::ErrorKind::PermissionDenied => options.open(path),
            other => other,
        }?;
        let turns = self.turns.clone();
        Ok(Box::new(RealFile {
            file,
            position: 0,
            written: None,
            turns,
            reads_ahead: true,
            has_waited: false,
            pool: self.pool.clone(),
            gathered: None,
        }))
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
        names.sort_unstable();
        Ok(names)
    }

    fn remove(&self, path: &str) -> io::Result<()> {
        let path = self.path.join(path);
        match fs::remove_file(&path) {
            Err(error) if error.kind() == io::ErrorKind::IsADirectory => fs::remove_dir(path),
            other => other,
        }
    }

    fn rename(&self, from: &str, to: &str) -> io::Result<()> {
        fs::rename(self.path.join(from), self.path.join(to))
    }

    fn link(&self, from: &str, to: &str) -> io::Result<()> {
        let (from, to) = (self.path.join(from), self.path.join(to));
        match fs::hard_link(&from, &to) {
            Err(error) if error.kind() == io::ErrorKind::AlreadyExists => Ok(()),
            // FAT has no links.
            Err(error) if error.kind() == io::ErrorKind::PermissionDenied => {
                fs::copy(from, to).map(drop)
            }
            other => other,
        }
    }

    fn space(&self) -> io::Result<Space> {
        let volume = rustix::fs::fstatvfs(&self.handle)?;
        if volume.f_blocks == 0 {
            return Err(io::ErrorKind::Unsupported.into());
        }
        Ok(Space {
            total: volume.f_blocks * volume.f_frsize,
            free: volume.f_bavail * volume.f_frsize,
        })
    }

    fn sync_folder(&self, path: &str) -> io::Result<()> {
        fs::File::open(self.path.join(path))?.sync_all()
    }

    fn sync_everything(&self) -> io::Result<()> {
        Ok(self.turns.flush(|| rustix::fs::syncfs(&self.handle))?)
    }
}

impl ErrorType for RealFile {
    type Error = io::Error;
}

impl RealFile {
    fn read_in_turn(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        if std::mem::take(&mut self.reads_ahead) {
            let _ = rustix::fs::fadvise(&self.file, 0, None, Advice::Random);
        }
        self.has_waited = self.has_waited || self.turns.await_flush();
        let (started, piece) = (Instant::now(), buffer.len().min(PIECE_BYTES));
        let result = self.file.read_at(&mut buffer[..piece], self.position);
        self.has_waited &= started.elapsed() < SLOW;
        result
    }
}

impl Read for RealFile {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        let count = match self.turns.are_needed() {
            true => self.read_in_turn(buffer)?,
            false => self.file.read_at(buffer, self.position)?,
        };
        self.position += count as u64;
        Ok(count)
    }
}

impl Write for RealFile {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        if let Some(gathered) = self.gathered.as_mut().filter(|it| it.end() == self.position) {
            gathered.add(&self.file, bytes)?;
            self.position = gathered.end();
            return Ok(bytes.len());
        }
        self.flush()?;
        self.file.write_all_at(bytes, self.position)?;
        let (start, end) = (self.position, self.position + bytes.len() as u64);
        self.written = Some(
            self.written.take().map_or(start..end, |old| old.start.min(start)..old.end.max(end)),
        );
        self.position = end;
        Ok(bytes.len())
    }

    fn flush(&mut self) -> io::Result<()> {
        self.gathered.take().map_or(Ok(()), |mut gathered| gathered.write(&self.file))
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
        self.turns.flush(|| self.file.sync_data())
    }

    fn reserve(&mut self, bytes: u64) -> io::Result<()> {
        Ok(rustix::fs::fallocate(&self.file, FallocateFlags::KEEP_SIZE, 0, bytes)?)
    }

    fn avoid_cache(&mut self, position: u64) {
        if position.is_multiple_of(ALIGNMENT as u64) {
            self.gathered.get_or_insert_with(|| Gathered::new(&self.pool, position));
        }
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

#[cfg(test)]
mod tests {
    use std::os::unix::fs::symlink;

    use super::*;

    #[test]
    fn a_card_is_known_by_its_name_in_sysfs_also_under_a_mapped_device() {
        let root = tempfile::tempdir().unwrap();
        let at = |path: &str| root.path().join(path);
        for folder in ["mmcblk0/mmcblk0p2", "nvme0n1/nvme0n1p2", "dm-0/slaves"] {
            fs::create_dir_all(at(folder)).unwrap();
        }
        symlink("../../mmcblk0/mmcblk0p2", at("dm-0/slaves/mmcblk0p2")).unwrap();
        let links =
            [("179:2", "mmcblk0/mmcblk0p2"), ("259:2", "nvme0n1/nvme0n1p2"), ("254:0", "dm-0")];
        links.iter().for_each(|(number, device)| symlink(device, at(number)).unwrap());
        let found = ["179:2", "259:2", "254:0", "0:21"].map(|number| is_card(&at(number), 0));
        assert_eq!(found, [true, false, true, false]);
    }
}
