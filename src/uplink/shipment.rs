//! One far transaction: it takes the waiting partitions in turn, the most urgent first, and ends
//! when they are through, its time is up, or something more urgent waits.

use std::collections::VecDeque;
use std::time::Duration;

use super::causes::describe;
use super::desk::{Desk, Halt};
use super::far::Far;
use super::load::{Leg, Load};
use super::outgoing::milliseconds;
use super::pipe::{Label, Packet, Pipe, Rejection};
use super::{positions, rejections};
use crate::client::partition_for_key;
use crate::wire::batch::batches;
use crate::wire::compression::Compression;
use crate::wire::ids::{LogId, show_id};
use crate::wire::kafka::ErrorCode;
use crate::wire::records::{BatchBuilder, Record, records};
use crate::wire::uplink::{Chore, Piece, Position};

/// So that their positions fit one batch.
pub const TOPICS_MAX: usize = 1000;
const READ_AGAIN_AFTER: Duration = Duration::from_secs(1);
const DEAD_LETTER_BYTES: usize = 256 << 10;

pub struct Shipment<'a> {
    desk: &'a Desk,
    far: &'a mut Far,
    pipe: &'a mut Pipe,
    loads: Vec<Load>,
    /// `None` for at least once.
    positions_route: Option<usize>,
    started: Duration,
    deadline: Duration,
    top_rank: u8,
    gathered_bytes: usize,
    must_end: bool,
    /// The rest of the piece waits, so that the next partition keeps another stripe busy.
    must_yield: bool,
}

/// Refused records of one piece, on their way to the dead-letter topic.
#[derive(Default)]
struct DeadLetters {
    batch: BatchBuilder,
    places: Vec<(i32, i64)>,
}

impl<'a> Shipment<'a> {
    pub fn new(
        (desk, far, pipe): (&'a Desk, &'a mut Far, &'a mut Pipe),
        loads: Vec<Load>,
        positions_route: Option<usize>,
        span: Duration,
    ) -> Self {
        let (started, top_rank) = (desk.now(), loads.iter().map(|it| it.rank).min().unwrap_or(0));
        let (deadline, gathered_bytes, must_end) = (started + span, 0, false);
        Self {
            desk,
            far,
            pipe,
            loads,
            positions_route,
            started,
            deadline,
            top_rank,
            gathered_bytes,
            must_end,
            must_yield: false,
        }
    }

    /// Says whether all that was planned has gone. `turn` rises with each shipment.
    pub fn run(mut self, turn: u64) -> Result<bool, Halt> {
        let mut queue = Vec::new();
        for (index, load) in self.loads.iter().enumerate() {
            let waiting = load.legs.iter().zip(0..).filter(|(leg, _)| leg.until.is_some());
            queue.extend(waiting.map(|(leg, partition)| (load.rank, leg.turn, index, partition)));
        }
        queue.sort_unstable();
        let (mut queue, mut moved, mut scratch) = (VecDeque::from(queue), 0, Vec::new());
        while !self.must_end
            && let Some(next @ (rank, _, index, partition)) = queue.pop_front()
        {
            let had_moved = self.loads[index].has_moved();
            let has_rivals = queue.front().is_some_and(|other| other.0 == rank);
            let is_read = self.take_piece(index, partition, has_rivals, &mut scratch)?;
            if is_read && self.loads[index].legs[partition as usize].until.is_some() {
                queue.insert(queue.partition_point(|other| other.0 <= rank), next);
            }
            moved += usize::from(is_read && !had_moved);
            self.must_end |= moved >= TOPICS_MAX || self.desk.now() >= self.deadline;
        }
        if moved > 0 {
            self.commit(turn)?;
        }
        Ok(queue.is_empty())
    }

    /// False if the partition cannot be read now.
    fn take_piece(
        &mut self,
        index: usize,
        partition: i32,
        has_rivals: bool,
        scratch: &mut Vec<u8>,
    ) -> Result<bool, Halt> {
        let load = &self.loads[index];
        let from = load.progress.positions[partition as usize];
        let Leg { until, noted, .. } = load.legs[partition as usize];
        let until = until.unwrap_or(from.offset);
        let log = LogId { topic: load.id, partition };
        let code = match self.desk.run_errand(Some(log), Chore::Read { from, noted, until })? {
            Ok(piece) if piece.offsets == (from.offset..from.offset) => ErrorCode::NONE,
            Ok(piece) => {
                return self.unpack(index, partition, &piece, has_rivals, scratch).map(|()| true);
            }
            Err(code) => code,
        };
        let (now, mut ledger) = (self.desk.now(), self.desk.ledger()?);
        if let Some(topic) = ledger.topic(log.topic) {
            if code.is_error() {
                let cause = format!("cannot read partition {partition} on this site ({code})");
                topic.complain(cause + "; see `pipit cluster status`", now);
            }
            topic.partitions[partition as usize].unreadable_until = Some(now + READ_AGAIN_AFTER);
        }
        Ok(false)
    }

    fn unpack(
        &mut self,
        index: usize,
        partition: i32,
        piece: &Piece,
        has_rivals: bool,
        scratch: &mut Vec<u8>,
    ) -> Result<(), Halt> {
        let (desk, id) = (self.desk, self.loads[index].id);
        if !self.loads[index].begin_piece(partition, piece) {
            return Ok(());
        }
        let (mut dead_letters, mut headers) = (DeadLetters::default(), Vec::new());
        let spread = partition_for_key(desk.cluster_id.as_bytes(), i32::MAX);
        let mut position = Position { offset: piece.offsets.end, epoch: piece.last_epoch };
        'piece: for batch in batches(&piece.batches) {
            // With the epoch, since a log that is cut back uses its offsets again.
            let source = (self.positions_route.is_none())
                .then(|| format!("{}/{partition}/{}", show_id(id.0), batch.leader_epoch()));
            let undecodable = |cause| {
                let offset = batch.base_offset();
                desk.blame(
                    id,
                    format!("cannot decode offset {offset} of partition {partition}: {cause}"),
                )
            };
            for record in records(batch, scratch).map_err(undecodable)? {
                let mut record = record.map_err(undecodable)?;
                if !piece.offsets.contains(&record.offset)
                    || self.divert(index, partition, &record, &mut dead_letters)?
                {
                    continue;
                }
                let offset = source.as_ref().map(|_| record.offset.to_string());
                let added = [
                    ("pipit.origin", desk.settings.origin.as_deref()),
                    ("pipit.source", source.as_deref()),
                    ("pipit.offset", offset.as_deref()),
                ];
                record.headers = record.headers.with(&added, &mut headers);
                self.gather(index, partition, &record, spread)?;
                let yields = std::mem::take(&mut self.must_yield) && has_rivals;
                if (self.must_end || yields) && record.offset + 1 < piece.offsets.end {
                    position = Position { offset: record.offset + 1, epoch: batch.leader_epoch() };
                    break 'piece;
                }
            }
        }
        self.keep(index, dead_letters)?;
        self.loads[index].advance(partition, position, piece, desk.now());
        Ok(())
    }

