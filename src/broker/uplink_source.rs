//! What every node does for the forwarder: it tells what the partitions that it leads hold, reads
//! them, and keeps dead letters.

use std::collections::BTreeSet;
use std::time::Duration;

use bytes::Bytes;

use super::Broker;
use super::commit_waits::Writer;
use super::jobs::{Reader, Task};
use crate::cluster::LinkId;
use crate::store::{Chunk, Found, Read, ReadError, Wanted};
use crate::txn::Asker;
use crate::uplink::source::{self, READ_BYTES};
use crate::wire::batch::Batch;
use crate::wire::ids::LogId;
use crate::wire::kafka::ErrorCode;
use crate::wire::uplink::{Chore, Piece, Position, UplinkMessage};

/// The first change after a quiet time is told at once.
const TELL_EVERY: Duration = Duration::from_millis(100);

#[derive(Default)]
pub struct Source {
    /// The ways to the nodes that have asked; a deposed forwarder may be among them. No link means
    /// this node.
    watchers: Vec<Option<LinkId>>,
    changed: BTreeSet<LogId>,
    pub owes_all: bool,
    tell_at: Duration,
    /// The card is read for one errand at a time, however many were given up.
    is_reading: bool,
}

/// A read under way.
#[derive(Clone, Copy)]
pub struct Reading {
    asker: Asker,
    until: i64,
    /// A log that has erased more since has forgotten aborts that the read may still meet.
    erased_until: i64,
}

impl Source {
    pub fn note_change(&mut self, log: LogId) {
        self.changed.extend(self.watchers.first().map(|_| log));
    }

    fn has_news(&self) -> bool {
        !self.watchers.is_empty() && (self.owes_all || !self.changed.is_empty())
    }

    pub fn next_deadline(&self) -> Option<Duration> {
        self.has_news().then_some(self.tell_at)
    }
}

impl Broker {
    pub(super) fn watched_by(&mut self, link: Option<LinkId>) {
        let (source, links) = (&mut self.uplink.source, &self.cluster.links);
        source
            .watchers
            .retain(|&old| old != link && old.is_none_or(|old| links.peer(old).is_some()));
        source.watchers.push(link);
        source.owes_all = true;
    }

    pub(super) fn tell_extents(&mut self) {
        let (now, source) = (self.clock.now, &mut self.uplink.source);
        if !source.has_news() || now < source.tell_at {
            return;
        }
        if std::mem::take(&mut source.owes_all) {
            source.changed.extend(self.logs.ids());
        }
        source.tell_at = now + TELL_EVERY;
        let extent = |id| {
            let position = self.cluster.image()?.unsent_from(id)?;
            let log = self.logs.get(id).filter(|_| self.replicas.leader(id).is_some())?;
            Some((id, source::extent(log, position, self.logs.age())))
        };
        let extents: Vec<_> =
            std::mem::take(&mut source.changed).into_iter().filter_map(extent).collect();
        for link in self.uplink.source.watchers.clone().into_iter().filter(|_| !extents.is_empty())
        {
            self.send_uplink(link, UplinkMessage::Extents(extents.clone()));
        }
    }

    pub(super) fn answer_chore(&mut self, (link, id): Asker, result: Result<Piece, ErrorCode>) {
        self.send_uplink(link, UplinkMessage::Answer { id, result: result.map_err(|code| code.0) });
    }

    pub(super) fn do_chore(&mut self, asker: Asker, log: LogId, chore: Chore) {
        let outcome = match chore {
            Chore::Read { from, noted, until } => {
                self.read_for_uplink(asker, log, (from, noted), until)
            }
            Chore::Keep(batch) => self.keep_dead_letters(asker, log, &batch),
        };
        if let Err(code) = outcome {
            self.answer_chore(asker, Err(code));
        }
    }

    fn keep_dead_letters(
        &mut self,
        asker: Asker,
        log: LogId,
        bytes: &Bytes,
    ) -> Result<(), ErrorCode> {
        self.replicas.want_room();
        let batch = Batch::first(bytes).map_err(|_| ErrorCode::RECORD_LIST_TOO_LARGE)?;
        if self.logs.is_full() {
            Err(ErrorCode::KAFKA_STORAGE_ERROR)
        } else if !batch.checksum_holds() || batch.last_offset_delta() < 0 {
            Err(ErrorCode::CORRUPT_MESSAGE)
        } else {
            self.wants_poll = true;
            self.write_own(log, bytes, Writer::Forwarder(asker))
        }
    }

    fn read_for_uplink(
        &mut self,
        asker: Asker,
        id: LogId,
        (from, noted): (Position, Option<i64>),
        until: i64,
    ) -> Result<(), ErrorCode> {
        let (_, log) =
            self.replicas.leader(id).zip(self.logs.get(id)).ok_or(self.why_not_led(id))?;
        let parting = source::divergence(&log.summary, from, noted);
        // A deposed leader's log is merely behind.
        if parting.is_some() && !self.is_surely_leading(id) {
            return Err(ErrorCode::NOT_LEADER_OR_FOLLOWER);
        }
        let (offset, stable) =
            (parting.unwrap_or(from.offset).max(log.summary.start), log.summary.stable());
        let wanted =
            Wanted::range(offset, if offset < until { stable } else { offset }, READ_BYTES);
        match log.find(id, wanted) {
            Found::Memory(pieces) => {
                let piece = source::piece(log, &pieces, offset, until, self.logs.age());
                self.answer_chore(asker, Ok(piece));
            }
            Found::Disk(read) if !self.uplink.source.is_reading => {
                let reading =
                    Reading { asker, until, erased_until: log.layout.compacted.erased_until };
                self.uplink.source.is_reading = true;
                self.start(Task::Read(Reader::Uplink(reading), read));
            }
            Found::Disk(_) | Found::Damaged { .. } => return Err(ErrorCode::KAFKA_STORAGE_ERROR),
        }
        Ok(())
    }

    pub(super) fn uplink_read_done(
        &mut self,
        reading: Reading,
        read: &Read,
        result: Result<Chunk, ReadError>,
    ) {
        self.uplink.source.is_reading = false;
        let (is_current, offset) =
            (self.logs.accept(read, result.as_ref().ok()), read.wanted.offset);
        let log = self.logs.get(read.log).filter(|log| {
            is_current
                && log.layout.compacted.erased_until == reading.erased_until
                && log.summary.start <= offset
        });
        let answer = match (log, result) {
            (Some(log), Ok(chunk)) => {
                Ok(source::piece(log, &[chunk.batches], offset, reading.until, self.logs.age()))
            }
            (Some(_), Err(_)) => Err(ErrorCode::KAFKA_STORAGE_ERROR),
            (None, _) => Err(ErrorCode::NONE),
        };
        self.answer_chore(reading.asker, answer);
    }
}
