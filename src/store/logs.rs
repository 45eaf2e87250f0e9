//! The core's side of the store: every log's summary and fresh tail, and the queue to the writer.
//!
//! A change shows here at once. It is durable when the writer has reported its ticket.

use std::collections::{BTreeSet, VecDeque};
use std::num::NonZeroU32;
use std::ops::Range;
use std::time::Duration;

use bytes::Bytes;

use super::bounds::NEW_TIME_MIN;
use super::buffer::Pool;
use super::catalog::cut_tail;
use super::compact::Order;
use super::held::Log;
use super::intake::Intake;
use super::mend::Mend;
use super::meter::Wear;
use super::queue::{Command, Event, Leftovers, Ticket, Trouble, Usage};
use super::read::{Chunk, Read};
use super::recovery::Recovered;
use crate::wire::batch::{self, Batch, batches};
use crate::wire::ids::LogId;
use crate::wire::lean::{Gather, Table};
use crate::wire::records::empty_batch;

/// Writers wait while this much is not yet flushed. Two commits of bulk data fit, so the network
/// and the card can work at the same time.
const UNFLUSHED_BYTES_MAX: usize = 6 << 20;
/// For this long after a read, what is written to that log is kept in the page cache.
const READ_FOR_MS: i64 = 10_000;
/// One for each follower and a few consumers.
const RESUME_POINTS: usize = 4;
/// A longer time switched off is more likely a wrong date than the truth.
const OFF_MS: Range<i64> = 1000..400 * 86_400_000;

pub struct Logs {
    /// Boxed, since half of a table may be empty.
    logs: Table<LogId, Box<Log>>,
    commands: Vec<Command>,
    issued: Ticket,
    flushed: Ticket,
    commits: u64,
    unflushed: VecDeque<Unflushed>,
    unflushed_bytes: usize,
    trouble: Option<Trouble>,
    /// Logs that may have a hole.
    damaged: BTreeSet<LogId>,
    room: i64,
    room_as_of: Ticket,
    headroom: i64,
    usage: Usage,
    wear: Wear,
    first_age: i64,
    age: i64,
    /// The last synchronised reading of an earlier run, until this run has had one.
    dated: Option<(i64, i64)>,
    intake: Intake,
}

struct Unflushed {
    ticket: Ticket,
    log: LogId,
    offsets: Range<i64>,
    bytes: usize,
    /// The rest of its frame, which takes memory and no room on the card.
    idle_bytes: usize,
}

impl Logs {
    pub fn new(recovered: Recovered, pool: Pool) -> Self {
        let logs = recovered.logs.into_iter().map(|(id, state)| {
            let (summary, layout, tail) = (state.summary, state.layout, state.tail);
            let (flushed_start, flushed) = (summary.start, summary.end);
            (id, Box::new(Log { flushed, flushed_start, summary, layout, tail, ..Log::default() }))
        });
        let logs: Table<LogId, Box<Log>> = logs.collect();
        let damaged = logs.iter().filter(|(_, log)| log.layout.first_hole().is_some());
        Self {
            damaged: damaged.map(|(&id, _)| id).gather(),
            logs,
            commands: Vec::new(),
            issued: Ticket::default(),
            flushed: Ticket::default(),
            commits: recovered.commits,
            unflushed: VecDeque::new(),
            unflushed_bytes: 0,
            trouble: None,
            room: i64::MAX,
            room_as_of: Ticket::default(),
            headroom: recovered.headroom,
            usage: Usage::default(),
            wear: recovered.vitals.wear,
            first_age: recovered.vitals.age,
            age: recovered.vitals.age,
            dated: recovered.vitals.dated,
            intake: Intake::new(pool),
        }
    }

    /// `now` counts from the start of this run, as it does for the writer.
    pub fn set_time(&mut self, now: Duration) {
        self.age = self.first_age + now.as_millis() as i64;
    }

    /// The retention clock, in milliseconds. It never jumps.
    pub fn age(&self) -> i64 {
        self.age
    }

