//! Batches on their way to the far leaders. Enough are in flight to fill the link, and no more than
//! about a second's worth, so that an alarm does not queue behind them.

use std::collections::VecDeque;
use std::time::Duration;

use super::causes::{describe, ends_session, setback};
use super::far::{ACKS_ALL, BROKER_TIMEOUT_MS, Far};
use crate::client::{Address, REPLY_TIMEOUT, Setback};
use crate::wire::compression::Compression;
use crate::wire::kafka::*;
use crate::wire::records::{BatchBuilder, Producer};

const WINDOW_BYTES: std::ops::RangeInclusive<usize> = 8 << 10..=4 << 20;
const FIRST_WINDOW_BYTES: usize = 64 << 10;
/// Kafka's default `socket.receive.buffer.bytes` lets one connection have about this much under way,
/// which is half of a 10 Mbit/s link at 200 ms. So a backlog gets several, if the link is that fast.
const CONNECTION_BYTES: usize = 100 << 10;
/// More overrun the queue of such a link, and a lost packet then holds up all.
const STRIPES: u8 = 3;
const LONG_LINK: Duration = Duration::from_millis(50);
/// The window grows while answers take no longer than this past the fastest.
const QUEUE_DELAY: Duration = Duration::from_secs(1);
/// Each takes 16 bytes, by which a refusal is traced to its record.
const RECORDS_IN_FLIGHT_MAX: usize = 100_000;
/// Before compression.
const PARCEL_BYTES_MAX: usize = 512 << 10;
const PARCEL_BYTES_MIN: usize = 4 << 10;

/// What is known of a batch while it is under way.
#[derive(Default)]
pub struct Label {
    pub route: usize,
    pub partition: i32,
    pub plain_bytes: usize,
    /// Each record's partition and offset on this site.
    pub origins: Vec<(i32, i64)>,
}

/// A sealed batch.
pub struct Packet {
    pub label: Label,
    pub bytes: Vec<u8>,
}

pub struct Rejection {
    pub label: Label,
    pub code: ErrorCode,
    pub cause: String,
    /// The places in the batch of the records that the far side has named.
    pub culprits: Vec<i32>,
}

/// A leader, and the stripe to it.
type Way = (Address, u8);

struct Flight {
    way: Way,
    sent_at: Duration,
    bytes: usize,
    labels: Vec<Label>,
}

pub struct Pipe {
    flights: VecDeque<Flight>,
    window_bytes: usize,
    stripes: u8,
    is_backlogged: bool,
    fastest: Duration,
    /// Of the last parcel.
    compression_ratio: usize,
    /// Nothing more may be sent once there is one.
    pub rejections: Vec<Rejection>,
    /// The offset that the last batch without origins was given.
    pub positions_offset: i64,
}

impl Default for Pipe {
    fn default() -> Self {
        Self {
            flights: VecDeque::new(),
            window_bytes: FIRST_WINDOW_BYTES,
            stripes: 1,
            is_backlogged: false,
            fastest: Duration::MAX,
            compression_ratio: 4,
            rejections: Vec::new(),
            positions_offset: 0,
        }
    }
}

impl Packet {
    /// Takes the next sequence numbers, so it must be sent or the session must end.
    pub fn seal(
        far: &mut Far,
        mut label: Label,
        mut batch: BatchBuilder,
        codec: Compression,
    ) -> Self {
        if let Some(transactor) = &far.transactor {
            let lane = &mut far.routes[label.route].lanes[label.partition as usize];
            let (id, epoch, base_sequence) = (transactor.id, transactor.epoch, lane.sequence);
            batch.set_producer(Producer { id, epoch, base_sequence });
            batch.set_transactional(true);
            // Sequences wrap to 0, not to a negative number.
            lane.sequence = base_sequence.wrapping_add(batch.record_count()) & i32::MAX;
        }
        label.plain_bytes = batch.size();
        Self { label, bytes: batch.finish_small(codec) }
    }
}

impl Pipe {
    /// How much to gather before sending: half a window, or a second's worth under a cap.
    pub fn parcel_bytes(&self, bytes_per_second: Option<u64>) -> usize {
        // More than a socket takes at once would leave the other stripes idle meanwhile.
        let most = if self.is_striped() { CONNECTION_BYTES } else { usize::MAX };
        let sent = ((self.window_bytes / 2).min(most) as u64)
            .min(bytes_per_second.unwrap_or(u64::MAX)) as usize;
        (sent * self.compression_ratio).clamp(PARCEL_BYTES_MIN, PARCEL_BYTES_MAX)
    }

