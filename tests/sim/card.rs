//! A simulated card under a file system.
//!
//! The fault model. At a power cut each page written since its file was last synced is found old,
//! new, zeroed, garbled or half written, whatever happened to the others; the file's length is old,
//! new or rounded up; each folder entry made or removed since its folder was synced is kept or
//! undone. A failed sync forgets which pages were unwritten, as Linux does. Writes can fail for
//! want of space, and anything can fail with EIO.

use std::collections::{BTreeMap, BTreeSet};
use std::io::{self, ErrorKind};
use std::panic::Location;
use std::sync::{Arc, Mutex, MutexGuard};

use embedded_io::{ErrorType, Read, Seek, SeekFrom, Write};
use pipit::store::{Disk, File, Open, Space};

const PAGE: usize = 4096;

#[derive(Clone)]
pub struct Card(Arc<Mutex<State>>);

#[derive(Clone)]
pub struct State {
    rng: fastrand::Rng,
    /// Paths to inodes. A folder has none.
    entries: BTreeMap<String, Option<usize>>,
    durable_entries: BTreeMap<String, Option<usize>>,
    inodes: BTreeMap<usize, Inode>,
    next_inode: usize,
    /// Power fails at this many changes from now. Until `cut_power`, everything then fails.
    pub steps_left: Option<u32>,
    pub steps: u32,
    pub flushes: u32,
    /// One change in this many fails with EIO.
    pub fails_one_in: Option<u32>,
    pub is_read_only: bool,
    pub capacity: u64,
    /// Taken by other programs.
    pub foreign_bytes: u64,
    /// The places in the code that have synced, and one whose syncs do nothing.
    pub sync_sites: BTreeSet<&'static Location<'static>>,
    pub ignored_sync: Option<&'static Location<'static>>,
    /// Not yet durable. Each is kept or undone as a whole.
    renames: Vec<(String, String)>,
}

#[derive(Clone, Default)]
struct Inode {
    cached: Vec<u8>,
    durable: Vec<u8>,
    dirty: BTreeSet<usize>,
    reserved: usize,
    /// Pages that the card will not give.
    unreadable: BTreeSet<usize>,
    is_unwritable: bool,
}

struct Handle {
    card: Card,
    inode: usize,
    position: usize,
}

fn parent(path: &str) -> &str {
    path.rsplit_once('/').map_or("", |(parent, _)| parent)
}

fn rename(entries: &mut BTreeMap<String, Option<usize>>, from: &str, to: &str) {
    let is_moved = |path: &String, _: &mut _| path == from || path.starts_with(&format!("{from}/"));
    let moved: Vec<_> = entries.extract_if(.., is_moved).collect();
    entries.extend(moved.into_iter().map(|(path, inode)| (path.replacen(from, to, 1), inode)));
}

fn page(index: usize, length: usize) -> std::ops::Range<usize> {
    (index * PAGE).min(length)..((index + 1) * PAGE).min(length)
}

impl Inode {
    fn allocated(&self) -> usize {
        self.cached.len().max(self.reserved).next_multiple_of(PAGE)
    }

    fn flush(&mut self) {
        self.durable.resize(self.cached.len(), 0);
        for index in std::mem::take(&mut self.dirty) {
            let range = page(index, self.cached.len());
            self.durable[range.clone()].copy_from_slice(&self.cached[range]);
        }
    }

    fn lose_power(&mut self, rng: &mut fastrand::Rng) {
        if !self.dirty.is_empty() {
            let lengths =
                [self.durable.len(), self.cached.len(), self.cached.len().next_multiple_of(PAGE)];
            let length = lengths[rng.usize(..3)];
            self.durable.resize(length, 0);
            self.cached.resize(length, 0);
            let all_written = rng.u8(..4) == 0;
            for index in std::mem::take(&mut self.dirty) {
                let range = page(index, length);
                let (old, new) = (&mut self.durable[range.clone()], &self.cached[range]);
                match if all_written { 0 } else { rng.u8(..7) } {
                    0 | 1 => old.copy_from_slice(new),
                    2 => old.fill(0),
                    3 => rng.fill(old),
                    4 => {
                        let torn_at = rng.usize(..=new.len());
                        old[..torn_at].copy_from_slice(&new[..torn_at]);
                    }
                    _ => {}
                }
            }
        }
        self.cached = self.durable.clone();
    }
}

impl State {
    pub fn is_dead(&self) -> bool {
        self.steps_left == Some(0)
    }

    fn change(&mut self) -> io::Result<()> {
        self.steps += 1;
        self.steps_left = self.steps_left.map(|left| left.saturating_sub(1));
        if self.is_read_only {
            return Err(ErrorKind::ReadOnlyFilesystem.into());
        }
        if self.is_dead() || self.fails_one_in.is_some_and(|odds| self.rng.u32(..odds) == 0) {
            return Err(io::Error::other("input/output error"));
        }
        Ok(())
    }

    #[track_caller]
    fn obeys_sync(&mut self) -> bool {
        self.sync_sites.insert(Location::caller());
        self.ignored_sync != Some(Location::caller())
    }

