//! The core's side of the store: every log's summary and fresh tail, and the queue to the writer.
//!
//! A change shows here at once. It is durable when the writer has reported its ticket.

use std::collections::{BTreeMap, VecDeque};

use bytes::{Bytes, BytesMut};

use super::buffer::Pool;
use super::catalog::cut_tail;
use super::read::{Choice, Chunk, Read, Wanted};
use super::recovery::Recovered;
use super::segment::{Cursor, Layout};
use super::summary::Summary;
use super::{Command, Event, Ticket};
use crate::wire::batch::{self, Batch, batches};
use crate::wire::ids::LogId;

/// Writers wait while this much is not yet flushed. Two commits of bulk data fit, so the network
/// and the card can work at the same time.
const UNFLUSHED_BYTES_MAX: usize = 6 << 20;
/// Small batches are copied into shared blocks, so that they cost no allocation each.
const BLOCK_BYTES: usize = 64 << 10;
/// One for each follower and a few consumers.
const RESUME_POINTS: usize = 4;

pub struct Logs {
    logs: BTreeMap<LogId, Log>,
    commands: Vec<Command>,
    issued: Ticket,
    flushed: Ticket,
    commits: u64,
    unflushed: VecDeque<Unflushed>,
    unflushed_bytes: usize,
    trouble: Option<String>,
    block: BytesMut,
    pool: Pool,
}

#[derive(Default)]
pub struct Log {
    pub summary: Summary,
    /// Every offset below this is on the card.
    pub flushed: i64,
    layout: Layout,
    /// Batches past the layout's end.
    tail: Vec<Bytes>,
    /// The command that created or last truncated the log. Older news of it is void.
    generation: Ticket,
    resume_points: Vec<Cursor>,
}

struct Unflushed {
    ticket: Ticket,
    log: LogId,
    end: i64,
    bytes: usize,
}

/// Where some wanted batches are.
pub enum Found {
    /// In memory, in these pieces. None at all if there is nothing to give.
    Memory(Vec<Bytes>),
    Disk(Box<Read>),
}

impl Logs {
    pub fn new(recovered: Recovered, pool: Pool) -> Self {
        let logs = recovered.logs.into_iter().map(|(id, state)| {
            let (summary, layout, tail) = (state.summary, state.layout, state.tail);
            (id, Log { flushed: summary.end, summary, layout, tail, ..Log::default() })
        });
        Self {
            logs: logs.collect(),
            commands: Vec::new(),
            issued: Ticket::default(),
            flushed: Ticket::default(),
            commits: recovered.commits,
            unflushed: VecDeque::new(),
            unflushed_bytes: 0,
            trouble: None,
            block: BytesMut::new(),
            pool,
        }
    }

    pub fn get(&self, log: LogId) -> Option<&Log> {
        self.logs.get(&log)
    }

    /// An empty log needs nothing on the card.
    pub fn open(&mut self, log: LogId) -> &Log {
        self.log(log)
    }

    fn log(&mut self, log: LogId) -> &mut Log {
        self.logs.entry(log).or_insert_with(|| Log { generation: self.issued, ..Log::default() })
    }

    pub fn ids(&self) -> impl Iterator<Item = LogId> {
        self.logs.keys().copied()
    }

    pub fn pool(&self) -> &Pool {
        &self.pool
    }

    pub fn is_flushed(&self, ticket: Ticket) -> bool {
        ticket <= self.flushed
    }

    /// How many commits the store has flushed in its life. Peers remember it, and so notice a card
    /// that was put back to an earlier state.
    pub fn commits(&self) -> u64 {
        self.commits
    }

    /// Whether writers should wait for the card to catch up.
    pub fn is_busy(&self) -> bool {
        self.unflushed_bytes >= UNFLUSHED_BYTES_MAX
    }

    /// Why the card takes no writes, if it does not.
    pub fn trouble(&self) -> Option<&str> {
        self.trouble.as_deref()
    }