    /// On a short link one stripe at a time will do, and pieces need not be read twice.
    pub fn wants_turns(&self) -> bool {
        self.is_striped() && self.fastest >= LONG_LINK
    }

    /// A backlog has just outgrown its one connection, and gets more with the next shipment.
    pub fn wants_stripes(&self) -> bool {
        self.is_backlogged
            && !self.is_striped()
            && self.window_bytes > 2 * CONNECTION_BYTES
            && self.fastest >= LONG_LINK
    }

    fn is_striped(&self) -> bool {
        self.stripes > 1
    }

    /// Between shipments. Each further connection costs a handshake, and is not kept idle.
    pub fn set_backlogged(&mut self, far: &mut Far, is_backlogged: bool) {
        let is_fast = self.is_striped() || self.window_bytes > 2 * CONNECTION_BYTES;
        self.stripes = if is_backlogged && is_fast { STRIPES } else { 1 };
        self.is_backlogged = is_backlogged;
        far.brokers.hang_up(self.stripes);
    }

    /// After a timeout. On a very slow link even the first window may have been too much.
    pub fn slow_down(&mut self) {
        let window_bytes = (self.window_bytes / 4).clamp(*WINDOW_BYTES.start(), FIRST_WINDOW_BYTES);
        *self = Self { window_bytes, compression_ratio: 1, ..Self::default() };
    }

    pub fn forget_flights(&mut self) {
        (self.flights, self.rejections) = Default::default();
    }

    /// Packets of one route lie together. Those that cannot go become rejections.
    pub fn send(&mut self, far: &mut Far, mut packets: Vec<Packet>) -> Result<(), Setback> {
        let plain_bytes: usize = packets.iter().map(|it| it.label.plain_bytes).sum();
        let bytes: usize = packets.iter().map(|it| it.bytes.len()).sum();
        self.compression_ratio = (plain_bytes / bytes.max(1)).clamp(1, 8);
        // Without sequence numbers, a batch must not pass one that fails.
        if far.transactor.is_none() {
            self.drain(far)?;
        }
        while self.rejections.is_empty()
            && let Some(Packet { label: Label { route, partition, .. }, .. }) = packets.first()
        {
            let (route, partition) = (*route, *partition);
            match self.reach(far, route, partition)? {
                Ok(way) if self.rejections.is_empty() => {
                    let goes_there = |Packet { label, .. }: &mut Packet| {
                        let topic = &far.routes[label.route].topic;
                        far.brokers.leader_of(topic, label.partition) == Some(&way.0)
                            && self.stripe_of(label.route, label.partition) == way.1
                    };
                    let packets = packets.extract_if(.., goes_there).collect();
                    self.launch(far, way, packets)?;
                }
                Ok(_) => {}
                Err(setback) => self.rejections.push(Rejection {
                    label: Label { route, partition, ..Label::default() },
                    code: ErrorCode::LEADER_NOT_AVAILABLE,
                    cause: setback.into_failure().message,
                    culprits: Vec::new(),
                }),
            }
        }
        while self.is_full() {
            self.land(far)?;
        }
        Ok(())
    }

    /// The inner error concerns only the topics that this broker leads.
    fn reach(
        &mut self,
        far: &mut Far,
        route: usize,
        partition: i32,
    ) -> Result<Result<Way, Setback>, Setback> {
        let way =
            match far.leader(route, partition).map(|it| (it, self.stripe_of(route, partition))) {
                Ok(way) if self.flights.iter().any(|flight| flight.way == way) => way,
                way => {
                    return Ok(way
                        .and_then(|way| far.brokers.stripe(&way.0, way.1).map(drop).and(Ok(way))));
                }
            };
        if far.brokers.stripe_in_use(&way.0, way.1).wants_pause() {
            self.drain(far)?;
        }
        Ok(Ok(way))
    }

    /// A partition keeps to one, or its batches would pass each other.
    fn stripe_of(&self, route: usize, partition: i32) -> u8 {
        ((route + partition as usize) % usize::from(self.stripes)) as u8
    }

