//! This node's copy of the metadata: the image, and the recent Raft entries that led to it.
//!
//! Raft reads it from memory. Every change also goes to the store as a note, in the same queue as
//! records, so a partition's data is never durable before the metadata that explains it.

use std::collections::VecDeque;

use raft::eraftpb::{ConfState, Entry, HardState};
use raft::{GetEntriesContext, RaftState, StorageError};

use super::image::{Change, Image, Touched};
use super::notes::{self, Notes, Vote};
use super::raft_wire;
use crate::store::{Logs, Ticket};
use crate::wire::peer::{RaftEntry, Snapshot, encode};

/// Entries are folded into a snapshot past either bound. They are held in memory and written with
/// every checkpoint, and a node that misses them simply gets the image.
const ENTRIES_MAX: usize = 128;
const ENTRY_BYTES_MAX: usize = 256 << 10;

pub struct MetadataLog {
    pub image: Image,
    pub applied: u64,
    pub vote: Vote,
    /// The index and term of the stored snapshot. The entries follow it.
    base: (u64, u64),
    entries: VecDeque<RaftEntry>,
}

pub fn membership(image: &Image) -> ConfState {
    let stores = |votes| {
        image
            .members
            .values()
            .filter(move |member| member.is_voter == votes)
            .map(|member| member.store.0)
    };
    ConfState::from((stores(true), stores(false)))
}

fn check_counters(counters: &[u64]) -> postcard::Result<()> {
    let are_possible = counters.iter().all(|&counter| counter < raft_wire::COUNTER_MAX);
    are_possible.then_some(()).ok_or(postcard::Error::DeserializeBadEncoding)
}

impl MetadataLog {
    pub fn from_snapshot(snapshot: &Snapshot) -> postcard::Result<Self> {
        let Snapshot { index, term, .. } = *snapshot;
        check_counters(&[index, term])?;
        Ok(Self {
            image: postcard::from_bytes(&snapshot.image)?,
            applied: index,
            vote: Vote { term, voted_for: 0, commit: index },
            base: (index, term),
            entries: VecDeque::new(),
        })
    }

    /// `None` for a store that has not joined a cluster.
    pub fn restore(notes: &Notes) -> postcard::Result<Option<Self>> {
        let Some(snapshot) = notes::read(notes, notes::SNAPSHOT)? else { return Ok(None) };
        let mut log = Self::from_snapshot(&snapshot)?;
        while let Some(entry) = notes::read(notes, notes::ENTRIES + log.last() + 1)? {
            log.entries.push_back(entry);
        }
        log.vote = notes::read(notes, notes::VOTE)?.unwrap_or(log.vote);
        check_counters(&[log.vote.term])?;
        log.vote.commit = log.vote.commit.clamp(log.applied, log.last());
        while log.applied < log.vote.commit {
            log.apply_next(&mut Touched::default())?;
        }
        Ok(Some(log))
    }

    pub fn last(&self) -> u64 {
        self.base.0 + self.entries.len() as u64
    }

    fn entry(&self, index: u64) -> Option<&RaftEntry> {
        self.entries.get(usize::try_from(index.checked_sub(self.base.0 + 1)?).ok()?)
    }

    pub fn apply_next(&mut self, touched: &mut Touched) -> postcard::Result<()> {
        // A new leader's first entry is empty.
        if let Some(entry) = self.entry(self.applied + 1).filter(|entry| !entry.changes.is_empty())
        {
            let changes: Vec<Change> = postcard::from_bytes(&entry.changes)?;
            changes.into_iter().for_each(|change| self.image.apply(change, touched));
        }
        self.applied += 1;
        Ok(())
    }

    /// The image with every entry applied, committed or not: any of them may have been.
    pub fn latest_image(&self) -> Image {
        let mut image = self.image.clone();
        self.unapplied().for_each(|change| image.apply(change, &mut Touched::default()));
        image
    }

    pub fn unapplied(&self) -> impl Iterator<Item = Change> {
        let entries = (self.applied + 1..=self.last()).filter_map(|index| self.entry(index));
        entries
            .filter_map(|entry| postcard::from_bytes::<Vec<Change>>(&entry.changes).ok())
            .flatten()
    }