    fn add_entry(&mut self, path: &str, inode: Option<usize>) -> io::Result<()> {
        if !parent(path).is_empty() && !self.entries.contains_key(parent(path)) {
            return Err(ErrorKind::NotFound.into());
        }
        self.change()?;
        self.entries.insert(path.to_owned(), inode);
        Ok(())
    }

    pub fn used_bytes(&self) -> u64 {
        self.entries.values().flatten().map(|inode| self.inodes[inode].allocated() as u64).sum()
    }

    pub fn free_bytes(&self) -> u64 {
        self.capacity.saturating_sub(self.used_bytes() + self.foreign_bytes)
    }

    pub fn files(&self) -> Vec<String> {
        self.entries
            .iter()
            .filter(|(_, inode)| inode.is_some())
            .map(|(path, _)| path.clone())
            .collect()
    }

    /// Changes a file behind the store's back, as a rotting card does.
    pub fn rot(&mut self, path: &str, edit: impl FnOnce(&mut Vec<u8>)) {
        let inode = self.inodes.get_mut(&self.entries[path].unwrap()).unwrap();
        edit(&mut inode.cached);
        inode.durable = inode.cached.clone();
    }

    pub fn make_unreadable(&mut self, path: &str, position: usize) {
        self.inodes
            .get_mut(&self.entries[path].unwrap())
            .unwrap()
            .unreadable
            .insert(position / PAGE);
    }

    pub fn make_unwritable(&mut self, path: &str) {
        self.inodes.get_mut(&self.entries[path].unwrap()).unwrap().is_unwritable = true;
    }

    pub fn lose_file(&mut self, path: &str) {
        self.entries.remove(path);
        self.durable_entries.remove(path);
    }

    pub fn cut_power(&mut self) {
        for (from, to) in std::mem::take(&mut self.renames) {
            if self.rng.bool() {
                rename(&mut self.entries, &to, &from);
            } else {
                rename(&mut self.durable_entries, &from, &to);
                let folders = [parent(&to), parent(parent(&to))];
                self.durable_entries.extend(folders.map(|folder| (folder.to_owned(), None)));
            }
        }
        let paths: BTreeSet<String> =
            self.entries.keys().chain(self.durable_entries.keys()).cloned().collect();
        let mut survivors = BTreeMap::new();
        for path in paths {
            let version = if self.rng.bool() { &self.entries } else { &self.durable_entries };
            let has_parent = parent(&path).is_empty() || survivors.contains_key(parent(&path));
            if let Some(&inode) = version.get(&path).filter(|_| has_parent) {
                survivors.insert(path, inode);
            }
        }
        self.inodes.retain(|&inode, _| survivors.values().any(|&kept| kept == Some(inode)));
        self.inodes.values_mut().for_each(|inode| inode.lose_power(&mut self.rng));
        self.durable_entries = survivors.clone();
        self.entries = survivors;
        self.steps_left = None;
    }
}

impl Card {
    pub fn new(seed: u64) -> Self {
        Self(Arc::new(Mutex::new(State {
            rng: fastrand::Rng::with_seed(seed),
            entries: BTreeMap::new(),
            durable_entries: BTreeMap::new(),
            inodes: BTreeMap::new(),
            next_inode: 0,
            steps_left: None,
            steps: 0,
            flushes: 0,
            fails_one_in: None,
            is_read_only: false,
            capacity: 16 << 30,
            foreign_bytes: 0,
            sync_sites: BTreeSet::new(),
            ignored_sync: None,
            renames: Vec::new(),
        })))
    }

    pub fn state(&self) -> MutexGuard<'_, State> {
        self.0.lock().unwrap_or_else(std::sync::PoisonError::into_inner)
    }

    /// Another card with the same bytes.
    pub fn image(&self) -> Self {
        Self(Arc::new(Mutex::new(self.state().clone())))
    }
}

impl Disk for Card {
    fn open(&self, path: &str, mode: Open) -> io::Result<Box<dyn File>> {
        let mut state = self.state();
        if mode == Open::Write && !state.entries.contains_key(path) {
            state.next_inode += 1;
            let inode = state.next_inode;
            state.add_entry(path, Some(inode))?;
            state.inodes.insert(inode, Inode::default());
        }
        let inode = state.entries.get(path).copied().flatten().ok_or(ErrorKind::NotFound)?;
        Ok(Box::new(Handle { card: self.clone(), inode, position: 0 }))
    }

    fn create_folder(&self, path: &str) -> io::Result<()> {
        let mut state = self.state();
        if state.entries.contains_key(path) { Ok(()) } else { state.add_entry(path, None) }
    }

    fn list(&self, folder: &str) -> io::Result<Vec<String>> {
        let state = self.state();
        if !folder.is_empty() && !state.entries.contains_key(folder) {
            return Err(ErrorKind::NotFound.into());
        }
        let inside = state.entries.keys().filter(|path| parent(path) == folder);
        Ok(inside.map(|path| path.rsplit('/').next().unwrap().to_owned()).collect())
    }