    /// Takes the date if the kernel calls it synchronised. The time switched off between two such
    /// readings makes what was held at the first that much older.
    pub fn set_date(&mut self, wall_ms: Option<i64>) {
        if let Some(wall_ms) = wall_ms
            && let Some((before, then_ms)) = self.dated.take()
            && let by = (wall_ms - then_ms) - (self.age - before)
            && OFF_MS.contains(&by)
        {
            self.logs.values_mut().for_each(|log| log.summary.backdate(before, by));
            self.issue(Command::Backdate { before, by });
        }
        self.issue(Command::Dated { lead: wall_ms.map(|wall_ms| wall_ms - self.age) });
    }

    pub fn get(&self, log: LogId) -> Option<&Log> {
        self.logs.get(&log).map(|log| &**log)
    }

    /// An empty log needs nothing on the card.
    pub fn open(&mut self, log: LogId) -> &Log {
        self.log(log)
    }

    fn log(&mut self, log: LogId) -> &mut Log {
        self.logs
            .entry(log)
            .or_insert_with(|| Box::new(Log { generation: self.issued, ..Log::default() }))
    }

    /// In order.
    pub fn ids(&self) -> impl Iterator<Item = LogId> + use<> {
        let mut ids: Vec<LogId> = self.logs.keys().copied().collect();
        ids.sort_unstable();
        ids.into_iter()
    }

    pub fn pool(&self) -> &Pool {
        &self.intake.pool
    }

    pub fn is_flushed(&self, ticket: Ticket) -> bool {
        ticket <= self.flushed
    }

    /// How many commits the store has flushed in its life. Peers remember it, and so notice a card
    /// that was put back to an earlier state.
    pub fn commits(&self) -> u64 {
        self.commits
    }

    /// As of the last commit.
    pub fn wear(&self) -> Wear {
        self.wear
    }

    /// As last measured, which is within a second of any write.
    pub fn usage(&self) -> Usage {
        self.usage
    }

    pub fn room_bytes(&self) -> i64 {
        self.room
    }

    /// Whether writers should wait for the card to catch up.
    pub fn is_busy(&self) -> bool {
        self.unflushed_bytes >= UNFLUSHED_BYTES_MAX
    }

    /// Why the card takes no writes, if it does not.
    pub fn trouble(&self) -> Option<&Trouble> {
        self.trouble.as_ref()
    }

    /// Whether not even offsets and metadata can be written.
    pub fn is_broken(&self) -> bool {
        self.trouble.as_ref().is_some_and(|trouble| trouble.is_total)
    }

    /// Whether producers' records must be turned away.
    pub fn is_full(&self) -> bool {
        self.room <= 0 || self.trouble.is_some()
    }

    /// The bytes to free so that writes can go on, and so that they need not wait. `None` while
    /// there is room enough, or while it has not been measured since `ticket`.
    pub fn shortage(&self, ticket: Ticket) -> Option<(i64, i64)> {
        (self.room < self.headroom && self.room_as_of >= ticket)
            .then(|| (-self.room, self.headroom - self.room))
    }

    /// Each damaged log with its first hole.
    pub fn holes(&self) -> impl Iterator<Item = (LogId, Range<i64>)> {
        self.damaged.iter().filter_map(|id| Some((*id, self.logs.get(id)?.layout.first_hole()?)))
    }

    pub fn take_commands(&mut self) -> Vec<Command> {
        std::mem::take(&mut self.commands)
    }

    fn issue(&mut self, command: Command) -> Ticket {
        self.commands.push(command);
        self.issued.0 += 1;
        self.issued
    }

    /// Until it is called again, large batches that lie in `frame` are kept there and not copied.
    pub fn set_frame(&mut self, frame: Bytes) {
        let idle_bytes = self.intake.set_frame(frame);
        if let Some(last) = self.unflushed.back_mut() {
            last.idle_bytes += idle_bytes;
            self.unflushed_bytes += idle_bytes;
        }
    }