    pub fn snapshot(&self) -> Snapshot {
        let term = self.entry(self.applied).map_or(self.base.1, |entry| entry.term);
        Snapshot { index: self.applied, term, image: encode(&self.image) }
    }

    fn drop_after(&mut self, index: u64, logs: &mut Logs) {
        while self.last() > index.max(self.base.0) {
            logs.note(notes::ENTRIES + self.last(), None);
            self.entries.pop_back();
        }
    }

    /// Removes all of it from the store.
    pub fn erase(&mut self, logs: &mut Logs) {
        self.drop_after(0, logs);
        logs.note(notes::SNAPSHOT, None);
        logs.note(notes::VOTE, None);
    }

    pub fn append(&mut self, entry: &Entry, logs: &mut Logs) -> Ticket {
        self.drop_after(entry.index - 1, logs);
        let stored = raft_wire::entry_out(entry);
        let ticket = logs.note(notes::ENTRIES + entry.index, Some(encode(&stored)));
        self.entries.push_back(stored);
        ticket
    }

    pub fn set_vote(&mut self, vote: Vote, logs: &mut Logs) -> Ticket {
        self.vote = vote;
        logs.note(notes::VOTE, Some(encode(&vote)))
    }

    /// Replaces everything by a leader's snapshot.
    pub fn install(
        &mut self,
        snapshot: &Snapshot,
        logs: &mut Logs,
        touched: &mut Touched,
    ) -> postcard::Result<Ticket> {
        self.image.replace(postcard::from_bytes(&snapshot.image)?, touched);
        self.drop_after(0, logs);
        (self.base, self.applied) = ((snapshot.index, snapshot.term), snapshot.index);
        Ok(logs.note(notes::SNAPSHOT, Some(encode(snapshot))))
    }

    pub fn compact_if_long(&mut self, logs: &mut Logs) {
        let applied = (self.applied - self.base.0) as usize;
        let bytes: usize = self.entries.iter().take(applied).map(|entry| entry.changes.len()).sum();
        if applied < ENTRIES_MAX && bytes < ENTRY_BYTES_MAX {
            return;
        }
        let snapshot = self.snapshot();
        logs.note(notes::SNAPSHOT, Some(encode(&snapshot)));
        for index in self.base.0 + 1..=self.applied {
            logs.note(notes::ENTRIES + index, None);
        }
        self.entries.drain(..applied);
        self.base = (snapshot.index, snapshot.term);
    }
}

impl raft::Storage for MetadataLog {
    fn initial_state(&self) -> raft::Result<RaftState> {
        let Vote { term, voted_for: vote, commit } = self.vote;
        Ok(RaftState::new(
            HardState { term, vote, commit, ..HardState::default() },
            membership(&self.image),
        ))
    }

    fn entries(
        &self,
        low: u64,
        high: u64,
        max_size: impl Into<Option<u64>>,
        _: GetEntriesContext,
    ) -> raft::Result<Vec<Entry>> {
        if low <= self.base.0 {
            return Err(StorageError::Compacted.into());
        }
        let entries =
            (low..high).map(|index| Some(raft_wire::entry_in(self.entry(index)?.clone(), index)));
        let mut entries = entries.collect::<Option<Vec<_>>>().ok_or(StorageError::Unavailable)?;
        raft::util::limit_size(&mut entries, max_size.into());
        Ok(entries)
    }

    fn term(&self, index: u64) -> raft::Result<u64> {
        match self.entry(index) {
            Some(entry) => Ok(entry.term),
            None if index == self.base.0 => Ok(self.base.1),
            None if index < self.base.0 => Err(StorageError::Compacted.into()),
            None => Err(StorageError::Unavailable.into()),
        }
    }

    fn first_index(&self) -> raft::Result<u64> {
        Ok(self.base.0 + 1)
    }

    fn last_index(&self) -> raft::Result<u64> {
        Ok(self.last())
    }

    fn snapshot(&self, _: u64, _: u64) -> raft::Result<raft::eraftpb::Snapshot> {
        Ok(raft_wire::snapshot_in(self.snapshot(), &self.image))
    }
}