    pub fn take_commands(&mut self) -> Vec<Command> {
        std::mem::take(&mut self.commands)
    }

    fn issue(&mut self, command: Command) -> Ticket {
        self.commands.push(command);
        self.issued.0 += 1;
        self.issued
    }

    /// Copies bytes into memory that the tail can keep, letting `edit` change the copy.
    fn keep(&mut self, bytes: &[u8], edit: impl FnOnce(&mut [u8])) -> Bytes {
        if bytes.len() > BLOCK_BYTES / 8 {
            let mut buffer = self.pool.copy(bytes);
            edit(&mut buffer);
            return buffer.freeze();
        }
        if self.block.capacity() < bytes.len() {
            self.block = BytesMut::with_capacity(BLOCK_BYTES);
        }
        self.block.extend_from_slice(bytes);
        edit(&mut self.block);
        self.block.split().freeze()
    }

    /// Adds a checked batch at the end of the log, as written in `leader_epoch`.
    pub fn append(&mut self, log: LogId, batch: Batch<'_>, leader_epoch: i32) {
        let base_offset = self.log(log).summary.end;
        let bytes = self.keep(batch.bytes(), |copy| batch::place(copy, base_offset, leader_epoch));
        self.push(log, bytes);
    }

    /// Adds batches that already carry their offsets and continue the log.
    pub fn append_placed(&mut self, log: LogId, batches: &[u8]) -> Ticket {
        let bytes = self.keep(batches, |_| {});
        self.push(log, bytes)
    }

    fn push(&mut self, id: LogId, bytes: Bytes) -> Ticket {
        let log = self.log(id);
        batches(&bytes).for_each(|batch| log.summary.append(&batch.into()));
        log.tail.push(bytes.clone());
        let (end, size) = (log.summary.end, bytes.len());
        let ticket = self.issue(Command::Append { log: id, batches: bytes });
        self.unflushed.push_back(Unflushed { ticket, log: id, end, bytes: size });
        self.unflushed_bytes += size;
        ticket
    }

    /// Drops `end` and what follows. `end` lies between two batches.
    pub fn truncate(&mut self, id: LogId, end: i64) {
        let ticket = self.issue(Command::Truncate { log: id, end });
        let log = self.log(id);
        log.summary.truncate(end);
        cut_tail(&mut log.tail, end);
        log.flushed = log.flushed.min(end);
        log.generation = ticket;
        log.resume_points.clear();
        let end = log.summary.end;
        self.unflushed.push_back(Unflushed { ticket, log: id, end, bytes: 0 });
    }

    pub fn delete(&mut self, log: LogId) {
        self.logs.remove(&log);
        self.issue(Command::Delete { log });
    }

    /// Says whether the watermark moved. It never goes back.
    pub fn raise_watermark(&mut self, log: LogId, offset: i64) -> bool {
        let summary = &mut self.log(log).summary;
        let rises = offset > summary.watermark;
        if rises {
            summary.watermark = offset;
            self.issue(Command::Watermark { log, offset });
        }
        rises
    }

    /// Marks a log as one that other nodes may hold, and gives the ticket to wait for.
    pub fn share(&mut self, log: LogId) -> Ticket {
        self.log(log).summary.shared = true;
        self.issue(Command::Share { log })
    }

    pub fn note(&mut self, key: u64, value: Option<Bytes>) -> Ticket {
        self.issue(Command::Note { key, value })
    }

    /// Takes in what the writer reports, and names each log whose flushed offset moved.
    pub fn handle(&mut self, event: Event, mut on_flushed: impl FnMut(LogId)) {
        match event {
            Event::Flushed { ticket, commits } => {
                (self.flushed, self.commits) = (ticket, commits);
                while let Some(done) = self.unflushed.pop_front_if(|next| next.ticket <= ticket) {
                    self.unflushed_bytes -= done.bytes;
                    if let Some(log) =
                        self.logs.get_mut(&done.log).filter(|log| done.ticket >= log.generation)
                    {
                        log.flushed = done.end;
                        on_flushed(done.log);
                    }
                }
            }
            Event::Settled { log, layout, as_of } => {
                if let Some(log) = self.logs.get_mut(&log).filter(|log| as_of >= log.generation) {
                    log.settled(layout);
                }
            }
            Event::Trouble(trouble) => self.trouble = trouble,
        }
    }

