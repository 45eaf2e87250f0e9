//! Simulated clients. Each speaks Kafka's protocol, and writes what it is told into the history.

use std::collections::VecDeque;

use pipit::wire::batch::batches;
use pipit::wire::compression::Compression;
use pipit::wire::kafka::*;
use pipit::wire::records::{self, BatchBuilder, records};

use crate::history::{History, Place, Value};
use crate::route::{COMMIT, Destination, FETCH, News, PRODUCE, Route, decode};
use crate::world::World;

pub trait Client {
    /// `may_start` is false once the run winds down, when only unfinished work goes on.
    fn step(&mut self, world: &mut World, history: &mut History, may_start: bool);
    /// What it still waits for, if anything.
    fn unfinished(&self, history: &History) -> Option<String>;
}

/// Idempotent and retrying for ever, or else trying each batch once.
pub struct Producer {
    id: u32,
    place: Place,
    is_idempotent: bool,
    route: Route,
    next: u32,
    unacknowledged: VecDeque<(std::ops::Range<u32>, Vec<u8>)>,
}

impl Producer {
    pub fn new(id: u32, place: Place, is_idempotent: bool) -> Self {
        let route = Route::new(Destination::Leader(place.0, place.1));
        Self { id, place, is_idempotent, route, next: 0, unacknowledged: VecDeque::new() }
    }

    fn make_batch(&mut self, rng: &mut fastrand::Rng) {
        let mut builder = BatchBuilder::new();
        if self.is_idempotent {
            builder.set_producer(records::Producer {
                id: self.id.into(),
                epoch: 0,
                base_sequence: self.next as i32,
            });
        }
        let numbers = self.next..self.next + rng.u32(1..4);
        for number in numbers.clone() {
            let value = Value { producer: self.id, number };
            let size = if rng.u8(..16) == 0 { rng.usize(..12_000) } else { rng.usize(..200) };
            builder.push(
                rng.i64(0..4_000_000_000_000),
                Some(&[value.key()]),
                Some(&value.encode(size)),
            );
        }
        self.next = numbers.end;
        self.unacknowledged.push_back((
            numbers,
            builder.finish(if rng.u8(..8) == 0 { Compression::Snappy } else { Compression::None }),
        ));
    }

    fn take_reply(&mut self, world: &mut World, history: &mut History, reply: &[u8]) {
        let response: ProduceResponse<'_> = decode(reply, PRODUCE);
        let answer = &response.responses[0].partition_responses[0];
        let values =
            self.unacknowledged[0].0.clone().map(|number| Value { producer: self.id, number });
        if answer.error_code == ErrorCode::NONE {
            values.zip(answer.base_offset..).for_each(|(value, offset)| {
                history.acknowledged(self.place, offset, value, world.now)
            });
            self.unacknowledged.pop_front();
            return;
        }
        assert_eq!(answer.base_offset, -1);
        assert!(
            answer.error_code.is_retriable() || history.excuses_loss(),
            "producer {} got {}",
            self.id,
            answer.error_code
        );
        if answer.error_code == ErrorCode::OUT_OF_ORDER_SEQUENCE_NUMBER {
            // As a real producer does: give the batches up and begin again under another identity.
            (self.id, self.next) = (self.id + 1000, 0);
            self.unacknowledged.clear();
        } else if !self.is_idempotent
            && matches!(
                answer.error_code,
                ErrorCode::NOT_ENOUGH_REPLICAS | ErrorCode::KAFKA_STORAGE_ERROR
            )
        {
            history.refused.extend(values);
        }
        self.route.start_over(world);
    }
}

impl Client for Producer {
    fn step(&mut self, world: &mut World, history: &mut History, may_start: bool) {
        loop {
            match self.route.poll(world) {
                News::Nothing => break,
                News::Arrived => self.unacknowledged.retain(|_| self.is_idempotent),
                // The acknowledgement is lost now and then, so that retries meet their originals.
                News::Reply(_) if may_start && world.rng.u8(..64) == 0 => {
                    self.route.start_over(world)
                }
                News::Reply(reply) => self.take_reply(world, history, &reply),
            }
        }
        if may_start
            && self.route.is_open()
            && self.unacknowledged.len() < 5
            && world.rng.u32(..world.write_odds) == 0
        {
            self.make_batch(&mut world.rng);
        }
        while let Some((_, records)) =
            self.unacknowledged.get(self.route.in_flight).filter(|_| self.route.is_open())
        {
            let partition_data = vec![PartitionProduceData { index: self.place.1, records }];
            let topic_data =
                vec![TopicProduceData { name: self.place.0, partition_data, ..Default::default() }];
            self.route.send(
                world,
                PRODUCE,
                &ProduceRequest { acks: -1, timeout_ms: 3000, topic_data, ..Default::default() },
            );
        }
    }

    fn unfinished(&self, _: &History) -> Option<String> {
        (!self.unacknowledged.is_empty())
            .then(|| format!("producer {} of {:?} has batches unacknowledged", self.id, self.place))
    }
}

/// Reads one partition from its start, often with limits far below the size of a batch.
pub struct Consumer {
    place: Place,
    route: Route,
    position: i64,
    is_at_end: bool,
    is_eager: bool,
}

impl Consumer {
    pub fn new(place: Place, minds_epochs: bool, is_eager: bool) -> Self {
        let mut route = Route::new(Destination::Leader(place.0, place.1));
        route.minds_epochs = minds_epochs;
        Self { place, route, position: 0, is_at_end: false, is_eager }
    }