    fn gather(
        &mut self,
        index: usize,
        partition: i32,
        record: &Record<'_>,
        spread: i32,
    ) -> Result<(), Halt> {
        let load = &self.loads[index];
        let (lane, bytes) = (load.far_partition(partition, record, spread), record.most_bytes());
        let open_bytes = load.batches[lane].as_ref().map(|open| open.1.size());
        let parcel_bytes = self.pipe.parcel_bytes(self.desk.settings.bytes_per_second);
        if open_bytes.is_some_and(|open| open + bytes > load.batch_bytes)
            || self.gathered_bytes >= parcel_bytes
        {
            let rank = load.rank;
            let packets = self.seal();
            self.dispatch(packets, false)?;
            self.must_yield = self.pipe.wants_turns();
            self.must_end = rank > self.top_rank
                || self.pipe.wants_stripes()
                || self.desk.now() >= self.deadline
                || self.is_overtaken()?;
        }
        let load = &mut self.loads[index];
        let (label, batch) = &mut **load.batches[lane].get_or_insert_default();
        (label.route, label.partition) = (load.route, lane as i32);
        label.origins.push((partition, record.offset));
        batch.add(record);
        load.progress.records = load.progress.records.saturating_add(1);
        self.gathered_bytes += bytes;
        Ok(())
    }

    fn is_overtaken(&self) -> Result<bool, Halt> {
        let (now, ledger) = (self.desk.now(), self.desk.ledger()?);
        Ok(ledger.chosen().any(|it| it.rank < Some(self.top_rank) && it.ready_at(now) <= now))
    }

    /// Says whether the record is one that the far side has refused.
    fn divert(
        &mut self,
        index: usize,
        partition: i32,
        record: &Record<'_>,
        dead_letters: &mut DeadLetters,
    ) -> Result<bool, Halt> {
        let (load, place) = (&mut self.loads[index], (partition, record.offset));
        let Ok(found) = load.refusals.binary_search_by_key(&place, |it| it.place) else {
            return Ok(false);
        };
        load.progress.dead_letters = load.progress.dead_letters.saturating_add(1);
        let refusal = load.refusals[found].clone();
        if !refusal.is_kept {
            let name = load.name.clone();
            if dead_letters.batch.size() + record.most_bytes() > DEAD_LETTER_BYTES {
                self.keep(index, std::mem::take(dead_letters))?;
            }
            let (partition, offset) = (partition.to_string(), record.offset.to_string());
            let added = [
                ("pipit.topic", Some(&*name)),
                ("pipit.partition", Some(&*partition)),
                ("pipit.offset", Some(&*offset)),
                ("pipit.cause", Some(&*refusal.cause)),
            ];
            let mut headers = Vec::new();
            dead_letters
                .batch
                .add(&Record { headers: record.headers.with(&added, &mut headers), ..*record });
            dead_letters.places.push(place);
        }
        Ok(true)
    }