    fn remove(&self, path: &str) -> io::Result<()> {
        let mut state = self.state();
        if state.entries.keys().any(|other| parent(other) == path) {
            return Err(ErrorKind::DirectoryNotEmpty.into());
        }
        state.entries.get(path).ok_or(ErrorKind::NotFound)?;
        state.change()?;
        state.entries.remove(path);
        Ok(())
    }

    fn rename(&self, from: &str, to: &str) -> io::Result<()> {
        let mut state = self.state();
        state.entries.get(from).ok_or(ErrorKind::NotFound)?;
        state.change()?;
        rename(&mut state.entries, from, to);
        state.renames.push((from.to_owned(), to.to_owned()));
        Ok(())
    }

    fn link(&self, from: &str, to: &str) -> io::Result<()> {
        let mut state = self.state();
        let inode = *state.entries.get(from).ok_or(ErrorKind::NotFound)?;
        state.add_entry(to, inode)
    }

    fn space(&self) -> io::Result<Space> {
        let state = self.state();
        Ok(Space { total: state.capacity, free: state.free_bytes() })
    }

    fn sync_folder(&self, folder: &str) -> io::Result<()> {
        let state = &mut *self.state();
        state.change()?;
        if state.obeys_sync() {
            state.renames.retain(|(from, _)| parent(from) != folder);
            state.durable_entries.retain(|path, _| parent(path) != folder);
            let inside = state.entries.iter().filter(|(path, _)| parent(path) == folder);
            state.durable_entries.extend(inside.map(|(path, &inode)| (path.clone(), inode)));
        }
        Ok(())
    }

    fn sync_everything(&self) -> io::Result<()> {
        let state = &mut *self.state();
        state.change()?;
        state.flushes += 1;
        if state.obeys_sync() {
            state.renames.clear();
            state.durable_entries = state.entries.clone();
            state.inodes.values_mut().for_each(Inode::flush);
        }
        Ok(())
    }
}

impl ErrorType for Handle {
    type Error = io::Error;
}

impl Read for Handle {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        let state = self.card.state();
        let inode = &state.inodes[&self.inode];
        let rest = inode.cached.get(self.position..).unwrap_or_default();
        let count = rest.len().min(buffer.len());
        if inode
            .unreadable
            .range(self.position / PAGE..(self.position + count).div_ceil(PAGE))
            .next()
            .is_some()
        {
            return Err(io::Error::other("input/output error"));
        }
        buffer[..count].copy_from_slice(&rest[..count]);
        self.position += count;
        Ok(count)
    }
}

impl Write for Handle {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        let mut state = self.card.state();
        state.change()?;
        if state.inodes[&self.inode].is_unwritable {
            return Err(io::Error::other("input/output error"));
        }
        let end = self.position + bytes.len();
        let allocated = state.inodes[&self.inode].allocated();
        if end > allocated && (end - allocated) as u64 > state.free_bytes() {
            return Err(ErrorKind::StorageFull.into());
        }
        let inode = state.inodes.get_mut(&self.inode).unwrap();
        inode.cached.resize(inode.cached.len().max(end), 0);
        inode.cached[self.position..end].copy_from_slice(bytes);
        inode.dirty.extend(self.position / PAGE..end.div_ceil(PAGE));
        self.position = end;
        Ok(bytes.len())
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

impl Seek for Handle {
    fn seek(&mut self, to: SeekFrom) -> io::Result<u64> {
        let SeekFrom::Start(position) = to else {
            unimplemented!("the store seeks only from the start")
        };
        self.position = position as usize;
        Ok(position)
    }
}

impl File for Handle {
    fn size(&mut self) -> io::Result<u64> {
        Ok(self.card.state().inodes[&self.inode].cached.len() as u64)
    }

    fn sync(&mut self) -> io::Result<()> {
        let state = &mut *self.card.state();
        let result = state.change();
        let (is_dead, is_ignored) = (state.is_dead(), !state.obeys_sync());
        let inode = state.inodes.get_mut(&self.inode).unwrap();
        match result {
            Ok(()) if !is_ignored => inode.flush(),
            Err(_) if !is_dead => inode.dirty.clear(),
            _ => {}
        }
        state.flushes += 1;
        result
    }

    fn reserve(&mut self, bytes: u64) -> io::Result<()> {
        let mut state = self.card.state();
        state.change()?;
        if bytes > state.inodes[&self.inode].allocated() as u64 + state.free_bytes() {
            return Err(ErrorKind::StorageFull.into());
        }
        state.inodes.get_mut(&self.inode).unwrap().reserved = bytes as usize;
        Ok(())
    }

    fn avoid_cache(&mut self, _: u64) {}

    fn start_writing(&mut self) {}

    fn forget_cache(&mut self) {
        let mut state = self.card.state();
        let Inode { cached, durable, dirty, .. } = state.inodes.get_mut(&self.inode).unwrap();
        for index in (0..cached.len().div_ceil(PAGE)).filter(|index| !dirty.contains(index)) {
            let (range, stored) =
                (page(index, cached.len()), page(index, durable.len().min(cached.len())));
            cached[range].fill(0);
            cached[stored.clone()].copy_from_slice(&durable[stored]);
        }
    }
}