    /// Adds a checked batch at the end of the log, as written in `leader_epoch`.
    pub fn append(&mut self, log: LogId, batch: Batch<'_>, leader_epoch: i32) {
        let end = self.log(log).summary.end;
        let is_placed = (batch.base_offset(), batch.leader_epoch()) == (end, leader_epoch);
        let shared = if is_placed { self.intake.share(batch.bytes()) } else { None };
        let bytes = shared.unwrap_or_else(|| {
            self.intake.copy(batch.bytes(), |copy| batch::place(copy, end, leader_epoch))
        });
        self.push(log, bytes, self.age);
    }

    /// Adds batches that already carry their offsets and continue the log, and are `age_ms` old.
    pub fn append_placed(&mut self, log: LogId, batches: &[u8], age_ms: i64) -> Ticket {
        // Their age includes any time that this node was off, which must not be added again.
        let earliest = self.dated.map_or(NEW_TIME_MIN, |(before, _)| before + 1);
        let arrived = self.age.saturating_sub(age_ms.max(0)).max(earliest);
        let bytes = self.intake.share(batches).unwrap_or_else(|| self.intake.copy(batches, |_| ()));
        self.push(log, bytes, arrived)
    }

    /// Passes over offsets that may have been given out before.
    pub fn skip(&mut self, id: LogId, count: i64) {
        let summary = &self.log(id).summary;
        let offsets = summary.end..summary.end + count;
        // In the old epoch, so that a replica which has some of those records may keep them.
        let batch = empty_batch(offsets.clone(), summary.last_epoch());
        self.push(id, batch.into(), self.age);
        self.log(id).summary.note_lost(offsets.clone());
        self.issue(Command::Lost { log: id, offsets });
    }

    fn push(&mut self, id: LogId, bytes: Bytes, arrived: i64) -> Ticket {
        let log = self.log(id);
        batches(&bytes).for_each(|batch| log.summary.append(&batch.into(), arrived));
        log.tail.push(bytes.clone());
        let (is_read, size) =
            (log.read_at.is_some_and(|at| self.age < at + READ_FOR_MS), bytes.len());
        self.room -= size as i64;
        self.issue_awaited(id, size, Command::Append { log: id, batches: bytes, arrived, is_read })
    }

    /// For a command whose flush moves the log's flushed offsets to where it now starts and ends.
    fn issue_awaited(&mut self, id: LogId, bytes: usize, command: Command) -> Ticket {
        let (ticket, summary) = (self.issue(command), &self.log(id).summary);
        let offsets = summary.start..summary.end;
        self.unflushed.push_back(Unflushed { ticket, log: id, offsets, bytes, idle_bytes: 0 });
        self.unflushed_bytes += bytes;
        ticket
    }

    /// Drops `end` and what follows. `end` lies between two batches.
    pub fn truncate(&mut self, id: LogId, end: i64, leftovers: Leftovers) {
        self.log(id).summary.truncate(end);
        self.cut(id, end, Command::Truncate { log: id, end, leftovers });
    }

    /// Empties a log, to go on at `offset` as if `epoch` had written the one before.
    pub fn restart(&mut self, id: LogId, offset: i64, epoch: i32, leftovers: Leftovers) {
        self.log(id).summary.restart(offset, epoch);
        self.cut(id, 0, Command::Restart { log: id, offset, epoch, leftovers });
        self.log(id).layout.end = offset;
    }

    fn cut(&mut self, id: LogId, end: i64, command: Command) {
        let ticket = self.issue_awaited(id, 0, command);
        let log = self.log(id);
        cut_tail(&mut log.tail, end);
        log.layout.truncate(end);
        (log.flushed, log.flushed_start) = (log.flushed.min(end), log.flushed_start.min(end));
        log.generation = ticket;
        log.resume_points.clear();
    }

    pub fn delete(&mut self, log: LogId, leftovers: Leftovers) {
        self.logs.remove(&log);
        self.damaged.remove(&log);
        self.issue(Command::Delete { log, leftovers });
    }

