//! Measurements of the machine and the network, for `pipit doctor` and for warnings at the start.

use std::fs;
use std::io;
use std::os::unix::fs::FileExt;
use std::path::Path;
use std::time::{Duration, Instant};

use super::peer_tls::is_wrong_secret;
use crate::wire::secret::LinkKey;

const FLUSHES: usize = 20;
const FLUSH_PATIENCE: Duration = Duration::from_secs(5);

#[derive(Clone, Copy, PartialEq)]
pub enum FileSystem {
    Memory,
    Overlay,
    Fat,
    Other,
}

pub struct Volume {
    pub file_system: FileSystem,
    pub total_bytes: u64,
    pub free_bytes: u64,
}

impl Volume {
    pub fn of(path: &Path) -> io::Result<Self> {
        let volume = rustix::fs::statvfs(path)?;
        // The numbers are those in the kernel's linux/magic.h.
        let file_system = match rustix::fs::statfs(path)?.f_type as u32 {
            0x0102_1994 | 0x8584_58f6 => FileSystem::Memory,
            0x794c_7630 => FileSystem::Overlay,
            0x4d44 | 0x2011_bab0 => FileSystem::Fat,
            _ => FileSystem::Other,
        };
        let bytes = |blocks: u64| blocks * volume.f_frsize;
        Ok(Self {
            file_system,
            total_bytes: bytes(volume.f_blocks),
            free_bytes: bytes(volume.f_bavail),
        })
    }

    /// Why records may not outlast a reboot here, and what to do about it.
    pub fn danger(&self) -> Option<(&'static str, &'static str)> {
        match self.file_system {
            FileSystem::Memory => Some((
                "is in memory (tmpfs), so a reboot loses every record",
                "set node.data_dir to a folder on the card",
            )),
            FileSystem::Overlay => Some((
                "is on an overlay file system, which may forget every record at a reboot",
                "set node.data_dir to a folder on a partition or volume of its own",
            )),
            FileSystem::Fat => Some((
                "is on a FAT file system, which a power cut can damage",
                "set node.data_dir to a folder on ext4",
            )),
            FileSystem::Other => None,
        }
    }
}

/// Rewrites and flushes one page, as the journal does, in a file that has no name. Shortest first.
pub fn time_flushes(folder: &Path) -> io::Result<Vec<Duration>> {
    let path = folder.join(format!(".pipit-doctor-{}", std::process::id()));
    let file = fs::File::create_new(&path)?;
    fs::remove_file(&path)?;
    let flush = |round: usize| {
        let started = Instant::now();
        file.write_all_at(&[round as u8; 4096], 0)?;
        file.sync_data().map(|()| started.elapsed())
    };
    let (mut times, give_up_at) = (Vec::new(), Instant::now() + FLUSH_PATIENCE);
    flush(FLUSHES)?;
    while times.len() < FLUSHES && (times.is_empty() || Instant::now() < give_up_at) {
        times.push(flush(times.len())?);
    }
    times.sort_unstable();
    Ok(times)
}

pub fn is_in_use(folder: &Path) -> bool {
    let locked = fs::File::open(folder).map(|folder| folder.try_lock_shared());
    matches!(locked, Ok(Err(fs::TryLockError::WouldBlock)))
}

pub fn available_memory_bytes() -> Option<u64> {
    let text = fs::read_to_string("/proc/meminfo").ok()?;
    let line = text.lines().find_map(|line| line.strip_prefix("MemAvailable:"))?;
    Some(line.split_whitespace().next()?.parse::<u64>().ok()? << 10)
}

pub fn total_memory_bytes() -> u64 {
    let machine = rustix::system::sysinfo();
    // It is narrower on 32-bit boards.
    (machine.totalram as u64).saturating_mul(machine.mem_unit.into())
}

/// The lowest that this process's control group, or one above it, is held to.
pub fn memory_cap_bytes() -> u64 {
    let groups = fs::read_to_string("/proc/self/cgroup").unwrap_or_default();
    let caps = groups.lines().filter_map(|line| {
        let (controllers, group) = line.split_once(':')?.1.split_once(':')?;
        let file = match controllers {
            "" => "memory.max",
            "memory" => "memory.limit_in_bytes",
            _ => return None,
        };
        let read = |at: &Path| {
            fs::read_to_string(format!("/sys/fs/cgroup/{controllers}{}/{file}", at.display()))
        };
        Path::new(group).ancestors().filter_map(|at| read(at).ok()?.trim().parse().ok()).min()
    });
    caps.min().unwrap_or(u64::MAX)
}

pub enum Reach {
    SameSecret,
    OtherSecret,
    Unreachable(io::Error),
}

/// Goes as far as the TLS handshake with each, at the same time.
pub fn reach_peers(secret: &str, addresses: &[String]) -> Vec<Reach> {
    let key = LinkKey::from_secret(secret);
    let reach = async |address: &String| match super::peers::connect(key, address).await {
        Ok(_) => Reach::SameSecret,
        Err(error) if is_wrong_secret(&error) => Reach::OtherSecret,
        Err(error) => Reach::Unreachable(error),
    };
    let executor = smol::LocalExecutor::new();
    let tasks: Vec<_> = addresses.iter().map(|address| executor.spawn(reach(address))).collect();
    tasks.into_iter().map(|task| smol::block_on(executor.run(task))).collect()
}
