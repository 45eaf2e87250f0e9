//! One coordinator's records on their way into the log, and what follows once they are in it.

use std::collections::VecDeque;
use std::mem::take;

use super::Clock;
use super::offsets::OffsetChange;
use super::outbox::{Outbox, WriteId};
use crate::wire::batch::HEADER_BYTES;
use crate::wire::compression::Compression;
use crate::wire::kafka::ReplyTo;
use crate::wire::records::{BatchBuilder, Producer};

/// No batch is larger.
pub const MAX_WRITE_BYTES: usize = 512 << 10;
/// The most that a key and its value may take together.
pub(super) const MAX_RECORD_BYTES: usize =
    MAX_WRITE_BYTES - HEADER_BYTES - BatchBuilder::RECORD_OVERHEAD_BYTES;
/// Requests that would write are turned away beyond either of these. Writes that nobody asked for,
/// such as tombstones, are bounded by the state that they describe.
const MAX_BACKLOG_BYTES: usize = 4 << 20;
const MAX_BACKLOG_WRITES: usize = 4096;

pub(super) enum Effect {
    None,
    Offset(OffsetChange),
    /// The group of this name may be waiting to hand out its assignment.
    GroupStored(String),
    Release(ReplyTo),
}

pub(super) struct InFlight {
    pub id: WriteId,
    pub effects: Vec<Effect>,
    bytes: usize,
}

pub(super) struct Writes {
    partition: i32,
    batch: BatchBuilder,
    /// Set while the records belong to a transaction.
    pub producer: Option<(i64, i16)>,
    effects: Vec<Effect>,
    in_flight: VecDeque<InFlight>,
    in_flight_bytes: usize,
}

impl Writes {
    pub fn new(partition: i32) -> Self {
        Self {
            partition,
            batch: BatchBuilder::new(),
            producer: None,
            effects: Vec::new(),
            in_flight: VecDeque::new(),
            in_flight_bytes: 0,
        }
    }

    pub fn is_backlogged(&self) -> bool {
        self.in_flight_bytes >= MAX_BACKLOG_BYTES || self.in_flight.len() >= MAX_BACKLOG_WRITES
    }

    /// Adds a record to the open batch. A value of `None` deletes the key.
    pub fn append(
        &mut self,
        clock: Clock,
        out: &mut Outbox,
        (key, value): (&[u8], Option<&[u8]>),
        effect: Effect,
    ) {
        let bytes = key.len() + value.map_or(0, <[u8]>::len);
        if self.batch.size() + bytes + BatchBuilder::RECORD_OVERHEAD_BYTES > MAX_WRITE_BYTES {
            self.flush(out);
        }
        self.batch.push(clock.wall_ms, Some(key), value);
        self.effects.push(effect);
    }

    /// Hands the open batch to the broker, unless it is empty.
    pub fn flush(&mut self, out: &mut Outbox) -> Option<WriteId> {
        if self.batch.is_empty() {
            return None;
        }
        if let Some((id, epoch)) = self.producer {
            self.batch.set_producer(Producer { id, epoch, base_sequence: 0 });
            self.batch.set_transactional(true);
        }
        let batch = take(&mut self.batch).finish(Compression::None);
        let bytes = batch.len();
        let id = out.write(self.partition, batch);
        self.in_flight_bytes += bytes;
        self.in_flight.push_back(InFlight { id, effects: take(&mut self.effects), bytes });
        Some(id)
    }

    /// Flushes, and says for how many writes the reply must wait: none if the batch was empty.
    pub fn flush_for(&mut self, to: ReplyTo, out: &mut Outbox) -> usize {
        if self.batch.is_empty() {
            return 0;
        }
        self.effects.push(Effect::Release(to));
        self.flush(out);
        1
    }

    /// The same for a reply that must also wait for the write `last`, which this one replaces.
    pub fn flush_all_for(&mut self, to: ReplyTo, out: &mut Outbox, last: &mut WriteId) -> usize {
        *last = self.flush(out).unwrap_or(*last);
        let awaited = self.in_flight.iter_mut().rev().find(|write| write.id == *last);
        awaited.map(|write| write.effects.push(Effect::Release(to))).into_iter().count()
    }

    pub fn is_in_flight(&self, id: WriteId) -> bool {
        self.in_flight.iter().any(|write| write.id == id)
    }

    /// The oldest write, unless it came after `last`.
    pub fn pop_through(&mut self, last: WriteId) -> Option<InFlight> {
        let write = self.in_flight.pop_front_if(|write| write.id <= last)?;
        self.in_flight_bytes -= write.bytes;
        Some(write)
    }
}