    fn launch(&mut self, far: &mut Far, way: Way, packets: Vec<Packet>) -> Result<(), Setback> {
        let topics = packets.chunk_by(|a, b| a.label.route == b.label.route).map(|packets| {
            let data = packets
                .iter()
                .map(|it| PartitionProduceData { index: it.label.partition, records: &it.bytes });
            let name = &far.routes[packets[0].label.route].topic.name;
            TopicProduceData { name, partition_data: data.collect(), ..Default::default() }
        });
        far.brokers.stripe_in_use(&way.0, way.1).send(&ProduceRequest {
            transactional_id: far.transactor.as_ref().map(|it| &*it.name),
            acks: ACKS_ALL,
            timeout_ms: BROKER_TIMEOUT_MS,
            topic_data: topics.collect(),
        })?;
        let bytes = packets.iter().map(|it| it.bytes.len()).sum();
        let labels = packets.into_iter().map(|it| it.label).collect();
        self.flights.push_back(Flight { way, sent_at: far.host.now(), bytes, labels });
        Ok(())
    }

    fn is_full(&self) -> bool {
        let labels = self.flights.iter().flat_map(|flight| &flight.labels);
        self.flights.iter().map(|flight| flight.bytes).sum::<usize>() > self.window_bytes
            || labels.map(|label| label.origins.len()).sum::<usize>() > RECORDS_IN_FLIGHT_MAX
    }

    pub fn drain(&mut self, far: &mut Far) -> Result<(), Setback> {
        while !self.flights.is_empty() {
            self.land(far)?;
        }
        Ok(())
    }

    /// Takes the answer to the oldest flight.
    fn land(&mut self, far: &mut Far) -> Result<(), Setback> {
        let was_busy =
            self.flights.iter().map(|it| it.bytes).sum::<usize>() > self.window_bytes / 4;
        let Some(Flight { way, sent_at, bytes, labels }) = self.flights.pop_front() else {
            return Ok(());
        };
        let connection = far.brokers.stripe_in_use(&way.0, way.1);
        let response = connection.receive::<ProduceRequest<'_>>(REPLY_TIMEOUT)?;
        let missing = PartitionProduceResponse {
            error_code: ErrorCode::UNKNOWN_SERVER_ERROR,
            ..Default::default()
        };
        for label in labels {
            let route = &mut far.routes[label.route];
            let topics = response.responses.iter().filter(|it| it.name == route.topic.name);
            let mut answers = topics.flat_map(|topic| &topic.partition_responses);
            let answer = answers.find(|it| it.index == label.partition).unwrap_or(&missing);
            let lane = &mut route.lanes[label.partition as usize];
            let (code, detail) = match answer.error_code {
                ErrorCode::NONE if answer.base_offset >= lane.end => {
                    lane.end = answer.base_offset.saturating_add(label.origins.len() as i64);
                    self.positions_offset =
                        if label.origins.is_empty() { lane.end } else { self.positions_offset };
                    continue;
                }
                ErrorCode::NONE => {
                    (ErrorCode::INCONSISTENT_TOPIC_ID, Some("its offsets have gone back"))
                }
                code => {
                    let of_record = answer.record_errors.first();
                    let detail = of_record.and_then(|it| it.batch_index_error_message.as_deref());
                    (code, detail.or(answer.error_message.as_deref()))
                }
            };
            let action = format!("write to topic {:?}", route.topic.name);
            if !ends_session(code) {
                let culprits = answer.record_errors.iter().map(|it| it.batch_index).collect();
                let cause = describe(action, code, detail);
                self.rejections.push(Rejection { label, code, cause, culprits });
            } else if self.rejections.is_empty() {
                // Otherwise it only follows from those.
                return Err(setback(action, code, detail));
            }
        }
        let delay = far.host.now().saturating_sub(sent_at);
        self.fastest = self.fastest.min(delay);
        let window_bytes = match delay - self.fastest <= QUEUE_DELAY {
            true => self.window_bytes + if was_busy { bytes } else { 0 },
            false => self.window_bytes.saturating_sub(bytes / 2),
        };
        self.window_bytes = window_bytes.clamp(*WINDOW_BYTES.start(), *WINDOW_BYTES.end());
        Ok(())
    }
}
