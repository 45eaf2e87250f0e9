//! Reading ahead for a consumer that works through a backlog.
//!
//! Clients ask for more only when they have taken in the last reply. That time goes to reading and
//! verifying what the next will most likely hold. It is done for one consumer at a time, and for no
//! more than one reply, so the memory that it takes is fixed.

use std::collections::VecDeque;
use std::time::Duration;

use super::Broker;
use super::fetch::Part;
use super::jobs::{Reader, Task};
use crate::store::{Chunk, Found, Read, ReadError, Wanted};
use crate::wire::batch::batches;
use crate::wire::kafka::ReplyTo;

/// Less is not worth a guess.
const READ_BYTES_MIN: usize = 256 << 10;
/// A consumer that has not come back by then leaves its place to another.
const KEPT_FOR: Duration = Duration::from_secs(1);

#[derive(Default)]
pub struct Ahead {
    connection: u64,
    planned_at: Duration,
    /// In order. They go to the card one by one, like a fetch's own.
    reads: VecDeque<Guess>,
    is_reading: bool,
    /// A fetch that waits for the first, and the read that it would have made.
    claim: Option<(ReplyTo, Box<Read>)>,
}

struct Guess {
    read: Box<Read>,
    /// Once it has been read: its batches, if it found any.
    outcome: Option<Option<Chunk>>,
}

impl Guess {
    fn stands_in_for(&self, read: &Read) -> bool {
        let (ours, theirs) = (self.read.wanted, read.wanted);
        // A file that has been replaced may hold aborted records that are no longer known as such.
        self.read.is_of_same_file(read)
            && ours.offset == theirs.offset
            && ours.until <= theirs.until
            && ours.max_bytes <= theirs.max_bytes
    }
}

impl Ahead {
    /// Says whether it could.
    pub fn forget(&mut self) -> bool {
        if !self.is_reading && self.claim.is_none() {
            self.reads.clear();
        }
        self.reads.is_empty()
    }
}

impl Broker {
    /// Takes the parts of a reply that is about to leave, and the size that the next may have.
    pub(super) fn plan_ahead(&mut self, connection: u64, parts: &[Part], mut room: usize) {
        let (ahead, now) = (&mut self.fetches.ahead, self.clock.now);
        if ahead.connection == connection || now >= ahead.planned_at + KEPT_FOR {
            ahead.forget();
        }
        if !ahead.reads.is_empty() || self.connections.budget.is_tight() {
            return;
        }
        (ahead.connection, ahead.planned_at) = (connection, now);
        // As in a session, those that were left out come first.
        let (left_out, served) = (parts.iter().filter(|it| it.pieces.is_empty()), parts.iter());
        for part in left_out.chain(served.filter(|it| !it.pieces.is_empty())) {
            let max_bytes = room.min(part.asked.partition_max_bytes.max(0) as usize);
            let last = part.pieces.last().and_then(|piece| batches(piece).last());
            let offset = last.map_or(part.asked.fetch_offset, |batch| batch.end_offset());
            if max_bytes >= READ_BYTES_MIN
                && offset < part.until
                && let Some((id, log)) = part.log.ok().and_then(|id| Some((id, self.logs.get(id)?)))
                && let wanted =
                    Wanted::range(offset, part.until.min(log.summary.watermark), max_bytes)
                && let Found::Disk(read) = log.find(id, Wanted { at_least_one: false, ..wanted })
            {
                room -= max_bytes;
                ahead.reads.push_back(Guess { read, outcome: None });
            }
        }
    }

    /// Has the read made, unless that has happened or is under way.
    pub(super) fn read_for_fetch(&mut self, to: ReplyTo, read: Box<Read>) {
        let ahead = &mut self.fetches.ahead;
        let is_guessed = ahead.connection == to.connection
            && ahead.reads.front().is_some_and(|it| it.stands_in_for(&read));
        if is_guessed {
            self.connections.budget.count_job(to.connection, true);
            ahead.claim = Some((to, read));
        } else {
            self.start(Task::Read(Reader::Fetch(to), read));
        }
    }

    pub(super) fn read_ahead_done(&mut self, result: Result<Chunk, ReadError>) {
        let ahead = &mut self.fetches.ahead;
        ahead.is_reading = false;
        if let Some(guess) = ahead.reads.iter_mut().find(|it| it.outcome.is_none()) {
            guess.outcome = Some(result.ok().filter(|chunk| !chunk.batches.is_empty()));
        }
    }

    pub(super) fn poll_ahead(&mut self) {
        while let ahead = &mut self.fetches.ahead
            && ahead.claim.is_some()
            && let Some(Guess { read, outcome }) =
                ahead.reads.pop_front_if(|it| it.outcome.is_some())
            && let Some((to, own_read)) = ahead.claim.take()
        {
            match outcome.flatten() {
                Some(chunk) => self.fetch_read_done(to, &read, Ok(chunk)),
                None => self.start(Task::Read(Reader::Fetch(to), own_read)),
            }
            self.connections.budget.count_job(to.connection, false);
        }
        let ahead = &mut self.fetches.ahead;
        if let Some(next) = ahead.reads.iter().find(|it| it.outcome.is_none())
            && !std::mem::replace(&mut ahead.is_reading, true)
        {
            let task = Task::Read(Reader::Ahead, next.read.clone());
            self.start(task);
        }
    }
}