    /// Whether a finished read still tells of the log as it is. If so, its end is remembered.
    pub fn accept(&mut self, read: &Read, chunk: Option<&Chunk>) -> bool {
        let Some(log) =
            self.logs.get_mut(&read.log).filter(|log| log.generation.0 == read.generation)
        else {
            return false;
        };
        if let Some(chunk) = chunk {
            log.resume_points.retain(|&cursor| Some(cursor) != read.resume);
            log.resume_points.truncate(RESUME_POINTS - 1);
            log.resume_points.insert(0, chunk.next);
        }
        true
    }
}

fn base_offset(chunk: &[u8]) -> i64 {
    batches(chunk).next().map_or(i64::MAX, Batch::base_offset)
}

impl Log {
    fn settled(&mut self, layout: Layout) {
        let end = layout.end().unwrap_or(i64::MIN);
        self.tail.drain(..self.tail.partition_point(|chunk| base_offset(chunk) < end));
        self.tail.shrink_to(self.tail.len() * 2);
        self.layout = layout;
    }

    fn tail_start(&self) -> i64 {
        self.tail.first().map_or(self.summary.end, |chunk| base_offset(chunk))
    }

    pub fn size_bytes(&self) -> u64 {
        self.layout.size_bytes() + self.tail.iter().map(|chunk| chunk.len() as u64).sum::<u64>()
    }

    /// The largest timestamp that any batch claims, leaving out fresh ones past the watermark.
    pub fn max_timestamp(&self) -> Option<i64> {
        let fresh = self.tail.iter().flat_map(|chunk| batches(chunk));
        let fresh = fresh
            .take_while(|batch| batch.end_offset() <= self.summary.watermark)
            .map(Batch::max_timestamp);
        self.layout.segments.iter().map(|segment| segment.max_timestamp).chain(fresh).max()
    }

    /// Finds the first of the wanted batches: as many as lie together in memory or in one file.
    pub fn find(&self, id: LogId, mut wanted: Wanted) -> Found {
        let settled = wanted.until.min(self.tail_start());
        while let Some(segment) =
            self.layout.holding(wanted.offset).filter(|_| wanted.offset < settled)
        {
            if segment.max_timestamp < wanted.min_timestamp {
                wanted.offset = segment.end.min(settled);
                continue;
            }
            let resumes = |at: &&Cursor| (at.serial, at.offset) == (segment.serial, wanted.offset);
            return Found::Disk(Box::new(Read {
                log: id,
                wanted: Wanted { until: settled, ..wanted },
                generation: self.generation.0,
                segment: *segment,
                guard: self.layout.guard_of(segment).cloned(),
                epochs: self.summary.epochs.clone(),
                resume: self.resume_points.iter().find(resumes).copied(),
            }));
        }
        Found::Memory(self.find_in_tail(wanted))
    }

    fn find_in_tail(&self, wanted: Wanted) -> Vec<Bytes> {
        let after = self.tail.partition_point(|chunk| base_offset(chunk) <= wanted.offset);
        let (mut pieces, mut taken_bytes) = (Vec::new(), 0);
        for chunk in &self.tail[after.saturating_sub(1)..] {
            let mut piece = 0..0;
            for batch in batches(chunk) {
                match wanted.choose(batch, taken_bytes) {
                    Choice::Pass => piece.start += batch.size(),
                    Choice::Take => taken_bytes += batch.size(),
                    Choice::Stop => break,
                }
                piece.end += batch.size();
            }
            if !piece.is_empty() {
                pieces.push(chunk.slice(piece.clone()));
            }
            if piece.end < chunk.len() {
                break;
            }
        }
        pieces
    }
}