    fn take_reply(&mut self, world: &mut World, history: &mut History, reply: &[u8]) {
        let response: FetchResponse<'_> = decode(reply, FETCH);
        let answer = &response.responses[0].partitions[0];
        if answer.error_code != ErrorCode::NONE {
            assert!(
                answer.error_code.is_retriable() || history.excuses_loss(),
                "a consumer of {:?} at {} got {}",
                self.place,
                self.position,
                answer.error_code
            );
            if answer.error_code == ErrorCode::OFFSET_OUT_OF_RANGE {
                self.position = 0;
            }
            return self.route.start_over(world);
        }
        let mut scratch = Vec::new();
        for batch in batches(answer.records) {
            assert!(batch.checksum_holds() && batch.end_offset() <= answer.high_watermark);
            let fresh = records(batch, &mut scratch)
                .unwrap()
                .map(Result::unwrap)
                .filter(|record| record.offset >= self.position);
            let fresh: Vec<_> =
                fresh.map(|record| (record.offset, Value::decode(record.value.unwrap()))).collect();
            history.polled(self.place, self.position..batch.end_offset(), &fresh);
            self.position = batch.end_offset();
        }
        self.is_at_end = self.position == answer.high_watermark;
    }
}

impl Client for Consumer {
    fn step(&mut self, world: &mut World, history: &mut History, may_start: bool) {
        if let News::Reply(reply) = self.route.poll(world) {
            self.take_reply(world, history, &reply);
        }
        let hurries = self.is_eager || !may_start;
        if self.route.is_open() && self.route.in_flight == 0 && (hurries || world.rng.u8(..16) == 0)
        {
            let limit =
                if may_start { [1, 300, 5000, 1 << 20][world.rng.usize(..4)] } else { 1 << 20 };
            let current_leader_epoch =
                if self.route.minds_epochs { self.route.leader_epoch } else { -1 };
            let partition = FetchPartition {
                partition: self.place.1,
                fetch_offset: self.position,
                partition_max_bytes: limit,
                current_leader_epoch,
                ..Default::default()
            };
            let topics = vec![FetchTopic {
                topic: self.place.0,
                partitions: vec![partition],
                ..Default::default()
            }];
            self.route.send(
                world,
                FETCH,
                &FetchRequest {
                    max_wait_ms: 500,
                    min_bytes: 1,
                    max_bytes: limit,
                    topics,
                    ..Default::default()
                },
            );
        }
    }

    fn unfinished(&self, history: &History) -> Option<String> {
        let end = history.known_end(self.place);
        (self.position < end || !self.is_at_end)
            .then(|| format!("a consumer of {:?} is at {} of {end}", self.place, self.position))
    }
}

/// Commits rising offsets for a group, and reads them back.
pub struct Committer {
    group: String,
    place: Place,
    route: Route,
    sent: i64,
    acknowledged: i64,
    is_reading: bool,
    has_read_back: bool,
}

impl Committer {
    pub fn new(group: &str, place: Place) -> Self {
        let route = Route::new(Destination::Coordinator(group.to_owned()));
        Self {
            group: group.to_owned(),
            place,
            route,
            sent: -1,
            acknowledged: -1,
            is_reading: false,
            has_read_back: false,
        }
    }

    fn take_reply(&mut self, reply: &[u8], is_final: bool, history: &History) -> ErrorCode {
        if !self.is_reading {
            let error = decode::<OffsetCommitResponse<'_>>(reply, COMMIT).topics[0].partitions[0]
                .error_code;
            self.acknowledged =
                if error == ErrorCode::NONE { self.sent } else { self.acknowledged };
            return error;
        }
        let group = decode::<OffsetFetchResponse<'_>>(reply, COMMIT).groups.remove(0);
        // While nodes are divided, a coordinator may not know yet that it has a successor.
        if group.error_code == ErrorCode::NONE && is_final {
            let offset = group.topics[0].partitions[0].committed_offset;
            assert!(
                (self.acknowledged..=self.sent).contains(&offset) || history.excuses_loss(),
                "group {} is at {offset} after committing {}",
                self.group,
                self.acknowledged
            );
            self.has_read_back = true;
        }
        group.error_code
    }
}

impl Client for Committer {
    fn step(&mut self, world: &mut World, history: &mut History, may_start: bool) {
        match self.route.poll(world) {
            News::Reply(reply)
                if self.take_reply(&reply, !may_start, history) != ErrorCode::NONE =>
            {
                self.route.start_over(world)
            }
            _ => {}
        }
        if !self.route.is_open()
            || self.route.in_flight > 0
            || world.rng.u32(..4 * world.write_odds) != 0
        {
            return;
        }
        let (group_id, name, partition_index) = (self.group.as_str(), self.place.0, self.place.1);
        // An offset is sent again until it is acknowledged.
        self.is_reading = self.sent == self.acknowledged && (!may_start || world.rng.bool());
        if self.is_reading {
            let topics = Some(vec![OffsetFetchRequestTopic {
                name,
                partition_indexes: vec![partition_index],
                ..Default::default()
            }]);
            let groups = vec![OffsetFetchRequestGroup { group_id, topics, ..Default::default() }];
            return self.route.send(
                world,
                COMMIT,
                &OffsetFetchRequest { groups, ..Default::default() },
            );
        }
        self.sent = self.acknowledged + 1;
        let partitions = vec![OffsetCommitRequestPartition {
            partition_index,
            committed_offset: self.sent,
            ..Default::default()
        }];
        let topics = vec![OffsetCommitRequestTopic { name, partitions, ..Default::default() }];
        self.route.send(
            world,
            COMMIT,
            &OffsetCommitRequest { group_id, topics, ..Default::default() },
        );
    }

    fn unfinished(&self, _: &History) -> Option<String> {
        (!self.has_read_back).then(|| format!("group {} cannot read its offset", self.group))
    }
}