    /// They are safe on this site before the position passes them.
    fn keep(
        &mut self,
        index: usize,
        DeadLetters { batch, places }: DeadLetters,
    ) -> Result<(), Halt> {
        if places.is_empty() {
            return Ok(());
        }
        let (id, chore) =
            (self.loads[index].id, Chore::Keep(batch.finish(Compression::None).into()));
        let mut patience = self.far.patience();
        while let Err(code) = self.desk.run_errand(None, chore.clone())? {
            // The first try has the topic made.
            let is_new = [ErrorCode::UNKNOWN_TOPIC_OR_PARTITION, ErrorCode::NOT_LEADER_OR_FOLLOWER];
            if !(is_new.contains(&code) && patience.waits_briefly()) {
                let cause =
                    format!("cannot write to uplink.dead_letter_topic on this site ({code})");
                return Err(self.desk.blame(id, cause + "; see `pipit cluster status`"));
            }
        }
        if let Some(topic) = self.desk.ledger()?.topic(id) {
            let kept =
                topic.refusals.iter_mut().filter(|it| places.binary_search(&it.place).is_ok());
            kept.for_each(|refusal| refusal.is_kept = true);
        }
        Ok(())
    }

    fn seal(&mut self) -> Vec<Packet> {
        let (mut packets, codec) = (Vec::new(), self.desk.settings.compression);
        for load in &mut self.loads {
            for open in load.batches.iter_mut().filter_map(Option::take) {
                let packet = packets.push_mut(Packet::seal(self.far, open.0, open.1, codec));
                load.progress.bytes = load.progress.bytes.saturating_add(packet.bytes.len() as u64);
            }
        }
        self.gathered_bytes = 0;
        packets
    }

    fn dispatch(&mut self, packets: Vec<Packet>, is_last: bool) -> Result<(), Halt> {
        if let Some(positions_route) = self.positions_route {
            let routes = &self.far.routes;
            let is_new = |&(route, lane): &(usize, i32)| {
                !routes[route].lanes[lane as usize].is_in_transaction
            };
            let mut lanes: Vec<_> =
                packets.iter().map(|it| (it.label.route, it.label.partition)).collect();
            // Enlisting empties the link, so a long shipment does it once, for all that it may need.
            if !is_last && lanes.iter().any(is_new) {
                let all = self
                    .loads
                    .iter()
                    .flat_map(|it| (0..it.batches.len() as i32).map(|lane| (it.route, lane)));
                lanes = all.chain([(positions_route, 0)]).collect();
            }
            lanes.retain(is_new);
            if !lanes.is_empty() {
                self.enlist(&lanes)?;
            }
        }
        self.pipe.send(self.far, packets)?;
        if is_last || !self.pipe.rejections.is_empty() {
            self.pipe.drain(self.far)?;
        }
        match self.pipe.rejections.is_empty() {
            true => Ok(()),
            false => Err(self.give_up()),
        }
    }

    fn enlist(&mut self, lanes: &[(usize, i32)]) -> Result<(), Halt> {
        self.pipe.drain(self.far)?;
        if self.pipe.rejections.is_empty()
            && let Err((route, code)) = self.far.enlist(lanes)?
        {
            let name = &self.far.routes[route].topic.name;
            let cause = describe(format_args!("write to topic {name:?}"), code, None);
            let label = Label { route, ..Label::default() };
            self.pipe.rejections.push(Rejection { label, code, cause, culprits: Vec::new() });
        }
        Ok(())
    }

    fn give_up(&mut self) -> Halt {
        rejections::judge(self.desk, &self.loads, std::mem::take(&mut self.pipe.rejections))
    }

    fn commit(&mut self, turn: u64) -> Result<(), Halt> {
        let (mut packets, mut batch) = (self.seal(), BatchBuilder::new());
        let date_ms = self.desk.ledger()?.date_lead_ms + milliseconds(self.desk.now());
        for load in self.loads.iter_mut().filter(|load| load.has_moved()) {
            load.progress.serial = load.progress.serial.saturating_add(1);
            load.progress.sent_at_ms = Some(date_ms);
            positions::add(&mut batch, &self.desk.cluster_id, load.id, &load.progress);
        }
        if let Some(route) = self.positions_route {
            let (label, codec) =
                (Label { route, ..Label::default() }, self.desk.settings.compression);
            packets.push(Packet::seal(self.far, label, batch, codec));
        }
        self.dispatch(packets, true)?;
        self.far.commit()?;
        let (now, mut ledger) = (self.desk.now(), self.desk.ledger()?);
        if self.positions_route.is_some() {
            ledger.uplink.bookmark.1 = self.pipe.positions_offset;
        }
        for load in self.loads.drain(..).filter(Load::has_moved) {
            load.conclude(&mut ledger, turn, self.started, now);
        }
        Ok(())
    }
}