    /// Drops what lies before `offset`, which is at most the log's end.
    pub fn raise_start(&mut self, id: LogId, offset: i64, is_urgent: bool) -> Ticket {
        let log = self.log(id);
        let (rises, is_flushed) = (offset > log.summary.start, offset <= log.flushed_start);
        log.summary.raise_start(offset);
        let command = Command::Start { log: id, offset, is_urgent };
        if is_urgent && !is_flushed {
            self.issue_awaited(id, 0, command)
        } else if rises {
            self.issue(command)
        } else {
            Ticket::default()
        }
    }

    pub fn roll(&mut self, log: LogId) {
        self.log(log).summary.open_since = None;
        self.issue(Command::Roll { log });
    }

    /// `None` for the node's own setting.
    pub fn set_segment_bytes(&mut self, log: LogId, bytes: Option<u32>) {
        let told = &mut self.log(log).segment_bytes;
        if std::mem::replace(told, bytes.and_then(NonZeroU32::new)).map(u32::from) != bytes {
            self.issue(Command::SegmentBytes { log, bytes });
        }
    }

    pub fn compact(&mut self, log: LogId, order: Order) {
        self.issue(Command::Compact { log, order });
    }

    pub fn mend(&mut self, log: LogId, mend: Mend) {
        self.issue(Command::Mend { log, mend });
    }

    /// Has the writer look into a read that failed.
    pub fn suspect(&mut self, read: &Read) {
        let offset = read.wanted.offset.max(read.segment.base);
        self.issue(Command::Check { log: read.log, offset });
    }

    /// Says whether the watermark moved. It never goes back.
    pub fn raise_watermark(&mut self, log: LogId, offset: i64) -> bool {
        let summary = &mut self.log(log).summary;
        let rises = offset > summary.watermark;
        if rises {
            summary.raise_watermark(offset);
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
            Event::Flushed { ticket, commits, wear } => {
                (self.flushed, self.commits, self.wear) = (ticket, commits, wear);
                while let Some(done) = self.unflushed.pop_front_if(|next| next.ticket <= ticket) {
                    self.unflushed_bytes -= done.bytes + done.idle_bytes;
                    if let Some(log) =
                        self.logs.get_mut(&done.log).filter(|log| done.ticket >= log.generation)
                    {
                        (log.flushed_start, log.flushed) = (done.offsets.start, done.offsets.end);
                        on_flushed(done.log);
                    }
                }
            }
            Event::Settled { log: id, layout, as_of } => {
                if let Some(log) = self.logs.get_mut(&id).filter(|log| as_of >= log.generation) {
                    match layout.first_hole() {
                        Some(_) => self.damaged.insert(id),
                        None => self.damaged.remove(&id),
                    };
                    log.settled(layout);
                }
            }
            Event::Lost { log, offsets } => {
                if let Some(log) =
                    self.logs.get_mut(&log).filter(|log| offsets.end <= log.summary.end)
                {
                    log.summary.note_lost(offsets);
                }
            }
            Event::Room { bytes, as_of, usage } => {
                let later = self.unflushed.iter().rev().take_while(|next| next.ticket > as_of);
                self.room = bytes - later.map(|next| next.bytes as i64).sum::<i64>();
                (self.room_as_of, self.usage) = (as_of, usage);
            }
            Event::Trouble(trouble) => self.trouble = trouble,
        }
    }

    /// Whether a finished read still tells of the log as it is. If so, its end is remembered.
    pub fn accept(&mut self, read: &Read, chunk: Option<&Chunk>) -> bool {
        let is_current = |log: &&mut Box<Log>| {
            // What was read is still true if its file has been replaced since; a failure is not.
            let segment = log.layout.from(read.segment.base).first();
            log.generation.0 == read.generation
                && (chunk.is_some()
                    || segment.is_some_and(|now| {
                        now.is_readable() && now.first() == read.segment.first()
                    }))
        };
        let Some(log) = self.logs.get_mut(&read.log).filter(is_current) else { return false };
        if let Some(chunk) = chunk {
            log.read_at = Some(self.age);
            log.resume_points.retain(|&cursor| Some(cursor) != read.resume);
            log.resume_points.truncate(RESUME_POINTS - 1);
            log.resume_points.insert(0, chunk.next);
        }
        true
    }
}
